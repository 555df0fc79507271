"""Removal of outlier points and small disconnected clusters.

The cloud is voxelized, which makes the result independent of density. Adjacent voxels form
connected components, which a minimum spanning tree joins. A large component is an inlier. A small
one is an inlier if the tree path from an inlier has no wide gap, which preserves thin structures.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcda.ops.cpu.spanning import build_spanning_tree
from pcda.ops.cpu.voxels import group_by_voxel

Array = NDArray[Any]
VOXELS_PER_RADIUS = 8  # the radius is the 75th percentile of the distances from the median
SPARSE_VOXEL_FACTOR = 4  # the minimum voxel size is this many radii over sqrt(point count)
MAX_ADJACENT_DISTANCE = 1.5  # between the centroids of connected voxels, in voxel widths
MIN_LARGE_FRACTION = 0.1  # a component with more of both the voxels and the points is an inlier
# The maximum gap to a small component, in object radii, grows as the square root of its fraction
# of the points, within these bounds.
GAP_PER_SQRT_FRACTION, MIN_GAP_RATIO, MAX_GAP_RATIO = 14.0, 0.15, 0.8
# A component with this fraction of the points also tolerates gaps of this ratio to its distance.
MIN_CHAINED_FRACTION, CHAIN_GAP_RATIO = 0.02, 0.35
MAX_OUTLIER_FRACTION = 0.25  # if more points are disconnected, none of them is removed
# The origin is isolated if the squared distance of its nearest neighbor, divided by that of its
# ORIGIN_NEIGHBOR_COUNT-th neighbor, exceeds ISOLATED_ORIGIN_RATIO.
ORIGIN_NEIGHBOR_COUNT = 24
ISOLATED_ORIGIN_RATIO = 0.3
MAX_VOXEL_INDEX = 2**19  # voxel coordinates are clamped to this magnitude


def compute_inlier_mask(coordinates: Array) -> NDArray[np.bool_]:
    """Find the points that belong to the object.

    Args:
        coordinates: Finite coordinates, shape `[3, n]`.

    Returns:
        A mask of shape `[n]`, which is False for outliers.
    """
    return _compute_connected_mask(coordinates) & ~_compute_isolated_origin_mask(coordinates)


def _compute_isolated_origin_mask(coordinates: Array) -> NDArray[np.bool_]:
    """Mask a row of zeros as a missing value, unless its neighbors show a surface there."""
    squared_norms = np.square(coordinates).sum(0)
    at_origin = squared_norms == 0
    if at_origin.any() and len(squared_norms) > ORIGIN_NEIGHBOR_COUNT:
        nearest, farther = np.partition(squared_norms, [1, ORIGIN_NEIGHBOR_COUNT])[
            [1, ORIGIN_NEIGHBOR_COUNT]
        ]
        if nearest > ISOLATED_ORIGIN_RATIO * farther:
            return at_origin
    return np.zeros_like(at_origin)


def _compute_connected_mask(coordinates: Array) -> NDArray[np.bool_]:
    point_count = coordinates.shape[1]
    median = np.partition(coordinates, point_count // 2, 1)[:, point_count // 2, None]
    centered = coordinates - median
    quartile = 3 * point_count // 4
    core_radius = math.sqrt(np.partition(np.square(centered).sum(0), quartile)[quartile])
    voxel_size = core_radius * max(
        1 / VOXELS_PER_RADIUS, SPARSE_VOXEL_FACTOR / math.sqrt(point_count)
    )
    if not 0 < voxel_size < math.inf:
        return np.ones(point_count, bool)
    scaled = (centered / voxel_size).clip(-MAX_VOXEL_INDEX, MAX_VOXEL_INDEX)
    centroids, counts, voxel_of_point = group_by_voxel(scaled, MAX_VOXEL_INDEX)
    inliers = _compute_inlier_voxel_mask(centroids, counts / point_count)[voxel_of_point]
    return inliers if inliers.mean() >= 1 - MAX_OUTLIER_FRACTION else np.ones(point_count, bool)


class _Component(NamedTuple):
    voxels: Array
    parent: int  # the index of the parent component in the spanning tree
    gap: float  # the length of the edge to the parent
    fraction: float  # of all points
    distance: float  # from the center to the farthest voxel


def _find_components(centroids: Array, fractions: Array, start: int) -> list[_Component]:
    """Return the connected components in spanning tree order from the voxel `start`."""
    order, parents, gaps = build_spanning_tree(centroids, start)
    is_first = gaps > MAX_ADJACENT_DISTANCE
    component_of_voxel = np.empty_like(order)
    component_of_voxel[order] = is_first.cumsum()
    distances, components = np.linalg.norm(centroids, axis=1), []
    for first, end in pairwise([0, *np.flatnonzero(is_first), len(order)]):
        voxels, parent = order[first:end], component_of_voxel[parents[first]]
        fraction, distance = fractions[voxels].sum(), distances[voxels].max()
        components.append(_Component(voxels, parent, gaps[first], fraction, distance))
    return components


def _compute_max_gap(component: _Component, radius: float) -> float:
    gap_ratio = min(
        max(GAP_PER_SQRT_FRACTION * math.sqrt(component.fraction), MIN_GAP_RATIO), MAX_GAP_RATIO
    )
    chain_gap = (
        CHAIN_GAP_RATIO * component.distance if component.fraction >= MIN_CHAINED_FRACTION else 0
    )
    return max(gap_ratio * radius, chain_gap)


def _compute_inlier_voxel_mask(centroids: Array, fractions: Array) -> NDArray[np.bool_]:
    components = _find_components(centroids, fractions, int(fractions.argmax()))
    if len(components) == 1:
        return np.ones(len(centroids), bool)
    largest = max(components, key=lambda component: len(component.voxels))
    if largest is not components[0]:
        components = _find_components(centroids, fractions, int(largest.voxels[0]))
    inliers = {0} | {
        index
        for index, component in enumerate(components)
        if len(component.voxels) > MIN_LARGE_FRACTION * len(centroids)
        and component.fraction > MIN_LARGE_FRACTION
    }
    while _expand_inliers(inliers, components):
        pass
    mask = np.zeros(len(centroids), bool)
    mask[np.concatenate([components[index].voxels for index in inliers])] = True
    return mask


def _expand_inliers(inliers: set[int], components: list[_Component]) -> bool:
    """Add reachable components and their ancestors to `inliers`; return whether it grew."""
    initial_count, radius = len(inliers), max(components[index].distance for index in inliers)
    max_gaps = [0.0] * len(components)  # along the path from an inlier component
    for index, component in enumerate(components):
        if index in inliers:
            continue
        max_gaps[index] = max(
            component.gap, 0 if component.parent in inliers else max_gaps[component.parent]
        )
        if max_gaps[index] <= _compute_max_gap(component, radius):
            radius, ancestor = max(radius, component.distance), index
            while ancestor not in inliers:
                inliers.add(ancestor)
                ancestor = components[ancestor].parent
    return len(inliers) > initial_count
