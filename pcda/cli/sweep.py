"""`pcda sweep`: train a grid of methods, scenarios and seeds."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pcda.cli.arguments import Subparsers, add_command_parser, add_overwrite_argument
from pcda.cli.config_arguments import (
    add_cfg_options_argument,
    add_data_root_argument,
    parse_cfg_options,
)
from pcda.errors import require


def register_command(subparsers: Subparsers) -> None:
    """Add the `sweep` parser to `subparsers`."""
    description = "Train every combination of method, scenario and seed, and tabulate the scores."
    parser = add_command_parser(subparsers, "sweep", description, run_command)
    parser.add_argument(
        "sweep", help="a sweep file, or the name of a built-in sweep such as small_folder"
    )
    parser.add_argument(
        "--pair",
        nargs=2,
        action="append",
        metavar=("SOURCE", "TARGET"),
        help="a scenario that replaces those of the sweep file; may be repeated",
    )
    parser.add_argument("--methods", nargs="+", help="run only these methods of the sweep file")
    parser.add_argument("--seeds", nargs="+", type=int, help="replace the seeds of the sweep file")
    add_data_root_argument(parser)
    parser.add_argument(
        "--work-dir", type=Path, help="output directory; default: work_dirs/sweeps/NAME"
    )
    parser.add_argument(
        "--jobs", type=int, help="number of concurrent runs; default: one per GPU, or 1 on a CPU"
    )
    parser.add_argument("--epochs", type=int, help="rescale each schedule to this number of epochs")
    add_overwrite_argument(parser)
    add_cfg_options_argument(parser)


def run_command(args: Namespace) -> int:
    """Run the sweep and write its result tables. Return exit code 1 if any run failed."""
    from pcda.sweeps.execution import execute_runs
    from pcda.sweeps.plan import load_sweep
    from pcda.sweeps.tables import check_table_paths, write_tables

    for flag, value in ("--jobs", args.jobs), ("--epochs", args.epochs):
        require(value is None or value > 0, f"{flag} must be positive, got {value}.")
    sweep = load_sweep(args.sweep)
    sweep.select_methods(args.methods or list(sweep.methods))
    sweep.seeds = args.seeds or sweep.seeds
    root_option = {"data.root": args.data_root} if args.data_root else {}
    sweep.options = {**sweep.options, **parse_cfg_options(args), **root_option}
    if args.pair:
        sweep.scenarios = _build_scenarios(args.pair)
    runs = sweep.list_runs()
    if args.pair or args.epochs or args.cfg_options:  # The published scores are not comparable.
        runs = [run._replace(published={}) for run in runs]

    output_directory = args.work_dir or Path("work_dirs/sweeps", Path(args.sweep).stem)
    check_table_paths(output_directory, args.overwrite)
    results = execute_runs(runs, output_directory, args.jobs, args.epochs)
    table = write_tables(runs, results, output_directory, args.overwrite)
    print(f"\n{table}\nWrote {output_directory / 'results'}.md, .csv and .tex")
    return 1 if None in results else 0


def _build_scenarios(pairs: Sequence[Sequence[str]]) -> dict[str, Sequence[str]]:
    """Name each `--pair` after its two directories."""
    scenarios = {}
    for pair in pairs:
        name = " to ".join(Path(directory).resolve().name for directory in pair)
        require(
            name not in scenarios,
            f"Two --pair options have the same directory names ({name}). Rename one directory.",
        )
        scenarios[name] = pair
    return scenarios
