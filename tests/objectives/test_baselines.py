"""Baseline objectives, compared with independent reference values."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import build_random_batch, build_tiny_model, run_training
from mmengine.optim import OptimWrapper
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics.pairwise import rbf_kernel

from pcda import ops
from pcda.labellers import SelfPaced
from pcda.models import Prediction
from pcda.objectives import Supervised
from pcda.objectives.alignment.nodes import compute_squared_mmd
from pcda.transforms import CollapseRegion, DropPatch, SelfOcclusion, UnevenDensity

TARGET_ONLY = ["target"]


def run_objective(config, name, head, points=200, **options):
    """Return the loss, the batch, and arrays of the encoder's input and each head's output."""
    model = build_tiny_model(
        config, {f"model.objectives.{name}.{k}": v for k, v in options.items()}
    )
    batch, recorded = build_random_batch([-1] * 6, model.is_segmentation, points), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: recorded.append(inputs[0].numpy()))
    for path in head.split():
        module = model.get_submodule(path.replace("objective", f"objectives.{name}"))
        module.register_forward_hook(lambda *call: recorded.append(call[2].detach().numpy()))
    return model.objectives[name](model, batch)["loss"].item(), batch, *recorded


def compute_cross_entropy(scores, labels):
    return -np.take_along_axis(log_softmax(scores, -1), np.asarray(labels)[..., None], -1)[..., 0]


def find_rotation_labels(axis, clouds, rotated):
    def matches_rotation(cloud, result, rotation_labels):
        expected = Rotation.from_euler(axis, 90 * rotation_labels, degrees=True).apply(cloud)
        return np.allclose(expected, result, atol=1e-5)

    pairs = zip(clouds, rotated, strict=True)
    return [
        next(
            rotation_labels
            for rotation_labels in range(4)
            if matches_rotation(*pair, rotation_labels)
        )
        for pair in pairs
    ]


def compute_cells(points):
    return np.digitize(points, [-1 / 3, 1 / 3]) @ [9, 3, 1]


def compute_gradients(model, loss):
    names, parameters = zip(*model.named_parameters(), strict=True)
    values = torch.autograd.grad(loss, parameters, allow_unused=True)
    return {name: grad for name, grad in zip(names, values, strict=True) if grad is not None}


def assert_reversed(actual, reference_value, scale):
    assert actual.keys() >= reference_value.keys()
    for name, grad in reference_value.items():
        torch.testing.assert_close(actual[name], grad * (-scale if "encoder" in name else 1))


@pytest.mark.parametrize("progress", [0, 0.1, 0.9])
def test_dann_gradient_reversal_increases_with_progress(progress):
    model, batch = build_tiny_model("dann/small_folder").eval(), build_random_batch()
    batch.progress, task = progress, model.objectives["domain"]
    source, target = (task.critic(model.encode(batch.clouds(d))) for d in ("source", "target"))
    reference_value = -((1 - source.sigmoid()).log().mean() + target.sigmoid().log().mean()) / 2
    loss = task(model, batch)["loss"]
    assert loss.item() == pytest.approx(reference_value.item())
    assert_reversed(
        compute_gradients(model, loss),
        compute_gradients(model, reference_value),
        2 * expit(10 * progress) - 1,
    )


def test_objectives_of_one_phase_share_encoder_outputs():
    model, passes = build_tiny_model("dann/small_folder"), []
    model.encoder.register_forward_hook(lambda *_: passes.append(1))
    model(build_random_batch(), ["source", "domain"])
    assert len(passes) == 2


@pytest.mark.parametrize(("config", "tracked"), [("rs", "source"), ("gast", "pseudo")])
def test_running_statistics_come_only_from_the_configured_objective(config, tracked):
    model, batch = build_tiny_model(f"{config}/small_folder"), build_random_batch()
    reference, batch.progress = copy.deepcopy(model.encoder), 0.9
    model.train_step(batch, OptimWrapper(torch.optim.SGD(model.parameters(), 0.0)))
    reference(batch.source_points if tracked == "source" else batch.target_points)
    for (name, actual), expected in zip(
        model.encoder.named_buffers(), reference.buffers(), strict=True
    ):
        assert "running" not in name or torch.allclose(actual, expected), name
    assert model.encoder.wide.norm.momentum == 0.1


def test_rotation_loss_is_cross_entropy_on_the_angle():
    loss, batch, recorded, scores = run_objective(
        "rotation/small_folder", "rotation", "objective.head"
    )
    rotation_labels = find_rotation_labels("x", batch.target_points.numpy(), recorded)
    assert len(set(rotation_labels)) > 1 and loss == pytest.approx(
        compute_cross_entropy(scores, rotation_labels).mean()
    )


def test_rotation_mixup_weights_each_loss_by_subset_size():
    heads = "objective.heads.0 objective.heads.1"
    loss, batch, recorded, *scores = run_objective(
        "gast/small_folder", "rotation", heads, domains=TARGET_ONLY
    )
    clouds = batch.target_points.numpy()
    split = np.isclose(recorded[..., 0], clouds[..., 0]).all(0).argmin()
    about_x = find_rotation_labels("x", clouds[:, :split], recorded[:, :split])
    about_y = find_rotation_labels("y", clouds[:, : 200 - split], recorded[:, split:])
    losses = [
        compute_cross_entropy(*pair).mean() for pair in zip(scores, (about_x, about_y), strict=True)
    ]
    assert loss == pytest.approx(np.dot(losses, [split, 200 - split]) / 200, rel=1e-5)


def test_puzzle_permutes_cells_and_predicts_the_original_cell():
    loss, batch, recorded, scores = run_objective("resort/small_folder", "puzzle", "objective.head")
    clouds = batch.target_points.numpy()
    np.testing.assert_allclose(
        (recorded - clouds) * 1.5, ((recorded - clouds) * 1.5).round(), atol=1e-5
    )
    for old, new in zip(compute_cells(clouds), compute_cells(recorded), strict=True):
        assert len(set(zip(old, new, strict=True))) == len(set(old)) == len(set(new))
        assert (old != new).mean() > 0.7
    assert loss == pytest.approx(
        compute_cross_entropy(scores, compute_cells(clouds)).mean(), rel=1e-5
    )


@pytest.mark.parametrize("config", ["defrec/small_folder", "defrec/small_parts"])
def test_defrec_loss_is_chamfer_distance_on_the_collapsed_region(config):
    loss, batch, recorded, reconstructed = run_objective(
        config, "defrec", "objective.reconstructor", 400, min_points=15
    )
    expected = []
    for cloud, deformed, output in zip(
        batch.target_points.numpy(), recorded, reconstructed, strict=True
    ):
        moved = (cloud != deformed).any(1)
        regions = (
            cdist(cloud, cloud) <= 0.5
            if "parts" in config
            else compute_cells(cloud)[:, None] == compute_cells(cloud)
        )
        assert moved.sum() >= 15 and (regions == moved).all(1).any()
        squares = cdist(cloud[moved], output[moved], "sqeuclidean")
        expected.append(squares.min(0).mean() + squares.min(1).mean())
    assert loss == pytest.approx(np.mean(expected), rel=1e-4)


def test_collapsed_cell_is_gaussian_around_its_center():
    points = torch.rand(200, 50, 3) * 0.6 + torch.tensor([0.35, -0.3, -0.95])
    moved = CollapseRegion(probability=0.25)({"points": points})["points"]
    chosen = (moved != points).flatten(1).all(1)
    assert 30 < chosen.sum() < 70 and moved[~chosen].equal(points[~chosen])
    np.testing.assert_allclose(moved[chosen].mean((0, 1)), [2 / 3, 0, -2 / 3], atol=0.003)
    np.testing.assert_allclose(moved[chosen].var((0, 1)), 0.001, rtol=0.1)


@pytest.mark.parametrize("config", ["defrec_pcm/small_folder", "defrec_pcm/small_parts"])
def test_mixup_labels_each_point_by_its_source_cloud(config):
    loss, batch, recorded, scores = run_objective(config, "source", "heads.0")
    origins = KDTree(batch.source_points.flatten(0, 1)).query(recorded)[1]
    assert (origins // 200 != np.arange(6)[:, None]).any()
    labels = batch.source_labels.view(6, -1).expand(6, 200).flatten().numpy()[origins]
    per_point = np.broadcast_to(scores.reshape(6, -1, 3), (6, 200, 3))
    assert loss == pytest.approx(compute_cross_entropy(per_point, labels).mean(), rel=1e-5)


def compute_reference_curvature(cloud, k):
    values = np.linalg.eigvalsh(
        [np.cov(cloud[neighbors].T) for neighbors in KDTree(cloud).query(cloud, k)[1]]
    )
    return values[:, 0] / values.sum(1)


def test_curvature_matches_an_eigensolver_and_handles_duplicates():
    points = torch.rand(2, 150, 3)
    points[1, :, 2] = points[1, :, 0] / 2
    for cloud, actual in zip(points.numpy(), ops.compute_curvature(points, 16), strict=True):
        np.testing.assert_allclose(actual, compute_reference_curvature(cloud, 16), atol=5e-4)
    assert ops.compute_curvature(torch.zeros(1, 9, 3), 16).eq(0).all()


def test_distortion_location_loss_is_weighted_by_cell_curvature():
    loss, batch, recorded, scores = run_objective(
        "gast/small_folder", "location", "objective.head", domains=TARGET_ONLY
    )
    expected = []
    for cloud, distorted, row in zip(batch.target_points.numpy(), recorded, scores, strict=True):
        moved, curvature = (cloud != distorted).any(1), compute_reference_curvature(cloud, 8)
        (cell,) = set(compute_cells(cloud[moved]))
        expected.append(curvature[moved].sum() / curvature.sum() * compute_cross_entropy(row, cell))
    assert loss == pytest.approx(np.mean(expected), rel=1e-3)


def test_self_paced_threshold_increases_with_each_round():
    labeller = SelfPaced(build_tiny_model("gast/small_folder"))
    target = [Prediction(None, torch.tensor([[0.81, 0.19], [0.3, 0.7], [0.1, 0.9]]))]
    assert labeller.propose([], target, 0).tolist() == [0, -1, 1]
    assert labeller.propose([], target, 3).tolist() == [-1, -1, 1]


def test_gast_self_trains_in_the_last_third_of_the_schedule(class_directories, tmp_path):
    options = {"train_cfg.rounds": 11, "model.objectives.pseudo.labeller.threshold": 0}
    run_training("gast/small_folder", class_directories, tmp_path, "--epochs", 6, options=options)
    history = torch.load(tmp_path / "last.pth")["history"]
    assert ["loss/pseudo" in entry for entry in history] == [False] * 4 + [True] * 2
    assert ["loss/location" in entry for entry in history] == [True] * 4 + [False] * 2


def test_mmd_matches_scikit_learn():
    first, second, sigmas = torch.randn(5, 4), torch.randn(7, 4) + 1, [0.01, 0.1, 1, 10, 100]
    pairs = (first, first, 1), (second, second, 1), (first, second, -2)
    expected = sum(
        w * rbf_kernel(a.double(), b.double(), 0.5 / s**2).mean()
        for a, b, w in pairs
        for s in sigmas
    )
    assert compute_squared_mmd(first, second, sigmas).item() == pytest.approx(expected, rel=1e-4)


def test_node_offsets_and_pooling_match_their_definition():
    nodes = build_tiny_model("pointdan/small_folder").encoder.nodes.eval()
    points, x = torch.rand(1, 60, 3), torch.randn(1, 60, 8)
    positions, features = nodes.compute_nodes(points, x)
    for i in range(16):
        neighbors = KDTree(points[0]).query(points[0, i], 16)[1]
        ball = [j for j in neighbors if (points[0, j] - points[0, i]).norm() <= 0.3]
        weighted_offsets = nodes.offset(x[0, ball] - x[0, i]).tanh() * (
            points[0, ball] - points[0, i]
        )
        torch.testing.assert_close(positions[0, i], points[0, i] + weighted_offsets.mean(0))
        neighbors = KDTree(points[0]).query(positions[0, i].detach(), 16)[1]
        pooled = nodes.pool.linear(
            torch.cat([x[0, neighbors], points[0, neighbors] - positions[0, i]], 1)
        ).amax(0)
        torch.testing.assert_close(features[0, i], nodes.pool.norm(pooled[None]).relu()[0])


def test_pointdan_reverses_the_discrepancy_and_updates_offsets_only_in_phase_2():
    model, batch, moved = (
        build_tiny_model("pointdan/small_folder").eval(),
        build_random_batch([-1] * 4),
        [],
    )
    task = model.objectives["discrepancy"]
    actual = compute_gradients(model, task(model, batch)["loss"])
    task.reverse = False
    assert_reversed(actual, compute_gradients(model, task(model, batch)["loss"]), 1)
    optimizer, offset = torch.optim.SGD(model.parameters(), 0.1), model.encoder.nodes.offset.weight
    optimizer.register_step_pre_hook(
        lambda *_: moved.append(offset.grad is not None and offset.grad.any())
    )
    model.train().train_step(batch, OptimWrapper(optimizer))
    assert moved == [False, True]


def find_kept_indices(transform, points):
    rows = torch.arange(points.shape[1]).repeat(len(points), 1)
    result = transform({"points": points, "labels": rows})
    assert result["points"].equal(ops.gather(points, result["labels"]))
    return [set(row) for row in result["labels"].tolist()]


def test_drop_patch_removes_a_knn_neighborhood():
    points = torch.rand(3, 100, 3)
    for cloud, kept in zip(points, find_kept_indices(DropPatch(0.24), points), strict=True):
        assert set(range(100)) - kept in map(set, KDTree(cloud).query(cloud, 24)[1])


def test_self_occlusion_keeps_the_frontmost_point_of_each_cell(monkeypatch):
    points = torch.rand(1, 300, 3) * 2 - 1
    monkeypatch.setattr(
        "pcda.transforms.cropping.transform_to_camera_frame", lambda recorded, *_: recorded
    )
    front = {}
    for row, (_, x, y) in sorted(enumerate(points[0].tolist()), key=lambda item: item[1][0]):
        front.setdefault((math.floor(x / 0.25), math.floor(y / 0.25)), row)
    assert find_kept_indices(SelfOcclusion(0.25), points) == [set(front.values())]


def test_uneven_density_drop_probability_is_proportional_to_distance():
    (kept,) = find_kept_indices(UnevenDensity(1.4), torch.zeros(1, 5000, 3))
    assert len(kept) / 5000 == pytest.approx(1 - 1.4 / 2, abs=0.02)


def test_metasets_loss_and_second_order_gradient_match_finite_differences():
    model, batch = build_tiny_model("metasets/small_folder").double().eval(), build_random_batch()
    task, batch.source["points"] = model.objectives["source"], batch.source_points.double()
    task.tasks, task.task_probabilities, task.inner_lr, task.split_batch = (
        [dict],
        torch.ones(1),
        0.05,
        False,
    )
    direction = {name: torch.randn_like(value) for name, value in model.named_parameters()}

    def compute_adapted_loss(shift):
        model_copy, supervised = copy.deepcopy(model), Supervised(model)
        for name, value in model_copy.named_parameters():
            value.data += shift * direction[name]
        supervised(model_copy, batch)["loss"].backward()
        torch.optim.SGD(model_copy.parameters(), 0.05).step()
        return supervised(model_copy, batch)["loss"].item()

    loss = task(model, batch)["loss"]
    directional_derivative = sum(
        (grad * direction[name]).sum() for name, grad in compute_gradients(model, loss).items()
    )
    assert loss.item() == pytest.approx(compute_adapted_loss(0))
    assert directional_derivative.item() == pytest.approx(
        (compute_adapted_loss(1e-7) - compute_adapted_loss(-1e-7)) / 2e-7, rel=1e-5
    )


@torch.no_grad()
def test_metasets_task_probabilities_are_the_softmax_of_validation_losses():
    model, batch = build_tiny_model("metasets/small_folder").eval(), build_random_batch()
    task, clouds = (
        model.objectives["source"],
        {"points": batch.source_points, "labels": batch.source_labels},
    )
    task.tasks = [dict, lambda each: {**each, "points": each["points"] * 50}]
    task.review(
        model, [{key: value[rows] for key, value in clouds.items()} for rows in ([0], [1, 2, 3])]
    )
    scores = [
        model.scores(model.encoder(batch.source_points * size))[0].numpy() for size in (1, 50)
    ]
    losses = [compute_cross_entropy(each, batch.source_labels).mean() for each in scores]
    np.testing.assert_allclose(task.task_probabilities, softmax(losses), rtol=1e-4)
