"""`pcda label`: scan selection, the label table and the console output."""

import csv
import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import CLASSES, get_error_output, run_training
from hypothesis import given
from hypothesis import strategies as st

from pcda.annotation import workflow
from pcda.annotation.candidates import Scan, select_scans
from pcda.annotation.selection import select_representatives
from pcda.apis import label
from pcda.cli import main
from pcda.io.label_table import read_labels

TABLE_PATH, PAGE_PATH = Path("labels.csv"), Path("labels.html")


@pytest.fixture
def checkpoint(glrv_run, class_directories, tmp_path, monkeypatch):
    """Return a checkpoint path, with 21 training and 21 test scans in the working directory."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(class_directories[1], "scans")
    return glrv_run / "best.pth"


def read_rows(table=TABLE_PATH):
    return list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))


def read_page_data():
    return json.loads(re.search(r'application/json">(.*?)</script>', PAGE_PATH.read_text())[1])


def test_selection_orders_clusters_by_size_and_skips_covered_clusters():
    clusters = np.repeat(np.arange(6), [300, 200, 100, 50, 5, 5])
    noise = np.random.default_rng(0).normal(0, 0.001, (len(clusters), 6))
    features = (np.eye(6)[clusters] + noise).astype(np.float32)
    is_selected = np.zeros(len(clusters), bool)
    probabilities = features.round().clip(0)
    selected = clusters[select_representatives(features, probabilities, is_selected, 6, 0)]
    assert selected[:4].tolist() == [0, 1, 2, 3] and set(selected[4:]) == {4, 5}
    is_selected[np.searchsorted(clusters, [0, 1, 2])] = True
    assert set(clusters[select_representatives(features, probabilities, is_selected, 3, 0)]) == {
        3,
        4,
        5,
    }


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1), st.integers(0, 9))
def test_selection_returns_distinct_unselected_indices_for_duplicate_features(scans, count):
    feature_indices, is_selected = map(np.array, zip(*scans, strict=True))
    features = np.eye(3, 2, dtype=np.float32)[feature_indices]
    indices = select_representatives(features, features, is_selected, count, 0)
    assert len(set(indices)) == len(indices) == min(count, (~is_selected).sum())
    assert not is_selected[indices].any()


def test_validation_scans_are_sampled_uniformly():
    features = np.array([[1, 0], [1, 0.1], [1, -0.1], [-1, 0]], np.float32)
    scans = [
        Scan(Path(str(index)), row, abs(row), f"v1-{64 * index:032x}")
        for index, row in enumerate(features)
    ]
    counts = Counter(select_scans(scans, [], 2, 1, seed)[1][0].file for seed in range(400))
    assert len(counts) == 4 and all(75 < count < 125 for count in counts.values())


def test_label_writes_table_and_page_and_prints_training_command(
    checkpoint, class_directories, capsys
):
    out = Path("my labels/it's.csv")
    command = ["label", checkpoint, "scans", "--count", 4, "--check", 2, "--out", out, "--up", "y"]
    assert main(list(map(str, command))) == 0
    assert (
        out.read_text().startswith("file,label,use,content_hash\n")
        and out.with_suffix(".html").exists()
    )
    assert [(r["label"], r["use"]) for r in read_rows(out)] == [("", "train")] * 4 + [
        ("", "check")
    ] * 2
    assert all((out.parent / row["file"]).is_file() for row in read_rows(out))
    arguments = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert arguments[:3] == ["pcda", "train", str(checkpoint.with_name("config.py"))]
    options = dict(zip(arguments[3::2], arguments[4::2], strict=True))
    assert not Path(options.pop("--work-dir")).exists()
    assert options == {
        "--source": str(class_directories[0]),
        "--target": "scans",
        "--target-up": "y",
        "--labels": str(out),
        "--from": str(checkpoint),
    }


@pytest.mark.slow
def test_training_command_omits_config_after_default_config_run(
    checkpoint, class_directories, capsys
):
    overrides = [
        "train_dataloader.steps_per_epoch=1",
        "train_dataloader.batch_size=2",
        "report=False",
    ]
    path_arguments = [
        "--source",
        str(class_directories[0]),
        "--target",
        "scans",
        "--work-dir",
        "run",
    ]
    assert main(["train", *path_arguments, "--epochs", "1", "--cfg-options", *overrides]) == 0
    label("run/best.pth", "scans/chair", 1)
    assert capsys.readouterr().out.endswith(
        f"pcda train --source {class_directories[0]} --target scans --labels labels.csv "
        "--from run/best.pth --work-dir run2\n"
    )


def test_selection_excludes_test_scans_duplicates_and_unreadable_files(checkpoint, capsys):
    shutil.copy("scans/chair/train/chair0.npy", "scans/table/train/copy.npy")
    Path("scans/link.npy").symlink_to("chair/test/chair0.npy")
    Path("scans/bad.ply").write_text("no")
    files = label(checkpoint, "scans", count=10, check=4) + label(
        checkpoint, ["scans", "scans/chair"], 99
    )
    assert len(files) == len({file.read_bytes() for file in files}) == 21
    assert all("train" in file.parts for file in files)
    output = capsys.readouterr()
    assert "bad.ply" in output.err and "Only 7 distinct" in output.out
    assert "No training scans" in get_error_output(
        capsys, ["label", checkpoint, "scans/chair/test"]
    )


def test_selection_and_order_are_independent_of_file_names(checkpoint):
    Path("flat").mkdir()
    for index, file in enumerate(sorted(Path("scans").glob("*/train/*"), reverse=True)):
        shutil.copy(file, f"flat/{index}.npy")
    first, second = (label(checkpoint, name, 5, 3, f"{name}.csv") for name in ("scans", "flat"))
    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in second]
    assert label(checkpoint, "scans", 5, 3, "other.csv", seed=1) != first


def test_second_call_preserves_user_rows_labels_and_columns(checkpoint, capsys):
    files = label(checkpoint, "scans", 3)
    lines = ["Note\tFILE\tlabel", f"é, sure\t{files[1]}\tChair", f"\t{files[0]}\t", "x\tgone.ply\t"]
    TABLE_PATH.write_text("\r\n".join(lines), "utf-16")
    Path("labels (1).csv").touch()
    old_content = TABLE_PATH.read_bytes()
    added = label(checkpoint, "scans", 2, 1)
    assert not set(added) & set(files[:2])
    assert [list(row.values())[:-1] for row in read_rows()[:4]] == [
        [str(files[1]), "Chair", "", "é, sure"],
        [str(files[0]), "", "", ""],
        ["gone.ply", "", "", "x"],
        [str(added[0]), "", "train", ""],
    ]
    assert Path("labels.1.csv").read_bytes() == old_content
    assert [scan["label"] for scan in read_page_data()["scans"]] == ["chair", "", "", "", ""]
    output = capsys.readouterr()
    assert "row 4" in output.err and "browser still has" in output.out and "(1).csv" in output.out
    assert label(checkpoint, "scans", 0) == [] and not Path("labels.2.csv").exists()


def test_copy_in_another_format_and_row_order_is_not_selected(checkpoint):
    for file in Path("scans/chair/train").glob("*.npy"):
        np.savetxt(file.with_suffix(".xyz"), np.load(file)[::-1], "%.4f")
    files = label(checkpoint, "scans/chair", 2, 2) + label(checkpoint, "scans/chair", 9, 1)
    assert sorted(file.stem for file in files) == [f"chair{index}" for index in range(7)]


def test_changed_scan_invalidates_its_label_until_the_hash_is_emptied(checkpoint, capsys):
    labeled, unlabeled = label(checkpoint, "scans", 2)
    old_rows = read_rows()
    TABLE_PATH.write_text(TABLE_PATH.read_text().replace(",,train", ",chair,train", 1))
    np.save(labeled, np.load(labeled)[::-1].astype(np.float64))
    np.save(unlabeled, np.random.default_rng(0).random((60, 3)))
    label(checkpoint, "scans", 0)
    assert read_rows()[1]["content_hash"] != old_rows[1]["content_hash"]
    np.save(labeled, np.random.default_rng(1).random((60, 3)))
    assert "Row 2: The scan in" in get_error_output(capsys, ["label", checkpoint, "scans"])
    TABLE_PATH.write_text(TABLE_PATH.read_text().replace(read_rows()[0]["content_hash"], ""))
    label(checkpoint, "scans", 0)
    assert read_rows()[0]["label"] == "chair" and read_rows()[0]["content_hash"]


def test_label_table_in_scan_directory_is_not_a_candidate(checkpoint, capsys):
    for _ in range(3):
        label(checkpoint, "scans/chair/train", 1, out="scans/chair/train/todo.csv")
    assert "Skipping" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (TABLE_PATH, "x,y\n1,2\n", "not a label table"),
        (TABLE_PATH, "file,label,confidence,p(chair)\n", "is a prediction table"),
        (TABLE_PATH, "file,label\nscans/chair/train/chair0.npy,chiar\n", "Did you mean 'chair'"),
        (PAGE_PATH, "<p>Mine", "not written by pcda label"),
    ],
)
def test_invalid_existing_output_is_rejected_and_unchanged(
    checkpoint, capsys, file, content, message
):
    file.write_text(content)
    assert message in get_error_output(capsys, ["label", checkpoint, "scans"])
    assert file.read_text() == content and list(Path().glob("labels*")) == [file]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--count", -1], "must be non-negative"),
        (["--seed", -1], "must be non-negative"),
        (["--count", 0], "nothing to label"),
        (["--out", "labels.xlsx"], "must end in .csv"),
        (["--out", "scans"], "is a directory"),
        (["nowhere"], "nowhere is not a directory"),
    ],
)
def test_invalid_options_are_rejected(checkpoint, capsys, options, message):
    assert message in get_error_output(capsys, ["label", checkpoint, "scans", *options])


def test_locked_or_concurrently_modified_table_is_not_overwritten(checkpoint, capsys, monkeypatch):
    with FileLock(".labels.csv.lock"):
        assert "Another command" in get_error_output(capsys, ["label", checkpoint, "scans"])
    saved = "file,label\nscans/chair/train/chair0.npy,chair\n"

    def save_and_select(*args):
        TABLE_PATH.write_text(saved)
        return select_scans(*args)

    monkeypatch.setattr(workflow, "select_scans", save_and_select)
    assert "modified during inference" in get_error_output(capsys, ["label", checkpoint, "scans"])
    assert TABLE_PATH.read_text() == saved


def test_class_examples_come_from_source_or_training_labels_only(
    checkpoint, class_directories, capsys
):
    files = label(checkpoint, "scans", 2, 1)
    assert [entry["example"]["origin"] for entry in read_page_data()["classes"]] == ["source"] * 3
    assert [len(scan["predictions"]) for scan in read_page_data()["scans"]] == [3, 3, 0]
    TABLE_PATH.write_text(f"file,label,use\n{files[0]},shelf,\n{files[2]},table,check\n")
    shutil.copytree(
        class_directories[0], "cad"
    )  # A matching directory name does not identify the source.
    label(shutil.copy(checkpoint, "."), "scans", 0)
    origins = {
        c["name"]: c["example"] and c["example"]["origin"] for c in read_page_data()["classes"]
    }
    assert origins.pop("shelf") == "table" and set(origins.values()) == {None}
    assert "--source SOURCE" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        ("mm", "1.20 x 0.60 m across, 0.75 m high"),
        (None, "1200 x 600 across, 750 high, in the file's units"),
    ],
)
def test_page_reports_extents_after_up_axis_conversion(checkpoint, unit, size):
    Path("box").mkdir()
    np.save("box/a.npy", np.random.default_rng(0).integers(0, 11, (3000, 3)) * [120.0, 75, 60] + 1)
    label(checkpoint, "box", up="y", unit=unit)
    assert read_page_data()["scans"][0]["size"].replace("\N{MULTIPLICATION SIGN}", "x") == size


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        (None, "1.22 x 0.61 m across, 0.76 m high"),
        ("mm", "1.22 x 0.61 m across, 0.76 m high"),
        ("ft", "4.00 x 2.00 ft across, 2.50 ft high"),
    ],
)
def test_page_reports_extents_in_the_unit_that_the_file_declares(checkpoint, unit, size):
    Path("box").mkdir()
    points = np.random.default_rng(0).integers(0, 11, (3000, 3)) * [4.8, 3, 2.4] + 1
    np.savetxt("box/a.csv", points, delimiter=",", header="x [in],y [in],z [in]", comments="")
    label(checkpoint, "box", up="y", unit=unit)
    assert read_page_data()["scans"][0]["size"].replace("\N{MULTIPLICATION SIGN}", "x") == size


def test_segmentation_lists_scans_and_writes_no_page(part_directories, tmp_path, capsys):
    run_training("source_only/small_parts", part_directories, tmp_path / "run")
    out = tmp_path / "labels.csv"
    files = label(tmp_path / "run/best.pth", part_directories[1], 2, out=out)
    output = capsys.readouterr().out
    assert all(file.parent.name == "train" and str(file) in output for file in files)
    assert "(1, 2, 10)" in output and not out.with_suffix(".html").exists()
    out.write_text(out.read_text().replace(",,", ",done,", 1))
    assert [row.path for row in read_labels(out, CLASSES, parts=True)] == files[:1]
