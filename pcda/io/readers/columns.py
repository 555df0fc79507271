"""Inference of the coordinate columns of a table that has no header."""

from collections.abc import Sequence

import numpy as np

from pcda.errors import PcdaError, require
from pcda.io.readers.names import COLUMNS_HINT
from pcda.io.readers.shape import Array, Shape, are_unit_normals, is_integer_valued
from pcda.io.readers.text import NUMBER_PATTERN

MAX_UNNAMED_COLUMNS = 16  # a wider table is more likely to be an image
CAMERA_MATRIX_SHAPES = ((3, 3), (3, 4), (4, 4), (1, 12), (1, 16))


class CameraMatrixError(PcdaError):
    """The file contains a pose or calibration matrix instead of a point cloud."""


def is_transposed(row_count: int, column_count: int, names: Sequence[str]) -> bool:
    """Determine the orientation of a table from its shape.

    Args:
        row_count: The number of rows.
        column_count: The number of columns.
        names: The parsed `--columns` option, which may be empty.

    Returns:
        True if each column is a point, and False if each row is a point.

    Raises:
        PcdaError: If the shape is ambiguous, or is not that of a point cloud.
    """
    shape = row_count, column_count
    if shape in CAMERA_MATRIX_SHAPES:
        raise CameraMatrixError(
            f"The file contains a {row_count} x {column_count} matrix, such as a camera pose, "
            "not a point cloud."
        )
    if row_count in (3, len(names)) and column_count > max(row_count, MAX_UNNAMED_COLUMNS):
        return True
    require(column_count >= 3, f"The array has shape {shape}; expected (N, 3) or more columns.")
    require(
        row_count > column_count and (names or column_count <= MAX_UNNAMED_COLUMNS),
        f"The array has shape {shape}, so it may be a depth image or a transposed table. "
        f"{COLUMNS_HINT}",
    )
    return False


def is_index_column(column: Array) -> bool:
    """Test whether a column identifies points.

    Args:
        column: The values, shape `[N]`.

    Returns:
        True if the values are non-numeric names or consecutive integers.
    """
    if column.dtype.kind not in "fiub":
        return not any(NUMBER_PATTERN.fullmatch(str(cell)) for cell in column[:100])
    return len(column) > 3 and is_integer_valued(column[:1]) and bool((np.diff(column) == 1).all())


def _is_first_column_ambiguous(columns: Sequence[Array]) -> bool:
    """Return whether `columns[0]` could be an ID, a pixel index or a timestamp instead of x."""
    first = columns[0]
    if len(columns) == 3 or first.dtype.kind not in "fiu":
        return False
    is_sorted = len(first) > 8 and bool((first[1:] >= first[:-1]).all())
    if not (is_sorted or is_integer_valued(first)) or are_unit_normals(columns[3:6]):
        return False
    has_fractions = [
        column.dtype.kind == "f" and not is_integer_valued(column) for column in columns
    ]
    if not is_integer_valued(first):
        return has_fractions[3]
    is_unique = len(first) > 8 and len(np.unique(first)) == len(first)
    if is_unique and (is_sorted or any(has_fractions[1:4])):
        return True
    return any(sum(has_fractions[start : start + 3]) >= 2 for start in range(1, len(columns) - 2))


def build_shape(columns: Sequence[Array], names: Sequence[str] = ()) -> Shape:
    """Build a point cloud from the columns of a table.

    Args:
        columns: Arrays of shape `[N]`.
        names: The names of the leading columns, in which `_` marks an unnamed one. If it is empty,
            the coordinates are the first three columns after any index column.

    Returns:
        A shape whose unnamed fields have their 0-based column index as their name.
    """
    if names:
        named_columns = dict(zip(names, columns, strict=False))
        named_columns.pop("_", None)
        for index, column in enumerate(columns):
            if index >= len(names) or names[index] == "_":
                named_columns[str(index)] = column
        return Shape.from_columns(named_columns)
    x_index = 1 if len(columns) > 3 and is_index_column(columns[0]) else 0
    require(
        not _is_first_column_ambiguous(columns[x_index:]),
        f"Column {x_index} is ambiguous: it may be x, an ID or a timestamp. {COLUMNS_HINT}",
    )
    fields = {str(index): columns[index] for index in range(x_index + 3, len(columns))}
    return Shape(np.stack(columns[x_index : x_index + 3], 1), fields, unnamed_fields=tuple(fields))
