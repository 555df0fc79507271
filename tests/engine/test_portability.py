"""Behavior that other platforms and MMEngine's config options depend on."""

import pkgutil

import pytest
import torch
from helpers import TINY_OPTIONS, assert_same_weights, run_training

from pcda.apis import evaluate, load_config, train
from pcda.datasets.row_reader import HDF5RowReader
from pcda.engine import distributed

CONFIG, ONE_EPOCH = "source_only/small_folder", {"train_cfg.max_epochs": 1}


def test_train_and_evaluate_close_their_caches(class_directories, tmp_path, monkeypatch):
    readers, initialize = [], HDF5RowReader.__init__

    def record_reader(self, *args):
        initialize(self, *args)
        readers.append(self)

    monkeypatch.setattr(HDF5RowReader, "__init__", record_reader)
    source, target = map(str, class_directories)
    paths = {"data.source": source, "data.target": target, "work_dir": str(tmp_path)}
    cfg = load_config(CONFIG, TINY_OPTIONS | ONE_EPOCH | paths)
    train(cfg)
    evaluate(cfg, tmp_path / "best.pth")
    assert [reader.file.closed for reader in readers] == [True] * 4


@pytest.mark.parametrize(("has_nccl", "expected"), [(True, "nccl"), (False, "gloo")])
def test_nccl_is_selected_only_if_torch_has_it(has_nccl, expected, monkeypatch):
    backends = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.distributed.is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr("torch.distributed.init_process_group", backends.append)
    for name in "cuda.set_device", "distributed.barrier", "distributed.destroy_process_group":
        monkeypatch.setattr(f"torch.{name}", lambda *_: None)
    with distributed.join_process_group():
        assert backends == [expected]


def test_paramwise_cfg_needs_no_pkgutil_find_loader(class_directories, tmp_path, monkeypatch):
    monkeypatch.delattr(pkgutil, "find_loader", raising=False)  # as in Python 3.14
    options = {"optim_wrapper.paramwise_cfg": {"custom_keys": {"encoder": {"lr_mult": 0.5}}}}
    run_training(CONFIG, class_directories, tmp_path, options=ONE_EPOCH | options)
    groups = torch.load(tmp_path / "last.pth")["optimizer"]["param_groups"]
    low, high = sorted({group["initial_lr"] for group in groups})
    assert low == high / 2


def test_random_seed_is_recorded_resumable_and_reproducible(class_directories, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    options = ONE_EPOCH | {"randomness.seed": None, "randomness.diff_rank_seed": True}
    run_training(CONFIG, class_directories, first, options=options)
    run_training(CONFIG, class_directories, first, "--resume", options=options)
    seed = load_config(first / "config.py").randomness.seed
    run_training(CONFIG, class_directories, second, "--seed", seed, options=ONE_EPOCH)
    assert_same_weights(first, second)


def test_lazy_import_config_trains_like_its_base(class_directories, tmp_path):
    run_training(CONFIG, class_directories, tmp_path, options=ONE_EPOCH)
    (path := tmp_path / "lazy.py").write_text(
        "from mmengine.config import read_base\n"
        "from pcda.models.encoders import DGCNN\n"
        "import torch.optim\n"
        "with read_base():\n"
        "    from .config import *\n"
        "model['encoder']['type'] = DGCNN\n"
        "optim_wrapper['optimizer']['type'] = torch.optim.Adam\n"
    )
    run_training(path, class_directories, tmp_path / "lazy", options=ONE_EPOCH)
    assert_same_weights(tmp_path, tmp_path / "lazy")
    saved = load_config(tmp_path / "lazy/config.py")
    assert (saved.model.encoder.type, saved.optim_wrapper.optimizer.type) == ("DGCNN", "Adam")
