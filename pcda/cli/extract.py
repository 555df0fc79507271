"""`pcda extract`: find the objects in whole scans."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import (
    UNIT_CHOICES,
    UP_CHOICES,
    Subparsers,
    add_columns_argument,
    add_command_parser,
    add_overwrite_argument,
    import_custom_modules,
)
from pcda.cli.scene_arguments import add_scene_arguments, build_extractor, build_scene_reader


def register_command(subparsers: Subparsers) -> None:
    """Add the `extract` parser to `subparsers`."""
    description = "Find the objects in depth images, LiDAR sweeps and survey tiles."
    parser = add_command_parser(subparsers, "extract", description, run_command)
    parser.add_argument("inputs", nargs="+", metavar="SCENE", help="scene files or directories")
    parser.add_argument(
        "--out", type=Path, default="objects.csv", help="output table; default: %(default)s"
    )
    parser.add_argument(
        "--crops", type=Path, metavar="DIR", help="directory that receives one file per object"
    )
    parser.add_argument(
        "--up", choices=UP_CHOICES, help="up axis; default: z outdoors, else the support's normal"
    )
    parser.add_argument("--unit", choices=UNIT_CHOICES, help="length unit of clouds; default: m")
    add_columns_argument(parser)
    add_scene_arguments(parser)
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers a custom --support or --segmenter",
    )
    add_overwrite_argument(parser)


def run_command(args: Namespace) -> int:
    """Write the objects to `args.out`, and return exit code 1 if any scene failed."""
    from pcda.apis.scenes import SceneWriter, process_scene_files
    from pcda.utils.allocator import retain_freed_memory

    import_custom_modules(args.modules)
    retain_freed_memory()
    reader = build_scene_reader(args, args.unit, args.columns)
    writer = SceneWriter(args.out, crops_directory=args.crops, overwrite=args.overwrite)
    failure_count = process_scene_files(build_extractor(args, args.up), args.inputs, reader, writer)
    return 1 if failure_count else 0
