"""E57 files: poses, unmeasured points and colors."""

import os
import sys

import numpy as np
import pytest
from sample_files import COLORS, ORIGIN, POINTS

from pcda.errors import PcdaError
from pcda.io.readers import read_shape

pye57 = pytest.importorskip("pye57")
libe57 = pye57.libe57

LOCAL_POINTS = POINTS - ORIGIN
CARTESIAN = dict(zip(["cartesianX", "cartesianY", "cartesianZ"], LOCAL_POINTS.T, strict=True))
ROTATED_POINTS = LOCAL_POINTS[:, [1, 0, 2]] * [-1, 1, 1]  # by 90 degrees around z


def build_structure(file, values):
    node = libe57.StructureNode(file)
    for name, value in values.items():
        is_nested = isinstance(value, dict)
        node.set(name, build_structure(file, value) if is_nested else libe57.FloatNode(file, value))
    return node


def write_e57(path, *scans):
    """Write scans, each a pair of its columns and its nested metadata."""
    with pye57.E57(str(path), "w") as e57:
        file = e57.image_file
        for columns, metadata in scans:
            prototype, buffers = libe57.StructureNode(file), libe57.VectorSourceDestBuffer()
            arrays = {name: np.array(values, np.float64) for name, values in columns.items()}
            for name, values in arrays.items():
                if columns[name].dtype.kind == "f":
                    prototype.set(name, libe57.FloatNode(file, 0.0))
                else:
                    prototype.set(name, libe57.IntegerNode(file, 0, 0, 65535))
                buffers.append(libe57.SourceDestBuffer(file, name, values, len(values), True, True))
            points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
            scan = build_structure(file, metadata)
            scan.set("points", points)
            e57.data3d.append(scan)
            writer = points.writer(buffers)
            writer.write(len(values))
            writer.close()
    return path


@pytest.mark.parametrize(
    ("rotation", "expected"),
    [
        (dict(w=0.5**0.5, x=0.0, y=0.0, z=0.5**0.5), ROTATED_POINTS),
        (dict(x=0.0, y=0.0, z=0.5**0.5, w=0.5**0.5), ROTATED_POINTS),
        (dict(w=-3.0, x=0.0, y=0.0, z=-3.0), ROTATED_POINTS),
        (dict(w=0.0, x=0.0, y=0.0, z=0.0), LOCAL_POINTS),
        ({}, LOCAL_POINTS),
    ],
)
def test_scans_are_transformed_by_their_poses(rotation, expected, tmp_path):
    pose = dict(rotation=rotation, translation=dict(z=3.0, x=5e5, y=5e6))
    shape = read_shape(write_e57(tmp_path / "a.e57", (CARTESIAN, {}), (CARTESIAN, dict(pose=pose))))
    expected = np.vstack([LOCAL_POINTS, expected + np.array([5e5, 5e6, 3])])
    np.testing.assert_allclose(shape.points, expected, rtol=0, atol=1e-6)
    assert shape.unit == 1


@pytest.mark.parametrize("system", ["cartesian", "spherical"])
def test_zero_and_invalid_rows_are_nan_despite_a_pose(system, tmp_path):
    points, indices = LOCAL_POINTS.copy(), np.arange(70)
    points[:9] = 0
    x, y, z = points.T
    if system == "cartesian":
        columns = dict(cartesianX=x, cartesianY=y, cartesianZ=z)
    else:
        columns = dict(
            sphericalRange=np.linalg.norm(points, axis=1),
            sphericalAzimuth=np.arctan2(y, x) + (indices < 9),
            sphericalElevation=np.arctan2(z, np.hypot(x, y)),
        )
    columns[f"{system}InvalidState"] = np.where(indices >= 60, 1 + indices % 2, 0)
    metadata = dict(pose=dict(translation=dict(x=7.0, y=7.0, z=7.0)))
    points[:9] = points[60:] = np.nan
    shape = read_shape(write_e57(tmp_path / "a.e57", (columns, metadata)))
    np.testing.assert_allclose(shape.points, points + 7)


def test_colors_of_any_depth_are_scaled_to_255(tmp_path):
    scans = []
    for colors, limit in [
        (COLORS, 255.0),
        (COLORS * 257, 65535.0),
        (COLORS * 257, 255.0),
        (COLORS / 255, 255.0),
        (COLORS / 255 * 4095, 4095.0),
    ]:
        columns = dict(zip(["colorRed", "colorGreen", "colorBlue"], colors.T, strict=True))
        scans.append(({**CARTESIAN, **columns}, dict(colorLimits=dict(colorRedMaximum=limit))))
    colors = read_shape(write_e57(tmp_path / "a.e57", *scans)).stack_channels(
        ["red", "green", "blue"]
    )
    np.testing.assert_allclose(colors, np.tile(COLORS, (5, 1)), atol=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems reject such file names.")
def test_file_name_need_not_be_utf8(tmp_path):
    path = write_e57(tmp_path / "a.e57", (CARTESIAN, {}))
    path = path.rename(tmp_path / os.fsdecode(b"caf\xe9.e57"))
    np.testing.assert_allclose(read_shape(path).points, LOCAL_POINTS)


def test_truncation_is_distinguished_from_corruption(tmp_path):
    path = write_e57(tmp_path / "a.e57", (CARTESIAN, {}))
    content = path.read_bytes()
    path.write_bytes(content[:-100])
    with pytest.raises(PcdaError, match="truncated"):
        read_shape(path)
    path.write_bytes(content[:-100] + bytes(100))
    with pytest.raises(PcdaError, match=r"not a valid \.e57 file"):
        read_shape(path)
