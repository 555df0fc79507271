"""Minimal datasets, models and training runs for the tests."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from pcda.apis import load_config
from pcda.batch import Batch
from pcda.checkpoint.saved_run import build_model
from pcda.cli import main
from pcda.clouds import UNLABELLED
from pcda.config.builtin_configs import list_config_names
from pcda.datasets.generated import generate_shape
from pcda.engine.hooks import Progress

ROOT = Path(__file__).parents[1]
CLASSES = ["chair", "shelf", "table"]
TINY_OPTIONS = {
    "data.num_points": 32,
    "data.stored_points": 48,
    "model.encoder.widths": [8, 8],
    "model.encoder.global_width": 16,
    "model.encoder.k": 4,
    "model.head.widths": [16],
    "train_dataloader.batch_size": 8,
    "train_dataloader.steps_per_epoch": 3,
    "train_cfg.max_epochs": 4,
    "train_cfg.rounds": 2,
    "train_cfg.val_interval": 1,
    "default_hooks.early_stop.patience": 1,
    "report": False,
}
SMALL_CONFIGS = [name for name in list_config_names() if "/small_" in name]
EARLY_STOP_OPTIONS = {"default_hooks.early_stop.patience": 0.25}
LENIENT_VOTE = {"model.objectives.pseudo.labeller.k": 3}  # A tiny run then selects pseudo labels.
LENIENT_CONFIDENCE = {"model.objectives.pseudo.labeller.threshold": 0.0}


def get_pseudo_label_options(config):
    """Return the overrides with which a tiny run of `config` selects pseudo labels."""
    pseudo = load_config(config).model.objectives.get("pseudo")
    if not pseudo:
        return {}
    return LENIENT_VOTE if pseudo.labeller.type == "ReliableVote" else LENIENT_CONFIDENCE


def write_classes(directory, scanned, splits=("train", "test"), count=7):
    rng = np.random.default_rng(int(scanned))
    for name in CLASSES:
        for split in splits:
            (directory / name / split).mkdir(parents=True)
            for index in range(count):
                points = generate_shape(name, scanned, rng).points[:60]
                np.save(directory / name / split / f"{name}{index}.npy", points.astype(np.float32))
    return directory


def write_parts(directory, scanned, part_numbers=(1, 2, 10)):
    rng = np.random.default_rng(int(scanned))
    for split, count in ("train", 10), ("val", 2), ("test", 3):
        (directory / split).mkdir(parents=True)
        for index in range(count):
            points, parts, *_ = generate_shape("chair", scanned, rng)
            table = np.column_stack([points, np.take(part_numbers, parts)])[: 40 + 2 * index]
            np.save(directory / split / f"{index}.npy", table)
    return directory


def build_train_arguments(config, data, work_dir, *extra, options=None):
    """Return the `pcda train` arguments for a tiny network. `data` is the source and target."""
    overrides = [f"{key}={value}" for key, value in {**TINY_OPTIONS, **(options or {})}.items()]
    path_arguments = ["--source", data[0], "--target", data[1], "--work-dir", work_dir]
    return [
        str(argument)
        for argument in ["train", config, *path_arguments, "--cfg-options", *overrides, *extra]
    ]


def run_training(*args, **kwargs):
    assert main(build_train_arguments(*args, **kwargs)) == 0


def get_error_output(capsys, command):
    """Assert that `command` fails without a traceback, and return its error output."""
    capsys.readouterr()
    assert main([str(argument) for argument in command]) == 1
    message = capsys.readouterr().err
    assert "Error: " in message and "Traceback" not in message
    return message


def run_python(*args, **options):
    return subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, **options
    )


def read_weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(first, second, names=("last.pth", "best.pth")):
    for name in names:
        torch.testing.assert_close(
            read_weights(first / name), read_weights(second / name), rtol=0, atol=0
        )


def build_tiny_model(config, options=None, classes=3):
    tiny_options = {
        key: value
        for key, value in TINY_OPTIONS.items()
        if "pointnet" not in config or key[-2:] != ".k"
    }
    del tiny_options["default_hooks.early_stop.patience"]
    return build_model(load_config(config, {**tiny_options, **(options or {})}), classes)


def build_random_batch(
    pseudo_labels=(0, UNLABELLED, 2, UNLABELLED), parts=False, points=32, device="cpu"
):
    size, selected = len(pseudo_labels), sum(label != UNLABELLED for label in pseudo_labels)
    source, target = (torch.rand(2, size, points, 3) * 2 - 1).to(device)
    labels = torch.randint(3, (size, points) if parts else (size,)).to(device)
    pseudo = torch.tensor(pseudo_labels).to(device)
    return Batch(
        {"points": source, "labels": labels},
        lambda: {"points": target},
        pseudo,
        selected,
        size - selected,
    )


def interrupt_in_epoch(monkeypatch, epoch):
    def raise_interrupt(self, runner):
        if runner.epoch + 1 == epoch:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "after_train_epoch", raise_interrupt)
