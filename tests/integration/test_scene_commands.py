import json
from dataclasses import asdict

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
import trimesh
from generated_scenes import STACKED_BOXES, compute_best_ious, generate_street, render_boxes
from helpers import CLASSES, get_error_output
from PIL import Image

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.io.readers import read_shape


def run_command(*arguments):
    assert main(list(map(str, arguments))) == 0


def read_vertices(path):
    return trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """Write depth/0.png and camera.json to the working directory."""
    monkeypatch.chdir(tmp_path)
    depth, expected, camera = render_boxes(STACKED_BOXES)
    depth = (depth * 1000).round().astype(np.uint16)
    (tmp_path / "depth").mkdir()
    Image.fromarray(depth).save("depth/0.png")
    (tmp_path / "camera.json").write_text(json.dumps(asdict(camera)))
    return depth, expected, camera


def test_extract_writes_table_cloud_picture_and_crops(frame):
    depth, expected, _ = frame
    run_command("extract", "depth", "--camera", "camera.json", "--crops", "crops")
    table, vertices = pd.read_csv("objects.csv"), read_vertices("objects/0.png.instances.ply")
    np.testing.assert_allclose(vertices["z"], depth.ravel() / 1000)
    assert compute_best_ious(vertices["instance"], expected).min() > 0.8
    assert table["instance"].tolist() == [1, 2, 3, 4]
    assert Image.open("objects/0.png.instances.png").size == depth.shape[::-1]
    for row in table.itertuples():
        z = read_vertices(row.crop)["z"]
        assert np.array_equal(z, vertices["z"][vertices["instance"] == row.instance])
        assert (row.center_z, row.size_z) == pytest.approx(((z.min() + z.max()) / 2, np.ptp(z)))


def test_rerun_keeps_user_columns_and_earlier_crops(frame, tmp_path, capsys):
    command = ["extract", ".", "--camera", "camera.json", "--crops", "crops"]
    run_command(*command)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    run_command(*command)
    command += ["--segmenter", "EuclideanSegmenter"]
    assert "different crops" in get_error_output(capsys, command)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == files
    pd.read_csv("objects.csv").assign(note="x").to_csv("objects.csv", index=False)
    assert "user-added columns: note" in get_error_output(capsys, command)
    run_command(*command, "--overwrite")
    assert len(list(tmp_path.glob("crops/*"))) == len(pd.read_csv("objects.csv")) < 4


def test_corrupt_scene_is_reported_and_the_others_are_written(frame, tmp_path, capsys):
    (tmp_path / "depth/1.png").write_bytes(b"corrupt")
    assert "1.png" in get_error_output(capsys, ["extract", "depth", "--camera", "camera.json"])
    assert len(pd.read_csv("objects.csv")) == 4


def test_predict_scenes_matches_the_python_api(frame, glrv_run):
    depth, _, camera = frame
    run_command("predict", glrv_run / "best.pth", "depth", "--scenes", "--camera", "camera.json")
    table = pd.read_csv("predictions.csv")
    result = Inferencer(glrv_run / "best.pth").predict_scene(depth, camera.matrix)
    assert list(table.columns[:4]) == ["file", "label", "confidence", "instance"]
    assert table["label"].tolist() == [item.label for item in result.objects]
    vertices = read_vertices("predictions/0.png.instances.ply")
    for name in "instance", "class":  # CloudCompare loads these copies by default.
        assert np.array_equal(vertices[f"scalar_{name}"], vertices[name])
    for item in result.objects:
        assert np.array_equal(item.indices, np.flatnonzero(vertices["instance"] == item.instance))
        assert set(vertices["class"][item.indices]) == {CLASSES.index(item.label)}


