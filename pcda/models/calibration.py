"""Post-hoc state that is fitted to trained weights: a temperature and an OOD detector."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from pcda.models.ood import OODDetector
from pcda.models.prediction import Prediction, compute_log_probabilities
from pcda.models.rejection import RejectionPolicy


class Calibration(nn.Module):
    """Holds what a checkpoint stores under `calibration`. It adds no `state_dict` keys.

    Args:
        rejection: How the OOD threshold is set, or None if no OOD detector is to be fitted.
    """

    def __init__(self, rejection: RejectionPolicy | None = None) -> None:
        super().__init__()
        self.rejection = rejection
        self.temperature = 1.0
        self.ood_detector: OODDetector | None = None

    def apply_temperature(self, prediction: Prediction) -> Prediction:
        """Return `prediction` with temperature scaling applied to its probabilities."""
        if self.temperature == 1:
            return prediction
        logits = compute_log_probabilities(prediction.probabilities) / self.temperature
        return Prediction(prediction.features, logits.softmax(-1))

    def get_state(self) -> dict[str, Any]:
        """Return the checkpoint's `calibration` entry."""
        detector_state = self.ood_detector.get_state() if self.ood_detector else None
        return {"temperature": self.temperature, "novelty": detector_state}

    def load_state(self, state: Mapping[str, Any], device: torch.device | str = "cpu") -> None:
        """Restore the result of `get_state` on `device`."""
        self.temperature = state.get("temperature", 1.0)
        detector_state = state.get("novelty")
        self.ood_detector = OODDetector(detector_state).to(device) if detector_state else None
