"""Detection of a wrong unit or up axis, and of scenes, in every command that reads clouds."""

import re

import numpy as np
import pytest
import torch
from helpers import build_train_arguments, get_error_output
from scipy.spatial.transform import Rotation

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.errors import PcdaError
from pcda.inference.scene_detection import count_separate_objects
from pcda.models.size import compute_log_extents

# Full side lengths in meters
SIZES = {"car": (4.2, 1.8, 1.3), "pole": (0.5, 0.3, 7), "wall": (9, 0.5, 3)}
CONFIG = "source_only/small_folder"
SHORT_RUN = {
    "train_cfg.max_epochs": 1,
    "train_dataloader.steps_per_epoch": 1,
    "data.stored_points": 512,
}
UNITS = ["--source-unit", "m", "--target-unit", "m"]
FEET_PER_METER = 1 / 0.3048


def generate_objects(count, seed, sizes=SIZES):
    """Return upright ellipsoids with random yaw, which cycle through `sizes`."""
    rng, clouds = np.random.default_rng(seed), []
    for size in np.resize(list(sizes.values()), (count, 3)):
        points = rng.normal(size=(200, 3))
        points *= size * rng.uniform(0.4, 0.6, 3) / np.linalg.norm(points, axis=1, keepdims=True)
        clouds.append(Rotation.from_euler("z", rng.uniform(0, 360), degrees=True).apply(points))
    return clouds


