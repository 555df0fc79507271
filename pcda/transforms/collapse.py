"""The region deformation of DefRec (Achituve et al., 2021)."""

import torch
from torch import Tensor

from pcda.errors import require
from pcda.registry import TRANSFORMS
from pcda.transforms.base import CoordinateTransform, apply_with_probability
from pcda.transforms.regions import compute_cell_centers, sample_ball, sample_cell


@TRANSFORMS.register_module()
class CollapseRegion(CoordinateTransform):
    """Replace the points of a random region by Gaussian samples around its center.

    Args:
        min_points: The minimum number of points in the region.
        divisions: The number of grid cells along each axis.
        radius: The radius of a ball that is used as the region, or None to use a grid cell.
        variance: The variance of the Gaussian.
        probability: The probability that a cloud is deformed, when used as augmentation.
    """

    transforms_normals = False

    def __init__(
        self,
        min_points: int = 40,
        divisions: int = 3,
        radius: float | None = None,
        variance: float = 0.001,
        probability: float = 0.5,
    ) -> None:
        require(0 < divisions <= 32, f"divisions must be from 1 to 32, not {divisions}.")
        require(
            min_points > 0 and variance >= 0 and (radius is None or radius > 0.01),
            "CollapseRegion needs min_points > 0, variance >= 0 and radius > 0.01 or None, but "
            f"min_points={min_points}, variance={variance} and radius={radius}.",
        )
        self.min_points, self.divisions, self.radius = min_points, divisions, radius
        self.variance, self.probability = variance, probability

    def _collapse_region(self, points: Tensor, region: Tensor, center: Tensor) -> Tensor:
        samples = center + torch.randn_like(points) * self.variance**0.5
        return torch.where(region[..., None], samples, points)

    def deform_cell(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Collapse a grid cell; return points `[B, N, 3]`, mask `[B, N]` and cell `[B, 1]`."""
        region, cell = sample_cell(points, self.divisions, self.min_points)
        return (
            self._collapse_region(points, region, compute_cell_centers(cell, self.divisions)),
            region,
            cell,
        )

    def deform_points(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Collapse a region; return the points `[B, N, 3]` and the region's mask `[B, N]`."""
        if self.radius is None:
            return self.deform_cell(points)[:2]
        region, center = sample_ball(points, self.radius, self.min_points)
        return self._collapse_region(points, region, center), region

    def transform_points(self, points: Tensor) -> Tensor:
        return apply_with_probability(
            self.probability, points, lambda inputs: self.deform_points(inputs)[0]
        )
