"""The ONNX preprocessing graph, compared with `pcda.preprocessing`."""

from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from depth_crops import render_ball_with_rod
from helpers import get_error_output, run_training
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pcda.apis import Inferencer
from pcda.cli import main
from pcda.deploy.onnx_preprocessing.graph import build_preprocessing_graph
from pcda.errors import PcdaError
from pcda.preprocessing.background import compute_background_mask
from pcda.preprocessing.normalization import normalize_cloud, sample_clouds

SAMPLE_COUNT = 40
LINE = np.linspace(-1, 1, 200)[:, None] * [0.3, 0.5, 0.7] + 2
DEGENERATE_CLOUDS = {
    "identical": np.full((200, 3), 0.1),
    "zero": np.zeros((200, 3)),
    "nan": np.full((200, 3), np.nan),
    "infinite": np.full((200, 3), np.inf),
    "single_point": np.ones((1, 3)),
    "two_points": LINE[:2],
    "collinear": LINE,
    "collinear_with_nan": np.vstack([LINE, [[0, 1, np.nan]]]),
}


@cache
def create_session(up, mode):
    graph = build_preprocessing_graph(up, mode, SAMPLE_COUNT, meters_per_unit=0.01, channel_count=1)
    graph.ir_version = 10
    return onnxruntime.InferenceSession(graph.SerializeToString())


def run_graph(points, channel, up="z", mode="robust"):
    inputs = {"points": np.float32(points), "channels": np.float32(channel)[:, None]}
    return create_session(up, mode).run(None, inputs)


def assert_same_preprocessing(points, up="z", mode="robust"):
    points = points.astype(np.float32)
    sample, size, sample_rows, is_valid = run_graph(points, np.arange(len(points)), up, mode)
    assert is_valid
    cloud = normalize_cloud(points.astype(np.float64), up, mode, SAMPLE_COUNT)
    (expected,) = sample_clouds([cloud], SAMPLE_COUNT, mode)
    np.testing.assert_allclose(sample[0], expected.points, atol=1e-5)
    np.testing.assert_array_equal(
        points[sample_rows[0, :, 0].astype(int)], points[expected.indices]
    )
    assert size[0] == pytest.approx(0.01 * expected.frame.radius, rel=1e-5)


def generate_scan(rng, point_count, cluster_count):
    """Generate an ellipsoid with random outlier clusters, zero rows and NaN rows."""
    shell = rng.normal(size=(point_count, 3))
    clusters = [shell / np.linalg.norm(shell, axis=1, keepdims=True) * rng.uniform(0.3, 1, 3)]
    for _ in range(cluster_count):
        count = 1 + int(point_count * 10 ** rng.uniform(-3.5, -0.5))
        center = rng.normal(size=3) * rng.uniform(0.5, 1.5)
        clusters.append(center + rng.normal(size=(count, 3)) * 10 ** rng.uniform(-2, -0.7))
    points = np.vstack(clusters) * 30 + rng.normal(size=3) * 10
    missing_rows = [np.zeros((rng.integers(3), 3)), np.full((rng.integers(2), 3), np.nan)]
    return rng.permutation(np.vstack([points, *missing_rows]))


@given(
    st.integers(0, 10**6),
    st.sampled_from([5, 30, 300, 3000]),
    st.integers(0, 12),
    st.sampled_from([("z", "robust"), ("y", "robust"), ("x", "paper"), ("z", "crop")]),
)
def test_graph_samples_the_same_points_as_python(seed, point_count, cluster_count, options):
    assert_same_preprocessing(
        generate_scan(np.random.default_rng(seed), point_count, cluster_count), *options
    )


@pytest.mark.parametrize(
    ("point_count", "mode"), [(66_000, "robust"), (500_000, "paper"), (3_400_000, "robust")]
)
def test_graph_subsamples_a_large_cloud_as_python_does(point_count, mode):
    assert_same_preprocessing(generate_scan(np.random.default_rng(0), point_count, 0), "z", mode)


@pytest.mark.parametrize(
    ("resolution", "is_camera_frame"),
    [(100, True), (100, False), (850, True)],  # The last crop has over 65,536 points.
)
def test_graph_removes_the_same_background_as_python(resolution, is_camera_frame):
    points, is_object, _ = render_ball_with_rod(1.0, resolution)
    points += np.random.default_rng(0).normal(0, 1e-5, points.shape)  # A grid has tied distances.
    if not is_camera_frame:
        points = Rotation.random(random_state=0).apply(points - points.mean(0))
    assert compute_background_mask(points)[~is_object].mean() > 0.5
    assert_same_preprocessing(points, "z", "crop")


@pytest.mark.parametrize("options", [("z", "robust"), ("x", "paper"), ("z", "crop")])
@pytest.mark.parametrize("name", DEGENERATE_CLOUDS)
def test_graph_and_python_both_reject_a_degenerate_cloud(name, options):
    points = DEGENERATE_CLOUDS[name].astype(np.float32)
    assert not run_graph(points, np.zeros(len(points)), *options)[-1]
    with pytest.raises(PcdaError):
        normalize_cloud(points.astype(np.float64), *options, SAMPLE_COUNT)


@pytest.mark.parametrize("scale", [(1, 1, 0), (1, 1e-4, 1e-4), (1e-12, 1e-12, 1e-12)])
def test_planar_thin_and_tiny_clouds_are_valid(scale):
    assert_same_preprocessing(np.random.default_rng(0).random((300, 3)) * scale)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_channel_makes_a_cloud_invalid(value):
    points = np.random.default_rng(0).random((300, 3))
    assert not run_graph(points, np.full(300, value))[-1]


@pytest.mark.parametrize(
    ("units", "mode"),
    [([], "robust"), (["--source-unit", "m", "--target-unit", "m"], "crop")],
    ids=["shape", "size"],
)
def test_raw_graph_matches_the_inferencer(units, mode, class_directories, tmp_path):
    options = {"model.turns": 2, "model.reject": {}, "model.encoder.widths": [8]}
    options["data.preparation"] = mode
    run_training(
        "source_only/small_folder",
        class_directories,
        tmp_path,
        *units,
        "--target-up",
        "y",
        options=options,
    )
    assert main(["export", str(tmp_path / "best.pth"), "--raw"]) == 0
    model = onnx.load(tmp_path / "best.raw.onnx")
    onnx.checker.check_model(model)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert str(tmp_path.parent).encode() not in model.SerializeToString()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inferencer, rng = Inferencer(tmp_path / "best.pth"), np.random.default_rng(0)
    for point_count in 20, 5000:
        points = generate_scan(rng, point_count, 3).astype(np.float32) / 30
        (expected,) = inferencer(points)
        probabilities, novelty = session.run(["probabilities", "novelty"], {"points": points})
        np.testing.assert_allclose(probabilities[0], expected.probabilities, atol=1e-4)
        assert novelty[0] == pytest.approx(expected.novelty, rel=1e-3)
    output_names = [output.name for output in session.get_outputs()]
    assert output_names == ["probabilities", "features", "novelty", "label"]
    for points in *DEGENERATE_CLOUDS.values(), np.zeros((0, 3)):
        *float_outputs, label = session.run(None, {"points": points.astype(np.float32)})
        assert label.tolist() == [-1]
        assert all(np.isnan(output).all() for output in float_outputs)


def test_raw_export_rejects_computed_channels(class_directories, tmp_path, capsys):
    run_training(
        "source_only/small_folder",
        class_directories,
        tmp_path,
        "data.channels=[{'type':'Normals'}]",
    )
    assert "cannot compute" in get_error_output(capsys, ["export", tmp_path / "best.pth", "--raw"])
