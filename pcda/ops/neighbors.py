"""Nearest neighbor search and operators based on it, with memory linear in the point count."""

import torch
from torch import Tensor

from pcda.ops import library


@torch.no_grad()
def knn(queries: Tensor, references: Tensor, k: int) -> Tensor:
    """Find the k nearest neighbors of each query. Distances use at least float32 precision.

    Args:
        queries: Query points, shape `[B, N, C]`.
        references: Candidate neighbors, shape `[B, M, C]`.
        k: The number of neighbors, at most `M`.

    Returns:
        Indices into `references`, shape `[B, N, k]`. They are not sorted by distance.
    """
    if k > references.shape[1]:
        raise ValueError(f"k={k} exceeds the number of reference points, {references.shape[1]}.")
    queries = queries if queries.dtype == torch.float64 else queries.float()
    return library.knn(queries, references.to(queries.dtype), k)


@torch.no_grad()
def farthest_point_sample(points: Tensor, count: int, start: Tensor) -> Tensor:
    """Sample points by repeatedly selecting the one farthest from those already selected.

    Args:
        points: Coordinates, shape `[B, N, 3]`.
        count: The number of points to sample, at most `N`.
        start: The index of each cloud's first sample, shape `[B]`.

    Returns:
        Distinct indices into `points` in selection order, shape `[B, count]`.
    """
    if count > points.shape[1]:
        raise ValueError(f"count={count} exceeds the number of points, {points.shape[1]}.")
    return library.farthest_point_sample(points, count, start)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Compute `values[b, index[b]]` for each cloud `b`.

    Args:
        values: Per-point values, shape `[B, N, *feature_shape]`.
        index: Point indices, shape `[B, ...]`.

    Returns:
        The selected values, shape `[*index.shape, *feature_shape]`.
    """
    feature_shape = values.shape[2:]
    flat_index = index.reshape(index.shape[0], -1, *[1] * len(feature_shape))
    selected = values.gather(1, flat_index.expand(-1, -1, *feature_shape))
    return selected.view(*index.shape, *feature_shape)


def _compute_nearest_squared_distances(queries: Tensor, references: Tensor) -> Tensor:
    return (queries - gather(references, knn(queries, references, 1)[..., 0])).square().sum(2)


def chamfer_distance(first: Tensor, second: Tensor, region: Tensor | None = None) -> Tensor:
    """Compute the symmetric Chamfer distance between two batches of clouds.

    Args:
        first: Coordinates, shape `[B, N, 3]`.
        second: Coordinates, shape `[B, M, 3]`.
        region: An optional mask of the points to include from both clouds, shape `[B, N]`. It
            requires `M == N`.

    Returns:
        The mean squared distance to the nearest point of the other cloud, summed over both
        directions, shape `[B]`.
    """
    if region is not None:  # replace the excluded points with duplicates of an included point
        indices = torch.arange(region.shape[1], device=region.device)
        indices = indices.where(region, region.byte().argmax(1, keepdim=True))
        first, second = gather(first, indices), gather(second, indices)
    first_to_second = _compute_nearest_squared_distances(first, second)
    second_to_first = _compute_nearest_squared_distances(second, first)
    if region is None:
        return first_to_second.mean(1) + second_to_first.mean(1)
    return ((first_to_second + second_to_first) * region).sum(1) / region.sum(1)


def interpolate(values: Tensor, references: Tensor, queries: Tensor) -> Tensor:
    """Interpolate from the three nearest neighbors, weighted by inverse squared distance.

    Args:
        values: The values at the reference points, shape `[B, M, C]`.
        references: The reference points, shape `[B, M, 3]`.
        queries: The points at which to interpolate, shape `[B, N, 3]`.

    Returns:
        The interpolated values, shape `[B, N, C]`.
    """
    index = knn(queries, references, min(3, references.shape[1]))
    offsets = gather(references, index) - queries[:, :, None]
    # Clamp instead of adding an epsilon, which the ONNX optimizer would remove as a zero.
    weights = 1 / offsets.square().sum(3, keepdim=True).clamp_min(1e-10)
    return (gather(values, index) * weights).sum(2) / weights.sum(2)