@pytest.mark.parametrize(
    ("suffix", "point_format", "epsg"), [("las", 3, 32632), ("laz", 6, 32632), ("laz", 6, 4326)]
)
def test_las_output_keeps_header_and_records(tmp_path, suffix, point_format, epsg):
    points, expected = generate_street(density=15)
    points += [5e5, 5e6, 100]
    points[:, 0], points[:, 1] = pyproj.Transformer.from_crs(32632, epsg, always_xy=True).transform(
        *points.T[:2]
    )
    header = laspy.LasHeader(point_format=point_format)
    header.scales = [1e-8, 1e-8, 0.001] if epsg == 4326 else [0.001] * 3
    header.offsets, header.system_identifier = points.min(0).round(), "scanner"
    header.add_crs(pyproj.CRS(epsg))
    header.add_extra_dim(laspy.ExtraBytesParams("class", np.float32))
    source = laspy.LasData(header)
    source.x, source.y, source.z = points.T
    source.gps_time = source["class"] = source.intensity = np.arange(len(points))
    source.withheld[:5] = 1
    if point_format == 6:
        source.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 7, "", b"payload")])
    path = tmp_path / f"tile.{suffix}"
    source.write(path)
    content = path.read_bytes()  # LASzip has overwritten the generating software
    path.write_bytes(content[:58] + b"vendor".ljust(32, b"\0") + content[90:])
    source.header.generating_software = "vendor"
    run_command("extract", tmp_path, "--out", tmp_path / "out.csv", "--crops", tmp_path / "crops")
    output = laspy.read(tmp_path / f"out/tile.{suffix}.instances.{suffix}")
    for name in source.points.array.dtype.names:
        assert np.array_equal(output.points.array[name], source.points.array[name]), name
    for name in "scales", "offsets", "system_identifier", "creation_date", "generating_software":
        assert np.array_equal(getattr(output.header, name), getattr(source.header, name)), name
    assert output.header.parse_crs().to_epsg() == epsg
    assert output.header.are_points_compressed == (suffix == "laz")
    assert point_format == 3 or output.evlrs[0].record_data == b"payload"
    assert compute_best_ious(output["instance"], expected)[:4].min() > 0.75
    vertices = read_vertices(tmp_path / f"out/tile.{suffix}.instances.ply")
    assert np.array_equal(vertices["x"], source.x) and set(vertices["instance"][:5]) == {-2}
    assert "intensity" in read_shape(next((tmp_path / "crops").iterdir())).fields


@pytest.mark.parametrize("name", ["velodyne/0.bin", "velodyne/0.npz"])
def test_scene_iou_matches_the_predicted_cloud(tmp_path, glrv_run, name):
    points, instances = generate_street(density=12)
    points, codes = points.astype("<f4"), np.array([40, 50, 10, 10, 70, 0])[instances.clip(0)]
    (tmp_path / "velodyne").mkdir()
    (tmp_path / "labels").mkdir()
    np.c_[points, np.ones(len(points), "<f4")].tofile(tmp_path / "velodyne/0.bin")
    (codes + (7 << 16)).astype("<u4").tofile(tmp_path / "labels/0.label")
    np.savez(tmp_path / "velodyne/0.npz", points=points, label=np.where(codes, codes, -1))
    checkpoint, class_codes = glrv_run / "best.pth", [50, 10, 70]
    run_command("predict", checkpoint, tmp_path / name, "--scenes", "--out", tmp_path / "out.csv")
    label_map = [f"{key}={code}" for key, code in zip(CLASSES, class_codes, strict=True)]
    options = ["--target", tmp_path / name, "--work-dir", tmp_path, "--label-map", *label_map]
    run_command("test", glrv_run / "config.py", checkpoint, "--scenes", *options)
    predicted = read_vertices(next(tmp_path.glob("out/*.ply")))["class"][codes > 0]
    masks = [(predicted == i, codes[codes > 0] == code) for i, code in enumerate(class_codes)]
    expected = np.mean([100 * (a & b).sum() / (a | b).sum() for a, b in masks])
    metrics = json.loads((tmp_path / "scene_metrics.json").read_text())
    assert metrics["scenes/miou"] == pytest.approx(expected) and expected > 0
