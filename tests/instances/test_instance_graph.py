import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pcda.instances.graph import (
    Edges,
    estimate_spacing,
    find_neighbors,
    fit_local_planes,
    label_components,
    merge_regions,
)


def test_local_planes_match_an_eigendecomposition():
    points = np.random.default_rng(0).normal(size=(200, 3))
    _, neighbors = find_neighbors(points, 10, np.inf)
    normals, deviations = fit_local_planes(points, neighbors)
    variances, axes = np.linalg.eigh([np.cov(points[rows].T, bias=True) for rows in neighbors])
    np.testing.assert_allclose(deviations**2, variances, atol=1e-9)
    np.testing.assert_allclose(abs((normals * axes[..., 0]).sum(1)), 1, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_region_merging_on_a_complete_graph_matches_scipy_average_linkage(seed):
    edges = Edges(*np.triu_indices(30, 1))
    costs = np.random.default_rng(seed).random(len(edges.first))
    labels = merge_regions(np.arange(30), edges, costs, 0.4)
    expected = fcluster(linkage(costs, "average"), 0.4, "distance")
    assert np.array_equal(labels[:, None] == labels, expected[:, None] == expected)


@pytest.mark.parametrize("edge_count", [0, 60, 300])
def test_components_match_scipy(edge_count):
    edges = Edges(*np.random.default_rng(0).integers(100, size=(2, edge_count)))
    matrix = coo_array((np.ones(edge_count), edges), shape=(100, 100))
    assert np.array_equal(label_components(100, edges), connected_components(matrix, False)[1])


def test_spacing_of_a_large_grid_is_its_pitch():
    points = np.indices((300, 300, 1)).reshape(3, -1).T * 0.02
    assert estimate_spacing(points) == pytest.approx(0.02, rel=0.15)
