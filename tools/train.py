"""Run `pcda train` with the arguments of this script."""

import sys

from pcda.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
