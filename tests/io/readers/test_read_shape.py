"""`read_shape` returns the reference points for every format variant, or names the error."""

import os
import sys

import numpy as np
import pytest
from sample_files import (
    BOX,
    CLOUD_FILES,
    MESH_FILES,
    PCD_HEADER,
    PLY_HEADER,
    POINTS,
    build_glb,
    format_rows,
    make_hdf5_writer,
    make_npy_writer,
    write_file,
)

from pcda.errors import PcdaError
from pcda.io.readers import read_shape
from pcda.preprocessing.normalization import normalize_cloud


def read_normalized_points(path):
    return normalize_cloud(read_shape(path).to_raw_cloud().points, "z").points


@pytest.mark.parametrize("name", CLOUD_FILES)
def test_cloud_formats_preserve_float64_precision(name, tmp_path):
    centered = POINTS - POINTS.mean(0)
    expected = centered / np.linalg.norm(centered, axis=1).max()
    np.testing.assert_allclose(
        read_normalized_points(write_file(tmp_path, name, CLOUD_FILES[name])), expected, atol=1e-6
    )


BINARY_FILES = [
    name for name in CLOUD_FILES if callable(CLOUD_FILES[name]) and name != "transposed.txt"
]
DELIMITED_MESH_FILES = [
    name for name in MESH_FILES if "obj" not in name and name not in ("colored.off", "footer.stl")
]
FILES_WITH_COUNTS = ["count.pts", "cloudcompare.asc", "ascii.ply", "vertices.off"]


@pytest.mark.filterwarnings("ignore:loadtxt")
@pytest.mark.parametrize("fraction", [0, 0.3, 0.8, 0.97])
@pytest.mark.parametrize("name", BINARY_FILES + FILES_WITH_COUNTS + DELIMITED_MESH_FILES)
def test_truncated_file_is_rejected(name, fraction, tmp_path):
    path = write_file(tmp_path, name, {**CLOUD_FILES, **MESH_FILES}[name])
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(PcdaError):
        read_normalized_points(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", format_rows("{x} {y} {z}") + "1.5 2.", "truncated"),
        ("a.csv", "x,y,z\n", "no row of three numbers"),
        ("a.csv", format_rows("{x},{y},{z}", "a,b,c\n"), "no columns named x, y and z"),
        ("a.csv", format_rows("{x},{y},{z}", decimal_comma=True), "decimal marks or delimiters"),
        (
            "a.csv",
            format_rows("{x},{y},{z}", "x,y,z\n", decimal_comma=True),
            "names 3 columns, but the rows have 6",
        ),
        ("a.xyz", format_rows("{x} {y} {z}") + "1 two 3\n", "real numbers, but one is 'two'"),
        ("a.xyz", format_rows("{x} {y} {z}") + format_rows("1 {x} {y} {z}"), "not a valid .xyz"),
        ("a.xyz", "1 2 3\n" * 9, "the same"),
        ("a.xyz", format_rows("{x} {x} {x}"), "on one line"),
        ("a.xyz", "nan nan nan\n" * 9, "no row of three numbers"),
        ("a.npy", make_npy_writer(np.full((9, 3), np.nan)), "NaN"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 1 1\n2 2 2\n3 0 1 2\n", "area of zero"),
        ("a.npy", make_npy_writer(np.ones((5, 70, 3))), "several clouds or one depth image"),
        ("a.npy", make_npy_writer(np.array([{}])), "not a valid .npy"),
        ("a.npy", make_npy_writer(np.ones((48, 32))), "depth image"),
        ("a.npy", make_npy_writer(np.tile(POINTS.T, (2, 1))), "transposed"),
        ("a.csv", lambda path: np.savetxt(path, np.ones((24, 32)), delimiter=","), "depth image"),
        ("a.txt", lambda path: np.savetxt(path, np.eye(4)), "4 x 4 matrix"),
        ("a.txt", format_rows("{x} {y} {z}", "lon lat alt\n"), "no columns named x, y and z"),
        ("a.txt", format_rows("{x} {y} {z}", "# lon lat alt\n"), "no columns named x, y and z"),
        ("a.txt", format_rows("{i}0 {i} 4 1", "x y z\n"), "names 3 columns, but the rows have 4"),
        ("a.csv", format_rows("{x},{x},{y},{z}", "x (px),x (m),y,z\n"), "name the same axis"),
        ("a.txt", format_rows("{x} {y} {z}", "10\n7\n0 0 0\n"), "PTX"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf -4 1 2\n", "out of range for 3 vertices"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1", "truncated"),
        ("a.obj", "v 0 0 0\nv 1 0\nv 0 1 0", "^The file has a vertex with fewer than 3"),
        ("a.xyz", format_rows("{x} {y} {z}") + "The end", "^The last row"),
        ("a.ply", format_rows("{x} {y}", PLY_HEADER + "end_header\n"), "no line is missing"),
        ("a.stl", MESH_FILES["binary.STL"][:-50], "^The file is not ASCII STL"),
        ("a.obj", format_rows("v {x} {y} {z}") + "surf 0 1 0 1 1 2 3 4\n", "free-form surfaces"),
        ("a.stl", (MESH_FILES["ascii.stl"] * 2)[:-200], "truncated"),
        ("a.ply", CLOUD_FILES["ascii.ply"] + "1 2 3\n", "continues after the last element"),
        (
            "a.pcd",
            format_rows("{x} {y} {z}", PCD_HEADER + "COUNT 1 40000000 1\nDATA ascii\n"),
            "contains 0",
        ),
        ("a.h5", make_hdf5_writer(first=POINTS, second=POINTS), "which of the arrays"),
        ("a.pts", format_rows("{x} {y} {z}", "60000000\n"), "the limit is 50,000,000"),
        ("a.ply", PLY_HEADER.replace("70", "60000000") + "end_header\n", "the limit is 50,000,000"),
        ("a.pcd", "FIELDS x y z\nPOINTS 60000000\nDATA binary\n", "the limit is 50,000,000"),
    ],
)
def test_invalid_or_ambiguous_file_error_names_the_cause(name, content, cause, tmp_path):
    with pytest.raises(PcdaError, match=cause):
        read_normalized_points(write_file(tmp_path, name, content))


