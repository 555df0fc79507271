"""Arguments that several commands accept."""

import importlib
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from pcda.errors import wrap_errors
from pcda.geometry.units import Unit

# `pcda.geometry.axes` imports NumPy, which would delay `--help`. A test keeps the two equal.
AXIS_CHOICES = ("x", "y", "z", "-x", "-y", "-z")
UP_CHOICES = (*AXIS_CHOICES, "any")
UP_FLAGS = ("--up", "--source-up", "--target-up")
UNIT_CHOICES = get_args(Unit)
Subparsers = Any  # The return type of `ArgumentParser.add_subparsers` is private.


def add_command_parser(
    subparsers: Subparsers,
    name: str,
    description: str,
    run_command: Callable[[Namespace], int | None],
) -> ArgumentParser:
    """Add the parser of one command.

    Args:
        subparsers: The return value of `ArgumentParser.add_subparsers`.
        name: The command name.
        description: One sentence for `--help`.
        run_command: Receives the parsed arguments, and returns the exit code or None for 0.

    Returns:
        The new parser.
    """
    parser = subparsers.add_parser(
        name, help=description, description=description, allow_abbrev=False
    )
    parser.set_defaults(run_command=run_command)
    return parser


def join_negative_axes(arguments: Sequence[str]) -> list[str]:
    """Rewrite `--up -y` as `--up=-y`, because argparse would take `-y` for an option."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in UP_FLAGS and argument in AXIS_CHOICES:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def add_checkpoint_arguments(parser: ArgumentParser) -> None:
    """Add the positional `checkpoint`, and `--import` for its custom components."""
    parser.add_argument("checkpoint", type=Path, help="a checkpoint file, such as best.pth")
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers the checkpoint's custom encoder or head",
    )


def import_custom_modules(modules: Sequence[str]) -> None:
    """Import the values of `--import`, so that they register their components.

    Args:
        modules: Paths of .py files, or module names that resolve in the working directory.
    """
    for module in modules:
        is_file = module.endswith(".py")
        sys.path.append(str(Path(module).parent.resolve() if is_file else Path.cwd()))
        with wrap_errors(f"Cannot import {module}"):
            importlib.import_module(Path(module).stem if is_file else module)


def add_columns_argument(
    parser: ArgumentParser, flag: str = "--columns", subject: str = "the input"
) -> None:
    """Add the option `flag`, which sets the column names of the `subject` files."""
    parser.add_argument(
        flag,
        help=f"column names of {subject} text files and arrays, such as id,x,y,z or x,y,z,part",
    )


def add_input_format_arguments(parser: ArgumentParser) -> None:
    """Add `--up`, `--unit`, `--columns` and `--single-objects`, which describe the inputs."""
    parser.add_argument(
        "--up",
        choices=UP_CHOICES,
        help="up axis of the input; default: that of the training target",
    )
    parser.add_argument(
        "--unit",
        choices=UNIT_CHOICES,
        help="length unit of the input; default: that of the training target",
    )
    add_columns_argument(parser)
    add_single_objects_argument(parser)


def add_single_objects_argument(parser: ArgumentParser) -> None:
    """Add `--single-objects`, which disables the detection of scenes."""
    parser.add_argument(
        "--single-objects",
        action="store_true",
        help="treat every file as one object, even if it consists of many separate components",
    )


def add_reject_argument(parser: ArgumentParser) -> None:
    """Add `--reject`, the threshold on the out-of-distribution score."""
    parser.add_argument(
        "--reject",
        type=parse_threshold,
        default=1.0,
        metavar="THRESHOLD|off",
        help="predict unknown above this out-of-distribution score (novelty); default: 1",
    )


def parse_threshold(text: str) -> float | None:
    """Return `text` as a float, or None if it is "off"."""
    if text == "off":
        return None
    try:
        return float(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a number or 'off', got {text!r}") from None


def add_overwrite_argument(parser: ArgumentParser) -> None:
    """Add `--overwrite`, which disables the backup of an existing output file."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace existing output without a backup"
    )
