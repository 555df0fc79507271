"""Corruptions that model a depth camera's processing, and the mask of a 2D detector."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import Clouds
from pcda.registry import DEGRADATIONS
from pcda.simulation.sensor import (
    MASK_OFFSET,
    compute_pixel_indices,
    compute_silhouette_mask,
    displace_along_rays,
    project_to_sensor,
)
from pcda.transforms.base import Changes, Degradation, format_length


@DEGRADATIONS.register_module()
class MaskBackground(Degradation):
    """Move silhouette points onto a supporting plane, as a mask that is too wide includes it.

    Args:
        share: The probability that a silhouette point is moved at severity 1.
        depth: The maximum distance behind the visible surface, in object radii. Preprocessing
            removes background that is farther away.
    """

    transforms_normals = False
    MIN_TILT, MAX_TILT = math.radians(10), math.radians(70)  # of the plane, from the image plane

    def __init__(self, share: float = 0.5, depth: float = 0.3) -> None:
        self.share, self.depth = share, depth

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        camera_points = project_to_sensor(clouds)
        depths, horizontal, vertical = camera_points.unbind(2)
        roll = torch.rand_like(strength) * 2 * math.pi
        slope = torch.empty_like(strength).uniform_(self.MIN_TILT, self.MAX_TILT).tan()
        heights = depths + slope * (horizontal * roll.cos() + vertical * roll.sin())
        gaps = heights.amax(1, keepdim=True) - heights  # The plane touches the object from behind.
        max_depth = (depths - MASK_OFFSET * ~clouds["kept"]).amax(1, keepdim=True) + self.depth
        is_moved = torch.rand_like(depths) < strength * self.share
        is_moved &= compute_silhouette_mask(camera_points) & (depths + gaps < max_depth)
        return {"points": displace_along_rays(clouds, gaps * is_moved)}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"{severity * self.share:.0%} of edge points on the background"


@DEGRADATIONS.register_module()
class SmoothedEdges(Degradation):
    """Blur the depth image, as block matching does. That rounds edges and fills concave corners.

    Args:
        window: The width of the box filter, in object radii. The severity is the blend weight.
    """

    transforms_normals = False

    def __init__(self, window: float = 0.25) -> None:
        self.window, self.resolution = window, math.ceil(3 * 2.4 / window)

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        camera_points, size = project_to_sensor(clouds), self.resolution
        depths, weights = camera_points[..., 0], clouds["kept"].float()
        pixels = compute_pixel_indices(camera_points, size)[:, None].expand(-1, 2, -1)
        images = torch.zeros(len(depths), 2, size * size)
        images.scatter_add_(2, pixels, torch.stack([depths * weights, weights], 1))
        images = functional.avg_pool2d(images.unflatten(2, (size, size)), 3, 1, 1)
        sums, counts = images.flatten(2).gather(2, pixels).unbind(1)
        # A larger change is at a depth discontinuity, which the sensor preserves.
        changes = (sums / counts.clamp_min(1e-6) - depths).clamp(-self.window / 3, self.window / 3)
        return {"points": displace_along_rays(clouds, changes * weights * strength)}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"{severity:.0%} blur over {format_length(self.window, radius)}"


@DEGRADATIONS.register_module()
class DepthSteps(Degradation):
    """Quantize depth, as the finite disparity resolution of a stereo camera does.

    Args:
        step: The distance between depth levels at severity 1, in object radii.
    """

    transforms_normals = False

    def __init__(self, step: float = 0.075) -> None:
        self.step = step

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        steps = (strength * self.step).clamp_min(1e-6)
        levels = project_to_sensor(clouds)[..., 0] / steps + torch.rand_like(steps)
        return {"points": displace_along_rays(clouds, (levels.round() - levels) * steps)}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"depth steps of {format_length(severity * self.step, radius)}"
