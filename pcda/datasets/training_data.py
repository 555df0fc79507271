"""The splits of one training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pcda.datasets.dataset import PointCloudDataset
from pcda.datasets.duplicates import check_validation_scans
from pcda.datasets.given_labels import GivenLabels, read_given_labels
from pcda.datasets.scenario import Scenario
from pcda.datasets.splits import select_scored_split


class TrainingData(NamedTuple):
    """The splits that a run trains and is evaluated on.

    Attributes:
        source_train: The source training split, which is empty in source-free adaptation.
        source_val: The source validation split, which is then empty too.
        target_train: The complete target training split.
        labeled: The supervised training data: `source_train`, unless `data.labels_from` is
            "target".
        unlabeled: `target_train`, without the validation clouds of `--labels`.
        given: The target labels of `--labels`, if any.
        target_evaluation_splits: The labeled target splits, by their names in metrics.json.
    """

    source_train: PointCloudDataset
    source_val: PointCloudDataset
    target_train: PointCloudDataset
    labeled: PointCloudDataset
    unlabeled: PointCloudDataset
    given: GivenLabels | None
    target_evaluation_splits: dict[str, PointCloudDataset]


def load_training_data(scenario: Scenario, classes: Sequence[str] | None = None) -> TrainingData:
    """Load, validate and split the domains of a scenario.

    Args:
        scenario: The domains and their options.
        classes: The class names of the checkpoint, if the scenario is source-free.

    Returns:
        The splits.
    """
    if scenario.source_free:
        target = scenario.load_dataset("target", classes)
        scenario.check_layout({"target": target})
        source_train = source_val = target.select_subset(slice(0))
    else:
        datasets = scenario.check_layout(scenario.load_datasets())
        target = datasets["target"]
        source_train, source_val = scenario.split_train_val("source", datasets["source"])
    target_train = target.select_splits("train")
    labeled, unlabeled, given = source_train, target_train, None
    evaluation_splits = {}
    if scenario.labels_from == "target":
        labeled, evaluation_splits["target_val"] = scenario.split_train_val("target", target)
    if table_path := scenario.resolve_paths().get("labels"):
        given = read_given_labels(Path(table_path), scenario.build_domain("target"), target)
        unlabeled = given.unlabeled
        if given.val:
            check_validation_scans(given.val, given.train, source_train)
            evaluation_splits["target_check"] = given.val
    evaluation_splits.update(select_scored_split(target, scenario.score_on))
    return TrainingData(
        source_train, source_val, target_train, labeled, unlabeled, given, evaluation_splits
    )
