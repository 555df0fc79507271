"""Heads, test-time augmentation and copies of a network."""

import pytest
import torch
from helpers import build_tiny_model

from pcda.models import Features
from pcda.models.layers import LinearBNAct


def test_point_head_matches_explicit_concatenation():
    head = build_tiny_model("source_only/small_parts").heads[0].double()
    features = Features(torch.randn(3, 16).double(), torch.randn(3, 9, 16).double())
    concatenated = torch.cat([features[1], features[0][:, None].expand(-1, 9, -1)], 2)
    expected = head.out(head.hidden(LinearBNAct.forward(head.first, concatenated)))
    torch.testing.assert_close(head(features), expected)


@pytest.mark.parametrize("config", ["recommended/small_folder", "recommended/small_parts"])
@torch.no_grad()
def test_prediction_is_the_mean_over_four_yaw_angles(config):
    model, points = build_tiny_model(config, {"model.turns": 4}).eval(), torch.randn(2, 32, 3)
    mean, predictions, model.turns = model.predict(points), [], 1
    for _ in range(4):
        predictions.append(model.predict(points))
        points = points[..., [1, 0, 2]] * torch.tensor([-1, 1, 1])
    for actual, values in zip(mean, zip(*predictions, strict=True), strict=True):
        torch.testing.assert_close(actual, sum(values) / 4)


def build_gated_model():
    options = {"data.channels": [dict(type="HeatKernel")], "model.trust": {}}
    model = build_tiny_model("source_only/small_folder", options)
    clouds = {
        "points": torch.rand(64, 32, 3),
        "intrinsic": 5 + torch.rand(64, 32, len(model.trust.centre)),
        "labels": torch.zeros(64).long(),
    }
    return model, clouds


def test_twin_in_eval_mode_does_not_disable_descriptor_dropout_of_original():
    student, clouds = build_gated_model()
    teacher = student.twin().eval()
    student_mask, teacher_mask = (
        network.trust.build_channels(clouds["intrinsic"], clouds["points"])[:, 0, -1]
        for network in (student, teacher)
    )
    assert 0 < student_mask.mean() < 1 and teacher_mask.all()


def test_twin_receives_gate_statistics_that_are_fitted_after_copying():
    student, clouds = build_gated_model()
    teacher = student.twin()
    student.trust.fit(clouds, {**clouds, "intrinsic": clouds["intrinsic"] + 1})
    assert not teacher.trust.is_used
    torch.testing.assert_close(teacher.state_dict(), student.state_dict(), rtol=0, atol=0)


def test_twin_shares_no_modules_and_consumes_no_random_numbers():
    model, _ = build_gated_model()
    random_state = torch.get_rng_state()
    assert not set(model.twin().modules()) & set(model.modules())
    assert torch.get_rng_state().equal(random_state)
