"""Fits the out-of-distribution (OOD) detector of `model.reject`."""

from typing import NamedTuple

import torch
from mmengine.hooks import Hook
from mmengine.runner import Priority
from torch import Tensor

from pcda.clouds import OOD_LABEL, UNLABELLED
from pcda.datasets import OrderedLoader, PointCloudDataset
from pcda.engine.prediction import build_simulated_loader, build_unsharded_loader
from pcda.engine.trainer import Trainer
from pcda.models import Network
from pcda.models.ood import OODDetector
from pcda.models.rejection import ThresholdSamples
from pcda.models.size import EXTENT_COUNT
from pcda.registry import HOOKS

# The number of simulated scans that form the in-distribution reference.
REFERENCE_SCANS_PER_CLASS = 400
MIN_REFERENCE_SCANS, MAX_REFERENCE_SCANS = 2000, 10000
INTERMEDIATE_REFERENCE_SCANS = 1000  # Before the last epoch.
# The number of clouds whose OOD scores determine the threshold.
HELD_OUT_SCANS, MAX_TARGET_CLOUDS = 500, 1000


class DetectorInputs(NamedTuple):
    """The arguments of `OODDetector.forward` for N clouds."""

    features: Tensor  # [N, D]
    probabilities: Tensor  # [N, classes]
    extents: Tensor  # [N, 4]


@HOOKS.register_module()
class FitOODDetector(Hook):
    """Fits the OOD detector, if `model.reject` is set.

    It runs before each validation, so that every checkpoint has a detector, and before
    pseudo-labeling, so that a labeller can exclude OOD objects.
    """

    priority = Priority.BELOW_NORMAL.value + 1  # After FitTemperature, which affects the scores.

    def before_val_epoch(self, runner: Trainer) -> None:
        self._update_detector(runner)

    def before_pseudo_labeling(self, runner: Trainer) -> None:
        self._update_detector(runner)

    @torch.no_grad()
    def _update_detector(self, runner: Trainer) -> None:
        calibration = runner.network.eval().calibration
        if calibration.rejection:
            calibration.ood_detector = fit_ood_detector(runner)


def fit_ood_detector(runner: Trainer) -> OODDetector:
    """Fit an OOD detector and its threshold to the current weights.

    The in-distribution reference consists of simulated source scans, and of the target clouds that
    have a class as their label or pseudo label.

    Args:
        runner: The trainer, with its network in evaluation mode.

    Returns:
        The fitted detector.
    """
    loader, network = runner.train_dataloader, runner.network
    given_labels = loader.get_given_labels()
    labels = given_labels.where(given_labels != UNLABELLED, loader.pseudo_labels)

    def compute_target_inputs(mask: Tensor) -> DetectorInputs:
        dataset = loader.target.select_subset(mask.numpy()).sample_subset(MAX_TARGET_CLOUDS)
        return compute_detector_inputs(network, build_unsharded_loader(runner, dataset))

    def compute_simulated_inputs(
        dataset: PointCloudDataset, scan_count: int, seed: int
    ) -> DetectorInputs:
        scans = build_simulated_loader(runner, dataset, scan_count, seed)
        return compute_detector_inputs(network, scans)

    simulated = compute_simulated_inputs(loader.dataset, _count_reference_scans(runner), seed=1)
    known = compute_target_inputs(labels >= 0)
    detector = OODDetector.from_references(
        torch.cat([simulated.features, known.features]),
        torch.cat([simulated.extents, known.extents]),
    ).cluster_references(len(simulated.features))
    held_out = compute_simulated_inputs(runner.val_dataloader.dataset, HELD_OUT_SCANS, seed=2)
    samples = ThresholdSamples(
        simulated=detector(*held_out),
        unlabeled=detector(*compute_target_inputs(labels == UNLABELLED)),
        known=detector(*known, leave_one_out=True),
        unknown=detector(*compute_target_inputs(labels == OOD_LABEL)),
    )
    detector.limit = network.calibration.rejection.compute_threshold(samples)
    return detector


def _count_reference_scans(runner: Trainer) -> int:
    if runner.epoch < runner.max_epochs:
        return INTERMEDIATE_REFERENCE_SCANS
    scan_count = REFERENCE_SCANS_PER_CLASS * len(runner.train_dataloader.dataset.classes)
    return min(max(scan_count, MIN_REFERENCE_SCANS), MAX_REFERENCE_SCANS)


def compute_detector_inputs(network: Network, loader: OrderedLoader) -> DetectorInputs:
    """Return the detector's inputs for all clouds of `loader`, which may be empty."""
    widths = network.encoder.global_width, network.num_classes, EXTENT_COUNT
    batches = [[torch.empty(0, width, device=loader.device) for width in widths]]
    for clouds in loader:
        batches.append([*network.predict(clouds), network.compute_extents(clouds)])
    return DetectorInputs(*(torch.cat(tensors) for tensors in zip(*batches, strict=True)))
