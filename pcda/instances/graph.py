"""Voxel grids, neighbor graphs and region merging, which the instance components share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pcda.ops.cpu.launch import compile_function

Array = NDArray[Any]
SPACING_SAMPLE_COUNT = 2048
MIN_SPACING = 1e-5  # in meters; it keeps voxel sizes positive for duplicated points
MAD_TO_STD = 1.4826  # for a normal distribution


class Edges(NamedTuple):
    """The edges of an undirected graph, as two arrays of node indices of shape `[E]`."""

    first: Array
    second: Array

    def select_subset(self, mask: Array) -> "Edges":
        """Return the edges at which `mask` `[E]` is true."""
        return Edges(self.first[mask], self.second[mask])


def sample_rows(array: Array, count: int) -> Array:
    """Return all rows of `array`, or a reproducible random subset of `count` rows."""
    if len(array) <= count:
        return array
    return array[np.random.default_rng(0).choice(len(array), count, replace=False)]


def estimate_spacing(points: Array) -> float:
    """Estimate the typical distance between adjacent points of a sampled surface.

    Args:
        points: Coordinates, shape `[N, 3]`.

    Returns:
        The side of the surface area per point, which is the pitch of a regular grid.
    """
    sample = sample_rows(points, SPACING_SAMPLE_COUNT)
    rank = min(4, len(sample) - 1)
    if rank < 1:
        return MIN_SPACING
    distances = KDTree(sample).query(sample[::4], [rank + 1])[0]
    area = np.pi * np.median(distances) ** 2 / rank * len(sample) / len(points)
    return max(float(np.sqrt(area)), MIN_SPACING)


def average_by_group(values: Array, groups: Array) -> Array:
    """Average the rows of `values` `[N, C]` by `groups` `[N]`, which are numbered from 0."""
    sums = np.stack([np.bincount(groups, column) for column in values.T], 1)
    return sums / np.bincount(groups).clip(1)[:, None]


def compute_group_range(values: Array, groups: Array) -> tuple[Array, Array]:
    """Return the minimum and the maximum of `values` `[N]` in each of `groups` `[N]`."""
    minimum, maximum = np.full((2, groups.max(initial=-1) + 1), [[np.inf], [-np.inf]])
    np.minimum.at(minimum, groups, values)
    np.maximum.at(maximum, groups, values)
    return minimum, maximum


def compact_labels(labels: Array) -> Array:
    """Renumber non-negative `labels` `[N]` consecutively from 0, in the same order."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def voxelize_points(points: Array, voxel_size: float) -> tuple[Array, Array]:
    """Downsample points to the centroids of the occupied voxels.

    Args:
        points: Coordinates, shape `[N, 3]`.
        voxel_size: The side of a voxel.

    Returns:
        The centroids, shape `[V, 3]`, and each point's voxel index, shape `[N]`.
    """
    keys = np.zeros(len(points), np.int64)
    for column in points.T:
        cells = np.floor(column / voxel_size).astype(np.int64)
        keys = (keys << 21) + cells.clip(1 - 2**20, 2**20 - 1)
    voxel_indices = np.unique(keys, return_inverse=True)[1]
    return average_by_group(points, voxel_indices), voxel_indices


def find_neighbors(points: Array, count: int, radius: float) -> tuple[Array, Array]:
    """Find each point's nearest neighbors within a radius, starting with the point itself.

    Args:
        points: Coordinates, shape `[N, 3]`.
        count: The maximum number of neighbors.
        radius: The maximum distance.

    Returns:
        Distances and indices, both of shape `[N, count]`. A missing neighbor has an infinite
        distance and the index of the point itself.
    """
    tree = KDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)
    distances, indices = tree.query(points, count, distance_upper_bound=radius)
    return distances, np.where(indices < len(points), indices, np.arange(len(points))[:, None])


def build_edges(neighbors: Array, is_linked: Array) -> Edges:
    """List the entries of `neighbors` `[N, K]` at which `is_linked` `[N, K]` is true."""
    rows, columns = np.nonzero(is_linked[:, 1:])
    return Edges(rows, neighbors[rows, columns + 1])


