"""The normals, noise and large planes of a whole depth image."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pcda.registration.jit import Array, compile_kernel
from pcda.registration.verification import DepthImage

WINDOW_RADIUS = 2  # in pixels, for normals
MAX_SLOPE = 3.0  # A steeper depth change between two pixels is a discontinuity.
MIN_WINDOW_POINTS = 8
DEPTH_BIN_COUNT = 8
MIN_NOISE = 0.1  # in units of the pixel size
MAX_PLANE_COUNT = 10
PLANE_SAMPLE_COUNT, PLANE_HYPOTHESIS_COUNT = 2000, 48
PLANE_NOISE_FACTOR = 4.0
PLANE_COSINE = math.cos(math.radians(30))
MIN_PLANE_PIXELS = 200


@dataclass(frozen=True, eq=False)
class DepthFrame:
    """A subsampled depth image of N pixels. Create one with `prepare_frame`.

    Attributes:
        image: The pixels that have a normal.
        normals: Unit normals that face the camera, shape `[N, 3]`.
        depths_and_normals: Each point's z and normal in one cache line, as float32 `[N, 4]`.
        noise: The sensor's standard deviation at each point's depth, shape `[N]`.
        plane_lengths: The length of the planar region that contains each point, or 0, shape `[N]`.
        plane_normals: The normal of that region, shape `[N, 3]`.
    """

    image: DepthImage
    normals: Array
    depths_and_normals: Array
    noise: Array
    plane_lengths: Array
    plane_normals: Array


@compile_kernel
def _fit_window_planes(rays: Array, indices: Array, max_step: float, planes: Array) -> None:
    """Fit `1 / z = a * x / z + b * y / z + c` around each pixel.

    `rays` holds `(x / z, y / z, 1 / z)`, and `planes` receives `(a, b, c)` and the RMS residual.
    """
    height, width = indices.shape
    for row in range(height):
        for column in range(width):
            i = indices[row, column]
            if i < 0:
                continue
            n = su = sv = sw = uu = uv = vv = uw = vw = ww = 0.0
            for y in range(max(row - WINDOW_RADIUS, 0), min(row + WINDOW_RADIUS + 1, height)):
                for x in range(
                    max(column - WINDOW_RADIUS, 0), min(column + WINDOW_RADIUS + 1, width)
                ):
                    j = indices[y, x]
                    w = rays[j, 2] - rays[i, 2]
                    if j < 0 or abs(w) > max_step * rays[i, 2] * max(abs(y - row), abs(x - column)):
                        continue
                    u, v = rays[j, 0] - rays[i, 0], rays[j, 1] - rays[i, 1]
                    n, su, sv, sw = n + 1, su + u, sv + v, sw + w
                    uu, uv, vv = uu + u * u, uv + u * v, vv + v * v
                    uw, vw, ww = uw + u * w, vw + v * w, ww + w * w
            uu, uv, vv = uu - su * su / n, uv - su * sv / n, vv - sv * sv / n
            uw, vw, ww = uw - su * sw / n, vw - sv * sw / n, ww - sw * sw / n
            determinant = uu * vv - uv * uv
            if n >= MIN_WINDOW_POINTS and determinant > 0:
                a, b = (uw * vv - vw * uv) / determinant, (vw * uu - uw * uv) / determinant
                c = rays[i, 2] + (sw - a * su - b * sv) / n - a * rays[i, 0] - b * rays[i, 1]
                planes[i, 0], planes[i, 1], planes[i, 2] = a, b, c
                planes[i, 3] = math.sqrt(abs(ww - a * uw - b * vw) / (n - 3))


def _select_pixels(image: DepthImage, is_selected: Array) -> DepthImage:
    """Keep the pixels of the mask `is_selected`, and renumber their points in row-major order."""
    indices = np.full(is_selected.shape, -1, np.int64)
    indices[is_selected] = np.arange(np.count_nonzero(is_selected))
    points = image.points.take(image.indices[is_selected], 0).astype(np.float64)
    return DepthImage(points, indices, image.intrinsics)


def _estimate_noise(depths: Array, residuals: Array) -> Array:
    """Return the median residual as a function of depth, evaluated at `depths`."""
    bins = np.array_split(np.argsort(depths), DEPTH_BIN_COUNT)
    bin_depths = [depths[rows[len(rows) // 2]] for rows in bins]
    return np.interp(depths, bin_depths, [np.median(residuals[rows]) for rows in bins])


def _find_largest_plane(points: Array, normals: Array, limits: Array) -> tuple[Array, float]:
    """Return the normal and the offset of a plane, by RANSAC on points in random order."""
    seeds = slice(PLANE_HYPOTHESIS_COUNT)
    offsets = (points[seeds] * normals[seeds]).sum(1)
    votes = abs(points @ normals[seeds].T - offsets) < 2 * limits[:, None]
    votes &= normals @ normals[seeds].T > PLANE_COSINE
    best = votes.sum(0).argmax()
    normal, offset, is_inlier = normals[best], offsets[best], votes[:, best]
    for _ in range(5):
        if is_inlier.sum() < MIN_WINDOW_POINTS:
            break
        normal = np.linalg.eigh(np.cov(points[is_inlier].T)).eigenvectors[:, 0]
        offset = points[is_inlier].mean(0) @ normal
        normal, offset = (-normal, -offset) if offset > 0 else (normal, offset)
        is_inlier = (abs(points @ normal - offset) < limits) & (normals @ normal > PLANE_COSINE)
    return normal, float(offset)


def _measure_planes(image: DepthImage, normals: Array, noise: Array) -> tuple[Array, Array]:
    """Return `DepthFrame.plane_lengths` and `DepthFrame.plane_normals`."""
    points, limits = image.points, PLANE_NOISE_FACTOR * noise
    lengths, is_measured = np.zeros(len(points)), image.indices >= 0
    plane_normals = np.zeros_like(normals)
    remaining = np.random.default_rng(0).permutation(len(points))
    for _ in range(MAX_PLANE_COUNT):
        if len(remaining) < MIN_PLANE_PIXELS:
            break
        rows = remaining[:PLANE_SAMPLE_COUNT]
        normal, offset = _find_largest_plane(points[rows], normals[rows], limits[rows])
        is_near = abs(points @ normal - offset) < limits
        is_inlier = is_near & (normals @ normal > PLANE_COSINE)
        remaining = remaining[~is_inlier[remaining]]
        regions = ndimage.label(is_inlier[image.indices] & is_measured)[0][is_measured]
        sizes = np.bincount(regions)
        for region in np.flatnonzero(sizes[1:] >= MIN_PLANE_PIXELS) + 1:
            rows = np.flatnonzero(regions == region)
            variance = np.linalg.eigvalsh(np.cov(points[rows[::8]].T))[-1]
            length = math.sqrt(12 * variance)  # of a uniform distribution
            rows = rows[lengths[rows] < length]
            lengths[rows], plane_normals[rows] = length, normal
    return lengths, plane_normals


def prepare_frame(image: DepthImage, stride: int) -> DepthFrame | None:
    """Subsample a depth image, and estimate its normals, noise and planes.

    Args:
        image: The measurements.
        stride: The distance between the rows, and between the columns, to keep.

    Returns:
        The frame, or `None` if it has almost no continuous surface.
    """
    fx, fy, cx, cy = (float(value / stride) for value in image.intrinsics)
    image = DepthImage(image.points, image.indices[::stride, ::stride], (fx, fy, cx, cy))
    image = _select_pixels(image, image.indices >= 0)
    depths = image.points[:, 2]
    rays = np.column_stack([image.points[:, :2], np.ones(len(depths))]) / depths[:, None]
    planes = np.zeros((len(rays), 4))
    _fit_window_planes(rays, image.indices, MAX_SLOPE / min(fx, fy), planes)
    norms = np.linalg.norm(planes[:, :3], axis=1)
    has_normal = norms > 0
    if has_normal.sum() < DEPTH_BIN_COUNT:
        return None
    image = _select_pixels(image, has_normal[image.indices] & (image.indices >= 0))
    planes, depths = planes[has_normal] / norms[has_normal, None], depths[has_normal]
    normals = -planes[:, :3]
    noise = np.maximum(_estimate_noise(depths, planes[:, 3] * depths), MIN_NOISE * depths / fx)
    packed = np.column_stack([depths, normals]).astype(np.float32)
    return DepthFrame(image, normals, packed, noise, *_measure_planes(image, normals, noise))
