"""The `pcda` command line, with one module for each command.

Each module defines `register_command` and `run_command`. It imports slow libraries inside
`run_command`, so that `pcda --help` does not load them.
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence

import pcda
from pcda.cli import (
    configs,
    draw,
    export,
    extract,
    inspect,
    label,
    predict,
    scan,
    show,
    sweep,
    test,
    train,
)
from pcda.cli.arguments import join_negative_axes
from pcda.errors import PcdaError
from pcda.utils.logging import configure_stdout, reset_warnings

COMMAND_MODULES = (
    inspect,
    train,
    test,
    draw,
    configs,
    label,
    sweep,
    extract,
    predict,
    export,
    scan,
    show,
)
SIGINT_EXIT_CODE = 130


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser, with a subparser for each command."""
    parser = argparse.ArgumentParser("pcda", description=pcda.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=pcda.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMAND_MODULES:
        module.register_command(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. User errors print without a traceback, unless `PCDA_TRACEBACK` is set.

    Args:
        arguments: The command-line arguments. Defaults to `sys.argv[1:]`.

    Returns:
        The exit code.
    """
    configure_stdout()
    reset_warnings()
    arguments = sys.argv[1:] if arguments is None else arguments
    args = build_parser().parse_args(join_negative_axes(arguments))
    logging.raiseExceptions = False  # Report a full disk once, not for every log record.
    try:
        return args.run_command(args) or 0
    except KeyboardInterrupt:
        print(
            "\nInterrupted. Pass --resume to continue training from the last epoch.",
            file=sys.stderr,
        )
        return SIGINT_EXIT_CODE
    except (PcdaError, OSError, ImportError) as error:
        if os.environ.get("PCDA_TRACEBACK"):
            raise
        print(f"Error: {error}", file=sys.stderr)
        return 1
