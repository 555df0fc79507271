"""The ONNX operator set, and small functions built from it."""

from onnx import TensorProto
from onnxscript import opset18 as op
from onnxscript import script

__all__ = [
    "DOUBLE",
    "FLOAT",
    "INT64",
    "count_true",
    "find_kth_smallest",
    "find_true_indices",
    "get_length",
    "op",
]

DOUBLE, FLOAT, INT64 = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.INT64


@script(default_opset=op)
def get_length(values):
    """Return the size of dimension 0 of `values`, as an int64 scalar."""
    return op.Gather(op.Shape(values), 0)


@script(default_opset=op)
def count_true(mask):
    """Return the number of true elements in `mask`, as an int64 scalar."""
    return op.ReduceSum(op.Cast(mask, to=INT64), keepdims=0)


@script(default_opset=op)
def find_true_indices(mask):
    """Return the indices of the true elements in `mask` of shape `[n]`."""
    return op.Reshape(op.NonZero(mask), [-1])


@script(default_opset=op)
def find_kth_smallest(values, k):
    """Return the element of zero-based rank `k` along the last axis, shape `[..., 1]`."""
    smallest, _indices = op.TopK(values, op.Reshape(k + 1, [1]), largest=0, sorted=0)
    return op.ReduceMax(smallest, [-1])
