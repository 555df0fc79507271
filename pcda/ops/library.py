"""Dispatch of each primitive to the selected backend.

`torch.compile` cannot trace a kernel, so each primitive is also registered as a `torch.library`
custom operator. Eager calls bypass the operator to avoid its dispatch overhead.
"""

from collections.abc import Callable
from typing import Any

import torch

from pcda.ops import portable
from pcda.ops.backend import get_kernels, get_primitives


def _register_primitive(
    reference: Callable[..., Any], mutates_args: tuple[str, ...] = ()
) -> Callable[..., Any]:
    """Register an operator with the name and schema of `reference`, and return its dispatcher."""
    name = reference.__name__

    def run_operator(operand: torch.Tensor, *args: Any) -> Any:
        return getattr(get_kernels(operand.device, operand.dtype), name)(operand, *args)

    schema = torch.library.infer_schema(reference, mutates_args=mutates_args)
    torch.library.define(f"pcda::{name}", schema)
    torch.library.impl(f"pcda::{name}", ("cpu", "cuda"), run_operator)
    torch.library.impl(f"pcda::{name}", "meta", reference)
    operator = getattr(torch.ops.pcda, name)

    def dispatch_primitive(operand: torch.Tensor, *args: Any) -> Any:
        if not torch.compiler.is_compiling():
            return getattr(get_primitives(operand), name)(operand, *args)
        is_traceable = get_kernels(operand.device, operand.dtype) is portable
        return (reference if is_traceable else operator)(operand, *args)

    return dispatch_primitive


apply_activation = _register_primitive(portable.apply_activation)
apply_activation_backward = _register_primitive(portable.apply_activation_backward)
compute_edge_max = _register_primitive(portable.compute_edge_max)
compute_edge_max_backward = _register_primitive(portable.compute_edge_max_backward)
compute_linear_max = _register_primitive(portable.compute_linear_max)
compute_linear_max_backward = _register_primitive(
    portable.compute_linear_max_backward, mutates_args=("grad_x",)
)
expand_edges = _register_primitive(portable.expand_edges)
expand_edges_backward = _register_primitive(portable.expand_edges_backward)
farthest_point_sample = _register_primitive(portable.farthest_point_sample)
knn = _register_primitive(portable.knn)
