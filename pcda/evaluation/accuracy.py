"""Classification and OOD detection metrics, in percent."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from numpy.typing import NDArray
from torch import Tensor

from pcda.clouds import OOD_LABEL
from pcda.models.ood import is_rejected
from pcda.registry import METRICS


@METRICS.register_module()
class Accuracy(BaseMetric):
    """Top-1 `accuracy`, and `balanced_accuracy`: the mean recall of the classes that occur.

    Both cover the in-distribution objects, including rejected ones. A model with an OOD detector
    also gets `known_kept` (in-distribution objects that are accepted), `foreign_rejected` (OOD
    objects that are rejected) and the `auroc` of the OOD score. A split that contains OOD objects
    also gets `open_set_accuracy`: the objects of either kind whose output, which is a class or
    "unknown", is correct.

    Args:
        prefix: The name of the split, which is prepended to the metric names.
    """

    per_point = False

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix=prefix)

    def process(
        self, data_batch: Mapping[str, Tensor], data_samples: Sequence[Mapping[str, Tensor]]
    ) -> None:
        """Record the label, predicted class and OOD score of each cloud in a batch."""
        for label, sample in zip(data_batch["labels"].tolist(), data_samples, strict=True):
            ood_score = float(sample.get("novelty", math.nan))
            self.results.append((label, int(sample["predicted"]), ood_score))

    def compute_metrics(self, results: list[tuple[int, int, float]]) -> dict[str, float]:
        """Return the metrics, in percent, from the records of `process`."""
        labels, predicted, ood_scores = np.array(results).T
        is_ood, is_correct = labels == OOD_LABEL, labels == predicted
        metrics: dict[str, Any] = {}
        if not is_ood.all():
            recalls = [is_correct[labels == label].mean() for label in np.unique(labels[~is_ood])]
            metrics.update(accuracy=is_correct[~is_ood].mean(), balanced_accuracy=np.mean(recalls))
        if not np.isnan(ood_scores).any():
            metrics.update(_compute_ood_metrics(ood_scores, is_ood))
        if is_ood.any():
            is_output_correct = np.where(is_rejected(ood_scores), is_ood, is_correct)
            metrics["open_set_accuracy"] = is_output_correct.mean()
        return {name: 100 * float(fraction) for name, fraction in metrics.items()}


def _compute_ood_metrics(
    ood_scores: NDArray[np.float64], is_ood: NDArray[np.bool_]
) -> dict[str, float]:
    rejected = is_rejected(ood_scores)
    metrics: dict[str, Any] = {}
    if not is_ood.all():
        metrics["known_kept"] = np.mean(~rejected[~is_ood])
    if is_ood.any():
        metrics["foreign_rejected"] = np.mean(rejected[is_ood])
    if is_ood.any() and not is_ood.all():
        from sklearn.metrics import roc_auc_score  # the import takes a second

        metrics["auroc"] = roc_auc_score(is_ood, ood_scores)
    return metrics
