import numpy as np
import pytest
import trimesh
from registration_scenes import create_bolt, create_box, create_bracket, create_pose
from scipy.spatial import KDTree

from pcda.registration import build_surface_model, find_symmetries

POSE = create_pose(0, (30, -20, 50))


def find_posed_symmetries(mesh):
    vertices = trimesh.transform_points(mesh.vertices, POSE)
    return find_symmetries(build_surface_model(vertices, mesh.faces)), vertices


@pytest.mark.parametrize(
    ("mesh", "order"), [(create_bracket(), 1), (create_bolt(8), 6), (create_box((20, 20, 20)), 24)]
)
def test_discrete_symmetries_form_the_rotation_group_of_the_vertices(mesh, order):
    symmetries, vertices = find_posed_symmetries(mesh)
    assert (len(symmetries.transforms), len(symmetries.axes)) == (order, 0)
    for transform in symmetries.transforms:
        distances, _ = KDTree(vertices).query(trimesh.transform_points(vertices, transform))
        assert distances.max() < 0.3


def test_pipe_has_continuous_axis_and_one_flip():
    symmetries, _ = find_posed_symmetries(trimesh.creation.annulus(9, 11, 80))
    assert len(symmetries.transforms) == 2
    np.testing.assert_allclose(np.abs(symmetries.axes @ POSE[:3, 2]), [1], atol=1e-3)
    assert np.linalg.norm(np.cross(symmetries.center - POSE[:3, 3], POSE[:3, 2])) < 0.2


def test_sphere_has_three_continuous_axes():
    symmetries, _ = find_posed_symmetries(trimesh.creation.icosphere(3, 10))
    assert len(symmetries.axes) == 3
    np.testing.assert_allclose(symmetries.center, POSE[:3, 3], atol=0.1)
