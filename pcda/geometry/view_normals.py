"""Oriented normals of single-view clouds, without a known viewpoint."""

from torch import Tensor

from pcda import ops


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot products along dimension 0, which vectorizes better than the last one."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first.roll(-1, 0) * second.roll(-2, 0) - first.roll(-2, 0) * second.roll(-1, 0)


def _normalize(vectors: Tensor) -> Tensor:
    return vectors * _dot(vectors, vectors).clamp_min(1e-12).rsqrt()


def _trace(matrices: Tensor) -> Tensor:
    return matrices[0, 0] + matrices[1, 1] + matrices[2, 2]


def estimate_view_normals(points: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Estimate normals that all point to the convex side of a single view.

    It needs no eigendecomposition, so it can be exported to ONNX.

    Args:
        points: Centered coordinates, shape `[B, N, 3]`.
        neighbor_count: The size of each point's neighborhood.

    Returns:
        Unit normals `[B, N, 3]`, and each neighborhood's deviation from a plane `[B, N]`.
    """
    neighbors = ops.gather(points, ops.knn(points, points, min(neighbor_count, points.shape[1])))
    offsets = neighbors.permute(3, 2, 0, 1).contiguous()  # [3, K, B, N]
    offsets = offsets - offsets.mean(1, keepdim=True)
    covariances = (offsets[:, None] * offsets).sum(2)  # [3, 3, B, N]
    covariances = covariances / _trace(covariances).clamp_min(1e-12)
    # The adjugate's dominant eigenvector is the normal, so its powers project onto the normal.
    projectors = _cross(covariances.roll(-1, 1), covariances.roll(-2, 1))
    for _ in range(2):
        projectors = projectors / _trace(projectors).clamp_min(1e-6)
        projectors = _dot(projectors[:, :, None], projectors[:, None])
    projectors = projectors / _trace(projectors).clamp_min(1e-6)
    deviations = (projectors * covariances).sum((0, 1)).clamp_min(1e-6).sqrt()

    direction = _dot(projectors, points.permute(2, 0, 1)[:, None]).mean(2, keepdim=True)
    mean_projector = projectors.mean(3, keepdim=True)
    for _ in range(4):  # Power iteration moves the mean outward normal toward the view direction.
        direction = _normalize(_dot(mean_projector, direction[:, None]))
    return _normalize(_dot(projectors, direction[:, None])).permute(1, 2, 0), deviations
