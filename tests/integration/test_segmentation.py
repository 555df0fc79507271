"""End-to-end segmentation runs."""

import json

import pytest
from helpers import build_train_arguments, get_error_output, run_training, write_parts
from matplotlib.image import imread

from pcda.cli import main


@pytest.mark.parametrize("method", ["supervised", "learnable", "glrv"])
def test_segmentation_run_supports_test_and_draw_commands(
    method, part_directories, tmp_path, capsys
):
    run_training(f"{method}/small_parts", part_directories, tmp_path)
    assert method != "glrv" or ("scale" in (out := capsys.readouterr().out) and "squeeze" in out)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert 0 < metrics["target_test"]["miou"] <= 100
    run = [str(tmp_path / "config.py"), str(tmp_path / "best.pth")]
    assert main(["test", *run]) == 0 == main(["draw", *run, "--count", "2"])
    assert json.loads((tmp_path / "test/metrics.json").read_text()) == metrics
    height, width, _ = imread(tmp_path / "figure.png").shape
    assert round(height / width * 2) == (2 if method == "supervised" else 5)  # rows


@pytest.mark.parametrize(
    ("numbers", "cause"), [((1, 2, 7), "has the part '7'"), ((0.1, 0.5, 1), "integer part labels")]
)
def test_invalid_part_numbers_raise(numbers, cause, part_directories, tmp_path, capsys):
    data = part_directories[0], write_parts(tmp_path / "target", True, numbers)
    assert cause in get_error_output(
        capsys, build_train_arguments("source_only/small_parts", data, tmp_path / "run")
    )


@pytest.mark.parametrize(
    ("config", "options", "reason"),
    [
        (
            "source_only/small_parts",
            {
                "model.objectives.pseudo": dict(
                    type="SelfTraining", labeller=dict(type="ReliableVote")
                )
            },
            "does not support segmentation",
        ),
        ("source_only/small_parts", {"metric.type": "Accuracy"}, "Accuracy cannot score"),
        ("source_only/small_parts", {"data.folder.type": "ClassFolder"}, "read with class labels"),
        ("glrv/small_folder", {"model.classifiers": 1}, "compares two classifiers"),
        ("source_only/small_folder", {"model.objectives.source": None}, "Enable at least one"),
    ],
)
def test_incompatible_options_raise(config, options, reason, part_directories, tmp_path, capsys):
    assert reason in get_error_output(
        capsys, build_train_arguments(config, part_directories, tmp_path, options=options)
    )
