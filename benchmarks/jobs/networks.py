"""Benchmarks of training steps and of their operators."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import plain
import torch
from mmengine.optim import build_optim_wrapper

from jobs.common import (
    DEVICE,
    ENCODER_OVERRIDES,
    Step,
    configure_variant,
    get_batch_shape,
    sample_cube,
)
from pcda import ops
from pcda.apis import load_config
from pcda.batch import Batch
from pcda.checkpoint.saved_run import build_model
from pcda.engine import hooks  # noqa: F401  (the import registers the optimizers)
from pcda.engine.capture import GraphRecorder
from pcda.engine.compiling import compile_steps
from pcda.engine.graphed_step import WARMUP_STEPS, GraphedTrainStep
from pcda.labellers import ReliableVote
from pcda.models import Prediction
from pcda.ops.products import autocast
from pcda.registry import MODELS
from pcda.utils.allocator import retain_freed_memory


def get_compile_options(variant: str) -> dict[str, Any]:
    return {"mode": "reduce-overhead" if "reduce-overhead" in variant else "default"}


def uses_graphs(variant: str) -> bool:
    """Return whether the step is replayed as a CUDA graph. A dry run on a CPU is eager."""
    return "graphs" in variant and DEVICE.type == "cuda"


def build_encoder_step(
    name: str, training: bool, batch_size: int, point_count: int, variant: str
) -> Step:
    encoder = MODELS.build({"type": name, **ENCODER_OVERRIDES})
    model = configure_variant(encoder, variant).train(training)
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=uses_graphs(variant))
    forward = (
        torch.compile(model, **get_compile_options(variant)) if "compiled" in variant else model
    )

    def run_step() -> None:
        clouds = sample_cube(*get_batch_shape(batch_size, point_count))
        with torch.set_grad_enabled(training), autocast(clouds, "amp" in variant):
            features = forward(clouds).global_features
        if training:
            optimizer.zero_grad()
            features.square().mean().backward()
            optimizer.step()

    if not uses_graphs(variant):
        return run_step
    recorder = GraphRecorder()
    for _ in range(WARMUP_STEPS):
        recorder.warm_up(run_step)
    return recorder.capture(run_step)


def build_matmul_step(variant: str) -> Step:
    """Time 135 GFLOP of matrix products, which is about one DGCNN training step on 32 x 1,024."""
    retain_freed_memory()
    x, weight = torch.rand(2048, 512, device=DEVICE), torch.rand(1024, 512, device=DEVICE)
    return lambda: all(ops.linear(x, weight) is not None for _ in range(63))


def build_training_step(config: str, variant: str) -> Step:
    """Time one step of `config`, with half of the target pseudo-labelled so all phases run."""
    cfg = load_config(config, {"model.amp": "amp" in variant})
    cfg.model.encoder.update(ENCODER_OVERRIDES)
    size, cfg.data.num_points = get_batch_shape(
        cfg.train_dataloader.batch_size, cfg.data.num_points
    )
    model = configure_variant(build_model(cfg, 8), variant)
    compile_steps(model, get_compile_options(variant) if "compiled" in variant else None)
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    source, target = sample_cube(2, size, model.num_points)
    labels = torch.randint(8, source.shape[:2] if model.is_segmentation else (size,), device=DEVICE)
    pseudo_labels = torch.arange(size, device=DEVICE) % 2 - 1
    clouds = {"points": source, "labels": labels}
    batch = Batch(
        clouds, lambda: {"points": target}, pseudo_labels, size / 2, size / 2, progress=0.5
    )
    if not uses_graphs(variant):
        run_step = partial(model.train_step, batch, wrapper)
        for _ in range(WARMUP_STEPS if "reduce-overhead" in variant else 0):
            run_step()
        return run_step
    graphed_step = GraphedTrainStep(model, wrapper)
    for _ in range(WARMUP_STEPS + 2):
        graphed_step(batch)
    if not graphed_step.replay_count:
        raise RuntimeError("The step was not captured as a CUDA graph.")
    return partial(graphed_step, batch)


def build_chamfer_step(batch_size: int, point_count: int, variant: str) -> Step:
    first = sample_cube(batch_size, point_count).requires_grad_()
    second = sample_cube(batch_size, point_count)
    distance = plain.chamfer_distance if variant == "plain" else ops.chamfer_distance
    return lambda: distance(first, second).sum().backward()


def build_sampling_step(batch_size: int, point_count: int, sample_count: int, variant: str) -> Step:
    clouds = sample_cube(batch_size, point_count)
    arrays = list(clouds.cpu().numpy())
    if variant == "plain":
        return lambda: [plain.farthest_point_sample(array, sample_count) for array in arrays]
    if variant == "fpsample":
        import fpsample

        return lambda: [
            fpsample.bucket_fps_kdline_sampling(array, sample_count, 5) for array in arrays
        ]
    if variant == "open3d":
        import open3d

        open3d_clouds = [
            open3d.geometry.PointCloud(open3d.utility.Vector3dVector(array)) for array in arrays
        ]
        return lambda: [cloud.farthest_point_down_sample(sample_count) for cloud in open3d_clouds]
    return partial(
        ops.farthest_point_sample,
        clouds,
        sample_count,
        torch.zeros(batch_size, device=DEVICE).long(),
    )


def build_voting_step(size: int, variant: str) -> Step:
    """Time reliable voting on `size` features per domain, streamed in batches of 32."""
    labels = torch.randint(10, (32,), device=DEVICE)
    pool = torch.rand(100, 32, 1024, device=DEVICE)

    def iterate_predictions() -> Any:
        return (Prediction(pool[index % 100], pool[0]) for index in range(size // 32))

    if variant == "plain":
        source = torch.cat([output.features for output in iterate_predictions()])
        return partial(plain.vote_labels, source, labels.repeat(size // 32), source.clone())
    labeller = ReliableVote(SimpleNamespace(segments=False, num_classes=10))
    return lambda: labeller.propose(
        ((output, labels) for output in iterate_predictions()), iterate_predictions(), 0
    )
