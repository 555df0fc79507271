"""The normals and the descriptors of `ViewDGCNN`."""

import pytest
import torch
from scipy.spatial.transform import Rotation

from pcda.geometry.view_normals import estimate_view_normals
from pcda.registry import MODELS


@pytest.mark.parametrize("seed", range(3))
def test_normals_of_a_spherical_cap_point_outward(seed):
    directions = torch.nn.functional.normalize(torch.randn(1500, 3), dim=1)
    rotation = torch.tensor(Rotation.random(random_state=seed).as_matrix()).float()
    cap = directions[directions[:, 2] > 0.4] @ rotation
    normals, deviations = estimate_view_normals((cap - cap.mean(0))[None], 10)
    assert (normals[0] * cap).sum(1).quantile(0.02) > 0.97 and deviations.median() < 0.1


def test_features_depend_on_size_and_are_finite_for_repeated_points():
    encoder = MODELS.build(dict(type="ViewDGCNN", widths=[8], global_width=16, size=True)).eval()
    points = torch.randn(1, 3, 3).repeat(2, 12, 1)
    features = encoder(points, size=torch.tensor([0.01, 0.02])).point_features
    assert features.isfinite().all() and not torch.allclose(features[0], features[1])
