"""Phases: the optimizer steps of one training iteration."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

from pcda.errors import format_suggestion, require
from pcda.registry import call_with_options

# The active phases of a step in order: each one's name, and its objectives with their signs.
StepPlan = tuple[tuple[str, tuple[tuple[str, int], ...]], ...]


@runtime_checkable
class PhaseAwareOptimWrapper(Protocol):
    """An optimizer wrapper that is told which phase each update belongs to."""

    def select_phase(self, phase: str) -> None:
        """Prepare for an update of the phase named `phase`."""


@dataclass(frozen=True)
class Phase:
    """One optimizer step on a signed sum of objectives.

    Args:
        add: Objectives whose losses are minimized.
        subtract: Objectives whose losses are maximized.
        moves: Modules whose parameters are updated, such as "encoder" or "heads". By default, all.
        holds: Modules whose parameters are frozen, even if they are inside one of `moves`.
        needs: An objective that must be active for the phase to run.
        statistics: The objectives that update batch norm's running statistics. By default, all.
        begin: The fraction of the schedule at which the phase starts.
        end: The fraction of the schedule at which the phase stops.
    """

    add: Sequence[str] = ()
    subtract: Sequence[str] = ()
    moves: Sequence[str] = ()
    holds: Sequence[str] = ()
    needs: str | None = None
    statistics: Sequence[str] | None = None
    begin: float = 0.0
    end: float = 1.0

    def get_loss_signs(self, active: Collection[str], progress: float) -> dict[str, int]:
        """Select the objectives to compute in this iteration.

        Args:
            active: The objectives that are enabled and apply to the batch.
            progress: The completed fraction of the schedule.

        Returns:
            The sign, 1 or -1, of each selected objective. It is empty if the phase is skipped.
        """
        if self.needs not in (None, *active) or not self.begin <= progress < self.end:
            return {}
        signs = {**dict.fromkeys(self.add, 1), **dict.fromkeys(self.subtract, -1)}
        return {name: sign for name, sign in signs.items() if name in active}


def build_phases(configs: Mapping[str, Any], objectives: Collection[str]) -> dict[str, Phase]:
    """Build and validate the config's `model.phases`.

    Objectives that no phase lists are added to the first phase, so that adding an objective
    takes a single override.

    Args:
        configs: Options of each `Phase` by name.
        objectives: The names of all objectives, including disabled ones.

    Returns:
        The phases by name, in execution order. There is at least one.
    """
    phases = {}
    for name, config in configs.items():
        key = f"model.phases.{name}"
        require(isinstance(config, Mapping), f"{key} must be a dict, not {config!r}.")
        phases[name] = phase = call_with_options(Phase, config, key)
        conditions = [*filter(None, [phase.needs]), *(phase.statistics or [])]
        for objective in [*phase.add, *phase.subtract, *conditions]:
            require(
                objective in objectives,
                f"{key} refers to {objective!r}, which is not in model.objectives. "
                f"{format_suggestion(objective, objectives)}",
            )
    assigned = {name for phase in phases.values() for name in [*phase.add, *phase.subtract]}
    unassigned = [name for name in objectives if name not in assigned]
    first_name, first_phase = next(iter(phases.items()), ("main", Phase()))
    return {**phases, first_name: replace(first_phase, add=[*first_phase.add, *unassigned])}
