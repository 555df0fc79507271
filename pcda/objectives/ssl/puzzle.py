"""Reconstructing space (Sauder and Sievers, 2019): a jigsaw puzzle of cells."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pcda.batch import DomainRole
from pcda.clouds import Clouds, with_points
from pcda.errors import require
from pcda.models import Network, PointHead
from pcda.objectives.ssl.base import SelfSupervisedTask
from pcda.registry import OBJECTIVES
from pcda.transforms.regions import compute_cell_centers, compute_cell_indices


@OBJECTIVES.register_module()
class Puzzle(SelfSupervisedTask):
    """Permute the cells of a grid over each cloud, and classify each point's original cell.

    `loss = mean CE(logits, cells)`, for logits `[B, N, divisions**3]`.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        domains: The domains whose losses are summed.
        divisions: The number of grid cells along each axis.
        widths: The hidden widths of the head.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        domains: Sequence[DomainRole] = ("target",),
        divisions: int = 3,
        widths: Sequence[int] = (256, 256, 128),
    ) -> None:
        super().__init__(weight, domains)
        require(1 < divisions <= 8, f"divisions must be from 2 to 8, not {divisions}.")
        self.divisions = divisions
        self.head = PointHead(network.encoder, divisions**3, widths)

    def compute_loss(self, network: Network, clouds: Clouds) -> Tensor:
        points = clouds["points"]
        cells = compute_cell_indices(points, self.divisions)
        permutations = torch.rand(len(points), self.divisions**3, device=points.device).argsort(1)
        old_centers, new_centers = (
            compute_cell_centers(indices, self.divisions)
            for indices in (cells, permutations.gather(1, cells))
        )
        logits = self.head(network.encode(with_points(clouds, points + new_centers - old_centers)))
        return functional.cross_entropy(logits.flatten(0, 1), cells.flatten())
