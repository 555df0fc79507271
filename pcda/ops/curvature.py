"""Curvature estimation from the covariance of each point's neighborhood."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pcda.ops.neighbors import knn
from pcda.ops.portable import flatten_graph


@torch.no_grad()
def compute_curvature(points: Tensor, k: int) -> Tensor:
    """Compute the surface variation: the smallest covariance eigenvalue divided by the trace.

    The eigenvalue is computed in closed form, because a batched solver is slow on this many small
    matrices and synchronizes with the GPU.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        k: The number of nearest neighbors in each covariance.

    Returns:
        Values from 0 to 1/3, shape `[B, N]`.
    """
    graph = flatten_graph(knn(points, points, min(k, points.shape[1])))
    x, y, z = points.flatten(0, 1).unbind(1)
    monomials = torch.stack([x, y, z, x * x, y * y, z * z, x * y, x * z, y * z], 1)
    x, y, z, xx, yy, zz, xy, xz, yz = functional.embedding_bag(graph, monomials).T.contiguous()
    xx, yy, zz, xy, xz, yz = xx - x * x, yy - y * y, zz - z * z, xy - x * y, xz - x * z, yz - y * z
    mean_eigenvalue = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean_eigenvalue, yy - mean_eigenvalue, zz - mean_eigenvalue
    scale = ((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6).sqrt()
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = (determinant / (2 * scale**3).clamp_min(1e-30)).clamp(-1, 1).acos() / 3
    min_eigenvalue = mean_eigenvalue + 2 * scale * (angle + 2 * math.pi / 3).cos()
    trace = (3 * mean_eigenvalue).clamp_min(1e-6)
    return (min_eigenvalue / trace).clamp(0, 1 / 3).view(points.shape[:2])
