"""Find candidate scans and select among them, independently of their file names."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcda.annotation.selection import select_representatives
from pcda.datasets.folders import ClassFolder
from pcda.errors import require
from pcda.geometry.content_hash import find_matching_hashes
from pcda.io.discovery import find_cloud_files
from pcda.utils.logging import print_log


class Scan(NamedTuple):
    """A scan file and the model's outputs for it.

    Attributes:
        file: The file path.
        features: Global features, shape `[D]`.
        probabilities: Class probabilities, shape `[C]`.
        content_hash: The result of `compute_content_hash`, which identifies copies.
    """

    file: Path
    features: NDArray[np.float32]
    probabilities: NDArray[np.float32]
    content_hash: str


def find_training_files(
    directories: Sequence[Path], target_directory: Path | None
) -> dict[Path, Path]:
    """Find the scan files that belong to neither a test nor a val split.

    Args:
        directories: The directories to search recursively.
        target_directory: The training run's target. Splits below it are assigned as in training.
            For any other directory, its name also counts as a possible split name.

    Returns:
        The paths as they were found, by resolved path.
    """
    files: dict[Path, Path] = {}
    held_out = set()
    for directory in directories:
        require(directory.is_dir(), f"{directory} is not a directory.")
        resolved_directory = directory.resolve()
        root = resolved_directory.parent
        if target_directory and resolved_directory.is_relative_to(target_directory):
            root = target_directory
        domain, prefix = ClassFolder(str(root)), resolved_directory.relative_to(root)
        for file in find_cloud_files(directory):
            split, _ = domain.parse_relative_path(prefix / file.relative_to(directory))
            resolved_path = file.resolve()
            files.setdefault(resolved_path, file)
            if split != "train":
                held_out.add(resolved_path)
    if held_out:
        print_log(f"Excluding {len(held_out):,} scan(s) of the test and val splits.")
    return {path: file for path, file in files.items() if path not in held_out}


def _hash_features(scan: Scan) -> bytes:
    """Return a sort key that depends only on the points."""
    return hashlib.sha256(scan.features.tobytes()).digest()


def deduplicate_scans(scans: Collection[Scan], excluded_hashes: Sequence[str] = ()) -> list[Scan]:
    """Keep one scan of each set of duplicates.

    Args:
        scans: The scans to deduplicate.
        excluded_hashes: The content hashes of scans that are removed with all their duplicates.

    Returns:
        The remaining scans, sorted by digest because file order would leak class labels.
    """
    ordered = sorted(scans, key=lambda scan: (_hash_features(scan), scan.file.name, scan.file))
    hashes = [scan.content_hash for scan in ordered]
    matches = find_matching_hashes(hashes, [*excluded_hashes, *hashes])
    return [
        scan
        for index, (scan, indices) in enumerate(zip(ordered, matches, strict=True))
        if indices[0] == len(excluded_hashes) + index
    ]


def select_scans(
    candidates: Sequence[Scan],
    existing_training_scans: Sequence[Scan],
    training_count: int,
    validation_count: int,
    seed: int,
) -> tuple[list[Scan], list[Scan]]:
    """Select new training scans by diversity, and new validation scans uniformly at random.

    Validation scans are sampled first and are excluded from the clustering. Otherwise they would
    be biased towards regions without training scans, and would underestimate the accuracy.

    Args:
        candidates: Distinct scans that are not in the label table.
        existing_training_scans: The training scans that are already in the label table.
        training_count: The maximum number of new training scans.
        validation_count: The maximum number of new validation scans.
        seed: The random seed of both selections.

    Returns:
        The new training scans, and the new validation scans.
    """
    order = np.random.default_rng(seed).permutation(len(candidates))
    validation_scans = [candidates[index] for index in order[:validation_count]]
    existing = deduplicate_scans(existing_training_scans)
    pool = existing + [candidates[index] for index in np.sort(order[validation_count:])]
    if not pool:
        return [], validation_scans
    indices = select_representatives(
        features=np.stack([scan.features for scan in pool]),
        probabilities=np.stack([scan.probabilities for scan in pool]),
        is_selected=np.arange(len(pool)) < len(existing),
        count=training_count,
        seed=seed,
    )
    return [pool[index] for index in indices], validation_scans
