"""Synthetic out-of-distribution (OOD) objects for outlier exposure."""

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import OOD_LABEL, Clouds, concat_clouds, take_clouds, with_points
from pcda.transforms.geometry import moved, normalize_to_unit_ball

MIN_LOG_SCALE, MAX_LOG_SCALE = 0.3, 0.9  # the range of the largest absolute log scale
PRIMITIVE_PROBABILITY, MERGE_PROBABILITY = 0.35, 0.4


def _sample_superquadrics(template: Tensor) -> Tensor:
    """Sample points on random, optionally tapered superquadrics, in the shape of `template`."""
    directions = functional.normalize(torch.randn_like(template), dim=2)
    radial_exponent, axial_exponent = 2 + 10 * torch.rand(2, len(template), 1).round() * torch.rand(
        2, len(template), 1
    )
    x, y, z = directions.abs().unbind(2)
    radial = (x**radial_exponent + y**radial_exponent) ** (1 / radial_exponent)
    points = (
        directions
        / ((radial**axial_exponent + z**axial_exponent) ** (1 / axial_exponent))[..., None]
    )
    taper = torch.rand(len(template), 1, 1) * (torch.rand(len(template), 1, 1) < 0.3)
    return 0.6 * torch.cat([points[..., :2] * (1 - taper * points[..., 2:]), points[..., 2:]], 2)


def _scale_anisotropically(points: Tensor, uses_size: bool) -> Tensor:
    """Scale each axis enough to change the class; without `uses_size`, keep the volume."""
    log_scales = torch.randn(len(points), 1, 3)
    if not uses_size:
        log_scales -= log_scales.mean(2, keepdim=True)
    max_log_scale = torch.empty(len(points), 1, 1).uniform_(MIN_LOG_SCALE, MAX_LOG_SCALE)
    return points * (log_scales * max_log_scale / log_scales.abs().amax(2, keepdim=True)).exp()


def _build_synthetic_outliers(clouds: Clouds) -> Clouds:
    points, count = clouds["points"], len(clouds["points"])
    probabilities = torch.tensor([PRIMITIVE_PROBABILITY, MERGE_PROBABILITY]).view(2, 1, 1, 1)
    is_primitive, is_merged = torch.rand(2, count, 1, 1) < probabilities
    primitives = _sample_superquadrics(points)
    clouds = with_points(clouds, torch.where(is_primitive, primitives, points))
    if "normals" in clouds:
        clouds["normals"] = torch.where(is_primitive, primitives, clouds["normals"])  # approximate
    clouds = moved(clouds, _scale_anisotropically(clouds["points"], "size" in clouds))

    points, scales = clouds["points"], torch.empty(count, 1, 1).uniform_(0.4, 1)
    partner_points = (points * scales).roll((1, 1), (0, 2)) + points[:, :1] * torch.rand_like(
        scales
    )
    is_partner = is_merged & (torch.arange(points.shape[1]) % 2 == 1)[:, None]
    clouds["points"] = torch.where(is_partner, partner_points, points)
    if "normals" in clouds:
        normals = clouds["normals"]
        clouds["normals"] = torch.where(is_partner, normals.roll((1, 1), (0, 2)), normals)
    clouds["labels"] = torch.full_like(clouds["labels"], OOD_LABEL)
    return normalize_to_unit_ball(clouds)


def insert_synthetic_outliers(clouds: Clouds, fraction: float) -> Clouds:
    """Replace the first clouds of a batch by synthetic OOD objects.

    Each is a rescaled source model or superquadric, which may be merged with a second one.

    Args:
        clouds: A batch of cached source clouds on the CPU.
        fraction: The fraction of the batch to replace.

    Returns:
        A batch of the same shape, in which the replaced clouds have the label `OOD_LABEL`.
    """
    count = int(fraction * len(clouds["points"]))
    if not count:
        return clouds
    first, rest = (take_clouds(clouds, indices) for indices in (slice(count), slice(count, None)))
    return concat_clouds([_build_synthetic_outliers(first), rest])
