"""End-to-end runs on a CAD catalogue with arbitrary orientations and OOD rejection."""

import csv
import json

import numpy as np
import onnxruntime
import pytest
import trimesh
from helpers import TINY_OPTIONS, get_error_output, run_training
from scipy.spatial.transform import Rotation

from pcda.apis import Inferencer
from pcda.cli import main

MODEL_EXTENTS = {"long": (12, 8, 80), "plate": (60, 40, 4), "short": (6, 4, 40)}  # in millimeters
UNITS = ["--source-unit", "mm", "--target-unit", "m"]
LONG_SCHEDULE = {
    "train_dataloader.steps_per_epoch": 25,
    "train_dataloader.batch_size": 16,
    "train_cfg.val_interval": 4,
}


def generate_scan(extents, seed):
    mesh = trimesh.creation.box(extents)
    points, faces = trimesh.sample.sample_surface(mesh, 300, seed=seed)
    rotation = Rotation.random(None, seed)
    return rotation.apply(points)[rotation.apply(mesh.face_normals[faces])[:, 2] < 0] / 1000 + [
        0,
        0,
        0.5,
    ]


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bin")
    (directory / "cad").mkdir()
    for name, extents in MODEL_EXTENTS.items():
        trimesh.creation.box(extents).export(directory / "cad" / f"{name}.stl")
    for class_index, (name, extents) in enumerate(
        {**MODEL_EXTENTS, "unknown": (200, 200, 150)}.items()
    ):
        for split, count in ("train", 3 if name == "unknown" else 15), ("test", 6):
            (split_directory := directory / "crops" / name / split).mkdir(parents=True)
            for index in range(count):
                np.save(
                    split_directory / f"{index}.npy",
                    generate_scan(extents, 100 * class_index + count + index),
                )
    return directory


def train_default(directory, work_dir, *extra, source="cad", options=None):
    path_flags = [
        "--source",
        directory / source,
        "--target",
        directory / "crops",
        "--work-dir",
        work_dir,
    ]
    overrides = [f"{key}={value}" for key, value in {**TINY_OPTIONS, **(options or {})}.items()]
    overrides.append("train_dataloader.degrade.simulations=64")
    assert main(["train", *map(str, [*path_flags, *extra]), "--cfg-options", *overrides]) == 0


@pytest.fixture(scope="module")
def run(bin_directory):
    options = LONG_SCHEDULE | {"report": True}
    train_default(
        bin_directory, bin_directory / "run", "--target-up", "any", *UNITS, options=options
    )
    return bin_directory / "run"


def predict_rows(run, directory, out, *extra):
    assert main(["predict", *map(str, [run / "best.pth", directory, "--out", out, *extra])]) == 0
    with out.open() as file:
        return list(csv.DictReader(file))


def test_flat_source_directory_is_a_catalogue_with_ood_rejection(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert Inferencer(run / "best.pth").classes == list(MODEL_EXTENTS)
    assert list(metrics) == ["source_val", "target_test"]
    scores = metrics["target_test"]
    assert scores["accuracy"] > 60 and scores["known_kept"] > 70
    assert scores["foreign_rejected"] == scores["auroc"] == 100
    report = (run / "report.html").read_text()
    assert "highest OOD scores" in report and "Least confident" in report
    assert "Posed models" in report
    assert main(["test", str(run / "config.py"), str(run / "best.pth")]) == 0
    assert json.loads((run / "test/metrics.json").read_text()) == metrics


def test_reject_option_changes_or_disables_threshold(run, bin_directory, tmp_path):
    ood_scans, out = bin_directory / "crops/unknown/test", tmp_path / "out.csv"
    rows = predict_rows(run, ood_scans, out)
    assert list(rows[0])[:3] == ["file", "label", "confidence"] and list(rows[0])[-1] == "novelty"
    assert {row["label"] for row in rows} == {"unknown"}
    median_score = np.median([float(row["novelty"]) for row in rows])
    for option, count in (median_score, 3), ("off", 0):
        labels = [row["label"] for row in predict_rows(run, ood_scans, out, "--reject", option)]
        assert labels.count("unknown") == count


def test_prediction_is_invariant_to_rotation(run):
    points, inferencer = generate_scan(MODEL_EXTENTS["plate"], 999), Inferencer(run / "best.pth")
    first, second = inferencer([points, Rotation.random(None, 1).apply(points)])
    np.testing.assert_allclose(first.probabilities, second.probabilities, atol=1e-3)
    assert first.novelty == pytest.approx(second.novelty, abs=1e-3)


@pytest.mark.slow
def test_onnx_ood_score_and_label_match_inferencer(run, bin_directory, tmp_path):
    assert main(["export", str(run / "best.pth"), "--out", str(tmp_path / "model.onnx")]) == 0
    files, inferencer = (
        sorted(bin_directory.glob("crops/*/test/[01].npy")),
        Inferencer(run / "best.pth"),
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    ood_scores, labels = session.run(["novelty", "label"], inferencer.prepare(files))
    results = inferencer(files)
    np.testing.assert_allclose(ood_scores, [result.novelty for result in results], atol=2e-3)
    assert [[*MODEL_EXTENTS, "unknown"][label] for label in labels] == [
        result.label for result in results
    ]


@pytest.mark.slow
def test_arbitrary_orientation_is_detected_and_units_are_suggested(bin_directory, tmp_path, capsys):
    train_default(bin_directory, tmp_path, options=LONG_SCHEDULE)
    out = capsys.readouterr().out
    assert (
        "Training as with --target-up any" in out and Inferencer(tmp_path / "best.pth").up == "any"
    )
    assert "long and short cannot be told apart" in out and "--target-unit would help" in out
    assert main(["train", str(tmp_path / "config.py"), "--resume"]) == 0


def test_inspect_and_other_methods_suggest_target_up_any(bin_directory, tmp_path, capsys):
    data = bin_directory / "cad", bin_directory / "crops"
    path_flags = ["--source", data[0], "--target", data[1], "--out", tmp_path / "inspection.png"]
    assert main(["inspect", *map(str, path_flags)]) == 0
    assert "Give --target-up any" in capsys.readouterr().out
    run_training("source_only/small_folder", data, tmp_path / "run")
    assert "unless you give --target-up any" in capsys.readouterr().out
    command = ["predict", tmp_path / "run/best.pth", data[1], "--up", "any"]
    assert "trained for upright objects" in get_error_output(capsys, command)


def test_warm_start_adds_a_class_with_shorter_schedule(run, bin_directory, tmp_path, capsys):
    (cad_directory := tmp_path / "cad").mkdir()
    for name, extents in {**MODEL_EXTENTS, "cube": (30, 30, 30)}.items():
        trimesh.creation.box(extents).export(cad_directory / f"{name}.stl")
    path_flags = [
        "--source",
        cad_directory,
        "--target",
        bin_directory / "crops",
        "--work-dir",
        tmp_path / "run",
    ]
    options = [
        "train_dataloader.steps_per_epoch=1",
        "train_dataloader.degrade.simulations=64",
        "report=False",
    ]
    command = ["train", *path_flags, *UNITS, "--from", run / "best.pth", "--cfg-options", *options]
    assert main(list(map(str, command))) == 0
    out = capsys.readouterr().out
    assert "classes new: cube" in out and "8 epochs" in out
    assert Inferencer(tmp_path / "run/best.pth").up == "any"
