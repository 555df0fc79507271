"""Prediction from a checkpoint: `pcda predict`, `Inferencer` and ONNX export."""

import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import trimesh
from helpers import get_error_output, run_python, run_training

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.errors import PcdaError
from pcda.io.readers import read_shape


@pytest.fixture(scope="module")
def parts_run(part_directories, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("parts_run")
    run_training(
        "source_only/small_parts",
        part_directories,
        work_dir,
        options={"model.encoder.widths": [[8, 8], 8]},
    )
    return work_dir


def run_predict(run, *args):
    return main(["predict", str(run / "best.pth"), *map(str, args)])


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_predictions_from_standalone_checkpoint_reproduce_accuracy(
    glrv_run, class_directories, tmp_path
):
    shutil.copy(glrv_run / "best.pth", tmp_path)
    assert (
        run_predict(tmp_path, *class_directories[1].glob("*/test"), "--out", tmp_path / "out.csv")
        == 0
    )
    rows = read_csv_rows(tmp_path / "out.csv")
    assert list(rows[0]) == [
        "file",
        "label",
        "confidence",
        "p(chair)",
        "p(shelf)",
        "p(table)",
    ]
    accuracy = 100 * np.mean([f"/{row['label']}/" in row["file"] for row in rows])
    expected = json.loads((glrv_run / "metrics.json").read_text())["target_test"]["accuracy"]
    assert accuracy == pytest.approx(expected, abs=1e-3)


def test_result_is_independent_of_batch_and_input_type(glrv_run, class_directories):
    inferencer, files = (
        Inferencer(glrv_run / "best.pth"),
        sorted(class_directories[1].rglob("*.npy")),
    )
    batched = inferencer(files)
    for index in 0, 13, 41:
        points = np.load(files[index])
        for single in files[index], str(files[index]), points, torch.tensor(points)[None]:
            (result,) = inferencer(single)
            assert (result.probabilities == batched[index].probabilities).all()
            assert (result.features == batched[index].features).all()
    with pytest.raises(PcdaError, match=r"Input 1: The array has shape \(60, 2\)"):
        inferencer([points, points[:, :2]])


def test_batched_forward_pass_matches_single_passes(glrv_run, class_directories):
    inferencer = Inferencer(glrv_run / "best.pth")
    files = sorted(class_directories[1].rglob("*.npy"))[:5]
    for result, expected in zip(
        inferencer.each(files, batched=True), inferencer(files), strict=True
    ):
        np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=1e-4)


def test_features_are_invariant_to_unit_origin_and_up_axis(class_directories, tmp_path):
    run_training("source_only/small_folder", class_directories, tmp_path, "--target-up", "y")
    points = np.load(next(class_directories[1].rglob("*.npy"))).astype(float)
    (z_up,) = Inferencer(tmp_path / "best.pth", up="z")(points)
    (y_up,) = Inferencer(tmp_path / "best.pth")(points[:, [0, 2, 1]] * [1e3, 1e3, -1e3] + 4e6)
    np.testing.assert_allclose(y_up.features, z_up.features, atol=1e-4)


