"""The loader for evaluation and inference."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from mmengine.dist import get_dist_info
from torch import Tensor

from pcda.clouds import Clouds, to_device
from pcda.datasets.dataset import PointCloudDataset
from pcda.simulation import Simulator
from pcda.utils.seeding import use_seed


@dataclass
class OrderedLoader:
    """Yields batches of a dataset in order, without augmentation.

    Args:
        dataset: The clouds to load.
        num_points: The minimum number of points per cloud, or with a simulator the exact number.
        batch_size: The number of clouds per batch.
        device: The device of the batches.
        sharded: Whether the batches are distributed across processes.
        simulator: If given, the loader yields simulated scans, which are equal in every pass.
        seed: The seed of the simulated scans.
    """

    dataset: PointCloudDataset
    num_points: int
    batch_size: int
    device: torch.device
    sharded: bool = True
    simulator: Simulator | None = None
    seed: int = 0

    def _list_batch_indices(self) -> list[Tensor]:
        rank, world_size = get_dist_info() if self.sharded else (0, 1)
        batches = torch.arange(len(self.dataset)).split(self.batch_size) if self.dataset else ()
        return list(batches[rank::world_size])

    def __len__(self) -> int:
        return len(self._list_batch_indices())

    def __iter__(self) -> Iterator[Clouds]:
        for indices in self._list_batch_indices():
            clouds = self.dataset.read_batch(indices, self.num_points)
            if self.simulator:
                with use_seed(self.seed * 2**24 + int(indices[0])):
                    clouds = self.simulator(clouds, self.num_points)
            yield to_device(clouds, self.device)
