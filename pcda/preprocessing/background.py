"""Removal of the background that a 2D mask includes behind an object.

A detector's mask is a few pixels too wide, so a depth crop has a strip of background around the
object's silhouette. The strip is far behind the object in 3D, but adjacent to it in the image. A
thin part of the object extends beyond the silhouette, and is therefore kept.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

Array = NDArray[Any]
MIN_POINT_COUNT, SAMPLE_SIZE = 32, 512
SAMPLE_CANDIDATE_COUNT = 4 * SAMPLE_SIZE  # before duplicates are removed
NEIGHBOR_COUNT = 8
MIN_COMPONENT_FRACTION = 0.15  # of the points; larger connected components form the object's core
MAX_BACKGROUND_FRACTION = 0.4  # if more points are selected, none is removed
# These lengths are in units of the point spacing.
MAX_EDGE_LENGTH, STRIP_WIDTH, OVERLAP_GAP = 2.2, 3.0, 3.0
MAX_OVERLAP_FRACTION = 0.12  # of the core's points, in a single view
# These lengths are in units of the core's mean radius.
MIN_SENSOR_DISTANCE, ESTIMATED_SENSOR_DISTANCE = 3.0, 15.0
DEPTH_MARGIN, ESTIMATED_DEPTH_MARGIN = 0.4, 1.2
# An object's side walls also lie behind its silhouette. So unless some point is deeper than
# CERTAIN_DEPTH, which shows that the mask includes background, the margin is SAFE_MARGIN.
CERTAIN_DEPTH, SAFE_MARGIN = 2.5, 1.5
DEPTH_QUANTILE = 0.9
DIRECTION_ITERATION_COUNT = 4
DIRECTION_TOLERANCE = 0.25  # the lateral offset per unit of depth, for an estimated viewpoint


def compute_background_mask(points: Array) -> NDArray[np.bool_]:
    """Find the background behind the silhouette of a single-view crop.

    The sensor is assumed to be at the origin. If the crop is not a single view from there, the
    sensor is assumed to be opposite the crop's disconnected points. A complete model is a single
    view from no direction, so none of its points is selected.

    Args:
        points: Finite coordinates in any frame and unit, shape `[n, 3]`.

    Returns:
        A mask of shape `[n]`, which is True for background.
    """
    no_background = np.zeros(len(points), bool)
    sample = _sample_distinct_points(points)
    if len(sample) < MIN_POINT_COUNT or not np.isfinite(np.square(sample).sum()):
        return no_background
    is_core, spacing = _find_core(sample)
    core = sample[is_core]
    centroid = core.mean(0)
    radius = float(np.linalg.norm(core - centroid, axis=1).mean())
    for viewpoint, is_estimate in _iterate_viewpoints(core, sample[~is_core], radius):
        distance = np.linalg.norm(centroid - viewpoint)
        core_rays, core_depths = _project_to_sphere(core - viewpoint, distance)
        if not _is_single_view(core_rays, core_depths, spacing):
            continue
        margin = ESTIMATED_DEPTH_MARGIN if is_estimate else DEPTH_MARGIN
        rear_depth = np.quantile(core_depths, DEPTH_QUANTILE)
        max_depth = rear_depth + margin * radius
        rays, depths = _project_to_sphere(points - viewpoint, distance)
        mask, tolerance = depths > max_depth, DIRECTION_TOLERANCE if is_estimate else 0.0
        if is_estimate:  # The direction is imprecise, so connected points may not be behind.
            mask[mask] = KDTree(core).query(points[mask])[0] > MAX_EDGE_LENGTH * spacing
        offsets, _ = KDTree(core_rays[core_depths <= max_depth]).query(rays[mask])
        mask[mask] = offsets < STRIP_WIDTH * spacing + tolerance * (depths[mask] - max_depth)
        if not (depths[mask] > rear_depth + CERTAIN_DEPTH * radius).any():
            mask &= depths > rear_depth + SAFE_MARGIN * radius
        return mask if mask.mean() <= MAX_BACKGROUND_FRACTION else no_background
    return no_background


def _sample_distinct_points(points: Array) -> Array:
    """Sample by sorting seeded random keys, which the exported ONNX graph can reproduce."""
    keys = np.random.default_rng(0).integers(2**32, size=len(points), dtype=np.uint32)
    candidates = points[np.argsort(keys, kind="stable")[:SAMPLE_CANDIDATE_COUNT]]
    _, first_indices = np.unique(candidates, axis=0, return_index=True)
    return candidates[np.sort(first_indices)[:SAMPLE_SIZE]]


def _find_core(points: Array) -> tuple[NDArray[np.bool_], float]:
    """Return the mask of the large connected components, and the point spacing."""
    distances, neighbors = KDTree(points).query(points, NEIGHBOR_COUNT + 1)
    spacing = float(np.median(distances[:, -1]) * np.sqrt(np.pi / NEIGHBOR_COUNT))
    rows, columns = np.nonzero(distances < MAX_EDGE_LENGTH * spacing)
    edges = rows, neighbors[rows, columns]
    graph = sparse.coo_array((np.ones(len(rows)), edges), (len(points), len(points)))
    _, components = connected_components(graph, directed=False)
    sizes = np.bincount(components)
    return sizes[components] >= min(MIN_COMPONENT_FRACTION * len(points), sizes.max() / 2), spacing


def _iterate_viewpoints(
    core: Array, disconnected: Array, radius: float
) -> Iterator[tuple[Array, bool]]:
    """Yield possible sensor positions, each with whether it is an estimate."""
    centroid = core.mean(0)
    if np.linalg.norm(centroid) > MIN_SENSOR_DISTANCE * radius:
        yield np.zeros(3), False
    if not len(disconnected):
        return
    # Each iteration moves the image of the disconnected points closer to that of the core.
    anchors = centroid
    for _ in range(DIRECTION_ITERATION_COUNT):
        offsets = disconnected - anchors
        direction = np.linalg.norm(offsets, axis=1) @ offsets
        if not np.linalg.norm(direction) > 0:
            return
        distance = ESTIMATED_SENSOR_DISTANCE * radius
        viewpoint = centroid - direction / np.linalg.norm(direction) * distance
        tree = KDTree(_project_to_sphere(core - viewpoint, 1)[0])
        anchors = core[tree.query(_project_to_sphere(disconnected - viewpoint, 1)[0])[1]]
    yield viewpoint, True


def _project_to_sphere(offsets: Array, radius: Any) -> tuple[Array, Array]:
    """Return the `offsets` `[n, 3]` from the sensor, scaled to `radius`, and their lengths."""
    depths = np.linalg.norm(offsets, axis=1)
    return np.nan_to_num(offsets * (radius / depths[:, None])), depths


def _is_single_view(rays: Array, depths: Array, spacing: float) -> bool:
    """Return whether few points hide another point."""
    nearest = KDTree(rays).query(rays, 2)[1][:, 1]
    is_overlapping = np.abs(depths - depths[nearest]) > OVERLAP_GAP * spacing
    return bool(is_overlapping.mean() < MAX_OVERLAP_FRACTION)
