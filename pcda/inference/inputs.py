"""The input types of `Inferencer`, and their conversion to shapes."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from pcda.datasets.arrays import array_to_shape, to_array, to_point_table
from pcda.io.open3d_geometry import is_open3d_geometry, is_open3d_object
from pcda.io.organized import is_organized_cloud
from pcda.io.readers import Columns, Shape
from pcda.io.readers.arrays import parse_array

# An Open3D point cloud or mesh is accepted too. Its type is omitted, because Open3D is optional.
Input = str | os.PathLike[str] | NDArray[Any] | torch.Tensor | Shape


def split_inputs(inputs: Any) -> Iterable[Input]:
    """Return the inputs of a call, given one input, a batch `[B, N, C]` or an iterable."""
    if is_open3d_geometry(inputs) or isinstance(inputs, str | os.PathLike):
        return [inputs]
    if not hasattr(inputs, "ndim") and not is_open3d_object(inputs):
        return inputs if isinstance(inputs, Iterable) else [inputs]
    array = to_array(inputs)
    return [array] if array.ndim < 3 or is_organized_cloud(array) else list(array)


def convert_to_shape(item: Any, channels: Sequence[str], columns: Columns) -> Shape:
    """Convert an in-memory input to a validated shape.

    Args:
        item: An array or tensor `[N, C]` or `[H, W, C]`, an Open3D geometry, or a `Shape`.
        channels: The fields that the model reads, which are an array's columns after x, y and z.
        columns: The names of an array's columns, if the model reads no fields.
    """
    if isinstance(item, Shape):
        return item
    if channels or is_open3d_geometry(item):
        return array_to_shape(item, channels)
    return parse_array(to_point_table(item), columns).validate()
