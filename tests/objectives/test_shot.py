"""SHOT's components, against direct implementations of their equations."""

import numpy as np
import pytest
import torch
from helpers import build_random_batch, build_tiny_model
from scipy.spatial.distance import cdist
from scipy.stats import entropy

from pcda.clouds import UNLABELLED
from pcda.engine.schedulers import InverseDecayLR
from pcda.labellers import NearestCentroid
from pcda.models import Prediction
from pcda.objectives import InformationMaximization


def test_information_loss_is_the_negative_mutual_information():
    model, batch = build_tiny_model("source_only/small_folder").eval(), build_random_batch()
    with torch.no_grad():
        model.heads[0].out.weight *= 100
        losses = InformationMaximization(model)(model, batch)
        probabilities = model.predict(batch.target).probabilities.numpy()
    assert losses["entropy"] == pytest.approx(entropy(probabilities, axis=1).mean(), abs=1e-4)
    assert losses["diversity"] == pytest.approx(-entropy(probabilities.mean(0)), abs=1e-4)


def test_pseudo_labels_are_nearest_centroids_of_the_predicted_classes():
    rng = np.random.default_rng(0)
    features, probabilities = rng.normal(size=(60, 5)), rng.dirichlet([1, 1, 1], 60)
    probabilities = np.column_stack([0.99 * probabilities, np.full(60, 0.01)])
    unit_features = np.column_stack([features, np.ones(60)])
    unit_features /= np.linalg.norm(unit_features, axis=1, keepdims=True)
    centroids = [np.average(unit_features, 0, probabilities[:, index]) for index in range(3)]
    expected = cdist(unit_features, centroids, "cosine").argmin(1)
    centroids = [unit_features[expected == index].mean(0) for index in range(3)]
    expected = cdist(unit_features, centroids, "cosine").argmin(1)

    labeller = NearestCentroid(None)
    target = [Prediction(torch.tensor(features).float(), torch.tensor(probabilities).float())]
    assert labeller.propose([], target, 0).tolist() == expected.tolist()
    labeller.observe([], [], torch.tensor([3] + [UNLABELLED] * 59))
    assert labeller.propose([], target, 0)[0] == 3


def test_learning_rate_follows_the_inverse_decay():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.01)
    scheduler, rates = InverseDecayLR(optimizer, end=10, by_epoch=False), []
    for _ in range(10):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert rates == pytest.approx([0.01 / (1 + step) ** 0.75 for step in range(10)])
