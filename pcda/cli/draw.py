"""`pcda draw`: plot a checkpoint's reconstructions or part predictions."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import Subparsers, add_command_parser, add_overwrite_argument
from pcda.cli.config_arguments import (
    add_cfg_options_argument,
    add_evaluation_data_arguments,
    load_config_from_args,
)


def register_command(subparsers: Subparsers) -> None:
    """Add the `draw` parser to `subparsers`."""
    description = "Plot a checkpoint's reconstructions or part predictions."
    parser = add_command_parser(subparsers, "draw", description, run_command)
    add_evaluation_data_arguments(parser)
    parser.add_argument("--seed", type=int, help="random seed; default: 0")
    parser.add_argument(
        "--out", help="output image; default: figure.png in the checkpoint's directory"
    )
    parser.add_argument(
        "--count", type=int, default=5, help="number of point clouds; default: %(default)s"
    )
    add_overwrite_argument(parser)
    add_cfg_options_argument(parser)


def run_command(args: Namespace) -> None:
    """Write the plot for `args.count` random target point clouds."""
    from pcda.apis.drawing import draw_predictions

    output_path = args.out or Path(args.checkpoint).with_name("figure.png")
    cfg = load_config_from_args(args)
    draw_predictions(cfg, args.checkpoint, output_path, args.count, args.overwrite)
