"""Benchmarks of reading, loading, evaluation and startup."""

import io
import os
import subprocess
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import plain
import torch

from jobs.common import DEVICE, TEMP_DIRECTORY, Step, configure_variant, write_dataset
from pcda.apis import load_config, train
from pcda.checkpoint.saved_run import build_model
from pcda.datasets import OrderedLoader, Scenario, TrainLoader
from pcda.io.readers import read_shape
from pcda.io.writers import write_ply
from pcda.models import AdaptationModel
from pcda.preprocessing.normalization import normalize_cloud, sample_clouds
from pcda.utils.workers import get_default_worker_count


def load_dataset(directory: Path) -> Any:
    return Scenario({"type": "ClassFolder"}, 1024, 2048, source=str(directory)).load_dataset(
        "source"
    )


def build_preprocessing_step(cloud_count: int, variant: str) -> Step:
    directory, cache_indices = write_dataset(cloud_count), count()
    if variant == "plain":
        return lambda: [plain.preprocess_file(str(file), 1024) for file in directory.rglob("*.npy")]

    def run_step() -> None:
        os.environ["PCDA_CACHE"] = f"{TEMP_DIRECTORY.name}/cache{next(cache_indices)}"
        load_dataset(directory)

    return run_step


def build_evaluation_step(cloud_count: int, variant: str) -> Step:
    model = configure_variant(build_model(load_config("glrv/dgcnn_folder"), 10), variant).eval()
    loader = OrderedLoader(load_dataset(write_dataset(cloud_count)), 1024, 32, DEVICE)
    return torch.no_grad()(lambda: [model.val_step(clouds) for clouds in loader])


def build_large_scan_step(suffix: str, variant: str) -> Step:
    points = np.random.default_rng(0).random((5_000_000, 3)) * 10
    file = Path(TEMP_DIRECTORY.name, f"scan{suffix}")
    if suffix == ".ply":
        write_ply(file, points, {})
    else:
        block = io.StringIO()
        np.savetxt(block, points[:50_000], "%.4f")
        file.write_text(block.getvalue() * 100)

    def run_step() -> None:
        sample_clouds([normalize_cloud(read_shape(file).points, "z", "robust")], 2048, "robust")

    return run_step


def build_stub_run(config: str, directory: Path) -> Step:
    """Return a function that runs one epoch and its validation with the network stubbed out."""
    AdaptationModel.train_step = lambda *_, **__: {"loss": torch.zeros(())}
    AdaptationModel.val_step = AdaptationModel.test_step = lambda _, clouds: [
        {"predicted": label} for label in clouds["labels"].cpu()
    ]
    options: dict[str, Any] = {
        "data.source": str(directory),
        "data.target": str(directory),
        "train_cfg.max_epochs": 1,
    }
    options |= {"work_dir": f"{TEMP_DIRECTORY.name}/run", "overwrite": True, "report": False}
    return partial(train, load_config(config, options))


def build_stub_epoch_step(variant: str) -> Step:
    return build_stub_run("source_only/dgcnn_folder", write_dataset(800))


def build_help_step(variant: str) -> Step:
    return partial(subprocess.run, [sys.executable, "-m", "pcda", "--help"], capture_output=True)


def build_startup_step(variant: str) -> Step:
    """Time `pcda train` up to its first training step. The first call warms the caches."""
    directory = str(write_dataset(5000))
    script = (
        "import os, sys, pcda.cli, pcda.engine.loop as loop;"
        "loop.TrainLoop.run_iter = lambda *_: os._exit(0); pcda.cli.main(sys.argv[1:])"
    )
    path_flags = [
        "--source",
        directory,
        "--target",
        directory,
        "--work-dir",
        f"{TEMP_DIRECTORY.name}/run",
    ]
    command = [sys.executable, "-c", script, "train", "glrv/dgcnn_folder", *path_flags]
    return partial(subprocess.run, command, capture_output=True, check=True)


def build_loader_step(config: str, variant: str) -> Step:
    """Time the loader's cost per batch in the training thread, with a simulated 10 ms GPU step."""
    cfg = load_config(config, {"data.source": str(write_dataset(200, 4096))})
    clouds = Scenario(**cfg.data).load_dataset("source")
    options = {**cfg.train_dataloader, "steps_per_epoch": 64}
    options["workers"] = (
        0 if variant == "no workers" else get_default_worker_count(torch.device("cuda"))
    )
    options["on_device"] = variant == "on device"
    loader = TrainLoader(clouds, clouds, cfg.data.num_points, DEVICE, **options)

    def run_step() -> float:
        start = time.perf_counter() if DEVICE.type == "cuda" else time.thread_time()
        for _ in loader:
            time.sleep(0.01)
        if DEVICE.type == "cuda":
            return (time.perf_counter() - start) / len(loader) - 0.01
        return (time.thread_time() - start) / len(loader)

    return run_step
