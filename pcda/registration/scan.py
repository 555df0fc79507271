"""Prepares a crop for registration: its foreground, its noise, and its view from a sensor."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pcda.errors import require
from pcda.registration.jit import Array
from pcda.registration.poses import build_poses, build_view_rotations, transform_points
from pcda.registration.surfels import estimate_spacing, fit_planes
from pcda.registration.verification import DepthImage, build_depth_image

MIN_POINT_COUNT = 16
MAX_POINT_COUNT = 1024
NEIGHBOR_COUNT = 10
PROBE_COUNT = 128  # the number of points at which local statistics are measured
MAX_EDGE_LENGTH = 2.5  # within a connected component, in units of the point spacing
MIN_COMPONENT_FRACTION = 0.15
INTERIOR_FRACTION = 0.6  # of the points, by their distance from the silhouette
TRAIL_MARGIN = 0.5  # behind the interior points, in units of the scan's radius


@dataclass(frozen=True, eq=False)
class Scan:
    """A crop in its original frame. Create one with `prepare_scan`.

    Attributes:
        points: All input points, shape `[N, 3]`.
        foreground: A random sample of the object's points, shape `[F, 3]`.
        background: The remaining points of that sample, shape `[B, 3]`.
        centroid: The mean of `foreground`, shape `[3]`.
        radius: The mean distance of `foreground` from `centroid`.
        spacing: The distance between adjacent sampled points.
        noise: The standard deviation of the points about local planes.
    """

    points: Array
    foreground: Array
    background: Array
    centroid: Array
    radius: float
    spacing: float
    noise: float


@dataclass(frozen=True, eq=False)
class ScanView:
    """A scan in the frame of a camera that is at the sensor and looks at the scan's centroid.

    Attributes:
        scan_to_camera: The transform into that frame, shape `[4, 4]`.
        points: The foreground, without background that is connected to it, shape `[F, 3]`.
        image: The depth image of the foreground and the background.
    """

    scan_to_camera: Array
    points: Array
    image: DepthImage


def find_valid_points(points: Array) -> Array:
    """Return a mask `[N]` without NaN, infinity and the origin, which denote missing returns."""
    return np.logical_and(np.isfinite(points).all(1), points.any(1))


def _find_foreground(points: Array, neighbors: Array, is_edge: Array) -> Array:
    """Select the large connected components, and the small ones within their bounding sphere."""
    row_starts = np.concatenate([[0], is_edge.sum(1).cumsum()])
    graph = sparse.csr_array(
        (np.ones(row_starts[-1]), neighbors[is_edge], row_starts), shape=(len(points),) * 2
    )
    _, components = connected_components(graph, directed=False)
    sizes = np.bincount(components)
    is_core = sizes[components] >= min(MIN_COMPONENT_FRACTION * len(points), sizes.max() / 2)
    distances = np.linalg.norm(points - points[is_core].mean(0), axis=1)
    return distances <= distances[is_core].max()


def prepare_scan(points: Array) -> Scan | None:
    """Sample a crop, separate the background that trails behind it, and measure its noise.

    Args:
        points: The crop in any frame, shape `[N, 3]`.

    Returns:
        The scan, or `None` if it has fewer than `MIN_POINT_COUNT` distinct valid points.
    """
    points = np.asarray(points, np.float64)
    require(
        points.ndim == 2 and points.shape[1] == 3,
        f"points must have shape (N, 3), not {points.shape}.",
    )
    generator = np.random.default_rng(0)
    sample = points[find_valid_points(points)]
    sample = sample[generator.choice(len(sample), min(len(sample), 4 * MAX_POINT_COUNT), False)]
    _, distinct_indices = np.unique(np.ascontiguousarray(sample).view("V24"), return_index=True)
    sample = sample[np.sort(distinct_indices)[:MAX_POINT_COUNT]]
    if len(sample) < MIN_POINT_COUNT:
        return None
    distances, neighbors = KDTree(sample).query(sample, NEIGHBOR_COUNT + 1)
    spacing = estimate_spacing(distances[:, -1], NEIGHBOR_COUNT)
    is_foreground = _find_foreground(sample, neighbors, distances < MAX_EDGE_LENGTH * spacing)
    if is_foreground.sum() < MIN_POINT_COUNT:
        return None
    foreground = sample[is_foreground]
    centroid = foreground.mean(0)
    radius = float(np.linalg.norm(foreground - centroid, axis=1).mean())
    _, residuals = fit_planes(sample[neighbors[is_foreground][:PROBE_COUNT]])
    noise = float(np.median(residuals))
    return Scan(points, foreground, sample[~is_foreground], centroid, radius, spacing, noise)


def _find_trail(points: Array, image: DepthImage, radius: float) -> Array:
    """Select the points near the silhouette that are far behind the interior points.

    A detector's mask is a few pixels too wide, so it includes a strip of the supporting surface.
    """
    fx, fy, cx, cy = image.intrinsics
    columns, rows = np.rint(points[:, :2] / points[:, 2:] * [fx, fy] + [cx, cy]).astype(int).T
    distances = ndimage.distance_transform_edt(image.indices >= 0)[rows, columns]
    is_interior = distances >= np.quantile(distances, 1 - INTERIOR_FRACTION)
    return ~is_interior & (
        points[:, 2] > np.quantile(points[is_interior, 2], 0.95) + TRAIL_MARGIN * radius
    )


def build_scan_view(scan: Scan, viewpoint: Array) -> ScanView:
    """Return `scan` as a sensor at `viewpoint`, shape `[3]`, sees it."""
    distance = np.linalg.norm(scan.centroid - viewpoint)
    require(
        scan.radius < distance < np.inf,
        f"viewpoint must be finite and outside the object, not {viewpoint.tolist()}.",
    )
    rotation = build_view_rotations((scan.centroid - viewpoint) / distance)
    scan_to_camera = build_poses(rotation, -rotation @ viewpoint)
    foreground = transform_points(scan_to_camera, scan.foreground)
    background = transform_points(scan_to_camera, scan.background)
    foreground, background = (p[p[:, 2] > 0.01 * distance] for p in (foreground, background))
    points = np.concatenate([foreground, background])
    rays = points[:, :2] / points[:, 2:]
    distances, _ = KDTree(rays, balanced_tree=False).query(rays[:PROBE_COUNT], [NEIGHBOR_COUNT + 1])
    angular_spacing = max(estimate_spacing(distances, NEIGHBOR_COUNT), scan.spacing / distance / 4)
    # The image covers nearby background too, which may be a disconnected piece of the object.
    limit = 2 * np.abs(rays[: len(foreground)]).max()
    bounds = np.stack([rays.min(0), rays.max(0)]).clip(-limit, limit)
    image = build_depth_image(points, bounds, angular_spacing)
    return ScanView(scan_to_camera, foreground[~_find_trail(foreground, image, scan.radius)], image)
