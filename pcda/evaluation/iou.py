"""The segmentation metric, in percent."""

from collections.abc import Mapping, Sequence

import numpy as np
from mmengine.evaluator import BaseMetric
from torch import Tensor

from pcda.clouds import UNLABELLED
from pcda.registry import METRICS


@METRICS.register_module()
class MeanIoU(BaseMetric):
    """The mean intersection over union, `miou`, as defined by PointSegDA.

    The IoU is averaged over the parts that occur in a shape's labels or prediction, and then over
    the shapes. Unlabelled points are ignored.

    Args:
        prefix: The name of the split, which is prepended to the metric name.
    """

    per_point = True

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix=prefix)

    def process(
        self, data_batch: Mapping[str, Tensor], data_samples: Sequence[Mapping[str, Tensor]]
    ) -> None:
        """Record the mean IoU of each shape in a batch, excluding padding points."""
        shapes = data_batch["labels"].cpu().numpy(), data_batch["counts"].tolist(), data_samples
        for labels, point_count, sample in zip(*shapes, strict=True):
            indices = np.flatnonzero(labels[:point_count] != UNLABELLED)
            expected, predicted = labels[indices], sample["predicted"].numpy()[indices]
            union = np.bincount(np.concatenate([expected, predicted[expected != predicted]]))
            intersection = np.bincount(expected[expected == predicted], minlength=len(union))
            self.results.append(float(np.mean(intersection[union > 0] / union[union > 0])))

    def compute_metrics(self, results: list[float]) -> dict[str, float]:
        """Return `miou`, in percent, from the per-shape values of `process`."""
        return {"miou": 100 * float(np.mean(results))}
