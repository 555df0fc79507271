"""Geometric verification of the network's predictions against CAD models."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pcda.checkpoint.saved_run import SavedRun
from pcda.clouds import OOD_CLASS_NAME
from pcda.errors import format_truncated_list, require
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.inference.result import Result
from pcda.registration import Match, ModelCatalog
from pcda.utils.logging import print_log

MAX_CANDIDATES, MIN_CANDIDATE_PROBABILITY = 3, 0.03
TRUSTED_PROBABILITY = 0.6  # from which a confident fit of the likeliest class ends the search
# The network's OOD score, clipped to this range, scales `1 - fitness` with this exponent.
OOD_SCORE_RANGE, OOD_SCORE_EXPONENT = (0.5, 2.0), 0.5


class ModelVerifier:
    """Verifies a network's candidate classes by registration, and estimates poses.

    Args:
        run: The checkpoint, which has the fitness thresholds that were calibrated on its target.
        models: A directory with one CAD file per class, or a mapping from class names to files.
            Classes may have been added or removed since training.
        unit: The length unit of the scans.
        ood_threshold: The network's OOD threshold. At infinity, no fit is rejected.

    Attributes:
        catalog: The models.
    """

    def __init__(
        self,
        run: SavedRun,
        models: str | Path | Mapping[str, str | Path],
        unit: Unit | None,
        ood_threshold: float,
    ) -> None:
        require(
            unit,
            f"--models needs length units, but {run.path} was trained without them. Train with "
            "--source-unit and --target-unit.",
        )
        assert unit is not None
        model_unit = run.config["data"]["source_unit"]
        self.catalog = ModelCatalog(models, model_unit, unit, run.registration)
        self.classes, self.ood_threshold = run.classes, ood_threshold
        self.meters_per_unit = METERS_PER_UNIT[unit]
        self.added_classes = sorted(set(self.catalog.labels) - set(run.classes))
        removed_classes = sorted(set(run.classes) - set(self.catalog.labels))
        for names, description in [
            (self.added_classes, "are new, and are recognized by their fit alone"),
            (removed_classes, "have no model file, and are never predicted"),
        ]:
            if names:
                print_log(f"These classes {description}:{format_truncated_list(names)}")
        self.catalog.index  # noqa: B018  (An unreadable model fails here, not at an input.)

    def verify(self, result: Result, points: NDArray[np.float64], unit: float | None) -> Result:
        """Return `result` with the verified label, the pose and the fitness.

        Args:
            result: The network's prediction.
            points: The crop in its own coordinates, shape `[N, 3]`.
            unit: The length unit that the crop's file declares, in meters, or None.
        """
        scale = (unit or self.meters_per_unit) / self.meters_per_unit
        order = np.argsort(-result.probabilities)[:MAX_CANDIDATES]
        is_likely = result.probabilities[order] >= MIN_CANDIDATE_PROBABILITY
        candidates = [self.classes[index] for index in order[: max(1, is_likely.sum())]]
        # The network cannot rule out an added class, which may resemble a trained one.
        is_trusted = (
            not self.added_classes
            and result.label != OOD_CLASS_NAME
            and result.confidence >= TRUSTED_PROBABILITY
        )
        match = self.catalog.match(points * scale, candidates, trust_candidate=is_trusted)
        if match.label is None or match.pose is None or self._is_rejected(match, result):
            return replace(result, label=OOD_CLASS_NAME, fitness=match.fitness)
        pose = match.pose.copy()
        pose[:3, 3] /= scale
        confidence = result.confidence if match.label == candidates[0] else match.fitness
        return replace(
            result, label=match.label, confidence=confidence, pose=pose, fitness=match.fitness
        )

    def _is_rejected(self, match: Match, result: Result) -> bool:
        """Combine the fitness with the OOD score, if the network was trained on the class."""
        if math.isinf(self.ood_threshold):
            return False
        weight = 1.0
        if result.novelty is not None and match.label not in self.added_classes:
            relative_score = result.novelty / max(self.ood_threshold, 1e-6)
            if match.label != self.classes[result.probabilities.argmax()]:
                relative_score = max(relative_score, 1.0)  # A low score supports another class.
            weight = np.clip(relative_score, *OOD_SCORE_RANGE) ** OOD_SCORE_EXPONENT
        return bool(weight * (1 - match.fitness) > 1 - self.catalog.registration.min_fitness)
