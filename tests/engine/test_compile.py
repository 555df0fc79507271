"""`torch.compile` traces an encoder and a training step without graph breaks."""

import copy

import pytest
import torch
from helpers import build_random_batch, build_tiny_model, run_training
from mmengine.optim import OptimWrapper
from torch._dynamo.utils import counters

from pcda import ops
from pcda.engine.compiling import compile_steps
from pcda.registry import MODELS
from pcda.utils.devices import get_default_device


@pytest.mark.parametrize("backend", ["auto", "triton"])
@pytest.mark.slow
def test_compiled_encoder_has_no_graph_break_and_matches_eager_gradients(backend):
    if backend == "triton":
        pytest.importorskip("triton")
    config = dict(type="DGCNN", widths=[[6, 7], 9], global_width=10, k=4, align=False)
    eager, results = MODELS.build(config).to(get_default_device()), []
    replica, points = copy.deepcopy(eager), torch.randn(2, 20, 3, device=get_default_device())
    compiled = torch.compile(replica, fullgraph=True, backend="aot_eager")
    with ops.using(backend):
        for forward, encoder in (eager, eager), (compiled, replica):
            features = forward(points)
            sum(tensor.sin().sum() for tensor in features).backward()
            results.append((features, [p.grad for p in encoder.parameters()], encoder.state_dict()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "graph_count"),
    [("source_only/small_folder", 1), ("glrv/small_folder", 6), ("metasets/small_folder", 0)],
)
def test_compiled_step_has_one_graph_per_phase_and_matches_eager(config, graph_count):
    torch.compiler.reset()
    eager, traced = (
        build_tiny_model(config, {"model.encoder.widths": [8]}).to(get_default_device()),
        [],
    )
    replica = copy.deepcopy(eager)
    compile_steps(replica, dict(backend=lambda graph, _: traced.append(graph) or graph.forward))
    for model in eager, replica:
        torch.manual_seed(1)
        wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 1e-3))
        for pseudo_labels in (0, -1, 2, -1), (0, 1, 2, -1):
            model.train_step(
                build_random_batch(pseudo_labels, device=get_default_device()), wrapper
            )
    assert len(traced) == graph_count
    torch.testing.assert_close(replica.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-3)


def test_logged_losses_survive_a_backend_that_overwrites_its_outputs():
    """CUDA graphs overwrite the outputs of one call in the next."""
    previous_outputs = []

    def compile_graph(graph, _):
        def run_graph(*args):
            for output in previous_outputs:
                output.detach().fill_(torch.nan)
            outputs = graph.forward(*args)
            previous_outputs[:] = [output for output in outputs if output.requires_grad]
            return outputs

        return run_graph

    torch.compiler.reset()
    options = {"model.phases": {name: dict(add=["source"]) for name in ("first", "second")}}
    model = build_tiny_model("source_only/small_folder", {"model.encoder.widths": [8], **options})
    compile_steps(model, dict(backend=compile_graph))
    losses = model.train_step(
        build_random_batch(), OptimWrapper(torch.optim.SGD(model.parameters(), 1e-3))
    )
    assert previous_outputs and losses["source"].isfinite()


def test_compile_option_compiles_the_training_step(class_directories, tmp_path):
    options = {"compile": dict(backend="aot_eager", fullgraph=True), "model.encoder.widths": [8]}
    torch.compiler.reset()
    graph_count = counters["stats"]["unique_graphs"]
    run_training("source_only/small_folder", class_directories, tmp_path, options=options)
    assert counters["stats"]["unique_graphs"] == graph_count + 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_cuda_step_matches_eager(mode):
    torch.compiler.reset()
    options = {"model.encoder.widths": [8], "model.head.dropout": 0}  # Compiled RNG differs.
    eager = build_tiny_model("source_only/small_folder", options).cuda()
    replica = copy.deepcopy(eager)
    compile_steps(replica, dict(mode=mode))
    for model in eager, replica:
        torch.manual_seed(1)
        wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 1e-3))
        for _ in range(5):  # The CUDA graph is recorded in the second step.
            model.train_step(build_random_batch(device="cuda"), wrapper)
    torch.testing.assert_close(replica.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_reduce_overhead_mode_keeps_the_losses_of_all_phases():
    torch.compiler.reset()
    options = {"model.encoder.widths": [8]}
    options |= {f"model.objectives.{name}": None for name in ("scale", "squeeze")}
    model = build_tiny_model("glrv/small_folder", options).cuda()
    compile_steps(model, dict(mode="reduce-overhead"))
    wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 1e-3))
    steps = [model.train_step(build_random_batch(device="cuda"), wrapper) for _ in range(5)]
    values = [float(loss) for losses in steps for loss in losses.values()]
    assert len(set(values)) == len(values) == 15
