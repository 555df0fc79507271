"""`pcda test`: evaluate a checkpoint."""

from argparse import Namespace
from pathlib import Path

from pcda.cli.arguments import Subparsers, add_command_parser
from pcda.cli.config_arguments import (
    add_cfg_options_argument,
    add_evaluation_data_arguments,
    collect_overrides,
    load_config_from_args,
)
from pcda.cli.scene_arguments import (
    add_scene_arguments,
    build_scene_pipeline,
    check_scene_arguments,
)
from pcda.errors import require


def register_command(subparsers: Subparsers) -> None:
    """Add the `test` parser to `subparsers`."""
    parser = add_command_parser(subparsers, "test", "Evaluate a checkpoint.", run_command)
    add_evaluation_data_arguments(parser)
    parser.add_argument("--work-dir", help="output directory for the metrics")
    parser.add_argument(
        "--scenes", action="store_true", help="score the labeled whole scans in --target by IoU"
    )
    add_scene_arguments(parser)
    parser.add_argument(
        "--label-field", metavar="NAME", help="with --scenes, the field with each point's class"
    )
    parser.add_argument(
        "--label-map",
        nargs="+",
        default=[],
        metavar="CLASS=CODES",
        help="with --scenes, the label values of each class, such as car=10,252 pole=80",
    )
    add_cfg_options_argument(parser)


def run_command(args: Namespace) -> None:
    """Evaluate `args.checkpoint`, and write its metrics."""
    from pcda.apis import evaluate

    check_scene_arguments(args)
    cfg = load_config_from_args(args)
    if args.scenes:
        _evaluate_scenes(args)
        return
    cfg.work_dir = args.work_dir  # A run's config.py sets work_dir to its training directory.
    overrides = collect_overrides(args)
    up, unit = overrides.get("data.target_up"), overrides.get("data.target_unit")
    evaluate(cfg, args.checkpoint, up=up, unit=unit)


def _evaluate_scenes(args: Namespace) -> None:
    from pcda.apis import Inferencer
    from pcda.apis.scene_evaluation import evaluate_scenes
    from pcda.io.scene_labels import SceneLabelReader, parse_label_map

    require(args.target, "--scenes requires --target, a labeled scene or a directory of them.")
    up, unit = args.target_up, args.target_unit
    columns = args.target_columns or args.columns
    inferencer = Inferencer(args.checkpoint, up, unit=unit, columns=columns)
    reader, classifier = build_scene_pipeline(args, inferencer, up, unit)
    labels = SceneLabelReader(inferencer.classes, args.label_field, parse_label_map(args.label_map))
    work_directory = Path(args.work_dir or Path(args.checkpoint).parent / "test_scenes")
    evaluate_scenes(classifier, [args.target], reader, labels, work_directory)
