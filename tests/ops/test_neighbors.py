"""kNN search and farthest point sampling on the CPU, compared with brute-force references."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from pcda import ops


@given(st.integers(1, 400), st.integers(1, 80), st.sampled_from([1, 2, 5, 500]), st.randoms())
def test_knn_returns_the_smallest_distances_with_ties(point_count, k, level_count, rng):
    k = min(k, point_count)
    torch.manual_seed(rng.getrandbits(32))
    queries, references = (torch.randint(level_count, (2, n, 3)).float() for n in (37, point_count))
    references[0] = references[0].sort(0).values
    squared_distances = (queries[:, :, None] - references[:, None]).square().sum(3)
    indices = ops.knn(queries, references, k)
    assert all(len(set(row)) == k for row in indices.flatten(0, 1).tolist())
    assert (
        squared_distances.gather(2, indices)
        .sort()
        .values.equal(squared_distances.sort().values[..., :k])
    )


@pytest.mark.parametrize("invalid_value", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize("fraction", [0.1, 0.9, 1.0])
def test_knn_indices_are_in_range_for_non_finite_inputs(fraction, invalid_value):
    x = torch.randn(3, 100, 4).masked_fill(torch.rand(3, 100, 1) < fraction, invalid_value)
    indices = ops.knn(x, x, 20)
    assert indices.min() >= 0 and indices.max() < 100


@pytest.mark.parametrize(
    ("point_count", "reference_count", "k"), [(7, 9, 9), (300, 211, 20), (1500, 2100, 1)]
)
def test_knn_matches_a_kd_tree(point_count, reference_count, k):
    queries, references = torch.rand(2, point_count, 3), torch.rand(2, reference_count, 3)
    neighbors = ops.gather(references, ops.knn(queries, references, k))
    distances = (neighbors - queries[:, :, None]).norm(dim=3).sort().values
    for cloud in range(2):
        expected = KDTree(references[cloud]).query(queries[cloud], k)[0].reshape(point_count, k)
        np.testing.assert_allclose(distances[cloud], expected, atol=1e-5)


@given(st.integers(1, 70), st.sampled_from([2, 1000]), st.randoms())
def test_farthest_point_sample_maximizes_the_minimum_distance(point_count, level_count, rng):
    torch.manual_seed(rng.getrandbits(32))
    points, start = (
        torch.randint(level_count, (2, point_count, 3)).float(),
        torch.randint(point_count, (2,)),
    )
    indices = ops.farthest_point_sample(points, point_count, start)
    with ops.using("portable"):
        assert ops.farthest_point_sample(points, point_count, start).equal(indices)
    for cloud, order in zip(points, indices.tolist(), strict=True):
        squared_distances = (cloud[:, None] - cloud).square().sum(2)
        assert sorted(order) == list(range(point_count))
        for step in range(1, point_count):
            min_distances = squared_distances[order[:step]].min(0).values
            assert min_distances[order[step]] == min_distances.max()
    assert indices[:, 0].equal(start)
