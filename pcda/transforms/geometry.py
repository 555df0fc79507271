"""Affine updates and normalization of batches. They run in float32 even with `--amp`."""

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import Clouds, with_points
from pcda.ops.products import matmul_fp32
from pcda.preprocessing.normalization import CENTER_SAMPLE_SIZE


def _compute_cofactors(matrices: Tensor) -> Tensor:
    return matrices.roll(-1, 1).cross(matrices.roll(-2, 1), dim=2)


def moved(clouds: Clouds, points: Tensor) -> Clouds:
    """Replace the coordinates of a batch after an affine map, and transform its normals.

    Normals are multiplied by the cofactor matrix of the map's least-squares fit. This needs no
    matrix inverse, so it also works for planar clouds.

    Args:
        clouds: The batch before the map. It is not modified.
        points: The coordinates after the map, shape `[B, N, 3]`.

    Returns:
        A batch with new `points` and, if `clouds` has them, new `normals`.
    """
    if "normals" not in clouds:
        return with_points(clouds, points)
    centered_input = clouds["points"] - clouds["points"].mean(1, keepdim=True)
    covariance, cross_covariance = (
        matmul_fp32(centered_input.mT, centered_input),
        matmul_fp32(centered_input.mT, points),
    )
    total_variance = centered_input.square().sum((1, 2), keepdim=True) + 1e-20
    covariance = covariance / total_variance + 1e-6 * torch.eye(3, device=points.device)
    normals = matmul_fp32(
        clouds["normals"],
        matmul_fp32(covariance, _compute_cofactors(cross_covariance / total_variance)),
    )
    normals = functional.normalize(normals.detach(), dim=2, eps=1e-15)
    return {**clouds, "points": points, "normals": normals}


def normalize_to_unit_ball(clouds: Clouds) -> Clouds:
    """Center each cloud as preprocessing does, and scale it to the unit ball.

    Args:
        clouds: A batch in farthest point sampling order.

    Returns:
        A batch with new `points`, and with `size` rescaled so that metric size is preserved.
    """
    centered = clouds["points"] - clouds["points"][:, :CENTER_SAMPLE_SIZE].mean(1, keepdim=True)
    radii = centered.square().sum(2).amax(1).sqrt().clamp_min(1e-6)
    clouds = with_points(clouds, centered / radii[:, None, None])
    if "size" in clouds:
        clouds["size"] = clouds["size"] * radii
    return clouds
