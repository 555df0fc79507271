"""Channel values, their behavior under transforms, and the descriptor gate."""

import json
import multiprocessing
import os

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    SMALL_CONFIGS,
    build_tiny_model,
    build_train_arguments,
    get_error_output,
    run_training,
)
from hypothesis import given
from hypothesis import strategies as st
from mmengine.optim import OptimWrapper
from scipy.spatial.transform import Rotation

from pcda.apis import Inferencer, load_config
from pcda.batch import Batch
from pcda.channels import Colour, HeatKernel, Intensity, Normals, Sample
from pcda.cli import main
from pcda.config.builtin_configs import list_config_names
from pcda.datasets import Arrays, Scenario
from pcda.errors import PcdaError
from pcda.io.writers import write_ply
from pcda.models.trust import Trust
from pcda.preprocessing.normalization import compute_fps_indices
from pcda.registry import DEGRADATIONS, TRANSFORMS
from pcda.transforms.base import compute_changes
from pcda.utils.workers import CAN_FORK

COMPUTED_CHANNELS = [{"type": "Normals"}, {"type": "HeatKernel"}]


def compute_from_points(channel, points):
    return channel(Sample(points.astype(np.float32), np.zeros((len(points), 0)), "z"))


def compute_from_fields(channel, fields, up="z"):
    return channel(Sample(np.zeros((len(fields), 3)), np.array(fields, np.float32), up))


def make_tube(size, bend=0.0, seed=0):
    """Return uniform samples of a tube of length 2 and radius 0.1, and their axial coordinates."""
    axial, angular = np.random.default_rng(seed).uniform(-1, 1, (2, 8 * size))
    y, z = 0.1 * np.cos(np.pi * angular), 0.1 * np.sin(np.pi * angular)
    order = compute_fps_indices([np.column_stack([axial, y, z]).astype(np.float32)], size)[0]
    x = axial
    if bend:
        x, y = (1 / bend + y) * np.sin(bend * axial), (1 / bend + y) * np.cos(bend * axial)
    return np.column_stack([x, y, z])[order], axial[order]


def test_heat_kernel_is_isometry_invariant_and_largest_at_extremities():
    straight, axial = make_tube(800)
    signatures = compute_from_points(HeatKernel(), straight)
    moved = Rotation.random(random_state=0).apply(straight) * 0.3 + 0.2
    np.testing.assert_allclose(compute_from_points(HeatKernel(), moved), signatures, atol=0.02)
    bent = compute_from_points(HeatKernel(), make_tube(800, bend=2.0)[0])
    assert np.abs(bent - signatures).mean() < 0.05
    # On a segment, the heat kernel at an endpoint is twice that at the midpoint.
    ends, middle = (signatures[mask, 5].mean() for mask in (abs(axial) > 0.97, abs(axial) < 0.3))
    assert ends - middle == pytest.approx(np.log(2), abs=0.15)


@given(st.sampled_from([3, 4, 9, 60, 300]), st.integers(1, 6), st.booleans(), st.booleans())
def test_computed_channels_are_finite_on_degenerate_clouds(size, cluster_count, flat, repeated):
    random = np.random.default_rng(size)
    points = (
        random.normal(size=(size, 3)) / 50
        + (np.arange(size) % cluster_count)[:, None] / cluster_count
    )
    points = np.tile(points * [1, 1, not flat], (1 + repeated, 1))
    for channel in HeatKernel(), Normals():
        values = compute_from_points(channel, points)
        assert values.shape == (len(points), channel.width) and np.isfinite(values).all()


