"""Pseudo labels for the crops of a segmented scene, on generated walls, foliage and rods."""

import numpy as np
import pytest
import scipy.stats
import torch
from helpers import build_tiny_model
from torch.nn import functional

from pcda.clouds import UNLABELLED
from pcda.labellers import fragments
from pcda.models import Prediction

WALL, FOLIAGE, ROD = range(3)
LABELS = torch.arange(30) % 3
WHOLE_SIDES = torch.tensor([[6, 0.01, 3], [3, 3, 3], [0.05, 0.05, 3]])  # in meters
POINT_COUNT = 200


def generate_clouds(sides, labels=None):
    """Return points that fill boxes with about the `sides` `[B, 3]`."""
    sides = sides * (0.9 + 0.2 * torch.rand_like(sides))
    points = (torch.rand(len(sides), POINT_COUNT, 3) - 0.5) * sides[:, None]
    radii = points.norm(dim=2).amax(1)
    counts = torch.full((len(sides),), POINT_COUNT)
    clouds = {"points": points / radii[:, None, None], "size": radii, "counts": counts}
    return clouds if labels is None else {**clouds, "labels": labels}


def propose_labels(source_sides, target_sides, predicted):
    options = {"data.source_unit": "m", "data.target_unit": "m"}
    labeller = build_tiny_model("recommended/small_folder", options).labeller
    labeller.min_silhouette = 1
    source = generate_clouds(source_sides[LABELS], LABELS)
    given = torch.full_like(predicted, UNLABELLED)
    labeller.observe([source], [generate_clouds(target_sides)], given)
    probabilities = (4.0 * functional.one_hot(predicted, 3)).softmax(1)
    return labeller.propose([], [Prediction(torch.randn(len(predicted), 16), probabilities)], 0)


def test_pieces_and_mergers_get_the_class_of_their_local_shape():
    sides = torch.tensor([[1, 0.01, 1], [1, 1, 1], [9, 2, 1.5], [0.05, 0.05, 3]]).repeat(8, 1)
    expected = torch.tensor([WALL, FOLIAGE, FOLIAGE, ROD]).repeat(8)
    predicted = torch.tensor([ROD, WALL, WALL, ROD]).repeat(8)
    assert propose_labels(WHOLE_SIDES, sides, predicted).equal(expected)


@pytest.mark.parametrize("scale", [0.9, 3])
def test_target_without_small_fragments_keeps_the_default_corrections(scale):
    labels = propose_labels(WHOLE_SIDES, scale * WHOLE_SIDES[LABELS], LABELS)
    assert (labels == UNLABELLED).all()


def test_local_shape_is_not_used_if_it_does_not_identify_the_source_classes():
    wall_sides = torch.tensor([[6, 0.01, 3], [3, 0.01, 6], [4.3, 0.01, 4.3]])
    assert (propose_labels(wall_sides, wall_sides[LABELS] / 4, LABELS) == UNLABELLED).all()


def test_local_shape_ignores_padding_and_the_length_scale():
    clouds = generate_clouds(WHOLE_SIDES)
    padded = {**clouds, "points": clouds["points"].repeat(1, 2, 1), "size": 4 * clouds["size"]}
    torch.testing.assert_close(
        fragments.compute_local_shapes([padded], 8.0), fragments.compute_local_shapes([clouds], 2.0)
    )


def test_log_density_matches_scipy_up_to_a_constant():
    samples, queries = torch.randn(20, 3), torch.randn(10, 3)
    scale = np.cov(samples.T, bias=True) + fragments.MIN_LOG_STD**2 * np.eye(3)
    expected = scipy.stats.multivariate_t(samples.mean(0), scale, df=5).logpdf(queries)
    assert np.ptp(fragments._compute_log_density(samples, queries, 5).numpy() - expected) < 1e-4


def test_class_without_source_clouds_has_probability_zero():
    descriptors = fragments.CropDescriptors(torch.randn(30, 4), torch.randn(30, 2))
    model = fragments.FragmentModel(descriptors, LABELS, descriptors)
    probabilities = model.predict_probabilities(torch.randn(30, 4).softmax(1))
    assert (probabilities[:, 3] == 0).all() and probabilities.sum(1).allclose(torch.ones(30))


def test_sampling_probability_is_proportional_to_the_point_count():
    counts = torch.tensor([25, 50, 100]).repeat(2000)
    frequencies = fragments.sample_by_point_count(counts, 0).view(-1, 3).float().mean(0)
    assert frequencies.tolist() == pytest.approx([0.25, 0.5, 1], abs=0.04)
