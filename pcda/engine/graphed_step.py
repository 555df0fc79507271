"""The config's `train_cfg.cuda_graphs`: each training step is replayed as one CUDA graph."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor

from pcda.batch import Batch
from pcda.clouds import Clouds, copy_to_device
from pcda.engine.capture import GraphRecorder
from pcda.engine.capture_checks import collect_graph_constants, find_capture_obstacle
from pcda.models import AdaptationModel
from pcda.models.phases import StepPlan
from pcda.objectives.base import Losses
from pcda.utils.logging import logger, print_warning

WARMUP_STEPS = 2  # The first creates the lazy state, and the second must not synchronize.
MAX_UNCAPTURED_STEPS = 50  # After this many consecutive warm-up steps, capture is abandoned.
StepInputs = dict[tuple[str, str], Tensor]  # (field of `Batch`, key of `Clouds`) -> tensor


def warn_eager_fallback(reason: str) -> None:
    """Print once that training does not use CUDA graphs, because of the clause `reason`."""
    print_warning(
        f"Training steps run eagerly, not as CUDA graphs, because {reason}. The results are "
        "unaffected. To omit this warning, set train_cfg.cuda_graphs=False."
    )


def _select_clouds(inputs: StepInputs, field: str) -> Clouds:
    return cast(Clouds, {key: value for (name, key), value in inputs.items() if name == field})


@dataclass
class _StepGraph:
    """The static input buffers of one plan and input shape, and the graph that reads them."""

    inputs: StepInputs
    warmup_count: int = 0
    replay: Callable[[], Losses] | None = None


class GraphedTrainStep:
    """Replaces `AdaptationModel.train_step`, with one graph for each set of active phases.

    A graph contains the forward pass, the backward pass and the optimizer step of every phase. Its
    warm-up steps are the run's own next steps, and capturing executes nothing, so each batch
    updates the weights exactly once. A step that cannot be captured runs eagerly, with a warning.

    Args:
        model: The model with its objectives, in one process.
        optim_wrapper: The wrapper of its optimizer.

    Attributes:
        replay_count: The number of steps that have been replayed from a graph.
    """

    def __init__(self, model: AdaptationModel, optim_wrapper: OptimWrapper) -> None:
        self.model, self.optim_wrapper = model, optim_wrapper
        self.replay_count = 0
        self._graphs: dict[Hashable, _StepGraph] = {}
        self._constants: list[Any] = []
        self._scalars = torch.empty(0)  # progress, selected, unselected and the learning rates
        self._uncaptured_count = 0
        self._reads_target = False
        self._recorder: GraphRecorder | None = None
        self._device = next(model.parameters()).device
        if self._device.type == GraphRecorder.device_type:
            self._recorder = GraphRecorder()
        else:
            warn_eager_fallback(f"the device is {self._device}")

    def __call__(self, batch: Batch) -> Losses:
        """Train on `batch`, and return losses by name that later steps do not overwrite."""
        if self._recorder:
            self._discard_stale_graphs()
        plan = self.model.plan_step(batch)
        if not self._recorder or not plan:
            return self.model.train_step(batch, self.optim_wrapper)
        graph = self._load_inputs(batch, plan)
        if graph.replay is None:
            run_step = partial(self._run_static_step, graph.inputs, plan, batch)
            if graph.warmup_count < WARMUP_STEPS:
                return self._warm_up_graph(graph, run_step)
            graph.replay = self._capture_graph(run_step)
        if graph.replay is None:
            return self.model.train_step(batch, self.optim_wrapper)
        self.replay_count += 1
        self._uncaptured_count = 0
        return {name: loss.clone() for name, loss in graph.replay().items()}

    def _disable_graphs(self, reason: str) -> None:
        warn_eager_fallback(reason)
        self._graphs.clear()
        self._recorder = None

    def _discard_stale_graphs(self) -> None:
        assert self._recorder
        constants = collect_graph_constants(self.model, self.optim_wrapper)
        if constants == self._constants:
            return
        self._constants = constants
        self._graphs.clear()
        self._recorder.release_graphs()
        group_count = len(self.optim_wrapper.optimizer.param_groups)
        self._scalars = torch.empty(3 + group_count, device=self._device)
        if obstacle := find_capture_obstacle(self.model, self.optim_wrapper):
            self._disable_graphs(obstacle)

    def _load_inputs(self, batch: Batch, plan: StepPlan) -> _StepGraph:
        """Copy the batch and the scalars to the static buffers of the graph that fits them."""
        fields: dict[str, Mapping[str, Any]] = {
            "source": batch.source,
            "target": batch.target if self._reads_target else {},
            "pseudo_labels": {"": batch.pseudo_labels},
        }
        inputs = {(name, key): fields[name][key] for name in fields for key in fields[name]}
        graph_key = plan, tuple((key, value.shape, value.dtype) for key, value in inputs.items())
        if graph_key not in self._graphs:
            buffers = {key: value.new_empty(value.shape) for key, value in inputs.items()}
            self._graphs[graph_key] = _StepGraph(buffers)
        graph = self._graphs[graph_key]
        for key, value in inputs.items():
            graph.inputs[key].copy_(value)
        learning_rates = [group["lr"] for group in self.optim_wrapper.optimizer.param_groups]
        values = [batch.progress, batch.selected, batch.unselected, *learning_rates]
        self._scalars.copy_(copy_to_device(torch.tensor(values, dtype=torch.float32), self._device))
        return graph

    def _run_static_step(self, inputs: StepInputs, plan: StepPlan, batch: Batch) -> Losses:
        def read_target() -> Clouds:
            if self._reads_target:
                return _select_clouds(inputs, "target")
            self._reads_target = True  # The next step has a graph with buffers for the target.
            return batch.target

        scalars: Any = self._scalars.unbind()
        progress, selected, unselected, *learning_rates = scalars
        source, pseudo_labels = _select_clouds(inputs, "source"), inputs["pseudo_labels", ""]
        static_batch = Batch(source, read_target, pseudo_labels, selected, unselected, progress)
        with self._use_static_learning_rates(learning_rates):
            return self.model.run_phases(static_batch, plan, self.optim_wrapper)

    @contextmanager
    def _use_static_learning_rates(self, learning_rates: list[Tensor]) -> Iterator[None]:
        """Restore the groups on exit, so that schedulers and checkpoints see plain numbers."""
        groups = self.optim_wrapper.optimizer.param_groups
        saved_options = [
            {"lr": group["lr"], "capturable": group.get("capturable", False)} for group in groups
        ]
        for group, learning_rate in zip(groups, learning_rates, strict=True):
            group.update(lr=learning_rate, capturable=True)
        try:
            yield
        finally:
            for group, options in zip(groups, saved_options, strict=True):
                group.update(options)

    def _warm_up_graph(self, graph: _StepGraph, run_step: Callable[[], Losses]) -> Losses:
        assert self._recorder
        losses, synchronizations = self._recorder.warm_up(run_step)
        graph.warmup_count += 1
        self._uncaptured_count += 1
        if synchronizations and graph.warmup_count == WARMUP_STEPS:
            self._disable_graphs(f"{synchronizations[0]} synchronizes with the device")
        elif self._uncaptured_count >= MAX_UNCAPTURED_STEPS:
            self._disable_graphs(
                "the batch shape, a module's attribute, or an optimizer option other than lr "
                "changes in almost every step"
            )
        return losses

    def _capture_graph(self, run_step: Callable[[], Losses]) -> Callable[[], Losses] | None:
        assert self._recorder
        try:
            return self._recorder.capture(run_step)
        except RuntimeError as error:
            logger.info("The CUDA graph capture failed.", exc_info=True)
            self.model.zero_grad()  # The capture may have left gradients that were never computed.
            self._disable_graphs(f"the capture failed with {error!r}")
            return None
