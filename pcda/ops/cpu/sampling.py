"""The Numba kernel for farthest point sampling."""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pcda.ops.cpu.launch import Array, compile_kernel, to_matrix
from pcda.ops.cpu.simd import (
    LANES,
    fill_vector,
    load_vector,
    reduce_max,
    select_lanes,
    store_vector,
)


@compile_kernel
def _sample_points_kernel(
    coordinates: Array, min_distances: Array, lanes: Array, indices: Array
) -> None:
    """Fill `indices[:, 1:]`. The squared `min_distances` are -1 at sampled and padding points."""
    for task in prange(len(indices)):
        cloud = np.int64(task)
        x, y, z = 3 * cloud, 3 * cloud + 1, 3 * cloud + 2
        for step in range(1, indices.shape[1]):
            last = indices[cloud, step - 1]
            min_distances[cloud, last] = -1
            last_x, last_y = coordinates[x, last], coordinates[y, last]
            last_z = coordinates[z, last]
            maximum, max_offset = fill_vector(min_distances, -1), fill_vector(lanes, 0)
            for offset in range(0, min_distances.shape[1], LANES):
                dx = load_vector(coordinates, x, offset) - last_x
                dy = load_vector(coordinates, y, offset) - last_y
                dz = load_vector(coordinates, z, offset) - last_z
                previous = load_vector(min_distances, cloud, offset)
                distance = dx * dx + dy * dy + dz * dz
                min_distance = select_lanes(previous > distance, distance, previous)
                store_vector(min_distances, cloud, offset, min_distance)
                is_greater = min_distance > maximum
                maximum = select_lanes(is_greater, min_distance, maximum)
                max_offset = select_lanes(is_greater, offset, max_offset)
            # Negate the indices, so that the reduction breaks ties toward the lowest index.
            negated = (max_offset + load_vector(lanes, 0, 0)) * -1
            tied = select_lanes(maximum == reduce_max(maximum), negated, fill_vector(lanes, -2e9))
            indices[cloud, step] = -reduce_max(tied)


def farthest_point_sample(points: Tensor, count: int, start: Tensor) -> Tensor:
    """Implement `pcda.ops.farthest_point_sample`, with one task per cloud."""
    batch_size, point_count, _ = points.shape
    coordinates = to_matrix(points.mT)
    padded_count = math.ceil(point_count / LANES) * LANES
    min_distances = np.full((batch_size, padded_count), np.inf, coordinates.dtype)
    min_distances[:, point_count:] = -1
    indices = start.numpy()[:, None].repeat(count, 1)
    lanes = np.arange(LANES, dtype=np.int32)[None]
    _sample_points_kernel(coordinates, min_distances, lanes, indices)
    return torch.from_numpy(indices)
