"""Background removal, on depth images whose object mask is known."""

import numpy as np
import pytest
import trimesh
from depth_crops import render_ball_with_rod
from registration_scenes import create_bolt, create_bracket
from scipy.spatial.transform import Rotation

from pcda.preprocessing.background import compute_background_mask
from pcda.preprocessing.normalization import normalize_cloud


@pytest.mark.parametrize("rod_slope", [0.0, 1.0])
@pytest.mark.parametrize("is_camera_frame", [True, False])
def test_background_is_removed_and_a_thin_part_is_kept(rod_slope, is_camera_frame):
    points, is_object, is_rod = render_ball_with_rod(rod_slope)
    if not is_camera_frame:
        points = Rotation.random(random_state=0).apply(points - points.mean(0))
    is_kept = np.isin(np.arange(len(points)), normalize_cloud(points, "z", "crop").indices)
    assert is_kept[~is_object].mean() < 0.05
    assert is_kept[is_object].mean() > 0.97 and is_kept[is_rod].mean() > 0.8


def test_side_wall_behind_the_silhouette_is_kept():
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-0.03, 0.03, 30)] * 2))
    face = np.column_stack([x, y, np.full_like(x, 0.6)])
    wall = face[x == x.max()].repeat(2, 0)
    wall += np.linspace([0.001, 0, 0.005], [0.002, 0, 0.03], len(wall))
    assert not compute_background_mask(np.concatenate([face, wall])).any()


@pytest.mark.parametrize("offset", [0, 600])
@pytest.mark.parametrize("mesh", [create_bolt(8), create_bracket()], ids=["bolt", "bracket"])
def test_complete_model_has_no_background(mesh, offset):
    points, _ = trimesh.sample.sample_surface(mesh, 2000, seed=0)
    assert not compute_background_mask(points + np.array([0, 0, offset])).any()


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_mask_does_not_depend_on_the_unit(scale):
    points, _, _ = render_ball_with_rod()
    assert (
        np.mean(compute_background_mask(points * scale) == compute_background_mask(points)) > 0.99
    )
