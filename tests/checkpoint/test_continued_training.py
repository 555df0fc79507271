"""What `pcda train --from` keeps of a checkpoint, and the command that `pcda label` prints."""

import shlex
from pathlib import Path

import pytest
import torch
from helpers import TINY_OPTIONS, run_training

from pcda.annotation.instructions import format_training_command
from pcda.apis import load_config
from pcda.checkpoint.saved_run import SavedRun, build_model
from pcda.checkpoint.serialization import to_serializable, write_checkpoint
from pcda.checkpoint.warm_start import apply_warm_start
from pcda.config.defaults import apply_so3_overrides, load_default_config
from pcda.config.inheritance import inherit_data_options

SOURCE_ONLY, DEFAULT = "source_only/small_folder", "recommended/wide_folder"
SAVED_FORMAT = {
    "source_unit": "mm",
    "target_unit": "m",
    "target_up": "-y",
    "target_columns": "x,y,z",
}
UNIT_OPTIONS = {"data.source_unit": "m", "data.target_unit": "m"}
SIMULATOR = {"train_dataloader.degrade": {"steps": {"noise": {"type": "Jitter"}}}}


def build_checkpoint(cfg, classes=("a", "b"), state_dict=None):
    config, up = to_serializable(cfg.to_dict()), cfg.data.get("target_up", "z")
    meta = {"config": config, "classes": list(classes), "target_up": up}
    return {"meta": meta, "state_dict": state_dict or {}, "simulator": {}}


def test_warm_started_run_keeps_units_up_axis_and_columns(class_directories, tmp_path, capsys):
    options = {"train_cfg.max_epochs": 1, "train_dataloader.steps_per_epoch": 1}
    expected = {**SAVED_FORMAT, "source_unit": "m"}
    flags = [
        "--source-unit",
        "m",
        "--target-unit",
        "m",
        "--target-up",
        "-y",
        "--target-columns",
        "x,y,z",
    ]
    run_training(SOURCE_ONLY, class_directories, tmp_path / "a", *flags, options=options)
    flags = ["--from", tmp_path / "a/best.pth"]
    run_training(SOURCE_ONLY, class_directories, tmp_path / "b", *flags, options=options)
    run = SavedRun.read(tmp_path / "b/best.pth")
    assert expected.items() <= run.config["data"].items() and run.target_up == "-y"
    assert "encoder: 6 of 6 layers" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "in_memory_roles", "excluded_names"),
    [
        ({}, [], []),
        ({"data.target_up": "z", "data.target_unit": "ft"}, [], ["target_up", "target_unit"]),
        ({"data.source_unit": None}, [], ["source_unit", "target_unit"]),
        ({}, ["target"], ["target_up", "target_columns"]),
    ],
)
def test_stated_options_are_not_inherited(options, in_memory_roles, excluded_names):
    cfg = load_config(SOURCE_ONLY, options)
    inherited = inherit_data_options(cfg, SAVED_FORMAT, in_memory_roles)
    assert inherited.keys() == SAVED_FORMAT.keys() - set(excluded_names)
    assert all(cfg.data[key.removeprefix("data.")] == value for key, value in options.items())


def test_warm_start_matches_spellings_and_reports_a_dropped_size_embedding():
    saved_cfg = load_config(SOURCE_ONLY, TINY_OPTIONS | UNIT_OPTIONS)
    saved_model = build_model(saved_cfg, 2)
    saved = build_checkpoint(saved_cfg, ["building", "street_light"], saved_model.state_dict())
    cfg = load_config(SOURCE_ONLY, TINY_OPTIONS)
    model = build_model(cfg, 2)
    lines = apply_warm_start(model, cfg.model, ["Street Light", "Building"], saved, "best.pth")
    assert lines[0] == "encoder: 3 of 6 layers" and "size_embedding" in lines[1]
    assert lines[-1] == "classes matched by name: Street Light, Building"
    *_, bias = model.heads[0].parameters()
    *_, saved_bias = saved_model.heads[0].parameters()
    torch.testing.assert_close(bias, saved_bias.flip(0))


@pytest.mark.parametrize(
    ("name", "options", "is_recipe"),
    [(DEFAULT, {}, True), ("glrv/small_folder", SIMULATOR, False), (SOURCE_ONLY, SIMULATOR, False)],
)
def test_only_the_recipe_gets_the_short_schedule(tmp_path, name, options, is_recipe):
    write_checkpoint(tmp_path / "best.pth", build_checkpoint(load_config(name, options)))
    overrides = {"load_from": str(tmp_path / "best.pth"), "data.source": str(tmp_path / "cad")}
    default = load_config(DEFAULT)
    epoch_count = default.train_cfg.max_epochs
    expected = round(epoch_count / 5) if is_recipe else epoch_count
    assert load_default_config(overrides).train_cfg.max_epochs == expected
    assert load_default_config(overrides, epoch_count).param_scheduler == default.param_scheduler


@pytest.mark.parametrize(
    ("name", "options", "is_default"),
    [
        (DEFAULT, {"randomness.seed": 3}, True),
        (DEFAULT, {"data.target_up": "any"}, True),
        (DEFAULT, {"model.objectives.source.labeller": None}, False),
        ("glrv/small_folder", SIMULATOR, False),
    ],
)
def test_printed_command_keeps_the_method(tmp_path, name, options, is_default):
    cfg = load_config(name, options)
    if cfg.data.get("target_up") == "any":
        apply_so3_overrides(cfg)
    write_checkpoint(tmp_path / "best.pth", build_checkpoint(cfg))
    run = SavedRun.read(tmp_path / "best.pth")
    for expected in "CONFIG", str(tmp_path / "config.py"):
        text = format_training_command(run, [tmp_path], Path("labels.csv"), {"up": "-y"})
        arguments = shlex.split(text.splitlines()[-1])
        assert arguments[2] == ("--source" if is_default else expected)
        assert arguments[arguments.index("--target-up") + 1] == "-y"
        (tmp_path / "config.py").touch()
