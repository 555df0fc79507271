"""Conversion of label table cells to class names."""

from pcda.io.label_cells import find_class


def test_exact_match_takes_precedence_over_normalized_match():
    classes = ["1", "1.0", "=a", "A", "a"]
    assert [find_class(cell, classes) for cell in ["1", "1.0", "'=a", "A", "a"]] == classes
