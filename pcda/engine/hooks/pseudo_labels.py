"""Regenerates the pseudo labels between self-training rounds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from mmengine.hooks import Hook
from torch import Tensor

from pcda.checkpoint.serialization import Checkpoint
from pcda.clouds import OOD_CLASS_NAME, OOD_LABEL, UNLABELLED
from pcda.datasets import PointCloudDataset
from pcda.engine.prediction import build_simulated_loader, build_unsharded_loader, predict_dataset
from pcda.engine.trainer import Trainer
from pcda.registry import HOOKS
from pcda.utils.logging import print_log

SIMULATED_SCANS_PER_CLASS = 100


@HOOKS.register_module()
class RenewPseudoLabels(Hook):
    """Replaces all pseudo labels with the labeller's output before every round except the first.

    Beforehand, it calls `before_pseudo_labeling(runner)` on every hook that defines that method.
    """

    def __init__(self) -> None:
        self.history: list[Tensor] = []  # One entry per round, in the order of `loader.target`.

    @torch.no_grad()
    def before_train_epoch(self, runner: Trainer) -> None:
        bounds, loader = runner.train_loop.round_bounds, runner.train_dataloader
        if runner.epoch not in bounds[1:]:
            return
        runner.model.eval()
        runner.call_hook("before_pseudo_labeling")
        given_labels = loader.get_given_labels()
        is_ood = given_labels == OOD_LABEL  # These clouds belong to no class.
        runner.network.labeller.observe(
            build_unsharded_loader(runner, loader.dataset),
            build_unsharded_loader(runner, loader.target),
            given_labels.masked_fill(is_ood, UNLABELLED),
        )
        runner.network.labeller.observe_ood_labels(is_ood)
        scan_count = SIMULATED_SCANS_PER_CLASS * len(loader.dataset.classes)
        scans = build_simulated_loader(runner, _select_held_out_source(runner), scan_count, seed=3)
        runner.network.labeller.observe_simulated_scans(scans)
        source = predict_dataset(runner, loader.dataset)
        target = (output for output, _ in predict_dataset(runner, loader.target))
        update_index = len(self.history)
        labels = runner.network.labeller.propose(source, target, update_index).cpu()
        loader.pseudo_labels = labels = labels.masked_fill(is_ood, UNLABELLED)
        self.history.append(labels)
        counts = _count_labels(labels, loader.dataset.classes)
        print_log(
            f"Round {update_index + 2}/{len(bounds) - 1}: selected {sum(counts.values())} of "
            f"{labels.numel()} pseudo labels: "
            + ", ".join(f"{name} {count}" for name, count in counts.items())
        )

    def before_save_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        if "optimizer" in checkpoint:
            checkpoint["pseudo_labels"] = self.history
            if runner.network.labeller:
                checkpoint["labeller"] = runner.network.labeller.state_dict()

    def after_load_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        self.history = checkpoint["pseudo_labels"]
        if "labeller" in checkpoint:
            runner.network.labeller.load_state_dict(checkpoint["labeller"])
        if self.history:
            runner.train_dataloader.pseudo_labels = self.history[-1]


def _select_held_out_source(runner: Trainer) -> PointCloudDataset:
    """Return the validation clouds, and the training clouds of each class that has none."""
    validation, training = runner.val_dataloader.dataset, runner.train_dataloader.dataset
    is_missing = ~np.isin(training.get_class_indices(), validation.get_class_indices())
    return replace(validation, rows=np.concatenate([validation.rows, training.rows[is_missing]]))


def _count_labels(labels: Tensor, classes: Sequence[str]) -> dict[str, int]:
    """Return the number of pseudo labels of each class, and of OOD objects if there are any."""
    class_counts = labels[labels >= 0].bincount(minlength=len(classes)).tolist()
    counts = dict(zip(classes, class_counts, strict=True))
    if ood_count := int((labels == OOD_LABEL).sum()):
        counts[OOD_CLASS_NAME] = ood_count
    return counts
