"""Rotation of clouds into a canonical frame, so that a network need not learn every rotation."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from pcda.geometry.rotations import rotate
from pcda.ops.products import matmul_fp32

CanonicalFrame = Literal["heading", "axes"]
MATRIX_SQUARING_COUNT = 7


def _compute_canonical_yaw(points: Tensor) -> Tensor:
    """Return the yaw `[B]` that aligns the horizontal principal axis with x, up to its sign."""
    x, y, _ = (points - points.mean(1, keepdim=True)).unbind(2)
    return -torch.atan2(2 * (x * y).mean(1), (x * x - y * y).mean(1) + 1e-9) / 2


def _compute_principal_axis(points: Tensor) -> Tensor:
    """Return the principal axis `[B, 3, 1]` of centered points, with the sign of their skewness.

    Power iteration is exportable to ONNX, and is continuous where two eigenvalues are close.
    """
    power = matmul_fp32(points.mT, points)
    for _ in range(MATRIX_SQUARING_COUNT):
        power = power / (power.square().sum((1, 2), keepdim=True).sqrt() + 1e-20)
        power = matmul_fp32(power, power)
    tie_breakers = 1e-3 * torch.arange(points.shape[1], device=points.device)[:, None].sin()
    skewness = (points * (points.square().sum(2, keepdim=True) + tie_breakers)).mean(1)
    return functional.normalize(matmul_fp32(power, skewness[..., None]), dim=1, eps=1e-20)


def _compute_pca_rotation(points: Tensor) -> Tensor:
    centered = points - points.mean(1, keepdim=True)
    first = _compute_principal_axis(centered)
    second = _compute_principal_axis(centered - matmul_fp32(centered, first) * first.mT)
    return torch.cat([second, first.cross(second, dim=1), first], 2)


def compute_canonical_rotation(points: Tensor, frame: CanonicalFrame | None) -> Tensor:
    """Compute the rotation that `canonicalize` applies.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        frame: The canonical frame, as in `canonicalize`.

    Returns:
        Matrices of shape `[B, 3, 3]`, for which `points @ rotation` equals
        `canonicalize(points, frame)` within rounding. For "axes", collinear points do not
        determine a rotation, and their matrix need not be orthogonal.
    """
    if frame == "axes":
        return _compute_pca_rotation(points)
    identity = torch.eye(3, dtype=points.dtype, device=points.device).repeat(len(points), 1, 1)
    return identity if frame is None else rotate(identity, 2, _compute_canonical_yaw(points))


def canonicalize(points: Tensor, frame: CanonicalFrame | None) -> Tensor:
    """Rotate each cloud into its canonical frame.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        frame: "heading" rotates about z until the horizontal principal axis is along x, which is
            invariant to yaw up to 180 degrees. "axes" aligns the first principal axis with z and
            the second with x, which is invariant to every rotation. None applies no rotation.

    Returns:
        The rotated coordinates, shape `[B, N, 3]`.
    """
    if frame is None:
        return points
    if frame == "heading":
        return rotate(points, 2, _compute_canonical_yaw(points))
    return matmul_fp32(points, _compute_pca_rotation(points))
