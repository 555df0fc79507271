"""Dataset layouts, preprocessing and the cache."""

import json
import os
import shutil

import h5py
import numpy as np
import pytest
import torch
from helpers import build_train_arguments, get_error_output, run_training
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from pcda.apis import load_config
from pcda.datasets import Scenario, cache
from pcda.datasets.splits import split_train_val
from pcda.preprocessing.normalization import compute_fps_indices
from pcda.registry import call_with_options

POLE = np.random.default_rng(0).normal(size=(50, 3)) * [0.01, 0.01, 1]  # z-up
Y_UP_POLE = POLE[:, [0, 2, 1]] * [1, 1, -1]  # The same cloud with y up.


def save_array(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def load_dataset(directory, points=50):
    return Scenario(dict(type="ClassFolder"), points, points, source=str(directory)).load_dataset(
        "source"
    )


def read_all_clouds(clouds, points=50):
    return clouds.read_batch(torch.arange(len(clouds)), points)


def load_benchmark_domain(config, root, domain):
    options = {"data.root": str(root), "data.source": domain, "data.num_points": 50}
    return call_with_options(Scenario, load_config(config, options).data).load_dataset("source")


def assert_upright_poles(clouds):
    centered = POLE - POLE.mean(0)
    expected = centered / np.linalg.norm(centered, axis=1).max()
    for points in read_all_clouds(clouds)["points"]:
        assert cdist(expected, points).min(1).max() < 1e-5


@pytest.mark.parametrize("label_shape", [(2,), (2, 1)])
def test_pointda_official_layout_is_loaded(label_shape, tmp_path):
    root = tmp_path / "PointDA_data"
    save_array(root / "modelnet/bed/train/a.npy", POLE * 30 + 5e6)
    save_array(root / "shapenet/bed/train/a.npy", Y_UP_POLE)
    save_array(root / "shapenet/plant/train/a.npy", POLE)
    (root / "scannet").mkdir()
    with h5py.File(root / "scannet/train_0.h5", "w") as file:
        file["data"] = [np.hstack([Y_UP_POLE, np.ones((50, 3))])] * 2
        file["label"] = np.reshape([9, 4], label_shape)
    for domain in "modelnet", "shapenet", "scannet":
        assert_upright_poles(
            clouds := load_benchmark_domain("glrv/dgcnn_pointda_m2s", tmp_path, domain)
        )
    assert [clouds.classes[label] for label in read_all_clouds(clouds)["labels"]] == [
        "table",
        "chair",
    ]


def test_sim2real_classes_follow_directory_order(tmp_path):
    for index in range(9):
        save_array(tmp_path / f"shapenet_9/0{index}/train/a.npy", Y_UP_POLE)
    assert_upright_poles(
        clouds := load_benchmark_domain("glrv/dgcnn_sim2real_s9", tmp_path, "shapenet_9")
    )
    assert [clouds.classes[label] for label in read_all_clouds(clouds)["labels"]][:3] == [
        "bag",
        "bed",
        "cabinet",
    ]


@pytest.mark.parametrize(
    ("up", "points"), [("y", Y_UP_POLE), ("x", POLE[:, [2, 1, 0]] * [1, 1, -1])]
)
def test_up_axis_is_applied_and_short_clouds_are_padded(up, points, tmp_path, capsys):
    save_array(tmp_path / "a.npy", np.vstack([points, np.full((4, 3), np.nan)]))
    scenario = Scenario(dict(type="ClassFolder"), 80, 80, target=str(tmp_path), target_up=up)
    assert_upright_poles(clouds := scenario.load_dataset("target"))
    assert read_all_clouds(clouds, 80)["points"].shape == (1, 80, 3)
    assert "without 4 rows" in capsys.readouterr().out


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(1, 50))
def test_fps_indices_are_independent_of_the_batch(sizes, count):
    clouds = [
        np.random.default_rng(size).integers(3, size=(size, 3)).astype("f4") for size in sizes
    ]
    for cloud, order in zip(clouds, compute_fps_indices(clouds, count), strict=True):
        assert (order == compute_fps_indices([cloud], count)[0]).all()
        assert len(set(order)) == min(count, len(cloud))


def test_positional_split_holds_out_two_of_every_ten_files(class_directories):
    _, val = split_train_val(load_dataset(class_directories[0]), "source", "by_position")
    names = [val.cache.entries[row].name for row in val.rows]
    assert names[:3] == [
        "chair/train/chair8.npy",
        "chair/train/chair9.npy",
        "shelf/train/shelf8.npy",
    ]


def test_cache_is_reused_until_files_change_and_is_outside_the_data_directory(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("PCDA_CACHE", str(tmp_path / "cache"))
    save_array(file := tmp_path / "data/a/1.npy", POLE)

    def is_cache_rebuilt():
        load_dataset(tmp_path / "data")
        return "Prepared" in capsys.readouterr().out

    assert is_cache_rebuilt() and not is_cache_rebuilt()
    before = file.stat()
    save_array(file, Y_UP_POLE)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert is_cache_rebuilt()
    assert read_all_clouds(load_dataset(tmp_path / "data"))["points"][0, :, 2].abs().max() < 0.1
    save_array(tmp_path / "data/a/2.npy", POLE)
    assert is_cache_rebuilt()
    (stored,) = (tmp_path / "cache").glob("*.h5")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert is_cache_rebuilt()
    monkeypatch.setattr(cache, "FORMAT_VERSION", 99)
    assert is_cache_rebuilt()
    assert sorted(path.name for path in (tmp_path / "data").rglob("*")) == ["1.npy", "2.npy", "a"]


def test_one_error_lists_all_invalid_files(class_directories, tmp_path, capsys):
    target = shutil.copytree(class_directories[1], tmp_path / "target")
    invalid_arrays = {"flat": np.ones((9, 2)), "none": np.ones((0, 3)), "same": np.ones((9, 3))}
    invalid_arrays |= {"nan": np.full((9, 3), np.nan), "pickle": np.array([{}]), "truncated": POLE}
    for name, array in invalid_arrays.items():
        save_array(target / f"chair/train/{name}.npy", array)
    os.truncate(target / "chair/train/truncated.npy", 500)
    source = shutil.copytree(class_directories[0], tmp_path / "source")
    (source / "table/empty.stl").touch()
    message = get_error_output(
        capsys, build_train_arguments("source_only/small_folder", (source, target), tmp_path)
    )
    assert "empty.stl: The file is empty" in message
    assert "6 of 48 clouds" in message and all(
        f"{name}.npy: " in message for name in invalid_arrays
    )


def test_target_classes_must_be_a_subset_of_source_classes(class_directories, tmp_path, capsys):
    target = tmp_path / "target"
    shutil.copytree(class_directories[1] / "table/train", target / "table/train")
    scenario = Scenario(dict(type="ClassFolder"), 32, 32, target=str(target))
    assert (
        read_all_clouds(scenario.load_dataset("target", ["chair", "shelf", "table"]), 32)["labels"]
        .eq(2)
        .all()
    )
    run_training("source_only/small_folder", (class_directories[0], target), tmp_path / "run")
    assert "target_train" in json.loads((tmp_path / "run/metrics.json").read_text())
    (target / "table").rename(target / "tables")
    command = build_train_arguments(
        "source_only/small_folder", (class_directories[0], target), tmp_path / "other"
    )
    assert "'tables', which the model is not trained on. Did you mean 'table'?" in get_error_output(
        capsys, command
    )
