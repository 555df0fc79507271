"""Learning rate schedules that MMEngine lacks."""

from typing import Any

from mmengine.optim.scheduler import _ParamScheduler
from mmengine.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class InverseDecayLR(_ParamScheduler):
    """Multiplies the learning rate by `(1 + gamma * p) ** -power`, as `p` goes from 0 to 1.

    Args:
        optimizer: The optimizer or its wrapper.
        gamma: The factor of the progress `p`.
        power: The exponent of the decay.
        **options: MMEngine's `begin`, `end` and `by_epoch`.
    """

    def __init__(
        self, optimizer: Any, gamma: float = 10.0, power: float = 0.75, **options: Any
    ) -> None:
        self.gamma, self.power = gamma, power
        super().__init__(optimizer, "lr", **options)

    def _get_value(self) -> list[float]:
        progress = self.last_step / (self.end - self.begin)
        return [rate * (1 + self.gamma * progress) ** -self.power for rate in self.base_values]
