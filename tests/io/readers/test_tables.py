"""Delimiters, line endings and headers of text tables."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_files import POINTS, format_rows, write_file

from pcda.io.readers import read_shape


@given(
    st.permutations("xyzi"),
    st.sampled_from([",", ";", "\t", " ", ", "]),
    st.booleans(),
    st.booleans(),
)
def test_any_column_order_delimiter_and_line_ending_is_parsed(
    tmp_path_factory, order, separator, crlf, bom
):
    newline, pattern = "\r\n" if crlf else "\n", separator.join(f"{{{name}}}" for name in order)
    text = format_rows(
        pattern, "\ufeff" * bom + separator.join(order) + newline, newline, separator == ";"
    )
    path = write_file(tmp_path_factory.getbasetemp(), "any.csv", text)
    np.testing.assert_allclose(read_shape(path).points, POINTS, rtol=1e-14)


@pytest.mark.parametrize(
    ("header", "unit", "z_scale"),
    [
        ("X [mm],Y [mm],Z [mm]", 0.001, 1),
        ("Easting (m),Northing (m),Elevation (ft)", 1, 0.3048),
        ("x_in,y_in,z_in", 0.0254, 1),
        ("x,y,z [ft]", None, 1),
    ],
)
def test_units_in_the_header_are_applied(header, unit, z_scale, tmp_path):
    shape = read_shape(write_file(tmp_path, "a.csv", format_rows("{x},{y},{z}", f"{header}\n")))
    assert shape.unit == unit
    np.testing.assert_allclose(shape.points, POINTS * [1, 1, z_scale], rtol=1e-14)