@compile_function
def _label_by_union_find(node_count: int, first: Array, second: Array) -> Array:
    parents = np.arange(node_count)
    for edge in range(len(first)):
        left, right = first[edge], second[edge]
        while parents[left] != left:
            parents[left] = parents[parents[left]]
            left = parents[left]
        while parents[right] != right:
            parents[right] = parents[parents[right]]
            right = parents[right]
        parents[max(left, right)] = min(left, right)
    label_count = 0
    for node in range(node_count):  # a parent precedes its children, so it has its label already
        if parents[node] == node:
            parents[node] = label_count
            label_count += 1
        else:
            parents[node] = parents[parents[node]]
    return parents


def label_components(node_count: int, edges: Edges) -> Array:
    """Return the connected component of each node, shape `[node_count]`, numbered from 0.

    SciPy's `connected_components` gives the same labels, but first builds two sparse matrices.
    """
    first, second = (np.ascontiguousarray(nodes, np.int64) for nodes in edges)
    return _label_by_union_find(node_count, first, second)


@compile_function
def _compute_covariances(points: Array, neighbors: Array) -> Array:
    """Return the entries xx, yy, zz, xy, xz and yz of each neighborhood, shape `[6, N]`."""
    covariances = np.empty((6, len(neighbors)))
    for row in range(len(neighbors)):
        sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
        count = 1
        for column in range(1, neighbors.shape[1]):
            other = neighbors[row, column]
            x = points[other, 0] - points[row, 0]
            y = points[other, 1] - points[row, 1]
            z = points[other, 2] - points[row, 2]
            count += other != row
            sx, sy, sz = sx + x, sy + y, sz + z
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        covariances[0, row] = (xx - sx * sx / count) / count
        covariances[1, row] = (yy - sy * sy / count) / count
        covariances[2, row] = (zz - sz * sz / count) / count
        covariances[3, row] = (xy - sx * sy / count) / count
        covariances[4, row] = (xz - sx * sz / count) / count
        covariances[5, row] = (yz - sy * sz / count) / count
    return covariances


def fit_local_planes(points: Array, neighbors: Array) -> tuple[Array, Array]:
    """Fit a plane to each neighborhood, in closed form (Smith, 1961).

    Args:
        points: Coordinates, shape `[N, 3]`.
        neighbors: The indices from `find_neighbors`, shape `[N, K]`.

    Returns:
        Normals with arbitrary sign, which are unit vectors or zero, shape `[N, 3]`, and the
        standard deviations along the principal axes in increasing order, shape `[N, 3]`.
    """
    xx, yy, zz, xy, xz, yz = _compute_covariances(np.ascontiguousarray(points), neighbors)
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    scale = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-30
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = np.arccos(np.clip(determinant / (2 * scale * scale * scale), -1, 1)) / 3
    smallest, largest = 2 * scale * np.cos(angle + 2 * np.pi / 3), 2 * scale * np.cos(angle)
    xx, yy, zz = xx - smallest, yy - smallest, zz - smallest
    # Every row of the adjugate is parallel to the eigenvector; the longest is the most accurate.
    axx, ayy, azz = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    axy, axz, ayz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    is_x, is_y = (axx >= ayy) & (axx >= azz), ayy >= azz
    normals = np.where(is_x, [axx, axy, axz], np.where(is_y, [axy, ayy, ayz], [axz, ayz, azz]))
    normals /= np.sqrt(np.square(normals).sum(0)) + 1e-300
    variances = np.stack([smallest, -smallest - largest, largest], 1) + mean[:, None]
    return np.ascontiguousarray(normals.T), np.sqrt(variances.clip(0))


def _contract_edges(labels: Array, edges: Edges, *weights: Array) -> tuple[Any, ...]:
    """Return the edges between distinct regions, and the sum of each of `weights` on them."""
    first, second = labels[edges.first], labels[edges.second]
    is_boundary = first != second
    first, second = first[is_boundary], second[is_boundary]
    keys = np.minimum(first, second) << 32 | np.maximum(first, second)
    keys, pairs = np.unique(keys, return_inverse=True)
    sums = [np.bincount(pairs, values[is_boundary], len(keys)) for values in weights]
    return Edges(keys >> 32, keys & 0xFFFFFFFF), *sums


