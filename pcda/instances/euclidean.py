"""Clustering by distance alone."""

import numpy as np

from pcda.errors import require
from pcda.instances.base import Z_AXIS, InstanceSegmenter
from pcda.instances.graph import (
    Array,
    build_edges,
    discard_small_regions,
    estimate_spacing,
    find_neighbors,
    label_components,
    voxelize_points,
)
from pcda.registry import SEGMENTERS

NEIGHBOR_COUNT = 24


@SEGMENTERS.register_module()
class EuclideanSegmenter(InstanceSegmenter):
    """Returns connected components, which suits concave objects that do not touch.

    Args:
        max_gap: The distance in meters within which voxels of half that size are connected. By
            default it is six times the point spacing.
        min_points: The point count below which a component is no object.
    """

    def __init__(self, max_gap: float | None = None, min_points: int = 30) -> None:
        require(max_gap is None or max_gap > 0, f"max_gap must be positive, not {max_gap}.")
        self.max_gap, self.min_points = max_gap, min_points

    def __call__(self, points: Array, up: Array = Z_AXIS, viewpoint: Array | None = None) -> Array:
        """See `InstanceSegmenter`."""
        max_gap = self.max_gap or 6 * estimate_spacing(points)
        centers, voxel_indices = voxelize_points(points, max_gap / 2)
        distances, neighbors = find_neighbors(centers, NEIGHBOR_COUNT, max_gap)
        labels = label_components(len(centers), build_edges(neighbors, np.isfinite(distances)))
        return discard_small_regions(labels[voxel_indices], self.min_points)
