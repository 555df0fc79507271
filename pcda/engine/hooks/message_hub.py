"""Publishes the losses for MMEngine's LoggerHook."""

from collections.abc import Mapping
from typing import Any

from mmengine.hooks import RuntimeInfoHook
from torch import Tensor

from pcda.registry import HOOKS


@HOOKS.register_module()
class PublishLosses(RuntimeInfoHook):
    """Writes the losses to the message hub as `loss_<objective>`, and their sum as `loss`.

    MMEngine's log processor smooths values with these names. Reading the losses synchronizes the
    device at every step.
    """

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any, outputs: Mapping[str, Tensor]
    ) -> None:
        losses = {f"loss_{name}": loss.item() for name, loss in outputs.items()}
        super().after_train_iter(
            runner, batch_idx, data_batch, {"loss": sum(losses.values()), **losses}
        )
