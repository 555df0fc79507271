"""`pcda show`: display one point cloud or mesh file."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import (
    AXIS_CHOICES,
    UNIT_CHOICES,
    Subparsers,
    add_columns_argument,
    add_command_parser,
    add_overwrite_argument,
)


def register_command(subparsers: Subparsers) -> None:
    """Add the `show` parser to `subparsers`."""
    description = "Display a point cloud, a mesh or a file of predicted parts."
    parser = add_command_parser(subparsers, "show", description, run_command)
    parser.add_argument("file", type=Path, help="input file")
    parser.add_argument("--out", type=Path, help="write this image instead of opening a window")
    parser.add_argument(
        "--up", choices=AXIS_CHOICES, default="z", help="up axis of the input; default: z"
    )
    parser.add_argument(
        "--models",
        type=Path,
        metavar="PATH",
        help="a CAD file, or a directory of them; the best fit is drawn over the input",
    )
    for flag, subject in ("--model-unit", "the models"), ("--unit", "the input"):
        description = f"with --models, the length unit of {subject}; default: m"
        parser.add_argument(flag, choices=UNIT_CHOICES, default="m", help=description)
    add_columns_argument(parser)
    add_overwrite_argument(parser)


def run_command(args: Namespace) -> None:
    """Display `args.file` in a window, or write it as an image."""
    options = args.up, args.out, args.overwrite, args.columns
    if args.models:
        from pcda.apis.pose_display import show_posed_model

        show_posed_model(args.file, args.models, (args.model_unit, args.unit), *options)
    else:
        from pcda.apis.inspection import show_file

        show_file(args.file, *options)
