"""The default source-free labeller changes predictions only on evidence."""

import pytest
import torch
from helpers import build_tiny_model
from torch.nn import functional

from pcda.clouds import UNLABELLED
from pcda.labellers import GatedRefinement
from pcda.models import Prediction


def propose_labels(clusters, predicted, noise=0.05, is_shifted=False):
    torch.manual_seed(0)
    labeller = GatedRefinement(build_tiny_model("source_only/small_folder"), share=1.0)
    labeller.is_shifted, count = is_shifted, len(clusters)
    clouds = {"points": torch.rand(32, 3).repeat(count, 1, 1)}
    labeller.observe([], [clouds], torch.full((count,), UNLABELLED))
    labeller.observe_ood_labels(torch.zeros(count, dtype=torch.bool))
    features = torch.eye(16)[clusters] + noise * torch.randn(count, 16)
    probabilities = 0.97 * functional.one_hot(predicted, 3) + 0.01
    return labeller.propose([], [Prediction(features, probabilities)], 0)


def test_distinct_clusters_correct_a_class_that_is_mostly_misclassified():
    classes = torch.arange(3).repeat_interleave(30)
    predicted = classes.clone()
    predicted[60:80] = 1
    assert propose_labels(classes, predicted).tolist() == classes.tolist()


@pytest.mark.parametrize(
    ("clusters", "classes"),
    [([0, 1, 2], [0, 1, 2]), ([0, 1, 1], [0, 1, 1]), ([0, 1, 2, 2], [0, 0, 1, 2])],
    ids=["all classes", "absent class", "two classes in one cluster"],
)
def test_correct_predictions_get_no_pseudo_labels(clusters, classes):
    clusters, classes = (torch.tensor(each).repeat_interleave(30) for each in (clusters, classes))
    assert (propose_labels(clusters, classes) == UNLABELLED).all()


def test_neighbors_correct_scattered_errors_only_after_a_domain_shift():
    classes = torch.arange(3).repeat_interleave(30)
    predicted = classes.where(torch.arange(90) % 6 > 0, (classes + 1) % 3)
    assert (propose_labels(classes, predicted, noise=0.25) == UNLABELLED).all()
    labels = propose_labels(classes, predicted, noise=0.25, is_shifted=True)
    assert (labels != classes).sum() < (predicted != classes).sum() / 2
