"""The loader for training."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from mmcv.transforms import Compose
from mmengine.dist import get_dist_info
from torch import Tensor

from pcda.batch import Batch
from pcda.clouds import UNLABELLED, Clouds, copy_to_device, to_device
from pcda.datasets.batch_builder import (
    Array,
    BatchBuilder,
    BatchChunk,
    BatchIndices,
    Origin,
    PackedClouds,
    SamplingPipeline,
)
from pcda.datasets.dataset import PointCloudDataset
from pcda.datasets.device_builder import DEVICE_POINTS_PER_CHUNK, DeviceBatchBuilder, StepClouds
from pcda.datasets.epoch_length import EpochLength, compute_epoch_length
from pcda.datasets.outlier_exposure import OutlierExposure
from pcda.datasets.samplers import MixedBatchSampler, compute_class_balanced_weights, sample_indices
from pcda.errors import require
from pcda.registry import SIMULATORS, TRANSFORMS, call_with_options
from pcda.utils.workers import CAN_FORK, WorkerPool, get_default_worker_count

POINTS_PER_CHUNK = 2**18  # Cached points. This amortizes the per-call overhead of the simulator.


def _build_augmentation(*groups: Mapping[str, Any] | None) -> Compose:
    steps = [step for group in groups for step in (group or {}).values() if step is not None]
    return Compose([TRANSFORMS.build(step) for step in steps])


class TrainLoader:
    """The config's `train_dataloader`: it yields a labeled and an unlabeled batch for each step.

    Args:
        source: The labeled training split. If it is empty, as in source-free adaptation, its slots
            of the labeled batch hold random target clouds with their pseudo labels or `UNLABELLED`.
        target: The unlabeled training split. Any labels are dropped.
        num_points: The number of points per cloud.
        device: The device of the batches.
        batch_size: The number of clouds in each of the two batches, summed over all processes.
        steps_per_epoch: See `compute_epoch_length`.
        augment: Named transforms for both batches.
        source_augment: Named transforms for the labeled batch, which precede `augment`.
        degrade: The scan simulator, which corrupts source clouds.
        balance: Whether to sample every source class with equal probability.
        impostors: The fraction of source clouds to replace with synthetic outliers, or the config
            of a transform that does so, such as `dict(type="OutlierExposure", fraction=0.25)`.
        adopt: The options of `MixedBatchSampler`.
        given: The target clouds that have training labels from `data.labels`.
        workers: The number of worker processes. The default depends on the device.
        on_device: Whether a GPU simulates and augments the batches, instead of worker processes.
    """

    def __init__(
        self,
        source: PointCloudDataset,
        target: PointCloudDataset,
        num_points: int,
        device: torch.device,
        batch_size: int,
        steps_per_epoch: EpochLength = "shorter",
        augment: Mapping[str, Any] | None = None,
        source_augment: Mapping[str, Any] | None = None,
        degrade: Mapping[str, Any] | None = None,
        balance: bool = False,
        impostors: float | Mapping[str, Any] = 0.0,
        adopt: Mapping[str, Any] | None = None,
        given: PointCloudDataset | None = None,
        workers: int | None = None,
        on_device: bool = False,
    ) -> None:
        self.rank, self.world_size = get_dist_info()
        require(
            batch_size >= 2 * self.world_size and batch_size % self.world_size == 0,
            f"batch_size must be a multiple of the process count ({self.world_size}), with at "
            f"least 2 clouds per process for batch normalization, not {batch_size}.",
        )
        self.dataset, self.target, self.given = source, target.drop_labels(), given
        self.num_points, self.device, self.batch_size = num_points, device, batch_size
        self.steps_per_epoch = compute_epoch_length(steps_per_epoch, source, target, batch_size)
        self.worker_count = get_default_worker_count(device) if workers is None else workers
        require(self.worker_count >= 0, f"workers must be non-negative, not {workers}.")
        require(
            not self.worker_count or CAN_FORK,
            f"workers must be 0, not {workers}, because worker processes require Linux.",
        )
        self.pseudo_labels = torch.full((len(target),), UNLABELLED)
        self.rng = np.random.default_rng(0)  # The loop reseeds it, equally in every process.
        self.simulator = None if degrade is None else SIMULATORS.build(degrade)
        self.source_weights = compute_class_balanced_weights(source) if balance else None
        self.sampler = call_with_options(MixedBatchSampler, adopt or {}, "adopt")
        if not isinstance(impostors, Mapping):
            impostors = {"type": OutlierExposure, "fraction": impostors}
        pipelines: dict[Origin, SamplingPipeline] = {
            "source": SamplingPipeline(source, self.simulator, TRANSFORMS.build(impostors)),
            "target": SamplingPipeline(self.target, self.sampler.simulator),
        }
        if given:
            pipelines["given"] = SamplingPipeline(given, self.sampler.simulator)
        self.builder = BatchBuilder(
            pipelines,
            labeled_augmentation=_build_augmentation(source_augment, augment),
            target_augmentation=_build_augmentation(augment),
            num_points=num_points,
        )
        uses_device = on_device and device.type != "cpu"
        self._device_builder = DeviceBatchBuilder(self.builder, device) if uses_device else None
        self._epoch_chunks: list[BatchChunk] = []
        self._worker_pool: WorkerPool | None = None

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        target_indices = sample_indices(len(self.target), (len(self), self.batch_size), self.rng)
        seeds = self.rng.integers(2**32, size=(self.world_size, len(self), 2))[self.rank]
        local_indices = self._select_local_slots(target_indices, 0)
        self._epoch_chunks[:] = self._plan_chunks(local_indices, seeds)
        for step, (labeled, read_target) in enumerate(self._iterate_steps()):
            pseudo_labels = self.pseudo_labels[target_indices[step]]
            selected_count = int((pseudo_labels != UNLABELLED).sum())
            yield Batch(
                source=labeled,
                read_target=read_target,
                pseudo_labels=copy_to_device(
                    pseudo_labels[self.rank :: self.world_size], self.device
                ),
                selected=selected_count / self.world_size,
                unselected=(self.batch_size - selected_count) / self.world_size,
            )

    def close(self) -> None:
        """Shut down the worker processes."""
        self._worker_pool = None

    def get_given_labels(self) -> Tensor:
        """Return each target cloud's class in `--labels`, `OOD_LABEL` or `UNLABELLED`, as `[T]`."""
        labels = np.full(len(self.target.cache.entries), UNLABELLED)
        if self.given:
            labels[self.given.rows] = self.given.get_class_indices()
        return torch.from_numpy(labels[self.target.rows])

    def _iterate_steps(self) -> Iterator[StepClouds]:
        if self._device_builder:
            for chunk in self._epoch_chunks:
                yield from self._device_builder.iterate_steps(chunk)
            return
        for chunk, step_batches in zip(self._epoch_chunks, self._get_worker_pool(), strict=True):
            for step, (labeled, target) in enumerate(step_batches):
                read_target = partial(
                    self._read_target, target, chunk.target[step], chunk.seeds[step, 1]
                )
                yield self._unpack_clouds(labeled), read_target

    def _get_worker_pool(self) -> WorkerPool:
        """Fork the workers on first use, so that they inherit the state that hooks have fitted."""
        if self._worker_pool is None:
            if self.worker_count:
                self.builder.prefetch_target.share_memory_()
            self._worker_pool = WorkerPool(self.builder, self._epoch_chunks, self.worker_count)
        return self._worker_pool

    def _plan_chunks(self, target_indices: Array, seeds: Array) -> Iterator[BatchChunk]:
        """Sample the labeled batches, with target clouds first, and split the epoch into chunks."""
        shape = len(self), self.batch_size
        groups = self.sampler.sample_groups(self.given, self.pseudo_labels.numpy(), shape, self.rng)
        target_slot_count = sum(group.indices.shape[1] for group in groups)
        if self.dataset:
            indices = sample_indices(len(self.dataset), shape, self.rng, self.source_weights)
            groups.append(BatchIndices("source", indices[:, target_slot_count:]))
        else:
            indices = sample_indices(len(self.target), shape, self.rng)[:, target_slot_count:]
            groups.append(BatchIndices("target", indices, self.pseudo_labels.numpy()[indices]))
        cached_point_count = max(self.num_points, int(self.dataset.cache.counts.max()))
        chunk_points = DEVICE_POINTS_PER_CHUNK if self._device_builder else POINTS_PER_CHUNK
        steps_per_chunk = max(1, chunk_points // (self.batch_size * cached_point_count))
        for first_step in range(0, len(self), steps_per_chunk):
            steps = slice(first_step, first_step + steps_per_chunk)
            local_groups, offset = [], 0
            for origin, indices, labels in groups:
                local_indices = self._select_local_slots(indices[steps], offset)
                if local_indices.size:
                    local_labels = (
                        None if labels is None else self._select_local_slots(labels[steps], offset)
                    )
                    local_groups.append(BatchIndices(origin, local_indices, local_labels))
                offset += indices.shape[1]
            yield BatchChunk(local_groups, target_indices[steps], seeds[steps])

    def _select_local_slots(self, values: Array, offset: int) -> Array:
        """Return this process's columns of `values`, whose first column is batch slot `offset`."""
        return values[:, (self.rank - offset) % self.world_size :: self.world_size]

    def _read_target(self, prefetched: PackedClouds | None, indices: Array, seed: int) -> Clouds:
        self.builder.prefetch_target.fill_(True)
        return self._unpack_clouds(prefetched or self.builder.build_target_batch(indices, seed))

    def _unpack_clouds(self, packed: PackedClouds) -> Clouds:
        clouds = cast(Clouds, {key: torch.from_numpy(value) for key, value in packed.items()})
        return to_device(clouds, self.device)
