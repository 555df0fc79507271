"""The report.html of a finished run. Target labels are read only to display them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from mmengine.dist import is_main_process

from pcda.checkpoint.work_dir import Metrics
from pcda.clouds import UNLABELLED, take_first_points, to_device
from pcda.datasets import OrderedLoader, PointCloudDataset
from pcda.engine import Trainer
from pcda.engine.hooks import MatchCatalog, Progress, RenewPseudoLabels
from pcda.engine.prediction import build_unsharded_loader, predict_dataset
from pcda.evaluation.prediction_summary import (
    MAX_EMBEDDED_CLOUDS,
    PredictionSummary,
    summarize_predictions,
)
from pcda.models.ood import DEFAULT_THRESHOLD, is_rejected
from pcda.simulation import Simulator
from pcda.utils.atomic import write_atomic
from pcda.utils.logging import print_log
from pcda.visualization import charts
from pcda.visualization.colors import get_part_colors
from pcda.visualization.page import Section, render_page
from pcda.visualization.point_grid import Panel, plot_point_grid
from pcda.visualization.verdict import build_verdict_sections

GALLERY_SIZE = 15
GALLERY_COLUMNS = 5
GALLERY_POINTS = 2048  # per cloud
MAX_TITLE_LENGTH = 28  # of a file name in a gallery
MAX_PREDICTED_POINTS = 2**20  # per dataset, summed over the test-time rotations
MIN_PREDICTED_CLOUDS = 200  # per dataset


def _summarize_dataset(trainer: Trainer, dataset: PointCloudDataset) -> PredictionSummary:
    batches = build_unsharded_loader(trainer, dataset)
    extents = torch.cat([trainer.network.compute_extents(clouds) for clouds in batches])
    return summarize_predictions(predict_dataset(trainer, dataset), extents, trainer.network)


def _subsample_dataset(trainer: Trainer, dataset: PointCloudDataset) -> PointCloudDataset:
    """Return a deterministic subset, which bounds the time that the report takes."""
    points_per_cloud = trainer.network.num_points * trainer.network.turns
    count = max(MIN_PREDICTED_CLOUDS, MAX_PREDICTED_POINTS // points_per_cloud)
    return dataset if len(dataset) <= count else dataset.sample_subset(count)


def _get_hook_history(trainer: Trainer, hook_type: Any, name: str = "history") -> list[Any]:
    """Return the attribute `name` of the first hook of `hook_type`, or `[]` without one."""
    return next((getattr(hook, name) for hook in trainer.hooks if isinstance(hook, hook_type)), [])


def _build_training_section(trainer: Trainer) -> Section:
    domain = trainer.cfg.data.get("labels_from", "source")
    text = (
        f"best.pth is from epoch {trainer.best_epoch} of {trainer.max_epochs}, with seed "
        f"{trainer.seed}."
    )
    loss_history = _get_hook_history(trainer, Progress, "loss_history")
    figure = charts.plot_curves(loss_history, _get_hook_history(trainer, Progress))
    if trainer.val_dataloader.dataset:
        text += f" The charts show the mean loss of each objective, and the scores on {domain}_val."
    elif any(key.startswith("loss/") for record in loss_history for key in record):
        text += " The chart shows the mean loss of each objective. There is no validation split."
        figure.axes[1].set_visible(False)
    else:
        return Section("Training", f"{text} No gradient step was taken.")
    return Section("Training", text, figure)


def _compute_pseudo_label_accuracy(pseudo_labels: np.ndarray, labels: np.ndarray) -> float:
    is_scored = (pseudo_labels != UNLABELLED) & (labels != UNLABELLED)
    return 100 * (pseudo_labels == labels)[is_scored].mean() if is_scored.any() else np.nan


def _build_pseudo_label_sections(
    trainer: Trainer, labels: np.ndarray, classes: Sequence[str]
) -> Iterator[Section]:
    rounds = [entry.numpy() for entry in _get_hook_history(trainer, RenewPseudoLabels)]
    if not rounds:
        return
    counts = np.stack([np.bincount(entry[entry >= 0], minlength=len(classes)) for entry in rounds])
    accuracy = None
    if (labels != UNLABELLED).any():
        accuracy = np.array([_compute_pseudo_label_accuracy(entry, labels) for entry in rounds])
    text = (
        "The number of selected clouds per round and class. A class that is never selected gets "
        "no self-training."
    )
    if accuracy is not None:
        text += " Their accuracy is measured against the class directories, after training."
    yield Section("Pseudo labels", text, charts.plot_pseudo_labels(counts, classes, accuracy))


def _build_pose_sections(trainer: Trainer) -> Iterator[Section]:
    for hook in trainer.hooks:
        if isinstance(hook, MatchCatalog) and hook.matches:
            from pcda.visualization.poses import build_pose_section  # It loads Numba kernels.

            yield build_pose_section(hook.matches, trainer.train_dataloader.target)


def _build_corruption_sections(simulator: Simulator | None) -> Iterator[Section]:
    if simulator and (rows := simulator.summary()):
        text = (
            "The simulator corrupts source clouds so that they resemble scans. Each row gives the "
            "percentage of clouds at each severity, and the effect of the highest severity in use. "
            "The column 'probabilities' tells whether they were fitted to the target, taken from "
            f"or blended with the prior, or fixed by the config.\n{simulator.format_fit_summary()}"
        )
        yield Section("Corruptions", text, rows=rows)


def _build_distribution_sections(
    source: PredictionSummary | None, target: PredictionSummary, classes: Sequence[str]
) -> Iterator[Section]:
    text = "Compare the predicted class distribution with the one that you expect in the target."
    if source is None:
        percentages = (100 * target.counts / target.counts.sum()).tolist()
        rows = [
            {"class": name, "target predictions, %": percentage}
            for name, percentage in zip(classes, percentages, strict=True)
        ]
        yield Section("Class distribution", text, rows=rows)
        return
    yield _build_embedding_section(source, target, classes)
    counts = {"source labels": source.confusion.sum(1), "target predictions": target.counts}
    yield Section("Class distribution", text, charts.plot_class_distribution(counts, classes))


def _build_embedding_section(
    source: PredictionSummary, target: PredictionSummary, classes: Sequence[str]
) -> Section:
    has_class_labels = bool(source.labels.size)
    features = np.concatenate([source.features, target.features])
    source_labels = source.labels if has_class_labels else source.predicted
    labels = np.concatenate([source_labels, target.predicted[target.feature_indices]])
    is_target = np.arange(len(features)) >= len(source.features)
    text = "A t-SNE embedding of sampled global features. Well-aligned domains overlap."
    if has_class_labels:
        text += " Colors show source labels and target predictions."
    legend = classes if has_class_labels else ()
    figure = charts.plot_feature_embedding(features, labels, is_target, legend)
    return Section("Features of both domains", text, figure)


def _build_gallery_sections(
    trainer: Trainer, dataset: PointCloudDataset, summary: PredictionSummary
) -> Iterator[Section]:
    by_confidence = summary.confidence.argsort()
    omission = ""
    columns = "The table gives each file's most probable class, and its probability (confidence)."
    if trainer.network.is_segmentation:
        columns = (
            "The table gives each file's most frequent part, and the mean probability of its "
            "points' predicted parts (confidence)."
        )
    if trainer.network.calibration.ood_detector:
        columns += " The OOD score grows with the distance from the objects seen in training."
        rejected = is_rejected(summary.ood_scores)
        count = min(GALLERY_SIZE, len(by_confidence) // 2 + 1)
        ood_indices = summary.ood_scores.argsort()[::-1][:count].copy()
        text = (
            f"{rejected.sum():,} of {len(dataset):,} objects have an out-of-distribution (OOD) "
            f"score above {DEFAULT_THRESHOLD:g}, and are labelled unknown. Check them for objects "
            f"of no known class, a wrong up axis and corrupted scans.\n{columns}"
        )
        gallery = _build_gallery(trainer, dataset, summary, ood_indices)
        yield Section("Target objects with the highest OOD scores", text, *gallery)
        omission = " Objects that are rejected or shown above are omitted."
        is_excluded = np.isin(by_confidence, ood_indices) | rejected[by_confidence]
        by_confidence = by_confidence[~is_excluded]
    if len(by_confidence):
        indices = by_confidence[:GALLERY_SIZE]
        lowest, highest = 100 * summary.confidence[indices[[0, -1]]]
        text = (
            f"The confidence of these {len(indices)} objects ranges from {lowest:.0f}% to "
            f"{highest:.0f}%. A confident prediction can still be wrong.{omission}\n{columns}"
        )
        gallery = _build_gallery(trainer, dataset, summary, indices)
        yield Section("Least confident target objects", text, *gallery)


def _build_gallery(
    trainer: Trainer, dataset: PointCloudDataset, summary: PredictionSummary, indices: np.ndarray
) -> tuple[Figure, list[dict[str, Any]]]:
    """Return a figure of the clouds at `indices`, and a table row for each."""
    network = trainer.network
    clouds = dataset.read_batch(torch.from_numpy(indices), network.num_points)
    clouds = take_first_points(clouds, max(GALLERY_POINTS, network.num_points))
    colors = [None] * len(indices)
    if network.is_segmentation:
        prediction = network.predict(to_device(clouds, trainer.train_dataloader.device))
        colors = list(get_part_colors(prediction.probabilities.argmax(2).cpu().numpy()))
    label_column = "most frequent part" if network.is_segmentation else "predicted"
    rows, titles = [], []
    for index in indices:
        file_name = dataset.cache.entries[dataset.rows[index]].name
        label = dataset.classes[summary.predicted[index]]
        confidence = float(100 * summary.confidence[index])
        row: dict[str, Any] = {"file": file_name, label_column: label, "confidence, %": confidence}
        if network.calibration.ood_detector:
            row["OOD score"] = f"{summary.ood_scores[index]:.2f}"
        rows.append(row)
        titles.append(f"{file_name[-MAX_TITLE_LENGTH:]}\n{label}, {confidence:.0f}%")
    panels = list(map(Panel, clouds["points"].numpy(), colors, titles))
    grid = {
        f"from no. {start + 1}": panels[start : start + GALLERY_COLUMNS]
        for start in range(0, len(panels), GALLERY_COLUMNS)
    }
    return plot_point_grid(grid, dataset.classes if network.is_segmentation else ()), rows


def _build_confusion_section(
    split: str, matrix: np.ndarray, classes: Sequence[str], unit: str
) -> Section:
    """Show a confusion `matrix` whose entries count `unit`: "objects" or "points"."""
    true_positives, support, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    denominators = {
        "recall, %": support,
        "precision, %": predicted,
        "IoU, %": support + predicted - true_positives,
    }
    rows = []
    for index, name in enumerate(classes):
        row: dict[str, Any] = {"class": name, unit: support[index], "predicted": predicted[index]}
        for column, totals in denominators.items():
            total = totals[index]
            row[column] = float(100 * true_positives[index] / total) if total else ""
        rows.append(row)
    text = (
        f"Computed on {matrix.sum():,} {unit} of {split}. In the matrix, rows are true classes, "
        "and the shading is normalized per row.\n"
        f"The table counts the {unit} of each class, and those predicted as it. Recall is the "
        "correct percentage of the first count, precision that of the second, and IoU that of "
        "their union."
    )
    figure = charts.plot_confusion_matrix(matrix, classes)
    return Section("Confusion and scores per class", text, figure, rows)


@torch.no_grad()
def write_report(
    trainer: Trainer,
    title: str,
    metrics: Metrics,
    scored_loaders: Mapping[str, OrderedLoader],
    notes: Sequence[str],
) -> None:
    """Write report.html to the work directory. In distributed training, every rank must call it.

    Args:
        trainer: The trainer of a finished run, with the best checkpoint's weights.
        title: The title of the page.
        metrics: The scores of each split.
        scored_loaders: The loader of each split in `metrics`.
        notes: Sentences about the run, which follow the source's scores.
    """
    loader = trainer.train_dataloader
    classes = loader.dataset.classes
    target = replace(loader.target, classes=classes)
    target_subset = _subsample_dataset(trainer, target)
    source_subset = loader.dataset.sample_subset(MAX_EMBEDDED_CLOUDS)
    test_splits = [name for name in scored_loaders if name.startswith("target")][-1:]
    test_datasets = [scored_loaders[name].dataset for name in test_splits]
    test_subsets = [_subsample_dataset(trainer, dataset) for dataset in test_datasets]
    trainer.model.eval()
    source_summary = _summarize_dataset(trainer, source_subset) if source_subset else None
    target_summary, *test_summaries = (
        _summarize_dataset(trainer, dataset) for dataset in [target_subset, *test_subsets]
    )
    if not is_main_process():
        return
    subset_size = max(map(len, [target_subset, *test_subsets]))
    if subset_size < max(map(len, [target, *test_datasets])):
        notes = [*notes, f"The charts below use a random {subset_size:,} clouds of each split."]
    # Class and file names are not math text. Missing glyphs only affect figures, not tables.
    with (
        matplotlib.rc_context({"text.parse_math": False}),
        warnings.catch_warnings(action="ignore"),
    ):
        sections = [
            *build_verdict_sections(trainer, metrics, scored_loaders, notes),
            _build_training_section(trainer),
            *_build_corruption_sections(loader.simulator),
            *_build_pseudo_label_sections(trainer, target.get_class_indices(), classes),
            *_build_pose_sections(trainer),
            *_build_distribution_sections(source_summary, target_summary, classes),
            *_build_gallery_sections(trainer, target_subset, target_summary),
        ]
        unit = "points" if trainer.network.is_segmentation else "objects"
        for split, summary in zip(test_splits, test_summaries, strict=True):
            sections.append(_build_confusion_section(split, summary.confusion, classes, unit))
        page = render_page(title, sections)
    write_atomic(path := trainer.run_directory.report, page.encode(errors="replace"))
    print_log(f"Wrote the report to {path}")
