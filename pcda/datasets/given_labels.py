"""The label table of `--labels`, which is the only input of target labels to adaptation."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcda.clouds import OOD_LABEL
from pcda.datasets.dataset import PointCloudDataset, get_label_names
from pcda.datasets.domain import Domain
from pcda.datasets.folders import ClassFolder
from pcda.errors import PcdaError, format_truncated_list, require
from pcda.geometry.content_hash import compute_content_hash
from pcda.io.discovery import decode_path, find_cloud_files
from pcda.io.label_table import LabelRow, read_labels


class GivenLabels(NamedTuple):
    """The target training split, partitioned by a label table.

    Attributes:
        train: The clouds with training labels, including those with `OOD_LABEL`.
        val: The clouds with validation labels, which are never trained on.
        unlabeled: The training split without `val`.
        counts: The number of "train", "unknown" (OOD) and "check" (validation) labels.
    """

    train: PointCloudDataset
    val: PointCloudDataset
    unlabeled: PointCloudDataset
    counts: dict[str, int]


def _find_cache_rows(
    records: list[LabelRow], domain: Domain, target: PointCloudDataset, table_path: Path
) -> list[int]:
    """Return the cache row of each record. One error lists all records that are invalid."""
    entries, errors = target.cache.entries, []
    row_by_name = {entry.name: row for row, entry in enumerate(entries)}
    row_by_path: dict[Path, int] = {}
    for file in find_cloud_files(domain.path):
        file_row = row_by_name[decode_path(file.relative_to(domain.path).as_posix())]
        if file.resolve() not in row_by_path or entries[file_row].split == "train":
            row_by_path[file.resolve()] = file_row
    for record in records:
        if (row := row_by_path.get(record.path)) is None:
            errors.append(f"{record.path} is not among the target's scans in {domain.path}")
        elif (split := entries[row].split) != "train":
            errors.append(f"{record.path} is in the {split} split, which is held out")
        elif domain.has_parts and not get_label_names(target.cache, row):
            errors.append(f"{record.path} contains no part labels")
    require(
        not errors,
        f"{table_path} has rows that training cannot use:{format_truncated_list(errors)}",
    )
    return [row_by_path[record.path] for record in records]


def read_given_labels(table_path: Path, domain: Domain, target: PointCloudDataset) -> GivenLabels:
    """Partition the target training split by a label table.

    Args:
        table_path: The CSV file of `--labels`.
        domain: The target domain.
        target: All clouds of `domain`, with the source's classes.

    Returns:
        The partition. Class labels in `train` and `val` come from the table only, never from
        directory names.
    """
    if not isinstance(domain, ClassFolder):
        raise PcdaError(
            f"--labels needs a target with one file for each scan, not {type(domain).__name__}."
        )

    def hash_file(path: Path) -> str:
        return compute_content_hash(domain.read_cloud(path).points)

    records = read_labels(table_path, target.classes, domain.has_parts, hash_file)
    require(records, f"{table_path} has no labels yet: its label column is empty.")
    rows = _find_cache_rows(records, domain, target, table_path)
    record_by_row = dict(zip(rows, records, strict=True))
    labels = {} if domain.has_parts else {row: item.label for row, item in record_by_row.items()}
    entries = [
        replace(entry, label=labels.get(row, "")) for row, entry in enumerate(target.cache.entries)
    ]
    relabeled = replace(target, cache=replace(target.cache, entries=entries)).select_splits("train")
    # `drop_labels` sorts by content, so that the order does not leak the directory names.
    train = replace(relabeled.drop_labels(), classes=target.classes)

    is_val = np.isin(
        train.rows, [row for row, record in record_by_row.items() if record.is_validation]
    )
    is_trainable = ~is_val
    is_ood = (train.get_class_indices() == OOD_LABEL) & is_trainable
    is_supervised = np.isin(train.rows, list(record_by_row)) & is_trainable
    require(
        (is_trainable & ~is_ood).any(),
        f"{table_path} leaves no target scan to train on: all are validation or OOD scans.",
    )
    masks = {"train": is_supervised & ~is_ood, "unknown": is_ood, "check": is_val}
    return GivenLabels(
        train=train.select_subset(is_supervised),
        val=train.select_subset(is_val),
        unlabeled=target.select_subset(np.isin(target.rows, train.rows[is_trainable])),
        counts={name: int(mask.sum()) for name, mask in masks.items()},
    )
