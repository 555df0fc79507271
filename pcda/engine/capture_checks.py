"""The conditions under which a CUDA graph of a training step is, and stays, valid."""

from collections.abc import Iterable, Iterator
from typing import Any

from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from pcda.models import AdaptationModel

_SCALAR_TYPES = frozenset({bool, int, float, str})
_UNTRACKED_OPTIONS = ("params", "lr", "capturable")


def _iterate_training_modules(model: AdaptationModel) -> Iterator[nn.Module]:
    """Skip the OOD detector, which no step uses, and which each validation replaces."""
    detector = model.calibration.ood_detector
    return (module for _, module in model.named_modules(memo={detector} if detector else None))


def _is_capturable(module: nn.Module) -> bool:
    """Require an explicit declaration from other packages, whose host state is unknown."""
    is_builtin = type(module).__module__.partition(".")[0] in ("pcda", "torch")
    return getattr(module, "capturable", is_builtin)


def find_capture_obstacle(model: AdaptationModel, optim_wrapper: OptimWrapper) -> str | None:
    """Check what can be known about a training step before it runs.

    Args:
        model: The model with its objectives.
        optim_wrapper: The wrapper of its optimizer.

    Returns:
        The reason why the step cannot be captured, as a clause, or None if there is none.
    """
    for module in _iterate_training_modules(model):
        if not _is_capturable(module):
            return f"{type(module).__name__} does not set capturable = True"
    if optim_wrapper._accumulative_counts != 1:
        return f"optim_wrapper.accumulative_counts is {optim_wrapper._accumulative_counts}, not 1"
    optimizer = optim_wrapper.optimizer
    if not all(group.get("fused") or group.get("capturable") for group in optimizer.param_groups):
        return f"the optimizer {type(optimizer).__name__} has neither fused nor capturable=True"
    return None


def _collect_constants(values: Iterable[Any], constants: list[Any]) -> None:
    for value in values:
        if type(value) in _SCALAR_TYPES:
            constants.append(value)
        elif isinstance(value, Tensor):
            constants.append((value.data_ptr(), value.requires_grad))


def collect_graph_constants(model: AdaptationModel, optim_wrapper: OptimWrapper) -> list[Any]:
    """Collect the host values that a capture fixes, so that a change by a hook is detected.

    Args:
        model: The model with its objectives.
        optim_wrapper: The wrapper of its optimizer.

    Returns:
        The scalar attributes of the modules, such as loss weights and training modes, the addresses
        of their tensors, and the optimizer's options other than the learning rate.
    """
    constants: list[Any] = []
    for module in _iterate_training_modules(model):
        for attributes in vars(module), module._parameters, module._buffers:
            _collect_constants(attributes.values(), constants)
    for group in optim_wrapper.optimizer.param_groups:
        constants += [value for key, value in group.items() if key not in _UNTRACKED_OPTIONS]
    return constants
