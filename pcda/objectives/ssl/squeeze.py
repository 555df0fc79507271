"""GLRV's local task: 3D-2D-3D projection and reconstruction."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from pcda.batch import Batch
from pcda.clouds import Clouds, with_points
from pcda.errors import require
from pcda.models import Network, PointHead
from pcda.objectives.base import Losses, Objective, Reconstruction
from pcda.objectives.ssl.scale import sample_axis_mask
from pcda.registry import OBJECTIVES
from pcda.transforms.regions import sample_cell


def flatten_region(points: Tensor, region: Tensor) -> Tensor:
    """Project a region onto an axis-aligned plane through its centroid, along a random axis.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        region: The mask of the points to project, shape `[B, N]`.

    Returns:
        Coordinates, shape `[B, N, 3]`.
    """
    mask = region[..., None]
    mean = (points * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
    return torch.where(mask & sample_axis_mask(points)[:, None], mean, points)


@OBJECTIVES.register_module()
class SqueezeReconstruction(Objective):
    """Flatten one grid cell of each target cloud, and reconstruct it (GLRV, Equation 2).

    `loss = mean_i sum_{j in cell} ||reconstructed[i, j] - points[i, j]||^2`, for points
    `[B, N, 3]`.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        divisions: The number of grid cells along each axis.
        min_points: The minimum point count. If no cell reaches it, the most populated is used.
        widths: The hidden widths of the head.
        reduction: Whether the error is summed or averaged over the cell's points.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        divisions: int = 3,
        min_points: int = 40,
        widths: Sequence[int] = (256, 256, 128),
        reduction: Literal["sum", "mean"] = "sum",
    ) -> None:
        super().__init__(weight)
        require(0 < divisions <= 32, f"divisions must be from 1 to 32, not {divisions}.")
        require(min_points > 0, f"min_points must be positive, not {min_points}.")
        self.divisions, self.min_points, self.reduction = divisions, min_points, reduction
        self.reconstructor = PointHead(network.encoder, 3, widths)

    def repair(self, network: Network, clouds: Clouds) -> Reconstruction:
        points = clouds["points"]
        region, _ = sample_cell(points, self.divisions, self.min_points)
        flattened = flatten_region(points, region)
        return Reconstruction(
            region, flattened, self.reconstructor(network.encode(with_points(clouds, flattened)))
        )

    def forward(self, network: Network, batch: Batch) -> Losses:
        points = batch.target_points
        region, _, reconstructed = self.repair(network, batch.target)
        errors = (reconstructed - points).square().sum(2).where(region, 0).sum(1)
        return {"loss": (errors / region.sum(1) if self.reduction == "mean" else errors).mean()}
