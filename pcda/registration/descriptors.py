"""Global descriptors of partial views, which compare a scan with rendered views of a model."""

import math

import numpy as np

from pcda.registration.jit import Array, compile_kernel

LATERAL_BIN_COUNT, DEPTH_BIN_COUNT = 7, 5
DESCRIPTOR_SIZE = LATERAL_BIN_COUNT**2 * DEPTH_BIN_COUNT
BIN_SIZE = 0.55  # in units of the view's mean radius


@compile_kernel
def _accumulate_histograms(points: Array, weights: Array, angles: Array) -> Array:
    """Return a trilinear 3D histogram of `points`, in bin units, for each rotation about z."""
    histograms = np.zeros((len(angles), LATERAL_BIN_COUNT, LATERAL_BIN_COUNT, DEPTH_BIN_COUNT))
    lateral_limit, depth_limit = LATERAL_BIN_COUNT - 1.0001, DEPTH_BIN_COUNT - 1.0001
    for index in range(len(angles)):
        cosine, sine = math.cos(angles[index]), math.sin(angles[index])
        for i in range(len(points)):
            x = cosine * points[i, 0] - sine * points[i, 1] + lateral_limit / 2
            y = sine * points[i, 0] + cosine * points[i, 1] + lateral_limit / 2
            x, y = min(max(x, 0.0), lateral_limit), min(max(y, 0.0), lateral_limit)
            z = min(max(points[i, 2] + depth_limit / 2, 0.0), depth_limit)
            for corner in range(8):
                u, v, w = int(x) + corner // 4, int(y) + corner // 2 % 2, int(z) + corner % 2
                weight = (1 - abs(x - u)) * (1 - abs(y - v)) * (1 - abs(z - w))
                histograms[index, u, v, w] += weights[i] * weight
    return histograms


def describe_view(points: Array, weights: Array, angles: Array) -> tuple[Array, Array, float]:
    """Describe the shape and the size of a view.

    Args:
        points: The visible points in a frame whose +z is the view direction, shape `[N, 3]`.
        weights: The image area of each point, shape `[N]`.
        angles: Rotations about z, in radians, to apply to the points, shape `[A]`.

    Returns:
        Scale-free unit descriptors, shape `[A, DESCRIPTOR_SIZE]`, whose dot product is the
        Bhattacharyya coefficient; the centroid, shape `[3]`; and the mean distance from it.
    """
    weights = weights.astype(np.float64) / weights.sum()
    centroid = weights @ points
    offsets = points - centroid
    radius = max(float(weights @ np.linalg.norm(offsets, axis=1)), 1e-30)
    histograms = _accumulate_histograms(offsets / (radius * BIN_SIZE), weights, angles)
    return np.sqrt(histograms.reshape(len(angles), -1), dtype=np.float32), centroid, radius
