"""Corruptions that are not also augmentations, and that do not depend on a sensor pose."""

import math

import torch
from torch import Tensor

from pcda.clouds import UNLABELLED, Clouds, has_part_labels
from pcda.errors import require
from pcda.geometry.rotations import rotate
from pcda.registry import DEGRADATIONS
from pcda.simulation.limbs import bend_limbs
from pcda.transforms.base import Changes, Degradation


def _replace_points(clouds: Clouds, mask: Tensor, replacements: Tensor) -> dict[str, Tensor]:
    """Replace the points in `mask` `[B, N]`, and set their part labels to `UNLABELLED`."""
    changes = {"points": torch.where(mask[..., None], replacements, clouds["points"])}
    if has_part_labels(clouds):
        changes["labels"] = clouds["labels"].masked_fill(mask, UNLABELLED)
    return changes


@DEGRADATIONS.register_module()
class Posing(Degradation):
    """Articulate elongated parts at the boundaries between part labels.

    Args:
        degrees: The maximum rotation of a joint at severity 1.
        joints: The number of joints to sample in each cloud.
    """

    def __init__(self, degrees: float = 120.0, joints: int = 8) -> None:
        require(joints > 0, f"Posing: joints must be positive, not {joints}.")
        self.limit, self.joints = math.radians(degrees), joints

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        require(
            has_part_labels(clouds),
            "Posing needs segmentation labels to locate joints, but the source has class labels.",
        )
        return bend_limbs(clouds, strength * self.limit, self.joints)

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"joints bent up to {math.degrees(severity * self.limit):.0f} degrees"


@DEGRADATIONS.register_module()
class Clutter(Degradation):
    """Replace random points by a planar patch of floor or wall that touches the object.

    Args:
        share: The probability that a point is replaced at severity 1.
    """

    needs_up_axis = True

    def __init__(self, share: float = 0.3) -> None:
        self.share = share

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        yaw = torch.rand(len(strength)) * 2 * math.pi
        points = rotate(clouds["points"], 2, yaw)
        low, high = points.aminmax(dim=1, keepdim=True)
        margin = torch.rand_like(low) * 0.25
        patch = torch.lerp(low - margin, high + margin, torch.rand_like(points))
        normal_axis = torch.where(torch.rand(len(points), 1, 1) < 0.75, 2, 0)
        patch = torch.where(torch.arange(3) == normal_axis, low, patch)
        mask = torch.rand(points.shape[:2]) < strength * self.share
        changes = _replace_points(clouds, mask, rotate(patch, 2, -yaw))
        if "normals" in clouds:
            patch_normals = rotate(-(torch.arange(3) == normal_axis).float(), 2, -yaw)
            changes["normals"] = torch.where(mask[..., None], patch_normals, clouds["normals"])
        return changes

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"{severity * self.share:.0%} of points on a floor or wall"


@DEGRADATIONS.register_module()
class Strays(Degradation):
    """Turn random points into outliers by a large Gaussian displacement.

    Args:
        share: The probability that a point is displaced at severity 1.
    """

    transforms_normals = False

    def __init__(self, share: float = 0.05) -> None:
        self.share = share

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        points = clouds["points"]
        displaced = points + torch.randn_like(points) * (0.05 + 0.2 * torch.rand(len(points), 1, 1))
        return _replace_points(
            clouds, torch.rand(points.shape[:2]) < strength * self.share, displaced
        )

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"{severity * self.share:.1%} of points are outliers"
