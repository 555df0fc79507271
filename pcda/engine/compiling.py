"""The config's `compile`: `torch.compile` of each phase's forward and backward pass."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map

from pcda.batch import Batch
from pcda.clouds import copy_to_device
from pcda.errors import require, wrap_errors
from pcda.models import AdaptationModel
from pcda.ops.backend import get_kernels

RECOMPILE_LIMIT = 64  # One graph is compiled for each phase and each set of active objectives.
CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")


def has_cuda_graph_mode(options: bool | Mapping[str, Any] | None) -> bool:
    """Return whether `torch.compile` records its own CUDA graphs with the config's `options`."""
    return isinstance(options, Mapping) and options.get("mode") in CUDA_GRAPH_MODES


def compile_steps(model: AdaptationModel, options: bool | Mapping[str, Any] | None) -> None:
    """Replace the model's training forward pass by a compiled one. Inference stays eager.

    Args:
        model: The model to modify in place.
        options: Keyword arguments of `torch.compile`, True for its defaults, or False or None to
            disable compilation.
    """
    if options in (None, False):
        return
    require(
        options is True or isinstance(options, Mapping),
        f"compile must be True, False or a dict of torch.compile's options, not {options!r}.",
    )
    # Kernels cannot be imported during tracing, so they are loaded first.
    get_kernels(next(model.parameters()).device, torch.float32)
    with wrap_errors("compile"):
        compiled = torch.compile(model.forward, **(options if isinstance(options, Mapping) else {}))
    for objective in model.objectives.values():
        if not objective.compiles:
            objective.forward = torch.compiler.disable(objective.forward)

    def forward(batch: Batch, *args: Any) -> Any:
        if has_cuda_graph_mode(options):
            torch.compiler.cudagraph_mark_step_begin()
        with torch._dynamo.config.patch(recompile_limit=RECOMPILE_LIMIT):
            losses = compiled(_to_traceable_batch(batch), *args)
        # With CUDA graphs, the next phase overwrites the outputs, which are kept for logging.
        return tree_map(torch.clone, losses)

    model.forward = forward  # type: ignore[method-assign, assignment]


def _to_traceable_batch(batch: Batch) -> Batch:
    """Load the target, and convert the counts to tensors so that no graph specializes on them."""
    device = batch.pseudo_labels.device  # A CPU input would disable CUDA graphs.
    counts: dict[str, Any] = {
        name: copy_to_device(torch.as_tensor(getattr(batch, name), dtype=torch.float32), device)
        for name in ("selected", "unselected")
    }
    traceable_batch = replace(batch, **counts)
    traceable_batch.target = batch.target
    return traceable_batch
