"""last.pth and the loss history between validations."""

import shutil

import numpy as np
import pytest
import torch
from helpers import (
    LENIENT_VOTE,
    assert_same_weights,
    build_train_arguments,
    interrupt_in_epoch,
    run_training,
)

from pcda.cli import main
from pcda.engine.hooks import Progress

RARE_VALIDATION = {"train_cfg.val_interval": 10}


@pytest.mark.parametrize(
    ("config", "options"), [("glrv/small_folder", LENIENT_VOTE), ("metasets/small_folder", {})]
)
def test_resume_after_an_unvalidated_epoch_is_exact(
    config, options, class_directories, tmp_path, monkeypatch
):
    options = options | RARE_VALIDATION | {"train_dataloader.steps_per_epoch": 1}
    options["default_hooks.early_stop.patience"] = 0.25  # It must not stop the resumed run.
    complete, resumed = tmp_path / "complete", tmp_path / "resumed"
    run_training(config, class_directories, complete, options=options)
    command = build_train_arguments(config, class_directories, resumed, options=options)
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 4)
        assert main(command) == 130
    checkpoint = torch.load(resumed / "last.pth")
    assert checkpoint["meta"]["epoch"] == 3 and "calibration" not in checkpoint
    assert main([*command, "--resume"]) == 0
    assert_same_weights(complete, resumed)


def test_overwrite_keeps_no_best_checkpoint_of_the_previous_run(
    glrv_run, class_directories, tmp_path, monkeypatch
):
    work_dir = shutil.copytree(glrv_run, tmp_path / "run")
    interrupt_in_epoch(monkeypatch, 2)
    arguments = "source_only/small_folder", class_directories, work_dir, "--overwrite"
    assert main(build_train_arguments(*arguments, options=RARE_VALIDATION)) == 130
    assert [path.name for path in work_dir.glob("*.pth")] == ["last.pth"]


@pytest.mark.parametrize(("epoch_count", "steps_per_record"), [(2, 1), (40, 2)])
def test_loss_history_has_the_mean_of_each_interval(
    epoch_count, steps_per_record, class_directories, tmp_path, monkeypatch
):
    step_losses, original = [], Progress.after_train_iter

    def record_loss(self, runner, batch_idx, data_batch, outputs):
        step_losses.append(outputs["source"].item())
        original(self, runner, batch_idx, data_batch, outputs)

    monkeypatch.setattr(Progress, "after_train_iter", record_loss)
    options = {"train_cfg.max_epochs": epoch_count, "train_dataloader.steps_per_epoch": 2}
    run_training(
        "source_only/small_folder", class_directories, tmp_path, options=options | RARE_VALIDATION
    )
    history = torch.load(tmp_path / "last.pth")["loss_history"]
    expected = np.reshape(step_losses, (-1, steps_per_record)).mean(1)
    assert [record["loss/source"] for record in history] == pytest.approx(expected, rel=1e-5)
    assert history[0]["epoch"] == steps_per_record / 2 and history[-1]["epoch"] == epoch_count
