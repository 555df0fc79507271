"""Corruptions, compared with analytic geometry and with other libraries."""

import math

import numpy as np
import pytest
import torch
import trimesh
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist, pdist
from scipy.spatial.transform import Rotation
from sklearn.neighbors import kneighbors_graph
from torch.nn import functional

from pcda.apis import load_config
from pcda.clouds import UNLABELLED
from pcda.geometry.rotations import axis_angle_to_matrix
from pcda.geometry.visibility import compute_visibility_mask, transform_to_camera_frame
from pcda.preprocessing.normalization import compute_fps_indices
from pcda.registry import DEGRADATIONS
from pcda.simulation import FittedSimulator
from pcda.simulation.limbs import NEIGHBOR_COUNT, compute_geodesic_distances

STEPS = load_config("recommended/small_parts").train_dataloader.degrade.steps
STEPS["cut"] = dict(type="PlaneCrop", keep=0.4)


def sample_uniformly(points, count=1024):
    points = np.float32(points)
    return torch.from_numpy(points[compute_fps_indices([points], count)[0]])


@pytest.fixture
def sphere():
    return sample_uniformly(functional.normalize(torch.randn(8000, 3)))


def apply_step(step_name, points, severity, labels=None, batch_size=32):
    labels = torch.zeros(len(points), dtype=torch.long) if labels is None else labels
    clouds = {
        "points": points.expand(batch_size, -1, -1),
        "labels": labels.expand(batch_size, -1),
        "kept": torch.ones(batch_size, len(points), dtype=torch.bool),
    }
    return DEGRADATIONS.build({k: v for k, v in STEPS[step_name].items() if k != "shares"})(
        clouds, torch.full((batch_size, 1), severity)
    )


def test_axis_angle_to_matrix_matches_scipy():
    axes, angles = torch.randn(5, 3), torch.randn(5, 1)
    expected = Rotation.from_rotvec((functional.normalize(axes) * angles).numpy()).as_matrix()
    np.testing.assert_allclose(axis_angle_to_matrix(axes, angles).mT, expected, atol=1e-5)


@pytest.mark.parametrize(("azimuth", "elevation"), [(0.3, 0.2), (2.0, 0.6), (4.0, 1.0)])
def test_visibility_mask_selects_front_facing_box_faces(azimuth, elevation):
    half = torch.tensor([0.7, 0.5, 0.4])
    points = sample_uniformly(
        trimesh.sample.sample_surface(trimesh.creation.box(2 * half), 9000, seed=0)[0]
    )
    normals = points.sign() * (points.abs() > half - 1e-5)
    cos_elevation = math.cos(elevation)
    view_direction = torch.tensor(
        [-math.cos(azimuth) * cos_elevation, math.sin(azimuth) * cos_elevation, math.sin(elevation)]
    )
    visible = compute_visibility_mask(
        transform_to_camera_frame(points[None], torch.tensor([azimuth]), torch.tensor([elevation]))
    )[0]
    facing = normals @ view_direction  # few points are visible at grazing angles
    assert visible[facing > 0.35].float().mean() > 0.85 and visible[facing < 0].float().mean() < 0.3


def test_occlusion_keeps_the_upper_side_and_increases_with_severity(sphere):
    weak, strong = (apply_step("occlusion", sphere, severity)["kept"] for severity in (0.1, 1.0))
    assert 0.4 < strong.float().mean() < 0.6 < weak.float().mean()
    assert (strong * sphere[:, 2]).mean() > 0.05


def test_plane_crop_keeps_a_cap_with_the_configured_fraction(sphere):
    for kept in apply_step("cut", sphere, 0.5)["kept"]:
        assert kept.sum() == math.ceil(0.7 * 1024)
        assert sphere[kept].mean(0).norm() == pytest.approx(
            0.3, abs=0.02
        )  # Archimedes' hat-box theorem


