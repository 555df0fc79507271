"""Evaluation of a checkpoint."""

from collections.abc import Collection
from contextlib import closing
from copy import deepcopy
from pathlib import Path

from mmengine import Config

from pcda import ops
from pcda.apis.data_checks import check_target
from pcda.apis.loading import restore_run
from pcda.checkpoint.saved_run import SavedRun
from pcda.checkpoint.work_dir import Metrics
from pcda.config.validation import is_source_free
from pcda.datasets import Domain, PointCloudDataset, Scenario
from pcda.datasets.splits import select_scored_split
from pcda.engine import Runner
from pcda.engine.distributed import join_process_group
from pcda.engine.scoring import (
    build_ordered_loader,
    build_source_loaders,
    build_source_notes,
    check_metric,
    exclude_labeled_scans,
    log_summary,
    record_scores,
)
from pcda.errors import require
from pcda.geometry.axes import Axis
from pcda.geometry.units import Unit
from pcda.inference.reference import InputReference
from pcda.models import AdaptationModel
from pcda.utils.logging import print_log, reset_warnings


def evaluate(
    cfg: Config,
    checkpoint: str | Path,
    target: Domain | None = None,
    up: Axis | None = None,
    unit: Unit | None = None,
) -> Metrics:
    """Evaluate a checkpoint on the target, and on the source validation split if it is available.

    metrics.json is written to `cfg.work_dir`, by default `test/` next to the checkpoint.

    Args:
        cfg: A config that matches the checkpoint. Without `data.target`, the run's target is used.
        checkpoint: The path of the checkpoint.
        target: `Arrays` that replace the config's target.
        up: The target's up axis. An axis that is only the default or the run's is checked against
            the model's training data, and this argument confirms or corrects it.
        unit: The target's length unit, which is otherwise checked in the same way.

    Returns:
        The metrics of each split in percent, as in metrics.json.
    """
    reset_warnings()
    cfg = deepcopy(cfg)
    options = {"target_up": up, "target_unit": unit}
    stated_options = {name: value for name, value in options.items() if value}
    cfg.data.update(stated_options)
    cfg.work_dir = str(cfg.get("work_dir") or Path(checkpoint).parent / "test")
    with join_process_group(), ops.using(cfg.get("backend", "auto")):
        run = SavedRun.read(checkpoint)
        model, scenario = restore_run(cfg, run, target=target)
        with closing(scenario):
            return _run_evaluation(cfg, run, model, scenario, stated_options)


def _check_new_target(
    run: SavedRun, scenario: Scenario, target: PointCloudDataset, stated_options: Collection[str]
) -> None:
    """Check the options that have their default or the run's value, which its config.py repeats."""
    saved_data, assumed_options = run.config["data"], set()
    if scenario.build_domain("target").up in ("z", run.target_up):
        assumed_options.add("target_up")
    if scenario.target_unit == saved_data.get("target_unit"):
        assumed_options.add("target_unit")
    assumed_options -= set(stated_options)
    reference = InputReference.from_run(run)
    check_target(scenario, target, reference, assumed_options, "the model's training data")


def _run_evaluation(
    cfg: Config,
    run: SavedRun,
    model: AdaptationModel,
    scenario: Scenario,
    stated_options: Collection[str],
) -> Metrics:
    check_metric(cfg, model.is_segmentation)
    target = scenario.load_dataset("target", run.classes)
    _check_new_target(run, scenario, target, stated_options)
    loaders, target_splits = {}, {}
    if scenario.is_available("source"):
        source = scenario.load_dataset("source", run.classes)
        _, source_val = scenario.split_train_val("source", source)
        loaders = build_source_loaders(cfg, source_val, run.load_simulator())
    elif not is_source_free(run.config):
        print_log("The run's source dataset is not available, so it is not evaluated.")
    if scenario.labels_from == "target" and len(target.select_splits("train").select_labeled()):
        _, target_splits["target_val"] = scenario.split_train_val("target", target)
    target_splits.update(select_scored_split(target, scenario.score_on))
    for name, dataset in target_splits.items():
        loaders[name] = build_ordered_loader(cfg, dataset)
    loaders = exclude_labeled_scans(cfg, loaders, run.labeled_scan_hashes)
    require(loaders, f"There is nothing to evaluate: the target {scenario.target} has no labels.")
    with Runner(cfg, model) as runner:
        metrics = record_scores(runner, loaders, run.label_counts)
        log_summary(runner, metrics, loaders, build_source_notes(loaders))
        return metrics
