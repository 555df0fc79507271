"""Normalization and farthest point sampling. Each result depends only on its input cloud."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pcda import ops
from pcda.errors import require
from pcda.geometry.axes import TO_Z_UP, Axis
from pcda.preprocessing.outliers import compute_inlier_mask

PreprocessingMode = Literal["robust", "crop", "paper"]
MAX_FPS_CANDIDATES = 65536  # larger clouds are randomly subsampled before farthest point sampling
CENTER_SAMPLE_SIZE = 256  # the mean of this many sampled points is a density-invariant center


class Frame(NamedTuple):
    """The similarity transform from a file's coordinates to z-up coordinates in the unit ball.

    Attributes:
        center: The point that maps to the origin, shape `[3]`, in the file's coordinates.
        radius: The length that maps to 1, in the file's unit.
        up: The file's up axis.
    """

    center: NDArray[np.float64]
    radius: float
    up: Axis

    def apply(self, points: NDArray[np.float64]) -> NDArray[np.float32]:
        """Transform `points` `[n, 3]` from the file's coordinates to normalized ones."""
        return ((points - self.center) @ (TO_Z_UP[self.up] / self.radius)).astype(np.float32)


class NormalizedCloud(NamedTuple):
    """Points in the unit ball, with their relation to the input array.

    Attributes:
        points: Normalized coordinates, shape `[n, 3]`.
        indices: The index of each point in the input array, shape `[n]`.
        frame: The transform from the input's coordinates to `points`.
        valid_count: The number of input rows that hold a measurement.
        outlier_count: The number of valid rows that were removed as outliers.
    """

    points: NDArray[np.float32]
    indices: NDArray[np.int64]
    frame: Frame
    valid_count: int
    outlier_count: int


def find_valid_indices(points: NDArray[np.float64]) -> NDArray[np.int64]:
    """Find the rows that hold a measurement.

    Depth cameras mark a pixel without a return by NaN, or by repeated rows of zeros.

    Args:
        points: Raw coordinates, shape `[n, 3]`.

    Returns:
        The indices of the valid rows, in increasing order.

    Raises:
        PcdaError: If no row is valid.
    """
    norms = np.abs(points.T).sum(0)
    is_valid, at_origin = np.isfinite(norms), norms == 0
    if np.count_nonzero(at_origin) > 1:
        is_valid &= ~at_origin
    require(is_valid.any(), f"All {len(points):,} rows are NaN, infinite or zero.")
    return is_valid.nonzero()[0]


def _select_candidates(size: int, max_count: int) -> NDArray[np.int64] | slice:
    """Return an index for all `size` points, or for a seeded sample of `max_count`."""
    if size <= max_count:
        return slice(None)
    return np.random.default_rng(0).choice(size, max_count, replace=False)


@np.errstate(all="ignore")
def normalize_cloud(
    points: NDArray[np.float64], up: Axis, mode: PreprocessingMode = "paper", count: int = 0
) -> NormalizedCloud:
    """Rotate the up axis to z, center on the mean, and scale to the unit ball.

    Args:
        points: Raw coordinates, shape `[n, 3]`. Invalid rows are dropped.
        up: The up axis of `points`.
        mode: With "robust", outliers are removed first. With "crop", so is the background behind
            the silhouette of a depth crop.
        count: The number of points that will be sampled from the result.

    Returns:
        At most `max(MAX_FPS_CANDIDATES, count)` normalized points.

    Raises:
        PcdaError: If the valid points do not span a plane.
    """
    coordinates = np.array(points.T, np.float64, order="C")  # [3, n] is faster than [n, 3]
    indices = valid_indices = find_valid_indices(coordinates.T)
    max_count, outlier_count = max(MAX_FPS_CANDIDATES, count), 0
    if mode != "paper":
        indices = candidates = valid_indices[_select_candidates(len(valid_indices), max_count)]
        if mode == "crop":
            from pcda.preprocessing.background import compute_background_mask  # SciPy loads slowly

            indices = np.sort(indices)  # The mask depends on the order, which ONNX must reproduce.
            indices = indices[~compute_background_mask(coordinates.take(indices, 1).T)]
        indices = indices[compute_inlier_mask(coordinates.take(indices, 1))]
        outlier_count = len(candidates) - len(indices)
    if len(indices) < len(points):
        coordinates = coordinates.take(indices, 1)
    origin = coordinates[:, :1].copy()
    coordinates -= origin  # keeps the mean precise for large georeferenced coordinates
    mean = coordinates.sum(1, keepdims=True) / len(indices)
    coordinates -= mean
    frame = Frame((origin + mean)[:, 0], _compute_radius(coordinates), up)
    selected = _select_candidates(len(indices), max_count)
    rotated = (TO_Z_UP[up] / frame.radius).T @ coordinates[:, selected]
    return NormalizedCloud(
        rotated.astype(np.float32).T, indices[selected], frame, len(valid_indices), outlier_count
    )


