"""Final evaluation of a run: metrics.json and the summary table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmengine import Config
from tabulate import tabulate

from pcda.checkpoint.work_dir import Metrics
from pcda.clouds import OOD_LABEL
from pcda.datasets import OrderedLoader, PointCloudDataset
from pcda.datasets.catalog import is_catalog
from pcda.datasets.duplicates import exclude_copies
from pcda.engine import Runner, build_metric
from pcda.errors import require
from pcda.evaluation.confidence import compute_wilson_interval
from pcda.simulation import Simulator
from pcda.utils.devices import get_default_device
from pcda.utils.logging import print_log

MIN_SIMULATED_VAL_SCANS = 400
SCORED_TARGET_SPLITS = ("target_train", "target_val", "target_test")
ACCURACY_METRICS = ("open_set_accuracy", "accuracy")  # The first one present covers all scans.
INTERVAL_KEYS = [f"{name}_{bound}" for name in ACCURACY_METRICS for bound in ("low", "high")]


def check_metric(cfg: Config, is_segmentation: bool) -> None:
    """Raise `PcdaError` if `cfg.metric` does not support the model's task."""
    require(
        getattr(build_metric(cfg, "val"), "per_point", is_segmentation) == is_segmentation,
        f"model.head predicts one label per {'point' if is_segmentation else 'cloud'}, "
        f"which the metric {cfg.metric.type} cannot score.",
    )


def build_ordered_loader(cfg: Config, dataset: PointCloudDataset) -> OrderedLoader:
    """Return an evaluation loader for `dataset`, with the point count and batch size of `cfg`."""
    batch_size = cfg.train_dataloader.batch_size
    return OrderedLoader(dataset, cfg.data.num_points, batch_size, get_default_device())


def build_source_loaders(
    cfg: Config, val: PointCloudDataset, simulator: Simulator | None
) -> dict[str, OrderedLoader]:
    """Build the loaders that evaluate on the source.

    Args:
        cfg: The complete config.
        val: The source validation split.
        simulator: The run's scan simulator, if it has one.

    Returns:
        `source_val`, and with a simulator also `simulated_val`. A catalog has no held-out clouds,
        so its `source_val` consists of the simulated scans.
    """
    loader = build_ordered_loader(cfg, val)
    if simulator is None:
        return {"source_val": loader}
    repeated_val = val.repeat_to_size(MIN_SIMULATED_VAL_SCANS)
    simulated_loader = replace(loader, dataset=repeated_val, simulator=simulator)
    if is_catalog(val.select_all().select_splits("train", "val")):
        return {"source_val": simulated_loader}
    return {"source_val": loader, "simulated_val": simulated_loader}


def exclude_labeled_scans(
    cfg: Config, loaders: Mapping[str, OrderedLoader], labeled_hashes: Sequence[str]
) -> dict[str, OrderedLoader]:
    """Remove the scans whose labels a model was trained on from the scored target split.

    Args:
        cfg: The complete config. An oracle (`data.labels_from="target"`) keeps all its splits.
        loaders: A loader for each split name.
        labeled_hashes: The content hashes of the model's labeled target scans.

    Returns:
        The loaders of the splits that are not empty afterwards.
    """
    remaining = {}
    for name, loader in loaders.items():
        dataset = loader.dataset
        if name in SCORED_TARGET_SPLITS and cfg.data.get("labels_from") != "target":
            dataset = exclude_copies(dataset, labeled_hashes)
        if excluded_count := len(loader.dataset) - len(dataset):
            print_log(f"{name} omits {excluded_count:,} scan(s) whose labels were trained on.")
        if dataset:
            remaining[name] = replace(loader, dataset=dataset)
    return remaining


def select_scores(split_metrics: Mapping[str, float]) -> dict[str, float]:
    """Return a split's metrics without the bounds of their confidence intervals."""
    return {key: value for key, value in split_metrics.items() if key not in INTERVAL_KEYS}


def count_scored_objects(dataset: PointCloudDataset, metric: str) -> int:
    """Return the number of clouds of `dataset` on which the value of `metric` is computed."""
    ood_count = int(np.sum(dataset.get_class_indices() == OOD_LABEL))
    if metric in ("accuracy", "balanced_accuracy", "known_kept"):
        return len(dataset) - ood_count
    return ood_count if metric == "foreign_rejected" else len(dataset)


def _build_score_rows(
    metrics: Metrics, loaders: Mapping[str, OrderedLoader]
) -> list[dict[str, Any]]:
    rows = [
        {"split": name, "clouds": len(loaders[name].dataset), **metrics[name]} for name in loaders
    ]
    columns = dict.fromkeys(key for row in rows for key in row)
    return [{key: row.get(key) for key in columns} for row in rows]


