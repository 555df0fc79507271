"""The loader's `on_device`, on a GPU or else on an emulated device."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from emulated_cuda import emulate_device

from pcda.apis import load_config
from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.datasets import Arrays, Scenario, TrainLoader, device_builder

CLOUD_COUNT = 12


@pytest.fixture
def device():
    is_available = torch.cuda.is_available()
    return nullcontext(torch.device("cuda")) if is_available else emulate_device()


def load_clouds(has_parts=False):
    """The channel `index` identifies each cloud, and equals its class."""
    points = np.random.default_rng(0).random((CLOUD_COUNT, 96, 3)) * [1, 2, 3]
    indices = np.arange(CLOUD_COUNT)[:, None, None] * np.ones_like(points[..., :1])
    labels = (
        (points[..., 2] > 1).astype(int) if has_parts else [f"{i:02}" for i in range(CLOUD_COUNT)]
    )
    scenario = Scenario({}, 16, 64, channels=["index"], source_unit="m", target_unit="m")
    tables = np.concatenate([points, indices], 2)
    scenario.set_in_memory_domain("source", Arrays(tables, labels, channels=["index"]))
    return scenario.load_dataset("source")


def read_epoch(clouds, device, on_device=True, **options):
    options |= {"batch_size": 8, "steps_per_epoch": 3, "workers": 0, "on_device": on_device}
    loader = TrainLoader(clouds, clouds, 16, device, **options)
    if loader.simulator:
        loader.simulator.target_counts = torch.tensor([12, 40])
        loader.simulator.probabilities = dict.fromkeys(loader.simulator.steps, torch.ones(4))
    if clouds.cache.parts is None:
        loader.pseudo_labels = torch.tensor([0, UNLABELLED] * (CLOUD_COUNT // 2))
    steps = []
    for batch in loader:
        entries = [*batch.source.values(), *batch.target.values()]
        assert all(value.device.type == device.type and len(value) == 8 for value in entries)
        assert "labels" not in batch.target
        steps.append(
            {
                f"{role}_{key}": value.cpu()
                for role in ("source", "target")
                for key, value in batch.clouds(role).items()
            }
        )
    assert not loader.simulator or loader.simulator.target_counts.is_cpu
    return {key: torch.stack([step[key] for step in steps]) for key in steps[0]}


@pytest.mark.parametrize("config", ["wide_folder", "wide_catalogue", "wide_parts"])
def test_default_simulates_on_the_device(config, device):
    options = load_config(f"recommended/{config}").train_dataloader
    clouds = load_clouds(has_parts="parts" in config)
    with device as active_device:
        epoch = read_epoch(clouds, active_device, **options)
    points = epoch["source_points"]
    assert points.shape == (3, 8, 16, 3) and 0.9 < points.norm(dim=3).amax(2).min() < 1.1
    assert (epoch["source_labels"] == OOD_LABEL).any() == bool(options.get("impostors"))


@pytest.mark.parametrize("max_resident_points", [0, 2**20])
def test_each_slot_has_the_same_cloud_as_on_the_host(max_resident_points, device, monkeypatch):
    monkeypatch.setattr(device_builder, "MAX_RESIDENT_POINTS", max_resident_points)
    clouds, options = load_clouds(), {"adopt": dict(pseudo=0.25)}
    expected = read_epoch(clouds, torch.device("cpu"), on_device=False, **options)
    with device as active_device:
        actual = read_epoch(clouds, active_device, **options)
    for key in "source_channels", "source_labels", "source_size", "target_channels":
        assert actual[key].equal(expected[key]), key


def test_batches_depend_only_on_the_loader_seed(device):
    clouds, options = load_clouds(), {"augment": dict(jitter=dict(type="Jitter"))}
    epochs = []
    with device as active_device:
        for seed in 1, 2:
            torch.manual_seed(seed)
            epochs.append(read_epoch(clouds, active_device, **options))
            next_value = torch.rand(1, device=active_device).cpu()
            torch.manual_seed(seed)
            assert torch.rand(1, device=active_device).cpu() == next_value
    torch.testing.assert_close(*epochs, rtol=0, atol=0)
