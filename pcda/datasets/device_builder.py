"""The loader's `on_device`: simulates and augments the batches of many steps at once on a GPU."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pcda.clouds import Clouds, map_entries, take_clouds, to_device
from pcda.datasets.batch_builder import BatchBuilder, BatchChunk, SamplingPipeline
from pcda.datasets.dataset import PointCloudDataset
from pcda.simulation import Simulator
from pcda.utils.seeding import use_seed

DEVICE_POINTS_PER_CHUNK = 2**22  # Cached points. A chunk's launch count is independent of its size.
MAX_RESIDENT_POINTS = 2**25  # A larger dataset is read from the cache for each chunk.
StepClouds = tuple[Clouds, Callable[[], Clouds]]  # the labeled batch, and the target's reader


class DeviceReader:
    """Reads batches of a dataset onto a device, where a small dataset stays after its first use.

    Args:
        dataset: The clouds.
        device: The device of the batches.
    """

    def __init__(self, dataset: PointCloudDataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self._resident_clouds: Clouds | None = None

    def read_batch(self, indices: Tensor, min_points: int) -> Clouds:
        """Implement `PointCloudDataset.read_batch`. `min_points` must be equal in all calls."""
        dataset = self.dataset
        if len(dataset) * dataset.cache.points.shape[0] > MAX_RESIDENT_POINTS:
            return to_device(dataset.read_batch(indices, min_points), self.device)
        if self._resident_clouds is None:
            clouds = dataset.read_batch(torch.arange(len(dataset), device="cpu"), min_points)
            self._resident_clouds = map_entries(lambda value: value.to(self.device), clouds)
        return take_clouds(self._resident_clouds, indices.to(self.device))


def _move_pipeline(pipeline: SamplingPipeline, device: torch.device) -> SamplingPipeline:
    """Copy any simulator, because validation and checkpoints use the original on the CPU."""
    simulator = pipeline.sample_points
    if isinstance(simulator, Simulator):
        state = tree_map_only(Tensor, lambda value: value.to(device), simulator.state_dict())
        simulator = copy.deepcopy(simulator)
        simulator.load_state_dict(state)
    assert isinstance(pipeline.dataset, PointCloudDataset)
    return SamplingPipeline(DeviceReader(pipeline.dataset, device), simulator, pipeline.transform)


def _split_steps(clouds: Clouds, step_count: int) -> Clouds:
    """Reshape entries `[B * S, ...]`, whose row `i` is for step `i % S`, to `[S, B, ...]`."""
    return map_entries(
        lambda value: value.unflatten(0, (-1, step_count)).transpose(0, 1).contiguous(), clouds
    )


class DeviceBatchBuilder:
    """Runs the pipelines and augmentations of a `BatchBuilder` on a device, a chunk at a time.

    Args:
        builder: The builder for the CPU. Its simulators are copied on first use, when hooks have
            fitted them.
        device: The training device.
    """

    def __init__(self, builder: BatchBuilder, device: torch.device) -> None:
        self._host_builder, self.device = builder, device

    @cached_property
    def _builder(self) -> BatchBuilder:
        pipelines = {
            origin: _move_pipeline(pipeline, self.device)
            for origin, pipeline in self._host_builder.pipelines.items()
        }
        return replace(self._host_builder, pipelines=pipelines)

    def iterate_steps(self, chunk: BatchChunk) -> Iterator[StepClouds]:
        """Yield the clouds of each step of `chunk`. Target clouds are built only if read."""
        labeled = self._build_labeled_clouds(chunk)
        build_target = cache(partial(self._build_target_clouds, chunk))

        def read_target(step: int) -> Clouds:
            return take_clouds(build_target(), step)

        for step in range(len(chunk.target)):
            yield take_clouds(labeled, step), partial(read_target, step)

    def _build_labeled_clouds(self, chunk: BatchChunk) -> Clouds:
        builder = self._builder
        with self._use_device(chunk.seeds[0, 0]):
            clouds = builder.labeled_augmentation(builder.sample_labeled_clouds(chunk))
        return _split_steps(clouds, len(chunk.target))

    def _build_target_clouds(self, chunk: BatchChunk) -> Clouds:
        with self._use_device(chunk.seeds[0, 1]):
            clouds = self._builder.sample_target_clouds(chunk.target.T.flatten())
        return _split_steps(clouds, len(chunk.target))

    @contextmanager
    def _use_device(self, seed: int) -> Iterator[None]:
        """Create tensors on the device by default, and isolate its generator from training."""
        is_cuda = self.device.type == "cuda"
        with use_seed(seed), torch.random.fork_rng([self.device] if is_cuda else []), self.device:
            if is_cuda:
                torch.cuda.manual_seed(int(seed))
            yield
