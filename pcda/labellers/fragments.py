"""Classification of crops that are fragments or mergers of objects, as a segmented scene's are."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pcda.clouds import Clouds

# A fragment's length is below this fraction of this quantile of the source's lengths.
FRAGMENT_LENGTH_RATIO, SOURCE_LENGTH_QUANTILE = 0.75, 0.05
VOXEL_SIZE = 0.06  # in median source radii
NEIGHBOR_COUNT, QUERY_COUNT = 16, 48
MIN_DEVIATION = 0.03  # in voxels; it keeps the logarithms finite on exact planes and lines
MIN_LOG_STD = 0.1  # of each descriptor within a class
SHAPE_DEGREES_OF_FREEDOM, EXTENT_DEGREES_OF_FREEDOM = 5, 10
WHOLE_OBJECT_LOG_PRIOR = -3.0  # of each class, relative to a fragment of any class
NETWORK_EXPONENT = 6.0  # A whole object needs a confident prediction.
SATURATION_QUANTILE = 0.95  # of the point counts, from which a cloud is always sampled


def compute_fragment_fraction(source_lengths: Tensor, target_lengths: Tensor) -> float:
    """Return the fraction of the target in which a length is far below that of the source's clouds.

    Args:
        source_lengths: A length of each source cloud, such as its height, shape `[M]`.
        target_lengths: The same length of each target cloud, shape `[N]`.
    """
    max_length = FRAGMENT_LENGTH_RATIO * source_lengths.quantile(SOURCE_LENGTH_QUANTILE)
    return float((target_lengths < max_length).float().mean())


def compute_local_shapes(batches: Iterable[Clouds], object_radius: float) -> Tensor:
    """Describe each cloud's surface at a fixed metric scale, which cropping does not change.

    Args:
        batches: Batches of clouds in farthest point order, with `size` and `counts`.
        object_radius: The median radius of the source clouds in meters, which sets the scale.

    Returns:
        Shape `[N, 2]`: the median log ratios of consecutive principal standard deviations of a
        neighborhood. The first is low on a smooth surface, and the second on a thin rod. Both are
        high in foliage.
    """
    voxel_size = VOXEL_SIZE * object_radius
    shapes = [_compute_local_shape(points / voxel_size) for points in _iterate_clouds(batches)]
    return torch.from_numpy(np.stack(shapes)).float()


def _iterate_clouds(batches: Iterable[Clouds]) -> Iterator[NDArray[np.float32]]:
    """Yield each cloud's points in meters, without padding."""
    for clouds in batches:
        metric_points = (clouds["points"] * clouds["size"][:, None, None]).cpu().numpy()
        for points, count in zip(metric_points, clouds["counts"].tolist(), strict=True):
            yield points[:count]


def _compute_local_shape(points: NDArray[np.float32]) -> NDArray[np.float32]:
    """Map points `[n, 3]`, in voxels, to their descriptor `[2]`."""
    from scipy.spatial import KDTree

    # One point per voxel makes a near object resemble a distant one.
    keys = np.floor(points).astype(np.int64) @ np.array([1, 2**20, 2**40])
    _, indices = np.unique(keys, return_index=True)
    if len(indices) >= NEIGHBOR_COUNT // 2:
        points = points[np.sort(indices)]
    _, graph = KDTree(points).query(points[:QUERY_COUNT], min(NEIGHBOR_COUNT, len(points)))
    centered = points[graph] - points[graph].mean(1, keepdims=True)
    variances = np.linalg.eigvalsh(centered.transpose(0, 2, 1) @ centered / graph.shape[1])
    log_deviations = np.log(np.sqrt(variances.clip(0)) + MIN_DEVIATION)
    return np.median(-np.diff(log_deviations), 0)


