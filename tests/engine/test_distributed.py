"""Two gloo processes on loopback. All runs share one launch, because start-up dominates."""

import json
import os
import socket

import pytest
import torch
from helpers import (
    EARLY_STOP_OPTIONS,
    LENIENT_VOTE,
    ROOT,
    SMALL_CONFIGS,
    assert_same_weights,
    build_train_arguments,
    run_python,
)

from pcda.cli import main

pytestmark = pytest.mark.slow

GLRV = "glrv/small_folder"


@pytest.fixture(scope="module")
def runs(class_directories, part_directories, tmp_path_factory):
    root = tmp_path_factory.mktemp("distributed")

    def build_command(name, config, *extra, interrupt_epoch=0, options=None, **hook_options):
        options = {"custom_hooks": [dict(type="RecordState", **hook_options)], **(options or {})}
        if config.startswith("recommended/"):
            options["train_dataloader.degrade.simulations"] = 64
        data = part_directories if "parts" in config else class_directories
        return build_train_arguments(
            config, data, root / name, *extra, options=options
        ), interrupt_epoch

    commands = [
        *(build_command(config, config) for config in SMALL_CONFIGS),
        build_command("uninterrupted", GLRV, options=LENIENT_VOTE),
        build_command("resumed", GLRV, options=LENIENT_VOTE, interrupt_epoch=4),
        build_command("resumed", GLRV, "--resume", options=LENIENT_VOTE),
        build_command("imbalanced", GLRV, single_pseudo_label=True),
        build_command(
            "stopped",
            "source_only/small_folder",
            "--epochs",
            12,
            decreasing_metric=True,
            options=EARLY_STOP_OPTIONS,
        ),
    ]
    (root / "commands.json").write_text(json.dumps(commands))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    process = run_python(
        *["-m", "torch.distributed.run", "--nproc-per-node=2"],
        *["--master-addr=127.0.0.1", f"--master-port={port}"],
        *[ROOT / "tests/two_processes.py", root / "commands.json"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        timeout=400,
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]
    return root


def load_rank_states(work_dir):
    return [torch.load(work_dir / f"rank{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("name", [*SMALL_CONFIGS, "uninterrupted", "imbalanced", "stopped"])
def test_ranks_end_with_equal_weights_and_pseudo_labels(runs, name):
    first, second = load_rank_states(runs / name)
    for key in "weights", "pseudo_labels", "epoch":
        torch.testing.assert_close(first[key], second[key], rtol=0, atol=0)


def test_distributed_metrics_equal_single_process_metrics(runs, tmp_path):
    run = runs / "uninterrupted"
    assert main(["test", str(run / "config.py"), str(run / "best.pth")]) == 0
    single_process, distributed = (
        json.loads((f / "metrics.json").read_text()) for f in (run / "test", run)
    )
    assert [split_metrics.pop("count") for split_metrics in distributed.values()] == [6, 21]
    assert distributed == single_process


def test_distributed_resume_is_bit_exact(runs):
    assert_same_weights(runs / "uninterrupted", runs / "resumed")
    assert (load_rank_states(runs / "uninterrupted")[0]["pseudo_labels"] >= 0).any()


def test_rank_without_pseudo_labels_does_not_deadlock(runs):
    assert sum(rank["imbalanced_steps"] for rank in load_rank_states(runs / "imbalanced")) > 0


def test_early_stopping_stops_all_ranks(runs):
    assert load_rank_states(runs / "stopped")[1]["epoch"] == 9
