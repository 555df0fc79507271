"""Depth camera corruptions, inner faces, and severities that come from measurements."""

import numpy as np
import pytest
import torch
import trimesh
from registration_scenes import create_box

from pcda.datasets.folders import ClassFolder
from pcda.registry import DEGRADATIONS
from pcda.simulation import FittedSimulator


def corrupt_wedge(type_name, severity, **options):
    """Return a wedge whose ridge faces a sensor that looks along x, and its corrupted points."""
    y, z = torch.cartesian_prod(*[torch.linspace(-0.6, 0.6, 41)] * 2).T
    points = torch.stack([y.abs() - 0.3, y, z], 1).expand(4, -1, -1)
    kept = torch.ones(points.shape[:2], dtype=torch.bool)
    clouds = {
        "points": points,
        "kept": kept,
        "azimuth": torch.zeros(4),
        "elevation": torch.zeros(4),
    }
    corruption = DEGRADATIONS.build(dict(options, type=type_name))
    corrupted = corruption(clouds, torch.full((4, 1), severity))["points"]
    torch.testing.assert_close(corrupted[..., 1:], points[..., 1:])
    return points, corrupted


def test_depth_steps_quantize_to_the_nearest_level():
    points, corrupted = corrupt_wedge("DepthSteps", 0.5, step=0.2)
    levels = (corrupted[..., 0] - corrupted[:, :1, 0]) / 0.1
    torch.testing.assert_close(levels, levels.round(), atol=1e-4, rtol=0)
    assert (corrupted - points).abs().max() <= 0.0501


def test_smoothing_rounds_the_ridge_and_preserves_planes():
    points, corrupted = corrupt_wedge("SmoothedEdges", 1.0)
    changes, offsets = (corrupted - points)[..., 0], points[..., 1].abs()
    assert changes[offsets < 0.01].min() > 0.04
    assert changes[(offsets > 0.2) & (offsets < 0.4)].mean().abs() < 0.01


def test_background_is_a_plane_behind_the_silhouette():
    points, corrupted = corrupt_wedge("MaskBackground", 1.0, share=1.0, depth=0.5)
    changes = (corrupted - points)[..., 0]
    assert changes.min() >= 0 and corrupted[..., 0].max() < 0.8
    assert not changes[points[..., 1:].abs().amax(2) < 0.45].any()
    background = corrupted[0, changes[0] > 0]
    assert len(background) > 20
    assert torch.linalg.svdvals(background - background.mean(0))[2] < 1e-4


def test_measurements_replace_the_fit_of_their_corruptions():
    steps = {
        "noise": dict(type="DepthNoise", sigma=0.04, usual=[1, 0, 0, 0]),
        "edge": dict(type="PictureEdge", shares=[0, 1, 0, 0]),
        "steps": dict(type="DepthSteps"),
    }
    simulator = FittedSimulator(steps)
    simulator.apply_measurements({"noise": torch.full((20,), 0.01), "occlusion": torch.zeros(20)})
    assert simulator.probabilities["noise"].tolist() == [0.25, 0, 0.75, 0]  # severity 0.5
    assert [row["probabilities"] for row in simulator.summary()] == ["measured", "fixed", "fitted"]


@pytest.mark.parametrize("outer_surface", [False, True])
def test_outer_surface_omits_faces_inside_a_closed_housing(tmp_path, outer_surface):
    plates = [create_box((30, 30, 1), (0, 0, height)) for height in (-10, 0, 10)]
    trimesh.util.concatenate([create_box((40, 40, 40)), *plates]).export(tmp_path / "housing.stl")
    (entry,) = ClassFolder(str(tmp_path), outer_surface=outer_surface).entries()
    points = entry.read().points
    assert (np.abs(points).max(1) < 19).any() != outer_surface
    assert (np.abs(points) > 19.99).sum(0).min() > 1000
