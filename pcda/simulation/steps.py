"""The stages of a simulation: level sampling, corruption, subsampling and resampling."""

import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor

from pcda import ops
from pcda.clouds import (
    Clouds,
    keep_points,
    map_entries,
    take_clouds,
    take_first_points,
    take_points,
)
from pcda.transforms.base import Degradation, compute_changes
from pcda.transforms.cropping import keep_smallest_values
from pcda.transforms.geometry import normalize_to_unit_ball
from pcda.transforms.sampling import sample_farthest_points

# The first level skips a corruption, and each other covers a third of the severities from 0 to 1.
SEVERITY_LEVELS = ("none", "weak", "medium", "strong")
NEIGHBOR_COUNT = 4  # candidates for the interpolation of a new point
PADDING_OFFSET = 100.0  # excludes padding from the neighbor search


def sample_levels(probabilities: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
    """Sample `[count]` severity level indices for each corruption from its `probabilities`."""
    return {
        name: weights.multinomial(count, replacement=True)
        for name, weights in probabilities.items()
    }


def apply_corruptions(
    clouds: Clouds, corruptions: Mapping[str, Degradation], levels: Mapping[str, Tensor]
) -> Clouds:
    """Apply corruptions in order, each at a uniform random severity within its level.

    Args:
        clouds: A batch of B clouds of N points, with `counts`. It is not modified.
        corruptions: The corruptions by name.
        levels: The level indices of each corruption, shape `[B]`.

    Returns:
        A batch with all N points, and the mask `kept` `[B, N]` of those that were not removed.
    """
    clouds = map_entries(torch.clone, clouds)
    positions = torch.arange(clouds["points"].shape[1])
    clouds["kept"] = positions < clouds["counts"][:, None]
    clouds["azimuth"] = torch.rand(len(clouds["points"])) * 2 * math.pi
    clouds["elevation"] = torch.zeros_like(clouds["azimuth"])
    for name, level in levels.items():
        indices = level.nonzero()[:, 0]
        if not len(indices):
            continue
        severity = (level[indices, None] - torch.rand(len(indices), 1)) / (len(SEVERITY_LEVELS) - 1)
        changes = compute_changes(corruptions[name], take_clouds(clouds, indices), severity)
        for key, value in changes.items():
            cast(dict[str, Tensor], clouds)[key].index_copy_(0, indices, value)
    del clouds["azimuth"], clouds["elevation"]
    return clouds


def subsample_mask(clouds: Clouds, max_counts: Tensor) -> Clouds:
    """Restrict the mask `kept` to at most `max_counts` `[B, 1]` random points per cloud."""
    kept = clouds["kept"]
    return {**clouds, "kept": keep_smallest_values(torch.rand(kept.shape), kept, max_counts)}


def resample_clouds(clouds: Clouds, num_points: int, distinct_counts: Tensor | int) -> Clouds:
    """Sample the points in the mask `kept` by farthest point sampling, and normalize them.

    Args:
        clouds: A batch of B clouds, with `kept`.
        num_points: The number of points in each output cloud.
        distinct_counts: The count, shape `[B, 1]`, up to which a cloud with too few points is
            filled by interpolation. Beyond it, points are repeated.

    Returns:
        B clouds of `num_points` points in the unit ball, without `kept`.
    """
    clouds = clouds.copy()
    kept = clouds.pop("kept")
    counts = kept.sum(1)
    clouds = take_first_points(keep_points(clouds, kept), max(num_points, int(counts.max())))
    positions = torch.arange(num_points)
    clouds = take_points(
        sample_farthest_points(clouds, num_points), positions % counts[:, None].clamp_min(1)
    )
    is_new = (positions >= counts[:, None]) & (positions < distinct_counts)
    is_short = is_new.any(1)
    if is_short.any():
        clouds["points"][is_short] = _interpolate_points(
            clouds["points"][is_short], counts[is_short], is_new[is_short]
        )
    clouds["counts"] = counts.clamp_max(num_points) + is_new.sum(1)
    return normalize_to_unit_ball(clouds)


def _interpolate_points(points: Tensor, counts: Tensor, is_new: Tensor) -> Tensor:
    """Move the padding in `is_new` toward a random neighbor among the first `counts` points."""
    is_padding = torch.arange(points.shape[1]) >= counts[:, None]
    search_points = points + is_padding[..., None] * PADDING_OFFSET
    graph = ops.knn(points, search_points, min(NEIGHBOR_COUNT + 1, points.shape[1]))
    edges = ops.gather(search_points, graph) - points[:, :, None]
    lengths = edges.norm(dim=3)
    is_valid = (lengths > 0) & (lengths < PADDING_OFFSET / 2)
    choices = (torch.rand_like(lengths) * is_valid).argmax(2, keepdim=True)
    neighbors = ops.gather(points, graph.gather(2, choices)[..., 0])
    weights = torch.empty_like(points[..., :1]).uniform_(0.2, 0.5)
    return points.lerp(neighbors, weights * is_new[..., None])
