"""Separation of objects that touch or stack, at the concave creases between them."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from pcda.errors import require
from pcda.instances.base import Z_AXIS, InstanceSegmenter
from pcda.instances.graph import (
    Array,
    Edges,
    absorb_fragments,
    average_by_group,
    build_edges,
    discard_small_regions,
    dot_rows,
    estimate_spacing,
    find_neighbors,
    fit_local_planes,
    label_components,
    merge_regions,
    oversegment_graph,
    voxelize_points,
)
from pcda.registry import SEGMENTERS

NEIGHBOR_COUNT = 14
NEIGHBOR_RADIUS = 3.0  # in voxels
MAX_VOXEL_COUNT = 40_000
MAX_NOISE = 0.24  # the median residual of the local planes, in voxels
MAX_CONVEXITY = 0.2  # limits how much a convex edge offsets the concave edges of its boundary
STEP_WEIGHT = 0.3
MIN_PART_VOXELS = 30  # a smaller region joins an adjacent one
MIN_OBJECT_VOXELS = 15


@SEGMENTERS.register_module()
class ConvexSegmenter(InstanceSegmenter):
    """Merges surface patches unless their boundary is concave or a step, on average.

    The criterion is that of LCCP (Stein et al., 2014). Averaging it over whole boundaries prevents
    a few noisy edges from joining two objects. An object with deep creases is split.

    Args:
        max_concavity: The mean concavity, in radians between neighboring voxels, above which a
            boundary separates two objects. A larger value gives fewer objects.
        voxel_factor: The minimum voxel size, as a multiple of the point spacing. Voxels grow until
            they exceed the sensor's noise.
    """

    def __init__(self, max_concavity: float = 0.41, voxel_factor: float = 2.3) -> None:
        require(voxel_factor > 0, f"voxel_factor must be positive, not {voxel_factor}.")
        self.max_concavity, self.voxel_factor = max_concavity, voxel_factor

    def __call__(self, points: Array, up: Array = Z_AXIS, viewpoint: Array | None = None) -> Array:
        """See `InstanceSegmenter`."""
        centers, voxel_indices, normals, edges = self._build_surface_graph(points)
        if viewpoint is None:
            normals = _orient_outward(centers, normals, edges, up)
        else:
            normals *= np.sign(dot_rows(viewpoint - centers, normals))[:, None]
        offsets = centers[edges.second] - centers[edges.first]
        lengths = np.sqrt(dot_rows(offsets, offsets))
        # The sine of each end's elevation above the tangent plane at the other end.
        forward = dot_rows(normals[edges.first], offsets) / lengths
        backward = -dot_rows(normals[edges.second], offsets) / lengths
        roughness = abs(forward) + abs(backward) + 0.15 * lengths * len(lengths) / lengths.sum()
        labels = oversegment_graph(len(centers), edges, roughness)
        costs = np.clip(forward + backward, -MAX_CONVEXITY, 1)
        costs += STEP_WEIGHT * abs(forward - backward)
        labels = merge_regions(labels, edges, costs, self.max_concavity)
        labels = absorb_fragments(labels, edges, MIN_PART_VOXELS)
        return discard_small_regions(labels, MIN_OBJECT_VOXELS)[voxel_indices]

    def _build_surface_graph(self, points: Array) -> tuple[Array, Array, Array, Edges]:
        """Return voxel centroids, each point's voxel, unoriented normals and neighbor edges."""
        spacing = estimate_spacing(points)
        voxel_size = spacing * max(self.voxel_factor, np.sqrt(len(points) / MAX_VOXEL_COUNT))
        for _ in range(4):
            centers, voxel_indices = voxelize_points(points, voxel_size)
            radius = NEIGHBOR_RADIUS * voxel_size
            distances, neighbors = find_neighbors(centers, NEIGHBOR_COUNT, radius)
            normals, deviations = fit_local_planes(centers, neighbors)
            if np.median(deviations[voxel_indices, 0]) <= MAX_NOISE * voxel_size:
                break
            voxel_size *= 1.3
        normals = _sharpen_normals(centers, neighbors, normals, deviations, voxel_size)
        return centers, voxel_indices, normals, build_edges(neighbors, np.isfinite(distances))


def _sharpen_normals(
    points: Array, neighbors: Array, normals: Array, deviations: Array, voxel_size: float
) -> Array:
    """Give each point the best-fitting plane among its neighbors', so that creases stay sharp."""
    offsets = dot_rows(points[neighbors].mean(1), normals)
    distances = abs(np.einsum("nkd,nd->nk", normals[neighbors], points) - offsets[neighbors])
    is_degenerate = deviations[:, 1] < 0.5 * voxel_size
    costs = distances + (2 * deviations[:, 0] + is_degenerate)[neighbors]
    return normals[neighbors[np.arange(len(points)), costs.argmin(1)]]


def _orient_outward(points: Array, normals: Array, edges: Edges, up: Array) -> Array:
    """Orient normals consistently along a minimum spanning tree (Hoppe et al., 1992)."""
    count = len(points)
    costs = 1.001 - abs(dot_rows(normals[edges.first], normals[edges.second]))
    first, second = minimum_spanning_tree(coo_array((costs, edges), shape=(count, count))).nonzero()
    # Node i + count is node i with its normal flipped. Each tree becomes two components.
    shifts = count * (dot_rows(normals[first], normals[second]) < 0)
    cover = Edges(np.r_[first, first + count], np.r_[second + shifts, second + count - shifts])
    original, flipped = label_components(2 * count, cover).reshape(2, count)
    normals = np.where((original < flipped)[:, None], normals, -normals)
    trees = np.minimum(original, flipped)
    outward = points - average_by_group(points, trees)[trees]
    outward /= np.linalg.norm(outward, axis=1, keepdims=True) + 1e-12
    votes = np.bincount(trees, dot_rows(normals, outward + up))
    return np.where((votes >= 0)[trees, None], normals, -normals)