def test_noise_scale_and_tilt_reach_their_limits(sphere):
    assert (apply_step("noise", sphere, 0.5)["points"] - sphere).std() == pytest.approx(
        0.01, rel=0.02
    )
    factors = apply_step("stretch", torch.ones(1, 3), 1.0, batch_size=500)["points"]
    assert factors.aminmax() == pytest.approx((0.8, 1.25), abs=0.01)
    matrices = apply_step("leaning", torch.eye(3), 0.5, batch_size=500)["points"]
    assert np.abs(Rotation.from_matrix(matrices).as_rotvec()).max() == pytest.approx(0.79 / 2, 1e-3)


@pytest.mark.parametrize(("step_name", "fraction"), [("clutter", 0.3), ("strays", 0.05)])
def test_replaced_points_are_unlabeled(step_name, fraction, sphere):
    changed = apply_step(step_name, sphere, 1.0)
    moved = (changed["points"] != sphere).any(2)
    assert moved.equal(changed["labels"] == UNLABELLED)
    assert moved.float().mean() == pytest.approx(fraction, rel=0.1)


def test_clutter_is_a_tangent_horizontal_or_vertical_plane(sphere):
    for points, labels in zip(*apply_step("clutter", sphere, 1.0).values(), strict=True):
        patch = points[labels == UNLABELLED]
        normal = torch.linalg.svd(patch - patch.mean(0)).Vh[2]
        assert (patch @ normal).abs().tolist() == pytest.approx([1] * len(patch), abs=0.01)
        assert abs(normal[2]) < 1e-3 or patch[:, 2].max() < -0.99


def test_geodesic_distances_match_dijkstra():
    nodes = torch.rand(40, 3)
    graph = kneighbors_graph(nodes.numpy(), NEIGHBOR_COUNT, mode="distance")
    actual = compute_geodesic_distances(nodes[None], torch.tensor([[0, 7]]))[0]
    np.testing.assert_allclose(actual.T, dijkstra(graph.T, indices=[0, 7]), atol=1e-5)


def test_posing_bends_at_the_joint_and_keeps_parts_rigid():
    around, along = torch.rand(2, 4000) * torch.tensor([[2 * math.pi], [1.0]])
    rod = sample_uniformly(
        torch.stack([0.08 * around.cos(), 0.08 * around.sin(), along - 0.5], 1), 512
    )
    posed = apply_step("posing", rod, 0.3, (rod[:, 2] > 0).long())["points"]
    for half in rod[:, 2] > 0.15, rod[:, 2] < -0.15:
        for points in posed:
            np.testing.assert_allclose(pdist(points[half]), pdist(rod[half]), atol=1e-4)
    assert min(cdist(points, points).max() for points in posed) < 0.9


def test_posing_does_not_change_a_single_part_shape(sphere):
    torch.testing.assert_close(apply_step("posing", sphere / 2, 1.0)["points"][0], sphere / 2)


def test_summary_shows_the_maximum_severity_in_physical_units():
    steps = {
        "tilt": {"type": "RandomTilt", "clip": math.pi / 2, "shares": [1, 1, 0, 0]},
        "noise": {"type": "DepthNoise", "sigma": 0.025, "shares": [1, 1, 1, 1]},
        "view": {"type": "SensorView", "shares": [0, 1, 1, 0]},
        "outliers": {"type": "Strays", "shares": [1, 0, 0, 0]},
    }
    simulator, restored = (FittedSimulator(steps, simulations=1) for _ in range(2))
    simulator.fit(None, lambda n: {"points": torch.rand(n, 8, 3), "size": torch.full((n,), 0.2)})
    restored.load_state_dict(simulator.state_dict())
    assert [row["at maximum severity"] for row in restored.summary()] == [
        "tilt up to 30 degrees per axis",
        "sigma 0.025 radii (about 5 mm)",
        "2 views",
        "disabled",
    ]


@pytest.mark.parametrize("type_name", sorted(DEGRADATIONS.module_dict))
def test_every_corruption_describes_its_severity(type_name):
    assert not DEGRADATIONS.build({"type": type_name}).format_severity(1).startswith("severity")


def test_any_pose_skips_corruptions_that_need_an_up_axis():
    assert set(STEPS) - set(FittedSimulator(STEPS, any_pose=True).steps) == {"leaning", "clutter"}
