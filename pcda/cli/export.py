"""`pcda export`: convert a checkpoint to ONNX."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import (
    Subparsers,
    add_checkpoint_arguments,
    add_command_parser,
    add_overwrite_argument,
    add_reject_argument,
    import_custom_modules,
)


def register_command(subparsers: Subparsers) -> None:
    """Add the `export` parser to `subparsers`."""
    description = "Export a checkpoint's network to ONNX."
    parser = add_command_parser(subparsers, "export", description, run_command)
    add_checkpoint_arguments(parser)
    parser.add_argument(
        "--out", type=Path, help="output file; default: the checkpoint path with the suffix .onnx"
    )
    parser.add_argument(
        "--raw",
        action="store_true",
        help="include preprocessing, so that the input is one point cloud of any size",
    )
    add_reject_argument(parser)
    add_overwrite_argument(parser)


def run_command(args: Namespace) -> None:
    """Write the ONNX model of `args.checkpoint`."""
    from pcda.deploy.export import export_onnx

    import_custom_modules(args.modules)
    output_path = args.out or args.checkpoint.with_suffix(".raw.onnx" if args.raw else ".onnx")
    export_onnx(args.checkpoint, output_path, args.overwrite, args.reject, args.raw)
