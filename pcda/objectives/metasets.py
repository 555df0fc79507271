"""MetaSets (Huang et al., 2021): meta-learning over transformed copies of the source."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pcda.batch import Batch
from pcda.clouds import Clouds, take_clouds
from pcda.errors import require
from pcda.models import Network
from pcda.objectives.base import Losses, Objective
from pcda.objectives.supervised import compute_mean_cross_entropy
from pcda.ops.products import autocast
from pcda.registry import OBJECTIVES, TRANSFORMS


class _SupervisedLoss(nn.Module):
    """The supervised loss as a module, so that `functional_call` can substitute its parameters."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.encoder, self.heads = network.encoder, network.heads
        self.compute_features, self.compute_logits = network.compute_features, network.scores

    def forward(self, clouds: Clouds) -> Tensor:
        features = self.compute_features(clouds)
        return compute_mean_cross_entropy(self.compute_logits(features), clouds["labels"])


class _PrecomputedGradients(torch.autograd.Function):
    """Attach precomputed `gradients` with respect to `weights` to a detached `value`."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, *(grad * gradient for gradient in ctx.gradients)


@OBJECTIVES.register_module()
class MetaSets(Objective):
    """The meta-learning loss, which replaces `Supervised`.

    `loss = mean_t L_t(w - inner_lr * grad L_t(w))`, where `w` are the weights, and `L_t` is the
    cross-entropy on the source clouds `[B, N, 3]` under the transform of the sampled task t. After
    each epoch, the task probabilities become the softmax of the tasks' validation losses.

    Args:
        network: The network to train.
        transforms: Transform configs by name. Each is a task, as is the identity.
        weight: The loss weight.
        draws: The number of tasks that each step samples.
        inner_lr: The learning rate of the inner gradient step.
        split_batch: Whether the tasks partition the batch, which divides the cost by `draws`.
    """

    compiles = False  # torch.compile does not support double backward
    capturable = False  # The tasks are sampled on the host.

    def __init__(
        self,
        network: Network,
        transforms: Mapping[str, Any],
        weight: float = 1.0,
        draws: int = 4,
        inner_lr: float = 3e-4,
        split_batch: bool = False,
    ) -> None:
        super().__init__(weight)
        require(draws > 0, f"MetaSets: draws must be positive, not {draws}.")
        self.tasks: list[Any] = [
            dict,
            *(TRANSFORMS.build(config) for config in transforms.values() if config),
        ]
        self.draws, self.inner_lr, self.split_batch = draws, inner_lr, split_batch
        self.task_probabilities = torch.ones(len(self.tasks), device="cpu")  # sampled on the host

    def get_extra_state(self) -> Tensor:
        return self.task_probabilities

    def set_extra_state(self, state: Tensor) -> None:
        self.task_probabilities = state.clone()

    def forward(self, network: Network, batch: Batch) -> Losses:
        loss, batch_size = _SupervisedLoss(network), len(batch.source_points)
        weights = {name: value for name, value in loss.named_parameters() if value.requires_grad}
        split_count = min(self.draws, batch_size // 2) if self.split_batch else 1
        tasks = self.task_probabilities.multinomial(self.draws, replacement=True).tolist()
        task_losses = []
        for index, task in enumerate(tasks):
            clouds = self.tasks[task](
                take_clouds(batch.source, slice(index % split_count, None, split_count))
            )
            task_losses.append(self._compute_adapted_loss(loss, weights, clouds))
        return {"loss": torch.stack(task_losses).mean()}

    def _compute_adapted_loss(
        self, loss: _SupervisedLoss, weights: Mapping[str, Tensor], clouds: Clouds
    ) -> Tensor:
        """Return the loss after the inner step, differentiated eagerly to free its graph."""
        parameters = list(weights.values())
        inner_gradients = torch.autograd.grad(
            loss(clouds), parameters, create_graph=True, materialize_grads=True
        )
        adapted_weights = {
            name: weights[name] - self.inner_lr * gradient
            for name, gradient in zip(weights, inner_gradients, strict=True)
        }
        adapted_loss = functional_call(loss, adapted_weights, (clouds,))
        with autocast(adapted_loss, use_bf16=False):  # as in any backward pass
            gradients = torch.autograd.grad(adapted_loss, parameters, materialize_grads=True)
        return _PrecomputedGradients.apply(adapted_loss.detach(), gradients, *parameters)

    def review(self, network: Network, validation: Iterable[Clouds]) -> None:
        loss, totals, count = _SupervisedLoss(network), torch.zeros(len(self.tasks)), 0
        for clouds in validation:
            batch_size = len(clouds["points"])
            totals += batch_size * torch.stack([loss(task(clouds)) for task in self.tasks]).cpu()
            count += batch_size
        self.task_probabilities = (totals / count).softmax(0)
