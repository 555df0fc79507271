"""CSV rows and formula guards, checked with the standard library's CSV reader."""

import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pcda.utils.escaping import escape_csv_cell, format_csv_row


@given(st.lists(st.text('a1=+-@",\t\r\n', max_size=6), min_size=1, max_size=4))
@example(["scan\r=1+1.ply", "chair\r@SUM(1)"])
def test_line_breaks_do_not_split_a_row_or_bypass_the_formula_guard(names):
    cells = [escape_csv_cell(name) for name in names]
    text = format_csv_row(cells) + format_csv_row(["next"])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [cells, ["next"]]
    assert not any(cell.startswith(tuple("=+@\t\r\n")) for cell in cells)


def test_ordinary_row_is_unquoted_and_ends_in_a_line_feed():
    assert format_csv_row(["a.ply", "chair", 0.5]) == "a.ply,chair,0.5\n"


@pytest.mark.parametrize("text", ["=1", "+1", "@a", "-a", "-1+1", "-1\n", "\t=1", "\r=1", "\n=1"])
def test_formula_prefix_is_guarded(text):
    assert escape_csv_cell(text) == "'" + text


@pytest.mark.parametrize("text", ["chair", "-1", "a=1", ""])
def test_ordinary_text_is_unchanged(text):
    assert escape_csv_cell(text) == text
