"""Built-in configs, overrides and schedule rescaling."""

import math
import re
import shlex

import pytest
import torch
from helpers import (
    ROOT,
    build_random_batch,
    build_tiny_model,
    build_train_arguments,
    get_error_output,
    run_training,
)
from mmengine.optim import OptimWrapper

from pcda.apis import load_config, rescale_schedule
from pcda.checkpoint.saved_run import build_model
from pcda.config.builtin_configs import list_config_names
from pcda.config.inheritance import inherit_network_options
from pcda.config.loading import parse_value
from pcda.config.validation import is_source_free
from pcda.datasets import Scenario
from pcda.registry import SIMULATORS, TRANSFORMS, call_with_options
from pcda.sweeps.plan import load_sweep


@pytest.mark.parametrize("name", list_config_names())
def test_every_builtin_config_builds(name):
    cfg = load_config(name)
    if is_source_free(cfg):
        inherit_network_options(cfg, load_config("source_only/small_folder").to_dict())
    with torch.device("meta"):
        model = build_model(cfg, 3)
    scenario = call_with_options(Scenario, cfg.data)
    assert model.is_segmentation == (cfg.data.folder.type == "PartFolder")
    if pair := re.search(r"da_(\w)2(\w)$", name):
        initials = [
            "r" if domain == "scannet" else domain[0]
            for domain in (scenario.source, scenario.target)
        ]
        assert initials == list(pair.groups())
    for group in "augment", "source_augment":
        for step in filter(None, cfg.train_dataloader.get(group, {}).values()):
            TRANSFORMS.build(step)
    if "degrade" in cfg.train_dataloader:
        assert SIMULATORS.build(cfg.train_dataloader.degrade).summary()


def find_documented_overrides():
    """Yield each override in the method pages, with the last config named before it."""
    for page in sorted((ROOT / "docs/methods").glob("*.md")):
        for line in page.read_text().splitlines():
            if match := re.search(r"pcda train (\S+)", line):
                config = match[1]
            if line.startswith("|"):
                for overrides in re.findall(r"`((?:model|train_\w+|data)\.[^`]+=[^`]+)`", line):
                    yield config, overrides


@pytest.mark.parametrize(("config", "overrides"), list(find_documented_overrides()))
def test_every_documented_override_completes_a_training_step(config, overrides):
    pairs = (pair.split("=", 1) for pair in shlex.split(overrides))
    model = build_tiny_model(config, {key: parse_value(value) for key, value in pairs})
    batch = build_random_batch(parts=model.is_segmentation)
    wrapper, losses = OptimWrapper(torch.optim.SGD(model.parameters(), 0.01)), {}
    for batch.progress in 0, 0.9:
        losses |= model.train_step(batch, wrapper)
    assert {name.split(".")[0] for name in losses} == set(model.objectives)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("modle.k=3", "Did you mean 'model'?"),
        ("model.encoder.kk=3", "DGCNN has no option 'kk'"),
        ("model.encoder.k=many", "k must be int"),
        ("model.encoder.type=DGCN", "Did you mean 'DGCNN'?"),
        ("model.objectives.scael=None", "Did you mean 'scale'?"),
        ("model.objectives.pseudo.labeller.treshold=1", "Did you mean 'threshold'?"),
        ("data.numpoints=3", "Did you mean 'num_points'?"),
        ("train_cfg.round=3", "Did you mean 'rounds'?"),
        ("train_cfg.rounds=1", "at least 2"),
        ("train_dataloader.batch_size=1", "batch norm"),
        ("train_dataloader.augment.turn.degree=1", "Did you mean 'degrees'?"),
        ("default_hooks.early_stop.patients=1", "Did you mean 'patience'?"),
        ("optim_wrapper.optimizer.rl=1", "'rl'"),
        ("optim_wrapper.type=AmpOptimWrapper", "Use --amp"),
        ("param_scheduler.Tmax=1", "'Tmax'"),
        ("randomness.sed=1", "Did you mean 'seed'?"),
        ("backend=tritn", "Did you mean 'triton'?"),
        ("model", "KEY=VALUE"),
    ],
)
def test_invalid_option_is_named_in_the_error(option, cause, class_directories, tmp_path, capsys):
    assert cause in get_error_output(
        capsys, build_train_arguments("glrv/small_folder", class_directories, tmp_path, option)
    )


def test_epochs_flag_rescales_schedulers_and_rounds(class_directories, tmp_path, capsys):
    cfg = load_config("learnable/pointnet_pointda_augment")
    rescale_schedule(cfg, 8)
    assert (cfg.train_cfg.max_epochs, cfg.param_scheduler.begin) == (8, 2)
    run_training("glrv/small_folder", class_directories, tmp_path, "--epochs", 6)
    assert re.search(r"Epoch 3/6.*\nRound 2/2.*\nEpoch 4/6", capsys.readouterr().out)
    assert torch.load(tmp_path / "last.pth")["history"][-1]["lr"] == pytest.approx(
        1e-3 * (1 + math.cos(math.pi * 5 / 6))
    )


@pytest.mark.parametrize("name", ["glrv_tables2and3", "learnable_table5"])
def test_runs_of_a_sweep_have_equal_schedules(name):
    schedules = set()
    for run in load_sweep(name).list_runs():
        if run.seed == 0 and run.scenario == "m2r":
            cfg = load_config(run.config, run.options)
            epochs = cfg.train_cfg.max_epochs - cfg.param_scheduler.get("begin", 0)
            schedules.add((epochs, cfg.train_dataloader.batch_size, str(cfg.optim_wrapper)))
    assert len(schedules) == 1


@pytest.mark.parametrize(
    "name", ["glrv_table5", "learnable_table1", "learnable_table2", "learnable_table3"]
)
def test_rows_of_a_comparison_table_follow_one_protocol(name):
    for run in {run.row_name: run for run in load_sweep(name).list_runs()}.values():
        cfg = load_config(run.config, run.options)
        assert cfg.optim_wrapper.optimizer.weight_decay == 5e-4
        if name == "glrv_table5":
            assert cfg.data.validation == "source_test"
        else:
            assert cfg.train_dataloader.batch_size == 16
        if name == "learnable_table3":
            assert cfg.train_cfg.max_epochs == 150


def test_full_size_glrv_configs_resample_points_and_disable_early_stopping():
    for name in list_config_names():
        if name.startswith("glrv/dgcnn"):
            cfg = load_config(name)
            assert cfg.default_hooks.early_stop is None
            assert cfg.data.stored_points > cfg.data.num_points
