"""Parse a sweep file and expand it into training runs. docs/sweeps.md describes the format."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pcda.config.builtin_configs import SWEEP_DIRECTORY
from pcda.config.loading import read_config_file
from pcda.errors import format_suggestion, require
from pcda.registry import call_with_options


@dataclass(frozen=True)
class Method:
    """One entry of a sweep file's `methods`.

    Args:
        config: A config name or path, in which `{scenario}` is replaced by the scenario name.
        options: Config overrides, by dotted key.
        grid: Lists of values, by dotted key. Each combination becomes one table row.
        published: Published scores in percent, by scenario name or "mean".
    """

    config: str
    options: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)
    published: Mapping[str, float] = field(default_factory=dict)


class Run(NamedTuple):
    """One training run of a sweep.

    Attributes:
        row_name: The method name, followed by its grid values.
        scenario: The scenario name.
        seed: The random seed.
        config: A config name or path.
        options: All config overrides, including the domains and the seed.
        published: The published scores of the table row, by scenario name or "mean".
    """

    row_name: str
    scenario: str
    seed: int
    config: str
    options: dict[str, Any]
    published: Mapping[str, float]

    @property
    def directory(self) -> Path:
        """The work directory, relative to the sweep's output directory."""
        return Path(_slugify_name(self.row_name), _slugify_name(self.scenario), f"seed{self.seed}")


def _slugify_name(name: str) -> str:
    return re.sub(r"[^\w=+.-]+", "_", name).strip("._").lower() or "_"


@dataclass
class Sweep:
    """The contents of a sweep file.

    Args:
        methods: A config name or the arguments of `Method`, by method name.
        scenarios: `[source, target]` pairs, by scenario name.
        seeds: The random seeds of each combination.
        options: Config overrides for every method. They override a method's `options`.
        grid: A parameter grid for every method. A method's `grid` overrides its keys.
    """

    methods: Mapping[str, Any]
    scenarios: Mapping[str, Any] = field(default_factory=dict)
    seeds: Sequence[int] = (0, 1, 2)
    options: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)

    def select_methods(self, names: Sequence[str]) -> None:
        """Restrict `methods` to `names`, in that order."""
        for name in names:
            require(
                name in self.methods,
                f"The sweep has no method {name!r}. {format_suggestion(name, self.methods)}",
            )
        self.methods = {name: self.methods[name] for name in names}

    def list_runs(self) -> list[Run]:
        """Return all runs, ordered by seed so that each table cell gets one score early."""
        require(self.scenarios, "The sweep defines no scenarios. Pass --pair SOURCE TARGET.")
        for name, pair in self.scenarios.items():
            is_pair = isinstance(pair, list | tuple) and len(pair) == 2
            require(is_pair, f"Scenario {name!r} must be [source, target], got {pair!r}.")
        runs = [
            Run(
                row_name,
                scenario,
                seed,
                method.config.replace("{scenario}", scenario),
                {**options, "data.source": source, "data.target": target, "randomness.seed": seed},
                {} if self.grid or method.grid else method.published,
            )
            for seed in dict.fromkeys(self.seeds)
            for row_name, method, options in self._expand_grids()
            for scenario, (source, target) in self.scenarios.items()
        ]
        require(runs, "The sweep defines no runs, because `methods` or `seeds` is empty.")
        directory, run_count = Counter(run.directory for run in runs).most_common(1)[0]
        require(
            run_count == 1,
            f"{run_count} runs map to the work directory {directory}. "
            "Rename one of their methods or scenarios.",
        )
        return runs

    def _expand_grids(self) -> Iterator[tuple[str, Method, dict[str, Any]]]:
        """Yield the name, method and config overrides of each table row."""
        for name, entry in self.methods.items():
            settings = entry if isinstance(entry, Mapping) else {"config": entry}
            method = call_with_options(Method, settings, f"The method {name!r}")
            grid = {**self.grid, **method.grid}
            for key, values in grid.items():
                require(
                    values and isinstance(values, list | tuple),
                    f"grid[{key!r}] must be a non-empty list, got {values!r}.",
                )
            for values in product(*grid.values()):
                grid_options = dict(zip(grid, values, strict=True))
                suffix = "".join(
                    f", {key.rpartition('.')[2]}={value}" for key, value in grid_options.items()
                )
                yield name + suffix, method, {**method.options, **self.options, **grid_options}


def load_sweep(name: str) -> Sweep:
    """Load a sweep file.

    Args:
        name: A file path, or the name of a built-in sweep.

    Returns:
        The parsed sweep.
    """
    builtin_paths = {path.stem: path for path in SWEEP_DIRECTORY.glob("[!_]*.py")}
    path = Path(name) if Path(name).is_file() else builtin_paths.get(name, Path(name))
    require(
        path.is_file(),
        f"{name} is neither a file nor a built-in sweep. {format_suggestion(name, builtin_paths)}",
    )
    return call_with_options(Sweep, read_config_file(path).to_dict(), "The sweep")
