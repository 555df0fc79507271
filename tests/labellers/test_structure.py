"""TargetStructure and its corrections, on synthetic features with known labels."""

import numpy as np
import pytest
import scipy.optimize
import torch
from helpers import build_tiny_model
from sklearn.metrics import silhouette_score
from torch.nn import functional

from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.labellers import correction
from pcda.labellers.clusters import compute_eigenvalue_ratios, find_clusters
from pcda.models import Prediction

LABELS = torch.arange(90) % 3
PROPORTIONS = torch.tensor([[0.02, 0.02, 1], [1, 1, 0.02], [0.6, 0.6, 0.6]])  # rod, plate, ball


def generate_clouds(proportions):
    return {"points": torch.randn(90, 32, 3) * proportions / 3, "labels": LABELS}


def propose_labels(features, probabilities, target, given=None, is_ood=None, **options):
    options = {f"model.objectives.source.labeller.{key}": value for key, value in options.items()}
    labeller = build_tiny_model("recommended/small_folder", options).labeller
    given = torch.full((90,), UNLABELLED) if given is None else given
    labeller.observe([generate_clouds(PROPORTIONS[LABELS, None])], [target], given)
    labeller.observe_simulated_scans([generate_clouds(PROPORTIONS[LABELS, None])])
    if is_ood is not None:
        labeller.observe_ood_labels(is_ood)
    return labeller.propose([], [Prediction(features, probabilities)], 0)


def test_clustering_recovers_separated_classes_and_their_silhouette():
    features = functional.normalize(functional.one_hot(LABELS, 16) + 0.1 * torch.randn(90, 16))
    centers, silhouette = find_clusters(features, torch.randn(90, 3).softmax(1))
    assert sorted(centers.argmax(1).tolist()) == [0, 1, 2]
    assert silhouette == pytest.approx(
        silhouette_score(features, LABELS, metric="cosine"), abs=1e-5
    )


def test_absent_class_gets_no_cluster():
    expected = LABELS % 2
    features = functional.one_hot(expected, 16) + 0.05 * torch.randn(90, 16)
    probabilities = torch.tensor([[0.7, 0.25, 0.05], [0.25, 0.7, 0.05]])[expected]
    target = generate_clouds(PROPORTIONS[expected, None])
    assert propose_labels(features, probabilities, target, share=1, clear=0).equal(expected)


def test_presence_is_independent_of_a_per_class_bias():
    def predict(labels, margin):
        logits = margin * functional.one_hot(labels, 4) + 0.5 * torch.randn(len(labels), 4)
        return (logits + torch.tensor([-1.0, 0, 0, 1.5])).softmax(1)

    simulated_labels = torch.arange(400) % 4
    target = predict(torch.arange(600) % 3, margin=2.5)
    assert (target.argmax(1) == 3).float().mean() > 0.2
    presence = correction.estimate_class_presence(
        target, predict(simulated_labels, 3), simulated_labels
    )
    assert (presence[:3] > 0.8).all() and presence[3] < 0.05


def test_alignment_assigns_few_pseudo_labels_to_absent_classes(monkeypatch):
    monkeypatch.setattr(
        "pcda.labellers.structure.estimate_class_presence", lambda *_: torch.tensor([1, 1, 0.01])
    )
    expected = LABELS % 2
    probabilities = (functional.one_hot(expected, 3) + 0.5 * torch.randn(90, 3)).softmax(1)
    assert (probabilities.argmax(1) == 2).any()
    labels = propose_labels(
        torch.randn(90, 16), probabilities, generate_clouds(1), share=1, clear=1
    )
    assert (labels != 2).all() and (labels == expected).float().mean() > 0.8


def test_unknown_labels_propagate_to_similar_clouds():
    features = functional.one_hot(LABELS, 16) + 0.05 * torch.randn(90, 16)
    is_given = torch.arange(90) < 6
    given = LABELS.where(is_given & (LABELS < 2), UNLABELLED)
    probabilities = torch.tensor([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.8, 0.1, 0.1]])[LABELS]
    is_ood = is_given & (LABELS == 2)
    labels = propose_labels(
        features, probabilities, generate_clouds(1), given, is_ood, share=1, clear=1
    )
    assert (labels == LABELS.masked_fill(LABELS == 2, OOD_LABEL)).float().mean() > 0.95


def test_eigenvalue_ratios_separate_curves_surfaces_and_volumes():
    points = torch.rand(3, 128, 3) * torch.tensor([[1.0, 0, 0], [1, 1, 0], [1, 1, 1]])[:, None]
    assert (compute_eigenvalue_ratios(points) < -2).tolist() == [
        [True, True],
        [True, False],
        [False, False],
    ]


def test_separated_clusters_correct_two_swapped_classes():
    features = functional.one_hot(LABELS, 16) + 0.05 * torch.randn(90, 16)
    swapped = torch.tensor([[0.3, 0.6, 0.1], [0.6, 0.3, 0.1], [0.1, 0.1, 0.8]])[LABELS]
    labels = propose_labels(features, swapped, generate_clouds(PROPORTIONS[LABELS, None]))
    assert (labels == LABELS).sum() == (labels != UNLABELLED).sum() == 72


def test_no_pseudo_labels_when_confidence_is_high_and_a_class_is_absent():
    probabilities = (3 * functional.one_hot(LABELS % 2, 3) + 0.3 * torch.randn(90, 3)).softmax(1)
    labels = propose_labels(torch.randn(90, 16), probabilities, generate_clouds(1), share=1)
    assert (labels == UNLABELLED).all()


def test_given_labels_are_preserved_and_propagated():
    features = functional.one_hot(LABELS, 16) + 0.05 * torch.randn(90, 16)
    given = LABELS.where(torch.arange(90) < 6, UNLABELLED)
    biased_probabilities = torch.tensor([0.6, 0.2, 0.2]).expand(90, 3)
    assert propose_labels(
        features, biased_probabilities, generate_clouds(1), given, share=1, clear=1
    ).equal(LABELS)


def test_alignment_strength_ranges_from_identity_to_prior():
    probabilities = (torch.randn(200, 4) + torch.tensor([2.0, 0, 0, -1])).softmax(1)
    prior = torch.tensor([0.1, 0.2, 0.3, 0.4])
    torch.testing.assert_close(
        correction.align_distribution(probabilities, prior, 0), probabilities
    )
    marginals = correction.align_distribution(probabilities, prior, 1).mean(0)
    assert marginals.tolist() == pytest.approx(prior.tolist(), abs=1e-3)


def test_label_propagation_matches_gaussian_process_map_estimate():
    features, probabilities = functional.normalize(torch.randn(8, 3)), torch.randn(8, 3).softmax(1)
    given, prior = torch.arange(8) % 3, np.log(probabilities.double().numpy() + 0.01)
    distances = 1 - (features @ features.T).numpy()
    kernel = correction.KERNEL_AMPLITUDE * np.exp(-distances / correction.KERNEL_LENGTH_SCALE)

    def compute_negative_log_posterior(flat_offsets):
        offsets = flat_offsets.reshape(8, 3)
        log_likelihood = scipy.special.log_softmax(prior + offsets, 1)[range(8), given].sum()
        return (offsets * np.linalg.solve(kernel, offsets)).sum() / 2 - log_likelihood

    mode = scipy.optimize.minimize(compute_negative_log_posterior, np.zeros(24)).x.reshape(8, 3)
    actual = correction.propagate_labels(probabilities, features, given)
    np.testing.assert_allclose(actual, scipy.special.softmax(prior + mode, 1), atol=2e-3)
