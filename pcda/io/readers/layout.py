"""Inference of a text table's first row, delimiter, number format and header."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pcda.errors import PcdaError, require
from pcda.io.readers.names import find_axes, find_axis_units, normalize_field_name
from pcda.io.readers.text import MAX_HEADER_BYTES, NUMBER_PATTERN, decode_text

# The row of a depth pixel without a return.
MISSING_ROW_PATTERN = re.compile(r"(?i)\d*([,;\t] ?){2,}|\s*(-?nan[\s,;]*){3,}")
# A number with both a thousands separator and a decimal mark, such as 1,234.5 or 1 234,5.
GROUPED_NUMBER_PATTERN = re.compile(
    r"[+-]?\d{1,3}(?P<group>[ ,.'])(\d{3}\1)*\d{3}(?!\1)(?P<decimal>[.,])\d+"
)
# These names mark a line as a header of non-Cartesian coordinates, even if it is a comment.
ANGLE_NAMES = {"lat", "latitude", "azimuth", "theta", "phi"}
COMMENT_PREFIXES = ("#", "//", "%")
WHITESPACE = r"\s+"
MAX_INSPECTED_LINES = 200


@dataclass(frozen=True)
class Layout:
    """The structure of a text table.

    Attributes:
        offset: The character offset of the first data row.
        separator: The delimiter, or `WHITESPACE`.
        column_count: The number of cells in the first data row.
        decimal: The decimal mark.
        thousands: The thousands separator, if there is one.
        header: The normalized column names, or an empty list.
        axis_units: The length units of x, y and z in meters, if the header gives all three.
        declared_count: The point count on a separate line before the data, if there is one.
        has_index: Whether the first column is a pandas index.
    """

    offset: int
    separator: str
    column_count: int
    decimal: str
    thousands: str | None
    header: list[str]
    axis_units: list[float] | None
    declared_count: int | None
    has_index: bool


def _split_cells(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        return re.findall(r'"[^"]*"|\S+(?: [\[(]\w+[\])])?', line)
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


def split_row(line: str, separator: str) -> list[str]:
    """Split a data row into cells.

    Args:
        line: The row, which may end in a `#` comment.
        separator: The delimiter, or `WHITESPACE`.

    Returns:
        The cells before the comment.
    """
    return _split_cells(re.split(r"(?<!1[.,])#(?!N/A|\S+!)", line)[0], separator)


def _is_number(cell: str) -> bool:
    unquoted = cell.strip('" ')
    return bool(NUMBER_PATTERN.fullmatch(unquoted) or GROUPED_NUMBER_PATTERN.fullmatch(unquoted))


def _find_separator(line: str) -> str | None:
    """Return the first delimiter that splits `line` into at least three numbers."""
    if line.lstrip().startswith(COMMENT_PREFIXES):
        return None
    # A comma may be a decimal mark, so it has low priority unless whitespace follows it.
    if re.search(r",\s", line):
        separators = [";", ",", "\t", WHITESPACE, "|"]
    else:
        separators = [";", "\t", WHITESPACE, ",", "|"]
    for separator in separators:
        if sum(map(_is_number, split_row(line[:2000], separator))) >= 3:
            return separator
    return None


def find_layout(text: str) -> Layout | None:
    """Infer the layout of a table from its first lines.

    Args:
        text: The decoded file.

    Returns:
        The layout, or None if no row with three numbers is found.
    """
    lines = text[:MAX_HEADER_BYTES].split("\n")
    indices = (index for index, line in enumerate(lines) if not MISSING_ROW_PATTERN.fullmatch(line))
    numeric_rows = (
        (index, separator)
        for index in islice(indices, MAX_INSPECTED_LINES)
        if (separator := _find_separator(lines[index]))
    )
    rows = list(islice(numeric_rows, 3))
    if len(rows) > 1 and _is_metadata_line(lines, *rows[0], next_index=rows[1][0]):
        rows = rows[1:]
    if not rows:
        return None
    first_index, separator = rows[0]
    cells = split_row(lines[first_index], separator)
    values = [cell for cell in cells if cell]
    is_pandas_header = first_index == 0 and values == list(map(str, range(len(values))))
    if is_pandas_header and len(rows) > 1:
        return _build_layout(lines, *rows[1], preamble=[], has_index=not cells[0])
    while first_index and _is_incomplete_row(lines[first_index - 1], separator, len(cells)):
        first_index -= 1
    return _build_layout(lines, first_index, separator, lines[:first_index], has_index=False)


def _is_metadata_line(lines: list[str], index: int, separator: str, next_index: int) -> bool:
    """Return whether `lines[index]` is metadata, such as `Origin 1 2 3`, instead of a data row."""
    cells, next_cells = split_row(lines[index], separator), split_row(lines[next_index], separator)
    starts_with_word = cells[0][:1].isalpha() and not _is_number(cells[0])
    is_separate = next_index > index + 1 or len(cells) != len(next_cells)
    return starts_with_word and _is_number(next_cells[0]) and is_separate


def _is_incomplete_row(line: str, separator: str, column_count: int) -> bool:
    """Return whether `line` is a data row with missing values."""
    cells = split_row(line, separator)
    is_row = len(cells) == column_count and all(_is_number(cell) for cell in cells if cell)
    return is_row or bool(MISSING_ROW_PATTERN.fullmatch(line))


def _build_layout(
    lines: list[str], first_index: int, separator: str, preamble: list[str], has_index: bool
) -> Layout:
    valid_rows = (line for line in lines[first_index:] if not MISSING_ROW_PATTERN.fullmatch(line))
    rows = list(islice(valid_rows, MAX_INSPECTED_LINES))
    sample = re.sub("#.*", "", "\n".join(rows))
    if separator == "\t" and not re.search(r"(?m)\t\t|\S \S|^\t", sample):
        separator = WHITESPACE
    column_count = len(split_row(rows[0], separator))
    decimal, thousands = _infer_number_format(sample, separator)
    preamble = [line for line in preamble if line.strip()]
    counts = [int(line.strip(" \t,;")) for line in preamble if re.fullmatch(r"\s*\d+[\s,;]*", line)]
    require(
        len(counts) < 2,
        f"{len(counts)} count lines precede the first row, as in the unsupported PTX format. "
        "Export the scan as E57.",
    )
    header = _find_header(preamble, separator, column_count)
    return Layout(
        offset=sum(len(line) + 1 for line in lines[:first_index]),
        separator=separator,
        column_count=column_count,
        decimal=decimal,
        thousands=thousands,
        header=[normalize_field_name(cell) for cell in header],
        axis_units=find_axis_units(header),
        declared_count=counts[0] if counts else None,
        has_index=has_index,
    )


def _infer_number_format(rows: str, separator: str) -> tuple[str, str | None]:
    """Return the decimal mark and the thousands separator, if there is one."""
    if re.search(r"\d[ ,.']\d{3}[.,]\d", rows):
        joined_rows = rows.replace("\n", " " if separator == WHITESPACE else separator)
        for cell in _split_cells(joined_rows, separator):
            if match := GROUPED_NUMBER_PATTERN.fullmatch(cell):
                return match["decimal"], match["group"]
    has_decimal_commas = re.search(r'"-?\d+,\d+"' if separator == "," else r"\d,\d", rows)
    return "," if has_decimal_commas else ".", None


def _find_header(preamble: list[str], separator: str, column_count: int) -> list[str]:
    """Return the cells of the line that names the axes, or else of a last line that fits."""
    for line in reversed(preamble):
        uncommented = re.sub(r"^\s*[#/%]+\s*(\w+:\s)?", "", line)
        for candidate in separator, ",", WHITESPACE:
            cells = _split_cells(uncommented, candidate)
            if _has_axis_names([normalize_field_name(cell) for cell in cells]):
                return cells
    last = preamble[-1].strip() if preamble else ""
    cells = _split_cells(last.lstrip("#/% "), separator)
    names = [normalize_field_name(cell) for cell in cells]
    is_title = separator == WHITESPACE and re.fullmatch(r"[A-Z][a-z]+( \S+)* [a-z\d]\S*", last)
    if (is_title or last.startswith(COMMENT_PREFIXES)) and ANGLE_NAMES.isdisjoint(names):
        return []
    return cells if len(names) == column_count and any(names[1:]) else []


def _has_axis_names(names: Sequence[str]) -> bool:
    try:
        return bool(find_axes(names))
    except PcdaError:  # an axis is named twice
        return True


def has_coordinate_rows(path: Path) -> bool:
    """Test whether a text file may contain a point cloud, by reading only its beginning.

    Args:
        path: The text file.

    Returns:
        True if it has numeric rows, and either no header or a header that names the axes.
    """
    with path.open("rb") as file:
        layout = find_layout(decode_text(file.read(MAX_HEADER_BYTES)))
    return layout is not None and (not layout.header or _has_axis_names(layout.header))
