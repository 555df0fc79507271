import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from pcda.geometry.rotations import rotate
from pcda.registry import TRANSFORMS

POINTS = torch.randn(200, 10, 3, generator=torch.Generator().manual_seed(0))


def apply_transform(type_name, **options):
    return TRANSFORMS.build(dict(type=type_name, **options))({"points": POINTS})["points"]


@pytest.mark.parametrize("axis", range(3))
def test_rotate_matches_scipy(axis):
    rotated = rotate(POINTS[:1], axis, torch.tensor([0.7]))[0]
    expected = Rotation.from_euler("xyz"[axis], 0.7).apply(POINTS[0].numpy())
    np.testing.assert_allclose(rotated, expected, atol=1e-5)


def test_random_yaw_preserves_z_and_covers_all_angles():
    rotated = apply_transform("RandomTurn")
    assert rotated[..., 2].equal(POINTS[..., 2])
    before, after = (
        torch.view_as_complex(points[..., :2].contiguous()) for points in (POINTS, rotated)
    )
    torch.testing.assert_close(
        after / before, (after / before)[:, :1].expand(-1, 10), atol=1e-4, rtol=0
    )
    assert np.histogram((after / before)[:, 0].angle(), 6, (-np.pi, np.pi))[0].min() > 15


@pytest.mark.parametrize(("type_name", "limit"), [("Jitter", 0.02), ("RandomShift", 0.1)])
def test_displacements_reach_their_limit(type_name, limit):
    assert (apply_transform(type_name) - POINTS).abs().max() == pytest.approx(limit, rel=0.02)


def test_scaling_and_tilt_are_similarity_transforms():
    ratios = apply_transform("RandomScale") / POINTS
    assert ratios.flatten(1).std(1).max() < 1e-6 and 0.8 <= ratios.min() < ratios.max() <= 1.25
    tilted = apply_transform("RandomTilt")
    torch.testing.assert_close(tilted @ tilted.mT, POINTS @ POINTS.mT, atol=1e-4, rtol=0)
    assert 0.95 < torch.cosine_similarity(tilted, POINTS, 2).min() < 0.999
