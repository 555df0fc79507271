"""Detection of clouds that contain a scene of many objects instead of one object."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcda.ops.cpu.spanning import build_spanning_tree

Array = NDArray[Any]
MAX_SAMPLED_POINTS = 512
# A gap is an edge of the minimum spanning tree that exceeds both multiples.
GAP_PER_MEDIAN_EDGE, GAP_PER_RADIUS = 4.0, 0.03
MIN_OBJECT_POINTS = 16
MAX_OBJECT_RADIUS = 0.3  # relative to the cloud's radius
MIN_OBJECT_COVERAGE = 0.7  # the fraction of the points that the objects contain together
MIN_SCENE_ASPECT = 2.5  # the longest side of the bounding box, relative to its height
# The ground is a horizontal slab that contains a large fraction of the points, with few below it.
GROUND_THICKNESS, MIN_GROUND_FRACTION, MAX_UNDERGROUND_FRACTION = 0.02, 0.25, 0.05
# Occlusion also splits a single object into such components, but into fewer or sparser ones.
MIN_UPRIGHT_SCENE_OBJECTS, MIN_SCENE_OBJECTS = 6, 8
MIN_SCENE_POINTS = 1500
# If most clouds of a call are disconnected, the required count is lower by CALL_ALLOWANCE.
MIN_CALL_CLOUDS, CALL_ALLOWANCE = 3, 2


def get_min_scene_objects(is_upright: bool) -> int:
    """Return the result of `count_separate_objects` from which a cloud is clearly a scene."""
    return MIN_UPRIGHT_SCENE_OBJECTS if is_upright else MIN_SCENE_OBJECTS


def is_scene(object_count: int, point_count: int, is_upright: bool) -> bool:
    """Return whether one cloud of `point_count` points and `object_count` components is a scene."""
    return point_count >= MIN_SCENE_POINTS and object_count >= get_min_scene_objects(is_upright)


def is_mostly_scenes(object_counts: Sequence[int], is_upright: bool) -> bool:
    """Return whether the `object_counts` of several clouds show that most of them are scenes."""
    min_count = get_min_scene_objects(is_upright) - CALL_ALLOWANCE
    return len(object_counts) >= MIN_CALL_CLOUDS and bool(np.median(object_counts) >= min_count)


def count_separate_objects(points: Array, is_upright: bool) -> int:
    """Count the compact, disconnected objects that a cloud consists of.

    Args:
        points: Distinct coordinates in the unit ball, shape `[N, 3]`, in any order.
        is_upright: Whether z is up. The objects must then be side by side, and may share a ground.

    Returns:
        The object count, or 1 if such objects do not account for most of the points.
    """
    sample = _sample_points(points, 4 * MAX_SAMPLED_POINTS)
    if is_upright:
        extents = np.ptp(np.ascontiguousarray(sample.T), axis=1)
        if extents.max() < MIN_SCENE_ASPECT * extents[2]:
            return 1
        if count := _count_components(_remove_ground(sample)):
            return count
    return _count_components(sample) or 1


def _sample_points(points: Array, count: int) -> Array:
    if len(points) <= count:
        return points
    return points[np.random.default_rng(0).choice(len(points), count, replace=False)]


def _remove_ground(points: Array) -> Array:
    """Return the points above the ground, or no points if there is no ground."""
    heights = np.sort(points[:, 2])
    lowest = heights[: int(MAX_UNDERGROUND_FRACTION * len(heights)) + 1]
    counts = heights.searchsorted(lowest + GROUND_THICKNESS) - np.arange(len(lowest))
    if counts.max() < MIN_GROUND_FRACTION * len(heights):
        return points[:0]
    return points[points[:, 2] > lowest[counts.argmax()] + GROUND_THICKNESS]


def _count_components(points: Array) -> int:
    """Count the compact connected components, or return 0 if they cover too few points."""
    if len(points) < 2 * MIN_OBJECT_POINTS:
        return 0
    points = np.ascontiguousarray(_sample_points(points, MAX_SAMPLED_POINTS), np.float64)
    order, _, edges = build_spanning_tree(points, 0)
    min_gap = max(GAP_PER_MEDIAN_EDGE * np.median(edges), GAP_PER_RADIUS)
    sizes = [
        len(component)
        for component in np.split(points[order], np.flatnonzero(edges > min_gap))
        if len(component) >= MIN_OBJECT_POINTS
        and np.linalg.norm(component - component.mean(0), axis=1).max() < MAX_OBJECT_RADIUS
    ]
    return len(sizes) if sum(sizes) >= MIN_OBJECT_COVERAGE * len(points) else 0
