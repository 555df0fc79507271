"""Finds the position of the sensor that recorded a scan, when the scan's frame is unknown."""

import numpy as np
from scipy.spatial import KDTree

from pcda.registration.jit import Array
from pcda.registration.poses import build_view_rotations, sample_directions
from pcda.registration.scan import Scan

HEMISPHERE_ROTATIONS = build_view_rotations(sample_directions(128)[:64])
MIN_SENSOR_DISTANCE = 3  # in units of the scan's radius, as is the next
ESTIMATED_SENSOR_DISTANCE = 30
MAX_OVERLAP = 0.12
OVERLAP_GAP = 3  # in units of the point spacing


def is_origin_outside(scan: Scan) -> bool:
    """Return whether the origin is far enough from the object to be a sensor's position."""
    return bool(np.linalg.norm(scan.centroid) > MIN_SENSOR_DISTANCE * scan.radius)


def is_near_optical_axis(scan: Scan) -> bool:
    """Return whether the object is within 45 degrees of +z, as it is in a camera's frame."""
    return bool(scan.centroid[2] > np.linalg.norm(scan.centroid[:2]))


def is_in_camera_frame(scan: Scan) -> bool:
    """Return whether the points are on the pixel grid of a pinhole camera at the origin.

    A positive result proves that the origin is the sensor. A negative one proves nothing, because
    undistortion and voxel filters remove the grid.
    """
    points = scan.foreground
    if not is_origin_outside(scan) or not points[:, 2].all():
        return False
    # A plane of constant z has repeated coordinates in any frame whose axes match its grid.
    if np.ptp(points[:, 2]) == 0:
        return False
    gaps = np.diff(np.sort(points[:, :2] / points[:, 2:], axis=0), axis=0)
    return bool(((gaps <= 1e-3 * gaps.mean(0)).mean(0) > 0.4).all())


def is_origin_plausible(scan: Scan) -> bool:
    """Return whether few points hide other points when the scan is seen from the origin."""
    if not is_origin_outside(scan):
        return False
    ranges = np.linalg.norm(scan.foreground, axis=1)
    rays = scan.foreground / ranges[:, None]
    nearest = KDTree(rays).query(rays, 2)[1][:, 1]
    overlaps = np.abs(ranges - ranges[nearest]) > OVERLAP_GAP * scan.spacing
    return bool(overlaps.mean() < MAX_OVERLAP)


def estimate_viewpoints(scan: Scan) -> Array:
    """Return two opposite viewpoints, shape `[2, 3]`, from which the scan's image is largest.

    From the sensor's direction, no point hides another. The points do not determine the sign.
    """
    offsets = (scan.foreground - scan.centroid) / scan.spacing
    cells = np.floor(HEMISPHERE_ROTATIONS[:, :2] @ offsets.T).astype(np.int64)
    keys = np.sort(cells[:, 0] * 2**20 + cells[:, 1], axis=1)
    areas = np.count_nonzero(np.diff(keys, axis=1), axis=1)
    direction = HEMISPHERE_ROTATIONS[areas.argmax(), 2]
    return scan.centroid + np.outer([-1, 1], direction) * ESTIMATED_SENSOR_DISTANCE * scan.radius
