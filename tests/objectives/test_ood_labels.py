"""Source batches that contain clouds with `OOD_LABEL`."""

import numpy as np
import pytest
import torch
from helpers import SMALL_CONFIGS, build_random_batch, build_tiny_model
from scipy.special import log_softmax

from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.objectives.supervised import compute_mean_cross_entropy


def test_ood_cloud_has_a_uniform_target_distribution():
    logits, labels = torch.randn(2, 4, 3), torch.tensor([2, OOD_LABEL, UNLABELLED, 0])
    targets = np.array([[0, 0, 1], [1 / 3] * 3, [0, 0, 0], [1, 0, 0]])
    expected = -(targets * log_softmax(logits.numpy(), -1)).sum() / 3
    assert compute_mean_cross_entropy(logits, labels).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("config", [name for name in SMALL_CONFIGS if name.endswith("_folder")])
def test_every_objective_accepts_ood_labels(config):
    model, batch = build_tiny_model(config), build_random_batch(points=128)
    batch.source_labels[0], batch.progress = OOD_LABEL, 0.9
    for objective in model.objectives.values():
        assert all(loss.isfinite() for loss in objective(model, batch).values())
