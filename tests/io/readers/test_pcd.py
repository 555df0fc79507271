"""Padding in PCD files."""

import struct

import lzf
import numpy as np
import pytest
from sample_files import POINTS, write_file

from pcda.io.readers import read_shape

HEADER = "FIELDS x _ y z _\nSIZE 8 8 8 8 8\nTYPE F F F F F\nCOUNT 1 2 1 1 1\nPOINTS 70\nDATA {}\n"
PADDED_COLUMNS = [
    POINTS[:, :1],
    np.zeros((70, 2)),
    POINTS[:, 1:2],
    POINTS[:, 2:],
    np.zeros((70, 1)),
]


@pytest.mark.parametrize("encoding", ["ascii", "binary_compressed"])
@pytest.mark.parametrize("columns", [PADDED_COLUMNS, list(POINTS.T[:, :, None])])
def test_padding_fields_may_be_stored_or_omitted(columns, encoding, tmp_path):
    if encoding == "ascii":
        body = "\n".join(" ".join(map(str, row)) for row in np.hstack(columns)).encode()
    else:
        data = b"".join(column.tobytes() for column in columns)
        compressed = lzf.compress(data, 2 * len(data))
        body = struct.pack("<II", len(compressed), len(data)) + compressed
    path = write_file(tmp_path, "a.pcd", HEADER.format(encoding).encode() + body)
    np.testing.assert_allclose(read_shape(path).points, POINTS, rtol=1e-14)


@pytest.mark.parametrize("is_leading", [False, True])
def test_page_padding_may_precede_or_follow_the_data(is_leading, tmp_path):
    header, data = HEADER.format("binary").encode(), np.hstack(PADDED_COLUMNS).tobytes()
    padding = bytes(4096 - len(header))
    content = header + (padding + data if is_leading else data + padding)
    assert (read_shape(write_file(tmp_path, "a.pcd", content)).points == POINTS).all()
