"""Graphed training steps equal eager ones. Without a GPU, the graphs are emulated."""

import copy
import os
from functools import partial

import pytest
import torch
from emulated_cuda import EmulatedGraphRecorder
from helpers import (
    LENIENT_VOTE,
    build_random_batch,
    build_tiny_model,
    build_train_arguments,
    interrupt_in_epoch,
    read_weights,
    run_training,
)
from mmengine.optim import OptimWrapper
from torch.nn.utils import parameters_to_vector

from pcda import ops
from pcda.apis import load_config
from pcda.channels import HeatKernel
from pcda.checkpoint.saved_run import build_model
from pcda.cli import main
from pcda.engine import graphed_step
from pcda.engine.graphed_step import WARMUP_STEPS, GraphedTrainStep
from pcda.engine.optimizers import PerPhaseOptimWrapper
from pcda.engine.soap import COVARIANCE_INTERVAL, SOAP
from pcda.objectives import Supervised
from pcda.utils.devices import get_default_device

DEVICE = get_default_device()
ON_GPU = DEVICE.type == "cuda"
SOURCE_ONLY = "source_only/small_folder"
LEARNING_RATE = 2**-16  # It is exact in float32, and too small to amplify rounding errors.
ONE_LAYER = {"model.encoder.widths": [8]}
MAIN_CONFIGS = {
    "glrv": "glrv/dgcnn_folder" if ON_GPU else "glrv/small_folder",
    "learnable": "learnable/dgcnn_folder" if ON_GPU else "learnable/small_folder",
    "source_only": "source_only/dgcnn_folder" if ON_GPU else SOURCE_ONLY,
    "default_classes": "recommended/wide_folder",
    "default_parts": "recommended/wide_parts",
}
OTHER_METHODS = ["dann", "defrec", "pointdan", "resort", "rotation", "rs"]
requires_gpu_or_dry_run = pytest.mark.skipif(
    not (ON_GPU or os.environ.get("PCDA_DRY_RUN")), reason="it is part of the GPU check"
)


@pytest.fixture(autouse=True)
def _emulate_graphs_on_cpu(monkeypatch):
    if not ON_GPU:
        monkeypatch.setattr(graphed_step, "GraphRecorder", EmulatedGraphRecorder)
    with ops.using("auto" if ON_GPU else "portable"):
        yield


def build_wrapper(model, wrapper_type=OptimWrapper, optimizer_type=torch.optim.AdamW, fused=True):
    # A large eps keeps Adam from amplifying a GPU's rounding errors in gradients that are zero.
    optimizer = optimizer_type(model.parameters(), lr=LEARNING_RATE, eps=1e-2, fused=fused)
    return wrapper_type(optimizer)


def sample_batch(model, index, selected_count):
    size = 32 if ON_GPU else 4
    pseudo_labels = [0] * selected_count + [-1] * (size - selected_count)
    batch = build_random_batch(pseudo_labels, model.is_segmentation, model.num_points, DEVICE)
    if model.trust:
        batch.source["intrinsic"] = torch.rand(size, model.num_points, HeatKernel().width).to(
            DEVICE
        )
    batch.progress = (4 + index) / 32
    return batch


