"""The learnable self-supervised task (Liu, Luo et al., 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcda import ops
from pcda.batch import Batch, DomainRole
from pcda.clouds import Clouds, with_points
from pcda.errors import require
from pcda.models import Features, Network, PointHead
from pcda.models.deformer import Deformer
from pcda.objectives.base import Losses, Objective, Reconstruction
from pcda.registry import OBJECTIVES
from pcda.transforms.regions import sample_neighborhood


def _scatter_points(points: Tensor, region: Tensor, values: Tensor) -> Tensor:
    return points.scatter(1, region[..., None].expand_as(values), values)


@OBJECTIVES.register_module()
class DestroyAndRebuild(Objective):
    """Learn to deform a region of each cloud, and to reconstruct it (Equation 3).

    `loss = rebuild * CD(reconstructed, x) - destroy * CD(deformed, x)`, where CD is the Chamfer
    distance, and x is the original region `[B, region_points, 3]`. The deformation network, the
    encoder and the reconstruction head minimize it jointly.

    Args:
        network: The network, which determines the head's input width.
        weight: The loss weight.
        rebuild: The weight of the reconstruction term.
        destroy: The weight of the deformation term.
        regions: The number of regions per cloud. Each has a forward pass, and losses are averaged.
        region_points: The number of nearest neighbors of a random point that form a region.
        shift: The maximum displacement of a point, in object radii.
        domains: The domains whose clouds are deformed. Their losses are averaged.
        widths: The hidden widths of the reconstruction head.
        deformer_widths: The hidden widths of the deformation network.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        rebuild: float = 1.0,
        destroy: float = 10.0,
        regions: int = 2,
        region_points: int = 512,
        shift: float = 0.05,
        domains: Sequence[DomainRole] = ("target",),
        widths: Sequence[int] = (256, 256, 128),
        deformer_widths: Sequence[int] = (64, 128, 256),
    ) -> None:
        super().__init__(weight)
        require(
            regions > 0 and domains,
            "DestroyAndRebuild needs at least one region and one domain, "
            f"but regions={regions} and domains={domains}.",
        )
        require(region_points > 0, f"region_points must be positive, not {region_points}.")
        self.rebuild, self.destroy = rebuild, destroy
        self.regions, self.region_points, self.domains = regions, region_points, domains
        self.deformer = Deformer(deformer_widths, shift)
        self.reconstructor = PointHead(network.encoder, 3, widths)

    def deform_points(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Deform a region; return the points `[B, N, 3]` and the region's indices `[B, n]`."""
        region = sample_neighborhood(points, self.region_points)
        return _scatter_points(points, region, self.deformer(ops.gather(points, region))), region

    def reconstruct_region(self, network: Network, deformed: Clouds, region: Tensor) -> Tensor:
        """Predict the original coordinates `[B, n, 3]` of the points at `region` `[B, n]`."""
        features = network.encode(deformed)
        region_features = ops.gather(features.point_features, region)
        return self.reconstructor(Features(features.global_features, region_features))

    def forward(self, network: Network, batch: Batch) -> Losses:
        copies = [batch.clouds(domain) for domain in self.domains] * self.regions
        reconstruction_error = deformation_distance = copies[0]["points"].new_zeros(())
        for clouds in copies:
            deformed, region = self.deform_points(clouds["points"])
            original = ops.gather(clouds["points"], region)
            reconstructed = self.reconstruct_region(network, with_points(clouds, deformed), region)
            reconstruction_error = (
                reconstruction_error + ops.chamfer_distance(reconstructed, original).mean()
            )
            deformation_distance = (
                deformation_distance
                + ops.chamfer_distance(ops.gather(deformed, region), original).mean()
            )
        return {
            "rebuild": reconstruction_error * (self.rebuild / len(copies)),
            "destroy": deformation_distance * (-self.destroy / len(copies)),
        }

    def repair(self, network: Network, clouds: Clouds) -> Reconstruction:
        points = clouds["points"]
        deformed, region = self.deform_points(points)
        mask = torch.zeros_like(points[..., 0], dtype=torch.bool).scatter(1, region, True)
        reconstructed = self.reconstruct_region(network, with_points(clouds, deformed), region)
        return Reconstruction(mask, deformed, _scatter_points(points, region, reconstructed))
