"""Fits the descriptor gate of `model.trust`."""

import torch
from mmengine.hooks import Hook

from pcda.checkpoint.serialization import Checkpoint
from pcda.clouds import Clouds, take_first_points
from pcda.datasets import PointCloudDataset
from pcda.engine.trainer import Trainer
from pcda.models.trust import REFERENCE_CLOUD_COUNT
from pcda.registry import HOOKS
from pcda.utils.logging import print_log


@HOOKS.register_module()
class FitTrust(Hook):
    """Fits the descriptor gate to a sample of each domain before training starts.

    A resumed or source-free run does not refit it: its state is in the model's state dict.
    """

    priority = "VERY_HIGH"  # Before any hook that predicts or saves a checkpoint.

    def __init__(self) -> None:
        self.is_resumed = False

    def before_train(self, runner: Trainer) -> None:
        gate, loader = runner.network.trust, runner.train_dataloader
        if gate is None or self.is_resumed or not loader.dataset:
            return
        source = _read_sample(loader.dataset, loader.num_points)
        target = _read_sample(loader.target, loader.num_points)
        print_log(gate.fit(source, target))

    def after_load_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        self.is_resumed = True


def _read_sample(dataset: PointCloudDataset, num_points: int) -> Clouds:
    sample = dataset.sample_subset(REFERENCE_CLOUD_COUNT)
    return take_first_points(sample.read_batch(torch.arange(len(sample)), num_points), num_points)
