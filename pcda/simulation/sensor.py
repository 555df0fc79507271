"""Corruptions that share one sensor pose: each cloud's `azimuth` and `elevation`."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcda import ops
from pcda.clouds import Clouds
from pcda.errors import require
from pcda.geometry.rotations import rotate
from pcda.geometry.visibility import (
    DEPTH_MARGIN,
    compute_depth_slopes,
    compute_visibility_mask,
    transform_to_camera_frame,
)
from pcda.registry import DEGRADATIONS
from pcda.transforms.base import Changes, Degradation, format_length
from pcda.transforms.cropping import format_view_count, merge_views
from pcda.transforms.geometry import normalize_to_unit_ball

# A corruption that would leave fewer points in a cloud is not applied to that cloud.
MIN_KEPT_POINTS, MIN_KEPT_FRACTION = 16, 0.15
MASK_OFFSET = 1e3  # excludes removed points from a minimum or maximum
SILHOUETTE_RESOLUTION = 32  # the width of the image in which the silhouette is detected


def project_to_sensor(clouds: Clouds) -> Tensor:
    """Return each point's depth, horizontal and vertical image coordinate, shape `[B, N, 3]`."""
    return transform_to_camera_frame(clouds["points"], clouds["azimuth"], clouds["elevation"])


def displace_along_rays(clouds: Clouds, depths: Tensor) -> Tensor:
    """Return the points displaced along the viewing direction by `depths` `[B, N]`."""
    forward_axis = functional.pad(torch.ones_like(depths[:, :1, None]), (0, 2))
    ray = rotate(rotate(forward_axis, 1, clouds["elevation"]), 2, -clouds["azimuth"])
    return torch.addcmul(clouds["points"], depths[..., None], ray)


def compute_pixel_indices(camera_points: Tensor, resolution: int) -> Tensor:
    """Return indices `[B, N]` into a flattened square image that is 2.4 object radii wide."""
    cells = ((camera_points[..., 1:] / 2.4 + 0.5) * resolution).long().clamp(0, resolution - 1)
    return cells[..., 0] * resolution + cells[..., 1]


def compute_silhouette_mask(camera_points: Tensor) -> Tensor:
    """Return a mask `[B, N]` of the points whose pixel is adjacent to an empty pixel."""
    size, count = SILHOUETTE_RESOLUTION, len(camera_points)
    pixels = compute_pixel_indices(camera_points, size)
    empty = torch.ones(count, size * size).scatter_(1, pixels, 0.0).view(count, size, size)
    return functional.max_pool2d(empty, 3, 1, 1).flatten(1).gather(1, pixels) > 0


def _restrict_mask(
    clouds: Clouds, remaining: Tensor, min_fraction: float = MIN_KEPT_FRACTION
) -> Changes:
    """Intersect `kept` with `remaining`, except in clouds that would keep too few points."""
    before, after = clouds["kept"], clouds["kept"] & remaining
    min_count = (before.sum(1, keepdim=True) * min_fraction).clamp_min(MIN_KEPT_POINTS)
    return {"kept": torch.where(after.sum(1, keepdim=True) >= min_count, after, before)}


def _normalize_min_max(values: Tensor, kept: Tensor) -> Tensor:
    """Rescale `values` `[B, N]` so that those in the mask `kept` span [0, 1]."""
    offsets = (~kept) * MASK_OFFSET
    low, high = (values + offsets).amin(1, keepdim=True), (values - offsets).amax(1, keepdim=True)
    return (values - low) / (high - low + 1e-6)


@DEGRADATIONS.register_module()
class SensorHeight(Degradation):
    """Set the sensor's elevation. The three severity levels end at 15, 45 and 90 degrees.

    Args:
        lowest: The elevation at which the weak level starts, in degrees.
    """

    needs_up_axis = True

    def __init__(self, lowest: float = -20.0) -> None:
        self.degrees = (lowest, 15, 45, 90)

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        bounds = torch.tensor(self.degrees) * (math.pi / 180)
        level_fractions = (3 * strength - torch.arange(3)).clamp(0, 1)
        return {"elevation": bounds[0] + (level_fractions * bounds.diff()).sum(1)}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        degrees = np.interp(3 * severity, range(4), self.degrees)
        return f"elevation {degrees:.0f} degrees"


