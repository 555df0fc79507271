"""GLRV's reliable voting: pseudo labels from the k nearest source clouds."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from pcda import ops
from pcda.clouds import UNLABELLED
from pcda.errors import require
from pcda.labellers.base import Labeller, select_top_fraction_per_class
from pcda.models import Network, Prediction
from pcda.registry import LABELLERS

Block = tuple[Tensor, ...]  # unit-norm features, optionally followed by labels
BLOCK_ROWS = 2048


def _concat_into_blocks(batches: Iterable[Block]) -> Iterator[Block]:
    """Concatenate batches into blocks of about `BLOCK_ROWS`, for fast products of bounded size."""
    batches = iter(batches)
    for first in batches:
        group = [first, *islice(batches, BLOCK_ROWS // len(first[0]))]
        features, *labels = (torch.cat(column) for column in zip(*group, strict=True))
        yield functional.normalize(features), *labels


@LABELLERS.register_module()
class ReliableVote(Labeller):
    """Labels each target cloud by majority vote of its nearest source clouds (Equations 6 to 9).

    Neighbors are found by cosine similarity, and their summed similarity breaks ties.

    Args:
        network: The network that is trained.
        k: The number of source neighbors that vote.
        threshold: The minimum fraction of agreeing votes for which a label is selected.
        balanced: Whether to select the same fraction of each predicted class, in order of
            agreement, with about the same total. This prevents easy classes from dominating.
    """

    def __init__(
        self, network: Network, k: int = 10, threshold: float = 1.0, balanced: bool = False
    ) -> None:
        require(k > 0, f"ReliableVote: k must be positive, not {k}.")
        require(0 <= threshold <= 1, f"ReliableVote: threshold must be in [0, 1], not {threshold}.")
        self.k, self.threshold, self.balanced = k, threshold, balanced
        self.num_classes = network.num_classes

    def propose(
        self,
        source: Iterable[tuple[Prediction, Tensor]],
        target: Iterable[Prediction],
        renewal: int,
    ) -> Tensor:
        source_blocks = list(
            _concat_into_blocks((output.features, labels) for output, labels in source)
        )
        k = min(self.k, sum(len(labels) for _, labels in source_blocks))
        target_blocks = _concat_into_blocks((output.features,) for output in target)
        results = [self._count_votes(features, source_blocks, k) for (features,) in target_blocks]
        labels, votes, similarity = (torch.cat(column) for column in zip(*results, strict=True))
        reliable = votes.double() / k >= self.threshold
        if self.balanced:
            by_similarity = similarity.argsort(descending=True, stable=True)
            ranking = by_similarity[votes[by_similarity].argsort(descending=True, stable=True)]
            reliable = select_top_fraction_per_class(labels, ranking, int(reliable.sum()))
        return labels.where(reliable, UNLABELLED)

    def _count_votes(
        self, features: Tensor, source_blocks: list[Block], k: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each cloud's majority label, its vote count and its voters' summed similarity."""
        candidates = []
        for source_features, labels in source_blocks:
            similarity, neighbors = ops.linear(features, source_features).topk(
                min(k, len(source_features))
            )
            candidates.append((similarity, labels[neighbors]))
        similarity, neighbor_labels = (
            torch.cat(column, 1) for column in zip(*candidates, strict=True)
        )
        similarity, neighbors = similarity.topk(k)
        one_hot_votes = functional.one_hot(neighbor_labels.gather(1, neighbors), self.num_classes)
        votes, similarity = one_hot_votes.sum(1), (one_hot_votes * similarity[..., None]).sum(1)
        max_votes = votes.amax(1)
        tie_scores = similarity.masked_fill(votes < max_votes[:, None], -math.inf)
        best_similarity, majority_labels = tie_scores.max(1)
        return majority_labels, max_votes, best_similarity
