"""Diversity sampling: select scans that cover the target distribution."""

import warnings

import numpy as np
from numpy.typing import NDArray

MAX_KMEANS_ITERATIONS = 25
DISTANCE_DECIMALS = 6  # Rounding makes ties independent of the order of parallel summation.


def select_representatives(
    features: NDArray[np.float32],
    probabilities: NDArray[np.float32],
    is_selected: NDArray[np.bool_],
    count: int,
    seed: int,
) -> NDArray[np.int64]:
    """Select the scans nearest to the k-means centroids of clusters without a selected scan.

    k is `count` plus the number of selected scans, so at least `count` clusters contain none.
    The embedding includes the class probabilities, which separates rare classes.

    Args:
        features: Global features, shape `[N, D]`.
        probabilities: Class probabilities, shape `[N, C]`.
        is_selected: Mask of the scans that an earlier call selected, shape `[N]`.
        count: The maximum number of scans to select.
        seed: The random seed of the k-means initialization.

    Returns:
        Up to `count` distinct indices of unselected scans, by descending cluster size.
    """
    candidate_indices = np.flatnonzero(~is_selected)
    count = min(count, len(candidate_indices))
    if count == 0:
        return candidate_indices[:0]

    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import euclidean_distances
    from sklearn.preprocessing import normalize

    centered = features - features.mean(0, dtype=np.float64)
    embeddings = normalize(np.hstack([normalize(centered), np.sqrt(probabilities)]))
    cluster_count = count + int(is_selected.sum())
    random_state = np.random.RandomState(np.random.MT19937(seed))  # Accepts seeds above 2**32.
    kmeans = KMeans(
        cluster_count, n_init=1, max_iter=MAX_KMEANS_ITERATIONS, random_state=random_state
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Duplicates leave clusters empty.
        assignments = kmeans.fit_predict(embeddings)

    sizes = np.bincount(assignments, minlength=cluster_count)
    sizes[assignments[is_selected]] = -1
    centroids = kmeans.cluster_centers_[np.argsort(-sizes, kind="stable")[:count]]
    distances = euclidean_distances(centroids, embeddings[candidate_indices], squared=True)
    nearest: list[int] = []
    for centroid_distances in distances.round(DISTANCE_DECIMALS):
        centroid_distances[nearest] = np.inf
        nearest.append(int(centroid_distances.argmin()))
    return candidate_indices[nearest]
