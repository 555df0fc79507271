"""Checkpoint loading, warm starts, resuming, and removal of absolute paths."""

import json
import pprint
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    SMALL_CONFIGS,
    assert_same_weights,
    build_train_arguments,
    get_error_output,
    get_pseudo_label_options,
    interrupt_in_epoch,
    read_weights,
    run_training,
)

from pcda.apis import Inferencer
from pcda.checkpoint.migration import ADDED_HOOKS
from pcda.checkpoint.serialization import strip_absolute_paths
from pcda.checkpoint.work_dir import CONFIG_HEADER
from pcda.cli import main
from pcda.models import AdaptationModel
from pcda.registry import MODELS
from pcda.simulation import FittedSimulator

SOURCE_ONLY, RECIPE = "source_only/small_folder", "recommended/small_folder"
FROZEN = {"optim_wrapper.optimizer.lr": 0, "train_cfg.max_epochs": 2}
QUICK_FIT = {"train_dataloader.degrade.simulations": 64}


@MODELS.register_module()
class AlwaysShelf(AdaptationModel):
    def scores(self, features):
        return super().scores(features) + features[0].new_tensor([0, 100.0, 0])


@pytest.fixture(scope="module")
def source_only_run(class_directories, tmp_path_factory):
    run_training(SOURCE_ONLY, class_directories, work_dir := tmp_path_factory.mktemp("source_only"))
    return work_dir


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def test_inferencer_builds_the_saved_model_type(class_directories, tmp_path):
    run_training(SOURCE_ONLY, class_directories, tmp_path, "model.type=AlwaysShelf", options=FROZEN)
    results = Inferencer(tmp_path / "best.pth")(sorted(class_directories[1].rglob("*0.npy")))
    assert {(result.label, result.confidence) for result in results} == {("shelf", 1.0)}


@pytest.mark.parametrize("config", [name for name in SMALL_CONFIGS if "folder" in name])
def test_every_method_warm_starts_from_a_source_only_checkpoint(
    config, source_only_run, class_directories, tmp_path
):
    options = FROZEN | get_pseudo_label_options(config) | (QUICK_FIT if config == RECIPE else {})
    run_training(
        config, class_directories, tmp_path, "--from", source_only_run / "best.pth", options=options
    )
    before, after = read_weights(source_only_run / "best.pth"), read_weights(tmp_path / "last.pth")
    for key in "encoder.layers.0.first.linear.weight", "heads.0.out.weight":
        assert after[key].equal(before[key])
        assert after.get(key.replace("heads.0", "heads.1"), after[key]).equal(before[key])
    log = (tmp_path / "train.log").read_text()
    assert ("encoder: 2 of 5 layers" if "pointdan" in config else "encoder: 3 of 3 layers") in log


def test_warm_start_matches_classes_by_name(glrv_run, class_directories, tmp_path, capsys):
    source = shutil.copytree(class_directories[0], tmp_path / "source")
    (source / "shelf").rename(source / "bookcase")
    data = source, source
    run_training(
        SOURCE_ONLY, data, tmp_path / "run", "--from", glrv_run / "best.pth", options=FROZEN
    )
    out = capsys.readouterr().out
    assert "by name: chair, table" in out and "new: bookcase" in out and "dropped: shelf" in out
    before, after = read_weights(glrv_run / "best.pth"), read_weights(tmp_path / "run/last.pth")
    for key in "heads.0.out.weight", "heads.0.out.bias":
        assert after[key][[1, 2]].equal(before[key][[0, 2]])
        assert not after[key][0].equal(before[key][1])


def test_classifier_checkpoint_initializes_a_segmentation_encoder(
    source_only_run, part_directories, tmp_path, capsys
):
    warm_start_flags = ["--from", source_only_run / "best.pth"]
    run_training(
        "source_only/small_parts", part_directories, tmp_path, *warm_start_flags, options=FROZEN
    )
    out = capsys.readouterr().out
    assert "encoder: 3 of 3" in out and "classifier: not loaded" in out


def test_warm_start_without_matching_layers_is_rejected(
    source_only_run, class_directories, tmp_path, capsys
):
    warm_start_flags = ["--from", source_only_run / "best.pth"]
    command = build_train_arguments(
        SOURCE_ONLY, class_directories, tmp_path, "model.encoder.widths=[9,9]", *warm_start_flags
    )
    assert "No layer of the encoder" in get_error_output(capsys, command)


