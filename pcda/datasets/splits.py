"""Selection of the training, validation and evaluation splits."""

from collections import defaultdict
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pcda.batch import DomainRole
from pcda.datasets.catalog import is_catalog
from pcda.datasets.dataset import PointCloudDataset, get_label_names
from pcda.errors import format_truncated_list, require

ValidationRule = Literal["by_class", "by_position", "source_test"]


def _compute_stratified_holdout(dataset: PointCloudDataset, interval: int) -> NDArray[np.bool_]:
    """Mask one in `interval` clouds of each class, keeping every class and part in training."""
    indices_by_class = defaultdict(list)
    for index, row in enumerate(dataset.rows):
        indices_by_class[dataset.cache.entries[row].label].append(index)
    largest_class_size = max(map(len, indices_by_class.values()))
    stride = min(interval, largest_class_size)  # A very small source still gets a validation split.
    is_held_out = np.zeros(len(dataset), bool)
    for indices in indices_by_class.values():
        is_held_out[indices[stride - 1 :: stride]] = True
    train_labels = dataset.select_subset(~is_held_out).get_label_names()
    for index in is_held_out.nonzero()[0].tolist():
        labels = get_label_names(dataset.cache, dataset.rows[index])
        if not train_labels.issuperset(labels):
            is_held_out[index] = False
            train_labels.update(labels)
    return is_held_out


def split_train_val(
    dataset: PointCloudDataset, role: DomainRole, rule: ValidationRule, interval: int = 5
) -> tuple[PointCloudDataset, PointCloudDataset]:
    """Split a labeled domain for training and validation.

    An existing val split is used as it is. A catalog has no cloud to hold out, so both results are
    its training split.

    Args:
        dataset: All clouds of the domain.
        role: "source" or "target", for error messages.
        rule: "by_class" for a stratified holdout, or "by_position" for the last two of every ten
            clouds, as in the public PointDA code. "source_test" validates on the source's test
            split, as MetaSets' code does; without one, and for the target, it means "by_class".
        interval: With "by_class", one in this many clouds of each class is held out.

    Returns:
        The training split and the validation split.
    """
    train_and_val = dataset.select_splits("train", "val")
    unlabeled_rows = np.setdiff1d(train_and_val.rows, train_and_val.select_labeled().rows)
    names = format_truncated_list((dataset.cache.entries[row].name for row in unlabeled_rows), 5)
    hint = f" (--{role}-columns can name a column `part`)" if dataset.cache.parts else ""
    require(
        not len(unlabeled_rows),
        f"Training needs labels for the {role}{hint}, but these clouds have none:{names}",
    )
    train, val = dataset.select_splits("train"), dataset.select_splits("val")
    require(len(train), f"The {role} has no training clouds, only val or test splits.")
    if len(val):
        return train, val
    if is_catalog(train):
        return train, train
    if rule == "source_test" and role == "source":
        test = dataset.select_splits("test").select_labeled()
        if len(test):
            return train, test
    if rule == "by_position":
        is_held_out = np.arange(len(train)) % 10 >= 8
        minimum = "nine training clouds"
    else:
        is_held_out = _compute_stratified_holdout(train, interval)
        minimum = "two training clouds of one class"
    require(
        is_held_out.any(), f"For validation, the {role} needs a val split, or at least {minimum}."
    )
    return train.select_subset(~is_held_out), train.select_subset(is_held_out)


def select_scored_split(target: PointCloudDataset, preferred: str) -> dict[str, PointCloudDataset]:
    """Select the labeled target split to evaluate on.

    Args:
        target: All clouds of the target.
        preferred: "train", or "test", which falls back to val and then to train.

    Returns:
        The split under its name in metrics.json, or `{}` if no candidate split has labels.
    """
    for split in ("test", "val", "train") if preferred == "test" else ("train",):
        if labeled := target.select_splits(split).select_labeled():
            return {f"target_{split}": labeled}
    return {}
