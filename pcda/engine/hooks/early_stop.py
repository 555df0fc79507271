"""Early stopping, on the validation metric or for lack of labels."""

from collections.abc import Mapping

from mmengine.hooks import Hook

from pcda.clouds import UNLABELLED
from pcda.engine.trainer import Trainer
from pcda.errors import require
from pcda.registry import HOOKS
from pcda.utils.logging import print_log


@HOOKS.register_module()
class EarlyStop(Hook):
    """Stops training when the validation metric no longer improves.

    It never stops before the first self-training round is complete. It is stateless, so resuming
    does not affect it. Both arguments are fractions of `max_epochs`, and so scale with `--epochs`.

    Args:
        begin: The earliest point from which epochs without improvement are counted.
        patience: The duration without improvement after which training stops.
    """

    priority = "LOWEST"

    def __init__(self, begin: float = 0.5, patience: float = 0.25) -> None:
        require(
            0 <= begin <= 1 and 0 < patience <= 1,
            "EarlyStop needs 0 <= begin <= 1 and 0 < patience <= 1, "
            f"not begin={begin} and patience={patience}.",
        )
        self.begin, self.patience = begin, patience

    def before_train(self, runner: Trainer) -> None:
        if runner.train_loop.is_validation_epoch(runner.epoch):  # A resumed run may have stopped.
            self.after_val_epoch(runner)

    def after_val_epoch(self, runner: Trainer, metrics: Mapping[str, float] | None = None) -> None:
        loop = runner.train_loop
        epochs_without_improvement = loop.epoch - max(
            runner.best_epoch, self.begin * loop.max_epochs
        )
        can_stop = loop.first_self_training_round.stop <= loop.epoch < loop.max_epochs
        if can_stop and epochs_without_improvement >= self.patience * loop.max_epochs:
            loop.stop_training = True
            print_log(
                f"Stopping early: validation has not improved since epoch {runner.best_epoch}."
            )


@HOOKS.register_module()
class StopWithoutLabels(Hook):
    """Ends a source-free run after an epoch that has neither pseudo labels nor given labels."""

    def after_train_epoch(self, runner: Trainer) -> None:
        loader, loop = runner.train_dataloader, runner.train_loop
        if not (loader.dataset or loader.given) and (loader.pseudo_labels == UNLABELLED).all():
            loop.stop_training = True
            loop.val_interval, loop.dynamic_intervals = 1, [1]  # Validation writes best.pth.
