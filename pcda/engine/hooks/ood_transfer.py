"""Keeps a checkpoint's out-of-distribution (OOD) detector valid during source-free adaptation."""

from collections.abc import Mapping

import torch
from mmengine.hooks import Hook
from torch import Tensor
from torch.nn import functional

from pcda.checkpoint.serialization import Checkpoint
from pcda.clouds import OOD_LABEL
from pcda.datasets import PointCloudDataset
from pcda.engine.hooks.ood_detector import (
    MAX_TARGET_CLOUDS,
    DetectorInputs,
    FitOODDetector,
    compute_detector_inputs,
)
from pcda.engine.prediction import build_unsharded_loader
from pcda.engine.trainer import Trainer
from pcda.models.ood import OODDetector, build_embeddings, is_rejected
from pcda.models.rejection import MIN_DISTANCE, ThresholdSamples
from pcda.registry import HOOKS

RIDGE_PENALTY = 0.1  # For unit-norm features.
MIN_MATCHED_QUANTILE, MAX_MATCHED_QUANTILE = 0.5, 0.95


@HOOKS.register_module()
class TransferOODDetector(Hook):
    """Moves the initial checkpoint's OOD detector into the feature space of the adapted encoder.

    Without the source, the reference features cannot be recomputed, so `transfer_detector` maps
    them. Clouds with a class in `--labels` become references too, and if any is labeled `unknown`,
    the labels set the threshold. The hook does nothing if the checkpoint has no detector.
    """

    priority = FitOODDetector.priority

    def __init__(self) -> None:
        # The checkpoint's detector, and the `features` and `scores` of a target sample under it.
        self.initial_state: dict[str, Tensor] = {}

    @torch.no_grad()
    def before_train(self, runner: Trainer) -> None:
        detector = runner.network.calibration.ood_detector
        if detector and not self.initial_state:
            inputs = _compute_inputs(runner, runner.train_dataloader.target)
            sample_state = {"features": inputs.features, "scores": detector(*inputs)}
            self.initial_state = detector.get_state() | sample_state

    def before_val_epoch(self, runner: Trainer) -> None:
        self._update_detector(runner)

    def before_pseudo_labeling(self, runner: Trainer) -> None:
        self._update_detector(runner)

    @torch.no_grad()
    def _update_detector(self, runner: Trainer) -> None:
        if not self.initial_state:
            return
        loader = runner.train_dataloader
        state = {key: value.to(loader.device) for key, value in self.initial_state.items()}
        inputs = _compute_inputs(runner, loader.target)
        detector = transfer_detector(state, inputs)
        if loader.given:
            detector = _apply_labels(runner, detector, inputs)
        runner.network.calibration.ood_detector = detector

    def before_save_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        if "optimizer" in checkpoint:
            checkpoint["initial_ood_detector"] = self.initial_state

    def after_load_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        self.initial_state = checkpoint["initial_ood_detector"]


def transfer_detector(state: Mapping[str, Tensor], inputs: DetectorInputs) -> OODDetector:
    """Map a detector's references to a new feature space, and rescale its threshold.

    Ridge regression on N clouds predicts how a normalized feature changes between the spaces, so
    directions that these clouds do not span stay as they are. The new threshold accepts the same
    fraction of the clouds. If nothing has changed, the result equals the old detector.

    Args:
        state: The old detector's state, with the clouds' old `features` `[N, D]` and their old
            OOD `scores` `[N]`.
        inputs: The same clouds under the new network.

    Returns:
        The new detector.
    """
    width = inputs.features.shape[1]
    center = state["centre"] + (inputs.features - state["features"]).mean(0)
    old = functional.normalize(state["features"] - state["centre"])
    new = functional.normalize(inputs.features - center)
    gram = old.T @ old + RIDGE_PENALTY * torch.eye(width, device=old.device)
    change = torch.linalg.solve(gram, old.T @ (new - old))
    references, extents = state["known"].float().tensor_split([width], 1)
    norms = references.norm(dim=1, keepdim=True)  # A centroid of references is shorter than 1.
    known = torch.cat([norms * functional.normalize(references + references @ change), extents], 1)
    detector = OODDetector({"centre": center, "known": known.half(), "limit": state["limit"]})
    accepted_fraction = (~is_rejected(state["scores"])).float().mean()
    level = accepted_fraction.clamp(MIN_MATCHED_QUANTILE, MAX_MATCHED_QUANTILE)
    new_score, old_score = (
        scores.quantile(level).clamp_min(MIN_DISTANCE)
        for scores in (detector(*inputs), state["scores"])
    )
    detector.limit = detector.limit * new_score / old_score
    return detector


def _apply_labels(runner: Trainer, detector: OODDetector, sample: DetectorInputs) -> OODDetector:
    """Add the clouds that have a class as references, and fit the threshold to any OOD labels."""
    given, rejection = runner.train_dataloader.given, runner.network.calibration.rejection
    is_ood = given.get_class_indices() == OOD_LABEL
    known, unknown = (
        _compute_inputs(runner, given.select_subset(mask)) for mask in (~is_ood, is_ood)
    )
    embeddings = build_embeddings(known.features - detector.centre, known.extents)
    state = detector.get_state()
    detector = OODDetector({**state, "known": torch.cat([state["known"], embeddings.half()])})
    if is_ood.any() and rejection:
        samples = ThresholdSamples(  # Scores are distances in units of the current threshold.
            simulated=torch.empty(0),
            unlabeled=detector(*sample),
            known=detector(*known, leave_one_out=True),
            unknown=detector(*unknown),
        )
        detector.limit = detector.limit * rejection.compute_threshold(samples)
    return detector


def _compute_inputs(runner: Trainer, dataset: PointCloudDataset) -> DetectorInputs:
    loader = build_unsharded_loader(runner, dataset.sample_subset(MAX_TARGET_CLOUDS))
    return compute_detector_inputs(runner.network.eval(), loader)
