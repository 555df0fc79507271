"""Out-of-distribution (OOD) detection by nearest neighbor distance in features and extents."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcda import ops
from pcda.ops.portable import compute_knn_bias

NEIGHBOR_COUNT = 2
EXTENT_WEIGHT = 2.5  # of the log extents, relative to the unit-norm features
MAX_CLUSTERS, KMEANS_ITERATIONS = 2000, 4
DEFAULT_THRESHOLD = 1.0  # OOD scores are scaled so that the fitted threshold is 1


def is_rejected(ood_scores: Any, threshold: float = DEFAULT_THRESHOLD) -> Any:
    """Decide whether objects are rejected as out-of-distribution.

    Args:
        ood_scores: A float, or an array or tensor of any shape.
        threshold: The highest OOD score that is accepted.

    Returns:
        A boolean, or a boolean array or tensor with the shape of `ood_scores`.
    """
    return ood_scores > threshold


class OODDetector(nn.Module):
    """Scores a cloud by its mean distance to the nearest in-distribution reference embeddings.

    The distance is multiplied by `2 - confidence`, and divided by the fitted threshold. The
    detector is refitted from the trained network, so its buffers are not in the `state_dict`.

    Args:
        state: The result of `get_state`: the mean reference feature `centre` `[D]`, the reference
            embeddings `known` `[M, D + 4]`, and the scalar distance threshold `limit`.
    """

    centre: Tensor
    known: Tensor
    limit: Tensor
    knn_bias: Tensor  # [M]: the nearest references have the largest dot product plus this bias

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in "centre", "known", "limit":
            self.register_buffer(name, state[name].float(), persistent=False)
        self.register_buffer("knn_bias", compute_knn_bias(self.known[None])[0], persistent=False)

    @classmethod
    def from_references(cls, features: Tensor, extents: Tensor) -> "OODDetector":
        """Create a detector from in-distribution reference clouds.

        Args:
            features: Global features of the references, shape `[M, D]`.
            extents: Their log extents, shape `[M, 4]`.

        Returns:
            A detector whose distance threshold is 1.
        """
        mean = features.mean(0)
        embeddings = build_embeddings(features - mean, extents).half()  # the stored precision
        return cls({"centre": mean, "known": embeddings, "limit": mean.new_ones(())})

    def cluster_references(self, count: int) -> "OODDetector":
        """Bound the size of the detector's state.

        Args:
            count: The number of leading references that may be replaced.

        Returns:
            A detector with at most `MAX_CLUSTERS` k-means centroids in place of those references.
        """
        if count <= MAX_CLUSTERS:
            return self
        from sklearn.cluster import KMeans  # Prediction must not wait for this import.

        kmeans = KMeans(
            MAX_CLUSTERS, init="random", n_init=1, max_iter=KMEANS_ITERATIONS, random_state=0
        )
        kmeans.fit(self.known[:count].cpu().numpy())
        centroids = torch.from_numpy(kmeans.cluster_centers_).to(self.known)
        references = torch.cat([centroids, self.known[count:]]).half()
        return OODDetector({**self.get_state(), "known": references})

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint stores and the constructor accepts."""
        return {"centre": self.centre, "known": self.known.half(), "limit": self.limit}

    def compute_similarities(self, embeddings: Tensor) -> Tensor:
        """Map `[B, D + 4]` to scores `[B, M]` that are highest for the nearest references."""
        return ops.linear(embeddings, self.known, self.knn_bias)

    def forward(
        self, features: Tensor, probabilities: Tensor, extents: Tensor, leave_one_out: bool = False
    ) -> Tensor:
        """Compute OOD scores.

        Args:
            features: Global features, shape `[B, D]`.
            probabilities: Class probabilities, shape `[B, classes]`.
            extents: Log extents, shape `[B, 4]`.
            leave_one_out: Whether to skip the nearest reference, for clouds that are references.

        Returns:
            Scores `[B]`, which are 1 at the fitted threshold.
        """
        embeddings = build_embeddings(features - self.centre, extents)
        neighbor_count = min(NEIGHBOR_COUNT + leave_one_out, len(self.known))
        neighbors = self.compute_similarities(embeddings).topk(neighbor_count).indices
        if leave_one_out:
            neighbors = neighbors[:, 1:]
        distances = (self.known[neighbors] - embeddings[:, None]).norm(dim=2).mean(1)
        return distances * (2 - probabilities.amax(1)) / self.limit


def build_embeddings(centered_features: Tensor, extents: Tensor) -> Tensor:
    """Join `centered_features` `[B, D]` and log `extents` `[B, 4]` into `[B, D + 4]`."""
    return torch.cat([functional.normalize(centered_features), EXTENT_WEIGHT * extents], 1)
