"""`pcda scan`: simulate depth camera scans of meshes."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import UNIT_CHOICES, UP_CHOICES, Subparsers, add_command_parser


def register_command(subparsers: Subparsers) -> None:
    """Add the `scan` parser to `subparsers`."""
    description = "Simulate depth camera scans of meshes."
    parser = add_command_parser(subparsers, "scan", description, run_command)
    parser.add_argument("meshes", type=Path, help="a mesh file, or a directory of meshes")
    parser.add_argument("out", type=Path, help="output directory, which must be new or empty")
    for flag, default, help_text in [
        ("--views", 1, "number of scans per mesh"),
        ("--pixels", 128, "width and height of the depth image"),
        ("--noise", 0.005, "standard deviation of the depth noise, relative to the object radius"),
        ("--seed", 0, "random seed of the viewpoints and the noise"),
    ]:
        parser.add_argument(
            flag, type=type(default), default=default, help=f"{help_text}; default: {default}"
        )
    parser.add_argument(
        "--up",
        choices=UP_CHOICES,
        default="z",
        help="up axis of the meshes, or 'any' for arbitrary orientations; default: z",
    )
    parser.add_argument(
        "--unit",
        choices=UNIT_CHOICES,
        help="length unit of the scans; default: the first unit that a mesh declares",
    )


def run_command(args: Namespace) -> int:
    """Write the scans to `args.out`, and return exit code 1 if any mesh failed."""
    from pcda.apis.scanning import scan_files
    from pcda.simulation.depth_camera import DepthCamera

    camera = DepthCamera(args.views, args.pixels, args.noise, args.up, args.seed)
    failure_count = scan_files(args.meshes, args.out, camera, args.unit)
    return 1 if failure_count else 0
