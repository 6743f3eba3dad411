"""`python -m streamstep.runners.runtime [x86_64|aarch64]` builds a runtime and prints its path."""

import argparse
import sys

from streamstep.model.errors import Refused
from streamstep.model.listener import Silent
from streamstep.runners.runtime.build import Runtime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("processor", nargs="?", choices=["x86_64", "aarch64"], default="x86_64")
try:
    print(Runtime(parser.parse_args().processor, Silent()).pack())
except Refused as error:
    sys.exit(str(error))
