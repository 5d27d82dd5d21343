import sys

from harness.cases import main

sys.exit(main("parity"))
