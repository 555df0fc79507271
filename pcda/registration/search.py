"""Successive halving of pose hypotheses, across models, within a fixed budget."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pcda.registration.icp import run_icp
from pcda.registration.jit import Array
from pcda.registration.model import SurfaceModel
from pcda.registration.scan import ScanView
from pcda.registration.verification import compute_fitness, verify_poses
from pcda.registration.view_index import select_top_per_group

COARSE_SCALE = 0.35  # the first scale of the robust loss, in units of the scan's radius


class Stage(NamedTuple):
    """One round of ICP and scoring.

    Attributes:
        hypothesis_count: The number of hypotheses that enter the stage.
        max_per_model: The maximum number of them for one model.
        point_count: The number of scan points.
        iteration_count: The number of ICP iterations.
        coarseness: The first and the last scale of the robust loss, on a logarithmic axis from
            the tolerance (0) to `COARSE_SCALE` (1). Scores use the last scale as the tolerance.
        surfel_count: The number of surfels to render. At 0, only the residuals are scored.
        search_neighbors: See `run_icp`.
        min_score_ratio: The fraction of the best score that a hypothesis needs to enter the stage.
    """

    hypothesis_count: int
    max_per_model: int
    point_count: int
    iteration_count: int
    coarseness: tuple[float, float]
    surfel_count: int
    search_neighbors: bool
    min_score_ratio: float = 0.0


STAGES = (
    Stage(600, 100, 32, 5, (1.0, 0.3), 0, False),
    Stage(100, 24, 96, 6, (0.5, 0.0), 384, False, 0.75),
    Stage(16, 4, 256, 6, (0.2, 0.0), 1536, True, 0.7),
    Stage(4, 1, 1024, 3, (0.0, 0.0), 4096, True, 0.85),
)
# A few candidate classes need a smaller budget, and the search of all models includes them again.
CANDIDATE_STAGES = tuple(
    stage._replace(hypothesis_count=count, max_per_model=max_per_model)
    for stage, count, max_per_model in zip(STAGES, (120, 20, 4, 2), (60, 10, 2, 1), strict=True)
)
REFINEMENT_STAGES = (Stage(1, 1, 256, 16, (1.0, 0.0), 0, True), STAGES[-1])


class Hypotheses(NamedTuple):
    """Poses of models: indices `[H]`, camera-to-model transforms `[H, 4, 4]`, and scores `[H]`."""

    model_indices: Array
    poses: Array
    scores: Array

    def select(self, indices: Array) -> "Hypotheses":
        """Return the hypotheses at `indices`."""
        return Hypotheses(*(values[indices] for values in self))


def _select_hypotheses(hypotheses: Hypotheses, stage: Stage) -> Hypotheses:
    model_indices, _, scores = hypotheses
    rows = select_top_per_group(scores, model_indices, stage.hypothesis_count, stage.max_per_model)
    is_kept = scores[rows] >= stage.min_score_ratio * scores.max(initial=0)
    # The second best model always continues, because a match reports its fitness.
    is_kept[np.flatnonzero(model_indices[rows] != model_indices[rows[:1]])[:1]] = True
    return hypotheses.select(rows[is_kept])


def run_stages(
    stages: Sequence[Stage],
    hypotheses: Hypotheses,
    get_model: Callable[[int], SurfaceModel],
    view: ScanView,
    tolerance: float,
) -> Hypotheses:
    """Refine and score hypotheses, and pass only the best ones to each next stage.

    Args:
        stages: The schedule.
        hypotheses: The initial poses.
        get_model: Returns the model for a model index.
        view: The scan.
        tolerance: The distance up to which a point is an inlier.

    Returns:
        The hypotheses of the last stage, in order of decreasing fitness.
    """
    radius = np.linalg.norm(view.points - view.points.mean(0), axis=1).mean()
    scale_ratio = max(COARSE_SCALE * radius / tolerance, 1)
    for stage in stages:
        model_indices, poses, scores = hypotheses = _select_hypotheses(hypotheses, stage)
        scales = tolerance * scale_ratio ** np.linspace(*stage.coarseness, stage.iteration_count)
        points = view.points[: stage.point_count]
        residuals = np.zeros((len(poses), len(points)), np.float32)
        areas = np.zeros((len(poses), 4))
        for model_index in set(model_indices.tolist()):
            model, rows = get_model(model_index), np.flatnonzero(model_indices == model_index)
            poses[rows], residuals[rows] = run_icp(
                model, points, poses[rows], scales, stage.search_neighbors
            )
            if stage.surfel_count:
                areas[rows] = verify_poses(
                    model, view.image, poses[rows], scales[-1], stage.surfel_count
                )
        scores[:] = compute_fitness(residuals, scales[-1], areas if stage.surfel_count else None)
    return hypotheses.select(np.argsort(-hypotheses.scores))
