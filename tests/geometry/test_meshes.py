"""Surface sampling, triangle strips and hole areas."""

import numpy as np
import pytest
import trimesh

from pcda.geometry.meshes import compute_hole_area, sample_surface, triangulate_strips


def test_surface_samples_equal_those_of_trimesh():
    box = trimesh.creation.box([1, 2, 4])
    expected = trimesh.sample.sample_surface(box, 16384, seed=0)[0]
    np.testing.assert_allclose(sample_surface(box.vertices, box.faces, 16384)[0], expected)


@pytest.mark.parametrize("restart", [-1, 2**32 - 1])
def test_strips_alternate_winding_and_drop_degenerate_triangles(restart):
    indices = np.array([0, 1, 2, 3, 3, restart, 4, 5, 6, 7, 8, 9, 10, 11])
    faces = triangulate_strips(indices, np.array([9, 2, 3]))
    assert faces.tolist() == [[0, 1, 2], [2, 1, 3], [4, 5, 6], [9, 10, 11]]


@pytest.mark.parametrize(("min_abs_normal_z", "expected"), [(2, 0), (0.5, 4)])
def test_hole_area_sums_opposite_holes(min_abs_normal_z, expected):
    box = trimesh.creation.box([1, 2, 4])
    points = box.triangles[abs(box.face_normals[:, 2]) < min_abs_normal_z].reshape(-1, 3) + 5e6
    faces = np.arange(len(points)).reshape(-1, 3)
    assert compute_hole_area(points, faces) == pytest.approx(expected)
