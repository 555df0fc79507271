"""Label smoothing in the supervised objective."""

import numpy as np
import pytest
from helpers import build_random_batch, build_tiny_model
from scipy.special import log_softmax


def test_label_smoothing_matches_reference():
    model, batch = (
        build_tiny_model(
            "recommended/small_folder", {"model.objectives.source.smoothing": 0.1}
        ).eval(),
        build_random_batch(),
    )
    log_probabilities = log_softmax(
        model.scores(model.encoder(batch.source_points))[0].detach().numpy(), 1
    )
    targets = 0.9 * np.eye(3)[batch.source_labels] + 0.1 / 3
    loss = model.objectives["source"](model, batch)["loss"].item()
    assert loss == pytest.approx(-(targets * log_probabilities).sum(1).mean(), rel=1e-5)