def record_scores(
    runner: Runner, loaders: Mapping[str, OrderedLoader], label_counts: Mapping[str, int]
) -> Metrics:
    """Evaluate each split, log the summary table, and write metrics.json.

    Args:
        runner: The runner of the model to evaluate.
        loaders: A loader for each split name.
        label_counts: The number of rows of `--labels` for each use. It may be empty.

    Returns:
        The content of metrics.json.
    """
    metrics = runner.evaluate_splits(loaders)
    table = tabulate(_build_score_rows(metrics, loaders), headers="keys", floatfmt=".2f")
    print_log(f"\n{table}\n")
    check_metrics = metrics.get("target_check", {})
    for name in ACCURACY_METRICS:
        if name in check_metrics:
            sample_count = count_scored_objects(loaders["target_check"].dataset, name)
            low, high = compute_wilson_interval(check_metrics[name], sample_count)
            check_metrics.update({f"{name}_low": round(low, 4), f"{name}_high": round(high, 4)})
    if label_counts:
        metrics["labels"] = dict(label_counts)
    runner.run_directory.write_metrics(metrics)
    return metrics


def format_measured_score(
    description: str, split_metrics: Mapping[str, float], dataset: PointCloudDataset
) -> str:
    """State the accuracy on a target split, counting all of its scans.

    Args:
        description: A noun phrase for the split.
        split_metrics: The split's metrics.
        dataset: The split's clouds.

    Returns:
        One or more sentences.
    """
    subject = f"On {description} ({len(dataset):,} scans)"
    name = next((name for name in ACCURACY_METRICS if name in split_metrics), None)
    if name is None:
        name, score = next(iter(split_metrics.items()))
        return f"{subject}, the score ({name}) is {score:.0f}%."
    low, high = compute_wilson_interval(split_metrics[name], len(dataset))
    text = (
        f"{subject}, the accuracy is {split_metrics[name]:.0f}%, with a 95% confidence interval "
        f"of {low:.0f} to {high:.0f}%."
    )
    if name == "open_set_accuracy":
        ood_count = count_scored_objects(dataset, "foreign_rejected")
        rejected_count = round(ood_count * split_metrics.get("foreign_rejected", 0) / 100)
        return (
            f"{text} It includes the {ood_count:,} scan(s) labelled unknown, of which the model "
            f"rejects {rejected_count:,}."
        )
    if rejected_count := round(len(dataset) * (1 - split_metrics.get("known_kept", 100) / 100)):
        text += (
            " That counts each scan's most probable class, but the model wrongly rejects "
            f"{rejected_count:,} of them as unknown."
        )
    return text


def build_source_notes(loaders: Mapping[str, OrderedLoader]) -> list[str]:
    """Return the sentences that explain the source's scores, for the console and the report."""
    notes = [
        f"{name} is scored on simulated scans of the source."
        for name, loader in loaders.items()
        if loader.simulator
    ]
    if "source_val" in loaders:
        val = loaders["source_val"].dataset
        scored_count = len(val.get_label_names())
        if scored_count < len(val.classes):
            notes.append(
                f"source_val covers only {scored_count} of the {len(val.classes)} classes."
            )
    return notes


def build_label_notes(metrics: Metrics) -> list[str]:
    """Return the sentences that state how the rows of `--labels` were used."""
    notes = []
    if counts := metrics.get("labels"):
        notes.append(
            f"Of the target labels in --labels, {counts['train']} were trained on as known "
            f"classes and {counts['unknown']} as unknown objects, and {counts['check']} are "
            "validation labels."
        )
    if "accuracy" in metrics.get("target_check", {}):
        notes.append("The validation labels also calibrate the model's confidence.")
    return notes


def _format_target_summary(metrics: Metrics, loaders: Mapping[str, OrderedLoader]) -> list[str]:
    if "target_check" in loaders:
        dataset = loaders["target_check"].dataset
        return [format_measured_score("the validation labels", metrics["target_check"], dataset)]
    if not any(name.startswith("target") for name in loaders):
        return ["The target has no labels to score against, so its accuracy is not known."]
    return []


def log_summary(
    runner: Runner, metrics: Metrics, loaders: Mapping[str, OrderedLoader], notes: Sequence[str]
) -> None:
    """Log `notes`, what is known about the target accuracy, and the work directory's path."""
    for note in [*notes, *build_label_notes(metrics), *_format_target_summary(metrics, loaders)]:
        print_log(note)
    print_log(f"Results are in {runner.run_directory.path}")