@pytest.mark.parametrize(
    ("suffix", "module", "extra"),
    [(".stp", "cascadio", "step"), (".e57", "pye57", "e57"), (".glb", "DracoPy", "draco")],
)
def test_missing_optional_dependency_error_names_the_extra(
    suffix, module, extra, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a{suffix}").write_bytes(
        build_glb(BOX, extensionsUsed=["KHR_draco_mesh_compression"])
    )
    with pytest.raises(PcdaError, match=rf"needs {module}.*\[{extra}\]"):
        read_shape(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    "name",
    [
        *["binary.PLY", "ascii.ply", "binary.pcd", "compressed.pcd", "scan.las", "scan.laz"],
        *["labeled.npy", "named.npz", "named.h5", "binary.STL", "ascii.stl"],
        *["scaled_nodes.glb", "exported.3mf"],
    ],
)
def test_only_a_truncated_file_is_reported_as_truncated(name, tmp_path):
    path = write_file(tmp_path, name, {**CLOUD_FILES, **MESH_FILES}[name])
    content = path.read_bytes()
    path.write_bytes(content[: int(0.8 * len(content))])
    with pytest.raises(PcdaError, match="truncated"):
        read_shape(path)
    for other_content in b"<html>404 Not Found</html>\n" * 9, np.random.default_rng(0).bytes(999):
        path.write_bytes(other_content)
        with pytest.raises(PcdaError) as error:
            read_shape(path)
        assert "truncated" not in str(error.value)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems reject such file names.")
@pytest.mark.parametrize("name", ["scan.laz", "named.h5", "named.npz", "exported.3mf"])
def test_file_name_need_not_be_utf8(name, tmp_path):
    path = write_file(tmp_path, name, {**CLOUD_FILES, **MESH_FILES}[name])
    expected = read_shape(path).points
    path = path.rename(tmp_path / os.fsdecode(b"caf\xe9" + name.encode()))
    assert (read_shape(path).points == expected).all()
