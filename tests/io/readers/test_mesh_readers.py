"""OBJ, OFF, STL and PLY meshes."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from sample_files import MESH_FILES, compute_area, write_file, write_polygons

from pcda.io.readers import read_shape


@pytest.mark.parametrize("name", MESH_FILES)
def test_mesh_formats_are_sampled_uniformly_and_deterministically(name, tmp_path):
    path = write_file(tmp_path, name, MESH_FILES[name])
    points = read_shape(path).to_raw_cloud().points
    is_on_face = np.isclose(abs(points), [0.5, 1, 2], atol=1e-6)
    assert is_on_face.any(1).all()
    np.testing.assert_allclose(is_on_face.mean(0), np.array([8, 4, 2]) / 14, atol=0.015)
    np.testing.assert_allclose(points.mean(0), 0, atol=0.04)
    assert (points == read_shape(path).to_raw_cloud().points).all()


@pytest.mark.parametrize("suffix", [".obj", ".off", ".ply"])
@given(radii=st.lists(st.floats(0.1, 1), min_size=4, max_size=12), seed=st.integers(0, 99))
def test_triangulation_preserves_concave_polygon_area_in_any_plane(
    suffix, radii, seed, tmp_path_factory
):
    step = 2 * np.pi / len(radii)
    angles = step * np.arange(len(radii))
    star = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), 0 * angles])
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    points = np.vstack([[[0, 0, 0], [1, 0, 0], [0, 1, 0]], star @ rotation]) + np.array(
        [5e5, 5e6, 9]
    )
    polygons = [range(3, len(points)), range(3)]
    shape = read_shape(
        write_polygons(tmp_path_factory.getbasetemp() / f"a{suffix}", points, polygons)
    )
    assert compute_area(shape) == pytest.approx(
        0.5 + np.dot(radii, np.roll(radii, 1)) * np.sin(step) / 2
    )
    if suffix == ".ply":
        assert (shape.fields["part"] == (shape.faces < 3).all(1)).all()


@pytest.mark.parametrize("invalid_value", [0, np.nan])
@pytest.mark.parametrize("pattern", ["one", "scattered", "background"])
@pytest.mark.parametrize("suffix", [".ply", ".obj", ".stl"])
def test_faces_with_invalid_depth_pixels_are_removed(suffix, pattern, invalid_value, tmp_path):
    rows, columns = np.divmod(np.arange(100), 10)
    points = np.column_stack([columns / 64, rows / 64, np.ones(100)])
    top_left = np.flatnonzero((rows < 9) & (columns < 9))[:, None]
    faces = np.vstack([top_left + np.array([0, 1, 11]), top_left + np.array([0, 11, 10])])
    border = np.flatnonzero((np.minimum(rows, columns) < 2) | (np.maximum(rows, columns) > 7))
    missing = {"one": [44], "scattered": [0, 23, 24, 67], "background": border}[pattern]
    points[missing] = invalid_value
    path = tmp_path / f"a{suffix}"
    if suffix == ".stl":
        trimesh.Trimesh(points, faces, process=False).export(path)
    else:
        write_polygons(path, points, faces.tolist())
    shape, expected_faces = read_shape(path), np.flatnonzero(~np.isin(faces, missing).any(1))
    assert compute_area(shape) == pytest.approx(len(expected_faces) / 64**2 / 2)
    assert suffix != ".ply" or shape.get_part_labels(None).tolist() == expected_faces.tolist()


def build_cone_with_apex_at_origin():
    cone = trimesh.creation.cone(1, 40)
    return cone.apply_translation([0, 0, -40])


def build_sphere_on_plane():
    plane = trimesh.Trimesh([[0, 0, 0], [20, 0, 0], [0, 20, 0]], [[0, 1, 2]])
    return plane + trimesh.creation.icosphere(2).apply_translation([5, 5, 1])


@pytest.mark.parametrize("suffix", [".stl", ".ply"])
@pytest.mark.parametrize(
    "mesh",
    [
        build_cone_with_apex_at_origin(),
        build_sphere_on_plane(),
        trimesh.creation.box(bounds=[[0] * 3, [1] * 3]),
    ],
)
def test_cad_vertex_at_the_origin_is_preserved(mesh, suffix, tmp_path):
    mesh.export(tmp_path / f"a{suffix}")
    assert compute_area(read_shape(tmp_path / f"a{suffix}")) == pytest.approx(mesh.area)