@pytest.mark.skipif(not CAN_FORK, reason="workers run on Linux")
def test_slow_channels_match_in_workers_and_propagate_errors(monkeypatch):
    def build_intrinsic_channel(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        scenario = Scenario({}, 40, 40, channels=[{"type": "HeatKernel"}])
        scenario.set_in_memory_domain(
            "source", Arrays(np.random.default_rng(0).random((20, 40, 3)))
        )
        return scenario.load_dataset("source").read_batch(torch.arange(20), 40)["intrinsic"]

    torch.testing.assert_close(build_intrinsic_channel(2), build_intrinsic_channel(1))
    assert not multiprocessing.active_children()
    parent_pid = os.getpid()
    monkeypatch.setattr(
        HeatKernel,
        "__call__",
        lambda *_: np.full((40, 10), 0 if os.getpid() == parent_pid else np.nan),
    )
    with pytest.raises(
        PcdaError, match=r"^HeatKernel must return finite values of shape \[40, 10\]"
    ):
        build_intrinsic_channel(2)


def test_estimated_sphere_normals_point_outward():
    points = Rotation.random(1500, random_state=0).apply([1, 0, 0])
    assert (compute_from_points(Normals(), points) * points).sum(1).min() > 0.98


def test_field_channels_are_invariant_to_scale_and_up_axis():
    for max_value in 1, 255, 65535:
        np.testing.assert_allclose(
            compute_from_fields(Colour(), [[max_value, 0, max_value / 5]]), [[1, 0, 0.2]]
        )
    for scale in 1, 4000:
        ranks = compute_from_fields(Intensity(), np.array([[0.1], [0.9], [0.5], [0.5]]) * scale)
        np.testing.assert_allclose(ranks[:, 0], [1 / 8, 7 / 8, 1 / 2, 1 / 2])
    np.testing.assert_allclose(
        compute_from_fields(Normals(read=True), [[0, 2, 0]], "y"), [[0, 0, 1]]
    )


def make_tangent_clouds():
    """Return point triples that each span the tangent plane of their normal."""
    normals = torch.nn.functional.normalize(torch.randn(3, 200, 3), dim=2)
    first = torch.nn.functional.normalize(normals.cross(torch.randn(3, 200, 3), dim=2), dim=2)
    tangents = torch.stack([0 * first, first, normals.cross(first, dim=2)], 2)
    points = (normals[:, :, None] * torch.tensor([0.9, 0.5, 0.3]) + 0.01 * tangents).flatten(1, 2)
    normals = normals.repeat_interleave(3, 1)
    return {"points": points, "normals": normals, "channels": torch.cat([points, normals], 2)}


@pytest.mark.parametrize("type_name", sorted(TRANSFORMS.module_dict))
def test_normals_stay_consistent_under_every_transform(type_name):
    before = make_tangent_clouds()
    options = {"per_axis": True, "low": 0.4} if type_name == "RandomScale" else {}
    after = TRANSFORMS.build({"type": type_name, **options})(before)
    if type_name.startswith("Random"):
        corners = after["points"].unflatten(1, (-1, 3))
        tangents = torch.nn.functional.normalize(corners[:, :, 1:] - corners[:, :, :1], dim=3)
        assert (tangents * after["normals"][:, ::3, None]).sum(3).abs().max() < 1e-3
        assert (after["normals"].norm(dim=2) - 1).abs().max() < 1e-4
    else:  # points are removed or displaced independently
        assert after["normals"].equal(after["channels"][..., 3:])


def test_posing_rotates_normals():
    points, axial = (
        torch.tensor(each).float()[None].repeat_interleave(8, 0) for each in make_tube(900)
    )
    normals = points * torch.tensor([0, 10, 10])
    clouds = {"points": points, "normals": normals, "labels": (2 * axial + 2).long()}
    bent = compute_changes(
        DEGRADATIONS.build({"type": "Posing", "joints": 2}), clouds, torch.ones(8, 1)
    )
    estimates = np.stack(
        [compute_from_points(Normals(), cloud.numpy()) for cloud in bent["points"]]
    )
    stale, updated = (np.abs((estimates * n.numpy()).sum(2)) for n in (normals, bent["normals"]))
    assert updated.mean() > 0.95 > stale.mean()


@pytest.mark.parametrize("config", [*SMALL_CONFIGS, "learnable/pointnet_pointda_augment"])
def test_every_method_accepts_normals_and_intrinsic_channels(config):
    model = build_tiny_model(config, {"data.channels": COMPUTED_CHANNELS, "model.trust": {}})
    widths = {"points": 3, "normals": 3, "intrinsic": 10}
    source, target = ({key: torch.rand(4, 64, n) for key, n in widths.items()} for _ in range(2))
    source["labels"] = torch.randint(3, (4, 64) if model.is_segmentation else (4,))
    batch = Batch(source, lambda: target, torch.tensor([0, -1, 2, -1]), 2, 2, 0.9)
    losses = model.train_step(batch, OptimWrapper(torch.optim.SGD(model.parameters(), 0.1)))
    assert losses and all(loss.isfinite() for loss in losses.values())


def make_tube_batch(count, seed, keep=lambda points: slice(None), bend=0.0):
    descriptors, parts = [], []
    for index in range(count):
        points, axial = (
            each[keep(make_tube(700, 0, seed + index)[0])]
            for each in make_tube(700, bend, seed + index)
        )
        descriptors.append(compute_from_points(HeatKernel(), points)[:200])
        parts.append(abs(axial[:200]) > 0.7)
    return {
        "intrinsic": torch.tensor(np.stack(descriptors)).float(),
        "labels": torch.tensor(np.stack(parts)).long(),
    }


def test_descriptor_gate_accepts_new_poses_and_rejects_partial_or_uninformative_shapes():
    trust, source = Trust(10), make_tube_batch(4, 0)
    partial = make_tube_batch(3, 10, keep=lambda points: np.cos(11 * points[:, 0] ** 3) > 0)
    assert "100% of full trust" in trust.fit(source, posed := make_tube_batch(3, 20, bend=1.5))
    assert trust.is_used and (trust(partial["intrinsic"]) == 0).all()
    assert "coordinates alone" in trust.fit(source, partial)
    assert not trust.eval().build_channels(posed["intrinsic"], posed["intrinsic"][..., :3]).any()
    source["labels"] = torch.randint(2, source["labels"].shape)
    assert "do not discriminate" in trust.fit(source, posed) and not trust.is_used


@pytest.mark.slow
def test_inferencer_and_onnx_compute_the_same_channels_as_evaluation(tmp_path):
    for domain, bend in ("cad", 0), ("scans", 1.5):
        for index, split in enumerate(["train"] * 8 + ["val", "test"]):
            points, axial = make_tube(300, bend, index)
            (tmp_path / domain / split).mkdir(parents=True, exist_ok=True)
            table = np.column_stack([points, abs(axial) > 0.7])
            np.save(tmp_path / domain / split / f"{index}.npy", table)
    options = {"data.channels": COMPUTED_CHANNELS, "data.stored_points": 300, "model.turns": 2}
    options |= {"train_dataloader.degrade": None, "train_dataloader.steps_per_epoch": 10}
    run_training(
        "recommended/wide_parts", (tmp_path / "cad", tmp_path / "scans"), tmp_path, options=options
    )
    inferencer = Inferencer(tmp_path / "best.pth", device="cpu")
    assert inferencer.network.trust.is_used
    predicted, expected_parts = inferencer(table[:, :3])[0].parts, table[:, 3]
    ious = [
        np.sum((predicted == n) & (expected_parts == n))
        / np.sum((predicted == n) | (expected_parts == n))
        for n in (0, 1)
    ]
    scored = json.loads((tmp_path / "metrics.json").read_text())["target_test"]["miou"]
    assert 100 * np.mean(ious) == pytest.approx(scored, abs=0.01) and scored > 50

    assert main(["export", str(tmp_path / "best.pth")]) == 0
    inputs = inferencer.prepare([table[:, :3]])
    assert list(inputs) == ["points", "normals", "intrinsic"]
    exported = onnxruntime.InferenceSession(tmp_path / "best.onnx").run(["probabilities"], inputs)
    with torch.no_grad():
        expected = inferencer.network.predict({k: torch.tensor(v) for k, v in inputs.items()})
    np.testing.assert_allclose(exported[0], expected.probabilities, atol=1e-4)


def test_color_channel_is_learned_and_missing_field_is_reported(
    class_directories, tmp_path, capsys
):
    random = np.random.default_rng(0)
    for domain, max_value in ("cad", 1.0), ("scans", 255.0):
        for index in range(24):
            color = np.eye(3)[index % 2] * max_value * random.uniform(0.8, 1, (50, 1))
            fields = dict(zip(["red", "green", "blue"], color.T, strict=True))
            write_ply(
                tmp_path / domain / f"c{index % 2}/{index}.ply", random.random((50, 3)), fields
            )
    options = {"data.channels": [{"type": "Colour"}], "train_dataloader.steps_per_epoch": 20}
    config, data = "source_only/small_folder", (tmp_path / "cad", tmp_path / "scans")
    run_training(config, data, tmp_path / "run", options=options)
    assert (
        json.loads((tmp_path / "run/metrics.json").read_text())["target_train"]["accuracy"] == 100
    )
    command = build_train_arguments(
        config, (data[0], class_directories[1]), tmp_path / "refused", options=options
    )
    message = get_error_output(capsys, command)
    assert "no field 'red'" in message and str(class_directories[1]) in message


def test_only_recommended_segmentation_configs_use_intrinsic_channels():
    config_names = {name for name in list_config_names() if "seg" in name or "parts" in name}
    config_names = {name for name in config_names if load_config(name).data.get("channels")}
    names = "dgcnn_parts", "dgcnn_pointsegda_f2m", "wide_parts"
    assert config_names == {f"recommended/{name}" for name in names}
