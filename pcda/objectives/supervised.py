"""Cross-entropy on source labels, and on the pseudo labels of selected target clouds."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import functional

from pcda.batch import Batch
from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.errors import require
from pcda.models import Network
from pcda.objectives.base import Losses, Objective
from pcda.registry import LABELLERS, OBJECTIVES


def compute_summed_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Sum the cross-entropy over all classifiers and all labeled clouds or points.

    A cloud with `OOD_LABEL` has a uniform target distribution (outlier exposure, Hendrycks et al.,
    2019).

    Args:
        logits: Outputs of H classifiers, shape `[H, B, K]`, or `[H, B, N, K]` for segmentation.
        labels: Class indices, `UNLABELLED` or `OOD_LABEL`, shape `[B]` or `[B, N]`.
        smoothing: The label smoothing factor.

    Returns:
        A scalar loss.
    """
    is_ood = labels == OOD_LABEL
    repeated_labels = labels.masked_fill(is_ood, UNLABELLED).expand(logits.shape[:-1]).flatten()
    class_loss = functional.cross_entropy(
        logits.flatten(0, -2),
        repeated_labels,
        ignore_index=UNLABELLED,
        reduction="sum",
        label_smoothing=smoothing,
    )
    if labels.ndim > 1:  # Points are never OOD.
        return class_loss
    return class_loss - (logits.log_softmax(-1).mean(-1) * is_ood).sum()


def compute_mean_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Average the cross-entropy over labeled clouds or points, and sum it over classifiers.

    Args:
        logits: Outputs of H classifiers, shape `[H, B, K]`, or `[H, B, N, K]` for segmentation.
        labels: Class indices, `UNLABELLED` or `OOD_LABEL`, shape `[B]` or `[B, N]`.
        smoothing: The label smoothing factor.

    Returns:
        A scalar loss.
    """
    labeled_count = (labels != UNLABELLED).sum().clamp_min(1)
    return compute_summed_cross_entropy(logits, labels, smoothing) / labeled_count


@OBJECTIVES.register_module()
class Supervised(Objective):
    """Cross-entropy on source labels (GLRV, Equation 3).

    `loss = sum_h mean_i CE(logits[h, i], labels[i])`, for logits `[H, B, K]` of H classifiers, or
    `[H, B, N, K]` in segmentation. A cloud with `OOD_LABEL` has a uniform target distribution.

    Args:
        network: The network to train.
        weight: The loss weight.
        smoothing: The label smoothing factor.
        labeller: The config of the pseudo-labeler whose target clouds `train_dataloader.adopt`
            mixes into the source batch.
    """

    def __init__(
        self,
        network: Network,
        weight: float = 1.0,
        smoothing: float = 0.0,
        labeller: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(weight)
        require(0 <= smoothing < 1, f"smoothing must be at least 0 and below 1, not {smoothing}.")
        self.smoothing = smoothing
        if labeller is not None:
            self.labeller = LABELLERS.build(labeller, default_args={"network": network})

    def forward(self, network: Network, batch: Batch) -> Losses:
        logits = network.scores(network.encode(batch.source))
        return {"loss": compute_mean_cross_entropy(logits, batch.source_labels, self.smoothing)}


@OBJECTIVES.register_module()
class SelfTraining(Objective):
    """Cross-entropy on the pseudo labels of selected target clouds (GLRV, Equation 10).

    `loss = sum_h mean_{i selected} CE(logits[h, i], pseudo_labels[i])`, for logits `[H, B, K]`.
    The entire target batch is encoded and the loss is masked, so that batch normalization never
    computes statistics from a single cloud or class.

    Args:
        network: The network to train.
        labeller: The config of the pseudo-labeler.
        weight: The loss weight.
    """

    def __init__(self, network: Network, labeller: Mapping[str, Any], weight: float = 1.0) -> None:
        super().__init__(weight)
        require(
            not network.is_segmentation,
            "SelfTraining assigns one pseudo label per cloud, so it does not support segmentation.",
        )
        self.labeller = LABELLERS.build(labeller, default_args={"network": network})

    def applies(self, batch: Batch) -> bool:
        return batch.selected > 0

    def forward(self, network: Network, batch: Batch) -> Losses:
        logits = network.scores(network.encode(batch.target))
        return {"loss": compute_summed_cross_entropy(logits, batch.pseudo_labels) / batch.selected}
