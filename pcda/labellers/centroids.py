"""SHOT's self-supervised pseudo labels."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import UNLABELLED, Clouds
from pcda.labellers.base import Labeller
from pcda.models import Network, Prediction
from pcda.registry import LABELLERS

ITERATIONS = 2


@LABELLERS.register_module()
class NearestCentroid(Labeller):
    """Labels every target cloud with the class whose centroid is nearest by cosine distance.

    The first centroids are the means of the features, weighted by the predicted probabilities. They
    are recomputed once from the resulting labels. A class without a member has no centroid. The
    user's labels replace the predictions and the result.

    Args:
        network: The network that is trained.
    """

    def __init__(self, network: Network) -> None:
        self.given_labels = torch.tensor(UNLABELLED)

    def observe(self, source: Iterable[Clouds], target: Iterable[Clouds], given: Tensor) -> None:
        self.given_labels = given

    def propose(
        self,
        source: Iterable[tuple[Prediction, Tensor]],
        target: Iterable[Prediction],
        renewal: int,
    ) -> Tensor:
        features, weights = (torch.cat(column).cpu() for column in zip(*target, strict=True))
        features = functional.normalize(functional.pad(features, (0, 1), value=1.0))
        class_count, labels = weights.shape[1], weights.argmax(1)
        is_given = self.given_labels != UNLABELLED
        labels = self.given_labels.where(is_given, labels)
        weights = (
            functional.one_hot(labels, class_count).float().where(is_given[..., None], weights)
        )
        for _ in range(ITERATIONS):
            similarities = features @ functional.normalize(weights.T @ features).T
            is_empty = labels.bincount(minlength=class_count) == 0
            nearest = similarities.masked_fill(is_empty, -torch.inf).argmax(1)
            labels = self.given_labels.where(is_given, nearest)
            weights = functional.one_hot(labels, class_count).float()
        return labels
