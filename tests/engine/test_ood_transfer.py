"""The OOD detector of a checkpoint after its encoder has changed."""

import torch

from pcda.engine.hooks.ood_detector import DetectorInputs
from pcda.engine.hooks.ood_transfer import transfer_detector
from pcda.models.ood import OODDetector, is_rejected


def sample_inputs(class_indices):
    features = torch.eye(16)[class_indices] + 0.05 * torch.randn(len(class_indices), 16)
    count = len(features)
    return DetectorInputs(features, torch.ones(count, 1), torch.zeros(count, 4))


def build_state():
    """Return the state of a detector of classes 0 to 3, and a target sample of classes 0 to 2."""
    torch.manual_seed(0)
    references, sample = sample_inputs(torch.arange(400) % 4), sample_inputs(torch.arange(300) % 3)
    detector = OODDetector.from_references(references.features, references.extents)
    detector.limit = torch.tensor(0.45)
    return detector.get_state() | {"features": sample.features, "scores": detector(*sample)}, sample


def test_unchanged_features_leave_the_detector_unchanged():
    state, sample = build_state()
    state["known"] *= 0.9  # References may be centroids.
    state["scores"] = OODDetector(state)(*sample)
    queries = sample_inputs(torch.arange(16))
    expected = OODDetector(state)(*queries)
    torch.testing.assert_close(
        transfer_detector(state, sample)(*queries), expected, rtol=2e-3, atol=0
    )


def test_decisions_survive_a_change_of_features_that_invalidates_the_old_detector():
    state, sample = build_state()
    matrix = torch.eye(16) + 0.15 * torch.randn(16, 16)

    def change_features(inputs):
        return inputs._replace(features=inputs.features @ matrix + 0.3)

    classes = torch.arange(160) % 16
    queries = change_features(sample_inputs(classes))
    assert is_rejected(OODDetector(state)(*queries)).all()
    rejected = is_rejected(transfer_detector(state, change_features(sample))(*queries))
    assert not rejected[classes < 4].any() and rejected[classes >= 4].all()
