import sys

from streamstep.cli import main

sys.exit(main())
