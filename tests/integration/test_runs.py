"""Runs are independent of target labels, reproducible and resumable, and lose no results."""

import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import (
    EARLY_STOP_OPTIONS,
    LENIENT_VOTE,
    ROOT,
    SMALL_CONFIGS,
    assert_same_weights,
    build_train_arguments,
    get_error_output,
    get_pseudo_label_options,
    interrupt_in_epoch,
    read_weights,
    run_python,
    run_training,
)

from pcda.apis import load_config
from pcda.cli import main
from pcda.engine.hooks import Progress
from pcda.evaluation import Accuracy
from pcda.objectives import Supervised

GLRV = "glrv/small_folder"


def load_checkpoint(work_dir, name="last.pth"):
    return torch.load(work_dir / name, weights_only=True)


def read_metrics(work_dir):
    return json.loads((work_dir / "metrics.json").read_text())


def mock_validation_scores(monkeypatch, scores):
    """Make the validation accuracy of epoch n equal `scores[n - 1]`."""
    epoch = []
    monkeypatch.setattr(Progress, "before_val_epoch", lambda _, run: epoch.append(run.epoch))
    monkeypatch.setattr(Accuracy, "compute_metrics", lambda *_: {"accuracy": scores[epoch[-1] - 1]})


def test_run_writes_its_files_and_test_command_reproduces_its_metrics(glrv_run, tmp_path):
    assert {"best.pth", "last.pth", "config.py", "train.log"} < {
        file.name for file in glrv_run.iterdir()
    }
    metrics = read_metrics(glrv_run)
    assert list(metrics) == ["source_val", "target_test"]
    assert list(metrics["target_test"]) == ["accuracy", "balanced_accuracy"]
    run = glrv_run / "config.py", glrv_run / "best.pth"
    process = run_python(ROOT / "tools/test.py", *run, "--work-dir", tmp_path)
    assert read_metrics(tmp_path) == metrics
    assert (
        len(process.stdout.splitlines()) < 12
        and "target_test" in process.stdout
        and not process.stderr
    )


def test_console_output_is_short_and_reports_rounds(class_directories, tmp_path, capsys):
    run_training("learnable/small_folder_vote", class_directories, tmp_path, options=LENIENT_VOTE)
    out = capsys.readouterr().out
    assert "Round 2/2: selected" in out and "shelf" in out and "left" in out
    assert "deform.rebuild" in out and " loss_pseudo " in out.split("Epoch 4/4")[1]
    assert len(out.splitlines()) < 20


@pytest.mark.parametrize("change", ["none", "swapped", "removed"])
def test_weights_are_independent_of_target_labels(change, class_directories, glrv_run, tmp_path):
    target = tmp_path / "target"
    for index, file in enumerate(sorted(class_directories[1].rglob("*.npy"))):
        label = {"none": file.parts[-3], "swapped": ["chair", "table"][index % 2], "removed": ""}
        directory = target / label[change] / file.parent.name
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, directory / f"{hash(file.name)}.npy")
    run_training(GLRV, (class_directories[0], target), tmp_path / "run", options=LENIENT_VOTE)
    assert_same_weights(glrv_run, tmp_path / "run")
    assert (load_checkpoint(glrv_run)["pseudo_labels"][0] >= 0).any()
    assert ("target_test" in read_metrics(tmp_path / "run")) == (change != "removed")


def test_batches_differ_across_seeds_and_epochs(class_directories, tmp_path, monkeypatch):
    checksums, forward = [], Supervised.forward

    def record_forward(self, network, batch):
        checksums.append(batch.source_points.sum().item())
        return forward(self, network, batch)

    monkeypatch.setattr(Supervised, "forward", record_forward)
    for seed in "01":
        run_training(
            "source_only/small_folder",
            class_directories,
            tmp_path / seed,
            "--seed",
            seed,
            "--epochs",
            2,
        )
    assert len(set(checksums)) == len(checksums) == 12


