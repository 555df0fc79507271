"""Detection of evaluation scans that are copies of labeled training scans."""

from collections.abc import Sequence

import numpy as np

from pcda.datasets.dataset import PointCloudDataset
from pcda.errors import format_truncated_list, require
from pcda.geometry.content_hash import compute_content_hash, find_matching_hashes

MAX_ASPECT_RATIO_DIFFERENCE = 0.02  # Between the bounding boxes of two copies.


def compute_content_hashes(dataset: PointCloudDataset) -> list[str]:
    """Read each cloud of `dataset` from its file, and return its content hash."""
    return [compute_content_hash(dataset.cache.entries[row].read().points) for row in dataset.rows]


def exclude_copies(dataset: PointCloudDataset, hashes: Sequence[str]) -> PointCloudDataset:
    """Return the clouds of `dataset` that match none of the content `hashes`."""
    if not hashes:
        return dataset
    matches = find_matching_hashes(compute_content_hashes(dataset), hashes)
    return dataset.select_subset([not indices for indices in matches])


def check_validation_scans(
    val: PointCloudDataset, train: PointCloudDataset, source: PointCloudDataset
) -> None:
    """Raise `PcdaError` if a validation scan is a copy of a training scan, or occurs twice.

    Args:
        val: The clouds with validation labels.
        train: The target clouds with training labels.
        source: The source training split.
    """
    val_names, val_hashes = _get_names(val), compute_content_hashes(val)
    errors = [
        f"{val_names[index]} is a copy of the validation scan {val_names[matches[0]]}"
        for index, matches in enumerate(find_matching_hashes(val_hashes, val_hashes))
        if matches[0] < index
    ]
    for kind, dataset in ("training", train), ("source", _select_possible_copies(source, val)):
        names, hashes = _get_names(dataset), compute_content_hashes(dataset)
        errors += [
            f"{val_names[index]} is a copy of the {kind} scan {names[matches[0]]}"
            for index, matches in enumerate(find_matching_hashes(val_hashes, hashes))
            if matches
        ]
    require(
        not errors,
        "--labels has validation rows (use=check) that would distort the measured accuracy:"
        f"{format_truncated_list(errors)}\nDelete these rows from the table.",
    )


def check_not_trained_on(val: PointCloudDataset, hashes: Sequence[str], checkpoint: str) -> None:
    """Raise `PcdaError` if a checkpoint was trained on the label of a validation scan.

    Args:
        val: The clouds with validation labels.
        hashes: The content hashes of the checkpoint's labeled target scans.
        checkpoint: The checkpoint's path, for the error message.
    """
    matches = find_matching_hashes(compute_content_hashes(val), hashes)
    names = [name for name, indices in zip(_get_names(val), matches, strict=True) if indices]
    require(
        not names,
        f"{checkpoint}, or a checkpoint that it started from, was trained on these validation "
        f"scans (use=check) of --labels:{format_truncated_list(names)}\n"
        "Change their use to train, and draw new ones with `pcda label --check`.",
    )


def _get_names(dataset: PointCloudDataset) -> list[str]:
    return [dataset.cache.entries[row].name for row in dataset.rows]


def _select_possible_copies(
    dataset: PointCloudDataset, queries: PointCloudDataset
) -> PointCloudDataset:
    """Filter by cached statistics, so that few files of a large source are read again."""
    ratios, query_ratios = (
        clouds.cache.extents[clouds.rows] / clouds.cache.extents[clouds.rows].max(1, keepdims=True)
        for clouds in (dataset, queries)
    )
    sizes, is_candidate = dataset.cache.sizes[dataset.rows], np.zeros(len(dataset), bool)
    for size, ratio in zip(queries.cache.sizes[queries.rows], query_ratios, strict=True):
        has_same_box = np.abs(ratios - ratio).max(1) < MAX_ASPECT_RATIO_DIFFERENCE
        is_candidate |= has_same_box & (sizes == size)
    return dataset.select_subset(is_candidate)
