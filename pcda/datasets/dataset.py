"""A subset of a cached domain, which is read in batches."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcda.clouds import OOD_CLASS_NAME, OOD_LABEL, UNLABELLED, Clouds
from pcda.datasets.cache import DatasetCache


def get_label_names(cache: DatasetCache, row: int) -> list[str]:
    """Return the class name or the part names of the cloud at `row`, or `[]` if it is unlabeled."""
    if cache.parts is not None:
        return [str(number) for number in cache.part_numbers[row]]
    return [label] if (label := cache.entries[row].label) else []


@dataclass(frozen=True)
class PointCloudDataset:
    """An immutable view of rows of a cache.

    Args:
        cache: The cache of the entire domain.
        rows: The cache row of each cloud, shape `[len(dataset)]`.
        classes: The names that labels index. If it is empty, batches have no labels.
        unit: The length of the files' unit in meters, or None if size is not used.
    """

    cache: DatasetCache
    rows: NDArray[np.int64]
    classes: Sequence[str] = ()
    unit: float | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def metainfo(self) -> dict[str, Any]:
        """The dataset metadata that MMEngine passes to metrics."""
        return {"classes": list(self.classes)}

    def select_subset(self, selection: Any) -> "PointCloudDataset":
        """Return the clouds that `selection` selects: indices, a boolean mask or a slice."""
        return replace(self, rows=self.rows[selection])

    def select_all(self) -> "PointCloudDataset":
        """Return every cloud in the cache, including those outside this view."""
        return replace(self, rows=np.arange(len(self.cache.entries)))

    def select_splits(self, *names: str) -> "PointCloudDataset":
        """Return the clouds whose split is one of `names`."""
        return self.select_subset([self.cache.entries[row].split in names for row in self.rows])

    def select_labeled(self) -> "PointCloudDataset":
        """Return the clouds that have a class label or part labels."""
        return self.select_subset([bool(get_label_names(self.cache, row)) for row in self.rows])

    def drop_labels(self) -> "PointCloudDataset":
        """Return the clouds without labels, sorted by content, because file order leaks classes."""
        order = np.lexsort((self.cache.radii[self.rows], self.cache.digests[self.rows]))
        return replace(self, rows=self.rows[order], classes=())

    def repeat_to_size(self, min_size: int) -> "PointCloudDataset":
        """Return complete repetitions of the dataset, with at least `min_size` clouds in total."""
        return replace(self, rows=np.tile(self.rows, math.ceil(min_size / len(self))))

    def sample_subset(self, count: int) -> "PointCloudDataset":
        """Return at most `count` clouds, sampled without replacement and with a fixed seed."""
        return self.select_subset(np.random.default_rng(0).permutation(len(self))[:count])

    def sample_class_balanced(self, count: int) -> "PointCloudDataset":
        """Return about `count` clouds with equal class counts. Small classes are oversampled."""
        if not self:
            return self
        shuffled = self.sample_subset(len(self))
        labels = shuffled.get_class_indices()
        class_rows = [shuffled.rows[labels == label] for label in np.unique(labels)]
        count_per_class = math.ceil(count / len(class_rows))
        rows = np.concatenate([np.resize(rows, count_per_class) for rows in class_rows])
        return replace(self, rows=rows)

    def get_label_names(self) -> set[str]:
        """Return the class or part names that occur in the dataset."""
        return {name for row in self.rows for name in get_label_names(self.cache, row)}

    def get_metric_radii(self) -> NDArray[np.float32]:
        """Return each cloud's radius in meters, shape `[len(dataset)]`. `unit` must be set."""
        assert self.unit is not None
        return (self.cache.radii[self.rows] * self.unit).astype(np.float32)

    def compute_digest(self) -> str:
        """Return a hash of each cloud's points, fields, metric size and label names."""
        labels = [get_label_names(self.cache, row) for row in self.rows] if self.classes else []
        content = self.cache.digests[self.rows].tobytes() + repr(labels).encode()
        if self.unit is not None:
            content += self.get_metric_radii().tobytes()
        return hashlib.sha256(content).hexdigest()

    def compute_parts_digest(self) -> str:
        """Return a hash of the per-point part labels."""
        digest, parts = hashlib.sha256(), self.cache.parts
        if parts is not None:
            for row in self.rows[:, None]:
                digest.update(parts.read_rows(row, parts.shape[0]).tobytes())
        return digest.hexdigest()

    @cached_property
    def _class_indices(self) -> NDArray[np.int64]:
        indices = {OOD_CLASS_NAME: OOD_LABEL} | {name: i for i, name in enumerate(self.classes)}
        return np.array([indices.get(entry.label, UNLABELLED) for entry in self.cache.entries])

    def get_class_indices(self) -> NDArray[np.int64]:
        """Return each cloud's class index, `UNLABELLED` or `OOD_LABEL`, shape `[len(dataset)]`."""
        return self._class_indices[self.rows]

    def read_batch(self, indices: torch.Tensor, min_points: int) -> Clouds:
        """Read a batch from the cache.

        Args:
            indices: Indices into this dataset, shape `[B]`.
            min_points: The minimum of N, which is otherwise the largest point count in the batch.

        Returns:
            `points` `[B, N, 3]`, `counts` `[B]` and the channels `[B, N, C]`. With a unit, also
            `size` `[B]`. With classes, also `labels` `[B]` or `[B, N]`.
        """
        selection, cache = self.select_subset(indices.numpy()), self.cache
        rows = selection.rows
        point_count = max(min_points, cache.counts[rows].max())
        clouds = Clouds(
            points=torch.from_numpy(cache.points.read_rows(rows, point_count)),
            counts=torch.from_numpy(cache.counts[rows]),
        )
        for key, reader in cache.channels.items():
            clouds[key] = torch.from_numpy(reader.read_rows(rows, point_count))
        if self.unit is not None:
            clouds["size"] = torch.from_numpy(selection.get_metric_radii())
        if self.classes:
            clouds["labels"] = torch.from_numpy(self._read_labels(rows, point_count))
        return clouds

    def _read_labels(self, rows: NDArray[np.int64], point_count: int) -> NDArray[np.int64]:
        if self.cache.parts is None:
            return self._class_indices[rows]
        part_numbers = np.array(self.classes, np.int32)
        parts = self.cache.parts.read_rows(rows, point_count)
        return np.where(parts < 0, UNLABELLED, part_numbers.searchsorted(parts))

    def sample_batch(self, count: int) -> Clouds:
        """Read a batch of `count` clouds, sampled with replacement from torch's global RNG."""
        return self.read_batch(torch.randint(len(self), (count,)), 1)
