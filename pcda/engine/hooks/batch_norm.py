"""Hooks that choose the statistics of batch norm: the checkpoint's or the target's (AdaBN)."""

import copy
import math
from typing import Any

import torch
from mmengine.hooks import Hook
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from pcda.clouds import take_first_points, to_device
from pcda.datasets import PointCloudDataset
from pcda.engine.prediction import predict_dataset
from pcda.engine.trainer import Trainer
from pcda.errors import require
from pcda.labellers import GatedRefinement
from pcda.models import Network
from pcda.registry import HOOKS
from pcda.utils.logging import print_log

MIN_TRIAL_CLOUDS, MAX_TRIAL_CLOUDS = 30, 2000
MIN_STANDARD_ERRORS = 2.0  # by which the mean confidence must rise


@HOOKS.register_module()
class EstimateBatchNormStatistics(Hook):
    """Replaces batch norm's running statistics with the target's, before each validation.

    This is AdaBN (Li et al., 2016). The statistics are averages over one pass of the target's
    training split, without augmentation or dropout. No weight changes.
    """

    def before_val_epoch(self, runner: Trainer) -> None:
        target = runner.train_dataloader.target
        require(len(target) > 1, f"Batch norm needs at least 2 target clouds, not {len(target)}.")
        _estimate_statistics(runner, target)
        print_log(f"Estimated batch norm's statistics on {len(target):,} target clouds.")


@HOOKS.register_module()
class SelectBatchNormStatistics(Hook):
    """Applies AdaBN before the first epoch if it raises the confidence, and freezes the statistics.

    Removing a domain shift makes a network more confident. If the target's statistics differ only
    because it lacks classes, imposing them makes the network less confident. The labeller
    `GatedRefinement` is told the outcome.

    Args:
        min_change: The minimum fraction of the predictions that AdaBN must change.
    """

    priority = "ABOVE_NORMAL"  # After ResetTemperature, and before RenewPseudoLabels.

    def __init__(self, min_change: float = 0.1) -> None:
        self.min_change = min_change

    @torch.no_grad()
    def before_train_epoch(self, runner: Trainer) -> None:
        sample = runner.train_dataloader.target.sample_subset(MAX_TRIAL_CLOUDS)
        if runner.epoch or len(sample) < MIN_TRIAL_CLOUDS:
            return
        network = runner.network.eval()
        initial_state = copy.deepcopy(network.state_dict())
        old_confidence, old_labels = _predict_classes(runner, sample)
        _estimate_statistics(runner, sample)
        new_confidence, new_labels = _predict_classes(runner, sample)
        gains = new_confidence - old_confidence
        changed_fraction = float((new_labels != old_labels).float().mean())
        min_gain = MIN_STANDARD_ERRORS * gains.std() / math.sqrt(len(gains))
        is_shifted = bool(gains.mean() > min_gain) and changed_fraction >= self.min_change
        if not is_shifted:
            network.load_state_dict(initial_state)
        if isinstance(network.labeller, GatedRefinement):
            network.labeller.is_shifted = is_shifted
        print_log(
            f"The target's batch norm statistics change {100 * changed_fraction:.0f}% of the "
            f"predictions, and the mean confidence from {100 * old_confidence.mean():.1f}% to "
            f"{100 * new_confidence.mean():.1f}%, so they are {'' if is_shifted else 'not '}used."
        )

    def before_train_iter(self, runner: Trainer, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx == 0:  # The loop has just switched the model to training mode.
            for layer in _list_batch_norms(runner.network):
                layer.eval()


def _list_batch_norms(network: Network) -> list[_BatchNorm]:
    modules = [*network.encoder.modules(), *network.heads.modules()]
    return [module for module in modules if isinstance(module, _BatchNorm)]


def _predict_classes(runner: Trainer, dataset: PointCloudDataset) -> tuple[Tensor, Tensor]:
    """Return the confidence and the predicted class of each cloud or point."""
    batches = [prediction.probabilities for prediction, _ in predict_dataset(runner, dataset)]
    return torch.cat(batches).flatten(0, -2).max(1)


@torch.no_grad()
def _estimate_statistics(runner: Trainer, dataset: PointCloudDataset) -> None:
    """Average the batch statistics over `dataset`, which must not be ordered by class."""
    loader, network = runner.train_dataloader, runner.network.eval()
    momenta = {layer: layer.momentum for layer in _list_batch_norms(network)}
    batches = torch.arange(len(dataset)).tensor_split(max(1, len(dataset) // loader.batch_size))
    for batch_count, indices in enumerate(batches, 1):
        for layer in momenta:
            layer.train().momentum = 1 / batch_count
        clouds = dataset.read_batch(indices, loader.num_points)
        network.predict(to_device(take_first_points(clouds, loader.num_points), loader.device))
    for layer, momentum in momenta.items():
        layer.eval().momentum = momentum
