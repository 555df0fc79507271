"""Arguments of the commands that read whole scans."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pcda.errors import require

if TYPE_CHECKING:
    from pcda.apis.scenes import SceneReader
    from pcda.inference.inferencer import Inferencer
    from pcda.inference.scenes import SceneInferencer
    from pcda.instances import InstanceExtractor

SCENE_ARGUMENTS = ("camera", "masks", "support", "segmenter", "label_field", "label_map")


def add_scene_arguments(parser: ArgumentParser) -> None:
    """Add `--camera`, `--masks`, `--support` and `--segmenter`."""
    parser.add_argument(
        "--camera",
        type=Path,
        metavar="FILE",
        help="intrinsics of depth images: BOP or Open3D JSON, or ROS camera_info YAML",
    )
    parser.add_argument(
        "--masks",
        type=Path,
        metavar="DIR",
        help="a detector's instance masks, named after the depth images",
    )
    for flag, subject in ("--support", "support removal"), ("--segmenter", "instance segmentation"):
        parser.add_argument(
            flag,
            metavar="TYPE",
            help=f"registered type or config dict of the {subject}; default: by scene size",
        )


def check_scene_arguments(args: Namespace) -> None:
    """Raise if `args` has an option for scenes, but not `--scenes`."""
    for name in SCENE_ARGUMENTS:
        flag = f"--{name.replace('_', '-')}"
        require(args.scenes or not getattr(args, name, None), f"{flag} requires --scenes.")


def build_scene_reader(args: Namespace, unit: Any, columns: Any) -> "SceneReader":
    """Return a reader with the camera and masks of `args`, and the given `unit` and `columns`."""
    from pcda.apis.scenes import SceneReader
    from pcda.io.cameras import CameraFile

    return SceneReader(CameraFile(args.camera) if args.camera else None, unit, columns, args.masks)


def build_extractor(args: Namespace, up: str | None, default_up: str = "z") -> "InstanceExtractor":
    """Return an extractor with the components of `args`. See `InstanceExtractor` for the axes."""
    from pcda.config.overrides import parse_value
    from pcda.instances import InstanceExtractor

    support, segmenter = (text and parse_value(text) for text in (args.support, args.segmenter))
    return InstanceExtractor(up, support, segmenter, default_up=default_up)


def build_scene_pipeline(
    args: Namespace, inferencer: "Inferencer", up: str | None, unit: Any
) -> tuple["SceneReader", "SceneInferencer"]:
    """Return the reader and the classifier of scenes. Clouds default to the target's format."""
    from pcda.inference.scenes import SceneInferencer

    unit = unit or (None if args.camera else inferencer.unit)
    reader = build_scene_reader(args, unit, inferencer.file_columns)
    extractor = build_extractor(args, up, inferencer.up)
    return reader, SceneInferencer(inferencer, extractor, not (args.support or args.segmenter))
