"""Protection of existing output files, and pruning of the cache."""

import os
import shutil
import time
import weakref

import numpy as np
import pytest
from helpers import build_train_arguments, get_error_output, interrupt_in_epoch, run_training

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.datasets import Scenario
from pcda.inference import inferencer, inputs
from pcda.utils.outputs import open_output_path

SOURCE_ONLY_CONFIG = "source_only/small_folder"


def run_command(*command):
    return main(list(map(str, command)))


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".log")
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", ["a.csv", "a.onnx", "a.png", "b.png", "figure.png", "results.md"])
def test_unrelated_file_is_not_replaced_without_overwrite(
    name, glrv_run, class_directories, tmp_path, capsys
):
    out, best = tmp_path / name, glrv_run / "best.pth"
    command = {
        "a.csv": ["predict", best, class_directories[1], "--out", out],
        "a.onnx": ["export", best, "--out", out],
        "a.png": ["show", class_directories[0] / "chair/train/chair0.npy", "--out", out],
        "b.png": ["inspect", "--source", class_directories[0], "--out", out],
        "figure.png": ["draw", glrv_run / "config.py", best, "--count", 1, "--out", out],
        "results.md": [
            "sweep",
            "small_folder",
            "--pair",
            *class_directories,
            "--work-dir",
            tmp_path,
        ],
    }[name]
    out.write_text("user data")
    assert "--overwrite" in get_error_output(capsys, command) and read_files(tmp_path) == {
        name: b"user data"
    }
    if name != "results.md":
        assert run_command(*command, "--overwrite") == 0 and out.read_bytes() != b"user data"
        assert run_command(*command) == 0 and list(read_files(tmp_path)) == [
            name
        ]  # identical content


def test_predict_backs_up_its_output_and_rejects_added_columns(
    glrv_run, class_directories, tmp_path, capsys
):
    out = tmp_path / "out.csv"
    command = ["predict", glrv_run / "best.pth", "--out", out]
    assert run_command(*command, class_directories[1] / "chair") == 0
    first = out.read_text()
    assert run_command(*command, class_directories[1] / "table") == 0
    assert (tmp_path / "out.1.csv").read_text() == first != out.read_text()
    out.write_text(edited := first.replace("\n", ",checked\n"), encoding="utf-8-sig")
    assert "user-added columns: checked" in get_error_output(
        capsys, [*command, class_directories[1]]
    )
    assert out.read_text(encoding="utf-8-sig") == edited


def test_locked_output_rejects_a_second_writer(glrv_run, class_directories, tmp_path, capsys):
    with open_output_path(out := tmp_path / "out.csv", b"") as partial:
        partial.write_text("first writer's rows")
        command = ["predict", glrv_run / "best.pth", class_directories[1], "--out", out]
        assert "Another command is writing" in get_error_output(capsys, command)
    assert read_files(tmp_path) == {"out.csv": b"first writer's rows"}


def test_overwrite_keeps_the_previous_run_until_a_checkpoint_is_saved(
    glrv_run, class_directories, tmp_path, capsys, monkeypatch
):
    directory = shutil.copytree(glrv_run, tmp_path / "run")
    assert run_command("test", directory / "config.py", directory / "best.pth") == 0
    for name in "best.onnx", "notes.txt":
        (directory / name).write_text("previous")
    before, command = (
        read_files(directory),
        build_train_arguments(SOURCE_ONLY_CONFIG, class_directories, directory, "--overwrite"),
    )
    diverging = [*command, "--cfg-options", "optim_wrapper.optimizer.lr=1e30"]
    assert (
        "diverged" in get_error_output(capsys, diverging)
        and before.items() <= read_files(directory).items()
    )
    interrupt_in_epoch(monkeypatch, 2)
    assert main(command) == 130
    assert set(before) - set(read_files(directory)) == {
        "metrics.json",
        "best.onnx",
        "test/metrics.json",
    }
    assert "ScalePrediction" not in (directory / "config.py").read_text()


def test_orphaned_and_expired_caches_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("PCDA_CACHE", str(cache := tmp_path / "cache"))

    def build_cache(name):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", np.random.rand(20, 3))
        before = set(cache.glob("*.h5"))
        Scenario(dict(type="ClassFolder"), 8, 8, source=str(tmp_path / name)).load_dataset("source")
        return (set(cache.glob("*.h5")) - before).pop()

    used, expired, _ = build_cache("used"), build_cache("expired"), build_cache("deleted")
    (user_file := cache / "user.h5").touch()
    shutil.rmtree(tmp_path / "deleted")
    os.utime(expired, (time.time() - 31 * 24 * 3600,) * 2)
    assert {used, user_file, build_cache("new")} == set(cache.glob("*.h5"))


def test_segmentation_keeps_one_large_cloud_in_memory_at_a_time(
    part_directories, tmp_path, monkeypatch
):
    run_training("source_only/small_parts", part_directories, tmp_path, "--epochs", 1)
    monkeypatch.setattr(inferencer, "MAX_RETAINED_POINTS", 1000)
    results, parse_calls = (
        Inferencer(tmp_path / "best.pth").each(iter(np.random.rand(6, 2000, 3))),
        [],
    )
    parse_array = inputs.parse_array
    monkeypatch.setattr(
        inputs, "parse_array", lambda *args: parse_calls.append(0) or parse_array(*args)
    )
    for number in range(1, 7):
        points = weakref.ref(next(results).points)
        assert len(parse_calls) == number
    assert next(results, None) is None and points() is None
