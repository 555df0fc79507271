"""Point cloud operators. Their autograd logic is shared, and each backend supplies the kernels."""

from pcda.ops.backend import using
from pcda.ops.curvature import compute_curvature
from pcda.ops.layers import (
    Layer,
    apply_edge_conv,
    apply_edge_linear_max,
    apply_linear_max,
    compute_edge_features,
)
from pcda.ops.memory import concat_features
from pcda.ops.neighbors import chamfer_distance, farthest_point_sample, gather, interpolate, knn
from pcda.ops.products import linear

__all__ = [
    "Layer",
    "apply_edge_conv",
    "apply_edge_linear_max",
    "apply_linear_max",
    "chamfer_distance",
    "compute_curvature",
    "compute_edge_features",
    "concat_features",
    "farthest_point_sample",
    "gather",
    "interpolate",
    "knn",
    "linear",
    "using",
]