@DEGRADATIONS.register_module()
class SensorView(Degradation):
    """Keep the points that are visible to the sensor under perspective projection.

    The strong level uses one view, the medium level two, and the weak level three.

    Args:
        nearest: The minimum sensor distance, in object radii.
        farthest: The maximum sensor distance, in object radii.
        margin: The depth tolerance within which points belong to one surface.
    """

    MAX_VIEWS = 3

    def __init__(
        self, nearest: float = 1.6, farthest: float = 4.0, margin: float = DEPTH_MARGIN
    ) -> None:
        require(
            1 < nearest <= farthest,
            "SensorView needs 1 < nearest <= farthest, "
            f"but nearest={nearest} and farthest={farthest}.",
        )
        self.nearest, self.farthest, self.margin = nearest, farthest, margin

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        points, elevation = normalize_to_unit_ball(clouds)["points"], clouds["elevation"]

        def sample_view_mask(indices: Tensor | slice) -> Tensor:
            azimuth = torch.rand_like(elevation) * 2 * math.pi
            return self._compute_view_mask(points[indices], azimuth[indices], elevation[indices])

        visible = self._compute_view_mask(points, clouds["azimuth"], elevation)
        visible = merge_views(visible, sample_view_mask, self.MAX_VIEWS, strength)
        return _restrict_mask(clouds, visible, min_fraction=0)

    def _compute_view_mask(self, points: Tensor, azimuth: Tensor, elevation: Tensor) -> Tensor:
        depth, horizontal, vertical = transform_to_camera_frame(points, azimuth, elevation).unbind(
            2
        )
        distance = torch.empty_like(depth[:, :1]).uniform_(self.nearest, self.farthest)
        # A larger magnification would leave holes in the front surface of the depth buffer.
        perspective = (distance - 0.85) / (distance + depth)
        return compute_visibility_mask(
            torch.stack([depth, horizontal * perspective, vertical * perspective], 2), self.margin
        )

    def estimate_severity(self, measurements: Mapping[str, Tensor]) -> Tensor | None:
        return torch.ones_like(measurements["occlusion"])  # Registration fits single views only.

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return format_view_count(self.MAX_VIEWS, severity)


@DEGRADATIONS.register_module()
class Grazing(Degradation):
    """Remove points on surfaces that the sensor's rays hit at a grazing angle.

    Args:
        most: The maximum depth slope that remains at severity 0, in pixel widths per pixel.
        least: The maximum depth slope that remains at severity 1.
    """

    def __init__(self, most: float = 14.0, least: float = 3.0) -> None:
        self.most, self.least = most, least

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        max_slope = self.most + strength * (self.least - self.most)
        return _restrict_mask(
            clouds, compute_depth_slopes(project_to_sensor(clouds)) < max_slope, min_fraction=0
        )

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        max_slope = self.most + severity * (self.least - self.most)
        return f"no returns above about {math.degrees(math.atan(max_slope)):.0f} degrees incidence"