def share_preconditioner(optimizers):
    """Update SOAP's eigenbases once, because rounding errors would rotate those of a replica."""
    optimizers[0].update_preconditioner(COVARIANCE_INTERVAL)
    for optimizer in optimizers[1:]:
        for state, reference in zip(
            optimizer.state.values(), optimizers[0].state.values(), strict=True
        ):
            for key, value in state.items():
                value.copy_(reference[key])


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def compare_with_eager(model, selected_counts=(1, 2, 3, 1, 2), modify_model=None, **options):
    """Compare each step under a changing learning rate, and return the number of replays.

    A GPU is not deterministic, so a second eager replica measures the error that is to be expected.
    """
    models = [model.to(DEVICE), *(copy.deepcopy(model) for _ in range(2 if ON_GPU else 1))]
    wrappers = [build_wrapper(replica, **options) for replica in models]
    steps = [
        partial(replica.train_step, optim_wrapper=wrapper)
        for replica, wrapper in zip(models, wrappers, strict=True)
    ]
    steps[-1], losses = GraphedTrainStep(models[-1], wrappers[-1]), []
    tolerance = 2e-2 if ON_GPU else 1e-6
    for index, selected_count in enumerate(selected_counts):
        batch, updates = sample_batch(model, index, selected_count), []
        for replica in models[1:]:
            replica.load_state_dict(model.state_dict())  # Rounding errors must not accumulate.
        initial_weights = parameters_to_vector(model.parameters()).detach()
        for replica, wrapper, step in zip(models, wrappers, steps, strict=True):
            wrapper.optimizer.param_groups[0]["lr"] = LEARNING_RATE / 2 ** (index % 3)
            if modify_model:
                modify_model(replica, index)
            torch.manual_seed(index)
            losses.append(step(batch))
            updates.append(parameters_to_vector(replica.parameters()).detach() - initial_weights)
        if isinstance(wrappers[0].optimizer, SOAP):
            share_preconditioner([wrapper.optimizer for wrapper in wrappers])
        error, noise = (compute_relative_error(update, updates[0]) for update in updates[:-3:-1])
        print(f"step {index}: replays {steps[-1].replay_count}, {error=:.1e}, {noise=:.1e}")
        assert error <= min(tolerance + 4 * noise, 0.4)  # A stale learning rate gives at least 0.5.
        states = models[-1].state_dict(), model.state_dict()
        torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance)
    graphed_losses, eager_losses = losses[len(models) - 1 :: len(models)], losses[:: len(models)]
    torch.testing.assert_close(graphed_losses, eager_losses, rtol=tolerance, atol=tolerance / 10)
    return steps[-1].replay_count


@pytest.mark.parametrize("method", MAIN_CONFIGS)
def test_main_method_matches_eager(method):
    config = MAIN_CONFIGS[method]
    model = build_model(load_config(config), 3) if ON_GPU else build_tiny_model(config, ONE_LAYER)
    wrapper_type = PerPhaseOptimWrapper if method == "glrv" else OptimWrapper
    optimizer_type = (
        SOAP if load_config(config).optim_wrapper.optimizer.type == "SOAP" else torch.optim.AdamW
    )
    assert compare_with_eager(model, wrapper_type=wrapper_type, optimizer_type=optimizer_type) >= 2


@pytest.mark.parametrize(
    "method", ["dann", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_METHODS[1:])]
)
def test_other_method_matches_eager(method):
    assert compare_with_eager(build_tiny_model(f"{method}/small_folder")) >= 2


@requires_gpu_or_dry_run
@pytest.mark.parametrize("encoder", ["PointNet", "PointNeXt", "PointTransformer"])
def test_other_encoder_matches_eager(encoder):
    cfg = load_config(SOURCE_ONLY)
    cfg.model.encoder = {"type": encoder}
    assert compare_with_eager(build_model(cfg, 3)) == 3


@requires_gpu_or_dry_run
@pytest.mark.parametrize(
    ("backend", "amp"), [("portable", False), ("portable", True), (None, True)]
)
def test_other_backend_and_precision_match_eager(backend, amp):
    with ops.using(backend or ("auto" if ON_GPU else "portable")):
        assert compare_with_eager(build_tiny_model(SOURCE_ONLY, {"model.amp": amp})) == 3


def test_each_set_of_active_phases_has_a_graph():
    disabled = {f"model.objectives.{name}": None for name in ("scale", "squeeze", "discrepancy")}
    model = build_tiny_model("glrv/small_folder", ONE_LAYER | disabled)
    selected_counts = [1, 0, 2, 0, 3, 0, 1, 0, 2]  # The first step discovers the use of the target.
    assert compare_with_eager(model, selected_counts) == 8 - 2 * WARMUP_STEPS


@pytest.mark.parametrize("change", ["loss weight", "frozen layer", "replaced buffer"])
def test_change_by_a_hook_causes_a_new_capture(change):
    def modify_model(model, index):
        norm = model.encoder.wide.norm
        if index == 3 and change == "loss weight":
            model.objectives["source"].weight = -1.0
        elif index == 3 and change == "frozen layer":
            model.encoder.requires_grad_(False)
        elif index == 3:
            norm.running_mean = norm.running_mean + 1

    model = build_tiny_model(SOURCE_ONLY, ONE_LAYER)
    assert compare_with_eager(model, [0] * 6, modify_model) == 6 - 2 * WARMUP_STEPS


