"""Benchmarks of inference on arrays and on files."""

import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from jobs.common import TEMP_DIRECTORY, Step, sample_cube, write_dataset
from jobs.overhead import build_stub_run
from pcda.apis import Inferencer, load_config
from pcda.apis.prediction_table import predict_files
from pcda.checkpoint.saved_run import build_model
from pcda.checkpoint.serialization import to_serializable, write_checkpoint
from pcda.deploy.export import export_onnx
from pcda.models import AdaptationModel
from pcda.models.ood import OODDetector


def build_file_prediction_step(config: str, file_count: int, variant: str) -> Step:
    build_stub_run(config, directory := write_dataset(file_count))()
    inferencer = Inferencer(f"{TEMP_DIRECTORY.name}/run/best.pth")
    if variant == "network only":
        batches = sample_cube(file_count, inferencer.network.num_points).split(32)
        return torch.no_grad()(lambda: [inferencer.network.predict(batch) for batch in batches])
    return partial(
        predict_files, inferencer, [str(directory)], Path(TEMP_DIRECTORY.name, "out.csv")
    )


def write_default_checkpoint() -> Path:
    """Write the default network with 5,000 OOD reference objects, as after a complete run."""
    cfg = load_config("recommended/wide_folder")
    model = build_model(cfg, 10)
    model.calibration.ood_detector = OODDetector.from_references(
        torch.rand(5000, 512), torch.rand(5000, 4)
    )
    return save_model(cfg, model)


def save_model(cfg: Any, model: AdaptationModel) -> Path:
    config, path = to_serializable(cfg.to_dict()), Path(TEMP_DIRECTORY.name, "best.pth")
    config["data"]["preparation"] = "robust"
    classes = list(map(str, range(model.num_classes)))
    meta = {"config": config, "classes": classes, "target_up": "z"}
    checkpoint = {
        "meta": meta,
        "state_dict": model.state_dict(),
        "calibration": model.calibration.get_state(),
    }
    write_checkpoint(path, to_serializable(checkpoint))
    return path


def sample_ellipsoids(count: int, point_count: int) -> np.ndarray:
    directions = np.random.default_rng(0).normal(size=(count, point_count, 3))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    return (directions * [1, 0.6, 0.4]).astype(np.float32)


def build_single_cloud_step(point_count: int, variant: str) -> Step:
    """Time inference on one raw cloud of `point_count` points, including preprocessing."""
    checkpoint = write_default_checkpoint()
    clouds = sample_ellipsoids(64 if variant == "batched" else 1, point_count)
    inferencer = Inferencer(checkpoint, device="cpu")
    if variant == "batched":
        return lambda: timeit.timeit(partial(inferencer, clouds), number=1) / len(clouds)
    if "ONNX" not in variant:
        return partial(inferencer, clouds[0])
    import onnxruntime

    export_onnx(checkpoint, onnx_path := checkpoint.with_suffix(".onnx"), raw="raw" in variant)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    run = partial(onnxruntime.InferenceSession(onnx_path, options).run, None)
    if "raw" in variant:
        return partial(run, {"points": clouds[0]})
    if "network only" in variant:
        return partial(run, inferencer.prepare(clouds))
    return lambda: run(inferencer.prepare(clouds))


def build_segmentation_step(point_count: int, variant: str) -> Step:
    options = {"data.channels": [], "model.trust": None} if variant == "no channels" else {}
    cfg = load_config("recommended/wide_parts", options)
    return partial(
        Inferencer(save_model(cfg, build_model(cfg, 8))), sample_ellipsoids(1, point_count)
    )


def build_predict_command_step(variant: str) -> Step:
    np.save(file := Path(TEMP_DIRECTORY.name, "scan.npy"), sample_ellipsoids(1, 2048)[0])
    command = ["-m", "pcda", "predict", write_default_checkpoint(), file, "--out", f"{file}.csv"]
    command = ["-c", "import torch"] if variant == "import torch" else command
    return partial(subprocess.run, [sys.executable, *command], capture_output=True, check=True)
