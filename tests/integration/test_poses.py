"""Geometric pseudo labels and `--models`, on crops whose classes and poses are known."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
import trimesh
from depth_frames import CAMERA, SHAPE, build_resting_pose, parse_pose, render_frame
from helpers import TINY_OPTIONS, get_error_output
from registration_scenes import compute_pose_error, create_bolt, create_bracket, render_crop
from scipy.spatial.transform import Rotation

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.inference.scenes import SceneInferencer
from pcda.instances import SceneResult
from pcda.io.readers import Shape
from pcda.io.scenes import Scene

MESHES = {"bracket": create_bracket(), "m10": create_bolt(10), "m8": create_bolt(8)}
UNKNOWN_MESH = trimesh.creation.icosphere(1, 25)
UNITS = ["--source-unit", "mm", "--target-unit", "m"]


def train_catalog(directory, name, *flags, target="crops"):
    options = TINY_OPTIONS | {"train_dataloader.degrade.simulations": 64, "train_cfg.max_epochs": 2}
    paths = ["--source", directory / "cad", "--target", directory / target]
    command = ["train", *paths, "--target-up", "any", "--work-dir", directory / name, *flags]
    command += ["--cfg-options", *(f"{key}={value}" for key, value in options.items())]
    assert main(list(map(str, command))) == 0
    return torch.load(directory / name / "last.pth")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("poses")
    for name in "cad", "crops", "unknown":
        (directory / name).mkdir()
    for name, mesh in MESHES.items():
        mesh.export(directory / "cad" / f"{name}.stl")
        for seed in range(4):
            np.save(directory / f"crops/{name}_{seed}.npy", render_crop(mesh, seed, 0.0002, 64)[0])
    for seed in range(3):
        for name in "crops", "unknown":
            np.save(directory / name / f"ball_{seed}.npy", render_crop(UNKNOWN_MESH, seed)[0])
    train_catalog(directory, "run", *UNITS)
    return directory


def test_fits_label_known_and_unknown_crops_and_survive_resuming(directory, capsys):
    checkpoint = torch.load(directory / "run/last.pth")
    (labels,) = checkpoint["pseudo_labels"]
    assert (labels == OOD_LABEL).sum() == 3
    assert all(3 <= (labels == index).sum() <= 4 for index in range(3))
    assert main(["train", str(directory / "run/config.py"), "--resume"]) == 0
    assert "CAD models fit" not in capsys.readouterr().out
    assert torch.load(directory / "run/best.pth")["registration"] == checkpoint["registration"]


def test_no_pseudo_labels_without_units_and_models_are_refused(directory, capsys):
    assert (train_catalog(directory, "no_units")["pseudo_labels"][0] == UNLABELLED).all()
    command = ["predict", directory / "no_units/best.pth", directory / "crops"]
    error = get_error_output(capsys, [*command, "--models", directory / "cad"])
    assert "--models needs length units" in error


def test_no_pseudo_labels_if_the_models_do_not_describe_the_target(directory):
    checkpoint = train_catalog(directory, "mismatch", *UNITS, target="unknown")
    assert (checkpoint["pseudo_labels"][0] == UNLABELLED).all()


def test_table_ends_with_pose_columns(directory, tmp_path):
    crops = [directory / "crops/bracket_0.npy", directory / "crops/ball_0.npy"]
    command = ["predict", directory / "run/best.pth", *crops, "--out", tmp_path / "out.csv"]
    for _ in range(2):  # The pose columns do not count as user-added.
        assert main(list(map(str, [*command, "--models", directory / "cad"]))) == 0
    with (tmp_path / "out.csv").open() as file:
        known, unknown = csv.DictReader(file)
    assert list(known)[-8:] == ["qx", "qy", "qz", "qw", "tx", "ty", "tz", "fitness"]
    assert (known["label"], unknown["label"], unknown["qw"]) == ("bracket", "unknown", "")
    values, pose = np.array(list(known.values())[-8:], float), np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(values[:4]).as_matrix(), values[4:7]
    expected_pose = render_crop(MESHES["bracket"], 0)[1]
    assert compute_pose_error(MESHES["bracket"], pose, expected_pose) < 0.0015


def test_added_file_is_recognized_and_removed_file_is_never_predicted(directory, tmp_path):
    shutil.copy(directory / "cad/m8.stl", tmp_path)
    UNKNOWN_MESH.export(tmp_path / "ball.stl")
    inferencer = Inferencer(directory / "run/best.pth", models=tmp_path)
    results = inferencer([directory / f"crops/{name}_1.npy" for name in ("ball", "m8", "bracket")])
    assert [result.label for result in results] == ["ball", "m8", "unknown"]


def test_scene_pose_is_in_the_frame_and_unit_of_the_scene(directory):
    points, expected_pose = render_crop(MESHES["bracket"], 0, 0.0002, 64)
    scene = Scene.from_shape(Shape(points * 1000, {}), "mm")
    extracted = SceneResult.from_instances(scene, np.ones(len(points), np.int32), np.eye(3)[2])
    inferencer = Inferencer(directory / "run/best.pth", models=directory / "cad")
    (item,) = SceneInferencer(inferencer).classify_objects(extracted)
    translation = [item.columns[name] for name in ("tx", "ty", "tz")]
    np.testing.assert_allclose(translation, 1000 * expected_pose[:3, 3], atol=3)


def test_models_are_found_in_an_unsegmented_depth_frame(directory, tmp_path):
    mesh = MESHES["bracket"]
    poses = [build_resting_pose(mesh, 0, y, (0, 0)) for y in (-0.016, 0.016)]
    scene, expected = render_frame([(mesh, pose) for pose in poses])
    np.save(tmp_path / "frame.npy", scene.points[:, 2].reshape(SHAPE))
    intrinsics = {name: getattr(CAMERA, name) for name in ("fx", "fy", "cx", "cy")}
    (tmp_path / "camera.json").write_text(json.dumps(intrinsics))
    command = ["predict", directory / "run/best.pth", tmp_path / "frame.npy", "--scenes"]
    command += ["--camera", tmp_path / "camera.json", "--models", directory / "cad"]
    assert main([*map(str, command), "--out", str(tmp_path / "objects.csv")]) == 0
    rows = list(csv.DictReader((tmp_path / "objects.csv").read_text().splitlines()))
    cloud = trimesh.load(tmp_path / "objects/frame.npy.instances.ply", process=False)
    instances = np.ravel(cloud.metadata["_ply_raw"]["vertex"]["data"]["instance"])
    assert [row["label"] for row in rows] == ["bracket", "bracket"]
    for row in rows:
        number = np.bincount(expected[instances == int(row["instance"])]).argmax()
        assert compute_pose_error(mesh, parse_pose(row), poses[number - 1]) < 0.002


def test_show_draws_the_best_model_or_names_the_unit_flags(directory, tmp_path, capsys):
    command = ["show", directory / "crops/m8_0.npy", "--models", directory / "cad"]
    command += ["--out", tmp_path / "pose.png"]
    assert main([*map(str, command), "--model-unit", "mm"]) == 0
    assert "The best fit is m8" in capsys.readouterr().out and (tmp_path / "pose.png").exists()
    assert "--model-unit" in get_error_output(capsys, command)
