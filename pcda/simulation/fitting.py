"""Estimation of the severity level probabilities under which simulated scans match the target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pcda.simulation.mixtures import (
    compute_energy_distance,
    compute_separability,
    estimate_level_probabilities,
)
from pcda.simulation.steps import SEVERITY_LEVELS
from pcda.utils.seeding import use_seed

LevelProbabilities = dict[str, Tensor]  # shape [4] for each corruption name

INITIAL_PROBABILITIES = (0.4, 0.2, 0.2, 0.2)
ROUND_COUNT = 3
BATCH_SIZE = 64
# `verify` keeps a corruption if disabling it multiplies the energy distance by at least this.
MIN_ABLATION_DISTANCE_RATIO = 1.03
PRIOR_RAMP_START, PRIOR_RAMP_END = 0.68, 0.76  # the separabilities for prior weights 0 and 1
# Fitted probabilities override the prior if they multiply the energy distance by less than this.
MAX_OVERRIDE_DISTANCE_RATIO = 0.85
RESIDUAL_PRIOR_WEIGHT = 0.25  # remains after an override, for diversity
MIN_UNIQUE_TARGET_CLOUDS = 20  # to measure separability


def compute_prior_weight(accuracy: float | None) -> float:
    """Map the separability `accuracy` linearly to a prior weight in [0, 1]; None gives 0."""
    weight = ((accuracy or 0) - PRIOR_RAMP_START) / (PRIOR_RAMP_END - PRIOR_RAMP_START)
    return min(1, max(0, weight))


@dataclass(frozen=True)
class ProbabilityFitter:
    """Fit level probabilities by comparing the descriptors of simulated and target clouds.

    Args:
        simulate: Maps level probabilities and a count to the descriptors `[count, F]` of simulated
            scans, and to the sampled levels `[count]` of each corruption.
        observed: The target's descriptors, shape `[M, F]`.
        fitted_names: The corruptions whose probabilities are estimated.
        batch_count: The number of simulated batches in each round.
    """

    simulate: Callable[[LevelProbabilities, int], tuple[Tensor, Mapping[str, Tensor]]]
    observed: Tensor
    fitted_names: Sequence[str]
    batch_count: int

    def estimate_probabilities(self, probabilities: LevelProbabilities) -> LevelProbabilities:
        """Refine `probabilities` in rounds; each adds simulations near the current estimate."""
        names = self.fitted_names
        initial = torch.tensor([INITIAL_PROBABILITIES] * len(names))
        features, labels = [], []
        for _ in range(ROUND_COUNT):
            proposal = {name: probabilities[name].lerp(initial[0], 0.3) for name in names}
            for _ in range(self.batch_count):
                descriptors, levels = self.simulate(probabilities | proposal, BATCH_SIZE)
                features.append(descriptors)
                labels.append(torch.stack([levels[name] for name in names], 1))
            estimates = estimate_level_probabilities(
                torch.cat(features), torch.cat(labels), self.observed, initial
            ).round(decimals=2)
            probabilities = probabilities | dict(zip(names, estimates, strict=True))
        return probabilities

    def disable_ineffective_corruptions(
        self, probabilities: LevelProbabilities
    ) -> LevelProbabilities:
        """Return `probabilities` with corruptions disabled that barely reduce the distance."""
        disabled = torch.eye(len(SEVERITY_LEVELS))[0]
        ablations = dict.fromkeys(self.fitted_names, disabled)
        ratios = self._compute_distance_ratios(probabilities, ablations)
        return probabilities | {
            name: disabled for name, ratio in ratios.items() if ratio < MIN_ABLATION_DISTANCE_RATIO
        }

    def measure_separability(
        self, probabilities: LevelProbabilities, unique_indices: Tensor
    ) -> float | None:
        """Measure how well a linear classifier separates simulated from target clouds.

        Args:
            probabilities: The level probabilities to simulate.
            unique_indices: The rows of `observed` without duplicates, which would leak between the
                cross-validation folds.

        Returns:
            The balanced accuracy, or None if the target has too few clouds.
        """
        if len(unique_indices) < MIN_UNIQUE_TARGET_CLOUDS:
            return None
        batch_count = min(self.batch_count, 8)
        batches = [self.simulate(probabilities, BATCH_SIZE)[0] for _ in range(batch_count)]
        return compute_separability(torch.cat(batches), self.observed[unique_indices])

    def blend_priors(
        self, probabilities: LevelProbabilities, priors: LevelProbabilities, prior_weight: float
    ) -> tuple[LevelProbabilities, dict[str, str]]:
        """Interpolate fitted probabilities toward their priors, unless they match much better.

        Args:
            probabilities: The current level probabilities.
            priors: The priors of the corruptions that have one.
            prior_weight: The interpolation weight, from 0 to 1.

        Returns:
            The new probabilities, and the origin of each that has a prior: "fitted", "blended", or
            "usual" for the prior itself.
        """
        fitted = {name: probabilities[name] for name in self.fitted_names if name in priors}
        blended = {name: fitted[name].lerp(priors[name], prior_weight) for name in fitted}
        probabilities = probabilities | blended
        origins = dict.fromkeys(fitted, "usual" if prior_weight == 1 else "blended")
        for name, ratio in self._compute_distance_ratios(probabilities, fitted).items():
            if ratio < MAX_OVERRIDE_DISTANCE_RATIO:
                residual_weight = RESIDUAL_PRIOR_WEIGHT * prior_weight
                probabilities[name] = fitted[name].lerp(priors[name], residual_weight)
                origins[name] = "fitted"
        return probabilities, origins

    def _compute_distance_ratios(
        self, probabilities: LevelProbabilities, alternatives: LevelProbabilities
    ) -> dict[str, float]:
        """Return the factor by which each alternative alone changes the energy distance."""

        def simulate_descriptors(overrides: LevelProbabilities) -> Tensor:
            with use_seed(1):  # common random numbers reduce the variance of the comparison
                return self.simulate(probabilities | overrides, 3 * BATCH_SIZE)[0]

        baseline = simulate_descriptors({})
        scale = torch.cat([baseline, self.observed[: len(baseline)]]).std(0) + 1e-6

        def compute_distance(simulated: Tensor) -> float:
            return float(compute_energy_distance(simulated / scale, self.observed / scale)) + 1e-9

        baseline_distance = compute_distance(baseline)
        return {
            name: compute_distance(simulate_descriptors({name: alternative})) / baseline_distance
            for name, alternative in alternatives.items()
        }
