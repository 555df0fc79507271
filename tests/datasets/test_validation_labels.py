"""The accuracy that is reported for the target never includes a label that was trained on."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import CLASSES, build_train_arguments, get_error_output, run_training

from pcda.apis import label
from pcda.cli import main
from pcda.geometry.content_hash import compute_content_hash

CONFIG, ONE_EPOCH = "source_only/small_folder", {"train_cfg.max_epochs": 1}


@pytest.fixture
def data(class_directories, tmp_path):
    return class_directories[0], shutil.copytree(class_directories[1], tmp_path / "scans")


def write_table(data, *rows):
    path = data[1].parent / "labels.csv"
    path.write_text("\n".join(["file,label,use,content_hash", *(f"scans/{row}" for row in rows)]))
    return path


def build_command(data, work_dir, *extra):
    return build_train_arguments(CONFIG, data, work_dir, *extra, options=ONE_EPOCH)


def save_reordered_text_copy(original, copy):
    np.savetxt(copy, np.load(original)[::-1], "%.4f")


@pytest.mark.parametrize(
    ("domain", "use", "kind"),
    [(1, "train", "training"), (1, "check", "validation"), (0, "train", "source")],
)
def test_validation_scan_that_is_a_copy_is_rejected(domain, use, kind, data, tmp_path, capsys):
    save_reordered_text_copy(data[domain] / "chair/train/chair0.npy", data[1] / "copy.xyz")
    table = write_table(data, f"chair/train/chair0.npy,chair,{use}", "copy.xyz,chair,check")
    message = get_error_output(capsys, build_command(data, tmp_path / "run", "--labels", table))
    assert f"is a copy of the {kind} scan" in message and "copy.xyz" in message


def test_training_rejects_the_label_of_a_changed_scan(data, tmp_path, capsys):
    content_hash = compute_content_hash(np.load(data[1] / "chair/train/chair0.npy"))
    table = write_table(data, f"chair/train/chair0.npy,chair,train,{content_hash}")
    shutil.copy(data[1] / "table/train/table0.npy", data[1] / "chair/train/chair0.npy")
    command = build_command(data, tmp_path / "run", "--labels", table)
    assert "Row 2: The scan in 'scans/chair/train/chair0.npy' has changed" in get_error_output(
        capsys, command
    )


def test_labeled_scans_of_a_checkpoint_chain_never_become_validation_scans(data, tmp_path, capsys):
    first, second = (tmp_path / name / "best.pth" for name in ("first", "second"))
    table = write_table(data, "chair/train/chair0.npy,chair,train")
    assert main(build_command(data, first.parent, "--labels", table)) == 0
    assert main(build_command(data, second.parent, "--from", first)) == 0
    save_reordered_text_copy(data[1] / "chair/train/chair0.npy", data[1] / "chair/train/copy.xyz")
    drawn = label(second, data[1] / "chair", 0, 99, tmp_path / "new.csv")
    assert sorted(file.stem for file in drawn) == [f"chair{index}" for index in range(1, 7)]

    write_table(data, "chair/train/copy.xyz,chair,check")
    command = build_command(data, tmp_path / "third", "--labels", table, "--from")
    assert "trained on these validation scans" in get_error_output(capsys, [*command, second])
    checkpoint = torch.load(first)
    del checkpoint["meta"]["labeled_scan_hashes"]  # as in release 0.2.0
    torch.save(checkpoint, first)
    assert main([*command, str(first)]) == 0
    assert "did not record the scans" in capsys.readouterr().out


def test_scored_split_omits_copies_of_labeled_scans(data, tmp_path, capsys):
    save_reordered_text_copy(data[1] / "chair/train/chair0.npy", data[1] / "chair/test/copy.xyz")
    table = write_table(data, "chair/train/chair0.npy,chair,train")
    assert main(build_command(data, tmp_path, "--labels", table)) == 0
    assert main(["test", str(tmp_path / "config.py"), str(tmp_path / "best.pth")]) == 0
    assert capsys.readouterr().out.count("target_test omits 1 scan(s)") == 2


def test_accepted_ood_validation_scans_count_as_errors(data, tmp_path, capsys):
    rows = [f"{name}/train/{name}1.npy,{name},check" for name in CLASSES]
    table = write_table(data, *rows, "table/train/table0.npy,unknown,check")
    run_training(CONFIG, data, tmp_path, "--labels", table)
    scores = json.loads((tmp_path / "metrics.json").read_text())["target_check"]
    expected = scores["accuracy"] * 3 / 4  # This model has no OOD detector, so it rejects nothing.
    assert 0 < scores["open_set_accuracy"] == pytest.approx(expected, abs=1e-3)
    assert scores["open_set_accuracy_low"] < expected < scores["open_set_accuracy_high"]
    assert f"(4 scans), the accuracy is {expected:.0f}%" in capsys.readouterr().out
