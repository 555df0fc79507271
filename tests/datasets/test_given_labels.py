"""Training with the few target labels of `--labels`."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    CLASSES,
    assert_same_weights,
    build_train_arguments,
    get_error_output,
    interrupt_in_epoch,
    read_weights,
    run_training,
)
from scipy.stats import binomtest

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.engine.hooks import Progress
from pcda.evaluation.confidence import compute_wilson_interval, fit_temperature

RECIPE = "recommended/small_folder"
QUICK = {"train_dataloader.degrade.simulations": 64}


def write_label_table(path, target, val_labels=CLASSES, extra=()):
    rows = [f"{target}/{name}/train/{name}0.npy,{name},train" for name in CLASSES]
    for name, label in zip(CLASSES, val_labels, strict=True):
        rows += [f"{target}/{name}/train/{name}{index}.npy,{label},check" for index in (1, 2)]
    rows.append(f"{target}/chair/train/chair3.npy,,train")
    path.write_text("\n".join(["file,label,use", *rows, *extra]))
    return path


def train_with_labels(config, data, work_dir, labels, *extra, **options):
    run_training(config, data, work_dir, "--labels", labels, *extra, options=options)
    return json.loads((work_dir / "metrics.json").read_text())


def test_label_counts_and_confidence_interval_are_reported(class_directories, tmp_path):
    ood_rows = [f"{class_directories[1]}/shelf/train/shelf3.npy,unknown,train"]
    labels = write_label_table(tmp_path / "labels.csv", class_directories[1], extra=ood_rows)
    metrics = train_with_labels(
        RECIPE, class_directories, tmp_path / "run", labels, report=True, **QUICK
    )
    assert metrics["labels"] == {"train": 3, "unknown": 1, "check": 6}
    val_metrics = metrics["target_check"]
    assert val_metrics["accuracy_low"] <= val_metrics["accuracy"] <= val_metrics["accuracy_high"]
    assert "3 were trained on" in (tmp_path / "run/report.html").read_text()
    assert "15 unlabelled clouds" in (tmp_path / "run/train.log").read_text()


def test_weights_are_independent_of_directory_and_validation_labels(class_directories, tmp_path):
    first = write_label_table(tmp_path / "first.csv", class_directories[1])
    train_with_labels(RECIPE, class_directories, tmp_path / "a", first, **QUICK)
    moved = shutil.copytree(class_directories[1], tmp_path / "moved")
    (moved / "table/train/table5.npy").rename(moved / "chair/train/table5.npy")
    second = write_label_table(tmp_path / "second.csv", moved, val_labels=["chair"] * 3)
    train_with_labels(RECIPE, (class_directories[0], moved), tmp_path / "b", second, **QUICK)
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_training_labels_come_from_the_table(class_directories, tmp_path, monkeypatch):
    (labels := tmp_path / "labels.csv").write_text(
        f"file,label\n{class_directories[1]}/chair/train/chair0.npy,table"
    )
    source_batches = []
    monkeypatch.setattr(
        Progress,
        "before_train_iter",
        lambda *_, data_batch, **__: source_batches.append(data_batch.source),
    )
    train_with_labels("source_only/small_folder", class_directories, tmp_path / "run", labels)
    assert len(source_batches) == 12 and all(
        len(clouds["labels"]) == 8 for clouds in source_batches
    )
    assert all(clouds["labels"][:2].tolist() == [2, 2] for clouds in source_batches)


def test_validation_labels_fit_the_temperature(class_directories, tmp_path):
    wrong_labels = write_label_table(
        tmp_path / "labels.csv", class_directories[1], val_labels=np.roll(CLASSES, 1)
    )
    train_with_labels("source_only/small_folder", class_directories, tmp_path / "run", wrong_labels)
    inferencer, points = Inferencer(tmp_path / "run/best.pth"), np.random.rand(50, 3)
    temperature, calibrated = (
        inferencer.network.calibration.temperature,
        inferencer(points)[0].probabilities,
    )
    saved = torch.load(tmp_path / "run/best.pth")
    torch.save({**saved, "calibration": {}}, tmp_path / "raw.pth")
    raw = Inferencer(tmp_path / "raw.pth")(points)[0].probabilities ** (1 / temperature)
    assert temperature != 1 and calibrated == pytest.approx(raw / raw.sum(), abs=1e-5)


@pytest.mark.slow
def test_resume_is_bit_exact_and_rejects_changed_labels(
    class_directories, tmp_path, monkeypatch, capsys
):
    labels = write_label_table(tmp_path / "labels.csv", class_directories[1])
    options = QUICK | {"train_cfg.rounds": 4, "train_cfg.first_round": 0.25}
    train_with_labels(RECIPE, class_directories, tmp_path / "whole", labels, **options)
    command = build_train_arguments(
        RECIPE, class_directories, tmp_path / "broken", "--labels", labels, options=options
    )
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert main(command) != 0
    text = labels.read_text()
    labels.write_text(text.replace("chair0.npy,chair", "chair0.npy,table"))
    assert "the labels of --labels are not the same" in get_error_output(
        capsys, [*command, "--resume"]
    )
    labels.write_text(text.replace("chair1.npy,chair", "chair1.npy,table"))
    assert "the validation labels of --labels" in get_error_output(capsys, [*command, "--resume"])
    labels.write_text(text)
    assert main([*command, "--resume"]) == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{1}/chair/test/chair0.npy,chair", "is in the test split"),
        ("{0}/chair/train/chair0.npy,chair", "not among the target's scans"),
        ("{1}/chair/train/chair0.npy,chiar", "Did you mean 'chair'?"),
        ("{1}/chair/train/chair0.npy,", "has no labels yet"),
    ],
)
def test_invalid_table_row_is_named_in_the_error(row, cause, class_directories, tmp_path, capsys):
    (labels := tmp_path / "labels.csv").write_text(f"file,label\n{row.format(*class_directories)}")
    assert cause in get_error_output(
        capsys,
        build_train_arguments(RECIPE, class_directories, tmp_path / "run", "--labels", labels),
    )


def test_segmentation_uses_part_labels_of_listed_scans_only(part_directories, tmp_path):
    source, target = part_directories[0], shutil.copytree(part_directories[1], tmp_path / "target")
    (labels := tmp_path / "labels.csv").write_text("file,label\ntarget/train/0.npy,done")
    results = []
    for changed in None, 1, 0:
        if changed is not None:
            cloud = np.load(path := target / f"train/{changed}.npy")
            np.save(path, np.column_stack([cloud[:, :3], cloud[::-1, 3]]))
        train_with_labels(
            "source_only/small_parts", (source, target), tmp_path / str(changed), labels
        )
        results.append(read_weights(tmp_path / f"{changed}/last.pth")["heads.0.out.weight"])
    assert results[0].equal(results[1]) and not results[1].equal(results[2])


@pytest.mark.parametrize(("correct_count", "count"), [(0, 5), (11, 30), (200, 200)])
def test_wilson_interval_matches_scipy(correct_count, count):
    expected = np.multiply(binomtest(correct_count, count).proportion_ci(method="wilson"), 100)
    assert compute_wilson_interval(100 * correct_count / count, count) == pytest.approx(
        expected, abs=0.01
    )


def test_temperature_of_an_overconfident_model_is_recovered():
    scores = 2 * torch.randn(5000, 5)
    labels = scores.softmax(1).multinomial(1)[:, 0]
    assert fit_temperature((2.5 * scores).softmax(1), labels) == pytest.approx(2.5, rel=0.1)


def test_ood_training_labels_stay_in_the_loader(class_directories, tmp_path, monkeypatch):
    ood_rows = [f"{class_directories[1]}/shelf/train/shelf3.npy,unknown,train"]
    labels = write_label_table(tmp_path / "labels.csv", class_directories[1], extra=ood_rows)
    loaders = []
    monkeypatch.setattr(
        Progress, "after_train_epoch", lambda _, runner: loaders.append(runner.train_dataloader)
    )
    train_with_labels("source_only/small_folder", class_directories, tmp_path / "run", labels)
    given_labels = loaders[0].get_given_labels()
    assert sorted(given_labels[given_labels != UNLABELLED].tolist()) == [OOD_LABEL, 0, 1, 2]
    assert sorted(loaders[0].given.get_class_indices()) == [OOD_LABEL, 0, 1, 2]
