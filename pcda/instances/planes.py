"""Removal of a table, or of a bin's floor and walls."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from pcda.errors import require
from pcda.instances.base import Z_AXIS, Support, SupportRemover, build_leveling_rotation
from pcda.instances.graph import (
    MAD_TO_STD,
    Array,
    build_edges,
    estimate_spacing,
    find_neighbors,
    fit_local_planes,
    label_components,
    sample_rows,
)
from pcda.registry import SUPPORTS

SAMPLE_COUNT = 2500
HYPOTHESIS_COUNT = 48
MAX_PLANE_COUNT = 7
MIN_PLANE_POINTS = 30
PARALLEL_COSINE = np.cos(np.radians(30))
PERPENDICULAR_COSINE = np.cos(np.radians(60))
CAMERA_UP = np.array([0.0, -0.85, -0.53])  # for a camera that looks down by about 30 degrees
RANGE_BIN_COUNT = 4


class Plane(NamedTuple):
    """A plane `normal @ x = offset`, with the sampled points `[M, 3]` that support it."""

    normal: Array
    offset: float
    inliers: Array

    def compute_heights(self, points: Array) -> Array:
        """Return the signed distances `[N]` of `points` `[N, 3]`."""
        return points @ self.normal - self.offset

    def orient_toward(self, point: Array) -> "Plane":
        """Return the same plane, with `point` `[3]` on its positive side."""
        sign = 1 if self.compute_heights(point) >= 0 else -1
        return Plane(sign * self.normal, sign * self.offset, self.inliers)

    def estimate_noise(self) -> float:
        """Return the robust standard deviation of the inliers' distances."""
        return MAD_TO_STD * float(np.median(abs(self.compute_heights(self.inliers))))


def _fit_plane(points: Array) -> Plane:
    center = points.mean(0)
    normal = np.linalg.eigh((points - center).T @ (points - center)).eigenvectors[:, 0]
    return Plane(normal, float(center @ normal), points)


def detect_planes(points: Array, tolerance: float) -> list[Plane]:
    """Detect planes one after another by RANSAC, with one oriented point per hypothesis.

    Args:
        points: A few thousand coordinates, shape `[N, 3]`.
        tolerance: The maximum distance of an inlier.

    Returns:
        Up to `MAX_PLANE_COUNT` planes, approximately in order of decreasing inlier count.
    """
    normals, _ = fit_local_planes(points, find_neighbors(points, 10, np.inf)[1])
    planes: list[Plane] = []
    while len(points) >= MIN_PLANE_POINTS and len(planes) < MAX_PLANE_COUNT:
        seeds = sample_rows(np.arange(len(points)), HYPOTHESIS_COUNT)
        distances = abs(points @ normals[seeds].T - (points[seeds] * normals[seeds]).sum(1))
        votes = (distances < tolerance) & (abs(normals @ normals[seeds].T) > PARALLEL_COSINE)
        is_inlier = votes[:, votes.sum(0).argmax()]
        for _ in range(4):
            if is_inlier.sum() < MIN_PLANE_POINTS:
                return planes
            plane = _fit_plane(points[is_inlier])
            distances = abs(plane.compute_heights(points))
            limit = np.clip(4 * plane.estimate_noise(), tolerance / 20, tolerance)
            is_inlier = (distances < limit) & (abs(normals @ plane.normal) > PARALLEL_COSINE)
        planes.append(plane)
        points, normals = points[distances > limit], normals[distances > limit]
    return planes


def _compute_extent(values: Array) -> float:
    return float(np.ptp(np.quantile(values, [0.02, 0.98])))


