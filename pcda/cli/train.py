"""`pcda train`: train a model and evaluate its best checkpoint."""

from argparse import Namespace

from pcda.cli.arguments import Subparsers, add_command_parser
from pcda.cli.config_arguments import (
    add_cfg_options_argument,
    add_training_data_arguments,
    collect_overrides,
    load_config_from_args,
)
from pcda.errors import require


def register_command(subparsers: Subparsers) -> None:
    """Add the `train` parser to `subparsers`."""
    description = "Train a model, and evaluate its best checkpoint."
    parser = add_command_parser(subparsers, "train", description, run_command)
    add_training_data_arguments(parser)
    parser.add_argument("--work-dir", help="output directory for checkpoints, logs and metrics")
    parser.add_argument("--seed", type=int, help="random seed; default: 0")
    parser.add_argument("--epochs", type=int, help="rescale the schedule to this number of epochs")
    parser.add_argument(
        "--from",
        dest="load_from",
        metavar="CHECKPOINT",
        help="initialize from a checkpoint of any method, matching classes by name; "
        "without --source, adapt the checkpoint to the target alone",
    )
    parser.add_argument("--labels", help="a label table for target scans, from pcda label")
    parser.add_argument(
        "--resume", action="store_true", help="resume from last.pth in the work directory"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the results in the work directory"
    )
    parser.add_argument("--amp", action="store_true", help="run matrix multiplications in bfloat16")
    add_cfg_options_argument(parser)


def run_command(args: Namespace) -> None:
    """Train `args.config`, or the default config for the given domains."""
    from pcda.apis import rescale_schedule, train
    from pcda.config.defaults import load_default_config

    require(
        args.config or (args.target and (args.source or args.load_from)),
        "pcda train requires a config, or both --source and --target, or both --from and --target.",
    )
    if args.config:
        cfg = load_config_from_args(args)
        if args.epochs is not None:
            rescale_schedule(cfg, args.epochs)
    else:
        cfg = load_default_config(collect_overrides(args), args.epochs)
    train(cfg)
