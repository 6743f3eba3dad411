"""Finds mapper.py, reducer.py and bootstrap/, in an installed package or in a checkout."""

from pathlib import Path

import streamstep_kernel

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "_bundle" if (PACKAGE / "_bundle").is_dir() else PACKAGE.parents[1]
KERNEL = Path(streamstep_kernel.__file__).resolve().parent
SCRIPT_NAMES = ("mapper.py", "reducer.py")
BOOTSTRAP = ROOT / "bootstrap" / "install.sh"
