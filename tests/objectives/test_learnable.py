"""The learnable task, Chamfer distance and plane cropping."""

import numpy as np
import pytest
import torch
from helpers import build_random_batch, build_tiny_model
from hypothesis import given
from hypothesis import strategies as st
from mmengine.optim import OptimWrapper
from scipy.optimize import linprog
from scipy.spatial import KDTree

from pcda import ops
from pcda.transforms import PlaneCrop


def build_task(**options):
    options = {"region_points": 10, **options}
    overrides = {f"model.objectives.deform.{key}": value for key, value in options.items()}
    model = build_tiny_model("learnable/small_folder", overrides)
    return model, model.objectives["deform"]


def compute_reference_chamfer(first, second):
    pairs = (first, second), (second, first)
    return sum(np.mean(KDTree(other).query(queries)[0] ** 2) for queries, other in pairs)


@given(st.integers(1, 200), st.integers(1, 200))
def test_chamfer_distance_matches_a_kd_tree(first_size, second_size):
    first, second = torch.rand(2, first_size, 3), torch.rand(2, second_size, 3)
    expected = [
        compute_reference_chamfer(*pair) for pair in zip(first.numpy(), second.numpy(), strict=True)
    ]
    np.testing.assert_allclose(ops.chamfer_distance(first, second), expected, rtol=1e-4)


def test_chamfer_gradients_match_finite_differences():
    clouds = [torch.rand(2, n, 3, dtype=torch.float64, requires_grad=True) for n in (7, 11)]
    assert torch.autograd.gradcheck(ops.chamfer_distance, clouds)


@pytest.mark.parametrize("shift", [0.01, 0.2])
def test_deformation_is_bounded_and_limited_to_a_knn_neighborhood(shift):
    _, task = build_task(shift=shift)
    task.deformer.out.weight.data *= 1000
    points = torch.rand(6, 40, 3, dtype=torch.float64)
    deformed, region = task.double().deform_points(points)
    displacements = (deformed - points).norm(dim=2)
    assert 0.99 * shift < displacements.max() <= shift
    for cloud, displacement, inside in zip(
        points.numpy(), displacements, region.tolist(), strict=True
    ):
        assert set(displacement.nonzero()[:, 0].tolist()) == set(inside)
        assert set(inside) in [set(row) for row in KDTree(cloud).query(cloud, 10)[1].tolist()]


def test_loss_matches_equation_3_averaged_over_two_regions():
    model, task = build_task(rebuild=3, destroy=7)
    batch, displacements, reconstructed = build_random_batch(), [], []
    task.deformer.register_forward_hook(lambda _, x, y: displacements.append((x[0], y.detach())))
    task.reconstructor.register_forward_hook(lambda _, x, y: reconstructed.append(y.detach()))
    losses = task(model, batch)
    original, deformed = (torch.cat(column).numpy() for column in zip(*displacements, strict=True))
    assert len(displacements) == 2 and not displacements[0][0].equal(displacements[1][0])
    assert np.isin(original, batch.target_points).all()
    for name, factor, clouds in (
        ("rebuild", 3, torch.cat(reconstructed).numpy()),
        ("destroy", -7, deformed),
    ):
        expected = factor * np.mean(list(map(compute_reference_chamfer, clouds, original)))
        assert losses[name].item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("module_name", "rebuild", "destroy", "loss_name"),
    [
        ("objectives.deform.deformer", 0, 1, "destroy"),  # -CD: the deformation grows
        ("objectives.deform.deformer", 1, 0, "rebuild"),  # the minimization is joint
        ("objectives.deform.reconstructor", 1, 1, "rebuild"),
        ("encoder", 1, 1, "rebuild"),
    ],
)
def test_gradient_step_on_each_module_decreases_its_loss_term(
    module_name, rebuild, destroy, loss_name
):
    model, task = build_task(rebuild=rebuild, destroy=destroy)
    model, batch = model.double(), build_random_batch()
    batch.target["points"] = batch.target_points.double()

    def compute_losses():
        torch.manual_seed(1)
        return task(model, batch)

    before = compute_losses()
    sum(before.values()).backward()
    torch.optim.SGD(model.get_submodule(module_name).parameters(), 1e-5).step()
    after = compute_losses()
    assert after[loss_name] < before[loss_name]
    assert before["destroy"] <= 0 <= before["rebuild"]
    assert "deformer" in module_name or after["destroy"] == before["destroy"]


def test_learned_augmentation_trains_the_deformer_and_then_the_classifier():
    model = build_tiny_model("learnable/pointnet_pointda_augment")
    wrapper, encoder_inputs = OptimWrapper(torch.optim.Adam(model.parameters())), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: encoder_inputs.append(inputs[0]))
    batch = build_random_batch([-1] * 16)
    batch.target["points"] = None  # neither stage reads the target
    for batch.progress, expected in (0.2, {"objectives"}), (0.25, {"encoder", "heads"}):
        before = {name: value.clone() for name, value in model.state_dict().items()}
        model.train().train_step(batch, wrapper)
        changed = [
            name for name, value in model.state_dict().items() if not value.equal(before[name])
        ]
        assert {name.split(".")[0] for name in changed} == expected
    (points,) = encoder_inputs
    displacements = (points - batch.source_points).norm(dim=2).amax(1)
    assert 0 < (displacements > 0).sum() < 16 and displacements.max() < 0.05


def test_plane_crop_keeps_a_half_space_with_its_labels():
    points = torch.randn(3, 200, 3)
    cropped = PlaneCrop()({"points": points, "labels": torch.arange(200).repeat(3, 1)})
    assert cropped["points"].shape == (3, 147, 3)
    for cloud, kept, rows in zip(points, cropped["points"], cropped["labels"], strict=True):
        assert cloud[rows].equal(kept)
        sides = np.where(np.isin(range(200), rows), -1, 1)[:, None]
        constraints = sides * np.column_stack([cloud, np.ones(200)])
        assert linprog(np.zeros(4), constraints, -np.ones(200), bounds=(None, None)).success
