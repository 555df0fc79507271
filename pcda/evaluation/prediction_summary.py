"""A compact summary of a dataset's predictions, for the report."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pcda.models import Network, Prediction

MAX_EMBEDDED_CLOUDS = 400  # per domain, in the t-SNE plot


class PredictionSummary(NamedTuple):
    """Predictions for N clouds, without per-point outputs.

    Attributes:
        predicted: Each cloud's predicted class or most frequent part, shape `[N]`.
        confidence: Each cloud's confidence, shape `[N]`.
        labels: Class labels, shape `[N]`. It is empty if the dataset has none.
        counts: The number of clouds or points that are predicted as each class, shape `[classes]`.
        confusion: The confusion matrix `[classes, classes]`, with a row for each true class.
        feature_indices: Indices of the M clouds whose features are retained, shape `[M]`.
        features: Their global features, shape `[M, D]`.
        ood_scores: Shape `[N]`. They are zero if the model has no OOD detector.
    """

    predicted: NDArray[Any]
    confidence: NDArray[Any]
    labels: NDArray[Any]
    counts: NDArray[Any]
    confusion: NDArray[Any]
    feature_indices: NDArray[Any]
    features: NDArray[Any]
    ood_scores: NDArray[Any]


def summarize_predictions(
    batches: Iterable[tuple[Prediction, Tensor]], extents: Tensor, network: Network
) -> PredictionSummary:
    """Reduce a stream of predictions to a summary, one batch at a time.

    Args:
        batches: Predictions with their labels, for a dataset of N clouds in order.
        extents: The result of `network.compute_extents` for the dataset, shape `[N, 4]`.
        network: The network that made the predictions.

    Returns:
        The summary.
    """
    class_count, detector = network.num_classes, network.calibration.ood_detector
    is_embedded = np.random.default_rng(0).permutation(len(extents)) < MAX_EMBEDDED_CLOUDS
    counts, confusion = np.zeros(class_count, int), np.zeros(class_count**2, int)
    columns, start = [], 0
    for prediction, label_tensor in batches:
        confidence, predicted = (value.cpu().numpy() for value in prediction.probabilities.max(-1))
        labels, batch_size = label_tensor.cpu().numpy(), len(predicted)
        rows = slice(start, start + batch_size)
        histograms = np.stack(
            [np.bincount(row, minlength=class_count) for row in predicted.reshape(batch_size, -1)]
        )
        counts += histograms.sum(0)
        if labels.size:
            cell_indices = (labels * class_count + predicted)[labels >= 0]
            confusion += np.bincount(cell_indices, minlength=class_count**2)
        features = prediction.features.cpu().numpy()[is_embedded[rows]]
        class_labels = labels if labels.ndim == 1 else np.zeros(0, int)
        ood_scores = np.zeros(batch_size)
        if detector:
            ood_scores = detector(*prediction, extents[rows]).cpu().numpy()
        confidence = confidence.reshape(batch_size, -1).mean(1)
        columns.append((histograms.argmax(1), confidence, class_labels, features, ood_scores))
        start += batch_size
    predicted, confidence, labels, features, ood_scores = map(
        np.concatenate, zip(*columns, strict=True)
    )
    return PredictionSummary(
        predicted=predicted,
        confidence=confidence,
        labels=labels,
        counts=counts,
        confusion=confusion.reshape(class_count, class_count),
        feature_indices=is_embedded.nonzero()[0],
        features=features,
        ood_scores=ood_scores,
    )
