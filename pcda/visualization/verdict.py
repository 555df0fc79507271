"""The opening sections of report.html: the verdict and the scores behind it."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pcda.checkpoint.work_dir import Metrics
from pcda.datasets import OrderedLoader
from pcda.engine import Trainer
from pcda.engine.scoring import (
    build_label_notes,
    count_scored_objects,
    format_measured_score,
    select_scores,
)
from pcda.utils.commands import format_command, format_path_argument
from pcda.visualization.page import Section

Loaders = Mapping[str, OrderedLoader]
SUGGESTED_LABEL_COUNT = 30
MAX_CLASS_LIST_LENGTH = 200  # in characters
SPLIT_DESCRIPTIONS = {
    "target_check": "the validation rows of the label table",
    "target_test": "the target's test split",
    "target_val": "the target's validation split",
    "target_train": "the target's training split",
}
METRIC_DESCRIPTIONS = {
    "accuracy": "Objects of a known class whose most probable class is correct.",
    "balanced_accuracy": "The mean of the accuracies of the classes that occur.",
    "known_kept": "Objects of a known class that are not rejected as unknown.",
    "foreign_rejected": "Objects labelled unknown that are rejected.",
    "auroc": "How well the out-of-distribution score separates unknown objects; 50 is random.",
    "open_set_accuracy": "All objects whose output, a class or unknown, is correct.",
    "miou": "The overlap (IoU) of predicted and true parts, averaged over parts and objects.",
}


def build_verdict_sections(
    trainer: Trainer, metrics: Metrics, loaders: Loaders, notes: Sequence[str]
) -> Iterator[Section]:
    """Build the verdict, the next step, and the score tables of both domains.

    Args:
        trainer: The trainer of a finished run.
        metrics: The scores of each split.
        loaders: The loader of each split in `metrics`.
        notes: Sentences about the run, which follow the source's scores.

    Yields:
        The sections, in order.
    """
    target_loaders = {name: loaders[name] for name in SPLIT_DESCRIPTIONS if name in loaders}
    paragraphs = [
        _format_known_facts(trainer, metrics, target_loaders),
        _format_unknown_facts(trainer, metrics, target_loaders),
        " ".join(build_label_notes(metrics)),
    ]
    yield Section("Verdict", "\n".join(paragraphs))
    yield _build_next_step_section(trainer, is_measured=bool(target_loaders))
    legend = (
        "Each row gives a split and a metric by their names in metrics.json, the score, and the "
        "number of objects on which it was measured."
    )
    if target_loaders:
        yield Section("Scores on your scans", legend, rows=_build_rows(metrics, target_loaders))
    source_loaders = {name: loaders[name] for name in loaders if name not in target_loaders}
    if source_loaders:
        text = f"These scores were not measured on your scans. {legend}\n{' '.join(notes)}"
        yield Section("Scores on the source", text, rows=_build_rows(metrics, source_loaders))
    else:
        text = (
            "This run adapted a checkpoint without its source, so it has no scores on the source."
        )
        yield Section("Source-free adaptation", " ".join([text, *notes]))


def _format_known_facts(trainer: Trainer, metrics: Metrics, target_loaders: Loaders) -> str:
    if not target_loaders:
        return (
            "The accuracy on your scans is not known, because no scan has a label that training "
            "did not use."
        )
    sentences = [
        format_measured_score(SPLIT_DESCRIPTIONS[name], metrics[name], loader.dataset)
        for name, loader in target_loaders.items()
    ]
    if trainer.cfg.data.get("labels_from") == "target":
        sentences.append(
            "This run used the labels of the target's training and validation splits, so only a "
            "test split measures the accuracy on new scans."
        )
    return " ".join(sentences)


def _format_unknown_facts(trainer: Trainer, metrics: Metrics, target_loaders: Loaders) -> str:
    if not target_loaders:
        return (
            "Neither the scores on the source nor the model's confidence predict it: a model that "
            "scores 100% on the source can be wrong on most real scans."
        )
    sentences = ["The result on scans from another sensor or site is not known."]
    if trainer.network.is_segmentation:
        return sentences[0]
    datasets = [loader.dataset for loader in target_loaders.values()]
    scored_classes = {name for dataset in datasets for name in dataset.get_label_names()}
    if missing := [name for name in datasets[0].classes if name not in scored_classes]:
        names = textwrap.shorten(", ".join(missing), MAX_CLASS_LIST_LENGTH)
        sentences.append(f"These classes have no scored scan, so they are not measured: {names}.")
    has_ood_scores = any("foreign_rejected" in metrics[name] for name in target_loaders)
    if trainer.network.calibration.ood_detector and not has_ood_scores:
        sentences.append(
            "How many objects of no known class are rejected is not known, because no scored "
            "scan is labelled unknown."
        )
    return " ".join(sentences)


def _build_next_step_section(trainer: Trainer, is_measured: bool) -> Section:
    data, checkpoint = trainer.cfg.data, format_path_argument(trainer.run_directory.best)
    target = Path(data.get("target") or "")
    is_directory = target.is_absolute()  # Otherwise it is a benchmark's name, or in memory.
    scans = format_path_argument(target) if is_directory else "SCANS"
    if is_measured:
        text = "More labels (pcda label) can raise the accuracy. If it is sufficient, predict."
        arguments = ["predict", checkpoint, scans]
    else:
        text = "Label a few random scans to measure the accuracy, and some more to raise it."
        count = min(SUGGESTED_LABEL_COUNT, math.ceil(len(trainer.train_dataloader.target) / 3))
        arguments = ["label", checkpoint, scans, "--count", str(count), "--check", str(count)]
        if data.get("labels"):
            arguments += ["--out", format_path_argument(Path(data.labels))]
    text += " Run this command in the directory in which you started the training"
    text += ":" if is_directory else ", with a directory of scan files as SCANS:"
    return Section("Next step", text, command=format_command(["pcda", *arguments]))


def _build_rows(metrics: Metrics, loaders: Loaders) -> list[dict[str, object]]:
    return [
        {
            "split": split,
            "metric": metric,
            "score, %": float(score),
            "objects": _format_object_count(loader, metric),
            "meaning": METRIC_DESCRIPTIONS.get(metric, "A custom metric."),
        }
        for split, loader in loaders.items()
        for metric, score in select_scores(metrics[split]).items()
    ]


def _format_object_count(loader: OrderedLoader, metric: str) -> str:
    count = count_scored_objects(loader.dataset, metric)
    if not loader.simulator:
        return f"{count:,}"
    return f"{count:,} simulated scans of {len(set(loader.dataset.rows)):,} models"
