"""The OOD threshold, on distances from known distributions."""

import pytest
import torch

from pcda.models.rejection import RejectionPolicy, ThresholdSamples

EMPTY = torch.empty(0)


def sample_distances(count, log_mean):
    return (log_mean + 0.2 * torch.randn(count)).exp()


def compute_threshold(unlabeled=EMPTY, known=EMPTY, unknown=EMPTY, simulated_log_mean=-0.5):
    simulated = sample_distances(500, simulated_log_mean)
    return RejectionPolicy().compute_threshold(
        ThresholdSamples(simulated, unlabeled, known, unknown)
    )


@pytest.mark.parametrize("domain_gap", [0, 2])
@pytest.mark.parametrize("unknown_count", [100, 500, 800])
def test_threshold_separates_two_modes_at_any_ood_fraction(domain_gap, unknown_count):
    known = sample_distances(1000 - unknown_count, domain_gap)
    unknown = sample_distances(unknown_count, domain_gap + 0.8)
    threshold = compute_threshold(torch.cat([known, unknown]))
    assert (known <= threshold).float().mean() > 0.9
    assert (unknown > threshold).float().mean() > 0.85


@pytest.mark.parametrize("count", [30, 100, 1000])
def test_unimodal_target_is_accepted(count):
    known = sample_distances(count, 1)
    assert (known <= compute_threshold(known)).float().mean() > 0.96


def test_skewed_target_is_accepted():
    known = torch.cat([sample_distances(200, 1), sample_distances(400, 1.55)])
    assert (known <= compute_threshold(known)).float().mean() > 0.99


def test_identical_distances_are_accepted():
    assert compute_threshold(torch.full((100,), 3.0)) >= 3


def test_unknown_labels_set_the_threshold_below_the_simulated_quantile():
    known, unknown = sample_distances(100, 0), sample_distances(30, 0.7)
    threshold = compute_threshold(known=known, unknown=unknown, simulated_log_mean=1)
    assert (known <= threshold).float().mean() > 0.9
    assert (unknown > threshold).float().mean() > 0.8


def test_labeled_threshold_is_in_the_middle_of_a_gap():
    threshold = compute_threshold(known=torch.ones(20), unknown=torch.full((10,), 4.0))
    assert threshold == pytest.approx(2, rel=0.02)


def test_one_atypical_unknown_label_rejects_few_known_objects():
    known = sample_distances(200, 0)
    threshold = compute_threshold(known=known, unknown=torch.ones(1))
    assert (known <= threshold).float().mean() > 0.98


def test_margin_scales_the_threshold_between_labeled_distances():
    samples = ThresholdSamples(EMPTY, EMPTY, torch.full((10,), 1.0), torch.full((5,), 4.0))
    assert RejectionPolicy(margin=1.5).compute_threshold(samples) == pytest.approx(3, rel=0.02)
