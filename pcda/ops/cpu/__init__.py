"""Numba implementations of the primitives in `pcda.ops.portable`, for float32 and float64."""

from pcda.ops.cpu.dense import (
    apply_activation,
    apply_activation_backward,
    compute_linear_max,
    compute_linear_max_backward,
)
from pcda.ops.cpu.edges import (
    compute_edge_max,
    compute_edge_max_backward,
    expand_edges,
    expand_edges_backward,
)
from pcda.ops.cpu.sampling import farthest_point_sample
from pcda.ops.cpu.search import knn

__all__ = [
    "apply_activation",
    "apply_activation_backward",
    "compute_edge_max",
    "compute_edge_max_backward",
    "compute_linear_max",
    "compute_linear_max_backward",
    "expand_edges",
    "expand_edges_backward",
    "farthest_point_sample",
    "knn",
]
