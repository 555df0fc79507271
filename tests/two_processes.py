"""A torchrun script that runs each listed command, and saves the final state of every rank."""

import json
import sys
from pathlib import Path

import torch
from mmengine.hooks import Hook

from pcda.cli import main
from pcda.engine.distributed import join_process_group
from pcda.evaluation import Accuracy
from pcda.registry import HOOKS


@HOOKS.register_module()
class RecordState(Hook):
    """Saves each rank's state after training.

    With `single_pseudo_label`, one process has no pseudo label in a step where the other has one.
    With `decreasing_metric`, the validation accuracy decreases in every epoch.
    """

    priority = "LOW"

    def __init__(self, single_pseudo_label=False, decreasing_metric=False):
        self.single_pseudo_label, self.decreasing_metric, self.imbalanced_steps = (
            single_pseudo_label,
            decreasing_metric,
            0,
        )

    def before_train_epoch(self, runner):
        if self.single_pseudo_label:
            runner.train_dataloader.pseudo_labels = torch.tensor([1] + [-1] * 20)
        if runner.epoch + 1 == interrupt_epoch:
            raise KeyboardInterrupt

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.imbalanced_steps += data_batch.selected > 0 and bool(
            (data_batch.pseudo_labels < 0).all()
        )

    def after_val_epoch(self, runner, metrics):
        if self.decreasing_metric:
            metrics["val/accuracy"] -= 101 * runner.epoch

    def after_train(self, runner):
        state = {
            "weights": runner.network.state_dict(),
            "pseudo_labels": runner.train_dataloader.pseudo_labels,
            "epoch": runner.epoch,
            "imbalanced_steps": self.imbalanced_steps,
        }
        torch.save(state, Path(runner.work_dir, f"rank{runner.rank}.pt"))


compute_metrics = Accuracy.compute_metrics
Accuracy.compute_metrics = lambda self, results: {
    **compute_metrics(self, results),
    "count": len(results),
}

with join_process_group():
    for command, interrupt_epoch in json.loads(Path(sys.argv[1]).read_text()):
        assert main(command) == (130 if interrupt_epoch else 0)
