"""Tests of every method on the default device (a GPU if available), in float32 and bfloat16."""

import copy
import multiprocessing
import os
import re
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    SMALL_CONFIGS,
    build_random_batch,
    build_tiny_model,
    build_train_arguments,
    get_pseudo_label_options,
    interrupt_in_epoch,
    read_weights,
    run_training,
)
from mmengine.optim import OptimWrapper
from torch.nn import functional

from pcda import ops
from pcda.apis import Inferencer
from pcda.channels import HeatKernel
from pcda.cli import main
from pcda.config.builtin_configs import list_config_names
from pcda.geometry.rotations import rotate
from pcda.ops.products import autocast
from pcda.registry import MODELS, TRANSFORMS
from pcda.utils.devices import get_default_device

requires_gpu_or_dry_run = pytest.mark.skipif(
    not (torch.cuda.is_available() or os.environ.get("PCDA_DRY_RUN")),
    reason="on a CPU, other tests cover it",
)


@pytest.fixture(autouse=True)
def _enable_cpu_bf16(monkeypatch):
    """Make AMP use bfloat16 on any CPU; torch emulates it where there is no native support."""
    monkeypatch.setattr("pcda.ops.products.CPU_SUPPORTS_BF16", True)


@pytest.fixture
def linear_dtypes(monkeypatch):
    """Record the output dtype of every `functional.linear` call."""
    dtypes, linear = set(), functional.linear

    def record_linear(*args, **kwargs):
        output = linear(*args, **kwargs)
        dtypes.add(output.dtype)
        return output

    monkeypatch.setattr(functional, "linear", record_linear)
    return dtypes


def get_matmul_dtype(points):
    return (points @ points.mT).dtype


@pytest.mark.parametrize(
    "flags", [["--amp"], pytest.param([], marks=requires_gpu_or_dry_run)], ids=["amp", "float32"]
)
@pytest.mark.parametrize("config", SMALL_CONFIGS)
def test_every_method_trains(
    config, flags, class_directories, part_directories, tmp_path, linear_dtypes
):
    options = get_pseudo_label_options(config) | {
        "train_cfg.max_epochs": 3,
        "model.encoder.widths": [8, 16],
    }
    data = part_directories if "parts" in config else class_directories
    run_training(config, data, tmp_path, *flags, options=options)
    assert (torch.bfloat16 in linear_dtypes) == ("--amp" in flags)
    history = torch.load(tmp_path / "last.pth")["history"]
    trained_objectives = {
        key.split("/")[1].split(".")[0] for row in history for key in row if "loss/" in key
    }
    assert trained_objectives == set(build_tiny_model(config).objectives)
    float_weights = [
        weight
        for weight in read_weights(tmp_path / "last.pth").values()
        if weight.is_floating_point()
    ]
    assert all(
        weight.dtype == torch.float32 and weight.isfinite().all() for weight in float_weights
    )


@pytest.mark.parametrize(
    "config", [name for name in list_config_names() if re.search("small_|wide_|m2s", name)]
)
def test_train_step_never_synchronizes_or_mixes_devices(config):
    """On the meta device, reading a tensor's value raises, as does mixing devices."""
    model = build_tiny_model(config).to("meta")
    batch = build_random_batch(parts=model.is_segmentation, points=64, device="meta")
    if config == "recommended/wide_parts":
        batch.source["intrinsic"] = torch.empty(4, 64, HeatKernel().width, device="meta")
    losses = model.train_step(batch, OptimWrapper(torch.optim.SGD(model.parameters(), 0.1)))
    assert losses and all(loss.is_meta for loss in losses.values())


@pytest.mark.parametrize("type_name", sorted(TRANSFORMS.module_dict))
def test_amp_preserves_transform_output(type_name):
    points, results = torch.rand(4, 200, 3, device=get_default_device()) * 2 - 1, []
    for use_bf16 in False, True:
        torch.manual_seed(1)
        with autocast(points, use_bf16):
            assert get_matmul_dtype(points) == (torch.bfloat16 if use_bf16 else torch.float32)
            results.append(TRANSFORMS.build(dict(type=type_name))({"points": points})["points"])
    assert results[1].dtype == torch.float32 and results[0].equal(results[1])


