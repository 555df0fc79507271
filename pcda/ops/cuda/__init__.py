"""Triton implementations of the primitives in `pcda.ops.portable`, for float32.

Loops with a runtime bound use `while`, because Triton 3.6's interpreter cannot run them as `for`.
"""

import triton

from pcda.ops.cuda.activations import apply_activation, apply_activation_backward
from pcda.ops.cuda.dense import compute_linear_max, compute_linear_max_backward
from pcda.ops.cuda.edges import (
    compute_edge_max,
    compute_edge_max_backward,
    expand_edges,
    expand_edges_backward,
)
from pcda.ops.cuda.sampling import farthest_point_sample
from pcda.ops.cuda.search import knn

DEVICE = "cpu" if triton.knobs.runtime.interpret else "cuda"

__all__ = [
    "DEVICE",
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