@DEGRADATIONS.register_module()
class PictureEdge(Degradation):
    """Truncate the object from the side, bottom or top, as an image border or an occluder does.

    At least one of the three truncations is applied to each cloud.

    Args:
        share: The maximum fraction of the object's extent that each removes at severity 1.
    """

    EDGE_PROBABILITIES = (0.5, 0.5, 0.15)  # of truncation from the side, bottom and top

    def __init__(self, share: float = 0.6) -> None:
        require(0 <= share < 1, f"PictureEdge: share must be at least 0 and below 1, not {share}.")
        self.share = share

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        _, horizontal, vertical = project_to_sensor(clouds).unbind(2)
        roll = torch.randn_like(strength) * 0.2
        horizontal_position = (horizontal + roll * vertical) * torch.randn_like(strength).sign()
        horizontal_position = _normalize_min_max(horizontal_position, clouds["kept"])
        vertical_position = _normalize_min_max(vertical - roll * horizontal, clouds["kept"])
        random_keys = torch.rand(len(strength), 3) / torch.tensor(self.EDGE_PROBABILITIES)
        is_primary = random_keys == random_keys.amin(1, keepdim=True)
        truncation = (
            torch.where(is_primary, 1, torch.rand_like(random_keys) * (random_keys < 1)) * strength
        )
        side_fraction, bottom_fraction, top_fraction = (truncation * self.share).split(1, dim=1)
        return _restrict_mask(
            clouds,
            (horizontal_position >= side_fraction)
            & (vertical_position >= bottom_fraction)
            & (1 - vertical_position >= top_fraction),
        )

    def estimate_severity(self, measurements: Mapping[str, Tensor]) -> Tensor | None:
        return measurements["occlusion"] / max(self.share, 1e-6)

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"{severity * self.share:.0%} of the extent truncated"


@DEGRADATIONS.register_module()
class Fragment(Degradation):
    """Keep the points within a ball around a random point.

    Args:
        widest: The ball's radius at severity 0, in object radii.
        narrowest: The ball's radius at severity 1, in object radii.
    """

    def __init__(self, widest: float = 1.2, narrowest: float = 0.4) -> None:
        self.widest, self.narrowest = widest, narrowest

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        points, kept = clouds["points"], clouds["kept"]
        center = ops.gather(points, (torch.rand(kept.shape) * kept).argmax(1, keepdim=True))
        radius = self.widest + strength * (self.narrowest - self.widest)
        return _restrict_mask(clouds, (points - center).norm(dim=2) < radius)

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        ball_radius = self.widest + severity * (self.narrowest - self.widest)
        return f"cropped to a ball of {format_length(ball_radius, radius)}"


@DEGRADATIONS.register_module()
class DepthNoise(Degradation):
    """Add Gaussian noise along the sensor's rays, and weaker isotropic noise.

    Args:
        sigma: The standard deviation along the rays in object radii, which is scaled by the
            squared severity.
        sideways: The standard deviation of the isotropic noise, relative to that along the rays.
    """

    transforms_normals = False

    def __init__(self, sigma: float = 0.04, sideways: float = 0.3) -> None:
        self.sigma, self.sideways = sigma, sideways

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        noise = torch.randn(*clouds["kept"].shape, 4) * (self.sigma * strength.square())[..., None]
        return {
            "points": displace_along_rays(clouds, noise[..., 3]) + self.sideways * noise[..., :3]
        }

    def estimate_severity(self, measurements: Mapping[str, Tensor]) -> Tensor | None:
        return (measurements["noise"] / max(self.sigma, 1e-6)).sqrt()

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"sigma {format_length(self.sigma * severity**2, radius)}"


@DEGRADATIONS.register_module()
class FlyingPixels(Degradation):
    """Displace silhouette points away from the sensor, as mixed pixels at depth edges are.

    Args:
        share: The probability that a silhouette point is displaced at severity 1.
        depth: The maximum displacement, in object radii.
    """

    transforms_normals = False

    def __init__(self, share: float = 0.4, depth: float = 0.6) -> None:
        self.share, self.depth = share, depth

    def __call__(self, clouds: Clouds, strength: Tensor) -> Changes:
        on_silhouette = compute_silhouette_mask(project_to_sensor(clouds))
        is_mixed = torch.rand(on_silhouette.shape) < on_silhouette * strength * self.share
        depths = torch.rand(is_mixed.shape) * torch.rand_like(strength) * self.depth
        return {"points": displace_along_rays(clouds, depths * is_mixed)}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        distance = format_length(self.depth, radius)
        return f"{severity * self.share:.0%} of edge points displaced up to {distance}"
