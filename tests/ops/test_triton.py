"""Triton kernels compared with the portable backend, on a GPU or else in Triton's interpreter."""

import copy
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from pcda import ops
from pcda.ops import portable
from pcda.registry import MODELS

if not importlib.util.find_spec("triton"):
    pytest.skip("Triton is not installed", allow_module_level=True)

from pcda.ops import cuda

DEVICE = cuda.DEVICE


def make_random_tensor(*shape):
    return torch.randn(*shape, device=DEVICE)


@pytest.fixture(params=[cuda.search.MAX_RADIX_SELECT_POINTS, 0], ids=["radix_select", "streaming"])
def knn_algorithm(request, monkeypatch):
    monkeypatch.setattr(cuda.search, "MAX_RADIX_SELECT_POINTS", request.param)


@pytest.mark.parametrize(
    ("point_count", "reference_count", "width", "k"),
    [(7, 300, 3, 20), (5, 9, 40, 9), (7, 129, 3, 1), (3, 8, 3, 8), (2, 1, 3, 1), (2, 2100, 3, 70)],
)
def test_knn_returns_the_smallest_distances_with_ties(
    knn_algorithm, point_count, reference_count, width, k
):
    queries, references = (
        (make_random_tensor(2, n, width) * 2).round() for n in (point_count, reference_count)
    )
    indices = cuda.knn(queries, references, k)
    squared_distances = (queries[:, :, None] - references[:, None]).square().sum(3)
    assert (
        squared_distances.gather(2, indices)
        .sort()
        .values.equal(squared_distances.sort().values[..., :k])
    )
    assert (indices.sort().values.diff() > 0).all()


@pytest.mark.filterwarnings("ignore:invalid value")
def test_knn_indices_are_in_range_for_nan_inputs(knn_algorithm):
    x = make_random_tensor(1, 40, 3)
    x[0, ::2] = torch.nan
    indices = cuda.knn(x, x, 30)
    assert indices.min() >= 0 and indices.max() < 40


@pytest.mark.parametrize("point_count", [1, 50])
def test_farthest_point_sample_matches_portable(point_count):
    points, start = (
        (make_random_tensor(3, point_count, 3) * 2).round(),
        torch.randint(point_count, (3,), device=DEVICE),
    )
    expected = portable.farthest_point_sample(points, point_count, start)
    assert cuda.farthest_point_sample(points, point_count, start).equal(expected)


@pytest.mark.parametrize("width", [5, 70])
def test_edge_max_and_its_gradients_match_portable(width):
    a, b, grad = make_random_tensor(3, 2, 21, width)
    graph, moment_terms = torch.randint(21, (2, 21, 7), device=DEVICE), make_random_tensor(3, width)
    expected = portable.compute_edge_max(a, b, graph, True)
    assert_close(cuda.compute_edge_max(a, b, graph, True), expected, rtol=1e-4, atol=1e-3)
    inputs = a, b, graph, expected[1], grad, moment_terms
    assert_close(
        cuda.compute_edge_max_backward(*inputs),
        portable.compute_edge_max_backward(*inputs),
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.mark.parametrize("width", [5, 70])
def test_edge_expansion_and_its_gradients_match_portable(width):
    a, b = make_random_tensor(2, 2, 21, width)
    inputs = a, b, torch.randint(21, (2, 21, 7), device=DEVICE), 0.2
    grad = make_random_tensor(2, 21, 7, width)
    assert_close(cuda.expand_edges(*inputs), portable.expand_edges(*inputs))
    assert_close(
        cuda.expand_edges_backward(*inputs, grad), portable.expand_edges_backward(*inputs, grad)
    )


@pytest.mark.parametrize("shape", [(3, 5), (2, 21, 70)])
def test_activation_and_its_gradients_match_portable(shape):
    x, grad = make_random_tensor(2, *shape)
    inputs = x, *make_random_tensor(3, shape[-1]), 0.2
    assert_close(cuda.apply_activation(*inputs), portable.apply_activation(*inputs))
    assert_close(
        cuda.apply_activation_backward(*inputs, grad),
        portable.apply_activation_backward(*inputs, grad),
    )


@pytest.mark.parametrize(
    ("group_count", "group_size", "width", "output_width"),
    [(3, 150, 70, 139), (3, 20, 5, 3), (150, 3, 70, 139), (7, 5, 5, 3), (1, 1, 1, 1)],
)
def test_linear_max_and_its_gradients_match_portable(group_count, group_size, width, output_width):
    x, weight = (
        make_random_tensor(group_count, group_size, width),
        make_random_tensor(output_width, width),
    )
    expected = portable.compute_linear_max(x, weight, True, False)
    assert_close(cuda.compute_linear_max(x, weight, True, False), expected, rtol=1e-4, atol=1e-2)
    inputs, results = (x, weight, expected[1], make_random_tensor(group_count, output_width)), []
    for backend in cuda, portable:
        grad_x = torch.ones_like(x)
        results.append((backend.compute_linear_max_backward(*inputs, grad_x), grad_x))
    assert_close(*results, rtol=1e-4, atol=1e-4)


def test_encoder_with_triton_backend_matches_portable(monkeypatch):
    calls, search = [], cuda.knn
    monkeypatch.setattr(cuda, "knn", lambda *args: calls.append(1) or search(*args))
    config = dict(type="DGCNN", widths=[[6, 7], 9], global_width=10, k=4, align=False)
    original, points, results = MODELS.build(config).to(DEVICE), make_random_tensor(2, 20, 3), []
    for encoder, backend in (copy.deepcopy(original), "triton"), (original, "portable"):
        with ops.using(backend):
            features = encoder(points)
            sum(output.sin().sum() for output in features).backward()
        results.append((features, [p.grad for p in encoder.parameters()], encoder.state_dict()))
    assert len(calls) == 2
    assert_close(*results, rtol=1e-3, atol=1e-3)


def test_every_kernel_compiles_for_ampere_and_hopper():
    """Compile in a subprocess, because Triton cannot compile once its interpreter is enabled."""
    script = Path(__file__).with_name("compile_kernels.py")
    process = subprocess.run(
        [sys.executable, script],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert len(set(process.stdout.splitlines())) == 2 * 13  # 13 kernels for 2 architectures
