"""Classification, OOD and segmentation metrics."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import jaccard_score

from pcda.clouds import OOD_LABEL
from pcda.evaluation import Accuracy, MeanIoU


def test_ood_metrics_are_correct_and_do_not_affect_accuracy():
    labels, predictions = [0, 0, 1, 1, OOD_LABEL, OOD_LABEL], [0, 1, 1, 1, 0, 1]
    ood_scores = [0.5, 0.7, 1.2, 0.9, 0.9, 2.0]
    scores = Accuracy("test").compute_metrics(
        list(zip(labels, predictions, ood_scores, strict=True))
    )
    auroc = 100 * (2.5 + 4) / 8  # of the 8 pairs, 6 are ranked correctly and 1 is tied
    expected = dict(
        accuracy=75, balanced_accuracy=75, known_kept=75, foreign_rejected=50, auroc=auroc
    )
    expected["open_set_accuracy"] = 50  # objects 0 and 3 are accepted, and object 5 is rejected
    assert scores == pytest.approx(expected)


@given(st.integers(1, 9), st.integers(1, 30), st.integers(0, 99))
def test_miou_matches_scikit_learn(parts, size, seed):
    torch.manual_seed(seed)
    labels, predicted = torch.randint(parts, (2, 4, 30))
    labels[:, 1::5] = -1
    metric, is_scored = MeanIoU("test"), (torch.arange(30) < size) & (labels[0] >= 0)
    batch = {"labels": labels, "counts": torch.full((4,), size)}
    metric.process(batch, [{"predicted": row} for row in predicted])
    pairs = zip(labels[:, is_scored], predicted[:, is_scored], strict=True)
    expected = np.mean([jaccard_score(*pair, average="macro") for pair in pairs])
    assert metric.evaluate(4)["test/miou"] == pytest.approx(100 * expected)