KILL_DURING_WRITE_SCRIPT = """
import os, pathlib, sys
from pcda.cli import main

replace, name, remaining_writes = pathlib.Path.replace, sys.argv[1], int(sys.argv[2])

def replace_or_kill(partial, path):
    global remaining_writes
    remaining_writes -= path.name == name
    if not remaining_writes:
        os.truncate(partial, 1000)
        os.kill(os.getpid(), 9)
    replace(partial, path)

pathlib.Path.replace = replace_or_kill
main(sys.argv[3:])
"""


@pytest.mark.parametrize(("name", "write"), [("best.pth", 1), ("last.pth", 4)])
@pytest.mark.slow
def test_resume_after_sigkill_during_checkpoint_write(
    name, write, class_directories, glrv_run, tmp_path
):
    command = build_train_arguments(GLRV, class_directories, tmp_path, options=LENIENT_VOTE)
    assert (
        run_python("-c", KILL_DURING_WRITE_SCRIPT, name, write, *command).returncode
        == -signal.SIGKILL
    )
    assert main([*command, "--resume"]) == 0
    assert_same_weights(glrv_run, tmp_path)
    assert read_metrics(tmp_path) == read_metrics(glrv_run)
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("epoch", [1, 3, 4])
def test_resume_with_one_cycle_scheduler_is_bit_exact(
    epoch, class_directories, tmp_path, monkeypatch
):
    cycle = dict(type="OneCycleLR", eta_max=0.01, total_steps=12, by_epoch=False)
    options = {**LENIENT_VOTE, "param_scheduler": cycle}
    run_training(GLRV, class_directories, tmp_path / "uninterrupted", options=options)
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, epoch)
        assert (
            main(
                build_train_arguments(
                    GLRV, class_directories, tmp_path / "resumed", options=options
                )
            )
            == 130
        )
    run_training(GLRV, class_directories, tmp_path / "resumed", "--resume", options=options)
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_resume_into_another_directory_preserves_the_original(
    class_directories, glrv_run, tmp_path
):
    before = {file: file.read_bytes() for file in glrv_run.glob("*.pth")}
    options = {**LENIENT_VOTE, "load_from": glrv_run / "last.pth"}
    run_training(GLRV, class_directories, tmp_path, "--resume", options=options)
    assert {file: file.read_bytes() for file in before} == before
    assert_same_weights(glrv_run, tmp_path)


@pytest.mark.parametrize(
    ("config", "scores", "best", "last"),
    [
        ("source_only/small_folder", [50 + 0.01 * epoch for epoch in range(8)], 8, 8),
        ("source_only/small_folder", [90, 1, 2, 3, 4, 5, 6, 7], 1, 6),
        (GLRV, [90, 80, 70, 60, 50, 40, 30, 20], 5, 8),  # Self-training epochs take precedence.
    ],
)
def test_early_stopping_and_best_epoch_are_preserved_on_resume(
    config, scores, best, last, class_directories, tmp_path, monkeypatch
):
    mock_validation_scores(monkeypatch, scores)
    command = build_train_arguments(
        config, class_directories, tmp_path, "--epochs", 8, options=EARLY_STOP_OPTIONS
    )
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 6)
        assert main(command) == 130
    for _ in range(2):  # Resuming a stopped run must not train further.
        assert main([*command, "--resume"]) == 0
        assert load_checkpoint(tmp_path, "best.pth")["meta"]["epoch"] == best
        assert load_checkpoint(tmp_path)["meta"]["epoch"] == last


def test_full_disk_preserves_the_previous_checkpoint(
    class_directories, glrv_run, tmp_path, monkeypatch, capsys
):
    write, command = (
        Path.write_bytes,
        build_train_arguments(GLRV, class_directories, tmp_path, options=LENIENT_VOTE),
    )

    def write_until_disk_full(path, content):
        if "last" in path.name and (tmp_path / "last.pth").exists():
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "full")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_disk_full)
        assert "No space left" in get_error_output(capsys, command)
    assert load_checkpoint(tmp_path)["meta"]["epoch"] == 1
    assert main([*command, "--resume"]) == 0
    assert_same_weights(glrv_run, tmp_path)


