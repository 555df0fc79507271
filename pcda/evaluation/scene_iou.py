"""The per-point IoU of classified scenes, in percent."""

from collections.abc import Sequence

import numpy as np

from pcda.instances import SceneResult
from pcda.instances.graph import Array
from pcda.instances.result import UNMEASURED


class SceneIoU:
    """Accumulates each class's intersection and union over all points, as SemanticKITTI does.

    Args:
        classes: The class names.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self._counts: dict[str, Array] = {}

    def add_scene(self, result: SceneResult, labels: Array, scored_classes: Sequence[str]) -> None:
        """Count the points of one scene.

        Args:
            result: The classified objects.
            labels: Each point's index into `classes`, shape `[N]`. Negative labels are ignored.
            scored_classes: The classes that `labels` can express.
        """
        predicted = np.full(len(labels), -1, np.int16)
        for item in result.objects:
            if item.label in self.classes:
                predicted[item.indices] = self.classes.index(item.label)
        is_scored = (labels >= 0) & (result.instances != UNMEASURED)
        predicted, labels = predicted[is_scored], labels[is_scored]
        for name in scored_classes:
            index = self.classes.index(name)
            is_predicted, is_expected = predicted == index, labels == index
            masks = is_predicted & is_expected, is_predicted | is_expected, is_expected
            counts = np.array([np.count_nonzero(mask) for mask in masks])
            self._counts[name] = self._counts.get(name, 0) + counts

    def compute_ious(self) -> dict[str, float]:
        """Return the IoU of each class that occurs in the labels, by class name."""
        return {
            name: float(100 * intersection / union)
            for name, (intersection, union, expected_count) in self._counts.items()
            if expected_count
        }
