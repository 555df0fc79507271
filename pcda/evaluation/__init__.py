"""Metrics, confidence calibration and prediction summaries."""

from pcda.evaluation.accuracy import Accuracy
from pcda.evaluation.iou import MeanIoU

__all__ = ["Accuracy", "MeanIoU"]
