"""The labeller of the recommended recipe."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from pcda.clouds import OOD_LABEL, UNLABELLED, Clouds
from pcda.errors import require
from pcda.labellers.base import Labeller, select_top_fraction_per_class
from pcda.labellers.clusters import (
    compute_class_memberships,
    find_clusters,
)
from pcda.labellers.correction import align_distribution, estimate_class_presence, propagate_labels
from pcda.labellers.features import compute_shape_descriptors, normalize_features
from pcda.labellers.fragments import (
    CropDescriptors,
    FragmentModel,
    compute_fragment_fraction,
    compute_local_shapes,
    compute_shape_kappa,
    sample_by_point_count,
)
from pcda.models import Network, Prediction
from pcda.models.ood import DEFAULT_THRESHOLD, is_rejected
from pcda.models.size import EXTENT_COUNT
from pcda.registry import LABELLERS
from pcda.utils.logging import print_log

# Distribution alignment decreases linearly to 0 between these mean confidences.
LOW_CONFIDENCE, HIGH_CONFIDENCE = 0.6, 0.75
MAX_ALIGNMENT_WITH_LABELS = 0.5  # the user's labels estimate the class prior better
KMEANS_INIT_ALIGNMENT = 0.8  # applied to the predictions that initialize k-means
MIN_CLOUDS_PER_CLUSTER = 10
OOD_SHARPNESS = 2.0  # the slope of the log odds of being OOD against the log OOD score
MIN_FRAGMENT_FRACTION, MIN_SHAPE_KAPPA = 0.1, 0.5  # from which `FragmentModel` is used


def _collect_entry(batches: Iterable[Clouds], key: Literal["size", "counts"]) -> Tensor:
    return torch.cat([clouds[key].cpu() for clouds in batches])


def _cluster_features(features: Tensor, probabilities: Tensor) -> tuple[Tensor, float]:
    uniform = torch.full_like(probabilities[0], 1 / probabilities.shape[1])
    initial_probabilities = align_distribution(probabilities, uniform, KMEANS_INIT_ALIGNMENT)
    return find_clusters(features, initial_probabilities)


@LABELLERS.register_module()
class TargetStructure(Labeller):
    """Refines predictions with distribution alignment, clustering and label propagation.

    The refined probabilities are averaged over the rounds, and the most confident clouds of each
    class are selected. If the target has many fragments, `FragmentModel` replaces alignment and
    clustering. See docs/methods/recommended.md.

    Args:
        network: The network that is trained. It must be a classifier.
        share: The fraction of each predicted class that is selected.
        pull: The strength of distribution alignment toward a uniform prior over the classes that
            are present, from 0 to 1, when the mean confidence on the target is low.
        clear: The minimum silhouette at which the target's clusters are treated as its classes.
    """

    def __init__(
        self, network: Network, share: float = 0.8, pull: float = 0.8, clear: float = 0.45
    ) -> None:
        require(
            not network.is_segmentation,
            "TargetStructure supports classification, not segmentation.",
        )
        require(0 < share <= 1, f"TargetStructure: share must be in (0, 1], not {share}.")
        require(0 <= pull <= 1, f"TargetStructure: pull must be in [0, 1], not {pull}.")
        self.network = network
        self.selected_fraction, self.max_alignment, self.min_silhouette = share, pull, clear
        # Checkpoint keys: "pull" is the alignment strength, "presence" weights the classes of its
        # prior, "clustered" is whether clusters are used, and "beliefs" is the moving average of
        # the refined probabilities.
        self.state: dict[str, Any] = {}
        self.descriptors = torch.empty(0)
        self.is_given_ood = torch.tensor(False)

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = state

    def observe(self, source: Iterable[Clouds], target: Iterable[Clouds], given: Tensor) -> None:
        self.source, self.target, self.given_labels = source, target, given
        if not len(self.descriptors):  # they are the same in every round
            self.descriptors = torch.cat(
                [compute_shape_descriptors(self.network, clouds) for clouds in target]
            )

    def observe_simulated_scans(self, scans: Iterable[Clouds]) -> None:
        self.simulated_scans = scans

    def observe_ood_labels(self, is_ood: Tensor) -> None:
        self.is_given_ood = is_ood

    @cached_property
    def _source_descriptors(self) -> tuple[Tensor, Tensor]:
        """The descriptors `[M, 6]` and the labels `[M]` of the source clouds."""
        batches = [
            (compute_shape_descriptors(self.network, each), each["labels"].cpu())
            for each in self.source
        ]
        descriptors, labels = zip(*batches, strict=True)
        return torch.cat(descriptors), torch.cat(labels)

    def _compute_class_descriptors(self) -> Tensor:
        descriptors, labels = self._source_descriptors
        memberships = functional.one_hot(labels, self.network.num_classes).float()
        return functional.normalize(memberships, 1, 0).T @ descriptors

    @cached_property
    def _fragment_model(self) -> FragmentModel | None:
        """The model of a target that has many fragments, if local shape identifies the classes."""
        if "size" not in self.network.stem.entries:
            return None
        source_radii = _collect_entry(self.source, "size")
        descriptors, labels = self._source_descriptors
        # Another sensor can shrink one of radius and height, but fragmentation shrinks both.
        fraction = min(
            compute_fragment_fraction(source_radii, _collect_entry(self.target, "size")),
            compute_fragment_fraction(descriptors[:, 0].exp(), self.descriptors[:, 0].exp()),
        )
        if fraction < MIN_FRAGMENT_FRACTION:
            return None
        radius = float(source_radii.median())
        shapes = compute_local_shapes(self.source, radius)
        source = CropDescriptors(descriptors[:, :EXTENT_COUNT], shapes)
        if compute_shape_kappa(shapes, labels) < MIN_SHAPE_KAPPA:
            return None
        print_log(
            f"{fraction:.0%} of the target clouds are much smaller than the source's objects, as "
            "in a segmented scene. Pieces of objects are pseudo-labeled by their local shape."
        )
        shapes = compute_local_shapes(self.target, radius)
        return FragmentModel(
            source, labels, CropDescriptors(self.descriptors[:, :EXTENT_COUNT], shapes)
        )

    def propose(
        self,
        source: Iterable[tuple[Prediction, Tensor]],
        target: Iterable[Prediction],
        renewal: int,
    ) -> Tensor:
        features, probabilities = (torch.cat(column) for column in zip(*target, strict=True))
        probabilities = probabilities.cpu()
        learned_features, joint_features = normalize_features(features.cpu(), self.descriptors)
        has_ood_labels = bool(self.is_given_ood.any())
        if self._fragment_model:
            refined = self._fragment_model.predict_probabilities(probabilities)
            refined = propagate_labels(refined, joint_features, self.given_labels)
        else:
            centers = None
            if not renewal:  # in later rounds, self-training inflates confidence and silhouette
                centers = self._select_corrections(joint_features, probabilities)
            if not (
                self.state["pull"]
                or self.state["clustered"]
                or self._has_class_labels
                or has_ood_labels
            ):
                return self.given_labels  # uncorrected pseudo labels would reinforce errors
            refined = self._refine_probabilities(
                learned_features, joint_features, probabilities, centers
            )
        self.state["beliefs"] = refined.lerp(self.state.get("beliefs", refined), 0.5)
        confidence, labels = self.state["beliefs"].max(1)
        if has_ood_labels:
            ood_scores = self._compute_ood_scores(features, probabilities)
            ood_probabilities = self._propagate_ood_labels(ood_scores, joint_features)
            is_ood = ood_probabilities > 0.5
            labels = labels.masked_fill(is_ood, OOD_LABEL)
            confidence = ood_probabilities.where(is_ood, confidence * (1 - ood_probabilities))
        if self._fragment_model:  # A confidence threshold would drop the largest pieces.
            selected = sample_by_point_count(_collect_entry(self.target, "counts"), seed=renewal)
        else:
            ranking = confidence.argsort(descending=True, stable=True)
            selected_count = self.selected_fraction * len(labels)
            selected = select_top_fraction_per_class(labels, ranking, selected_count)
            if not (self.state["clustered"] or has_ood_labels):
                selected &= ~is_rejected(self._compute_ood_scores(features, probabilities))
        pseudo_labels = labels.where(selected, UNLABELLED)
        return self.given_labels.where(self.given_labels != UNLABELLED, pseudo_labels)

    @property
    def _has_class_labels(self) -> bool:
        return bool((self.given_labels != UNLABELLED).any())

    def _compute_ood_scores(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """Return OOD scores `[N]`, which are at the threshold if the model has no detector."""
        detector = self.network.calibration.ood_detector
        if detector is None:
            return torch.full((len(features),), DEFAULT_THRESHOLD)
        extents = self.descriptors[:, :EXTENT_COUNT].to(features.device)
        return detector(features, probabilities.to(features.device), extents).cpu()

    def _propagate_ood_labels(self, ood_scores: Tensor, features: Tensor) -> Tensor:
        """Return each cloud's probability `[N]` of being OOD, given its score and the labels."""
        prior = (OOD_SHARPNESS * ood_scores.log()).sigmoid()
        binary_labels = self.given_labels.clamp_max(0).masked_fill(self.is_given_ood, 1)
        return propagate_labels(torch.stack([1 - prior, prior], 1), features, binary_labels)[:, 1]

    def _select_corrections(self, features: Tensor, probabilities: Tensor) -> Tensor | None:
        """Set the corrections for all rounds, and return the cluster centers if there are any."""
        confidence = float(probabilities.amax(1).mean())
        uncertainty = (HIGH_CONFIDENCE - confidence) / (HIGH_CONFIDENCE - LOW_CONFIDENCE)
        centers, silhouette = None, 0.0
        if len(features) >= MIN_CLOUDS_PER_CLUSTER * probabilities.shape[1]:
            centers, silhouette = _cluster_features(features, probabilities)
        self.state = {
            "pull": self.max_alignment * min(1, max(0, uncertainty)),
            "clustered": silhouette >= self.min_silhouette,
        }
        if self.state["pull"] and not self.state["clustered"]:  # Clusters show the classes better.
            self.state["presence"] = self._estimate_presence(probabilities)
        usage = "are" if self.state["clustered"] else "are not"
        print_log(
            f"The mean confidence on the target is {100 * confidence:.0f}%. Its clusters have a "
            f"silhouette of {silhouette:.2f}, so they {usage} used to refine the pseudo labels."
        )
        return centers

    def _estimate_presence(self, probabilities: Tensor) -> Tensor:
        """Return weights `[classes]`, which are 1 for the classes of the user's labels."""
        batches = [
            (self.network.predict(scans).probabilities.cpu(), scans["labels"].cpu())
            for scans in self.simulated_scans
        ]
        simulated, labels = (torch.cat(column) for column in zip(*batches, strict=True))
        presence = estimate_class_presence(probabilities, simulated, labels)
        presence[self.given_labels[self.given_labels != UNLABELLED]] = 1
        return presence

    def _refine_probabilities(
        self,
        learned_features: Tensor,
        joint_features: Tensor,
        probabilities: Tensor,
        centers: Tensor | None,
    ) -> Tensor:
        """Apply the selected corrections. `centers` are this round's clusters, if known."""
        strength = self.state["pull"]
        probabilities = propagate_labels(probabilities, learned_features, self.given_labels)
        if self._has_class_labels:
            strength, centers = min(strength, MAX_ALIGNMENT_WITH_LABELS), None
        presence = self.state.get("presence", torch.ones_like(probabilities[0]))
        refined = align_distribution(probabilities, presence / presence.sum(), strength)
        if not self.state["clustered"]:
            return refined
        if centers is None:
            centers, _ = _cluster_features(joint_features, probabilities)
        class_descriptors = self._compute_class_descriptors()
        memberships = compute_class_memberships(
            joint_features, centers, probabilities, self.descriptors, class_descriptors
        )
        refined = functional.normalize(refined * memberships, 1)
        return propagate_labels(refined, joint_features, self.given_labels)
