"""Progress logging and divergence detection."""

import math
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from mmengine.hooks import Hook
from torch import Tensor

from pcda.checkpoint.serialization import Checkpoint
from pcda.engine.trainer import Trainer
from pcda.errors import require
from pcda.registry import HOOKS
from pcda.utils.logging import print_log

MIN_LOSS_RECORDS = 40  # A run with fewer epochs records its losses several times per epoch.
LossTotals = dict[str, tuple[Tensor, int]]  # loss name -> its sum and its number of steps


@HOOKS.register_module()
class Progress(Hook):
    """Logs the losses, the validation metric and the ETA, and raises on non-finite values.

    Losses are accumulated on the device and read only when a line is logged or an epoch ends, so
    that training steps do not synchronize.

    Args:
        seconds: The interval between log lines. A line is also logged after each validation.

    Attributes:
        history: The last epoch's mean losses, the metrics and the learning rate at each validation.
        loss_history: The mean losses of each epoch, or of fractions of it in a short run.
    """

    def __init__(self, seconds: float = 20.0) -> None:
        self.seconds = seconds
        self.interval_totals: list[LossTotals] = []  # One entry per interval of this epoch.
        self.history: list[dict[str, float]] = []
        self.loss_history: list[dict[str, float]] = []

    def before_train(self, runner: Trainer) -> None:
        self.start_time = self.last_log_time = time.monotonic()
        self.first_step = runner.iter

    def before_train_epoch(self, runner: Trainer) -> None:
        self.lr = runner.optim_wrapper.get_lr()["lr"][0]
        interval_count = math.ceil(MIN_LOSS_RECORDS / runner.max_epochs)
        self.interval_totals = [
            {} for _ in range(min(interval_count, len(runner.train_dataloader)))
        ]

    def after_train_iter(
        self, runner: Trainer, batch_idx: int, data_batch: Any, outputs: Mapping[str, Tensor]
    ) -> None:
        interval = batch_idx * len(self.interval_totals) // len(runner.train_dataloader)
        totals = self.interval_totals[interval]
        for name, loss in outputs.items():
            total, count = totals.get(name, (0, 0))
            totals[name] = (total + loss, count + 1)
        if time.monotonic() - self.last_log_time > self.seconds:
            step = f"step {batch_idx + 1}/{len(runner.train_dataloader)}"
            self._log_progress(runner, runner.iter + 1, step)

    def after_train_epoch(self, runner: Trainer) -> None:
        for interval, totals in enumerate(self.interval_totals, 1):
            end_epoch = runner.epoch + interval / len(self.interval_totals)
            losses = _compute_mean_losses([totals], runner.epoch + 1)
            self.loss_history.append({"epoch": end_epoch, **losses})
        weights = runner.network.state_dict()
        for name, value in weights.items():
            require(
                value.isfinite().all(),
                _format_divergence_error(f"The weight {name}", runner.epoch + 1),
            )
        losses = _compute_mean_losses(self.interval_totals, runner.epoch + 1)
        _log_scalars(runner, {**losses, "lr": self.lr}, runner.epoch + 1)

    def after_val_epoch(self, runner: Trainer, metrics: Mapping[str, float]) -> None:
        scores = [f"{name.replace('/', ' ')} {score:.1f}" for name, score in metrics.items()]
        self._log_progress(runner, runner.iter, scores[0] if scores else "")
        _log_scalars(runner, dict(metrics), runner.epoch)
        losses = _compute_mean_losses(self.interval_totals, runner.epoch)
        self.history.append({"epoch": runner.epoch, **losses, **metrics, "lr": self.lr})

    def _log_progress(self, runner: Trainer, completed_steps: int, status: str) -> None:
        self.last_log_time = time.monotonic()
        seconds_per_step = (self.last_log_time - self.start_time) / (
            completed_steps - self.first_step
        )
        eta = timedelta(seconds=round(seconds_per_step * (runner.max_iters - completed_steps)))
        epoch = math.ceil(completed_steps / len(runner.train_dataloader))
        losses = "  ".join(
            f"{key.replace('/', '_')} {loss:.3f}"
            for key, loss in _compute_mean_losses(self.interval_totals, epoch).items()
        )
        fields = [f"Epoch {epoch}/{runner.max_epochs}", losses, status, f"{eta} left"]
        print_log(" | ".join(filter(None, fields)))

    def before_save_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        checkpoint.update(history=self.history, loss_history=self.loss_history)

    def after_load_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        self.history = checkpoint["history"]
        self.loss_history = list(checkpoint.get("loss_history") or self.history)


def _log_scalars(runner: Trainer, scalars: dict[str, float], epoch: int) -> None:
    if not runner.has_logger_hook:  # LoggerHook logs by step, which conflicts with epochs.
        runner.visualizer.add_scalars(scalars, epoch)


def _compute_mean_losses(intervals: Sequence[LossTotals], epoch: int) -> dict[str, float]:
    """Return each loss's mean over `intervals` as "loss/NAME". It must be finite."""
    losses = {}
    for name in dict.fromkeys(name for totals in intervals for name in totals):
        entries = [totals[name] for totals in intervals if name in totals]
        loss = sum(total.item() for total, _ in entries) / sum(count for _, count in entries)
        require(math.isfinite(loss), _format_divergence_error(f"The loss {name!r}", epoch))
        losses[f"loss/{name}"] = loss
    return losses


def _format_divergence_error(subject: str, epoch: int) -> str:
    return (
        f"{subject} is not finite in epoch {epoch}: training diverged. This epoch was not "
        "saved. Reduce optim_wrapper.optimizer.lr or the objective's weight."
    )