def test_invalid_file_is_reported_and_skipped(
    glrv_run, class_directories, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(next(class_directories[1].rglob("*.npy")), '=1+1,"é".npy')
    (tmp_path / "truncated.ply").write_text("ply\n")
    for _ in range(2):  # the first CSV is not an input of the second call
        assert run_predict(glrv_run, ".", "missing.xyz") == 1
        errors = capsys.readouterr().err.splitlines()
        assert len(errors) == 2 and "truncated.ply" in errors[0] and "missing.xyz" in errors[1]
        assert [row["file"] for row in read_csv_rows(tmp_path / "predictions.csv")] == [
            './=1+1,"é".npy'
        ]
    (tmp_path / "user.csv").write_text("x,y,z\n")
    command = ["predict", glrv_run / "best.pth", ".", "--out", "user.csv"]
    assert "--overwrite" in get_error_output(capsys, command)


def test_segmentation_labels_every_input_point(parts_run, part_directories, tmp_path):
    points = np.load(part_directories[1] / "test/0.npy")[:, :3] * 10 + 5e6
    points = np.vstack([points, [[np.nan] * 3], np.repeat(points, 50, 0)])
    for name in "ab":
        (tmp_path / name).mkdir()
        np.savetxt(tmp_path / name / "scan.txt", points)
    trimesh.creation.box().export(tmp_path / "a/box.off")
    assert (
        run_predict(parts_run, tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out.csv") == 0
    )
    outputs = [row["parts"] for row in read_csv_rows(tmp_path / "out.csv")]
    assert len(set(outputs)) == 3 and len(trimesh.load(outputs[0]).vertices) == 8
    cloud = read_shape(tmp_path / "out/scan.txt.parts.ply")
    np.testing.assert_allclose(cloud.points, points, rtol=1e-14)
    labels = cloud.fields["label"]
    assert labels[40] == -1 and set(labels[:40]) <= {1, 2, 10}
    assert (labels[41:] == labels[:40].repeat(50)).all()
    colors = zip(labels, cloud.fields["red"], cloud.fields["green"], strict=True)
    assert len(set(colors)) == len(set(labels))


def test_checkpoint_cannot_execute_unregistered_callable(
    glrv_run, class_directories, tmp_path, capsys
):
    saved = torch.load(glrv_run / "best.pth")
    saved["meta"]["config"]["model"]["encoder"] = dict(
        type="os.mkdir", path=str(tmp_path / "side_effect")
    )
    torch.save(saved, tmp_path / "best.pth")
    assert "not registered" in get_error_output(
        capsys, ["predict", tmp_path / "best.pth", class_directories[1]]
    )
    assert not (tmp_path / "side_effect").exists()


@pytest.fixture
def tnet_run(request, class_directories, tmp_path):
    encoder = dict(type=request.param, widths=[8, 8, 8], global_width=16)
    run_training(
        "source_only/small_folder",
        class_directories,
        tmp_path,
        "--epochs",
        1,
        options={"model.encoder": encoder},
    )
    return tmp_path


def assert_onnx_matches(run):
    assert main(["export", str(run / "best.pth")]) == 0
    session = onnxruntime.InferenceSession(run / "best.onnx")
    inferencer = Inferencer(run / "best.pth", device="cpu")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == inferencer.classes
    for batch_size in 1, 5:
        points = torch.rand(batch_size, 32, 3) * 2 - 1
        with torch.no_grad():
            expected = inferencer.network.predict(points)
        outputs = session.run(["features", "probabilities"], {"points": points.numpy()})
        for output, value in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(output, value, atol=1e-4)


@pytest.mark.parametrize("tnet_run", ["DGCNN", "PointNet"], indirect=True)
@pytest.mark.slow
def test_onnx_classifier_matches_at_any_batch_size(tnet_run):
    assert_onnx_matches(tnet_run)


@pytest.mark.slow
def test_onnx_network_with_adaptive_nodes_matches(class_directories, tmp_path):
    run_training("pointdan/small_folder", class_directories, tmp_path, "--epochs", 1)
    assert_onnx_matches(tmp_path)


def test_rotation_count_is_restored_in_python_and_onnx(class_directories, tmp_path):
    run_training(
        "source_only/small_folder", class_directories, tmp_path, "model.turns=2", "--epochs", 1
    )
    assert Inferencer(tmp_path / "best.pth").network.turns == 2
    assert_onnx_matches(tmp_path)


def test_onnx_segmentation_matches_at_any_batch_size(parts_run):
    assert_onnx_matches(parts_run)


FORK_SCRIPT = """
import multiprocessing, sys, numpy, torch
from pcda.apis import Inferencer

torch.set_num_threads(2)
inferencer, points = Inferencer(sys.argv[1], device="cpu"), numpy.random.rand(500, 3)

def predict_probabilities():
    torch.rand(10**6).sum()  # large enough for torch to use its threads
    return inferencer(points)[0].probabilities

parent_result = predict_probabilities()
with multiprocessing.get_context("fork").Pool(1) as pool:
    child_result = pool.apply_async(predict_probabilities).get(timeout=200)
numpy.testing.assert_allclose(child_result, parent_result, atol=1e-5)
"""


def test_inferencer_runs_in_forked_worker(glrv_run):
    process = run_python("-c", FORK_SCRIPT, glrv_run / "best.pth")
    assert process.returncode == 0, process.stderr


def test_file_columns_default_to_training_target_columns(class_directories, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    points = np.load(class_directories[1] / "chair/test/chair0.npy")
    np.savetxt(scans / "a.txt", np.column_stack([np.random.rand(60), points]))
    run_training(
        "source_only/small_folder",
        (class_directories[0], scans),
        tmp_path,
        "--target-columns",
        "t,x,y,z",
    )
    from_file, from_array = Inferencer(tmp_path / "best.pth")([scans / "a.txt", points])
    np.testing.assert_allclose(from_file.features, from_array.features, atol=1e-5)


@pytest.mark.parametrize("up", ["z", "any"])
def test_ood_score_is_independent_of_batch(up, class_directories, tmp_path):
    options = {"train_dataloader.degrade": None, "model.encoder.global_width": 70}
    run_training(
        "recommended/wide_folder", class_directories, tmp_path, "--target-up", up, options=options
    )
    inferencer, clouds = Inferencer(tmp_path / "best.pth"), np.random.rand(37, 50, 3)
    for cloud, batched in zip(clouds, inferencer(clouds), strict=True):
        (single,) = inferencer(cloud)
        assert single.novelty == batched.novelty and (single.features == batched.features).all()


@pytest.mark.parametrize("frame", [None, "heading", "axes"])
def test_result_indices_and_frame_reproduce_encoder_input(frame, glrv_run, tmp_path):
    saved = torch.load(glrv_run / "best.pth")
    saved["meta"]["config"]["model"]["encoder"]["frame"] = frame
    torch.save(saved, tmp_path / "best.pth")
    inferencer, encoder_inputs = Inferencer(tmp_path / "best.pth", up="y", device="cpu"), []
    inferencer._inference_network.encoder.register_forward_pre_hook(
        lambda _, inputs: encoder_inputs.append(inputs[0][0])
    )
    points = np.random.default_rng(0).random((200, 3)) * [1, 2, 5] + 1e3
    points[::7] = np.nan
    (result,) = inferencer(points)
    canonical_points = result.frame.transform_points(points[result.indices])
    np.testing.assert_allclose(canonical_points, encoder_inputs[0], atol=1e-4)
    trimesh.creation.box().export(tmp_path / "box.off")
    assert inferencer(tmp_path / "box.off")[0].indices is None
