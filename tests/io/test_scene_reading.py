import json

import numpy as np
import pytest
import yaml
from PIL import Image

from pcda.errors import PcdaError
from pcda.io.cameras import Camera, CameraFile
from pcda.io.scene_discovery import find_scene_files
from pcda.io.scenes import Scene, read_masks, read_scene

MATRIX = [50.0, 0, 15.5, 0, 60.0, 9.5, 0, 0, 1]
CAMERA = Camera.from_matrix(MATRIX)
CAMERA_FILES = {
    "camera.json": {"fx": 50, "fy": 60, "cx": 15.5, "cy": 9.5, "width": 32, "height": 20},
    "scene_camera.json": {"6": {"cam_K": [1, 0, 1, 0, 1, 1, 0, 0, 1]}, "7": {"cam_K": MATRIX}},
    "open3d.json": {"width": 32, "intrinsic_matrix": [50, 0, 0, 0, 60, 0, 15.5, 9.5, 1]},
    "calibration.yaml": {"image_width": 32, "camera_matrix": {"rows": 3, "data": MATRIX}},
    "message.yaml": {"K": MATRIX, "D": [0] * 5, "distortion_model": "plumb_bob"},
}
MILLIMETERS = np.arange(640, dtype=np.uint16).reshape(20, 32) + 500


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_formats_give_the_pinhole_projection(tmp_path, name):
    serialize = json.dumps if name.endswith("json") else yaml.safe_dump
    (tmp_path / name).write_text(serialize(CAMERA_FILES[name]))
    Image.fromarray(MILLIMETERS).save(tmp_path / "000007.png")
    scene = read_scene(tmp_path / "000007.png", CameraFile(tmp_path / name))
    projected = scene.points @ np.reshape(MATRIX, (3, 3)).T
    np.testing.assert_allclose(projected[:, 2], MILLIMETERS.ravel() / 1000)
    pixels = np.indices((20, 32))[::-1].reshape(2, -1).T
    np.testing.assert_allclose(projected[:, :2] / projected[:, 2:], pixels, atol=1e-9)


def test_undistorted_rays_project_back_to_their_pixels():
    k1, k2, p1, p2 = distortion = (-0.2, 0.05, 0.002, -0.001)
    points = Camera.from_matrix(MATRIX, distortion=distortion).backproject_depth(np.ones((20, 32)))
    x, y = points[..., 0], points[..., 1]
    r2 = x**2 + y**2
    distorted = x * (1 + k1 * r2 + k2 * r2**2) + 2 * p1 * x * y + p2 * (r2 + 2 * x**2)
    np.testing.assert_allclose(50 * distorted + 15.5, np.indices((20, 32))[1], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "values", "depth_scale"),
    [
        ("a.png", MILLIMETERS * 10, 0.1),
        ("a.tif", MILLIMETERS, 1),
        ("a.tiff", MILLIMETERS.astype(np.float32) / 1000, 1),
        ("a.npy", MILLIMETERS.astype(np.float32), 1),
    ],
)
def test_depth_encodings_give_meters(tmp_path, name, values, depth_scale):
    path, values = tmp_path / name, values.copy()
    values[0, 0] = np.nan if values.dtype.kind == "f" else 65535
    np.save(path, values) if name.endswith("npy") else Image.fromarray(values).save(path)
    scene = read_scene(path, Camera.from_matrix(MATRIX, depth_scale=depth_scale))
    np.testing.assert_allclose(scene.points[1:, 2], MILLIMETERS.ravel()[1:] / 1000, rtol=1e-6)
    assert np.flatnonzero(~scene.compute_valid_mask()).tolist() == [0]


@pytest.mark.parametrize(
    ("depth", "camera", "message"),
    [
        (MILLIMETERS.astype(np.uint8), CAMERA, "at least 16 bits"),
        (MILLIMETERS * 0, CAMERA, "no measured pixel"),
        (MILLIMETERS, Camera.from_matrix(MATRIX, width=64, height=40), "64 x 40"),
        (MILLIMETERS, Camera.from_matrix(MATRIX, depth_scale=0.001), "depth_scale"),
        (MILLIMETERS, np.reshape(MATRIX, (3, 3)).T, "intrinsic matrix"),
        (MILLIMETERS, {"focal": 1}, "no camera intrinsics"),
    ],
)
def test_invalid_depth_input_is_reported(depth, camera, message):
    with pytest.raises(PcdaError, match=message):
        Scene.from_depth(depth, camera)


def test_kitti_sweep_is_read_and_other_record_lengths_are_rejected(tmp_path):
    records = np.random.default_rng(0).uniform([-9, -9, -2, 0, 0], 1, (40, 5)).astype("<f4")
    records[:, :4].tofile(tmp_path / "kitti.bin")
    records.tofile(tmp_path / "nuscenes.bin")
    scene = read_scene(tmp_path / "kitti.bin")
    assert np.array_equal(np.c_[scene.points, scene.fields["intensity"]], records[:, :4])
    with pytest.raises(PcdaError, match="negative intensities"):
        read_scene(tmp_path / "nuscenes.bin")


def test_smaller_binary_mask_has_priority(tmp_path):
    for number, row_count in enumerate([2, 5]):
        mask = (np.indices((20, 32))[0] < row_count).astype(np.uint8) * 255
        Image.fromarray(mask).save(tmp_path / f"a_{number:06}.png")
    masks = read_masks(tmp_path, tmp_path / "a.png")
    scene = Scene.from_depth(MILLIMETERS, CAMERA).attach_masks(masks)
    assert scene.masks[: 6 * 32 : 32].tolist() == [1, 1, 2, 2, 2, 0]


def test_discovery_skips_color_images_and_numbers_repeated_names(tmp_path):
    for directory in "a", "b":
        (tmp_path / directory).mkdir()
        Image.fromarray(MILLIMETERS).save(tmp_path / directory / "0.png")
        Image.new("RGB", (32, 20)).save(tmp_path / directory / "color.png")
    expected = {"0.png": tmp_path / "a/0.png", "0.png.2": tmp_path / "b/0.png"}
    assert find_scene_files([tmp_path, tmp_path / "a"], has_camera=True) == expected
    with pytest.raises(PcdaError, match="--camera"):
        find_scene_files([tmp_path])