def test_amp_preserves_neighbors_and_coordinate_precision():
    points = torch.rand(2, 300, 3, device=get_default_device())
    layer = MODELS.build(dict(type="DGCNN", align=False)).layers[0].to(points.device).eval()

    def compute_geometry():
        rotated = rotate(points, 2, points[:, 0, 0])
        return ops.knn(rotated, rotated, 8), ops.compute_curvature(rotated, 8), layer(rotated)

    expected = compute_geometry()
    with autocast(points, use_bf16=True):
        assert get_matmul_dtype(points) == torch.bfloat16
        torch.testing.assert_close(compute_geometry(), expected, rtol=0, atol=0)


@requires_gpu_or_dry_run
@pytest.mark.parametrize("type_name", ["DGCNN", "PointNet"])
@pytest.mark.parametrize("backend", ["portable", "triton"])
def test_full_size_encoder_matches_cpu(type_name, backend):
    """Compare by relative error, because rounding can reorder near ties in k-NN and pooling."""
    cpu_encoder, default_device = (
        MODELS.build(dict(type=type_name, align=False)),
        get_default_device(),
    )
    points = torch.rand((8, 256, 3) if default_device.type == "cuda" else (2, 24, 3)) * 2 - 1
    results, direction = [], torch.randn(len(points), 1024)
    for encoder, device in (
        (copy.deepcopy(cpu_encoder).to(default_device), default_device),
        (cpu_encoder, "cpu"),
    ):
        with ops.using("auto" if encoder is cpu_encoder else backend):
            features = encoder(points.to(device)).global_features.cpu()
            (features * direction).sum().backward()
        gradient = torch.cat([p.grad.cpu().flatten() for p in encoder.parameters()])
        results.append((features.detach(), gradient))
    for actual, expected, tolerance in zip(*results, (2e-3, 5e-2), strict=True):
        assert (actual - expected).norm() / expected.norm() < tolerance


@pytest.mark.skipif(sys.platform != "linux", reason="workers run on Linux")
@pytest.mark.slow
def test_run_with_workers_resumes_predicts_and_exports(class_directories, tmp_path, monkeypatch):
    """Compare with an uninterrupted run without workers; GPU reductions need a tolerance."""
    config, on_cpu = "recommended/small_folder", get_default_device().type == "cpu"
    options = {"train_dataloader.degrade.simulations": 64, "optim_wrapper.optimizer.lr": 1e-4}
    options |= {"model.objectives.scale": dict(type="ScalePrediction", widths=[8])}
    run_training(
        config,
        class_directories,
        tmp_path / "uninterrupted",
        "train_dataloader.workers=0",
        options=options,
    )
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert (
            main(
                build_train_arguments(
                    config,
                    class_directories,
                    tmp_path,
                    "train_dataloader.workers=1",
                    options=options,
                )
            )
            == 130
        )
    run_training(
        config,
        class_directories,
        tmp_path,
        "train_dataloader.workers=2",
        "--resume",
        options=options,
    )
    assert not multiprocessing.active_children()
    states = (
        read_weights(directory / "last.pth") for directory in (tmp_path, tmp_path / "uninterrupted")
    )
    torch.testing.assert_close(*states, rtol=0, atol=0 if on_cpu else 0.02)

    files, checkpoint = sorted(class_directories[1].rglob("*0.npy")), tmp_path / "best.pth"
    inferencer = Inferencer(checkpoint)
    batch_probabilities = np.stack([result.probabilities for result in inferencer(files)])
    np.testing.assert_array_equal(inferencer(files[2])[0].probabilities, batch_probabilities[2])
    cpu_probabilities = [
        result.probabilities for result in Inferencer(checkpoint, device="cpu")(files)
    ]
    np.testing.assert_allclose(cpu_probabilities, batch_probabilities, atol=1e-3)
    assert main(["export", str(checkpoint)]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "best.onnx")
    exported = session.run(["probabilities"], inferencer.prepare(files))[0]
    np.testing.assert_allclose(exported, batch_probabilities, atol=1e-3)
