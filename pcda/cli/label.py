"""`pcda label`: select scans for annotation."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import (
    Subparsers,
    add_checkpoint_arguments,
    add_command_parser,
    add_input_format_arguments,
    import_custom_modules,
)


def register_command(subparsers: Subparsers) -> None:
    """Add the `label` parser to `subparsers`."""
    description = "Select scans that cover the target, and write a label table and labeling page."
    parser = add_command_parser(subparsers, "label", description, run_command)
    add_checkpoint_arguments(parser)
    parser.add_argument(
        "directories", nargs="+", type=Path, metavar="DIRECTORY", help="directories of scans"
    )
    for flag, default, help_text in [
        ("--count", 30, "number of training scans to add"),
        ("--check", 0, "number of random validation scans to add, which are never trained on"),
        ("--seed", 0, "random seed of the selection"),
    ]:
        parser.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{help_text}; default: {default}"
        )
    parser.add_argument(
        "--out",
        type=Path,
        default="labels.csv",
        help="label table to create or append to; default: %(default)s",
    )
    add_input_format_arguments(parser)


def run_command(args: Namespace) -> None:
    """Append the selected scans to the label table `args.out`, and write its page."""
    from pcda.apis import label
    from pcda.utils.allocator import retain_freed_memory

    import_custom_modules(args.modules)
    retain_freed_memory()
    label(
        args.checkpoint,
        args.directories,
        count=args.count,
        check=args.check,
        out=args.out,
        seed=args.seed,
        up=args.up,
        unit=args.unit,
        columns=args.columns,
        single_objects=args.single_objects,
    )
