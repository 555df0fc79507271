"""`pcda inspect`: summarize the source and target datasets."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import Subparsers, add_command_parser, add_overwrite_argument
from pcda.cli.config_arguments import (
    add_cfg_options_argument,
    add_training_data_arguments,
    load_config_from_args,
)


def register_command(subparsers: Subparsers) -> None:
    """Add the `inspect` parser to `subparsers`."""
    description = "Print statistics and plot samples of the source and target datasets."
    parser = add_command_parser(subparsers, "inspect", description, run_command)
    add_training_data_arguments(parser)
    parser.add_argument(
        "--out", type=Path, default="inspect.png", help="output image; default: %(default)s"
    )
    add_overwrite_argument(parser)
    add_cfg_options_argument(parser)


def run_command(args: Namespace) -> None:
    """Print the dataset statistics, and write the sample plot to `args.out`."""
    from pcda.apis.inspection import inspect_data

    inspect_data(load_config_from_args(args), args.out, args.overwrite)
