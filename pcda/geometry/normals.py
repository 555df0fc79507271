"""Normal estimation by local plane fitting."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcda import ops

Array = NDArray[Any]


def find_sorted_neighbors(queries: Array, points: Array, k: int) -> Array:
    """Find the nearest neighbors of each query, sorted by increasing distance.

    Args:
        queries: Coordinates, shape `[M, 3]`.
        points: The coordinates to search, shape `[N, 3]`.
        k: The number of neighbors.

    Returns:
        Indices into `points`, shape `[M, min(k, N)]`.
    """
    query_batch, point_batch = (
        torch.from_numpy(array)[None].double() for array in (queries, points)
    )
    graph = ops.knn(query_batch, point_batch, min(k, len(points)))[0].numpy()
    order = np.square(points[graph] - queries[:, None]).sum(2).argsort(1, kind="stable")
    return np.take_along_axis(graph, order, 1)


def fit_plane_normals(patches: Array) -> Array:
    """Fit a least-squares plane to each patch.

    Args:
        patches: Coordinates, shape `[N, k, 3]`.

    Returns:
        Unit normals with arbitrary sign, shape `[N, 3]`.
    """
    centered = patches - patches.mean(1, keepdims=True)
    return np.linalg.eigh(centered.mT @ centered).eigenvectors[..., 0]