def test_results_are_replaced_only_with_overwrite(class_directories, glrv_run, tmp_path, capsys):
    run = shutil.copytree(glrv_run, tmp_path / "run")
    command = build_train_arguments(GLRV, class_directories, run, "--seed", 1, options=LENIENT_VOTE)
    assert "contains the results of another run" in get_error_output(capsys, command)
    assert "randomness.seed is 0 in the checkpoint" in get_error_output(
        capsys, [*command, "--resume"]
    )
    typo = ["--overwrite", "--cfg-options", "optim_wrapper.optimizer.rl=1"]
    assert "'rl'" in get_error_output(capsys, [*command, *typo])
    with FileLock(run / ".lock"):
        assert "Another run is using" in get_error_output(capsys, [*command, "--overwrite"])
    assert_same_weights(glrv_run, run)
    assert load_config(run / "config.py").randomness.seed == 0
    assert main([*command, "--overwrite"]) == 0
    assert load_checkpoint(run)["meta"]["config"]["randomness"]["seed"] == 1


def test_resume_with_different_clouds_is_rejected(class_directories, glrv_run, capsys):
    command = build_train_arguments(
        GLRV,
        (class_directories[0], class_directories[0]),
        glrv_run,
        "--resume",
        options=LENIENT_VOTE,
    )
    assert "the unlabelled clouds are not the same" in get_error_output(capsys, command)


def test_divergence_error_names_the_loss(class_directories, tmp_path, capsys):
    command = build_train_arguments(
        GLRV, class_directories, tmp_path, options={"optim_wrapper.optimizer.lr": 1e30}
    )
    assert "The loss 'scale' is not finite in epoch 1" in get_error_output(capsys, command)
    assert not list(tmp_path.glob("*.pth"))


def test_cpu_amp_keeps_float32_statistics(class_directories, glrv_run, tmp_path, monkeypatch):
    monkeypatch.setattr("pcda.ops.products.CPU_SUPPORTS_BF16", True)  # On any CPU.
    run_training(GLRV, class_directories, tmp_path, "--amp", options=LENIENT_VOTE)
    amp_weights, fp32_weights = (
        read_weights(tmp_path / "last.pth"),
        read_weights(glrv_run / "last.pth"),
    )
    assert [value.dtype for value in amp_weights.values()] == [
        value.dtype for value in fp32_weights.values()
    ]
    assert not amp_weights["encoder.wide.norm.running_var"].equal(
        fp32_weights["encoder.wide.norm.running_var"]
    )


@pytest.mark.parametrize("config", [name for name in SMALL_CONFIGS if "supervised" not in name])
def test_every_method_ignores_target_labels_and_resumes_bit_exactly(
    config, class_directories, part_directories, tmp_path, monkeypatch
):
    source, target = part_directories if "parts" in config else class_directories
    (unlabeled_target := tmp_path / "unlabeled_target").mkdir()
    for file in target.glob("**/train/*.npy"):
        np.save(unlabeled_target / file.name, np.load(file)[:, :3])
    options = get_pseudo_label_options(config)
    run_training(config, (source, target), tmp_path / "uninterrupted", options=options)
    assert bool(options) == (
        "loss/pseudo" in load_checkpoint(tmp_path / "uninterrupted")["history"][-1]
    )
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 4)
        assert (
            main(
                build_train_arguments(
                    config, (source, unlabeled_target), tmp_path / "resumed", options=options
                )
            )
            == 130
        )
    run_training(
        config, (source, unlabeled_target), tmp_path / "resumed", "--resume", options=options
    )
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed")
