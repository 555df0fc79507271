"""Signed up axes, organized clouds and Open3D geometry as inputs."""

import numpy as np
import pytest
import torch

from pcda.apis import Inferencer
from pcda.cli import build_parser, main
from pcda.cli.arguments import AXIS_CHOICES, join_negative_axes
from pcda.errors import PcdaError
from pcda.geometry.axes import TO_Z_UP
from pcda.io.open3d_geometry import convert_open3d_geometry
from pcda.io.organized import is_organized_cloud


@pytest.fixture(scope="module")
def inferencer(glrv_run):
    return Inferencer(glrv_run / "best.pth")


def build_organized_cloud(height=48, width=64):
    v, u = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    noise = np.random.default_rng(0).normal(0, 0.003, u.shape)
    return np.stack([u, v, 2 + 0.3 * np.sin(3 * u) * v + noise], 2)


@pytest.mark.parametrize("axis", AXIS_CHOICES)
def test_up_axis_matrix_is_a_rotation_that_maps_the_axis_to_z(axis):
    direction = np.eye(3)["xyz".index(axis[-1])] * (-1 if axis.startswith("-") else 1)
    matrix = TO_Z_UP[axis]
    np.testing.assert_array_equal(direction @ matrix, [0, 0, 1])
    np.testing.assert_array_equal(matrix @ matrix.T, np.eye(3))
    assert np.linalg.det(matrix) == pytest.approx(1)


@pytest.mark.parametrize(
    "command",
    [
        "predict a.pth b --up",
        "label a.pth b --up",
        "show a --up",
        "scan a b --up",
        "train --source-up",
        "inspect --target-up",
        "test a b --target-up",
    ],
)
def test_negative_axis_is_parsed_after_a_space(command):
    arguments = command.split()
    args = build_parser().parse_args(join_negative_axes([*arguments, "-y"]))
    assert getattr(args, arguments[-1][2:].replace("-", "_")) == "-y"


def test_camera_frame_cloud_gives_the_upright_prediction(glrv_run, class_directories, tmp_path):
    points = np.load(min(class_directories[1].rglob("*.npy")))
    x, y, z = points.T
    tables = []
    for up, cloud in ("z", points), ("-y", np.column_stack([x, -z, y])):
        file, table = tmp_path / "cloud.npy", tmp_path / f"up{up}.csv"
        np.save(file, cloud)
        arguments = ["predict", glrv_run / "best.pth", file, "--up", up, "--out", table]
        assert main(list(map(str, arguments))) == 0
        tables.append(table.read_text())
    assert tables[0] == tables[1]


@pytest.mark.parametrize("invalid_value", [None, 0.0, np.nan])
def test_organized_cloud_is_one_input(inferencer, invalid_value):
    grid = build_organized_cloud()
    if invalid_value is not None:
        grid[:30] = grid[:, 20:] = invalid_value
    (expected,) = inferencer(grid.reshape(-1, 3))
    for inputs in grid, [grid], grid[None], torch.from_numpy(grid):
        (result,) = inferencer(inputs)
        np.testing.assert_array_equal(result.features, expected.features)


def test_batch_array_gives_one_result_per_cloud(inferencer, class_directories):
    batch = np.stack([np.load(file) for file in sorted(class_directories[1].rglob("*.npy"))])
    assert len(inferencer(batch)) == len(list(inferencer.each(batch))) == len(batch)


@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("cloud_count", [1, 2, 40])
def test_batch_of_similar_scan_ordered_clouds_is_not_organized(cloud_count, offset):
    cloud = build_organized_cloud(16, 16).reshape(-1, 3)
    noise = np.random.default_rng(0).normal(0, 0.01, (cloud_count, *cloud.shape))
    assert not is_organized_cloud(cloud + noise + offset * np.arange(cloud_count)[:, None, None])


def test_ambiguous_array_error_names_both_interpretations():
    grid = build_organized_cloud(64, 64) + np.random.default_rng(0).normal(0, 0.2, (64, 64, 3))
    with pytest.raises(PcdaError, match=r"reshape\(-1, 3\) for one cloud, or list\(array\)"):
        is_organized_cloud(grid)


def test_unsupported_input_error_names_its_type(inferencer):
    with pytest.raises(PcdaError, match="has the type object"):
        inferencer(object())


def test_open3d_geometry_gives_the_result_of_its_array_or_file(inferencer, tmp_path):
    open3d = pytest.importorskip("open3d", exc_type=ImportError)
    points = build_organized_cloud().reshape(-1, 3)
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    cloud.paint_uniform_color([0.25, 0.5, 1])
    tensor_cloud = open3d.t.geometry.PointCloud.from_legacy(cloud, open3d.core.float64)
    mesh = open3d.geometry.TriangleMesh.create_box(1, 2, 3)
    mesh_path = tmp_path / "box.ply"
    open3d.io.write_triangle_mesh(str(mesh_path), mesh)
    for reference, geometries in [
        (points, [cloud, [cloud], cloud.points, tensor_cloud, tensor_cloud.point.positions]),
        (mesh_path, [mesh, open3d.t.geometry.TriangleMesh.from_legacy(mesh)]),
    ]:
        (expected,) = inferencer(reference)
        for geometry in geometries:
            (result,) = inferencer(geometry)
            np.testing.assert_allclose(result.features, expected.features, atol=1e-5)
    for geometry in cloud, tensor_cloud:
        assert (convert_open3d_geometry(geometry).fields["green"] == 0.5).all()
    for geometry in open3d.geometry.PointCloud(), open3d.t.geometry.PointCloud():
        with pytest.raises(PcdaError, match="no points"):
            inferencer(geometry)
