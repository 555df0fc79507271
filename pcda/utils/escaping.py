"""Escaping of user-supplied text for CSV and Markdown tables."""

import csv
import io
import re
from collections.abc import Iterable

# The prefixes with which a spreadsheet may evaluate a cell as a formula.
FORMULA_PATTERN = re.compile(r"[=+@\t\r\n]|-(?!\d+\Z)")


def escape_csv_cell(text: str, guard: str = "'") -> str:
    """Prevent a spreadsheet from evaluating a cell as a formula (CSV injection).

    Args:
        text: The cell value.
        guard: The prefix that disables evaluation. A relative path uses "./", so it stays valid.

    Returns:
        `text`, prefixed with `guard` if it starts like a formula.
    """
    return guard + text if FORMULA_PATTERN.match(text) else text


def format_csv_row(cells: Iterable[object]) -> str:
    """Format one CSV row that ends in a line feed, quoting every cell that has a line break.

    Before Python 3.13, `csv.writer` quotes only the characters of its line terminator. With a line
    feed as the terminator, a carriage return in a cell would therefore start a new row.

    Args:
        cells: The cell values. Pass user-supplied text through `escape_csv_cell` first.

    Returns:
        The row, to be written to a file opened with `newline=""`.
    """
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\r\n").writerow(cells)
    return buffer.getvalue().removesuffix("\r\n") + "\n"


def escape_markdown_cell(text: str) -> str:
    """Escape text for a cell of a Markdown table.

    Args:
        text: The cell value.

    Returns:
        `text` on one line, with a backslash before each Markdown metacharacter.
    """
    return re.sub(r"([\\|*`<\[$&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
