"""End-to-end runs with per-point channels, metric size and in-memory arrays."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    TINY_OPTIONS,
    assert_same_weights,
    build_train_arguments,
    get_error_output,
    run_training,
)

from pcda import apis
from pcda.apis import Arrays, Inferencer, load_config
from pcda.cli import main
from pcda.errors import PcdaError
from pcda.io.writers import write_ply
from pcda.models import Encoder
from pcda.registry import MODELS

BASELINE_CONFIG = "source_only/small_folder"
UNITS = ["--source-unit", "mm", "--target-unit", "m"]
CONVERGENCE_OPTIONS = {"train_dataloader.steps_per_epoch": 25, "optim_wrapper.optimizer.lr": 0.02}


@MODELS.register_module()
class PointsOnlyStub(Encoder):
    global_width = point_width = 3


def sample_sphere(generator, radius, size=60):
    points = generator.normal(size=(size, 3))
    return radius * points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def spheres(tmp_path_factory):
    """Write four classes of spheres that differ only in metric size and in one channel."""
    root, generator = tmp_path_factory.mktemp("balls"), np.random.default_rng(0)
    for domain, units_per_meter in ("cad", 1000), ("scans", 1):
        for radius in 1, 3:
            for heat in 20, 90:
                for index in range(6):
                    file = root / domain / f"r{radius}h{heat}" / f"{index}.ply"
                    fields = {"heat": generator.normal(heat, 3, 60)}
                    write_ply(file, sample_sphere(generator, radius * units_per_meter), fields)
    return root / "cad", root / "scans"


@pytest.fixture(scope="module")
def sphere_run(spheres, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("balls_run")
    run_training(
        BASELINE_CONFIG,
        spheres,
        work_dir,
        "data.channels=[heat]",
        "model.turns=2",
        *UNITS,
        options=CONVERGENCE_OPTIONS,
    )
    return work_dir


def test_size_and_channels_are_used_in_training_evaluation_and_prediction(sphere_run):
    metrics = json.loads((sphere_run / "metrics.json").read_text())
    assert metrics["target_train"]["accuracy"] == 100
    assert main(["test", str(sphere_run / "config.py"), str(sphere_run / "best.pth")]) == 0
    assert json.loads((sphere_run / "test/metrics.json").read_text()) == metrics
    table = np.column_stack([sample_sphere(np.random.default_rng(1), 3), np.full(60, 20)])
    assert Inferencer(sphere_run / "best.pth")(table)[0].label == "r3h20"
    assert Inferencer(sphere_run / "best.pth", unit="ft")(table)[0].label == "r1h20"
    with pytest.raises(PcdaError, match="x, y, z, heat"):
        Inferencer(sphere_run / "best.pth")(table[:, :3])


def test_onnx_uses_size_and_channels(sphere_run, spheres):
    assert main(["export", str(sphere_run / "best.pth")]) == 0
    inferencer = Inferencer(sphere_run / "best.pth", device="cpu")
    files = sorted(spheres[1].glob("*/0.ply"))
    inputs = inferencer.prepare(files)
    assert inputs["size"] == pytest.approx([1, 1, 3, 3], rel=0.3)
    session = onnxruntime.InferenceSession(sphere_run / "best.onnx")
    expected = [result.probabilities for result in inferencer(files)]
    np.testing.assert_allclose(session.run(["probabilities"], inputs)[0], expected, atol=1e-4)


def test_size_is_unused_when_only_one_unit_is_given(class_directories, tmp_path, capsys):
    run_training(BASELINE_CONFIG, class_directories, tmp_path / "none")
    run_training(BASELINE_CONFIG, class_directories, tmp_path / "one", "--target-unit", "mm")
    assert "size is not used" in capsys.readouterr().out
    assert_same_weights(tmp_path / "none", tmp_path / "one")


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--source-unit", "m", "--target-unit", "m"], "Check --source-unit"),
        (["data.channels=[hat]"], "no field 'hat'. Did you mean 'heat'?"),
        (
            ["model.encoder={'type':'PointsOnlyStub'}", "data.channels=[heat]"],
            "PointsOnlyStub does not accept",
        ),
    ],
)
def test_invalid_units_and_channels_raise(extra, cause, spheres, tmp_path, capsys):
    assert cause in get_error_output(
        capsys, build_train_arguments(BASELINE_CONFIG, spheres, tmp_path, *extra)
    )


def test_arrays_and_files_train_identical_weights(class_directories, tmp_path):
    run_training(BASELINE_CONFIG, class_directories, tmp_path / "files")
    source, target = (
        Arrays(
            [np.load(f) for f in files], [f.parts[-3] for f in files], [f.parts[-2] for f in files]
        )
        for files in (sorted(directory.rglob("*.npy")) for directory in class_directories)
    )
    cfg = load_config(BASELINE_CONFIG, {**TINY_OPTIONS, "work_dir": str(tmp_path / "arrays")})
    metrics = apis.train(cfg, source, target)
    assert_same_weights(tmp_path / "files", tmp_path / "arrays")
    assert metrics == json.loads((tmp_path / "files/metrics.json").read_text())
    evaluated = apis.evaluate(
        load_config(BASELINE_CONFIG, TINY_OPTIONS), tmp_path / "arrays/best.pth", target
    )
    assert evaluated == {"target_test": metrics["target_test"]}


def test_segmentation_trains_on_tensors_with_unlabelled_target(tmp_path):
    points = torch.rand(10, 50, 3)
    options = {**TINY_OPTIONS, **CONVERGENCE_OPTIONS, "work_dir": str(tmp_path), "report": True}
    source = Arrays(points, 5 + (points[..., 2] > 0.5).long())
    metrics = apis.train(load_config("source_only/small_parts", options), source, Arrays(points))
    assert list(metrics) == ["source_val"] and metrics["source_val"]["miou"] > 70


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda: np.zeros((9, 50, 3)), "must be Arrays"),
        (lambda: Arrays(np.zeros((9, 50, 3)), [0, 1]), "9 clouds, but 2 labels"),
        (lambda: Arrays(np.random.rand(9, 3, 50), range(9)), r"shape is \(3, 50\)"),
        (lambda: Arrays(np.random.rand(9, 50, 3)), "needs labels"),
    ],
)
def test_invalid_arrays_raise(source, cause, tmp_path):
    cfg = load_config(BASELINE_CONFIG, {**TINY_OPTIONS, "work_dir": str(tmp_path)})
    with pytest.raises(PcdaError, match=cause):
        apis.train(cfg, source(), Arrays(np.random.rand(4, 50, 3)))
