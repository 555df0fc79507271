"""Fits, saves and restores the scan simulator of `train_dataloader.degrade`."""

from typing import Any

from mmengine.hooks import Hook
from tabulate import tabulate

from pcda.checkpoint.serialization import Checkpoint
from pcda.engine.trainer import Trainer
from pcda.registry import HOOKS
from pcda.utils.logging import print_log


@HOOKS.register_module()
class FitSimulator(Hook):
    """Fits the training loader's simulator to the unlabeled target before training starts.

    The fitted state is saved in every checkpoint, and a resumed run restores it without refitting.
    """

    priority = "VERY_HIGH"  # Before any hook that saves a checkpoint or reads a batch.

    def __init__(self) -> None:
        self.resumed_state: dict[str, Any] | None = None

    def before_train(self, runner: Trainer) -> None:
        loader = runner.train_dataloader
        simulator = loader.simulator
        if simulator is None:
            return
        if self.resumed_state is None:
            simulator.fit(loader.dataset.sample_batch, loader.target.sample_batch)
        else:
            simulator.load_state_dict(self.resumed_state)
        if rows := simulator.summary():
            table = tabulate(rows, headers="keys")
            print_log(f"Corruptions of source clouds (probability of each severity, %):\n{table}")
        if fit_summary := simulator.format_fit_summary():
            print_log(fit_summary)

    def before_save_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        if simulator := runner.train_dataloader.simulator:
            checkpoint["simulator"] = simulator.state_dict()

    def after_load_checkpoint(self, runner: Trainer, checkpoint: Checkpoint) -> None:
        self.resumed_state = checkpoint.get("simulator")
