import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.nn import functional

from pcda.geometry.canonicalization import canonicalize, compute_canonical_rotation
from pcda.geometry.rotations import rotate


@pytest.mark.parametrize("frame", [None, "heading", "axes"])
def test_canonical_rotation_is_proper_and_reproduces_canonicalize(frame):
    points = torch.rand(4, 50, 3, generator=torch.Generator().manual_seed(0)) ** 2
    rotation = compute_canonical_rotation(points, frame)

    torch.testing.assert_close(points @ rotation, canonicalize(points, frame))
    torch.testing.assert_close(rotation @ rotation.mT, torch.eye(3).expand(4, 3, 3))
    torch.testing.assert_close(rotation.det(), torch.ones(4))


def make_skewed_cloud(seed):
    random = np.random.default_rng(seed)
    return torch.from_numpy(random.exponential([1, 3, 0.3], (1, 200, 3)) / 10).float()


@given(st.integers(0, 1000))
def test_pca_frame_matches_numpy_and_is_rotation_invariant(seed):
    points = make_skewed_cloud(seed)
    rotated = points @ torch.from_numpy(Rotation.random(None, seed).as_matrix()).float()
    torch.testing.assert_close(
        canonicalize(rotated, "axes"), canonicalize(points, "axes"), atol=1e-3, rtol=0
    )
    smallest, middle, largest = np.linalg.eigvalsh(np.cov(points[0].T))
    np.testing.assert_allclose(
        np.cov(canonicalize(points, "axes")[0].T), np.diag([middle, smallest, largest]), atol=1e-5
    )
    volume = torch.linalg.det(points[0, :3]).item()  # a reflection would flip its sign
    assert torch.linalg.det(canonicalize(points, "axes")[0, :3]).item() == pytest.approx(
        volume, abs=1e-6
    )


def test_pca_frame_preserves_norms_of_symmetric_shapes():
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1])] * 3)
    for shape in (
        corners,
        corners * torch.tensor([1, 0.5, 0]),
        functional.normalize(torch.randn(99, 3)),
    ):
        torch.testing.assert_close(
            canonicalize(shape[None], "axes")[0].norm(dim=1), shape.norm(dim=1), atol=1e-3, rtol=0
        )


@given(st.floats(-3, 3))
def test_heading_frame_is_yaw_invariant_up_to_180_degrees(angle):
    points = make_skewed_cloud(0)
    rotated = canonicalize(rotate(points, 2, torch.tensor([angle])), "heading")
    torch.testing.assert_close(
        rotated.abs(), canonicalize(points, "heading").abs(), atol=1e-5, rtol=0
    )
    assert rotated[..., 0].std() > rotated[..., 1].std()
