"""GAST's local task: curvature-aware distortion location (Def-Loc)."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from pcda import ops
from pcda.batch import DomainRole
from pcda.clouds import Clouds, with_points
from pcda.errors import require
from pcda.models import GlobalHead, Network
from pcda.objectives.ssl.base import SelfSupervisedTask
from pcda.registry import OBJECTIVES
from pcda.transforms import CollapseRegion


@OBJECTIVES.register_module()
class DistortionLocation(SelfSupervisedTask):
    """Collapse one of 27 grid cells, and classify its index.

    `loss = mean_i w[i] * CE(logits[i], cell[i])`, for logits `[B, 27]`, where `w[i]` is the cell's
    fraction of the cloud's total curvature.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        domains: The domains whose losses are summed.
        min_points: The minimum number of points in the cell.
        neighbours: The number of neighbors from which curvature is estimated.
        widths: The hidden widths of the head.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 0.5,
        domains: Sequence[DomainRole] = ("source", "target"),
        min_points: int = 20,
        neighbours: int = 32,
        widths: Sequence[int] = (512, 256),
    ) -> None:
        super().__init__(weight, domains)
        require(neighbours > 3, f"neighbours must be at least 4, not {neighbours}.")
        self.collapse, self.neighbours = CollapseRegion(min_points), neighbours
        self.head = GlobalHead(network.encoder, self.collapse.divisions**3, widths)

    def compute_loss(self, network: Network, clouds: Clouds) -> Tensor:
        points = clouds["points"]
        distorted, region, cell = self.collapse.deform_cell(points)
        curvature = ops.compute_curvature(points, self.neighbours)
        curvature_fraction = (curvature * region).sum(1) / curvature.sum(1).clamp_min(1e-12)
        logits = self.head(network.encode(with_points(clouds, distorted)))
        return (
            curvature_fraction * functional.cross_entropy(logits, cell[:, 0], reduction="none")
        ).mean()
