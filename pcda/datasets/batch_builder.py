"""Builds the batches of several training steps at once, in the main process or in a worker.

A chunk specifies the indices and the seeds, so the result does not depend on the process. Chunks
and results contain NumPy arrays, because each tensor would need shared memory between processes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, cast

import torch
from mmcv.transforms import Compose
from numpy.typing import NDArray

from pcda.clouds import Clouds, concat_clouds, take_clouds
from pcda.transforms.sampling import sample_farthest_points
from pcda.utils.seeding import use_seed

Array = NDArray[Any]
PackedClouds = dict[str, Array]  # The entries of `Clouds` as NumPy arrays.
Origin = Literal["source", "given", "target"]


class BatchIndices(NamedTuple):
    """The dataset indices that fill K slots of the labeled batch, in each of S steps.

    Attributes:
        origin: The dataset that `indices` refer to.
        indices: Shape `[S, K]`.
        labels: Labels that replace the dataset's, shape `[S, K]`.
    """

    origin: Origin
    indices: Array
    labels: Array | None = None


class BatchChunk(NamedTuple):
    """The indices and seeds of S consecutive steps.

    Attributes:
        labeled: The groups of slots that form the labeled batch.
        target: The indices of the unlabeled batch, shape `[S, B]`.
        seeds: Shape `[S, 2]`. `seeds[0, 0]` seeds all labeled batches, and `seeds[:, 1]` each
            unlabeled batch.
    """

    labeled: list[BatchIndices]
    target: Array
    seeds: Array


class StepBatch(NamedTuple):
    """The clouds of one step. `target` is None unless it was prefetched."""

    labeled: PackedClouds
    target: PackedClouds | None


class BatchReader(Protocol):
    """The method of `PointCloudDataset` that a `SamplingPipeline` needs."""

    def read_batch(self, indices: torch.Tensor, min_points: int) -> Clouds: ...


class SamplingPipeline(NamedTuple):
    """How the labeled clouds of one origin are read and reduced to `num_points`.

    Attributes:
        dataset: The clouds.
        sample_points: A function of the clouds and the point count, by default farthest point
            sampling.
        transform: A transform of the cached clouds, which precedes `sample_points`.
    """

    dataset: BatchReader
    sample_points: Callable[[Clouds, int], Clouds] | None = None
    transform: Callable[[Clouds], Clouds] | None = None


def _pack_clouds(clouds: Clouds) -> PackedClouds:
    entries = cast(dict[str, torch.Tensor], clouds)
    return {key: value.contiguous().numpy() for key, value in entries.items()}


@dataclass
class BatchBuilder:
    """Converts a `BatchChunk` into one `StepBatch` per step.

    Args:
        pipelines: The sampling pipeline of each origin.
        labeled_augmentation: The augmentation of the labeled batch.
        target_augmentation: The augmentation of the unlabeled batch.
        num_points: The number of points per cloud.
        prefetch_target: A flag that is set once a step has read its unlabeled batch. It is a
            tensor so that workers can read it from shared memory.
    """

    pipelines: Mapping[Origin, SamplingPipeline]
    labeled_augmentation: Compose
    target_augmentation: Compose
    num_points: int
    prefetch_target: torch.Tensor = field(default_factory=lambda: torch.tensor(False))

    def __call__(self, chunk: BatchChunk) -> list[StepBatch]:
        targets = [
            self.build_target_batch(indices, seed) if self.prefetch_target else None
            for indices, seed in zip(chunk.target, chunk.seeds[:, 1], strict=True)
        ]
        return list(map(StepBatch, self._build_labeled_batches(chunk), targets))

    def build_target_batch(self, indices: Array, seed: int) -> PackedClouds:
        """Return the augmented unlabeled clouds at `indices`, shape `[B]`, using `seed`."""
        with use_seed(seed):
            return _pack_clouds(self.sample_target_clouds(indices))

    def sample_target_clouds(self, indices: Array) -> Clouds:
        """Read, sample and augment the unlabeled clouds at `indices`, shape `[B]`."""
        dataset = self.pipelines["target"].dataset
        clouds = dataset.read_batch(torch.from_numpy(indices), self.num_points)
        return self.target_augmentation(sample_farthest_points(clouds, self.num_points))

    def sample_labeled_clouds(self, chunk: BatchChunk) -> Clouds:
        """Return the labeled clouds of S steps before augmentation. Row `i` is for step `i % S`."""
        return concat_clouds([self._sample_group(group) for group in chunk.labeled])

    def _build_labeled_batches(self, chunk: BatchChunk) -> list[PackedClouds]:
        step_count = len(chunk.target)
        with use_seed(chunk.seeds[0, 0]):
            clouds = self.sample_labeled_clouds(chunk)
            batches = (
                take_clouds(clouds, slice(step, None, step_count)) for step in range(step_count)
            )
            return [_pack_clouds(self.labeled_augmentation(batch)) for batch in batches]

    def _sample_group(self, group: BatchIndices) -> Clouds:
        """Return the group's clouds with the steps interleaved: row `i` is for step `i % S`."""
        dataset, sample_points, transform = self.pipelines[group.origin]
        clouds = dataset.read_batch(torch.from_numpy(group.indices.T.flatten()), self.num_points)
        if group.labels is not None:
            clouds["labels"] = torch.from_numpy(group.labels.T.flatten()).to(
                clouds["points"].device
            )
        if transform is not None:
            clouds = transform(clouds)
        return (sample_points or sample_farthest_points)(clouds, self.num_points)
