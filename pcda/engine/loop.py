"""The training loop that all methods use."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from mmengine.runner import EpochBasedTrainLoop, Runner, set_random_seed
from torch import nn

from pcda.batch import Batch
from pcda.clouds import Clouds, take_first_points
from pcda.datasets import TrainLoader
from pcda.engine.compiling import has_cuda_graph_mode
from pcda.engine.distributed import average_running_stats
from pcda.engine.graphed_step import GraphedTrainStep, warn_eager_fallback
from pcda.errors import require
from pcda.objectives.base import Losses
from pcda.ops.products import use_tf32


def compute_round_bounds(max_epochs: int, rounds: int, first_round: float | None) -> list[int]:
    """Divide a schedule into self-training rounds. See `TrainLoop` for the arguments.

    Returns:
        Zero-based epoch indices. Round `r` covers `range(bounds[r], bounds[r + 1])`.
    """
    if first_round is None or rounds == 1:
        return [index * max_epochs // rounds for index in range(rounds + 1)]
    require(0 <= first_round < 1, f"train_cfg.first_round must be in [0, 1), not {first_round}.")
    min_start = 1 if first_round else 0
    start = min(max(min_start, round(first_round * max_epochs)), max_epochs - 1)
    bounds = {start + index * (max_epochs - start) // (rounds - 1) for index in range(rounds)}
    return [0, *sorted(bounds)]


def _set_derived_seed(*entropy: int) -> None:
    set_random_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


class TrainLoop(EpochBasedTrainLoop):
    """The config's `train_cfg`: epochs, grouped into self-training rounds.

    Each epoch is reseeded from the run's seed, so that resuming needs no saved RNG state.

    Args:
        runner: The trainer.
        dataloader: The training loader.
        max_epochs: The number of epochs.
        rounds: The number of rounds. Pseudo labels are regenerated between rounds.
        val_interval: The number of epochs between validations.
        first_round: The fraction of the schedule in the first round. By default, all rounds have
            equal length. With 0, pseudo labels are generated before the first epoch.
        cuda_graphs: Whether each training step on a GPU is replayed as one CUDA graph.
        tf32: Whether the matrix products of training steps on a GPU use TensorFloat-32.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: TrainLoader,
        max_epochs: int,
        rounds: int = 1,
        val_interval: int = 1,
        first_round: float | None = None,
        cuda_graphs: bool = False,
        tf32: bool = False,
    ) -> None:
        options = {"max_epochs": max_epochs, "rounds": rounds, "val_interval": val_interval}
        for name, value in options.items():
            require(value > 0, f"train_cfg.{name} must be positive, not {value}.")
        uses_self_training = runner.network.labeller is not None
        require(
            rounds > 1 or not uses_self_training,
            f"train_cfg.rounds must be at least 2, not {rounds}, because pseudo labels are "
            "generated between rounds.",
        )
        super().__init__(runner, dataloader, max_epochs, val_interval=val_interval)
        rounds = min(rounds, max_epochs) if uses_self_training else 1
        self.round_bounds = compute_round_bounds(max_epochs, rounds, first_round)
        self.cuda_graphs, self.tf32 = cuda_graphs, tf32 and dataloader.device.type == "cuda"
        self._train_step: Callable[[Batch], Losses] | None = None

    @property
    def first_self_training_round(self) -> range:
        """The epochs of the first round with pseudo labels, or an empty range."""
        return range(*self.round_bounds[1:3]) if len(self.round_bounds) > 2 else range(0)

    def set_start_epoch(self, epoch: int) -> None:
        """Continue after `epoch` completed epochs."""
        self._epoch, self._iter = epoch, epoch * len(self.dataloader)

    def is_validation_epoch(self, epoch: int) -> bool:
        """Return whether the model is validated after `epoch` completed epochs."""
        return epoch % self.val_interval == 0 or epoch == self.max_epochs

    def run(self) -> nn.Module:
        try:
            return super().run()
        finally:
            self._train_step = None  # This frees the memory of any CUDA graphs.

    def run_epoch(self) -> None:
        seed, epoch = self.runner.seed, self.epoch
        self.dataloader.rng = np.random.default_rng([seed, epoch])
        _set_derived_seed(seed, epoch, 1 + self.runner.rank)
        super().run_epoch()
        network = self.runner.network.eval()
        average_running_stats(network)
        # Every process reviews the entire split with the same seed, so that replicas stay equal.
        _set_derived_seed(seed, epoch)
        with torch.no_grad():
            for objective in network.objectives.values():
                objective.review(network, self._iterate_val_batches())
        if not self.is_validation_epoch(self.epoch):
            # `after_train_epoch` is too early for a checkpoint: it precedes the updates above.
            self.runner.call_hook("after_unvalidated_epoch")

    def _iterate_val_batches(self) -> Iterator[Clouds]:
        loader = replace(self.runner.val_dataloader, sharded=False)
        for clouds in loader:
            yield take_first_points(clouds, loader.num_points)

    def run_iter(self, idx: int, data_batch: Batch) -> None:
        data_batch.progress = self.iter / self.max_iters
        self.runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        self._train_step = self._train_step or self._build_train_step()
        with use_tf32(True) if self.tf32 else nullcontext():
            losses = self._train_step(data_batch)
        self.runner.call_hook(
            "after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=losses
        )
        self._iter += 1

    def _build_train_step(self) -> Callable[[Batch], Losses]:
        runner = self.runner
        if self.cuda_graphs:
            if runner.world_size > 1:
                warn_eager_fallback(f"the run has {runner.world_size} processes")
            elif has_cuda_graph_mode(runner.cfg.get("compile")):
                warn_eager_fallback(f"compile.mode={runner.cfg.compile.mode!r} has its own graphs")
            else:
                return GraphedTrainStep(runner.network, runner.optim_wrapper)
        return partial(runner.model.train_step, optim_wrapper=runner.optim_wrapper)
