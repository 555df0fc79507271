"""A domain of in-memory arrays."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcda.datasets.domain import SPLITS, Domain, SampleInfo
from pcda.errors import PcdaError, require
from pcda.geometry.axes import TO_Z_UP, Axis
from pcda.io.open3d_geometry import (
    convert_open3d_array,
    convert_open3d_geometry,
    is_open3d_geometry,
    is_open3d_object,
)
from pcda.io.organized import is_organized_cloud
from pcda.io.raw_cloud import RawCloud
from pcda.io.readers.shape import Shape


def to_array(value: Any) -> NDArray[Any]:
    """Convert a tensor or an array-like `value` to a NumPy array, or raise `PcdaError`."""
    try:
        if is_open3d_object(value):
            return convert_open3d_array(value)
        return np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
    except (ValueError, TypeError) as error:
        raise PcdaError(f"The input is not an array of numbers ({error}).") from error


def to_point_table(value: Any) -> NDArray[Any]:
    """Convert `value` to an array. An organized cloud `[H, W, C]` becomes `[H * W, C]`."""
    array = to_array(value)
    require(
        array.ndim or array.dtype != object,
        f"The input has the type {type(value).__name__}; expected an array of points, or an Open3D "
        "PointCloud or TriangleMesh.",
    )
    return array.reshape(-1, array.shape[2]) if is_organized_cloud(array) else array


def array_to_shape(value: Any, channels: Sequence[str]) -> Shape:
    """Convert an in-memory cloud to a validated `Shape`.

    Args:
        value: An array or tensor of shape `[N, C]` or `[H, W, C]`, where C is
            `3 + len(channels)`, or an Open3D point cloud or mesh.
        channels: The names of the columns after x, y and z.
    """
    if is_open3d_geometry(value):
        return convert_open3d_geometry(value)
    table, columns = to_point_table(value), ["x", "y", "z", *channels]
    require(
        table.ndim == 2 and table.shape[1] == len(columns),
        f"The array's shape is {table.shape}, not one row per point with {', '.join(columns)}.",
    )
    return Shape.from_columns(dict(zip(columns, table.T, strict=True))).validate()


class Arrays(Domain):
    """In-memory clouds for `pcda.apis.train` and `evaluate`.

    Args:
        points: An array or tensor `[n, 3]` or an Open3D geometry for each cloud, or one array
            `[clouds, n, 3]`.
        labels: For each cloud, its class as a name or number, or an array `[n]` of part numbers.
            None marks one cloud, or all clouds, as unlabeled.
        split: "train", "val" or "test", for all clouds or for each.
        up: The up axis.
        channels: Names for the columns of `points` after x, y and z, for `data.channels`.
    """

    in_memory = True
    path = Path("arrays")

    def __init__(
        self,
        points: Sequence[Any],
        labels: Sequence[Any] | None = None,
        split: str | Sequence[str] = "train",
        up: Axis = "z",
        channels: Sequence[str] = (),
    ) -> None:
        size = len(points)
        self.points, self.up, self.channels = list(points), up, channels
        self.labels = [None] * size if labels is None else list(labels)
        self.splits = [split] * size if isinstance(split, str) else list(split)
        require(size, "points contains no clouds.")
        require(up in TO_Z_UP, f"up must be one of {', '.join(TO_Z_UP)}, not {up!r}.")
        for name, values in ("labels", self.labels), ("splits", self.splits):
            require(len(values) == size, f"There are {size} clouds, but {len(values)} {name}.")
        for name in dict.fromkeys(self.splits):
            require(name in SPLITS, f"split must be one of {', '.join(SPLITS)}, not {name!r}.")
        self.has_parts = any(to_array(label).size > 1 for label in self.labels)

    def has_labels(self) -> bool:
        """Return whether any cloud has a label."""
        return any(label is not None for label in self.labels)

    def entries(self) -> list[SampleInfo]:
        return [
            SampleInfo(
                str(index),
                split,
                self._get_class_name(index),
                self.up,
                "",
                partial(self._read_cloud, index),
            )
            for index, split in enumerate(self.splits)
        ]

    def _get_class_name(self, index: int) -> str:
        label = to_array(self.labels[index]).item() if not self.has_parts else None
        if isinstance(label, float):
            require(
                label.is_integer(), f"A class label must be a string or an integer, not {label}."
            )
            label = int(label)
        return "" if label is None else str(label)

    def _read_cloud(self, index: int) -> RawCloud:
        shape, parts = array_to_shape(self.points[index], self.channels), None
        if self.has_parts and self.labels[index] is not None:
            parts = Shape(shape.points, {"labels": to_array(self.labels[index])}).get_part_labels(
                "labels"
            )
        return shape.to_raw_cloud(parts, self.channels)
