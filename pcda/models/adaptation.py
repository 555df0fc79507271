"""The model that every method uses: a network, its objectives and their phases."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from pcda.batch import Batch
from pcda.errors import FROM_CFG_ERROR, require
from pcda.models.network import Network, build_head
from pcda.models.phases import Phase, PhaseAwareOptimWrapper, StepPlan, build_phases
from pcda.models.rejection import RejectionPolicy
from pcda.models.stem import build_encoder, check_encoder_config
from pcda.models.trust import Trust
from pcda.ops.products import autocast
from pcda.registry import MODELS, OBJECTIVES, call_with_options

if TYPE_CHECKING:  # the import takes a second, and prediction does not need it
    from mmengine.optim import OptimWrapper


@MODELS.register_module()
class AdaptationModel(Network):
    """A network with training objectives, built from the config's `model` section.

    `num_classes`, `num_points`, `size` and the three channel widths are derived from the data.

    Args:
        encoder: Config of the encoder. Its key `frame` selects the canonicalization.
        head: Config of the classifier head.
        objectives: Config of each objective by name. None disables an objective, and a model that
            is built for prediction has no objectives.
        num_classes: The number of classes or parts.
        num_points: The number of points that the encoder receives from each cloud.
        classifiers: The number of independently initialized heads.
        phases: Options of each `Phase` by name. By default, one phase sums all objectives.
        amp: Whether training uses bfloat16 mixed precision.
        turns: The number of test-time rotations about the up axis.
        channels: Width of the `channels` entry of the clouds.
        size: Whether the clouds have a metric `size` entry.
        reject: Options of `RejectionPolicy`, or None to fit no OOD detector.
        normals: Width of the `normals` entry of the clouds.
        intrinsic: Width of the `intrinsic` entry of the clouds.
        trust: Options of `Trust`, or None to use no gate on intrinsic descriptors.
    """

    def __init__(
        self,
        encoder: Mapping[str, Any],
        head: Mapping[str, Any],
        objectives: Mapping[str, Any],
        num_classes: int = 0,
        num_points: int = 0,
        classifiers: int = 1,
        phases: Mapping[str, Any] | None = None,
        amp: bool = False,
        turns: int = 1,
        channels: int = 0,
        size: bool = False,
        reject: Mapping[str, Any] | None = None,
        normals: int = 0,
        intrinsic: int = 0,
        trust: Mapping[str, Any] | None = None,
    ) -> None:
        require(num_classes and num_points, FROM_CFG_ERROR)
        require(classifiers >= 1, f"model.classifiers must be at least 1, not {classifiers}.")
        widths = {"channels": channels, "normals": normals, "intrinsic": intrinsic, "size": size}
        entries = tuple(name for name, width in widths.items() if width)
        channel_count, gate = channels + normals + intrinsic, None
        if trust is not None:
            gate = call_with_options(Trust, {**trust, "width": intrinsic}, "trust")
            channel_count += 1  # the gate appends a mask channel
        stem, backbone = build_encoder(encoder, entries, channel_count)
        if objectives:  # A model for prediction was checked before training, and must load quickly.
            check_encoder_config(encoder, entries, channel_count, num_points)
        heads = [build_head(head, backbone, num_classes) for _ in range(classifiers)]
        super().__init__(stem, backbone, heads, num_classes, num_points, turns, gate)
        self.head_config, self.amp = head, amp
        if reject is not None:
            require(
                not self.is_segmentation,
                f"model.reject must be None for segmentation, not {reject!r}: only a classifier "
                "can reject objects.",
            )
            self.calibration.rejection = call_with_options(RejectionPolicy, reject, "reject")
        self._build_objectives(objectives)
        self.phases = build_phases(phases or {}, list(objectives))
        self._validate_phase_modules()

    def _build_objectives(self, configs: Mapping[str, Any]) -> None:
        self.objectives: Any = nn.ModuleDict()
        for name, config in configs.items():
            if config is not None:
                self.objectives[name] = OBJECTIVES.build(config, default_args={"network": self})
        names = [name for name, objective in self.objectives.items() if objective.labeller]
        require(
            len(names) <= 1,
            f"Only one of model.objectives can have a labeller, but these have one: {names}.",
        )
        self.labeller = self.objectives[names[0]].labeller if names else None

    def _validate_phase_modules(self) -> None:
        modules = dict(self.named_modules())
        for name, phase in self.phases.items():
            for path in [*phase.moves, *phase.holds]:
                require(
                    path in modules,
                    f"model.phases.{name} refers to {path!r}, which is not a module of the model.",
                )

    def forward(
        self, batch: Batch, names: list[str], statistics: Sequence[str] | None = None
    ) -> dict[str, dict[str, Tensor]]:
        """Compute the losses of the named objectives.

        Args:
            batch: The training batch.
            names: The objectives to evaluate, in order.
            statistics: The objectives that update batch norm's running statistics; None means all.

        Returns:
            For each objective, its unweighted scalar losses by name.
        """
        losses = {}
        with autocast(batch.source_points, use_bf16=self.amp), self.cache_encoder_outputs():
            for name in names:
                updates_statistics = statistics is None or name in statistics
                with nullcontext() if updates_statistics else self.freeze_running_stats():
                    losses[name] = self.objectives[name](self, batch)
        return losses

    def train_step(
        self, batch: Batch, optim_wrapper: "OptimWrapper", forward: nn.Module | None = None
    ) -> dict[str, Tensor]:
        """Run one optimizer step for each active phase.

        Args:
            batch: The training batch.
            optim_wrapper: Backpropagates a loss and updates the parameters.
            forward: The module to call instead of this model, such as a distributed wrapper.

        Returns:
            The detached scalar losses by name, for logging.
        """
        return self.run_phases(batch, self.plan_step(batch), optim_wrapper, forward)

    def plan_step(self, batch: Batch) -> StepPlan:
        """Select the phases and objectives that apply to `batch`, from its host values only."""
        active = [name for name, objective in self.objectives.items() if objective.applies(batch)]
        return tuple(
            (name, tuple(signs.items()))
            for name, phase in self.phases.items()
            if (signs := phase.get_loss_signs(active, batch.progress))
        )

    def run_phases(
        self,
        batch: Batch,
        plan: StepPlan,
        optim_wrapper: "OptimWrapper",
        forward: nn.Module | None = None,
    ) -> dict[str, Tensor]:
        """Run the phases of a `plan` from `plan_step`. See `train_step` for the other arguments."""
        logged_losses: dict[str, Tensor] = {}
        for phase_name, signed_objectives in plan:
            phase, signs = self.phases[phase_name], dict(signed_objectives)
            if isinstance(optim_wrapper, PhaseAwareOptimWrapper):
                optim_wrapper.select_phase(phase_name)
            with self._freeze_inactive_parameters(phase):
                terms = []
                for name, losses in (forward or self)(batch, list(signs), phase.statistics).items():
                    for key, loss in losses.items():
                        terms.append(loss * (signs[name] * self.objectives[name].weight))
                        log_key = name if key == "loss" else f"{name}.{key}"
                        logged_losses.setdefault(log_key, loss.detach())
                optim_wrapper.update_params(sum(terms[1:], terms[0]))
        return logged_losses

    @contextmanager
    def _freeze_inactive_parameters(self, phase: Phase) -> Iterator[None]:
        """Disable gradients of the parameters that `phase` does not update, which saves memory."""
        updated = self._collect_parameters(phase.moves)
        inactive = self._collect_parameters(phase.holds)
        if updated:
            inactive |= set(self.parameters()) - updated
        frozen = [parameter for parameter in inactive if parameter.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in frozen:
                parameter.requires_grad_(True)

    def _collect_parameters(self, paths: Sequence[str]) -> set[nn.Parameter]:
        return {parameter for path in paths for parameter in self.get_submodule(path).parameters()}
