"""`python -m streamstep_kernel` compiles the kernel now, so that no job has to wait for it."""

import sys

from streamstep_kernel.cache import OBJECT, SLOW_START, ensure_compiled

path = ensure_compiled()
if path.endswith(OBJECT):
    print(SLOW_START.format(path=path), file=sys.stderr)
