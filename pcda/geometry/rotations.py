"""Batched rotations."""

import torch
from torch import Tensor
from torch.nn import functional

from pcda.ops.products import matmul_fp32


def rotate_in_plane(x: Tensor, y: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate the coordinates `x` and `y` `[B, N]` counterclockwise by `angles` `[B]` in radians."""
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    return x * cos - y * sin, x * sin + y * cos


def rotate(points: Tensor, axis: int, angles: Tensor) -> Tensor:
    """Rotate each cloud counterclockwise about a coordinate axis.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        axis: The axis index: 0, 1 or 2.
        angles: Angles in radians, shape `[B]`.

    Returns:
        The rotated coordinates, shape `[B, N, 3]`.
    """
    first, second = (axis + 1) % 3, (axis + 2) % 3
    columns = list(points.unbind(2))
    columns[first], columns[second] = rotate_in_plane(columns[first], columns[second], angles)
    return torch.stack(columns, 2)


def axis_angle_to_matrix(axes: Tensor, angles: Tensor) -> Tensor:
    """Convert axis-angle rotations to matrices by Rodrigues' formula.

    Args:
        axes: Rotation axes of any length, shape `[..., 3]`.
        angles: Angles in radians, shape `[..., 1]`.

    Returns:
        Matrices that right-multiply row vectors, shape `[..., 3, 3]`.
    """
    axes, angles = functional.normalize(axes, dim=-1)[..., None, :], angles[..., None]
    identity = torch.eye(3, device=axes.device).expand(*axes.shape[:-2], 3, 3)
    projection = matmul_fp32(axes.mT, axes)
    return (
        projection
        + (identity - projection) * angles.cos()
        + axes.cross(identity, dim=-1) * angles.sin()
    )
