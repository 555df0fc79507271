"""`pcda predict`: run inference on point cloud and mesh files."""

import atexit
import gc
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pcda.cli.arguments import (
    Subparsers,
    add_checkpoint_arguments,
    add_command_parser,
    add_input_format_arguments,
    add_overwrite_argument,
    add_reject_argument,
    import_custom_modules,
)
from pcda.cli.scene_arguments import (
    add_scene_arguments,
    build_scene_pipeline,
    check_scene_arguments,
)

if TYPE_CHECKING:
    from pcda.apis import Inferencer


def register_command(subparsers: Subparsers) -> None:
    """Add the `predict` parser to `subparsers`."""
    description = "Predict the classes or parts of point clouds and meshes."
    parser = add_command_parser(subparsers, "predict", description, run_command)
    add_checkpoint_arguments(parser)
    parser.add_argument("inputs", nargs="+", metavar="PATH", help="input files or directories")
    parser.add_argument(
        "--out", type=Path, default="predictions.csv", help="output table; default: %(default)s"
    )
    parser.add_argument(
        "--models",
        type=Path,
        metavar="DIRECTORY",
        help="CAD files, one per class, that verify each prediction and give its pose",
    )
    add_input_format_arguments(parser)
    parser.add_argument(
        "--scenes", action="store_true", help="find and classify the objects in whole scans"
    )
    add_scene_arguments(parser)
    add_reject_argument(parser)
    add_overwrite_argument(parser)


def run_command(args: Namespace) -> int:
    """Write the predictions to `args.out`, and return exit code 1 if any input failed."""
    check_scene_arguments(args)
    with _suspend_gc():
        from pcda.apis import Inferencer
        from pcda.apis.prediction_table import predict_files
        from pcda.utils.allocator import retain_freed_memory

        import_custom_modules(args.modules)
        retain_freed_memory()
        inferencer = Inferencer(
            args.checkpoint,
            args.up,
            unit=args.unit,
            columns=args.columns,
            reject=args.reject,
            single_objects=args.single_objects,
            models=args.models,
        )
    if args.scenes:
        failure_count = _predict_scenes(args, inferencer)
    else:
        failure_count = predict_files(inferencer, args.inputs, args.out, args.overwrite)
    return 1 if failure_count else 0


def _predict_scenes(args: Namespace, inferencer: "Inferencer") -> int:
    """Write one row for each object of each scene, and return the number of failed scenes."""
    from pcda.apis.scenes import SceneWriter, process_scene_files

    reader, classifier = build_scene_pipeline(args, inferencer, args.up, args.unit)
    writer = SceneWriter(
        args.out, inferencer.classes, classifier.column_names, overwrite=args.overwrite
    )
    return process_scene_files(classifier, args.inputs, reader, writer)


@contextmanager
def _suspend_gc() -> Iterator[None]:
    """Exclude the objects created inside the block from garbage collection.

    The imports allocate about 500,000 objects that persist until exit. Traversing them in every
    collection would add 50% to the import time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_release_triton_objects)


def _release_triton_objects() -> None:
    """Let the interpreter collect frozen objects at exit, or Triton reports them as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
