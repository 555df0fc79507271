"""Readers for NumPy and HDF5 files. Only the arrays whose shapes fit the cloud are loaded."""

import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.lib import format as npy

from pcda.errors import require
from pcda.io.readers.columns import build_shape, is_transposed
from pcda.io.readers.names import (
    POINT_ARRAY_NAMES,
    VECTOR_FIELDS,
    Columns,
    find_axes,
    normalize_field_name,
    parse_column_names,
)
from pcda.io.readers.shape import (
    Array,
    Shape,
    check_bytes,
    check_count,
    check_not_truncated,
    open_zip_archive,
)

MAX_COMPRESSION_RATIO = 1100  # slightly above the theoretical maximum of deflate


def check_storage_size(array: h5py.Dataset) -> None:
    """Reject an HDF5 dataset that declares far more data than it stores.

    HDF5 returns a fill value for unwritten chunks, so a small file can declare gigabytes.

    Args:
        array: The dataset, which is not loaded.
    """
    stored_bytes = array.id.get_storage_size()
    require(
        array.nbytes <= max(2**24, MAX_COMPRESSION_RATIO * stored_bytes),
        f"The array {array.name!r} declares {array.nbytes:,} bytes, but stores {stored_bytes:,}.",
    )


def _load_array(array: Any) -> Array:
    check_bytes(array.size * array.dtype.itemsize)
    if isinstance(array, h5py.Dataset):
        check_storage_size(array)
    return np.asarray(array)


def _parse_records(records: Array, names: Sequence[str]) -> Shape:
    """Convert a structured array, shape `[N]`. `names` applies if its fields name no axes."""
    field_names = records.dtype.names or ()
    columns: dict[str, Array] = {}
    for name in field_names:
        values, key = records[name], normalize_field_name(name)
        components = "xyz" if key in (*POINT_ARRAY_NAMES, "position") else VECTOR_FIELDS.get(key)
        if components and values.shape[1:] == (3,):
            columns.update(zip(components, values.T, strict=True))
        else:
            columns[name] = values
    # NumPy's default names f0, f1, ... occur in RealSense's vertex arrays.
    has_default_names = all(name == f"f{index}" for index, name in enumerate(field_names))
    has_axes = find_axes([normalize_field_name(name) for name in columns])
    if (names or has_default_names) and not has_axes and len(columns) >= 3:
        return build_shape(list(columns.values()), names)
    return Shape.from_columns(columns)


def parse_array(array: Any, columns: Columns = None) -> Shape:
    """Convert an array to a point cloud.

    Args:
        array: A structured array with one record per point, or an array of shape `[N, C]`,
            `[1, N, C]` or `[C, N]`. It may be lazy, like an HDF5 dataset.
        columns: The names of the `C` columns. By default the coordinates come first.

    Returns:
        The unvalidated point cloud.
    """
    require(array.shape and array.size, f"The array has shape {array.shape}, so it has no points.")
    if array.dtype.names:
        check_count(array.size)
        return _parse_records(_load_array(array).ravel(), parse_column_names(columns))
    sizes = array.shape[1:] if len(array.shape) == 3 and array.shape[0] == 1 else array.shape
    require(
        len(sizes) != 3,
        f"The array has shape {array.shape}, so it may be several clouds or one depth image. "
        "Save one cloud per file, with one row per point.",
    )
    require(len(sizes) == 2, f"The array has shape {array.shape}; expected (N, 3) or more columns.")
    names = parse_column_names(columns)
    has_point_columns = is_transposed(sizes[0], sizes[1], names)
    check_count(max(sizes))
    table = _load_array(array).reshape(sizes)
    return build_shape(list(table if has_point_columns else table.T), names)


def _parse_named_arrays(arrays_by_path: Mapping[str, Any], columns: Sequence[str]) -> Shape:
    """Find the points, the faces and the per-point fields among the arrays of a container."""
    arrays: dict[str, Any] = {}
    duplicate_names = set()
    for path, array in arrays_by_path.items():
        name = normalize_field_name(path.rpartition("/")[2])
        if name in arrays:
            duplicate_names.add(name)
        arrays[name] = array
    tables = [name for name, array in arrays.items() if len(array.shape) > 1 or array.dtype.names]
    selected = find_axes(list(arrays)) or [name for name in POINT_ARRAY_NAMES if name in tables][:1]
    require(
        selected or len(tables) == 1,
        f"It is ambiguous which of the arrays ({', '.join(list(arrays)[:12])}) contains the "
        "points. Name that array 'points'.",
    )
    selected = selected or tables
    require(
        duplicate_names.isdisjoint(selected),
        f"The file has several arrays named {selected[0]!r}. Save one cloud per file.",
    )
    if len(selected) == 3:
        check_count(max(arrays[axis].size for axis in selected))
        shape = Shape.from_columns({axis: _load_array(arrays.pop(axis)) for axis in selected})
    else:
        shape = parse_array(arrays.pop(selected[0]), columns)
    faces = arrays.pop("faces", None)
    if faces is not None:
        require(
            faces.shape[1:] == (3,), f"The array 'faces' has shape {faces.shape}; expected (F, 3)."
        )
        check_count(faces.shape[0], item_name="faces")
        faces = _load_array(faces)
    fields = dict(shape.fields)
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub" or name in duplicate_names:
            continue
        if array.size == len(shape.points):
            fields[name] = _load_array(array)
        elif name in VECTOR_FIELDS and array.shape == shape.points.shape:
            fields.update(zip(VECTOR_FIELDS[name], _load_array(array).T, strict=True))
    return replace(shape, fields=fields, faces=faces)


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and the dtype, and advance `file` to the data."""
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def read_npy(path: Path, columns: Sequence[str]) -> Shape:
    """Read a point cloud from an NPY file.

    Args:
        path: The file.
        columns: The parsed `--columns` option, which may be empty.

    Returns:
        The unvalidated point cloud.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        shape, dtype = _read_npy_header(file)
        declared_size = file.tell() + math.prod(shape) * dtype.itemsize
        check_not_truncated(
            dtype.hasobject or size >= declared_size, f"it has {size:,} of {declared_size:,} bytes"
        )
        # Memory mapping is slower, but an oversized array is then rejected before it is loaded.
        if size > 2**20:
            return parse_array(npy.open_memmap(path, mode="r"), columns)
        file.seek(0)
        return parse_array(npy.read_array(file), columns)


class _LazyNpzArray:
    """An NPZ member whose shape and dtype are available before its data is decompressed."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive, self.name = archive, name
        with archive.open(name) as file:
            self.shape, self.dtype = _read_npy_header(file)
        self.size = math.prod(self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        with self.archive.open(self.name) as file:
            return npy.read_array(file)


def read_npz(path: Path, columns: Sequence[str]) -> Shape:
    """Read a point cloud or a mesh from an NPZ archive.

    Args:
        path: The file.
        columns: The parsed `--columns` option, which may be empty.

    Returns:
        The unvalidated shape.
    """
    with open_zip_archive(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _LazyNpzArray(archive, name) for name in members}
        return _parse_named_arrays(arrays, columns)


def read_hdf5(path: Path, columns: Sequence[str]) -> Shape:
    """Read a point cloud or a mesh from an HDF5 file.

    Args:
        path: The file.
        columns: The parsed `--columns` option, which may be empty.

    Returns:
        The unvalidated shape.
    """
    with h5py.File(path, locking=False) as file:
        names: list[str] = []
        file.visit(names.append)
        items = {name: file[name] for name in names}
        arrays = {name: item for name, item in items.items() if getattr(item, "shape", None)}
        return _parse_named_arrays(arrays, columns)
