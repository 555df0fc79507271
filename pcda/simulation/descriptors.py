"""Handcrafted descriptors that measure a cloud's occlusion, noise and clutter, not its class."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pcda import ops
from pcda.geometry.rotations import rotate
from pcda.geometry.visibility import compute_visibility_mask, transform_to_camera_frame


def _compute_quantiles(values: Tensor, *quantiles: float) -> Tensor:
    return values.sort().values[
        :, [round(quantile * (values.shape[1] - 1)) for quantile in quantiles]
    ]


def _compute_fraction(mask: Tensor) -> Tensor:
    return mask.float().mean(1, keepdim=True)


def _compute_surface_features(points: Tensor) -> Iterator[Tensor]:
    """Yield statistics of point spacing, outliers, roughness and slope."""
    edges = ops.gather(points, ops.knn(points, points, 7)) - points[:, :, None]
    lengths = edges.norm(dim=3).clamp_min(1e-4)
    spacing = lengths.mean(2)
    median_spacing = _compute_quantiles(spacing, 0.5)
    yield median_spacing.log()
    yield (_compute_quantiles(spacing, 0.9, 0.98, 1) / median_spacing).log()
    roughness = ops.compute_curvature(points, 6).sqrt() * spacing
    yield (_compute_quantiles(roughness, 0.05, 0.15, 0.3, 0.5, 0.8) + 2e-4).log()
    yield _compute_quantiles(
        edges[..., 2].norm(dim=2) / lengths.norm(dim=2), 0.05, 0.25, 0.5, 0.75, 0.95
    )


def _compute_visibility_features(points: Tensor) -> Iterator[Tensor]:
    """Yield visible fractions over 16 views; a single-view scan is fully visible in one."""
    views = torch.cartesian_prod(torch.arange(8) * math.pi / 4, torch.tensor([0.2, 0.7]))
    frames = (
        transform_to_camera_frame(points, azimuth[None], elevation[None])
        for azimuth, elevation in views
    )
    visible_fractions = [_compute_fraction(compute_visibility_mask(frame)) for frame in frames]
    yield _compute_quantiles(torch.cat(visible_fractions, 1), 0, 0.5, 1)


def _compute_ground_features(points: Tensor) -> Iterator[Tensor]:
    """Yield height and radius statistics that detect a wide, dense ground plane."""
    heights, radii = points[..., 2], points[..., :2].norm(dim=2)
    min_height, bottom, max_height = _compute_quantiles(heights, 0, 0.03, 1).split(1, dim=1)
    slab = heights < bottom + 0.03
    yield from (
        min_height,
        max_height,
        bottom - min_height,
        _compute_fraction(slab),
        _compute_fraction(heights > max_height - 0.05),
    )
    yield _compute_quantiles(radii * slab, 1) - _compute_quantiles(radii * ~slab, 1)
    yield _compute_quantiles(radii, 0.25, 0.5, 0.75, 1)


def _compute_symmetry_features(points: Tensor) -> Iterator[Tensor]:
    """Yield principal extents, tilt and reflection symmetry, which cropping changes."""
    centered = points - points.mean(1, keepdim=True)
    covariance = centered.mT @ centered / points.shape[1]
    yield torch.linalg.eigvalsh(covariance).clamp_min(0).sqrt()
    yield covariance[:, 2, :2].norm(dim=1, keepdim=True).sqrt()
    yaw = torch.atan2(2 * covariance[:, 0, 1], covariance[:, 0, 0] - covariance[:, 1, 1]) / 2
    aligned = rotate(centered, 2, -yaw)
    reflections = torch.tensor([[-1.0, 1, 1], [1, -1, 1]])
    distances = torch.stack(
        [ops.chamfer_distance(aligned, aligned * reflection) for reflection in reflections], 1
    )
    yield (distances.sort().values + 1e-5).log()


def compute_descriptors(points: Tensor) -> Tensor:
    """Compute the descriptors that the simulator is fitted on.

    Args:
        points: Farthest point samples in the unit ball, shape `[B, N, 3]` with N >= 7.

    Returns:
        Descriptors, shape `[B, F]`.
    """
    extractors = (
        _compute_surface_features,
        _compute_visibility_features,
        _compute_ground_features,
        _compute_symmetry_features,
    )
    return torch.cat([values for extractor in extractors for values in extractor(points)], 1)