def generate_scene(seed, with_ground=False):
    rng = np.random.default_rng(seed)
    objects = [
        points - [0, 0, points[:, 2].min()] + [15 * (index % 4), 15 * (index // 4), 0]
        for index, points in enumerate(generate_objects(10, seed))
    ]
    ground = [rng.uniform([-5, -5, 0], [50, 35, 0.05], (2000, 3))] if with_ground else []
    return np.vstack(objects + ground)


def convert_to_y_up(points):
    return points[:, [0, 2, 1]] * [1, 1, -1]


def write_clouds(directory, clouds):
    for index, points in enumerate(clouds):
        class_directory = directory / list(SIZES)[index % 3]
        class_directory.mkdir(parents=True, exist_ok=True)
        np.save(class_directory / f"{index}.npy", points)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, scans = tmp_path_factory.mktemp("input_checks"), generate_objects(36, seed=2)
    write_clouds(root / "cad", generate_objects(45, seed=0))
    write_clouds(root / "scans", generate_objects(36, seed=1))
    write_clouds(root / "feet", [points * FEET_PER_METER for points in scans])
    write_clouds(root / "y_up", map(convert_to_y_up, scans))
    write_clouds(root / "scenes", map(generate_scene, range(3)))
    assert main(build_command("train", root, "scans", root / "run") + UNITS) == 0
    return root


@pytest.fixture(scope="module")
def inferencer(root):
    return Inferencer(root / "run/best.pth")


def build_command(name, root, target, output):
    checkpoint, target = root / "run/best.pth", root / target
    if name == "train":
        return build_train_arguments(CONFIG, (root / "cad", target), output, options=SHORT_RUN)
    arguments = {
        "predict": [checkpoint, target, "--out", output / "out.csv"],
        "label": [checkpoint, target, "--out", output / "out.csv", "--count", 2],
        "test": [root / "run/config.py", checkpoint, "--target", target, "--work-dir", output],
        "inspect": ["--source", root / "cad", "--target", target, "--out", output / "out.png"],
    }[name]
    return [name, *map(str, arguments)]


@pytest.mark.parametrize(
    ("name", "target", "suggestion", "confirmation"),
    [
        ("predict", "feet", "--unit ft", "--unit m"),
        ("predict", "y_up", "--up -?y", "--up z"),
        ("predict", "scenes", "--scenes.*pcda extract", "--single-objects --up z --unit m"),
        ("label", "feet", "--unit ft", "--unit m"),
        ("test", "feet", "--target-unit ft", "--target-unit m"),
        ("test", "y_up", "--target-up -?y", "--target-up z"),
        ("train", "y_up", "--target-up -?y", "--target-up z"),
        ("train", "scenes", "--scenes.*pcda extract", "--single-objects"),
        ("inspect", "y_up", "--target-up -?y", "--target-up z"),
    ],
)
def test_command_stops_and_names_the_flag_until_it_is_stated(
    root, tmp_path, capsys, name, target, suggestion, confirmation
):
    command = build_command(name, root, target, tmp_path)
    assert re.search(suggestion, get_error_output(capsys, command))
    assert not (tmp_path / "out.csv").exists() and not (tmp_path / "best.pth").exists()
    assert main(command + confirmation.split()) == 0


def test_training_warns_about_a_stated_unit_and_stops_on_an_inherited_one(root, tmp_path, capsys):
    command = build_command("train", root, "feet", tmp_path)
    warm_start_flags = ["--from", str(root / "run/best.pth")]
    assert "--target-unit ft" in get_error_output(capsys, command + warm_start_flags)
    assert main(command + warm_start_flags + ["--target-unit", "m"]) == 0
    assert "far better in ft" in "".join(capsys.readouterr())


@pytest.mark.parametrize("count", [1, 8, 40])
@pytest.mark.parametrize(
    "sizes",
    [SIZES, {"pole": SIZES["pole"]}, {"person": (0.5, 0.4, 1.7)}, {"dome": (25, 25, 20)}],
    ids=["all classes", "one class", "small unknown", "large unknown"],
)
def test_valid_call_is_not_stopped(inferencer, sizes, count):
    assert len(inferencer(generate_objects(count, 3, sizes))) == count


def test_single_cloud_in_millimeters_is_stopped(inferencer):
    with pytest.raises(PcdaError, match="--unit mm"):
        inferencer(generate_objects(1, 3)[0] * 1000)


def test_generator_is_checked_before_its_first_result(inferencer):
    clouds = (points * FEET_PER_METER for points in generate_objects(40, 3))
    with pytest.raises(PcdaError, match="--unit ft"):
        next(inferencer.each(clouds))
    assert len(list(inferencer.each(clouds, check=False))) == 8


@pytest.mark.parametrize("with_ground", [False, True])
def test_scene_among_objects_is_reported_individually(inferencer, with_ground):
    results = list(inferencer.each([*generate_objects(4, 3), generate_scene(0, with_ground)]))
    assert [isinstance(result, PcdaError) for result in results] == [False] * 4 + [True]
    assert re.match(r"Input 4: .* scene .*--scenes", str(results[-1]))


def test_dense_oversized_cloud_is_a_scene(root):
    floor = np.random.default_rng(0).uniform(0, [200, 200, 1], (50_000, 3))
    with pytest.raises(PcdaError, match="appears to be a scene"):
        Inferencer(root / "run/best.pth", unit="m")(floor)


def test_object_with_separate_components_is_one_object():
    rng = np.random.default_rng(0)
    corners = [(x, y, -0.3) for x in (-0.6, 0, 0.6) for y in (-0.3, 0.3)]
    legs = [rng.uniform(0, [0.03, 0.03, 0.3], (60, 3)) + corner for corner in corners]
    top = rng.uniform([-0.7, -0.4, 0.2], [0.7, 0.4, 0.22], (500, 3))
    assert count_separate_objects(np.vstack([*legs, top]), is_upright=True) == 1


def test_earlier_checkpoint_is_checked_by_the_extents_in_its_ood_detector(root, tmp_path):
    saved = torch.load(root / "run/best.pth", weights_only=True)
    del saved["meta"]["input_reference"]
    torch.save(saved, tmp_path / "no_reference.pth")
    extents = compute_log_extents(torch.tensor(np.array(generate_objects(90, 4))), torch.ones(1))
    known = torch.cat([torch.zeros(90, 16), 2.5 * extents], 1).half()
    state = {"centre": torch.zeros(16), "known": known, "limit": torch.ones(())}
    torch.save({**saved, "calibration": {"novelty": state}}, tmp_path / "detector.pth")
    clouds, inferencer = generate_objects(30, 5), Inferencer(tmp_path / "detector.pth")
    in_feet = [points * FEET_PER_METER for points in clouds]
    assert len(inferencer(clouds)) == len(Inferencer(tmp_path / "no_reference.pth")(in_feet)) == 30
    with pytest.raises(PcdaError, match="--unit ft"):
        inferencer(in_feet)
    with pytest.raises(PcdaError, match=r"--up -?y"):
        inferencer(list(map(convert_to_y_up, clouds)))


def test_sparse_fragments_of_one_object_are_not_a_scene(inferencer):
    rng = np.random.default_rng(0)
    fragments = [
        rng.uniform(0, 0.3, (100, 3)) + np.array([x, y, 0]) for x in (0, 1, 2) for y in (0, 1, 2)
    ]
    points = np.vstack(fragments)
    assert count_separate_objects((points - points.mean(0)) / 1.6, is_upright=True) == 9
    assert inferencer(points)[0].label
