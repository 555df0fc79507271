"""Clustering of the target's features, and assignment of the clusters to classes."""

import math
import warnings

import torch
from torch import Tensor
from torch.nn import functional

from pcda import ops

NEIGHBOR_COUNT = 24  # points in a local neighborhood
QUERY_COUNT = 32  # neighborhoods per cloud
KMEANS_ITERATIONS = 15
KMEANS_RESTARTS = 8
TEMPERATURE = 0.1  # of the softmax over cosine similarities
MAX_SILHOUETTE_SAMPLES = 1500  # bounds the distance matrix
ASSIGNMENT_ITERATIONS = 3
SHARING_COST = 4.0  # of a class, per unit of cosine distance to the nearest other cluster


def compute_eigenvalue_ratios(points: Tensor) -> Tensor:
    """Describe the local dimensionality of each cloud.

    Args:
        points: Coordinates in farthest point order, shape `[B, N, 3]`.

    Returns:
        Shape `[B, 2]`: half the logarithm of the two smallest eigenvalues of a neighborhood's
        covariance relative to their total, as the median over neighborhoods. The first value is
        low for a surface, and both are low for a curve.
    """
    graph = ops.knn(points[:, :QUERY_COUNT], points, min(NEIGHBOR_COUNT, points.shape[1]))
    neighbors = ops.gather(points, graph)
    centered = neighbors - neighbors.mean(2, keepdim=True)
    eigenvalues = torch.linalg.eigvalsh(centered.mT @ centered).clamp_min(0)
    ratios = eigenvalues[..., :2] / (eigenvalues.sum(2, keepdim=True) + 1e-12)
    return (ratios.median(1).values + 0.005).log() / 2


def find_clusters(features: Tensor, probabilities: Tensor) -> tuple[Tensor, float]:
    """Run k-means from the predicted class means and from random initializations.

    Args:
        features: Unit-norm features, shape `[N, D]`, with at least one row for each class.
        probabilities: Class probabilities, shape `[N, classes]`.

    Returns:
        The unit-norm centers `[classes, D]` of the run with the highest mean silhouette
        coefficient by cosine distance, and that coefficient.
    """
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances, silhouette_score

    stride = math.ceil(len(features) / MAX_SILHOUETTE_SAMPLES)
    distances = pairwise_distances(features[::stride].numpy(), metric="cosine")
    class_means = functional.normalize(probabilities.square().T @ features)
    best_centers, best_silhouette = class_means, 0.0
    for seed, init in enumerate([class_means.numpy(), *["k-means++"] * KMEANS_RESTARTS]):
        kmeans = KMeans(len(class_means), init=init, max_iter=KMEANS_ITERATIONS, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # Duplicate scans can leave a cluster empty.
            clusters = kmeans.fit_predict(features.numpy())[::stride]
        if not 1 < len(set(clusters)) < len(clusters):
            continue
        silhouette = float(silhouette_score(distances, clusters, metric="precomputed"))
        if silhouette > best_silhouette:
            best_centers, best_silhouette = torch.from_numpy(kmeans.cluster_centers_), silhouette
    return functional.normalize(best_centers), best_silhouette


def _assign_classes(costs: Tensor, sharing_costs: Tensor) -> Tensor:
    """Return each cluster's class `[clusters]`: one to one, or its best for a sharing cost."""
    from scipy.optimize import linear_sum_assignment

    min_costs, best_classes = costs.min(1)
    shared_costs = (min_costs + sharing_costs)[:, None].expand(-1, len(costs))
    _, columns = linear_sum_assignment(torch.cat([costs, shared_costs], 1).numpy())
    classes = torch.from_numpy(columns)
    return classes.where(classes < costs.shape[1], best_classes)


def compute_class_memberships(
    features: Tensor,
    centers: Tensor,
    probabilities: Tensor,
    descriptors: Tensor,
    class_descriptors: Tensor,
) -> Tensor:
    """Assign a class to each cluster, and compute soft class memberships.

    The assignment cost combines the predictions with the distance between mean-centered shape
    descriptors. For example, poles are the thinnest class in both domains, even if the network
    misclassifies them. Several clusters may have one class, so a class that the target lacks
    need not get a cluster.

    Args:
        features: Unit-norm target features, shape `[N, D]`.
        centers: Cluster centers, shape `[clusters, D]`.
        probabilities: Predicted class probabilities, shape `[N, classes]`.
        descriptors: Shape descriptors of the target clouds, shape `[N, M]`.
        class_descriptors: Mean shape descriptors of the source classes, shape `[classes, M]`.

    Returns:
        The membership of each cloud in the clusters of each class, shape `[N, classes]`.
    """
    memberships = (features @ centers.T / TEMPERATURE).softmax(1)
    weights = (memberships / memberships.sum(0)).T
    cluster_descriptors = weights @ descriptors
    cluster_descriptors -= cluster_descriptors.mean(0)
    prediction_costs = -(weights @ probabilities).clamp_min(1e-6).log()
    # If a class is absent, k-means splits another class into two clusters that are close together.
    similarities = (centers @ centers.T).fill_diagonal_(-1)
    sharing_costs = SHARING_COST * (1 - similarities.amax(1))
    classes = _assign_classes(prediction_costs, sharing_costs)
    # The source's descriptors are centered on the assigned classes, so the two steps alternate.
    for _ in range(ASSIGNMENT_ITERATIONS):
        centered = class_descriptors - class_descriptors[classes].mean(0)
        descriptor_costs = torch.cdist(cluster_descriptors, centered).square()
        classes = _assign_classes(prediction_costs + descriptor_costs, sharing_costs)
    return memberships @ functional.one_hot(classes, len(class_descriptors)).float()
