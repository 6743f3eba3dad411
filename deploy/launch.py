#!/usr/bin/env python3
"""`python deploy/launch.py` is the `streamstep` command, run from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit("The launcher needs Python 3.15 or later. Try: make install PYTHON=python3.15")
    sys.path.append(str(Path(__file__).resolve().parent.parent))  # for streamstep_kernel
    from streamstep.cli import main

    sys.exit(main())
