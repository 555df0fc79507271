"""Run `pcda test` with the arguments of this script."""

import sys

from pcda.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
