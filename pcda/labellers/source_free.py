"""The labeller of the default source-free config."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import UNLABELLED, Clouds
from pcda.errors import require
from pcda.labellers.base import Labeller, select_top_fraction_per_class
from pcda.labellers.clusters import (
    compute_class_memberships,
    find_clusters,
)
from pcda.labellers.correction import align_distribution, propagate_labels
from pcda.labellers.features import compute_shape_descriptors, normalize_features
from pcda.labellers.structure import MIN_CLOUDS_PER_CLUSTER
from pcda.models import Network, Prediction
from pcda.models.ood import is_rejected
from pcda.models.size import EXTENT_COUNT
from pcda.registry import LABELLERS
from pcda.utils.logging import print_log

NEIGHBOR_COUNT, NEIGHBOR_WEIGHT, SMOOTHING_STEPS = 10, 0.75, 20
ALIGNMENT_STRENGTH = 0.8
PROBABILITY_FLOOR = 0.05  # It lets a cluster overrule an overconfident prediction.


def smooth_over_neighbors(probabilities: Tensor, features: Tensor) -> Tensor:
    """Diffuse predictions over the symmetric nearest neighbor graph of the clouds.

    Args:
        probabilities: Shape `[N, classes]`, for at least two clouds.
        features: Unit-norm features, shape `[N, D]`.

    Returns:
        The smoothed probabilities, shape `[N, classes]`.
    """
    from sklearn.neighbors import kneighbors_graph
    from sklearn.preprocessing import normalize

    graph = kneighbors_graph(features.numpy(), min(NEIGHBOR_COUNT, len(features) - 1))
    transitions = normalize(graph + graph.T, "l1")
    smoothed = probabilities
    for _ in range(SMOOTHING_STEPS):
        neighbor_means = torch.from_numpy(transitions @ smoothed.numpy()).float()
        smoothed = probabilities.lerp(neighbor_means, NEIGHBOR_WEIGHT)
    return smoothed


@LABELLERS.register_module()
class GatedRefinement(Labeller):
    """Corrects predictions where the target gives evidence of errors, and else selects nothing.

    The evidence is a set of distinct clusters that contradict the predictions, a domain shift that
    the hook `SelectBatchNormStatistics` found, or the user's labels. It needs no source. See
    docs/methods/source_free.md.

    Args:
        network: The network that is trained. It must be a classifier.
        share: The fraction of each predicted class that is selected.
        min_silhouette: The minimum silhouette at which the clusters are treated as classes.
        min_change: The minimum fraction of the predictions that the clusters must contradict.

    Attributes:
        is_shifted: Whether the target has a domain shift that its class prior does not explain.
    """

    def __init__(
        self,
        network: Network,
        share: float = 0.8,
        min_silhouette: float = 0.5,
        min_change: float = 0.2,
    ) -> None:
        require(
            not network.is_segmentation,
            "GatedRefinement supports classification, not segmentation. To adapt a segmentation "
            "checkpoint without its source, use the config adabn/source_free.",
        )
        require(0 < share <= 1, f"GatedRefinement: share must be in (0, 1], not {share}.")
        self.network, self.selected_fraction = network, share
        self.min_silhouette, self.min_change = min_silhouette, min_change
        self.is_shifted = False

    def state_dict(self) -> dict[str, bool]:
        return {"is_shifted": self.is_shifted}

    def load_state_dict(self, state: dict[str, bool]) -> None:
        self.is_shifted = state["is_shifted"]

    def observe(self, source: Iterable[Clouds], target: Iterable[Clouds], given: Tensor) -> None:
        self.given_labels = given
        self.descriptors = torch.cat(
            [compute_shape_descriptors(self.network, clouds) for clouds in target]
        )

    def observe_ood_labels(self, is_ood: Tensor) -> None:
        self.has_ood_labels = bool(is_ood.any())

    def propose(
        self,
        source: Iterable[tuple[Prediction, Tensor]],
        target: Iterable[Prediction],
        renewal: int,
    ) -> Tensor:
        features, probabilities = (torch.cat(column) for column in zip(*target, strict=True))
        refined = self._refine_probabilities(features.cpu(), probabilities.cpu())
        if refined is None:
            print_log("The target gives no evidence of errors, so the classifier is not changed.")
            return self.given_labels
        confidence, labels = refined.max(1)
        ranking = confidence.argsort(descending=True, stable=True)
        selected_count = self.selected_fraction * len(labels)
        selected = select_top_fraction_per_class(labels, ranking, selected_count)
        if detector := self.network.calibration.ood_detector:
            extents = self.descriptors[:, :EXTENT_COUNT].to(features.device)
            ood_scores = detector(features, probabilities, extents)
            selected &= ~is_rejected(ood_scores).cpu()
        is_given = self.given_labels != UNLABELLED
        return self.given_labels.where(is_given, labels.where(selected, UNLABELLED))

    def _refine_probabilities(self, features: Tensor, probabilities: Tensor) -> Tensor | None:
        """Return the corrected probabilities `[N, classes]`, or None without any evidence."""
        learned_features, joint_features = normalize_features(features, self.descriptors)
        has_labels = bool((self.given_labels != UNLABELLED).any())
        if has_labels:
            probabilities = propagate_labels(probabilities, learned_features, self.given_labels)
        refined = self._apply_clusters(joint_features, probabilities)
        if refined is None and self.is_shifted:
            smoothed = smooth_over_neighbors(probabilities, joint_features)
            refined = smoothed if has_labels else _align_to_uniform(smoothed)
        if refined is None:
            # With OOD labels alone, the predictions keep the head from rejecting everything.
            return probabilities if has_labels or self.has_ood_labels else None
        if has_labels:
            return propagate_labels(refined, joint_features, self.given_labels)
        return refined

    def _apply_clusters(self, features: Tensor, probabilities: Tensor) -> Tensor | None:
        """Return the clusters' classes `[N, classes]`, if they are distinct and change enough."""
        cloud_count, class_count = probabilities.shape
        if cloud_count < MIN_CLOUDS_PER_CLUSTER * class_count:
            return None
        centers, silhouette = find_clusters(features, _align_to_uniform(probabilities))
        if silhouette < self.min_silhouette:
            return None
        no_descriptors = torch.zeros(cloud_count, 1), torch.zeros(class_count, 1)
        memberships = compute_class_memberships(features, centers, probabilities, *no_descriptors)
        refined = functional.normalize(memberships * (probabilities + PROBABILITY_FLOOR).sqrt(), 1)
        # A class without a cluster may be rare, or share one with a similar class.
        predicted = probabilities.argmax(1)
        has_cluster = memberships.any(0)
        refined = refined.where(has_cluster[predicted, None], probabilities)
        changed_fraction = float((refined.argmax(1) != predicted).float().mean())
        if changed_fraction < self.min_change:
            return None
        print_log(
            f"The target has distinct clusters (silhouette {silhouette:.2f}), which correct "
            f"{100 * changed_fraction:.0f}% of the predictions."
        )
        return refined


def _align_to_uniform(probabilities: Tensor) -> Tensor:
    uniform = torch.full_like(probabilities[0], 1 / probabilities.shape[1])
    return align_distribution(probabilities, uniform, ALIGNMENT_STRENGTH)
