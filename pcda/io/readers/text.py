"""Text decoding and number parsing for the text formats."""

import io
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_HEADER_BYTES = 2**22
# Missing values as the Windows C runtime and spreadsheets print them.
NAN_PATTERN = re.compile(
    r"[+-]?(?:nan\(\w*\)|1[.,]#(?:IND|INF|QNAN|SNAN)\d*(?:e[+-]\d+)?)"
    r"|#(?:N/A|(?:DIV/0|NUM|REF|VALUE)!)"
)
NUMBER_PATTERN = re.compile(
    rf"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|n/?a)|{NAN_PATTERN.pattern}",
    re.IGNORECASE | re.ASCII,
)
CHARACTER_REPLACEMENTS = {
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{MINUS SIGN}": "-",
    "\0": "",
    "\x1a": "",  # the DOS end-of-file marker
}


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and normalize line endings, spaces and minus signs.

    Args:
        content: The encoded text. Undecodable bytes, which only occur in names and comments,
            become U+FFFD.

    Returns:
        The text, with LF line endings.
    """
    text = content.decode(json.detect_encoding(content), "replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    for character, replacement in CHARACTER_REPLACEMENTS.items():
        text = text.replace(character, replacement)
    return text


def parse_csv_columns(text: str, **options: Any) -> list[NDArray[Any]]:
    """Parse delimited text with pandas.

    Args:
        text: The rows.
        **options: Keyword arguments of `pandas.read_csv`.

    Returns:
        One array of shape `[row_count]` for each column, with NaN for missing values.
    """
    import pandas

    if "#" in text or "(" in text:  # skips a slow regex search for most files
        text = NAN_PATTERN.sub("nan", text)
    frame = pandas.read_csv(io.BytesIO(text.encode()), index_col=False, **options)
    return [frame[column].to_numpy() for column in frame]


def parse_numbers(text: str) -> NDArray[np.float64]:
    """Parse whitespace-separated numbers, with decimal points or decimal commas.

    Args:
        text: The numbers.

    Returns:
        A flat float64 array, regardless of the types that the file's header declares.
    """
    one_per_line = text.translate(str.maketrans(" \t,", "\n\n."))
    return parse_csv_columns(one_per_line, names=[0], dtype=np.float64)[0]


def parse_ragged_rows(
    lines: Sequence[str],
) -> tuple[NDArray[np.float64], NDArray[Any], NDArray[Any]]:
    """Parse lines that contain different counts of numbers.

    Args:
        lines: `L` lines of whitespace-separated numbers.

    Returns:
        The flat array of all values, each line's offset in it, shape `[L]`, and each line's value
        count, shape `[L]`.
    """
    sizes = np.array([len(line.split()) for line in lines], np.int64)
    return parse_numbers("\n".join(lines)), sizes.cumsum() - sizes, sizes
