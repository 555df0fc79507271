"""An optimizer wrapper for models with multiple phases, and a fix for `paramwise_cfg`."""

from collections import defaultdict
from importlib.util import find_spec
from typing import Any

from mmengine.optim import OptimWrapper
from mmengine.optim.optimizer import default_constructor
from mmengine.registry import OPTIM_WRAPPERS


def _has_mmcv_ops() -> bool:
    return find_spec("mmcv._ext") is not None


# MMEngine's test, which `paramwise_cfg` runs, calls `pkgutil.find_loader`. Python 3.14 removed it.
default_constructor.mmcv_full_available = _has_mmcv_ops


@OPTIM_WRAPPERS.register_module()
class PerPhaseOptimWrapper(OptimWrapper):
    """Keeps a separate optimizer state for each phase, under one learning rate schedule.

    With shared Adam moments, the phase with the largest gradients would reduce the step size of
    all other phases. It implements `PhaseAwareOptimWrapper`, and has the arguments of MMEngine's
    `OptimWrapper`.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.states: dict[str, Any] = {}

    def select_phase(self, phase: str) -> None:
        """Activate the optimizer state of `phase`."""
        self.optimizer.state = self.states.setdefault(phase, defaultdict(dict))

    def state_dict(self) -> dict[str, Any]:
        state_dict = {}
        for phase in self.states:
            self.select_phase(phase)
            state_dict[phase] = super().state_dict()
        return state_dict

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for phase, phase_state in state_dict.items():
            super().load_state_dict(phase_state)
            self.states[phase] = self.optimizer.state
