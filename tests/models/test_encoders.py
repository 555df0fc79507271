"""The optimized encoders, compared with a naive reference implementation."""

import copy

import pytest
import reference_encoders
import torch
from torch.testing import assert_close

from pcda import ops
from pcda.models import GlobalHead, Network
from pcda.models.folding import fold_batch_norms
from pcda.models.stem import InputStem
from pcda.ops import tiles
from pcda.registry import MODELS

ENCODERS = {
    "dgcnn": dict(type="DGCNN", widths=[16, 21], global_width=35, k=5),
    "deep_edges": dict(type="DGCNN", widths=[[7, 18], [8, 9, 5], 6], global_width=9, align=False),
    "pointnet": dict(type="PointNet", widths=[8, 9, 10, 17], global_width=20),
}


@pytest.fixture(params=["auto", "portable"])
def backend(request, monkeypatch):
    monkeypatch.setattr(tiles, "CPU_TILE_ELEMENTS", 2000)  # many tiles, even for these small inputs
    with ops.using(request.param):
        yield


def build_encoder_pair(config, dtype=torch.float64):
    """Return two equal encoders with random batch norm statistics and scales of both signs."""
    encoder = MODELS.build(config).to(dtype)
    for module in encoder.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            for tensor in module.weight.data, module.bias.data, module.running_mean:
                tensor.normal_()
            module.running_var.uniform_(0.5, 2)
    return encoder, copy.deepcopy(encoder)


def compute_loss(features):
    return sum(tensor.sin().sum() for tensor in features)


def assert_same_state(optimized, reference, **tolerance):
    assert_close(optimized.state_dict(), reference.state_dict(), **tolerance)
    gradients = [
        {name: p.grad for name, p in module.named_parameters()} for module in (optimized, reference)
    ]
    assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("repeats", [False, True], ids=["distinct", "repeated_points"])
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("name", ENCODERS)
def test_outputs_gradients_and_statistics_match_reference(backend, name, training, repeats):
    optimized, reference = (module.train(training) for module in build_encoder_pair(ENCODERS[name]))
    points = torch.randn(5, 53, 3, dtype=torch.float64)
    if repeats:
        points[:, 30:] = points[:, torch.randint(4, (23,))]
    actual, expected = optimized(points), reference_encoders.encode_points(reference, points)
    compute_loss(actual).backward()
    compute_loss(expected).backward()
    assert_close(tuple(actual), expected, rtol=1e-9, atol=1e-9)
    assert_same_state(optimized, reference, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("name", ENCODERS)
def test_input_gradients_and_second_derivatives_match_reference(backend, name):
    optimized, reference = build_encoder_pair(ENCODERS[name])
    points = torch.randn(4, 40, 3, dtype=torch.float64, requires_grad=True)
    first_derivatives = []
    for module, features in (
        (optimized, optimized(points)),
        (reference, reference_encoders.encode_points(reference, points)),
    ):
        gradients = torch.autograd.grad(
            compute_loss(features), [points, *module.parameters()], create_graph=True
        )
        sum(grad.square().mean() for grad in gradients).backward()
        first_derivatives.append(gradients)
    assert_close(*first_derivatives, rtol=1e-7, atol=1e-8)
    assert_same_state(optimized, reference, rtol=1e-6, atol=1e-5)


def test_onednn_float32_matches_float64_reference(monkeypatch):
    monkeypatch.setattr(ops.products, "MIN_ONEDNN_MULTIPLICATIONS", 0)
    optimized, reference = build_encoder_pair(ENCODERS["deep_edges"], torch.float32)
    points = torch.randn(3, 60, 3)
    actual, expected = (
        optimized(points),
        reference_encoders.encode_points(reference.double(), points.double()),
    )
    compute_loss(actual).backward()
    compute_loss(expected).backward()
    assert_close(tuple(actual), expected, rtol=1e-4, atol=1e-4, check_dtype=False)
    assert_same_state(optimized, reference, rtol=1e-3, atol=2e-3, check_dtype=False)


def test_running_variance_is_accurate_for_large_mean(backend):
    x = torch.randn(4, 300, 3) + 1000
    graph = torch.randint(300, (4, 300, 6))
    weight = torch.eye(6)
    edge_norm, wide_norm = (torch.nn.BatchNorm1d(n, momentum=1.0) for n in (6, 3))
    ops.apply_edge_conv(x, graph, ops.Layer(weight, edge_norm, 0.2))
    ops.apply_linear_max(x, ops.Layer(weight[:3, :3], wide_norm, 0.2))
    expected = x.double().flatten(0, 1).var(0).float()
    assert_close(edge_norm.running_var[3:], expected, rtol=1e-3, atol=0)
    assert_close(wide_norm.running_var, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(("name", "point_width"), [("DGCNN", 512), ("PointNet", 320)])
def test_default_encoder_widths_match_papers(name, point_width):
    encoder = MODELS.build(dict(type=name)).eval()
    features = encoder(torch.randn(2, 12, 3))  # fewer points than k
    assert (encoder.global_width, encoder.point_width) == (1024, point_width)
    assert features.global_features.shape == (2, 1024)
    assert features.point_features.shape == (2, 12, point_width)


@pytest.mark.parametrize("name", ENCODERS)
def test_bfloat16_kernels_match_portable_backend(name, monkeypatch):
    monkeypatch.setattr(ops.products, "CPU_SUPPORTS_BF16", True)
    points, results = torch.randn(6, 50, 3), []
    for backend, encoder in zip(
        ["auto", "portable"], build_encoder_pair(ENCODERS[name], torch.float32), strict=True
    ):
        with ops.using(backend), ops.products.autocast(points, use_bf16=True):
            results.append(encoder.eval()(points).global_features)
    assert (results[0] - results[1]).norm() < 0.02 * results[1].norm()


def test_autocast_is_disabled_without_native_bfloat16(monkeypatch):
    monkeypatch.setattr(ops.products, "CPU_SUPPORTS_BF16", False)
    x, weight = torch.randn(2, 30, 30)
    with ops.products.autocast(x, use_bf16=True):
        output = ops.linear(x, weight)
    assert output.equal(x @ weight.T)


@pytest.mark.parametrize("name", ENCODERS)
def test_batch_norm_folding_preserves_predictions(name):
    encoder, points = build_encoder_pair(ENCODERS[name], torch.float32)[0], torch.randn(2, 53, 3)
    network = Network(InputStem(), encoder, [GlobalHead(encoder, 4, [70, 5])], 4, 53, turns=3)
    with torch.no_grad():
        expected = network.eval().predict(points)
        assert_close(fold_batch_norms(network).predict(points), expected, rtol=1e-3, atol=1e-3)