class UndeclaredObjective(Supervised):
    pass


class SynchronizingObjective(Supervised):
    capturable = True

    def forward(self, network, batch):
        return {"loss": super().forward(network, batch)["loss"] * float(batch.progress)}


class CountingObjective(Supervised):
    capturable = True
    step_count = 0

    def forward(self, network, batch):
        self.step_count += 1
        return {"loss": super().forward(network, batch)["loss"] * self.step_count}


@pytest.mark.parametrize(
    ("objective_type", "options", "reason"),
    [
        (UndeclaredObjective, {}, "UndeclaredObjective does not set capturable"),
        (SynchronizingObjective, {}, "synchronizes with the device"),
        (CountingObjective, {}, "changes in almost every step"),
        (Supervised, {"fused": False}, "AdamW has neither fused nor capturable"),
    ],
)
def test_uncapturable_step_runs_eagerly_and_warns_once(
    objective_type, options, reason, capsys, monkeypatch
):
    monkeypatch.setattr(graphed_step, "MAX_UNCAPTURED_STEPS", 3)
    model = build_tiny_model(SOURCE_ONLY, ONE_LAYER)
    model.objectives["source"] = objective_type(model)
    assert compare_with_eager(model, [0] * 4, **options) == 0
    output = capsys.readouterr().out
    assert output.count("Warning") == 1 and reason in output


@pytest.mark.parametrize("method", ["defrec_pcm", "gast", "metasets"])
def test_method_that_samples_on_the_host_is_not_captured(method):
    model = build_tiny_model(f"{method}/small_folder")
    assert "capturable" in graphed_step.find_capture_obstacle(model, build_wrapper(model))


def test_failed_capture_falls_back_without_stale_gradients(capsys, monkeypatch):
    def fail_after_backward(recorder, function):
        for parameter in function.func.__self__.model.parameters():
            parameter.grad = torch.full_like(parameter, torch.nan)
        raise RuntimeError("out of memory")

    monkeypatch.setattr(graphed_step.GraphRecorder, "capture", fail_after_backward)
    assert compare_with_eager(build_tiny_model(SOURCE_ONLY, ONE_LAYER), [0] * 4) == 0
    assert "out of memory" in capsys.readouterr().out


@pytest.mark.parametrize(
    "config",
    [
        SOURCE_ONLY,
        pytest.param("glrv/small_folder", marks=requires_gpu_or_dry_run),
        pytest.param("recommended/small_folder", marks=requires_gpu_or_dry_run),
    ],
)
def test_graphed_run_resumes_and_matches_eager_run(
    config, class_directories, tmp_path, monkeypatch, capsys
):
    options = ONE_LAYER | {"train_cfg.max_epochs": 2, "train_dataloader.steps_per_epoch": 4}
    options |= {"optim_wrapper.optimizer.eps": 1e-2, "backend": "auto" if ON_GPU else "portable"}
    options |= {"optim_wrapper.optimizer.lr": 1e-4} if ON_GPU else {}
    options |= LENIENT_VOTE if "glrv" in config else {}
    options["train_cfg.cuda_graphs"] = False
    run_training(config, class_directories, tmp_path / "eager", options=options)
    options["train_cfg.cuda_graphs"] = True
    run_training(config, class_directories, tmp_path / "graphed", options=options)
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 2)
        arguments = build_train_arguments(
            config, class_directories, tmp_path / "resumed", options=options
        )
        assert main(arguments) == 130
    run_training(config, class_directories, tmp_path / "resumed", "--resume", options=options)
    assert "eagerly" not in capsys.readouterr().out
    eager, graphed, resumed = (
        read_weights(tmp_path / name / "last.pth") for name in ("eager", "graphed", "resumed")
    )
    torch.testing.assert_close(resumed, graphed, rtol=0, atol=5e-3 if ON_GPU else 0)
    torch.testing.assert_close(graphed, eager, rtol=0, atol=5e-3 if ON_GPU else 1e-4)
    groups = torch.load(tmp_path / "resumed/last.pth")["optimizer"]["param_groups"]
    assert type(groups[0]["lr"]) is float and not groups[0]["capturable"]