def _compute_log_density(samples: Tensor, queries: Tensor, degrees_of_freedom: int) -> Tensor:
    """Fit a multivariate t distribution to `samples`; return its log density up to a constant."""
    if not len(samples):
        return torch.full((len(queries),), -math.inf)
    mean, width = samples.mean(0), samples.shape[1]
    scale = samples.T.cov(correction=0) + MIN_LOG_STD**2 * torch.eye(width)
    squared_distances = ((queries - mean) @ scale.inverse() * (queries - mean)).sum(1)
    exponent = (degrees_of_freedom + width) / 2
    return -scale.logdet() / 2 - exponent * (squared_distances / degrees_of_freedom).log1p()


def _compute_class_densities(
    samples: Tensor, labels: Tensor, queries: Tensor, class_count: int, degrees_of_freedom: int
) -> Tensor:
    """Return the log density `[N, class_count]` of `queries` under each class of `samples`."""
    densities = [
        _compute_log_density(samples[labels == index], queries, degrees_of_freedom)
        for index in range(class_count)
    ]
    return torch.stack(densities, 1)


def compute_shape_kappa(shapes: Tensor, labels: Tensor) -> float:
    """Return the chance-corrected balanced accuracy of classification by local shape alone.

    Args:
        shapes: The source's result of `compute_local_shapes`, shape `[M, 2]`.
        labels: Class indices, shape `[M]`.
    """
    densities = _compute_class_densities(
        shapes, labels, shapes, int(labels.max()) + 1, SHAPE_DEGREES_OF_FREEDOM
    )
    is_correct = densities.argmax(1) == labels
    recalls = [float(is_correct[labels == index].float().mean()) for index in labels.unique()]
    return (sum(recalls) - 1) / max(len(recalls) - 1, 1)


def sample_by_point_count(counts: Tensor, seed: int) -> Tensor:
    """Select clouds with a probability that is proportional to their point count, up to a limit.

    Most crops of a scene are tiny, but most of its points are in a few large ones.

    Args:
        counts: The point count of each cloud, shape `[N]`.
        seed: The random seed.

    Returns:
        A boolean mask, shape `[N]`.
    """
    thresholds = torch.rand(len(counts), generator=torch.Generator().manual_seed(seed))
    return counts / counts.float().quantile(SATURATION_QUANTILE) > thresholds


class CropDescriptors(NamedTuple):
    """The log `extents` `[N, 4]` and the local `shapes` `[N, 2]` of N clouds."""

    extents: Tensor
    shapes: Tensor


@dataclass(frozen=True)
class FragmentModel:
    """A generative classifier in which a crop is either a whole object or an arbitrary piece.

    A whole object has the extents of its class, and the network recognizes it. The extents of a
    piece carry no information, and a class yields pieces in proportion to the cube of its size.
    Both have the local shape of their class.

    Args:
        source: The descriptors of the M source clouds.
        labels: Their classes, shape `[M]`.
        target: The descriptors of the N target clouds.
    """

    source: CropDescriptors
    labels: Tensor
    target: CropDescriptors

    def predict_probabilities(self, network_probabilities: Tensor) -> Tensor:
        """Map the network's probabilities on the target `[N, classes]` to the posterior."""
        source, target, class_count = self.source, self.target, network_probabilities.shape[1]
        whole = _compute_class_densities(
            source.extents, self.labels, target.extents, class_count, EXTENT_DEGREES_OF_FREEDOM
        )
        whole += WHOLE_OBJECT_LOG_PRIOR + NETWORK_EXPONENT * network_probabilities.log()
        background = _compute_log_density(target.extents, target.extents, EXTENT_DEGREES_OF_FREEDOM)
        piece = background[:, None] + self._compute_piece_log_prior(class_count)
        shape = _compute_class_densities(
            source.shapes, self.labels, target.shapes, class_count, SHAPE_DEGREES_OF_FREEDOM
        )
        return (shape + whole.logaddexp(piece)).softmax(1)

    def _compute_piece_log_prior(self, class_count: int) -> Tensor:
        log_sizes = self.source.extents[:, 1:3].mean(1)  # along z and the longest horizontal axis
        means = [log_sizes[self.labels == index].mean() for index in range(class_count)]
        return (3 * torch.stack(means)).nan_to_num(-math.inf).log_softmax(0)
