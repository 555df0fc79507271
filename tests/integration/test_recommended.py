"""End-to-end runs of the recommended recipe."""

import json

import numpy as np
import pytest
import torch
from helpers import TINY_OPTIONS, build_train_arguments, get_error_output, run_training

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.evaluation import Accuracy
from pcda.preprocessing.normalization import normalize_cloud, sample_clouds

RECIPE, STEPS = "recommended/small_folder", "train_dataloader.degrade.steps"


def test_simulated_validation_appears_in_console_report_and_test(
    class_directories, tmp_path, capsys
):
    run_training(RECIPE, class_directories, tmp_path, options={"report": True})
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert list(metrics) == ["source_val", "simulated_val", "target_test"]
    for text in capsys.readouterr().out, (tmp_path / "report.html").read_text():
        assert "simulated_val" in text and "separates simulated from real scans" in text
    assert main(["test", str(tmp_path / "config.py"), str(tmp_path / "best.pth")]) == 0
    assert json.loads((tmp_path / "test/metrics.json").read_text()) == metrics


def test_recipe_fits_clouds_smaller_than_descriptor_sample(class_directories, tmp_path):
    run_training(
        RECIPE, class_directories, tmp_path, options={"data.num_points": 8, "data.stored_points": 8}
    )
    assert "fitted" in (tmp_path / "train.log").read_text()


def test_inferencer_segmentation_matches_evaluation(part_directories, tmp_path):
    run_training(
        "recommended/small_parts", part_directories, tmp_path, "train_dataloader.degrade=None"
    )
    inferencer, raw = Inferencer(tmp_path / "best.pth", device="cpu"), np.random.rand(48, 3)
    ((points, order, *_),) = sample_clouds([normalize_cloud(raw, "z", "robust")], 48, "robust")
    with torch.no_grad():
        scored = inferencer.network.predict(torch.from_numpy(points)[None]).probabilities
    np.testing.assert_allclose(inferencer(raw)[0].probabilities[order], scored[0], atol=1e-4)


def test_last_epoch_is_selected_when_validation_score_decreases(
    class_directories, tmp_path, monkeypatch
):
    scores = iter(range(90, 0, -1))
    monkeypatch.setattr(Accuracy, "compute_metrics", lambda *_: {"accuracy": next(scores)})
    options = {"default_hooks.early_stop.patience": 0.25, "train_dataloader.degrade": None}
    run_training(RECIPE, class_directories, tmp_path, options=options)
    assert torch.load(tmp_path / "best.pth")["meta"]["epoch"] == 4


def test_source_with_only_split_directories_selects_segmentation(
    part_directories, tmp_path, capsys
):
    path_flags = [
        "--source",
        part_directories[0],
        "--target",
        part_directories[1],
        "--work-dir",
        tmp_path,
    ]
    options = [f"{key}={value}" for key, value in TINY_OPTIONS.items()]
    assert main(["train", *map(str, path_flags), "--cfg-options", *options]) == 0
    assert "3 parts" in capsys.readouterr().out and "posing" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (f"{STEPS}.edgee=None", "Did you mean 'edge'?"),
        (f"{STEPS}.edge.type=PlaneCut", "Did you mean 'PlaneCrop'?"),
        (f"{STEPS}.edge=3", "must be a dict"),
        (f"{STEPS}.edge.shares=[1,1]", "four weights"),
        (f"{STEPS}.edge.usual=[0,0,0,0]", "four weights"),
        (f"{STEPS}.posing.type=Posing", "needs segmentation"),
        ("train_dataloader.degrade.thinn=False", "Did you mean 'thin'?"),
        ("model.reject.kept=2", "from 0 to 1"),
        ("train_dataloader.adopt.pseudo=1", "their sum below 1"),
        ("model.turns=0", "at least 1"),
    ],
)
def test_invalid_option_is_named_in_error(option, cause, class_directories, tmp_path, capsys):
    assert cause in get_error_output(
        capsys, build_train_arguments(RECIPE, class_directories, tmp_path, option)
    )
