"""Fitting the simulator to a target, and the clouds that it produces."""

import numpy as np
import pytest
import scipy.stats
import torch
from helpers import CLASSES
from hypothesis import given
from hypothesis import strategies as st

from pcda.apis import load_config
from pcda.datasets import Arrays, OrderedLoader, Scenario
from pcda.datasets.generated import generate_shape
from pcda.preprocessing.normalization import compute_fps_indices, normalize_cloud
from pcda.simulation import FittedSimulator
from pcda.simulation.mixtures import (
    compute_energy_distance,
    compute_separability,
    estimate_level_probabilities,
)
from pcda.transforms import Degradation

PART_STEPS = load_config("recommended/small_parts").train_dataloader.degrade.steps
CLASS_STEPS = {name: step for name, step in PART_STEPS.items() if "shares" not in step}
CLASS_STEPS["cut"] = dict(type="PlaneCrop", keep=0.4)
SENSOR_STEPS = load_config("recommended/small_folder").train_dataloader.degrade.steps


def build_sampler(seed, corrupt=lambda points, _: points):
    """Return a function that samples random batches of generated furniture."""
    generator = np.random.default_rng(seed)
    shapes = [
        corrupt(generate_shape(name, False, generator).points, generator) for name in CLASSES * 30
    ]
    clouds = [normalize_cloud(points, "z").points for points in shapes]
    stored = np.stack([c[o] for c, o in zip(clouds, compute_fps_indices(clouds, 512), strict=True)])
    counts = [min(512, len(cloud)) for cloud in clouds]
    stored_clouds = {"points": stored, "counts": counts, "labels": np.arange(90) % 3}

    def sample_batch(count):
        rows = torch.randint(90, (count,))
        return {key: torch.as_tensor(value)[rows] for key, value in stored_clouds.items()}

    return sample_batch


def fit_simulator(target, **options):
    simulator = FittedSimulator(CLASS_STEPS, **options)
    simulator.fit(build_sampler(0), target)
    return simulator


def add_noise(points, generator):
    return points + generator.laplace(0, 0.012 * np.ptp(points, axis=0).max(), points.shape)


def crop_half(points, generator):
    sides = points[:, :2] @ generator.normal(size=2)
    return points[sides < np.median(sides)]


@pytest.mark.parametrize(
    ("corrupt", "expected"), [(lambda p, _: p, set()), (add_noise, {"noise"}), (crop_half, {"cut"})]
)
def test_fit_recovers_only_the_applied_corruption(corrupt, expected):
    probabilities = fit_simulator(build_sampler(1, corrupt), simulations=512).probabilities
    assert {name for name, values in probabilities.items() if values[2:].sum() > 0.5} == expected


def test_verification_keeps_true_corruption_and_drops_false_one(monkeypatch):
    fixed_probabilities = torch.tensor([[0.0, 0, 1, 0]] * 2)
    monkeypatch.setattr(
        "pcda.simulation.fitting.estimate_level_probabilities", lambda *_: fixed_probabilities
    )
    simulator = FittedSimulator(
        {name: CLASS_STEPS[name] for name in ("clutter", "noise")}, True, 128, True
    )
    simulator.fit(build_sampler(0), build_sampler(1, add_noise))
    assert [row["none"] for row in simulator.summary()] == [100, 0]


def test_uncorrupted_target_fits_zero_severity():
    simulator = FittedSimulator(SENSOR_STEPS, simulations=512)
    simulator.fit(build_sampler(0), build_sampler(1))
    assert simulator.separability < 0.7 and "prior" not in simulator.format_fit_summary()
    assert all(
        simulator.probabilities[name][0] > 0.7 for name in ("view", "edge", "fragment", "leaning")
    )


def test_unmatched_target_is_reported_and_uses_prior():
    def replace_with_helix(points, generator):
        angles = generator.uniform(0, 12, len(points))
        return np.column_stack(
            [np.cos(angles), np.sin(angles), angles * generator.uniform(0.1, 0.2)]
        )

    simulator = FittedSimulator(SENSOR_STEPS, simulations=256)
    simulator.fit(build_sampler(0), build_sampler(1, replace_with_helix))
    assert "replaced by the prior" in simulator.format_fit_summary()
    prior_names = [
        row["corruption"] for row in simulator.summary() if row["probabilities"] == "prior"
    ]
    assert len(prior_names) > 3
    for name in prior_names:
        torch.testing.assert_close(simulator.probabilities[name], simulator.priors[name])


def test_separability_matches_bayes_accuracy_of_two_gaussians():
    first, second = torch.randn(3000, 5), torch.randn(1000, 5)
    assert compute_separability(first, second) == pytest.approx(0.5, abs=0.03)
    second[:, 0] += 2
    assert compute_separability(first, second) == pytest.approx(scipy.stats.norm.cdf(1), abs=0.03)


