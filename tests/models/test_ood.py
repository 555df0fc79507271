"""The OOD detector and its threshold."""

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

from pcda.models.ood import NEIGHBOR_COUNT, OODDetector


def test_ood_score_matches_scikit_learn_neighbors():
    detector = OODDetector.from_references(torch.randn(50, 6), torch.randn(50, 4))
    extents, features = torch.randn(5, 4), torch.randn(5, 6)
    centered = features - detector.centre
    embeddings = torch.cat([centered / centered.norm(dim=1, keepdim=True), 2.5 * extents], 1)
    index = NearestNeighbors(n_neighbors=NEIGHBOR_COUNT).fit(detector.known)
    distances, _ = index.kneighbors(embeddings)
    actual = detector(features, torch.full((5, 4), 0.25), extents)
    np.testing.assert_allclose(actual, 1.75 * distances.mean(1), rtol=1e-5)


def test_leave_one_out_skips_the_cloud_itself():
    features, extents = torch.randn(20, 8), torch.randn(20, 4)
    detector = OODDetector.from_references(features, extents)
    expected = torch.cdist(detector.known, detector.known).sort().values[:, 1:3].mean(1)
    actual = detector(features, torch.ones(20, 1), extents, leave_one_out=True)
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)


def test_clustering_bounds_the_references_and_preserves_the_scores(monkeypatch):
    monkeypatch.setattr("pcda.models.ood.MAX_CLUSTERS", 40)
    torch.manual_seed(0)
    prototypes = torch.randn(6, 16)
    features = prototypes[torch.arange(205) % 4] + 0.02 * torch.randn(205, 16)
    detector = OODDetector.from_references(features, torch.zeros(205, 4))
    clustered = detector.cluster_references(200)
    assert len(clustered.known) == 45 and torch.equal(clustered.known[40:], detector.known[200:])
    inputs = prototypes, torch.ones(6, 1), torch.zeros(6, 4)
    torch.testing.assert_close(clustered(*inputs), detector(*inputs), atol=0.03, rtol=0)
