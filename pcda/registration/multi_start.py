"""Global registration by ICP from the poses that an index of rendered views proposes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pcda.errors import require
from pcda.registration import viewpoints
from pcda.registration.icp import run_icp
from pcda.registration.jit import Array
from pcda.registration.model import SurfaceModel
from pcda.registration.poses import build_poses, invert_poses, transform_points, validate_pose
from pcda.registration.results import Decision, Fit, Match
from pcda.registration.scan import (
    MIN_POINT_COUNT,
    Scan,
    ScanView,
    build_scan_view,
    find_valid_points,
    prepare_scan,
)
from pcda.registration.search import (
    CANDIDATE_STAGES,
    REFINEMENT_STAGES,
    STAGES,
    Hypotheses,
    Stage,
    run_stages,
)
from pcda.registration.view_index import ViewIndex
from pcda.registry import REGISTRATIONS

# The tolerance combines random noise with systematic errors of the sensor and of the model, which
# are invisible in local planes, and grow with the object's size.
NOISE_FACTOR = 4.0
RADIUS_FACTOR = 0.05
# The calibrated thresholds on `1 - fitness` are linear in its median over the accepted crops. The
# offsets cover the errors that remain with a perfect sensor.
REJECTION_SLOPE, REJECTION_OFFSET = 1.5, 0.08
CONFIDENCE_SLOPE, CONFIDENCE_OFFSET = 1.3, 0.04
MIN_CALIBRATION_CROPS = 20


class _Result(NamedTuple):
    """The best pose of one model."""

    fitness: float
    model_index: int
    camera_to_model: Array
    view: ScanView


@REGISTRATIONS.register_module()
class MultiStartICP:
    """Estimates a model's pose in a single-view scan, without an initial pose or training.

    Rendered views that resemble the scan give several hundred initial poses. Robust ICP refines
    them by successive halving, and a comparison of depth images verifies the best ones.

    In all methods, `points` has shape `[N, 3]` and may be in any frame. `viewpoint` is the
    sensor's position in that frame, shape `[3]`. By default, it is the origin where that is
    plausible, and is estimated otherwise, which is slower and less accurate.

    Args:
        tolerance: The inlier distance in the scan's unit. By default, it follows from each
            scan's noise and size.
        min_fitness: The fitness below which the decision is `NO_FIT`.
        confident_fitness: The fitness from which the decision can be `CONFIDENT`.
        early_stop_fitness: The fitness of a candidate class that skips the search of the other
            classes. It is high, because a model that resembles the right one also fits well.
        ambiguity_ratio: Two classes are ambiguous if their values of `1 - fitness` differ by less
            than this factor. The decision is then `DOUBTFUL`, and the likelier candidate wins.
    """

    def __init__(
        self,
        tolerance: float | None = None,
        min_fitness: float = 0.67,
        confident_fitness: float = 0.76,
        early_stop_fitness: float = 0.96,
        ambiguity_ratio: float = 1.3,
    ) -> None:
        require(
            tolerance is None or 0 < tolerance < np.inf,
            f"tolerance must be positive and finite, not {tolerance}.",
        )
        require(
            0 <= min_fitness <= confident_fitness <= early_stop_fitness <= 1,
            f"min_fitness ({min_fitness}), confident_fitness ({confident_fitness}) and "
            f"early_stop_fitness ({early_stop_fitness}) must be in increasing order, from 0 to 1.",
        )
        require(ambiguity_ratio >= 1, f"ambiguity_ratio must be at least 1, not {ambiguity_ratio}.")
        self.tolerance, self.ambiguity_ratio = tolerance, ambiguity_ratio
        self.early_stop_fitness = early_stop_fitness
        self.min_fitness, self.confident_fitness = min_fitness, confident_fitness

    def register(
        self, model: SurfaceModel, points: Array, viewpoint: Array | None = None
    ) -> Fit | None:
        """Return the pose of `model` in a crop.

        The result is `None` if the crop has too few points, or if no view of the model has a
        plausible size, as happens when the units differ.
        """
        return self.match(ViewIndex([model]), lambda _: model, [""], points, (), viewpoint).fit

    def refine(
        self, model: SurfaceModel, points: Array, pose: Array, viewpoint: Array | None = None
    ) -> Fit:
        """Return the local optimum near `pose`, shape `[4, 4]`, which is defined as `Fit.pose`."""
        scan_to_model = invert_poses(validate_pose(pose) @ build_poses(np.eye(3), model.center))
        scan = prepare_scan(points)
        require(scan, f"points must have at least {MIN_POINT_COUNT} distinct, connected points.")
        assert scan is not None

        def refine_view(view: ScanView) -> list[_Result]:
            poses = scan_to_model @ invert_poses(view.scan_to_camera[None])
            hypotheses = Hypotheses(np.zeros(1, int), poses, np.zeros(1))
            tolerance = self.compute_tolerance(scan)
            best = run_stages(REFINEMENT_STAGES, hypotheses, lambda _: model, view, tolerance)
            return [_Result(float(best.scores[0]), 0, best.poses[0], view)]

        return self._build_fit(model, scan, self._search_views(scan, viewpoint, refine_view)[0])

    def match(
        self,
        index: ViewIndex,
        get_model: Callable[[int], SurfaceModel],
        labels: Sequence[str],
        points: Array,
        candidates: Sequence[str] = (),
        viewpoint: Array | None = None,
        trust_candidate: bool = False,
    ) -> Match:
        """Find the model that fits a crop best. `ModelCatalog.match` calls this method.

        Args:
            index: The views of all models.
            get_model: Returns the model for a model index.
            labels: The class of each model.
            points: The crop.
            candidates: Classes to verify first, likeliest first.
            viewpoint: The sensor's position.
            trust_candidate: Whether a confident fit of the first candidate ends the search.
        """
        scan = prepare_scan(points)
        if scan is None:
            return Match(None, None, Decision.NO_FIT, {})
        is_candidate, tolerance = np.isin(labels, candidates), self.compute_tolerance(scan)

        def search_view(view: ScanView) -> list[_Result]:
            search = partial(_search_models, index, get_model, view, tolerance)
            results = search(is_candidate, CANDIDATE_STAGES) if is_candidate.any() else []
            is_trusted = (
                trust_candidate and results and labels[results[0].model_index] == candidates[0]
            )
            threshold = self.confident_fitness if is_trusted else self.early_stop_fitness
            if _get_max_fitness(results) < threshold:
                results += search(np.ones_like(is_candidate), STAGES)
            return results

        results = self._search_views(scan, viewpoint, search_view)
        if not results:
            return Match(None, None, Decision.NO_FIT, {})
        class_results: dict[str, _Result] = {}
        for result in results:
            class_results.setdefault(labels[result.model_index], result)
        class_fitness = {label: result.fitness for label, result in class_results.items()}
        label, decision = self.select_class(class_fitness, candidates)
        assert label is not None
        best = class_results[label]
        fit = self._build_fit(get_model(best.model_index), scan, best)
        return Match(label, fit, decision, class_fitness)

    def compute_tolerance(self, scan: Scan) -> float:
        """Return the inlier distance for `scan`."""
        return self.tolerance or float(
            np.hypot(NOISE_FACTOR * scan.noise, RADIUS_FACTOR * scan.radius)
        )

    def calibrate_thresholds(self, fitness: Array) -> dict[str, float]:
        """Raise the thresholds to suit a sensor, since a precise one lets wrong models fit too.

        Args:
            fitness: The best fitness of each of the sensor's crops, shape `[N]`. Most of those
                above `min_fitness` must show known objects.

        Returns:
            The new thresholds, as arguments of the constructor.
        """
        accepted = fitness[fitness >= self.min_fitness]
        if len(accepted) >= MIN_CALIBRATION_CROPS:
            misfit = 1 - float(np.median(accepted))
            min_fitness = 1 - REJECTION_SLOPE * misfit - REJECTION_OFFSET
            confident_fitness = 1 - CONFIDENCE_SLOPE * misfit - CONFIDENCE_OFFSET
            self.min_fitness = max(self.min_fitness, min_fitness)
            self.confident_fitness = max(self.confident_fitness, confident_fitness)
            self.early_stop_fitness = max(self.early_stop_fitness, self.confident_fitness)
        names = "min_fitness", "confident_fitness", "early_stop_fitness"
        return {name: getattr(self, name) for name in names}

    def select_class(
        self, class_fitness: Mapping[str, float], candidates: Sequence[str] = ()
    ) -> tuple[str | None, Decision]:
        """Return the class and the decision. `class_fitness` is in decreasing order."""
        label, best_fitness = next(iter(class_fitness.items()), (None, 0.0))
        if label is None or best_fitness < self.min_fitness:
            return label, Decision.NO_FIT
        min_fitness = max(self.min_fitness, 1 - self.ambiguity_ratio * (1 - best_fitness))
        tied = [name for name, fitness in class_fitness.items() if fitness >= min_fitness]
        if len(tied) > 1:
            return next((name for name in candidates if name in tied), label), Decision.DOUBTFUL
        is_confident = best_fitness >= self.confident_fitness
        return label, Decision.CONFIDENT if is_confident else Decision.DOUBTFUL

    def _search_views(
        self, scan: Scan, viewpoint: Array | None, search: Callable[[ScanView], list[_Result]]
    ) -> list[_Result]:
        """Run `search` from each possible viewpoint, and return the results, best first."""
        if viewpoint is not None:
            viewpoint = np.asarray(viewpoint, np.float64)
            require(viewpoint.shape == (3,), f"viewpoint must have shape (3,), not {viewpoint}.")
            results = search(build_scan_view(scan, viewpoint))
        elif viewpoints.is_in_camera_frame(scan):
            results = search(build_scan_view(scan, np.zeros(3)))
        else:
            is_plausible = viewpoints.is_origin_plausible(scan)
            results = search(build_scan_view(scan, np.zeros(3))) if is_plausible else []
            # An origin that is plausible by coincidence is rarely on the optical axis as well.
            is_likely = viewpoints.is_near_optical_axis(scan)
            threshold = self.confident_fitness if is_likely else self.early_stop_fitness
            if _get_max_fitness(results) < threshold:
                for estimate in viewpoints.estimate_viewpoints(scan):
                    results += search(build_scan_view(scan, estimate))
        return sorted(results, key=lambda result: -result.fitness)

    def _build_fit(self, model: SurfaceModel, scan: Scan, result: _Result) -> Fit:
        scan_to_camera, is_valid = result.view.scan_to_camera, find_valid_points(scan.points)
        points = transform_points(scan_to_camera, scan.points[is_valid])
        residuals = np.full(len(scan.points), np.nan)
        residuals[is_valid] = run_icp(model, points, result.camera_to_model[None], np.zeros(0))[1][
            0
        ]
        scan_to_model = (
            build_poses(np.eye(3), model.center) @ result.camera_to_model @ scan_to_camera
        )
        tolerance = self.compute_tolerance(scan)
        inliers, viewpoint = np.abs(residuals) <= tolerance, invert_poses(scan_to_camera)[:3, 3]
        return Fit(
            invert_poses(scan_to_model), result.fitness, residuals, inliers, tolerance, viewpoint
        )


def _get_max_fitness(results: Sequence[_Result]) -> float:
    return max((result.fitness for result in results), default=0.0)


def _search_models(
    index: ViewIndex,
    get_model: Callable[[int], SurfaceModel],
    view: ScanView,
    tolerance: float,
    is_enabled: Array,
    stages: Sequence[Stage],
) -> list[_Result]:
    """Return the best poses of the enabled models that reach the last stage."""
    model_indices, poses = index.propose_poses(
        view.points, is_enabled, stages[0].hypothesis_count, stages[0].max_per_model
    )
    hypotheses = Hypotheses(model_indices, poses, np.zeros(len(poses)))
    best = run_stages(stages, hypotheses, get_model, view, tolerance)
    return [
        _Result(float(score), int(model_index), pose, view)
        for model_index, pose, score in zip(*best, strict=True)
    ]
