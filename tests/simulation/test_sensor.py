"""Sensor corruptions, compared with analytic geometry."""

import math

import numpy as np
import pytest
import scipy.stats
import torch
from scipy.spatial.transform import Rotation

from pcda.registry import DEGRADATIONS, TRANSFORMS

AZIMUTH, ELEVATION = 1.0, 0.5
COS_ELEVATION = math.cos(ELEVATION)
VIEW_DIRECTION = torch.tensor(
    [-math.cos(AZIMUTH) * COS_ELEVATION, math.sin(AZIMUTH) * COS_ELEVATION, math.sin(ELEVATION)]
)


def corrupt_sphere(type_name, severity, batch_size=16, **options):
    """Return a unit sphere, and the entries that the corruption changes."""
    longitudes = torch.arange(1024) * math.pi * (3 - math.sqrt(5))
    heights = torch.linspace(-1, 1, 1024)
    rings = (1 - heights**2).sqrt()
    sphere = torch.stack([rings * longitudes.cos(), rings * longitudes.sin(), heights], 1)[
        torch.randperm(1024)
    ]
    clouds = {
        "points": sphere.expand(batch_size, -1, -1),
        "kept": torch.ones(batch_size, 1024, dtype=torch.bool),
        "azimuth": torch.full((batch_size,), AZIMUTH),
        "elevation": torch.full((batch_size,), ELEVATION),
    }
    step = DEGRADATIONS.build(dict(options, type=type_name))
    return sphere, step(clouds, torch.full((batch_size, 1), severity))


@pytest.mark.parametrize(("severity", "degrees"), [(0, -20), (1 / 3, 15), (0.5, 30), (1, 90)])
def test_sensor_elevation_is_piecewise_linear_in_severity(severity, degrees):
    elevation = corrupt_sphere("SensorHeight", float(severity))[1]["elevation"]
    assert elevation.rad2deg().tolist() == pytest.approx([degrees] * 16, abs=1e-3)


def test_visible_fraction_increases_with_distance_and_view_count():
    fractions = {}
    for distance in 2, 50:
        sphere, changed = corrupt_sphere("SensorView", 1.0, nearest=distance, farthest=distance)
        facing, visible = (
            sphere @ VIEW_DIRECTION - 1 / distance,
            changed["kept"][0],
        )  # 0 on the horizon
        assert (
            visible[facing > 0.25].float().mean() > 0.9
            and visible[facing < -0.3].float().mean() < 0.1
        )
        fractions[distance] = visible.float().mean()
    assert (
        fractions[2]
        < fractions[50]
        < corrupt_sphere("SensorView", 0.1, nearest=50, farthest=50)[1]["kept"].float().mean()
    )


def test_picture_edge_is_independent_of_depth_and_mostly_truncates_the_bottom():
    sphere, changed = corrupt_sphere("PictureEdge", 0.5, batch_size=200, share=0.6)
    kept = changed["kept"].float()
    assert kept.mean(1).max() == pytest.approx(0.7, abs=0.01)  # Archimedes' hat-box theorem
    assert (kept @ (sphere @ VIEW_DIRECTION) / 1024).abs().max() < 0.01
    assert (kept @ sphere[:, 2]).mean() > 10


def test_grazing_removes_points_near_the_silhouette():
    sphere, changed = corrupt_sphere("Grazing", 1.0, least=2)
    facing, kept = sphere @ VIEW_DIRECTION, changed["kept"][0]
    assert kept[facing > 0.8].all() and kept[facing.abs() < 0.2].float().mean() < 0.4


def test_fragment_keeps_a_ball_unless_too_few_points_remain():
    assert corrupt_sphere("Fragment", 0.25)[1]["kept"].float().mean() == pytest.approx(
        1 / 4, abs=0.01
    )
    assert corrupt_sphere("Fragment", 1.0, narrowest=0.1)[1]["kept"].all()


def test_depth_noise_and_flying_pixels_displace_along_rays():
    sphere, changed = corrupt_sphere("DepthNoise", 0.5, sideways=0)
    displacements = changed["points"] - sphere
    assert displacements.cross(VIEW_DIRECTION.expand_as(displacements), dim=2).abs().max() < 1e-6
    assert (displacements @ VIEW_DIRECTION).std() == pytest.approx(0.01, rel=0.03)
    sphere, changed = corrupt_sphere("FlyingPixels", 1.0)
    depth_offsets = (sphere - changed["points"]) @ VIEW_DIRECTION
    assert (
        depth_offsets.min() > -1e-6
        and (depth_offsets > 0).any(0)[(sphere @ VIEW_DIRECTION).abs() < 0.2].float().mean() > 0.9
    )


def test_random_pose_is_uniform_on_so3():
    axes = torch.eye(3).expand(3000, 3, 3)
    matrices = TRANSFORMS.build(dict(type="RandomPose"))({"points": axes})["points"]
    angles = Rotation.from_matrix(matrices.numpy()).magnitude()
    assert scipy.stats.kstest(angles, lambda a: (a - np.sin(a)) / np.pi).pvalue > 1e-3
