"""Detection of CAD models in whole depth frames."""

import numpy as np
import pytest
import trimesh
from depth_frames import CAMERA, SHAPE, TABLE_POSE, build_resting_pose, parse_pose, render_frame
from registration_scenes import compute_pose_error, create_bolt, create_box, create_bracket

from pcda.errors import PcdaError
from pcda.inference.model_detection import ModelDetector
from pcda.io.cameras import Camera
from pcda.io.scenes import Scene
from pcda.registration import ModelCatalog

MESHES = {"bracket": create_bracket(), "bolt": create_bolt(14)}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cad")
    for label, mesh in MESHES.items():
        mesh.export(directory / f"{label}.stl")
    return directory


@pytest.fixture(scope="module")
def detector(model_directory):
    return ModelDetector(ModelCatalog(model_directory, "mm", "mm"))  # The scenes are in meters.


@pytest.mark.parametrize("distortion", [(), (0.4, 0.0, 0.0, 0.0)])
def test_each_copy_gets_one_object_with_its_pose_and_points(detector, distortion):
    bracket, sphere = MESHES["bracket"], trimesh.creation.icosphere(1, 22)
    placements = [(-0.06, 0.016, (0, 0)), (-0.055, -0.016, (0, 180)), (0.02, 0.04, (90, 60))]
    poses = [build_resting_pose(bracket, *placement) for placement in placements]
    others = [
        (MESHES["bolt"], build_resting_pose(MESHES["bolt"], 0.04, -0.05, (90, 70))),
        (sphere, build_resting_pose(sphere, 0.09, 0.03, (0, 0))),
    ]
    camera = Camera(300.0, 300.0, 80.0, 60.0, distortion=distortion)
    scene, expected = render_frame([*((bracket, pose) for pose in poses), *others], camera)
    result = detector(scene)

    numbers = [np.bincount(expected[item.indices]).argmax() for item in result.objects]
    assert sorted(numbers) == [1, 2, 3, 4]
    for item, number in zip(result.objects, numbers, strict=True):
        assert item.label == ("bolt" if number == 4 else "bracket")
        is_predicted, is_expected = result.instances == item.instance, expected == number
        assert (is_predicted & is_expected).sum() > 0.75 * (is_predicted | is_expected).sum()
        if item.label == "bracket":
            assert compute_pose_error(bracket, parse_pose(item.columns), poses[number - 1]) < 0.002
    assert (result.instances[expected == 0] == -1).mean() > 0.85
    assert result.up @ TABLE_POSE[:3, 2] > 0.999


def test_more_copies_than_one_batch_verifies_are_all_found(detector):
    bolt = MESHES["bolt"]
    positions = [(x, y) for x in (-0.085, 0, 0.085) for y in (-0.06, -0.02, 0.02, 0.06)]
    poses = [build_resting_pose(bolt, x, y, (90, 90)) for x, y in positions]
    scene, expected = render_frame([(bolt, pose) for pose in poses])
    objects = detector(scene).objects
    numbers = [np.bincount(expected[item.indices]).argmax() for item in objects]
    assert sorted(numbers) == list(range(1, 13)) and {item.label for item in objects} == {"bolt"}


def test_larger_shapes_that_contain_a_model_surface_are_not_detected(detector):
    meshes = [create_box((90, 60, 45)), trimesh.creation.cylinder(7, 170, sections=16)]
    poses = (
        build_resting_pose(meshes[0], -0.04, 0.04, (0, 20)),
        build_resting_pose(meshes[1], 0, -0.05, (90, 90)),
    )
    assert detector(render_frame(list(zip(meshes, poses, strict=True)))[0]).objects == []


@pytest.mark.parametrize("pixel_count", [1, 6 * SHAPE[1], SHAPE[0] * SHAPE[1]])
def test_frame_without_objects_gives_no_detection(detector, pixel_count):
    depth = np.zeros(SHAPE, np.uint16)
    depth.flat[:pixel_count] = 500
    result = detector(Scene.from_depth(depth, CAMERA))
    assert result.objects == []
    assert np.array_equal(result.instances == -2, depth.ravel() == 0)


def test_invalid_arguments_raise(detector):
    with pytest.raises(PcdaError, match="must be a depth image"):
        detector(Scene(np.ones((10, 3))))
    with pytest.raises(PcdaError, match=r"min_fitness .* not 0\."):
        ModelDetector(detector.catalog, {"type": "PointPairDetector", "min_fitness": 0})
