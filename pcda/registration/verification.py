"""Compares the rendered surface of a posed model with a depth image, free space included."""

import math
from typing import NamedTuple

import numpy as np

from pcda.registration.jit import Array, compile_kernel
from pcda.registration.model import GRAZING_COSINE, SurfaceModel, compute_visibility

# The columns of the result of `verify_poses`.
CONFIRMED, VIOLATED, OCCLUDED, UNMEASURED = range(4)


class DepthImage(NamedTuple):
    """The measurements of a pinhole camera at the origin that looks along +z.

    Attributes:
        points: The measured points, in double precision, shape `[N, 3]`.
        indices: Each pixel's index into `points`, or -1 if it has no measurement, as int64 of
            shape `[height, width]`.
        intrinsics: `fx`, `fy`, `cx` and `cy`, as floats. Pixel centers are at integer coordinates.
    """

    points: Array
    indices: Array
    intrinsics: tuple[float, float, float, float]


@compile_kernel
def _rasterize_points(pixels: Array, width: int, height: int, radius: float) -> Array:
    """Return for each pixel the index of the nearest of `pixels` within `radius`, or -1."""
    indices = np.full((height, width), -1, np.int64)
    min_distances = np.full((height, width), radius**2, np.float32)
    for i in range(len(pixels)):
        x, y = pixels[i, 0], pixels[i, 1]
        for row in range(max(int(y - radius) + 1, 0), min(int(y + radius) + 1, height)):
            for column in range(max(int(x - radius) + 1, 0), min(int(x + radius) + 1, width)):
                distance = (column - x) ** 2 + (row - y) ** 2
                if distance < min_distances[row, column]:
                    min_distances[row, column], indices[row, column] = distance, i
    return indices


def build_depth_image(points: Array, bounds: Array, angular_spacing: float) -> DepthImage:
    """Render an unorganized cloud as a depth image, and fill the gaps between its points.

    Args:
        points: Points in the camera's frame, with positive z, shape `[N, 3]`.
        bounds: The minimum and the maximum of `(x / z, y / z)` to cover, shape `[2, 2]`.
        angular_spacing: The distance between adjacent points in `(x / z, y / z)`.
    """
    fill_radius, max_size = 2.6, 512  # in pixels
    extents = bounds[1] - bounds[0]
    focal_length = float(1 / max(angular_spacing / 2, extents.max() / max_size))
    principal_point = fill_radius + 1 - bounds[0] * focal_length
    width, height = (extents * focal_length + 2 * fill_radius + 3).astype(int).tolist()
    pixels = points[:, :2] / points[:, 2:] * focal_length + principal_point
    indices = _rasterize_points(pixels, width, height, fill_radius)
    cx, cy = principal_point.tolist()
    return DepthImage(points, indices, (focal_length, focal_length, cx, cy))


@compile_kernel
def _accumulate_evidence(
    surfels: Array,
    cosines: Array,
    pose: Array,
    points: Array,
    indices: Array,
    intrinsics: tuple[float, float, float, float],
    tolerance: float,
    areas: Array,
) -> None:
    """Add each visible surfel's image area to the entry of `areas` for its outcome."""
    fx, fy, cx, cy = intrinsics
    for i in range(len(cosines)):
        area = cosines[i] - GRAZING_COSINE
        if area <= 0:
            continue
        a, b, c = surfels[i, 0] - pose[0, 3], surfels[i, 1] - pose[1, 3], surfels[i, 2] - pose[2, 3]
        x = a * pose[0, 0] + b * pose[1, 0] + c * pose[2, 0]
        y = a * pose[0, 1] + b * pose[1, 1] + c * pose[2, 1]
        z = a * pose[0, 2] + b * pose[1, 2] + c * pose[2, 2]
        column, row = math.floor(fx * x / z + cx + 0.5), math.floor(fy * y / z + cy + 0.5)
        is_inside = 0 <= row < indices.shape[0] and 0 <= column < indices.shape[1]
        j = indices[row, column] if is_inside else -1
        if j < 0:
            areas[UNMEASURED] += area
            continue
        dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
        height = 0.0
        for axis in range(3):
            offset = pose[axis, 0] * dx + pose[axis, 1] * dy + pose[axis, 2] * dz
            height += offset * surfels[i, 3 + axis]
        mismatch = min(max(abs(height) / tolerance - 1, 0.0), 1.0)
        areas[CONFIRMED] += area * (1 - mismatch)
        areas[VIOLATED if height < 0 else OCCLUDED] += area * mismatch


def verify_poses(
    model: SurfaceModel,
    image: DepthImage,
    camera_to_model: Array,
    tolerance: float,
    surfel_count: int = 4096,
) -> Array:
    """Render a model in each pose, and compare its visible surface with `image`.

    The image may be a crop or a whole frame: the cost does not depend on its size.

    Args:
        model: The model.
        image: The measurements.
        camera_to_model: Transforms from the camera into the centered model, shape `[H, 4, 4]`.
        tolerance: The distance up to which a measurement confirms the surface. The confirmation
            falls linearly to 0 at twice this distance.
        surfel_count: The number of surfels to render. The time is proportional to it.

    Returns:
        Fractions of the model's visible image area, shape `[H, 4]`, where the measurement is on
        the surface (`CONFIRMED`), behind it, so that the model is in free space (`VIOLATED`), in
        front of it (`OCCLUDED`), or missing (`UNMEASURED`).
    """
    areas = np.zeros((len(camera_to_model), 4))
    areas[:, UNMEASURED] = 1e-9  # A model that is out of view is unmeasured.
    for pose, pose_areas in zip(np.ascontiguousarray(camera_to_model), areas, strict=True):
        cosines = compute_visibility(model.surfels, model.spacing, pose, surfel_count)
        _accumulate_evidence(model.surfels, cosines, pose, *image, float(tolerance), pose_areas)
    return areas / areas.sum(1, keepdims=True)


def compute_fitness(residuals: Array, tolerance: float, areas: Array | None) -> Array:
    """Score poses from 0 to 1.

    Args:
        residuals: The distance of each of the object's points from the model, shape `[H, N]`.
        tolerance: The distance up to which a point is an inlier.
        areas: The result of `verify_poses`. If it is `None`, only the residuals are scored.

    Returns:
        The fitness, shape `[H]`.
    """
    # A smooth inlier count, in which a residual of 0.8 * tolerance counts one half
    ratios = np.minimum(abs(residuals) / float(0.8 * tolerance), 1e6)  # Float32 would overflow.
    inlier_ratios = (1 / (1 + np.square(np.square(ratios)))).mean(1, np.float64)
    if areas is None:
        return inlier_ratios
    # Occlusion and dropout also remove surface, so that is weaker evidence than free space.
    observed_fractions = areas[:, CONFIRMED] + areas[:, VIOLATED]
    return inlier_ratios * (1 - areas[:, VIOLATED]) * np.sqrt(observed_fractions)
