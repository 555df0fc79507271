"""GLRV's losses and voting, compared with values computed from the paper's equations."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    LENIENT_VOTE,
    assert_same_weights,
    build_random_batch,
    build_tiny_model,
    build_train_arguments,
    interrupt_in_epoch,
    run_training,
)
from hypothesis import given
from hypothesis import strategies as st
from mmengine.optim import OptimWrapper
from sklearn.neighbors import NearestNeighbors

from pcda.cli import main
from pcda.clouds import UNLABELLED
from pcda.engine.optimizers import PerPhaseOptimWrapper
from pcda.labellers import ReliableVote, voting
from pcda.models import Prediction
from pcda.transforms.regions import sample_cell

PROBABILITIES = [  # [classifier, cloud, class]
    [[0.5, 0.25, 0.25], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6], [0.3, 0.3, 0.4]],
    [[0.25, 0.5, 0.25], [0.4, 0.4, 0.2], [0.1, 0.1, 0.8], [0.3, 0.6, 0.1]],
]


@pytest.fixture
def model():
    return build_tiny_model("glrv/small_folder")


def compute_fixed_loss(model, name, batch):
    model.scores = lambda _: torch.tensor(PROBABILITIES).log()
    return model.objectives[name](model, batch)["loss"].item()


def record_calls(module, calls):
    module.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output)))


def test_source_loss_matches_equation_3(model):
    batch = build_random_batch()
    batch.source["labels"] = torch.tensor([0, 1, 2, 0])
    expected = -math.log(0.5 * 0.8 * 0.6 * 0.3 * 0.25 * 0.4 * 0.8 * 0.3) / 4
    assert compute_fixed_loss(model, "source", batch) == pytest.approx(expected)


def test_pseudo_label_loss_matches_equation_10_on_selected_clouds(model):
    expected = -math.log(0.5 * 0.6 * 0.25 * 0.8) / 2
    assert compute_fixed_loss(model, "pseudo", build_random_batch()) == pytest.approx(expected)


def test_discrepancy_matches_equation_4_on_unselected_clouds(model):
    expected = ((0.3 + 0.4 + 0.1) + (0 + 0.3 + 0.3)) / (2 * 3)
    assert compute_fixed_loss(model, "discrepancy", build_random_batch()) == pytest.approx(expected)


def test_prediction_averages_both_classifiers(model):
    model.scores = lambda _: torch.tensor(PROBABILITIES).log()
    probabilities = model.eval().predict(torch.rand(4, 32, 3)).probabilities
    np.testing.assert_allclose(probabilities, np.mean(PROBABILITIES, 0), atol=1e-6)


def test_scale_loss_matches_equation_1_with_one_axis_scaled(model):
    batch, task, calls = build_random_batch([UNLABELLED] * 200), model.objectives["scale"], []
    record_calls(model.encoder, calls), record_calls(task.regressor, calls)
    loss = task(model, batch)["loss"]
    ratios = (calls[0][0] / batch.target_points).numpy()
    scales, predicted = ratios[:, 0], calls[1][1].detach().numpy()
    np.testing.assert_allclose(ratios, np.repeat(scales[:, None], 32, 1), rtol=1e-5)
    assert ((scales != 1).sum(1) == 1).all() and (scales != 1).any(0).all()
    assert 0.5 <= scales.min() < 0.55 and 1.45 < scales.max() <= 1.5
    assert loss.item() == pytest.approx(np.sum((predicted - scales) ** 2) / 200, rel=1e-4)


def test_squeeze_loss_matches_equation_2_on_one_flattened_cell():
    model = build_tiny_model("glrv/small_folder", {"model.objectives.squeeze.min_points": 12})
    batch, task, calls = build_random_batch(points=300), model.objectives["squeeze"], []
    record_calls(model.encoder, calls), record_calls(task.reconstructor, calls)
    loss, expected = task(model, batch)["loss"], 0
    arrays = batch.target_points.numpy(), calls[0][0].numpy(), calls[1][1].detach().numpy()
    for cloud, encoder_input, reconstructed in zip(*arrays, strict=True):
        moved, cells = (cloud != encoder_input).any(1), np.digitize(cloud, [-1 / 3, 1 / 3])
        (axis,) = np.flatnonzero((cloud != encoder_input).any(0))
        assert moved.sum() >= 12 and (moved == (cells == cells[moved][0]).all(1)).all()
        np.testing.assert_allclose(encoder_input[moved, axis], cloud[moved, axis].mean(), atol=1e-6)
        expected += np.sum((reconstructed[moved] - cloud[moved]) ** 2) / 4
    assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_sample_cell_falls_back_to_the_most_populated_cell():
    points = torch.tensor([[[0.9, 0.9, 0.9], [0.0, 0.0, 0.0], [0.8, 0.8, 1.2]]])
    assert sample_cell(points, 3, 40)[0].tolist() == [[True, False, True]]


def run_vote(source, labels, target, **options):
    labeller = ReliableVote(SimpleNamespace(segments=False, num_classes=3), **options)
    batches = zip(source.split(7), labels.split(7), strict=True)
    return labeller.propose(
        ((Prediction(features, None), batch_labels) for features, batch_labels in batches),
        (Prediction(features, None) for features in target.split(7)),
        0,
    )


@given(st.integers(1, 10), st.sampled_from([0.6, 0.7, 0.8, 1.0]), st.integers(0, 99))
def test_vote_matches_equations_6_to_9(k, threshold, seed):
    torch.manual_seed(seed)
    labels = torch.randint(3, (40,))
    source = (torch.eye(3)[labels] + 0.4 * torch.randn(40, 3)) * (torch.rand(40, 1) + 0.1)
    target, expected = torch.randn(30, 3), []
    search = NearestNeighbors(n_neighbors=k, metric="cosine").fit(source)
    for neighbors in search.kneighbors(target)[1]:
        ((label, votes),) = Counter(labels[neighbors].tolist()).most_common(1)
        expected.append(label if votes / k >= threshold else UNLABELLED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(voting, "BLOCK_ROWS", 8)
        assert run_vote(source, labels, target, k=k, threshold=threshold).tolist() == expected


def test_balanced_selection_takes_the_same_fraction_of_each_class():
    def make_unit_vectors(*degrees):
        angles = torch.tensor(degrees).deg2rad()
        return torch.stack([angles.cos(), angles.sin()], 1)

    source, labels = make_unit_vectors(0.0, 1, 2, 90, 91, 92), torch.tensor([0, 0, 0, 1, 1, 2])
    target = make_unit_vectors(1.0, 5, 10, 15, 80, 90, 100, 110)
    assert run_vote(source, labels, target, k=3).tolist() == [0, 0, 0, 0, -1, -1, -1, -1]
    assert run_vote(source, labels, target, k=3, balanced=True).tolist() == [
        0,
        0,
        -1,
        -1,
        -1,
        1,
        1,
        -1,
    ]


SHARED = [{"encoder", "heads"}, {"encoder", "scale"}, {"encoder", "squeeze"}]
PSEUDO, ADVERSARIAL = [{"encoder", "heads"}], [{"heads"}, {"encoder"}]


@pytest.mark.parametrize(
    ("pseudo_labels", "expected"),
    [
        ([-1, -1, -1], SHARED + ADVERSARIAL),
        ([-1, 2, -1], SHARED + PSEUDO + ADVERSARIAL),
        ([0, 2, -1], SHARED + PSEUDO + ADVERSARIAL),
        ([0, 2, 1], SHARED + PSEUDO),
    ],
)
def test_phases_update_the_modules_of_algorithm_1(model, pseudo_labels, expected):
    updated_modules, optimizer = [], torch.optim.Adam(model.parameters())

    def record_updated_modules(*_):
        names = [name for name, p in model.named_parameters() if p.grad is not None]
        updated_modules.append({name.removeprefix("objectives.").split(".")[0] for name in names})

    optimizer.register_step_pre_hook(record_updated_modules)
    losses = model.train_step(build_random_batch(pseudo_labels), OptimWrapper(optimizer))
    assert updated_modules == expected
    assert all(loss.isfinite() for loss in losses.values())


@pytest.mark.parametrize(("phase", "sign"), [("disagree", 1), ("agree", -1)])
def test_heads_maximize_and_encoder_minimizes_the_discrepancy(phase, sign):
    model = build_tiny_model("glrv/small_folder", {"model.objectives.source.weight": 0}).eval()
    model.phases, batch = {phase: model.phases[phase]}, build_random_batch()
    before = model.train_step(batch, OptimWrapper(torch.optim.SGD(model.parameters(), 0.01)))
    after = model.objectives["discrepancy"](model, batch)["loss"]
    assert sign * (after - before["discrepancy"]) > 0


def test_mean_reduction_divides_the_error_by_the_cell_point_count(monkeypatch):
    model, batch = build_tiny_model("glrv/dgcnn_folder"), build_random_batch()
    region = torch.arange(32) < torch.tensor([[1], [5], [9], [32]])
    task, reconstructed = model.objectives["squeeze"], batch.target_points + 0.5
    monkeypatch.setattr(task, "repair", lambda *_: (region, None, reconstructed))
    assert task(model, batch)["loss"].item() == pytest.approx(3 * 0.5**2)


def test_per_phase_optimizer_matches_separate_adam_instances():
    actual, expected = (torch.ones(3, requires_grad=True) for _ in range(2))
    wrapper = PerPhaseOptimWrapper(torch.optim.Adam([actual], 0.1))
    separate = {scale: torch.optim.Adam([expected], 0.1) for scale in (1, -100)}
    for scale in [1, -100] * 3:
        wrapper.select_phase(str(scale))
        wrapper.update_params(scale * actual.square().sum())
        OptimWrapper(separate[scale]).update_params(scale * expected.square().sum())
    assert actual.equal(expected)


def test_per_phase_optimizer_state_resumes_exactly(class_directories, tmp_path, monkeypatch):
    options = LENIENT_VOTE | {"default_hooks.early_stop": None, "model.encoder.align": False}
    run_training(
        "glrv/dgcnn_folder", class_directories, tmp_path / "uninterrupted", options=options
    )
    states = torch.load(tmp_path / "uninterrupted/last.pth")["optimizer"]
    assert set(states) == {"source", "scale", "squeeze", "pseudo", "disagree", "agree"}
    with monkeypatch.context() as patch:
        interrupt_in_epoch(patch, 3)
        assert (
            main(
                build_train_arguments(
                    "glrv/dgcnn_folder", class_directories, tmp_path, options=options
                )
            )
            == 130
        )
    run_training("glrv/dgcnn_folder", class_directories, tmp_path, "--resume", options=options)
    assert_same_weights(tmp_path / "uninterrupted", tmp_path)
