import random

import numpy as np
import pytest
import torch
from helpers import build_random_batch, build_tiny_model

from pcda.errors import PcdaError
from pcda.models import Encoder, Features, SampledFeatures, check_encoder


class StridedEncoder(Encoder):
    """It samples from every global generator, and `violation` selects an invalid output."""

    global_width = point_width = 4

    def __init__(self, violation=None):
        super().__init__()
        self.violation, self.linear, self.norm = (
            violation,
            torch.nn.Linear(3, 4),
            torch.nn.BatchNorm1d(4),
        )

    def forward(self, points):
        torch.rand(1), np.random.rand(), random.random()
        coordinates = points[:, ::4]
        x = self.norm(self.linear(coordinates).mT).mT
        outputs = {
            None: SampledFeatures(x.amax(1), points, [(coordinates, x)]),
            "no_coordinates": Features(x.amax(1), x),
            "global_width": SampledFeatures(x.amax(2), points, [(coordinates, x)]),
            "channels_first": SampledFeatures(x.amax(1), points, [(coordinates, x.mT)]),
            "level_width": SampledFeatures(x.amax(1), points, [(coordinates, x)] * 2),
            "tensor": x,
            "batch_sum": SampledFeatures(x.amax(1).cumsum(0), points, [(coordinates, x)]),
            "detached": SampledFeatures(x.amax(1).detach(), points, [(coordinates, x)]),
        }
        return outputs[self.violation]


def build_strided_model(violation=None):
    encoder = dict(type=StridedEncoder, violation=violation)
    return build_tiny_model("glrv/small_folder", {"model.encoder": encoder})


@pytest.mark.parametrize(
    ("violation", "message"),
    [
        (
            "no_coordinates",
            r"shape \[2, 8, 4\].* is \[2, 32, 4\].* use pcda.models.SampledFeatures",
        ),
        ("global_width", r"global_features of shape \[2, 8\].* is \[2, 4\]"),
        ("channels_first", r"coordinates of shape \[2, 8, 3\] and features of shape \[2, 4, 8\]"),
        ("level_width", r"shape \[2, 32, 8\].* is \[2, 32, 4\]"),
        ("tensor", "returned a Tensor"),
        ("exception", r"shape \[2, 32, 3\], the encoder StridedEncoder failed: KeyError"),
    ],
)
def test_building_a_model_reports_wrong_shapes(violation, message):
    with pytest.raises(PcdaError, match=message):
        build_strided_model(violation)


@pytest.mark.parametrize(
    ("violation", "message"), [("batch_sum", "alone and in a batch"), ("detached", "no gradient")]
)
def test_check_encoder_reports_batch_dependence_and_missing_gradients(violation, message):
    with pytest.raises(PcdaError, match=message):
        check_encoder(StridedEncoder(violation), 32)


def test_checks_change_no_random_state_and_no_statistics(monkeypatch):
    def build_and_sample(is_checked):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        model = build_strided_model()
        if is_checked:
            check_encoder(model.encoder, 32)
        return model.state_dict(), torch.rand(1), np.random.rand(), random.random()

    checked = build_and_sample(is_checked=True)
    monkeypatch.setattr("pcda.models.adaptation.check_encoder_config", lambda *_: None)
    torch.testing.assert_close(checked, build_and_sample(is_checked=False), rtol=0, atol=0)


def test_sampled_features_match_inverse_distance_weighting():
    points, values = torch.rand(1, 9, 3), torch.rand(1, 3, 2)
    coordinates = torch.rand(1, 3, 3)
    weights = torch.cdist(points, coordinates) ** -2
    expected = torch.cat([points, weights @ values / weights.sum(2, keepdim=True)], 2)
    _, actual = SampledFeatures(values[:, 0], points, [(points, points), (coordinates, values)])
    torch.testing.assert_close(actual, expected)


def test_only_per_point_objectives_interpolate(monkeypatch):
    model, batch, calls = build_strided_model(), build_random_batch(), []

    def record_interpolation(values, references, queries):
        calls.append(references.shape[1])
        return values.repeat_interleave(4, 1)

    monkeypatch.setattr("pcda.ops.interpolate", record_interpolation)
    model(batch, ["source", "scale", "discrepancy"])
    assert calls == []
    model(batch, ["squeeze"])
    assert calls == [8]
