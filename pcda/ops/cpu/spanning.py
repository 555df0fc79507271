"""The Euclidean minimum spanning tree."""

import numpy as np

from pcda.ops.cpu.launch import Array, compile_function


@compile_function
def _find_argmin(values: Array) -> int:
    """Compare non-negative floats by their bit patterns, because an integer minimum vectorizes."""
    bits = values.view(np.int64)
    minimum, index = bits[0], 0
    for i in range(len(bits)):
        minimum = min(minimum, bits[i])
    while bits[index] != minimum:
        index += 1
    return index


@compile_function
def build_spanning_tree(points: Array, start: int) -> tuple[Array, Array, Array]:
    """Build the minimum spanning tree with Prim's algorithm.

    Args:
        points: Coordinates, shape `[n, 3]`.
        start: The index of the root.

    Returns:
        The point indices in insertion order, their parents' indices, and the distances to those
        parents, each of shape `[n]`. The first point is `start`, whose parent is `start`.
    """
    point_count = len(points)
    order, parents = np.arange(point_count), np.full(point_count, start)
    costs = np.full(point_count, np.inf)  # squared distances to the tree
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    costs[start] = 0
    for step in range(point_count):  # the entries from `step` onward are not yet in the tree
        nearest = step + _find_argmin(costs[step:])
        x[step], x[nearest] = x[nearest], x[step]
        y[step], y[nearest] = y[nearest], y[step]
        z[step], z[nearest] = z[nearest], z[step]
        costs[step], costs[nearest] = costs[nearest], costs[step]
        order[step], order[nearest] = order[nearest], order[step]
        parents[step], parents[nearest] = parents[nearest], parents[step]
        new_x, new_y, new_z, new_index = x[step], y[step], z[step], order[step]
        for i in range(np.uint64(step + 1), np.uint64(point_count)):  # unsigned, to vectorize
            dx, dy, dz = x[i] - new_x, y[i] - new_y, z[i] - new_z
            cost = dx * dx + dy * dy + dz * dz
            parents[i] = new_index if cost < costs[i] else parents[i]
            costs[i] = min(cost, costs[i])
    return order, parents, np.sqrt(costs)
