"""Runs the periodic part of the SOAP optimizer."""

from typing import Any

from mmengine.hooks import Hook

from pcda.engine.soap import SOAP
from pcda.engine.trainer import Trainer
from pcda.registry import HOOKS


@HOOKS.register_module()
class UpdatePreconditioner(Hook):
    """Calls `SOAP.update_preconditioner` after each iteration, if that is the optimizer."""

    def after_train_iter(self, runner: Trainer, *_: Any, **__: Any) -> None:
        optimizer = runner.optim_wrapper.optimizer
        if isinstance(optimizer, SOAP):
            optimizer.update_preconditioner(runner.iter + 1)
