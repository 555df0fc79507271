"""Voxelization on a grid with unit spacing."""

import numpy as np

from pcda.ops.cpu.launch import Array, compile_function


@compile_function
def _compute_voxel_keys(coordinates: Array, max_index: int) -> Array:
    keys = np.zeros(coordinates.shape[1], np.int64)
    for axis_values in coordinates:
        for point in range(len(axis_values)):
            cell = int(np.rint(axis_values[point])) + max_index
            keys[point] = keys[point] * (2 * max_index + 1) + cell
    return keys


@compile_function
def _accumulate_voxels(coordinates: Array, keys: Array, order: Array) -> tuple[Array, Array, Array]:
    voxel_indices, last_voxel = np.empty(len(order), np.int64), 0
    for rank, point in enumerate(order):
        if rank and keys[point] != keys[order[rank - 1]]:
            last_voxel += 1
        voxel_indices[point] = last_voxel
    sums, counts = np.zeros((last_voxel + 1, 3)), np.zeros(last_voxel + 1, np.int64)
    for point, voxel in enumerate(voxel_indices):
        counts[voxel] += 1
        for axis in range(3):
            sums[voxel, axis] += coordinates[axis, point]
    return sums, counts, voxel_indices


def group_by_voxel(coordinates: Array, max_index: int) -> tuple[Array, Array, Array]:
    """Group points by their rounded coordinates.

    Args:
        coordinates: Points in voxel units, shape `[3, n]`.
        max_index: An upper bound on the absolute value of every coordinate.

    Returns:
        The centroids of the occupied voxels, shape `[V, 3]`, their point counts, shape `[V]`, and
        each point's voxel index, shape `[n]`.
    """
    keys = _compute_voxel_keys(coordinates, max_index)
    sums, counts, voxel_indices = _accumulate_voxels(coordinates, keys, keys.argsort())
    return sums / counts[:, None], counts, voxel_indices
