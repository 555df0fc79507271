"""The SOAP optimizer (Vyas et al., 2024), preconditioned on the input side of each weight."""

from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor
from torch.nn import functional
from torch.optim.optimizer import ParamsT

COVARIANCE_INTERVAL, COVARIANCE_DECAY = 4, 0.95
BASIS_INTERVAL = 128  # in steps; before that, the basis is updated at every power of two
TINY, MIN_FRACTION = 1e-30, 1e-6
MAX_INPUT_WIDTH = 1024  # A wider matrix gets plain AdamW, because its eigenbasis costs too much.


@OPTIMIZERS.register_module()
class SOAP(torch.optim.AdamW):
    """AdamW in the eigenbasis of each weight matrix's gradient covariance over its inputs.

    The inputs of a layer are strongly correlated, which a diagonal preconditioner cannot correct.

    `step` runs the same operations in every iteration, so that a CUDA graph can capture it. The
    periodic work is in `update_preconditioner`, which the hook `UpdatePreconditioner` calls.

    Args:
        params: The parameters, or their groups.
        betas: The decay rates of Adam's first and second moments.
        **options: The other options of `torch.optim.AdamW`.
    """

    def __init__(
        self, params: ParamsT, betas: tuple[float, float] = (0.9, 0.99), **options: Any
    ) -> None:
        super().__init__(params, betas=betas, **options)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the parameters from their gradients. The gradients of matrices are overwritten."""
        decayed_weights = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and "basis" in self.state.get(weight, ()):
                    decayed_weights[weight] = weight * (1 - group["lr"] * group["weight_decay"])
                    weight.grad.copy_(weight.grad @ self.state[weight]["basis"])
                    weight.zero_()  # AdamW then leaves its update here, in the eigenbasis.
        super().step(closure)
        for weight, decayed in decayed_weights.items():
            weight.copy_(decayed.addmm_(weight, self.state[weight]["basis"].T))
        for weight, state in self.state.items():
            if weight.ndim == 2 and weight.shape[1] <= MAX_INPUT_WIDTH and "basis" not in state:
                state["basis"] = torch.eye(weight.shape[1]).to(weight)
                state["covariance"] = torch.zeros_like(state["basis"])

    @torch.no_grad()
    def update_preconditioner(self, step_count: int) -> None:
        """Accumulate the covariances and update the eigenbases in place, when they are due.

        Args:
            step_count: The number of completed optimizer steps.
        """
        if step_count % COVARIANCE_INTERVAL:
            return
        is_basis_due = step_count % BASIS_INTERVAL == 0 or step_count.bit_count() == 1
        for state in self.state.values():
            if "basis" in state:
                # The first moment averages the gradients since the last call.
                momentum = state["exp_avg"]
                state["covariance"].addmm_(momentum.T, momentum, beta=COVARIANCE_DECAY)
                if is_basis_due:
                    _diagonalize_covariance(state)


def _diagonalize_covariance(state: dict[str, Any]) -> None:
    """Rotate the basis to the covariance's eigenvectors, and express the moments in it."""
    covariance: Tensor = state["covariance"]
    if not covariance.isfinite().all():
        return  # The training loop reports the divergence.
    eigenvalues, rotation = (each.to(covariance) for each in torch.linalg.eigh(covariance.double()))
    covariance.copy_(eigenvalues.diag())
    for key in "basis", "exp_avg":
        state[key].copy_(state[key] @ rotation)
    # Mixing the second moments would spread the large eigenvalues over all directions, so each
    # column is rescaled to its eigenvalue's fraction of the total.
    second_moments = state["exp_avg_sq"] @ rotation.square()
    fractions = functional.normalize(eigenvalues.abs(), p=1, dim=0, eps=TINY).clamp_min(
        MIN_FRACTION
    )
    columns = functional.normalize(second_moments, p=1, dim=0, eps=TINY)
    state["exp_avg_sq"].copy_(columns * fractions * second_moments.sum())
