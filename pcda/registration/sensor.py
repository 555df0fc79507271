"""Measures a sensor's errors from the residuals of posed models."""

import numpy as np
from scipy.spatial import KDTree

from pcda.registration.jit import Array
from pcda.registration.model import SurfaceModel, compute_visibility
from pcda.registration.poses import (
    build_poses,
    build_view_rotations,
    invert_poses,
    transform_points,
)
from pcda.registration.results import Fit

SURFEL_COUNT = 1024
FRONTAL_COSINE = 0.6  # A sensor measures surface that faces it at least this well.
MAD_TO_STD = 1.4826


def measure_sensor_errors(model: SurfaceModel, points: Array, fit: Fit) -> dict[str, float]:
    """Compare a crop with the model that fits it.

    Args:
        model: The model.
        points: The crop, shape `[N, 3]`.
        fit: The model's fit to `points`.

    Returns:
        `noise`, the robust standard deviation of the residuals in model radii; and `occlusion`,
        the fraction of the surface that faces the sensor but has no measurement.
    """
    scan_to_model = invert_poses(fit.pose @ build_poses(np.eye(3), model.center))
    inliers = transform_points(scan_to_model, points[fit.inliers])
    sensor = transform_points(scan_to_model, fit.viewpoint)
    camera_to_model = build_poses(build_view_rotations(-sensor / np.linalg.norm(sensor)).T, sensor)
    cosines = compute_visibility(model.surfels, model.spacing, camera_to_model, SURFEL_COUNT)
    frontal = model.surfels[: len(cosines)][cosines >= FRONTAL_COSINE * cosines.max(), :3]
    tree = KDTree(inliers)
    neighbor_distances, _ = tree.query(inliers[:: len(inliers) // 64 + 1], [5])
    distances, _ = tree.query(frontal)
    max_distance = np.hypot(fit.tolerance, 1.5 * np.median(neighbor_distances))
    return {
        "noise": float(MAD_TO_STD * np.median(np.abs(fit.residuals[fit.inliers])) / model.radius),
        "occlusion": float(np.mean(distances > max_distance)),
    }
