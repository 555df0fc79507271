"""`pcda train --from CHECKPOINT --target SCANS`, without a source."""

import json
import shutil

import pytest
import torch
from helpers import (
    CLASSES,
    assert_same_weights,
    get_error_output,
    interrupt_in_epoch,
    read_weights,
    run_training,
)

from pcda.apis import Inferencer, label
from pcda.cli import main

ADABN, SHOT = "adabn/source_free", "shot/source_free"
SHORT_RUN = ["train_dataloader.batch_size=8", "train_dataloader.steps_per_epoch=2", "report=False"]


@pytest.fixture(scope="module")
def checkpoint(class_directories, tmp_path_factory):
    """A checkpoint with units, an up axis and an OOD detector, whose source no longer exists."""
    root = tmp_path_factory.mktemp("source_free")
    source = shutil.copytree(class_directories[0], root / "cad")
    options = {"model.reject": {}, "model.classifiers": 2, "train_cfg.val_interval": 4}
    flags = "--source-unit", "m", "--target-unit", "m"
    data = source, class_directories[1]
    run_training("source_only/small_folder", data, root / "run", *flags, options=options)
    shutil.rmtree(source)
    return shutil.copy(root / "run/best.pth", root / "best.pth")


def build_command(config, checkpoint, target, work_dir, *extra):
    paths = ["--from", checkpoint, "--target", target, "--work-dir", work_dir]
    arguments = ["train", config, *paths, "--cfg-options", *SHORT_RUN, *extra]
    return [str(argument) for argument in arguments if argument]


def list_changed_keys(first, second):
    first, second = read_weights(first), read_weights(second)
    assert first.keys() == second.keys()
    return [key for key in first if not torch.equal(first[key], second[key])]


def test_adabn_changes_only_statistics_and_all_commands_accept_the_result(
    checkpoint, class_directories, tmp_path
):
    target, best = class_directories[1], tmp_path / "best.pth"
    assert main(build_command(ADABN, checkpoint, target, tmp_path, "report=True")) == 0
    changed = {key.rpartition(".")[2] for key in list_changed_keys(checkpoint, best)}
    assert changed == {"running_mean", "running_var", "num_batches_tracked"}
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert list(metrics) == ["target_test"] and "known_kept" in metrics["target_test"]
    assert "without its source" in (tmp_path / "report.html").read_text()
    for config in ADABN, tmp_path / "config.py":
        assert main(["test", str(config), str(best)]) == 0
        assert json.loads((tmp_path / "test/metrics.json").read_text()) == metrics
    inferencer = Inferencer(best)
    assert inferencer.classes == CLASSES and inferencer.unit == "m"


def test_shot_freezes_the_heads_ignores_target_labels_and_resumes_exactly(
    checkpoint, class_directories, tmp_path, monkeypatch
):
    unlabeled = tmp_path / "unlabeled"
    unlabeled.mkdir()
    for index, path in enumerate(sorted(class_directories[1].glob("*/train/*"), reverse=True)):
        shutil.copy(path, unlabeled / f"{index}.npy")
    first, second = tmp_path / "first", tmp_path / "second"
    assert main(build_command(SHOT, checkpoint, class_directories[1], first, "--epochs", 3)) == 0
    changed = list_changed_keys(checkpoint, first / "best.pth")
    weights = [key for key in changed if key.endswith(("weight", "bias"))]
    assert weights and all(key.startswith("encoder.") for key in weights)

    initial = shutil.copy(checkpoint, tmp_path)
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 2)
        assert main(build_command(SHOT, initial, unlabeled, second, "--epochs", 3)) != 0
    (tmp_path / "best.pth").unlink()
    assert main(["train", str(second / "config.py"), "--resume"]) == 0
    assert_same_weights(first, second)
    torch.testing.assert_close(
        *(torch.load(run / "best.pth")["calibration"] for run in (first, second)), rtol=0, atol=0
    )


def test_adabn_adapts_a_segmentation_checkpoint(part_directories, tmp_path, capsys):
    options = {"train_cfg.max_epochs": 1}
    run_training("source_only/small_parts", part_directories, tmp_path / "run", options=options)
    paths = tmp_path / "run/best.pth", part_directories[1], tmp_path / "adapted"
    assert "segmentation" in get_error_output(capsys, build_command(SHOT, *paths))
    assert main(build_command(ADABN, *paths)) == 0
    assert "miou" in json.loads((paths[2] / "metrics.json").read_text())["target_test"]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--source", "cad"], "neither --source"),
        (["--target-up", "any"], "trained for upright objects"),
        (["data.target_unit=None"], "reads metric size"),
        (["model.encoder.global_width=8"], "does not match the model"),
        (["--from", "missing.pth"], "no checkpoint file"),
    ],
)
def test_incompatible_option_is_reported(
    extra, cause, checkpoint, class_directories, tmp_path, capsys
):
    command = build_command(ADABN, checkpoint, class_directories[1], tmp_path, *extra)
    assert cause in get_error_output(capsys, command)


def test_source_free_config_requires_a_checkpoint(class_directories, capsys):
    assert "--from" in get_error_output(capsys, ["train", SHOT, "--target", class_directories[1]])


def test_default_keeps_the_model_if_the_target_gives_no_evidence(
    checkpoint, class_directories, tmp_path, capsys
):
    assert main(build_command(None, checkpoint, class_directories[1], tmp_path)) == 0
    assert "no evidence" in capsys.readouterr().out
    assert not list_changed_keys(checkpoint, tmp_path / "best.pth")
    old, new = (torch.load(path) for path in (checkpoint, tmp_path / "best.pth"))
    assert new["meta"]["epoch"] == 1
    torch.testing.assert_close(new["calibration"], old["calibration"], rtol=2e-3, atol=2e-3)


def test_default_trains_the_heads_on_labels_and_label_prints_a_source_free_command(
    checkpoint, class_directories, tmp_path, capsys
):
    target, table, run = class_directories[1], tmp_path / "labels.csv", tmp_path / "run"
    rows = [f"{target}/{name}/train/{name}0.npy,{name},train" for name in CLASSES]
    rows += [f"{target}/chair/train/chair1.npy,chair,check"]
    rows += [f"{target}/shelf/train/shelf1.npy,unknown,train"]
    table.write_text("\n".join(["file,label,use", *rows]))
    flags = "--labels", table, "--epochs", 2
    assert "no objective" in get_error_output(
        capsys, build_command(ADABN, checkpoint, target, run, *flags)
    )
    assert main(build_command(None, checkpoint, target, run, *flags)) == 0
    changed = list_changed_keys(checkpoint, run / "best.pth")
    assert changed and all(key.startswith("heads.") and "running" not in key for key in changed)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["labels"] == {"train": 3, "unknown": 1, "check": 1} and "target_check" in metrics
    old, new = (torch.load(path)["calibration"] for path in (checkpoint, run / "best.pth"))
    assert len(new["novelty"]["known"]) == len(old["novelty"]["known"]) + 3

    label(run / "best.pth", target, 1, out=tmp_path / "more.csv")
    command = capsys.readouterr().out.splitlines()[-1]
    assert command.startswith("  pcda train --target ") and "--source" not in command
