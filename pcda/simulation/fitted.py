"""A simulator whose corruption probabilities are fitted to the unlabeled target."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcda.clouds import Clouds, take_points
from pcda.errors import require
from pcda.geometry.canonicalization import CanonicalFrame, canonicalize
from pcda.registry import DEGRADATIONS, SIMULATORS
from pcda.simulation.base import BatchSampler, Simulator
from pcda.simulation.descriptors import compute_descriptors
from pcda.simulation.fitting import (
    BATCH_SIZE,
    INITIAL_PROBABILITIES,
    LevelProbabilities,
    ProbabilityFitter,
    compute_prior_weight,
)
from pcda.simulation.steps import (
    SEVERITY_LEVELS,
    apply_corruptions,
    resample_clouds,
    sample_levels,
    subsample_mask,
)
from pcda.transforms.augmentation import RandomPose
from pcda.transforms.base import Degradation
from pcda.transforms.geometry import normalize_to_unit_ball
from pcda.transforms.sampling import sample_farthest_points
from pcda.utils.seeding import use_seed

MIN_DESCRIPTOR_POINTS, MAX_DESCRIPTOR_POINTS = 32, 256
MIN_MEASURED_CROPS = 10
MIN_MEASURED_SEVERITY = 0.08  # A lower one counts as the level "none".
# Only crops that fit well are measured, so the prior has to supply the severe cases.
MEASURED_PRIOR_WEIGHT = 0.25


def _parse_probabilities(key: str, weights: Any) -> Tensor:
    """Validate and normalize the severity level weights of the config key `key`."""
    has_all_levels = isinstance(weights, list | tuple) and len(weights) == len(SEVERITY_LEVELS)
    require(
        has_all_levels
        and all(isinstance(weight, int | float) and 0 <= weight < np.inf for weight in weights)
        and sum(weights),
        f"{key} must be four weights with a positive sum and none negative, one for each severity "
        f"level ({', '.join(SEVERITY_LEVELS)}), not {weights!r}.",
    )
    return torch.tensor(weights) / sum(weights)


def _count_distinct_points(points: Tensor) -> Tensor:
    """Return counts `[B]` without duplicates, with which some files are padded to a fixed size."""
    return torch.tensor([len(np.unique(cloud, axis=0)) for cloud in points.numpy()])


def _find_unique_clouds(batches: list[Clouds]) -> Tensor:
    """Return the index of the first occurrence of each cloud in the concatenated `batches`."""
    first_points = torch.cat([clouds["points"][:, 0] for clouds in batches])
    return torch.from_numpy(np.unique(first_points.numpy(), axis=0, return_index=True)[1])


def _pad_clouds(clouds: Clouds, min_points: int) -> Clouds:
    """Repeat the points of a batch that has fewer than `min_points`."""
    batch_size, point_count, _ = clouds["points"].shape
    if point_count >= min_points:
        return clouds
    return take_points(clouds, (torch.arange(min_points) % point_count).expand(batch_size, -1))


@SIMULATORS.register_module()
class FittedSimulator(Simulator):
    """Apply a sequence of corruptions, each at a random severity level for each cloud.

    The probabilities of the four levels are fitted to the target. If simulated and real clouds
    remain separable, the fit is unreliable, and the probabilities move toward their prior. See
    docs/methods/recommended.md.

    Args:
        steps: Configs of corruptions by name, in order. Each may also have `shares`, fixed weights
            of the levels that replace the fit, and `usual`, the prior weights.
        thin: Whether each cloud is subsampled to the point count of a random target cloud.
        simulations: The number of simulated clouds in each round of the fit.
        verify: Whether a fitted corruption is disabled unless it reduces the energy distance to the
            target. Otherwise the fit may attribute a difference in shape to a corruption.
        any_pose: Whether the target has arbitrary orientation. Each cloud is then rotated at random
            first, and corruptions that set `needs_up_axis` are skipped.
    """

    def __init__(
        self,
        steps: Mapping[str, Any],
        thin: bool = True,
        simulations: int = 1536,
        verify: bool = False,
        any_pose: bool = False,
    ) -> None:
        require(simulations > 0, f"simulations must be positive, not {simulations}.")
        self.thin, self.verify, self.any_pose = thin, verify, any_pose
        self.batch_count = math.ceil(simulations / BATCH_SIZE)
        self.steps: dict[str, Degradation] = {}
        self.probabilities: LevelProbabilities = {}
        self.priors: LevelProbabilities = {}
        self.fitted_names: list[str] = []
        self.origins: dict[str, str] = {}
        self.separability: float | None = None
        self.target_counts: Tensor | None = None
        self.target_radius: float | None = None  # the median, in meters
        for name, config in steps.items():
            if config is not None:
                self._add_corruption(name, config)

    def _add_corruption(self, name: str, config: Any) -> None:
        require(isinstance(config, Mapping), f"steps.{name} must be a dict, not {config!r}.")
        options = dict(config)
        weights, prior_weights = options.pop("shares", None), options.pop("usual", None)
        corruption = DEGRADATIONS.build(options)
        if self.any_pose and corruption.needs_up_axis:
            return
        self.steps[name] = corruption
        if prior_weights is not None:
            self.priors[name] = _parse_probabilities(f"steps.{name}.usual", prior_weights)
        if weights is None:
            self.fitted_names.append(name)
            weights = INITIAL_PROBABILITIES
        self.probabilities[name] = _parse_probabilities(f"steps.{name}.shares", weights)

    def __call__(self, clouds: Clouds, num_points: int) -> Clouds:
        levels = sample_levels(self.probabilities, len(clouds["points"]))
        return self._simulate_scans(clouds, levels, num_points)

    def _simulate_scans(
        self, clouds: Clouds, levels: Mapping[str, Tensor], num_points: int
    ) -> Clouds:
        if self.any_pose:
            clouds = RandomPose().transform(clouds)
        clouds = apply_corruptions(_pad_clouds(clouds, num_points), self.steps, levels)
        if self.target_counts is None:
            return resample_clouds(clouds, num_points, num_points)
        indices = torch.randint(len(self.target_counts), (len(clouds["points"]), 1))
        counts = self.target_counts[indices]
        if counts.min() < clouds["points"].shape[1]:
            clouds = subsample_mask(clouds, counts)
        return resample_clouds(clouds, num_points, counts)

    def state_dict(self) -> dict[str, Any]:
        return {
            "shares": self.probabilities,
            "target_counts": self.target_counts,
            "separability": self.separability,
            "origins": self.origins,
            "target_radius": self.target_radius,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.probabilities = {
            name: value for name, value in state["shares"].items() if name in self.steps
        }
        self.target_counts = state["target_counts"]
        self.separability = state.get("separability")
        self.origins = state.get("origins", {})
        self.target_radius = state.get("target_radius")

    def fit(self, source: BatchSampler, target: BatchSampler) -> None:
        """Fit with a fixed seed, so that the result depends only on the data."""
        with use_seed(0):
            scans = [target(BATCH_SIZE) for _ in range(self.batch_count)]
            counts = torch.cat([_count_distinct_points(clouds["points"]) for clouds in scans])
            self.target_counts = counts if self.thin else None
            if "size" in scans[0]:
                self.target_radius = float(torch.cat([clouds["size"] for clouds in scans]).median())
            if self.fitted_names:
                self._fit_probabilities(source, scans, counts)

    def apply_measurements(self, measurements: Mapping[str, Tensor]) -> None:
        """Replace the fit of each measured corruption by the histogram of its severities."""
        if min(map(len, measurements.values()), default=0) < MIN_MEASURED_CROPS:
            return
        max_level = len(SEVERITY_LEVELS) - 1
        for name in list(self.fitted_names):
            severities = self.steps[name].estimate_severity(measurements)
            if severities is None:
                continue
            levels = (severities * max_level).ceil().clamp(max=max_level).long()
            levels[severities < MIN_MEASURED_SEVERITY] = 0
            histogram = levels.bincount(minlength=max_level + 1) / len(levels)
            prior = self.priors.get(name, self.probabilities[name])
            self.probabilities[name] = histogram.lerp(prior, MEASURED_PRIOR_WEIGHT)
            self.origins[name] = "measured"
            self.fitted_names.remove(name)

    def _compute_descriptors(self, clouds: Clouds) -> Tensor:
        frame: CanonicalFrame | None = "axes" if self.any_pose else None
        return compute_descriptors(canonicalize(clouds["points"], frame))

    def _fit_probabilities(self, source: BatchSampler, scans: list[Clouds], counts: Tensor) -> None:
        lower_quartile = counts.float().quantile(0.25)
        point_count = int(lower_quartile.clamp(MIN_DESCRIPTOR_POINTS, MAX_DESCRIPTOR_POINTS))

        def simulate_descriptors(
            probabilities: LevelProbabilities, cloud_count: int
        ) -> tuple[Tensor, Mapping[str, Tensor]]:
            levels = sample_levels(probabilities, cloud_count)
            simulated = self._simulate_scans(source(cloud_count), levels, point_count)
            return self._compute_descriptors(simulated), levels

        observed = []
        for clouds in scans:
            sample = sample_farthest_points(_pad_clouds(clouds, point_count), point_count)
            observed.append(self._compute_descriptors(normalize_to_unit_ball(sample)))
        fitter = ProbabilityFitter(
            simulate_descriptors, torch.cat(observed), self.fitted_names, self.batch_count
        )
        self.probabilities = fitter.estimate_probabilities(self.probabilities)
        if self.verify:
            self.probabilities = fitter.disable_ineffective_corruptions(self.probabilities)
        self.separability = fitter.measure_separability(
            self.probabilities, _find_unique_clouds(scans)
        )
        if prior_weight := compute_prior_weight(self.separability):
            self.probabilities, origins = fitter.blend_priors(
                self.probabilities, self.priors, prior_weight
            )
            self.origins |= origins

    def format_fit_summary(self) -> str:
        if self.separability is None:
            return ""
        score = (
            f"A linear classifier separates simulated from real scans with {self.separability:.0%} "
            "accuracy, where 50% means that they are indistinguishable. This does not predict the "
            "accuracy on the target."
        )
        prior_weight = compute_prior_weight(self.separability)
        if not prior_weight or not self.priors:
            return score
        action = "blended with" if prior_weight < 1 else "replaced by"
        return f"{score} At this separability, the fitted probabilities are {action} the prior."

    def summary(self) -> list[dict[str, Any]]:
        """Return a row for each corruption, with its level probabilities in percent."""
        rows = []
        for name, probabilities in self.probabilities.items():
            origin = self.origins.get(name, "fitted" if name in self.fitted_names else "fixed")
            percentages = (100 * probabilities).round().long().tolist()
            rows.append(
                {
                    "corruption": name,
                    # Checkpoints store the prior's origin as "usual", the name of its config key.
                    "probabilities": "prior" if origin == "usual" else origin,
                    **dict(zip(SEVERITY_LEVELS, percentages, strict=True)),
                    "at maximum severity": self._format_max_severity(name),
                }
            )
        return rows

    def _format_max_severity(self, name: str) -> str:
        """Describe the upper end of the highest level that has a nonzero probability."""
        max_level = int(self.probabilities[name].nonzero().max())
        if not max_level:
            return "disabled"
        severity = max_level / (len(SEVERITY_LEVELS) - 1)
        return self.steps[name].format_severity(severity, self.target_radius)
