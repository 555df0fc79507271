"""Settings and input generators for all benchmark jobs."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import plain
import torch

from pcda import ops
from pcda.utils.allocator import retain_freed_memory
from pcda.utils.devices import get_default_device

Step = Callable[[], Any]
DEVICE = get_default_device()
IS_DRY_RUN = bool(os.environ.get("PCDA_DRY_RUN"))  # the GPU check on a CPU, at tiny sizes
ENCODER_OVERRIDES = {"widths": [8], "global_width": 16, "align": False} if IS_DRY_RUN else {}
TEMP_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["PCDA_CACHE"] = f"{TEMP_DIRECTORY.name}/cache"


def get_batch_shape(batch_size: int, point_count: int) -> tuple[int, int]:
    return (2, 24) if IS_DRY_RUN else (batch_size, point_count)


def sample_cube(*shape: int) -> torch.Tensor:
    return torch.rand(*shape, 3, device=DEVICE) * 2 - 1


def configure_variant(model: torch.nn.Module, variant: str) -> Any:
    if variant != "plain":
        retain_freed_memory()  # as in a training run
    if variant.startswith("plain"):
        plain.convert_to_plain(model, use_convolutions="torch defaults" in variant)
        ops.chamfer_distance = plain.chamfer_distance
    return model.to(DEVICE)


def write_dataset(cloud_count: int, point_count: int = 2048) -> Path:
    directory, rng = Path(TEMP_DIRECTORY.name, "data"), np.random.default_rng(0)
    for index in range(cloud_count):
        (directory / str(index % 10)).mkdir(parents=True, exist_ok=True)
        np.save(directory / f"{index % 10}/{index}.npy", rng.random((point_count, 3), np.float32))
    return directory