def _compute_radius(coordinates: NDArray[np.float64]) -> float:
    """Return the maximum norm of centered `coordinates` `[3, n]`, which must span a plane."""
    squared_norms = np.einsum("ij,ij->j", coordinates, coordinates)
    farthest, radius = coordinates[:, squared_norms.argmax()], math.sqrt(squared_norms.max())
    require(math.isfinite(radius), "The coordinates are too large: the radius overflows.")
    require(radius > 0, "The cloud has radius 0: all its points are the same.")
    squared_line_distances = squared_norms - np.square(farthest / radius @ coordinates)
    require(
        squared_line_distances.max() > 1e-11 * radius**2,
        "The points are collinear (on one line), but must span at least a plane.",
    )
    return radius


def sample_clouds(
    clouds: Sequence[NormalizedCloud], count: int, mode: PreprocessingMode
) -> list[NormalizedCloud]:
    """Apply farthest point sampling to normalized clouds.

    Args:
        clouds: Results of `normalize_cloud`.
        count: The number of points to sample. A smaller cloud is padded by repetition.
        mode: Unless it is "paper", each cloud is centered and scaled again, by a sample's mean.

    Returns:
        For each cloud, `count` points in sampling order.
    """
    is_robust = mode != "paper"
    sample_count = max(count, CENTER_SAMPLE_SIZE) if is_robust else count
    samples = []
    orders = compute_fps_indices([cloud.points for cloud in clouds], sample_count)
    for cloud, order in zip(clouds, orders, strict=True):
        if is_robust:
            cloud = _recenter_cloud(cloud, order[: min(CENTER_SAMPLE_SIZE, len(cloud.points))])
        selected = order[:count]
        samples.append(
            cloud._replace(points=cloud.points[selected], indices=cloud.indices[selected])
        )
    return samples


def _recenter_cloud(cloud: NormalizedCloud, sample: NDArray[np.int64]) -> NormalizedCloud:
    shift, (center, radius, up) = cloud.points[sample].mean(0), cloud.frame
    coordinates = cloud.points.T - shift[:, None]
    scale = math.sqrt(np.square(coordinates).sum(0).max())
    frame = Frame(center + radius * (TO_Z_UP[up] @ shift), radius * scale, up)
    return cloud._replace(points=(coordinates / scale).T, frame=frame)


def compute_fps_indices(clouds: Sequence[NDArray[np.float32]], count: int) -> NDArray[np.int64]:
    """Compute farthest point sampling orders that start at the point of maximum norm.

    Args:
        clouds: B arrays of shape `[n, 3]`, where n may vary.
        count: The number of indices per cloud. Those of a smaller cloud are repeated.

    Returns:
        Point indices, shape `[B, count]`.
    """
    orders, groups = np.empty((len(clouds), count), np.int64), defaultdict(list)
    for index, cloud in enumerate(clouds):
        groups[len(cloud).bit_length()].append(index)
    for members in groups.values():  # similar sizes, padded with duplicates that are sampled last
        coordinates = np.empty((len(members), 3, max(len(clouds[i]) for i in members)), np.float32)
        for padded, cloud in zip(coordinates, (clouds[i] for i in members), strict=True):
            padded[:, : len(cloud)], padded[:, len(cloud) :] = cloud.T, cloud[0, :, None]
        farthest = torch.from_numpy(np.square(coordinates).sum(1).argmax(1))
        group_orders = ops.farthest_point_sample(
            torch.from_numpy(coordinates).mT, min(count, coordinates.shape[2]), farthest
        )
        sizes = np.array([[len(clouds[i])] for i in members])
        orders[members] = np.take_along_axis(group_orders.numpy(), np.arange(count) % sizes, 1)
    return orders
