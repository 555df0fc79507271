"""Consistency of labels, channels and size in training batches, and class balancing."""

import numpy as np
import pytest
import torch

from pcda.apis import load_config
from pcda.datasets import Arrays, Scenario, TrainLoader


def test_simulator_keeps_channels_and_size_consistent_with_points(tmp_path):
    """The channel is each point's height in meters, which these steps do not change."""
    points = np.random.default_rng(0).random((8, 300, 3)) * [1, 2, 5]
    tables = np.concatenate([points, points[..., 2:]], 2)
    units = {"source_unit": "m", "target_unit": "m"}
    scenario = Scenario({}, 32, 200, channels=["height"], **units)
    scenario.set_in_memory_domain("source", Arrays(tables, range(8), channels=["height"]))
    steps = load_config("recommended/small_folder").train_dataloader.degrade.steps
    selected_steps = {name: dict(steps[name], shares=[1, 1, 0, 0]) for name in ("view", "edge")}
    augment = dict(crop=dict(type="DropPatch"), turn=dict(type="RandomTurn"))
    clouds, degrade = (
        scenario.load_dataset("source"),
        dict(type="FittedSimulator", steps=selected_steps),
    )
    for batch in TrainLoader(clouds, clouds, 32, torch.device("cpu"), 4, 3, augment, None, degrade):
        assert "labels" not in batch.target
        for domain in batch.source, batch.target:
            offsets = (
                domain["points"][..., 2] * domain["size"][:, None] - domain["channels"][..., 0]
            )
            assert offsets.std(1).max() < 1e-4


def test_part_labels_stay_aligned_through_preprocessing_and_augmentation(tmp_path):
    """The part label is the sign of z, which is invariant to yaw."""
    generator = np.random.default_rng(0)
    for index, size in enumerate([5, 20, 40, 3000]):
        half = generator.uniform([-1, -1, 0.2], 1, (size, 3))
        table = np.column_stack([np.vstack([half, -half]), np.repeat([10, 9], size)])
        np.save(
            tmp_path / f"{index}.npy", np.vstack([[np.nan, 0, 0, 9], generator.permutation(table)])
        )
    clouds = Scenario(dict(type="PartFolder"), 32, 64, source=str(tmp_path)).load_dataset("source")
    augment = dict(crop=dict(type="PlaneCrop"), turn=dict(type="RandomTurn"))
    assert clouds.classes == ["9", "10"]
    for batch in TrainLoader(clouds, clouds, 32, torch.device("cpu"), 4, 5, augment):
        assert batch.source_labels.equal((batch.source_points[..., 2] > 0).long())


def test_balanced_loader_samples_classes_equally():
    clouds, labels = np.random.rand(33, 40, 3), ["a"] * 30 + ["b"] * 3
    scenario = Scenario({}, 32, 32)
    scenario.set_in_memory_domain("source", Arrays(clouds, labels))
    source = scenario.load_dataset("source")
    loader = TrainLoader(source, source, 32, torch.device("cpu"), 32, 40, balance=True)
    labels_drawn = torch.cat([batch.source_labels for batch in loader])
    assert labels_drawn.float().mean() == pytest.approx(0.5, abs=0.05)