@pytest.mark.parametrize("path", ["/home/ann/cad", r"C:\Users\ann\cad", r"\\server\ann\cad"])
def test_posix_and_windows_absolute_paths_are_stripped(path):
    config = {"a": [path, "data/cad", "https://example.org/cad"]}
    assert strip_absolute_paths(config) == {"a": ["cad", "data/cad", "https://example.org/cad"]}


def test_copied_checkpoint_has_no_absolute_paths_and_still_evaluates(
    source_only_run, class_directories, tmp_path, capsys
):
    warm_start_flags = ["--from", source_only_run / "best.pth", "--data-root", tmp_path]
    run_training(SOURCE_ONLY, class_directories, run := tmp_path / "run", *warm_start_flags)
    for name in "best.pth", "last.pth":
        assert tmp_path.parent.name.encode() not in (run / name).read_bytes()
    copy = shutil.copy(run / "best.pth", tmp_path)
    assert main(["test", str(run / "config.py"), copy]) == 0
    assert read_metrics(tmp_path / "test") == read_metrics(run)
    builtin_command = [
        "test",
        SOURCE_ONLY,
        copy,
        *build_train_arguments(SOURCE_ONLY, class_directories, run)[8:],
    ]
    assert "give --target" in get_error_output(capsys, builtin_command)
    assert main([*builtin_command, "--target", str(class_directories[1])]) == 0
    assert read_metrics(tmp_path / "test") == {"target_test": read_metrics(run)["target_test"]}
    builtin_command[2] = str(run / "best.pth")  # The work directory's config.py has the data paths.
    assert main(builtin_command) == 0 and read_metrics(run / "test") == read_metrics(run)


def test_resume_restores_the_simulator_without_refitting(class_directories, tmp_path, monkeypatch):
    run_training(RECIPE, class_directories, tmp_path / "uninterrupted", options=QUICK_FIT)
    shares = torch.load(tmp_path / "uninterrupted/best.pth")["simulator"]["shares"]
    assert shares["view"].sum() == pytest.approx(1, abs=0.02)
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert (
            main(
                build_train_arguments(
                    RECIPE, class_directories, tmp_path / "resumed", options=QUICK_FIT
                )
            )
            == 130
        )
    monkeypatch.setattr(FittedSimulator, "fit", None)
    run_training(RECIPE, class_directories, tmp_path / "resumed", "--resume", options=QUICK_FIT)
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_resume_with_changed_part_labels_is_rejected(part_directories, tmp_path, capsys):
    data = shutil.copytree(part_directories[0], tmp_path / "source"), part_directories[1]
    run_training("source_only/small_parts", data, tmp_path / "run")
    table = np.load(data[0] / "train/3.npy")
    table[:, 3] = table[::-1, 3].copy()  # The same set of parts, on other points.
    np.save(data[0] / "train/3.npy", table)
    command = build_train_arguments("source_only/small_parts", data, tmp_path / "run", "--resume")
    assert "part labels are not the same" in get_error_output(capsys, command)


def test_format_1_run_resumes_with_its_resolved_config(class_directories, tmp_path, monkeypatch):
    options = QUICK_FIT | {"data.preparation": "paper", "data.validation": "by_position"}
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert (
            main(build_train_arguments(RECIPE, class_directories, tmp_path, options=options)) == 130
        )
    saved = torch.load(tmp_path / "last.pth")
    config, kinds = saved["meta"]["config"], ["Stretch", "Leaning", "Occlusion", "Cut", "Noise"]
    del config["data"]["preparation"], config["data"]["validation"], config["default_scope"]
    for name in ADDED_HOOKS:
        del config["default_hooks"][name]
    del saved["simulator"], saved["meta"]["data_digests"]["labelled parts"]
    steps = {kind.lower(): {"type": kind} for kind in kinds}
    config["train_dataloader"]["degrade"] = {"steps": steps, "simulations": 64}
    config["data"].update(source=str(class_directories[0]), target=str(class_directories[1]))
    config["work_dir"] = str(tmp_path)
    torch.save({**saved, "format_version": 1}, tmp_path / "last.pth")
    lines = [
        f"{key} = {pprint.pformat(value, sort_dicts=False)}\n" for key, value in config.items()
    ]
    (tmp_path / "config.py").write_text(CONFIG_HEADER + "".join(lines))
    assert main(["train", str(tmp_path / "config.py"), "--resume"]) == 0
    finished = torch.load(tmp_path / "best.pth")
    assert [row["epoch"] for row in finished["history"]] == [1, 2, 3, 4]
    assert finished["format_version"] == 2 and list(finished["simulator"]["shares"]) == list(steps)
    assert Inferencer(tmp_path / "best.pth").preparation == "paper"
