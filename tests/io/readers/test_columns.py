"""Inference of the coordinate columns, and the `--columns` option."""

import numpy as np
import pytest
from sample_files import (
    COLORS,
    DATA_FRAME,
    NORMALS,
    PARTS,
    POINTS,
    SPARSE_IDS,
    write_file,
    write_table,
)

from pcda.datasets import ClassFolder
from pcda.errors import PcdaError
from pcda.io.readers import read_shape


@pytest.mark.parametrize("suffix", [".txt", ".npy"])
@pytest.mark.parametrize(
    ("leading", "columns"),
    [
        ([SPARSE_IDS], "id,x,y,z"),
        ([np.random.default_rng(0).permutation(70)], ["id", "X", "Y", "Z"]),
        (np.divmod(np.arange(70), 10), "_,_,x,y,z"),
        ([1.7e9 + SPARSE_IDS / 10], "time,x,y,z"),
    ],
)
def test_ambiguous_leading_columns_require_column_names(leading, columns, suffix, tmp_path):
    path = write_table(tmp_path, suffix, *leading, POINTS)
    with pytest.raises(PcdaError, match="--columns"):
        read_shape(path)
    (entry,) = ClassFolder(tmp_path, columns=columns).entries()
    np.testing.assert_allclose(entry.read().points, POINTS, rtol=1e-14)


@pytest.mark.parametrize("attributes", [COLORS, NORMALS, NORMALS[:, 0], PARTS])
def test_integer_coordinates_are_not_parsed_as_point_ids(attributes, tmp_path):
    voxels = COLORS // 8
    assert (read_shape(write_table(tmp_path, ".xyz", voxels, attributes)).points == voxels).all()


@pytest.mark.parametrize(
    ("columns", "cause"), [("x,y", "must name"), ("x,y,z,x", "repeat only"), ("y,x,z", "disagree")]
)
def test_invalid_column_names_are_rejected(columns, cause, tmp_path):
    with pytest.raises(PcdaError, match=cause):
        read_shape(write_file(tmp_path, "a.csv", DATA_FRAME.to_csv(index=False)), columns)
