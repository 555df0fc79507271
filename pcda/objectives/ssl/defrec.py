"""Deformation reconstruction (Achituve et al., 2021)."""

from collections.abc import Sequence

from torch import Tensor

from pcda import ops
from pcda.batch import DomainRole
from pcda.clouds import Clouds, with_points
from pcda.models import Network, PointHead
from pcda.objectives.base import Reconstruction
from pcda.objectives.ssl.base import SelfSupervisedTask
from pcda.registry import OBJECTIVES
from pcda.transforms import CollapseRegion


@OBJECTIVES.register_module()
class DefRec(SelfSupervisedTask):
    """Collapse a region of each cloud, and reconstruct its coordinates `[B, N, 3]`.

    `loss = CD(reconstructed[region], points[region])`, where CD is the Chamfer distance.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        domains: The domains whose losses are summed.
        min_points: The minimum number of points in the region.
        divisions: The number of grid cells along each axis.
        radius: The radius of a ball that is used as the region, or None to use a grid cell.
        widths: The hidden widths of the head.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 4.0,
        domains: Sequence[DomainRole] = ("target",),
        min_points: int = 40,
        divisions: int = 3,
        radius: float | None = None,
        widths: Sequence[int] = (256, 256, 128),
    ) -> None:
        super().__init__(weight, domains)
        self.collapse = CollapseRegion(min_points, divisions, radius)
        self.reconstructor = PointHead(network.encoder, 3, widths)

    def repair(self, network: Network, clouds: Clouds) -> Reconstruction:
        deformed, region = self.collapse.deform_points(clouds["points"])
        return Reconstruction(
            region, deformed, self.reconstructor(network.encode(with_points(clouds, deformed)))
        )

    def compute_loss(self, network: Network, clouds: Clouds) -> Tensor:
        region, _, reconstructed = self.repair(network, clouds)
        return ops.chamfer_distance(reconstructed, clouds["points"], region).mean()