def test_cropped_cloud_is_upsampled_on_its_surface_without_duplicates():
    square = torch.rand(4, 256, 3) * torch.tensor([1.0, 1, 0])
    clouds = {"points": square, "labels": torch.zeros(4).long(), "counts": torch.full((4,), 256)}
    steps = {"cut": dict(type="PlaneCrop", keep=0.3, shares=[0, 0, 0, 1])}
    for points in FittedSimulator(steps, thin=False)(clouds, 256)["points"]:
        assert len(points.unique(dim=0)) == 256 and points[:, 2].abs().max() == 0


def test_energy_distance_matches_scipy():
    first, second = torch.randn(20, 1), torch.rand(15, 1)
    expected = scipy.stats.energy_distance(first[:, 0], second[:, 0]) ** 2
    assert compute_energy_distance(first, second).item() == pytest.approx(expected, abs=1e-4)


def test_em_recovers_mixture_weights_of_overlapping_gaussians():
    levels = torch.randint(3, (6000, 1))
    true_levels = torch.tensor([0.7, 0.0, 0.3]).multinomial(3000, replacement=True)[:, None]
    simulated, observed = (3 * level + torch.randn(level.shape) for level in (levels, true_levels))
    weights = estimate_level_probabilities(simulated, levels, observed, torch.full((1, 3), 1 / 3))
    assert weights[0].tolist() == pytest.approx([0.7, 0.0, 0.3], abs=0.04)


def test_fit_is_independent_of_global_random_state():
    results = []
    for seed in 1, 2:
        before = torch.manual_seed(seed).get_state()
        results.append(fit_simulator(build_sampler(1), simulations=1).summary())
        assert torch.get_rng_state().equal(before)
    assert results[0] == results[1]


class NumpyNoise(Degradation):
    def __call__(self, clouds, strength):
        noise = np.random.rand(*clouds["points"].shape).astype("f4")
        return {"points": clouds["points"] + torch.from_numpy(noise)}


def test_corruption_with_numpy_randomness_is_deterministic():
    scenario, results = Scenario({}, 32, 32), []
    scenario.set_in_memory_domain("source", Arrays(np.random.rand(30, 40, 3), range(30)))
    clouds = scenario.load_dataset("source")
    for seed in 1, 2:
        np.random.seed(seed)
        simulator = FittedSimulator({"noise": dict(type=NumpyNoise)}, simulations=1)
        simulator.fit(clouds.sample_batch, clouds.sample_batch)
        scans = OrderedLoader(clouds, 32, 16, torch.device("cpu"), simulator=simulator)
        results.append((simulator.probabilities, list(scans)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_source_is_subsampled_to_target_distinct_point_count():
    simulator, source = FittedSimulator({}), build_sampler(0)
    simulator.fit(source, build_sampler(1, lambda points, _: np.tile(points[:50], (20, 1))))
    assert [len(cloud.unique(dim=0)) for cloud in simulator(source(4), 64)["points"]] == [50] * 4


@given(st.integers(3, 80), st.integers(2, 100), st.sampled_from([1e-4, 1.0]))
def test_maximum_severity_produces_valid_clouds(count, point_count, thickness):
    steps = {**PART_STEPS, **CLASS_STEPS, **SENSOR_STEPS, "flying": dict(type="FlyingPixels")}
    simulator = FittedSimulator(
        {name: {**step, "shares": [0, 0, 0, 1]} for name, step in steps.items()}
    )
    rows = torch.arange(max(count, point_count)) % count
    points = (torch.rand(4, count, 3) - 0.5) * torch.tensor([1, 1, thickness])
    labels, counts = torch.randint(-1, 3, (4, count)), torch.full((4,), count)
    output = simulator(
        {"points": points[:, rows], "labels": labels[:, rows], "counts": counts}, point_count
    )
    assert (
        output["labels"].shape == output["points"].shape[:2]
        and output["labels"].shape[1] >= point_count
    )
    assert output["points"].norm(dim=2).max() < 1.001 and output["counts"].min() > 0


def test_part_labels_stay_aligned_through_simulation():
    points = build_sampler(0)(8)["points"]
    clouds = {"points": points, "labels": torch.arange(512).expand(8, -1)}
    simulator = FittedSimulator(
        {name: dict(CLASS_STEPS[name], shares=[0, 1, 1, 1]) for name in ("occlusion", "cut")}
    )
    output = simulator({**clouds, "counts": torch.full((8,), 512)}, 64)
    for before, after, rows in zip(points, output["points"], output["labels"], strict=True):
        np.testing.assert_allclose(
            after, normalize_cloud(before[rows].numpy(), "z").points, atol=1e-5
        )
