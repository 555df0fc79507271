"""Reader for delimited text tables, such as XYZ, CSV and PTS files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcda.errors import PcdaError, require
from pcda.io.readers.columns import build_shape, is_index_column, is_transposed
from pcda.io.readers.layout import WHITESPACE, Layout, find_layout, split_row
from pcda.io.readers.names import COLUMNS_HINT, find_axes
from pcda.io.readers.shape import Array, Shape, check_count, check_not_truncated, is_integer_valued
from pcda.io.readers.text import MAX_HEADER_BYTES, decode_text, parse_csv_columns

# A space-separated row that a spreadsheet saved as one cell, with quotes or trailing delimiters.
SINGLE_CELL_ROW_PATTERN = re.compile(r'(?m)^"?([-+.\deE]+(?: +[-+.\deE]+){2,})(?:"[,;]*|[,;]+)$')


def _parse_rows(rows: str, layout: Layout, has_final_newline: bool) -> list[Array]:
    columns = parse_csv_columns(
        rows,
        sep=layout.separator,
        decimal=layout.decimal,
        thousands=layout.thousands,
        names=range(layout.column_count),
        comment="#",
        skipinitialspace=True,
        low_memory=False,
    )
    # pandas pads a short last row with NaN, which would hide a truncation.
    last_lines = reversed(rows[-MAX_HEADER_BYTES:].split("\n"))
    last_row = next(line for line in last_lines if split_row(line, WHITESPACE))
    cell_count = len(split_row(last_row, layout.separator))
    if cell_count < layout.column_count:
        evidence = f"{last_row[:60]!r} has {cell_count} of {layout.column_count} columns"
        is_footer = has_final_newline or re.search(r"[^\W\deE]", last_row)
        check_not_truncated(is_footer, f"its last row {evidence}")
        raise PcdaError(f"The last row {evidence}. Complete it, or remove it if it is a footer.")
    return columns


def _compute_missing_mask(column: Array) -> Array:
    return np.isnan(column) if column.dtype.kind == "f" else np.zeros(len(column), bool)


def _drop_count_rows(columns: list[Array], first_count: int) -> list[Array]:
    """Remove the count line that PTS repeats for each scan, and check the total."""
    is_count = ~_compute_missing_mask(columns[0])
    for column in columns[1:]:
        is_count &= _compute_missing_mask(column)
    check_count(first_count + int(columns[0][is_count].sum()), int((~is_count).sum()))
    return [column[~is_count] for column in columns]


def _align_header(header: list[str], columns: list[Array]) -> list[str]:
    """Return the names of the leading columns, for a header that may have a different length."""
    axes = find_axes(header)
    require(
        axes,
        f"The header has no columns named x, y and z, only {', '.join(header[:12])}. "
        f"{COLUMNS_HINT}",
    )
    while header and not header[-1]:
        header = header[:-1]
    unnamed_count, first = len(columns) - len(header), columns[0]
    mismatch = f"The header names {len(header)} columns, but the rows have {len(columns)}."
    if unnamed_count == 1 and is_index_column(first):  # R writes no header cell for row names
        return ["_", *header]
    if unnamed_count == 1 and is_integer_valued(first) and len(np.unique(first)) == len(first):
        require(not is_integer_valued(columns[1]), f"{mismatch} {COLUMNS_HINT}")
        return ["_", *header]
    if unnamed_count < 0 and set(axes or ()) == set(header[:3]):
        return header[:3]  # the other names contain spaces, so they cannot be aligned
    require(unnamed_count in (0, 1), f"{mismatch} {COLUMNS_HINT}")
    return header


def _check_axis_indices(header: list[str], names: Sequence[str]) -> None:
    """Reject a `--columns` value that contradicts the header; it may be meant for other files."""
    for axis in "xyz":
        if header.count(axis) == 1:
            require(
                header.index(axis) == names.index(axis),
                f"The header and --columns disagree: {axis} is column {header.index(axis)} in "
                f"the header, but column {names.index(axis)} in --columns.",
            )


def _may_be_fractional_digits(columns: list[Array]) -> bool:
    """Return whether `columns` could be the digits after decimal commas."""
    are_unsigned = all(column.dtype.kind in "iu" and column.min() >= 0 for column in columns)
    return are_unsigned and columns[-1].max() > 255


def _transpose_rows(rows: str, layout: Layout) -> str:
    lines = [split_row(line, layout.separator) for line in rows.split("\n")]
    points = list(zip(*filter(None, lines), strict=True))
    return "\n".join(";".join(point) for point in (points[1:] if layout.has_index else points))


def _apply_axis_units(shape: Shape, units: list[float] | None) -> Shape:
    """Convert y and z to the unit of x, and record that unit."""
    if units is None or shape.points.dtype.kind not in "fiu":
        return shape
    return replace(shape, points=shape.points * np.divide(units, units[0]), unit=units[0])


def _parse_table(text: str, names: Sequence[str]) -> Shape:
    layout = find_layout(text)
    if layout is None:
        raise PcdaError("The first lines of the file contain no row of three numbers.")
    check_count(layout.declared_count or 0)
    rows = text[layout.offset :].rstrip(" \n")
    row_count = rows.count("\n") + 1
    check_count(row_count, item_name="rows")
    if not layout.header and is_transposed(row_count, layout.column_count, names):
        return _parse_table(_transpose_rows(rows, layout), names)
    columns = _parse_rows(rows, layout, has_final_newline=text.endswith("\n"))
    if layout.declared_count is not None:
        columns = _drop_count_rows(columns, layout.declared_count)
    min_column_count = max(3, len(layout.header))
    while len(columns) > min_column_count and _compute_missing_mask(columns[-1]).all():
        columns.pop()  # trailing delimiters
    if names:
        if len(layout.header) == len(columns):
            _check_axis_indices(layout.header, names)
        return _apply_axis_units(build_shape(columns, names), layout.axis_units)
    if layout.header:
        shape = build_shape(columns, _align_header(layout.header, columns))
        return _apply_axis_units(shape, layout.axis_units)
    while len(columns) > 3 and _compute_missing_mask(columns[0]).all():
        columns.pop(0)  # empty leading spreadsheet columns
    if layout.separator == "," and len(columns) == 6:
        require(
            not _may_be_fractional_digits(columns[1::2]),
            "The commas may be decimal marks or delimiters. Save the file with semicolons as "
            "delimiters, or name its 6 columns with --columns.",
        )
    return build_shape(columns[1:] if layout.has_index else columns)


def read_table(path: Path, names: Sequence[str]) -> Shape:
    """Read a point cloud from a text table.

    Args:
        path: The file.
        names: The parsed `--columns` option, which may be empty.

    Returns:
        The unvalidated point cloud.
    """
    text = decode_text(path.read_bytes())
    if SINGLE_CELL_ROW_PATTERN.search(text, max(0, len(text) - 1000)):
        text = SINGLE_CELL_ROW_PATTERN.sub(r"\1", text)
    shape = _parse_table(text, names)
    if path.suffix.lower() == ".pts":  # PTS defines the other columns as intensity and color
        return replace(shape, unnamed_fields=())
    return shape
