"""Writes last.pth and best.pth."""

from collections.abc import Mapping
from typing import Literal

from mmengine.dist import is_main_process
from mmengine.hooks import Hook

from pcda.checkpoint.serialization import Checkpoint, write_checkpoint
from pcda.engine.trainer import Trainer
from pcda.registry import HOOKS


@HOOKS.register_module()
class KeepCheckpoints(Hook):
    """Saves last.pth after every epoch, and best.pth after a validation that selects it.

    last.pth contains a copy of the best checkpoint and is written first, so that it suffices to
    restore both files after a crash at any point.

    Args:
        choose: How best.pth is selected. With "validation", it is the epoch with the highest value
            of the first validation metric, and the later epoch on a tie. Epochs with self-training
            rank above all earlier ones. With "last", or without validation data, it is the latest
            epoch.
    """

    priority = "VERY_LOW"

    def __init__(self, choose: Literal["validation", "last"] = "validation") -> None:
        self.choose = choose
        self.best_rank: tuple[bool, float] = (False, -float("inf"))
        self.best_checkpoint: Checkpoint | None = None

    def before_train(self, runner: Trainer) -> None:
        if self.best_checkpoint:  # The run was resumed, possibly into another work directory.
            self._write_checkpoints(runner, include_best=True)

    def after_val_epoch(self, runner: Trainer, metrics: Mapping[str, float]) -> None:
        is_self_training = runner.epoch > runner.train_loop.first_self_training_round.start
        rank = (is_self_training, next(iter(metrics.values()), 0.0))
        if is_best := self.choose == "last" or rank >= self.best_rank:
            self.best_rank, runner.best_epoch = rank, runner.epoch
            self.best_checkpoint = runner.build_checkpoint(resumable=False)
        self._write_checkpoints(runner, include_best=is_best)

    def after_unvalidated_epoch(self, runner: Trainer) -> None:
        self._write_checkpoints(runner, include_best=False)

    def _write_checkpoints(self, runner: Trainer, include_best: bool) -> None:
        runner.save_checkpoint(str(runner.run_directory.path), runner.run_directory.last.name)
        if include_best and self.best_checkpoint and is_main_process():
            write_checkpoint(runner.run_directory.best, self.best_checkpoint)
        runner.replace_previous_run()

    def before_save_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        if "optimizer" in checkpoint:
            checkpoint["best"] = {"rank": self.best_rank, "checkpoint": self.best_checkpoint}

    def after_load_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        self.best_rank = checkpoint["best"]["rank"]
        self.best_checkpoint = checkpoint["best"]["checkpoint"]
        if self.best_checkpoint:
            runner.best_epoch = self.best_checkpoint["meta"]["epoch"]
            # The current metadata replaces that of an older checkpoint format.
            self.best_checkpoint["meta"] = {**runner.meta, "epoch": runner.best_epoch}