@SUPPORTS.register_module()
class PlaneSupport(SupportRemover):
    """Removes a table or a bin's floor, the walls around it, and the room behind it.

    The distance threshold follows the measured noise of the plane, as a function of range.

    Args:
        noise_factor: The distance threshold, in standard deviations of the plane's noise.
        min_inlier_ratio: The fraction of the points below which a plane is no support.
        remove_walls: Whether to remove the walls of a bin, and a wall that spans the support.
    """

    def __init__(
        self, noise_factor: float = 3.5, min_inlier_ratio: float = 0.05, remove_walls: bool = True
    ) -> None:
        require(noise_factor > 0, f"noise_factor must be positive, not {noise_factor}.")
        self.noise_factor = noise_factor
        self.min_inlier_ratio = min_inlier_ratio
        self.remove_walls = remove_walls

    def __call__(
        self, points: Array, up: Array | None = None, viewpoint: Array | None = None
    ) -> Support:
        """See `SupportRemover`."""
        sample = sample_rows(points, SAMPLE_COUNT)
        radius = float(np.median(np.linalg.norm(sample - np.median(sample, 0), axis=1)))
        tolerance = 0.025 * radius
        floor = self._select_floor(detect_planes(sample, tolerance), sample, up, viewpoint)
        if floor is None:
            empty_mask = np.zeros(len(points), bool)
            default_up = Z_AXIS if viewpoint is None else -Z_AXIS
            return Support(empty_mask, empty_mask, default_up if up is None else up)
        heights = floor.compute_heights(points)
        thresholds = self._compute_thresholds(floor, points, viewpoint, tolerance)
        is_support, is_object = abs(heights) <= thresholds, heights > thresholds
        indices = np.flatnonzero(is_object)
        if self.remove_walls and len(indices) >= MIN_PLANE_POINTS:
            candidates = points[indices]
            for wall in _find_walls(sample_rows(candidates, SAMPLE_COUNT), floor, tolerance):
                distances = wall.compute_heights(candidates)
                threshold = max(self.noise_factor * wall.estimate_noise(), tolerance / 4)
                is_support[indices[abs(distances) <= threshold]] = True
                is_object[indices[distances <= threshold]] = False
        is_object[indices] &= _is_above_footprint(points[indices], floor, radius)
        return Support(is_support, ~is_support & ~is_object, floor.normal)

    def _select_floor(
        self, planes: list[Plane], sample: Array, up: Array | None, viewpoint: Array | None
    ) -> Plane | None:
        """Select the largest plausible plane, or a table that stands on it."""
        scored_planes = []
        for plane in planes:
            if up is not None:
                plane = plane.orient_toward(plane.inliers.mean(0) + up)
                weight = float(plane.normal @ up > PARALLEL_COSINE)
            elif viewpoint is not None:
                plane = plane.orient_toward(viewpoint)
                weight = max(float(plane.normal @ CAMERA_UP), 0.3) ** 3
            else:
                plane = plane.orient_toward(sample.mean(0))
                weight = 1 + 0.3 * float(plane.normal[2])  # prefers a floor to a ceiling
            is_large = len(plane.inliers) >= self.min_inlier_ratio * len(sample)
            if weight and is_large and not _is_ceiling(plane, sample, viewpoint):
                scored_planes.append((weight * len(plane.inliers), plane))
        if not scored_planes:
            return None
        floor = max(scored_planes, key=lambda entry: entry[0])[1]
        for _, plane in scored_planes:
            is_raised = floor.compute_heights(plane.inliers.mean(0)) > 0.5
            is_large = len(plane.inliers) > 0.15 * len(sample)
            if is_raised and is_large and abs(plane.normal @ floor.normal) > 0.98:
                table = plane.orient_toward(plane.inliers.mean(0) + floor.normal)
                if not _is_ceiling(table, sample, viewpoint):
                    return table
        return floor

    def _compute_thresholds(
        self, floor: Plane, points: Array, viewpoint: Array | None, tolerance: float
    ) -> Array | float:
        min_noise = tolerance / 40
        if viewpoint is None:
            return self.noise_factor * max(floor.estimate_noise(), min_noise)
        direction = floor.inliers.mean(0) - viewpoint
        order = np.argsort(floor.inliers @ direction)
        bins = np.array_split(floor.inliers[order], RANGE_BIN_COUNT)
        ranges = [inliers.mean(0) @ direction for inliers in bins]
        noise = [max(floor._replace(inliers=rows).estimate_noise(), min_noise) for rows in bins]
        return np.interp(points @ direction, ranges, self.noise_factor * np.array(noise))


def _is_ceiling(plane: Plane, sample: Array, viewpoint: Array | None) -> bool:
    """Return whether the sensor, or else the whole scene, is below an upward-facing plane."""
    if viewpoint is not None:
        return bool(plane.compute_heights(viewpoint) < 0)
    heights, margin = plane.compute_heights(sample), 6 * plane.estimate_noise() + 1e-3
    return bool(np.mean(heights > margin) < 0.005 and np.mean(heights < -margin) > 0.4)


def _find_walls(sample: Array, floor: Plane, tolerance: float) -> list[Plane]:
    """Return the steep planes that bound the points `sample` above the floor, facing inward."""
    walls, is_spanning = [], []
    for plane in detect_planes(sample, tolerance):
        if abs(plane.normal @ floor.normal) > PERPENDICULAR_COSINE:
            continue
        plane = plane.orient_toward(sample.mean(0))
        direction = np.cross(plane.normal, floor.normal)
        length = _compute_extent(plane.inliers @ direction)
        is_bounding = np.mean(plane.compute_heights(sample) > -0.08 * length) > 0.9
        if is_bounding and length > 0.6 * _compute_extent(sample @ direction):
            walls.append(plane)
            is_spanning.append(length > 0.8 * _compute_extent(floor.inliers @ direction))
    if any(first.normal @ second.normal < -0.5 for first in walls for second in walls):
        # The floor or the contents are visible inside a bin, but not inside a closed box.
        points = np.concatenate([sample, floor.inliers])
        is_inside = np.all([wall.compute_heights(points) > 2 * tolerance for wall in walls], 0)
        for wall in walls:
            direction = np.cross(wall.normal, floor.normal)
            positions, wall_positions = points @ direction, wall.inliers @ direction
            is_inside &= (positions > wall_positions.min()) & (positions < wall_positions.max())
        rim_height = min(np.quantile(floor.compute_heights(wall.inliers), 0.9) for wall in walls)
        if (floor.compute_heights(points[is_inside]) < 0.8 * rim_height).sum() >= MIN_PLANE_POINTS:
            return walls
    return [wall for wall, spans in zip(walls, is_spanning, strict=True) if spans]


def _is_above_footprint(points: Array, floor: Plane, radius: float) -> Array:
    """Test whether `points` project into the enlarged convex hull of the floor."""
    basis = build_leveling_rotation(floor.normal)[:, :2]
    distances, neighbors = find_neighbors(floor.inliers, 6, np.inf)
    max_gap = max(6 * estimate_spacing(floor.inliers), 0.3 * radius)
    labels = label_components(len(neighbors), build_edges(neighbors, distances < max_gap))
    sizes = np.bincount(labels)
    outline = floor.inliers[sizes[labels] >= 0.05 * sizes.max()] @ basis
    equations = ConvexHull(outline, qhull_options="QJ").equations
    is_inside = np.ones(len(points), bool)
    for *normal, offset in equations:
        is_inside &= points @ (basis @ normal) + offset < 0.75 * radius
    return is_inside
