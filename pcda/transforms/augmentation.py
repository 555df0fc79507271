"""Random rotation, translation, scaling and noise, sampled independently for each cloud."""

import math

import torch
from torch import Tensor

from pcda.clouds import Clouds
from pcda.errors import require
from pcda.geometry.rotations import axis_angle_to_matrix, rotate
from pcda.ops.products import matmul_fp32
from pcda.registry import TRANSFORMS
from pcda.transforms.base import (
    Changes,
    CoordinateTransform,
    CorruptionTransform,
    format_length,
    register_corruption_transform,
)


@TRANSFORMS.register_module()
class RandomTurn(CoordinateTransform):
    """Rotate each cloud by a uniform random yaw.

    Args:
        degrees: The maximum absolute angle about the up axis.
    """

    def __init__(self, degrees: float = 180.0) -> None:
        self.limit = math.radians(abs(degrees))

    def transform_points(self, points: Tensor) -> Tensor:
        return rotate(points, 2, points.new_empty(len(points)).uniform_(-self.limit, self.limit))


@TRANSFORMS.register_module()
class RandomShift(CoordinateTransform):
    """Translate each cloud by a uniform random offset.

    Args:
        limit: The maximum absolute offset along each axis, in object radii.
    """

    def __init__(self, limit: float = 0.1) -> None:
        self.limit = abs(limit)

    def transform_points(self, points: Tensor) -> Tensor:
        return points + points.new_empty(len(points), 1, 3).uniform_(-self.limit, self.limit)


@register_corruption_transform
class RandomTilt(CorruptionTransform):
    """Rotate each cloud by a Gaussian rotation vector, scaled by the severity.

    Args:
        sigma: The standard deviation of each component, in radians.
        clip: The maximum absolute value of each component, in radians.
    """

    needs_up_axis = True

    def __init__(self, sigma: float = 0.06, clip: float = 0.18) -> None:
        self.sigma, self.clip = sigma, abs(clip)

    def corrupt(self, clouds: Clouds, severity: Tensor) -> Changes:
        points = clouds["points"]
        vectors = (torch.randn_like(points[:, 0]) * self.sigma).clamp(-self.clip, self.clip)
        angles = vectors.norm(dim=1, keepdim=True) * severity
        return {"points": matmul_fp32(points, axis_angle_to_matrix(vectors, angles))}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"tilt up to {math.degrees(severity * self.clip):.0f} degrees per axis"


@register_corruption_transform
class RandomPose(CorruptionTransform):
    """Rotate each cloud by a uniform sample of SO(3), regardless of the severity."""

    def corrupt(self, clouds: Clouds, severity: Tensor) -> Changes:
        points = clouds["points"]
        quaternions = points.new_empty(len(points), 4).normal_()
        axes, real = quaternions.split([3, 1], dim=1)
        angles = 2 * torch.atan2(axes.norm(dim=1, keepdim=True), real)
        return {"points": matmul_fp32(points, axis_angle_to_matrix(axes, angles))}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return "arbitrary rotation"


@register_corruption_transform
class RandomScale(CorruptionTransform):
    """Scale each cloud by a uniform random factor, raised to the power of the severity.

    Args:
        low: The minimum factor.
        high: The maximum factor.
        per_axis: Whether each axis has an independent factor.
    """

    def __init__(self, low: float = 0.8, high: float = 1.25, per_axis: bool = False) -> None:
        require(
            0 < low <= high, f"RandomScale needs 0 < low <= high, but low={low} and high={high}."
        )
        self.low, self.high, self.factor_count = low, high, 3 if per_axis else 1

    def corrupt(self, clouds: Clouds, severity: Tensor) -> Changes:
        points = clouds["points"]
        factors = points.new_empty(len(points), self.factor_count).uniform_(self.low, self.high)
        return {"points": points * (factors**severity)[:, None]}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        suffix = " per axis" if self.factor_count > 1 else ""
        return f"scale {self.low**severity:.2f} to {self.high**severity:.2f}{suffix}"


@register_corruption_transform
class Jitter(CorruptionTransform):
    """Add Gaussian noise to every coordinate.

    Args:
        sigma: The standard deviation in object radii. It is scaled by the squared severity, so
            that the weak level adds little noise.
        clip: The maximum absolute noise, or None for no limit.
    """

    transforms_normals = False

    def __init__(self, sigma: float = 0.01, clip: float | None = 0.02) -> None:
        self.sigma, self.clip = sigma, math.inf if clip is None else abs(clip)

    def corrupt(self, clouds: Clouds, severity: Tensor) -> Changes:
        points = clouds["points"]
        noise = torch.randn_like(points) * (self.sigma * severity[..., None] ** 2)
        return {"points": points + noise.clamp(-self.clip, self.clip)}

    def format_severity(self, severity: float, radius: float | None = None) -> str:
        return f"sigma {format_length(self.sigma * severity**2, radius)}"