def find_best_neighbors(node_count: int, edges: Edges, costs: Array) -> Array:
    """Return each node's neighbor of lowest cost, or the node itself if it has no edge."""
    sources, targets = np.concatenate(edges), np.concatenate(edges[::-1])
    costs, lowest = np.tile(costs, 2), np.full(node_count, np.inf)
    np.minimum.at(lowest, sources, costs)
    is_lowest, best = costs == lowest[sources], np.full(node_count, node_count)
    np.minimum.at(best, sources[is_lowest], targets[is_lowest])
    return np.where(best < node_count, best, np.arange(node_count))


def merge_regions(labels: Array, edges: Edges, costs: Array, max_cost: float) -> Array:
    """Merge adjacent regions by average linkage.

    Each iteration merges all reciprocal nearest neighbors, which gives the same result as merging
    one pair at a time.

    Args:
        labels: The initial region of each node, shape `[N]`, numbered from 0.
        edges: The graph.
        costs: The cost of each edge, shape `[E]`.
        max_cost: The mean cost of a boundary's edges above which two regions stay separate.

    Returns:
        The region of each node, shape `[N]`, numbered from 0.
    """
    edges, sums, counts = _contract_edges(labels, edges, costs, np.ones(len(costs)))
    nodes = roots = np.arange(labels.max() + 1)
    while (is_mergeable := (means := sums / counts) < max_cost).any():
        best = find_best_neighbors(
            len(nodes), edges.select_subset(is_mergeable), means[is_mergeable]
        )
        parents = np.where(best[best] == nodes, np.minimum(nodes, best), nodes)
        roots = parents[roots]
        edges, sums, counts = _contract_edges(parents, edges, sums, counts)
    return compact_labels(roots[labels])


def absorb_fragments(
    labels: Array, edges: Edges, min_size: float, weights: Array | None = None
) -> Array:
    """Merge each small region into the neighbor with which it has the longest boundary.

    Args:
        labels: The region of each node, shape `[N]`, numbered from 0.
        edges: The graph.
        min_size: The node count below which a region is merged, if it has a neighbor.
        weights: The amount that each node adds to its region's size, shape `[N]`. By default, 1.

    Returns:
        The region of each node, shape `[N]`, numbered from 0.
    """
    edges, counts = _contract_edges(labels, edges, np.ones(len(edges.first)))
    while True:
        sizes = np.bincount(labels, weights)
        best = find_best_neighbors(len(sizes), edges, -counts)
        fragments = np.flatnonzero((sizes < min_size) & (best != np.arange(len(sizes))))
        if not len(fragments):
            return labels
        parents = label_components(len(sizes), Edges(fragments, best[fragments]))
        labels = parents[labels]
        edges, counts = _contract_edges(parents, edges, counts)


def dot_rows(first: Array, second: Array) -> Array:
    """Return the dot products `[N]` of the corresponding rows of two arrays `[N, 3]`."""
    return np.einsum("ij,ij->i", first, second)


def oversegment_graph(node_count: int, edges: Edges, costs: Array) -> Array:
    """Group nodes into small patches, by two steps of Boruvka's algorithm on the edge `costs`."""
    labels, counts = np.arange(node_count), np.ones(len(costs))
    for _ in range(2):
        nodes = np.arange(labels.max() + 1)
        best = find_best_neighbors(len(nodes), edges, costs / counts)
        parents = label_components(len(nodes), Edges(nodes, best))
        labels = parents[labels]
        edges, costs, counts = _contract_edges(parents, edges, costs, counts)
    return labels


def discard_small_regions(labels: Array, min_size: int) -> Array:
    """Replace the `labels` `[N]` of regions with fewer than `min_size` nodes by -1."""
    return np.where(np.bincount(labels)[labels] >= min_size, labels, -1)
