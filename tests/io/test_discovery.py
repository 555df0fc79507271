"""Discovery of sample files, splits and class directories."""

import numpy as np
import pytest

from pcda.datasets import ClassFolder
from pcda.datasets.folders import has_only_splits
from pcda.io.discovery import find_cloud_files

POINTS = np.random.default_rng(0).normal(size=(20, 3))


def write_clouds(directory, names, array=POINTS):
    for name in names:
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        (np.save if path.suffix == ".npy" else np.savetxt)(path, array)
    return directory


def test_split_directory_aliases_are_recognized(tmp_path):
    splits = {"Training": "train", "testing": "test", "validation": "val", "test_set": "test"}
    write_clouds(tmp_path, [f"{name}/a.npy" for name in splits])
    actual = {e.name.partition("/")[0]: (e.split, e.label) for e in ClassFolder(tmp_path).entries()}
    assert actual == {name: (split, "") for name, split in splits.items()}
    assert has_only_splits(tmp_path)


def test_spellings_of_one_class_are_merged(tmp_path, capsys):
    write_clouds(
        tmp_path,
        ["Chair/a.npy", "chair /a.npy", "test/chair/a.npy", "test/chair/b.npy", "TV/a.npy"],
    )
    assert (
        sorted(entry.label for entry in ClassFolder(tmp_path).entries()) == ["TV"] + ["chair"] * 4
    )
    assert "as one class" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("clouds", "sidecars"),
    [
        (["a/coord.npy"], ["a/color.npy", "a/normal.npy", "a/segment20.npy"]),
        (["a.npy", "b_points.txt"], ["a.normals.npy", "b_colors.txt", "poses.txt"]),
        (["points/a.npy"], ["normals/a.npy"]),
        (["broken/a.npy", "normal/a.npy", "normal/bolt_normal.npy", "normal/pose3.npy"], []),
    ],
)
def test_sidecar_files_are_skipped(clouds, sidecars, tmp_path):
    assert find_cloud_files(write_clouds(tmp_path, clouds + sidecars)) == [
        tmp_path / name for name in clouds
    ]


def test_per_sample_directory_is_not_a_class(tmp_path):
    write_clouds(tmp_path, ["train/scene0/coord.npy", "train/lamp/scene1/coord.npy"])
    assert [entry.label for entry in ClassFolder(tmp_path).entries()] == ["lamp", ""]


@pytest.mark.parametrize("shape", [(4, 4), (3, 4), (3, 3), (1, 16)])
def test_camera_matrices_are_skipped_and_logged(shape, tmp_path, capsys):
    write_clouds(tmp_path, ["scan.txt"])
    write_clouds(tmp_path, ["0001.txt", "T.npy"], np.random.default_rng(0).normal(size=shape))
    assert find_cloud_files(tmp_path) == [tmp_path / "scan.txt"]
    assert "0001.txt, T.npy" in capsys.readouterr().out


def test_metadata_files_are_skipped_but_an_invalid_table_is_listed(tmp_path, capsys):
    (directory := tmp_path / "lampe à pied/Train").mkdir(parents=True)
    for name in ".DS_Store", "._a.xyz", "Thumbs.db", "a.mtl", "README.txt", "invalid.txt":
        (directory / name).write_text("words")
    np.savetxt(directory / "a b.XYZ", POINTS)
    (tmp_path / "catalogue.csv").write_text("name,width,depth,height\nlamp,1,2,3\n")
    entries = ClassFolder(tmp_path).entries()
    assert [entry.name.rpartition("/")[2] for entry in entries] == ["a b.XYZ", "invalid.txt"]
    assert (entries[0].label, entries[0].split) == ("lampe à pied", "train")
    assert "Skipping 3 file(s)" in capsys.readouterr().out
