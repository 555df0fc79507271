"""Sampling of the dataset indices of training batches."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.datasets.batch_builder import Array, BatchIndices
from pcda.datasets.dataset import PointCloudDataset
from pcda.errors import require
from pcda.registry import SIMULATORS

# The maximum fraction of a labeled batch that has the given label `unknown`. With more, the network
# would learn that looking like the target means being unknown.
MAX_OOD_FRACTION = 1 / 16


def compute_class_balanced_weights(dataset: PointCloudDataset) -> NDArray[np.float64]:
    """Return sampling probabilities, shape `[len(dataset)]`, with equal mass for each class."""
    labels = [dataset.cache.entries[row].label for row in dataset.rows]
    _, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / (counts[class_indices] * len(counts))


def compute_tempered_weights(labels: Array) -> NDArray[np.float64]:
    """Return sampling probabilities `[N]` that give each label the square root of its frequency.

    Rare classes are then not dominated, and a few wrong labels of an absent class are not amplified
    as they would be by equal class masses.
    """
    _, label_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = counts[label_indices] ** -0.5
    return weights / weights.sum()


def sample_indices(
    size: int, shape: tuple[int, int], rng: np.random.Generator, weights: Array | None = None
) -> Array:
    """Sample the dataset indices of one epoch.

    Args:
        size: The length of the dataset.
        shape: The step count and the batch size.
        rng: The random generator.
        weights: Probabilities for sampling with replacement, shape `[size]`. By default, the
            indices are shuffled, and reshuffled whenever they are exhausted.

    Returns:
        Indices of the given `shape`.
    """
    if weights is not None:
        return rng.choice(size, shape, p=weights)
    index_count = math.prod(shape)
    permutations = [rng.permutation(size) for _ in range(math.ceil(index_count / size))]
    return np.concatenate(permutations)[:index_count].reshape(shape)


class MixedBatchSampler:
    """The config's `train_dataloader.adopt`: it puts target clouds into the labeled batch.

    Args:
        given: The fraction of each labeled batch that has labels from `data.labels`.
        pseudo: The fraction that has pseudo labels, once any exist.
        vary: A simulator with fixed probabilities, which augments these target clouds.
    """

    def __init__(
        self,
        given: float = 0.25,
        pseudo: float = 0.0,
        vary: Mapping[str, Any] | None = None,
    ) -> None:
        require(
            given > 0 and pseudo >= 0 and given + pseudo < 1,
            "train_dataloader.adopt needs given > 0, pseudo >= 0 and their sum below 1, "
            f"not given={given} and pseudo={pseudo}.",
        )
        self.given_fraction, self.pseudo_fraction = given, pseudo
        self.simulator = None if vary is None else SIMULATORS.build(vary)

    def sample_groups(
        self,
        given: PointCloudDataset | None,
        pseudo_labels: Array,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> list[BatchIndices]:
        """Sample the target clouds in the labeled batches of one epoch.

        Args:
            given: The target clouds that have labels from `data.labels`.
            pseudo_labels: Each target cloud's pseudo label or `UNLABELLED`, shape `[T]`.
            shape: The step count and the batch size.
            rng: The random generator.

        Returns:
            One group for each kind of label that is available.
        """
        step_count, batch_size = shape
        groups = []
        if given:
            groups.append(BatchIndices("given", self._sample_given_indices(given, shape, rng)))
        candidates = np.flatnonzero(pseudo_labels != UNLABELLED)
        slot_count = int(self.pseudo_fraction * batch_size)
        if len(candidates) and slot_count:
            weights = compute_tempered_weights(pseudo_labels[candidates])
            indices = rng.choice(candidates, (step_count, slot_count), p=weights)
            groups.append(BatchIndices("target", indices, pseudo_labels[indices]))
        return groups

    def _sample_given_indices(
        self, given: PointCloudDataset, shape: tuple[int, int], rng: np.random.Generator
    ) -> Array:
        """Sample uniformly, unless OOD clouds would then exceed `MAX_OOD_FRACTION` of a batch."""
        step_count, batch_size = shape
        is_ood = given.get_class_indices() == OOD_LABEL
        fraction, weights = self.given_fraction, None
        if fraction * is_ood.mean() > MAX_OOD_FRACTION:
            weights = np.where(is_ood, MAX_OOD_FRACTION / is_ood.sum(), fraction / len(given))
            fraction = fraction * (1 - is_ood.mean()) + MAX_OOD_FRACTION
            weights /= weights.sum()
        return rng.choice(len(given), (step_count, max(1, int(fraction * batch_size))), p=weights)
