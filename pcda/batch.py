"""The input of one training step, which the loader passes to the objectives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from torch import Tensor

from pcda.clouds import Clouds

DomainRole = Literal["source", "target"]


@dataclass
class Batch:
    """The source and target clouds of one training step. Target clouds have no labels.

    With CUDA graphs, an objective's `forward` receives the three numbers as scalar tensors.

    Attributes:
        source: The labeled clouds.
        read_target: A function that loads the target clouds.
        pseudo_labels: A class index for each target cloud, or `UNLABELLED`, shape `[B]`.
        selected: The number of target clouds with a pseudo label, averaged over processes. It is
            computed on the host, so all processes skip the same phases without a device sync.
        unselected: The number of target clouds without a pseudo label, averaged likewise.
        progress: The fraction of the schedule that precedes this step, from 0 to 1.
    """

    source: Clouds
    read_target: Callable[[], Clouds]
    pseudo_labels: Tensor
    selected: float
    unselected: float
    progress: float = 0.0

    @cached_property
    def target(self) -> Clouds:
        """The target clouds, loaded lazily so that source-only methods do not load them."""
        return self.read_target()

    def clouds(self, domain: DomainRole) -> Clouds:
        """Return the clouds of `domain`, which is "source" or "target"."""
        return self.source if domain == "source" else self.target

    @property
    def source_points(self) -> Tensor:
        """The source coordinates, shape `[B, N, 3]`."""
        return self.source["points"]

    @property
    def source_labels(self) -> Tensor:
        """The source labels, shape `[B]`, or `[B, N]` for segmentation."""
        return self.source["labels"]

    @property
    def target_points(self) -> Tensor:
        """The target coordinates, shape `[B, N, 3]`."""
        return self.target["points"]
