"""Aggregate a sweep's results into Markdown, CSV and LaTeX tables."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from pcda.sweeps.execution import RunResult
from pcda.sweeps.plan import Run
from pcda.utils.escaping import escape_csv_cell, escape_markdown_cell, format_csv_row
from pcda.utils.outputs import check_output, write_output

MEAN_COLUMN = "mean"
# Byte strings that identify an existing file as a sweep table, by file suffix.
SIGNATURES = {"md": b"| Minutes ", "tex": b"% Percent on", "csv": b"published,minutes"}


class TableCell(NamedTuple):
    """The statistics of one method on one scenario. The fields are the columns of results.csv.

    Attributes:
        method: The row name.
        scenario: The scenario name, or "mean" for the mean over scenarios.
        seeds: The number of seeds that finished.
        mean: The mean of the primary metric over those seeds, in percent.
        deviation: The sample standard deviation over those seeds.
        published: The published score.
        minutes: The mean wall time per run.
        metric: The name of the primary metric.
        balanced_mean: The mean balanced accuracy over the same seeds, in percent.
        balanced_deviation: Its sample standard deviation.
    """

    method: str
    scenario: str
    seeds: int
    mean: float | None
    deviation: float | None
    published: float | None
    minutes: float | None
    metric: str
    balanced_mean: float | None
    balanced_deviation: float | None


def check_table_paths(output_directory: Path, overwrite: bool) -> None:
    """Raise `PcdaError` if a table would replace an unrelated file and `overwrite` is false."""
    for suffix, signature in SIGNATURES.items():
        check_output(output_directory / f"results.{suffix}", signature, overwrite)


def write_tables(
    runs: Sequence[Run],
    results: Sequence[RunResult | None],
    output_directory: Path,
    overwrite: bool = False,
) -> str:
    """Write results.md, results.tex and results.csv.

    Args:
        runs: All runs of the sweep.
        results: One result per run, or None for a run that failed.
        output_directory: The directory of the three files.
        overwrite: Whether to replace existing files without a backup.

    Returns:
        The text of results.md.
    """
    cells = list(_aggregate_results(runs, results))
    seeds = sorted({run.seed for run in runs})
    splits = ", ".join(sorted({result.split for result in results if result})) or "no split"
    statistic = f"mean ± standard deviation over seeds {', '.join(map(str, seeds))}"
    metric = _join_metric_names(result for result in results if result) or "no metric"
    caption = f"Percent on {splits} ({metric}): {statistic}."
    if any(cell.published for cell in cells):
        caption += " Published scores are in brackets."
    cells_by_caption = {caption: cells}
    if any(cell.balanced_mean is not None for cell in cells):
        cells_by_caption[f"Percent on {splits} (balanced_accuracy): {statistic}."] = [
            cell._replace(
                mean=cell.balanced_mean, deviation=cell.balanced_deviation, published=None
            )
            for cell in cells
        ]

    markdown_tables, latex_tables = [], []
    for caption, table_cells in cells_by_caption.items():
        header, rows = _build_table(table_cells, len(seeds))
        markdown_tables.append(f"{_format_markdown(header, rows)}\n\n{caption}\n")
        latex = tabulate(rows, header, "latex_booktabs", disable_numparse=True)
        latex_tables.append(f"% {caption}\n{latex}\n".replace("±", r"$\pm$"))
    texts = {
        "md": "\n".join(markdown_tables),
        "tex": "\n".join(latex_tables),
        "csv": _format_csv(cells),
    }
    for suffix, text in texts.items():
        path = output_directory / f"results.{suffix}"
        write_output(path, text.encode(), SIGNATURES[suffix], overwrite)
    return texts["md"]


def _build_table(cells: Sequence[TableCell], seed_count: int) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows, with one row for each method."""
    header = ["Method", *dict.fromkeys(cell.scenario for cell in cells), "Minutes per run"]
    rows = []
    for method in dict.fromkeys(cell.method for cell in cells):
        row_cells = [cell for cell in cells if cell.method == method]
        minutes = "" if row_cells[-1].minutes is None else f"{row_cells[-1].minutes:.1f}"
        rows.append([method, *(_format_cell(cell, seed_count) for cell in row_cells), minutes])
    return header, rows


def _join_metric_names(results: Iterable[RunResult]) -> str:
    return " or ".join(sorted({result.metric for result in results}))


def _summarize_scores(seed_scores: Sequence[Sequence[Any]]) -> tuple[float | None, float | None]:
    """Return the mean and standard deviation of the per-seed means, unless a score is None."""
    if not seed_scores or any(None in scores for scores in seed_scores):
        return None, None
    means = [statistics.mean(scores) for scores in seed_scores]
    return statistics.mean(means), statistics.stdev(means) if len(means) > 1 else None


def _aggregate_results(
    runs: Sequence[Run], results: Sequence[RunResult | None]
) -> Iterator[TableCell]:
    """Yield the cells in row-major order. The mean column needs all scenarios of a seed."""
    finished = {
        (run.row_name, run.scenario, run.seed): result
        for run, result in zip(runs, results, strict=True)
        if result
    }
    seeds = sorted({run.seed for run in runs})
    scenarios_by_column = {run.scenario: [run.scenario] for run in runs}
    if len(scenarios_by_column) > 1:
        scenarios_by_column[MEAN_COLUMN] = list(scenarios_by_column)
    for row_name, published in {run.row_name: run.published for run in runs}.items():
        for column, scenarios in scenarios_by_column.items():
            seed_groups = [
                [finished[row_name, scenario, seed] for scenario in scenarios]
                for seed in seeds
                if all((row_name, scenario, seed) in finished for scenario in scenarios)
            ]
            mean, deviation = _summarize_scores(
                [[result.score for result in group] for group in seed_groups]
            )
            balanced_mean, balanced_deviation = _summarize_scores(
                [[result.balanced_accuracy for result in group] for group in seed_groups]
            )
            minutes = [result.seconds / 60 for group in seed_groups for result in group]
            yield TableCell(
                method=row_name,
                scenario=column,
                seeds=len(seed_groups),
                mean=mean,
                deviation=deviation,
                published=_get_published_score(published, column, scenarios),
                minutes=statistics.mean(minutes) if minutes else None,
                metric=_join_metric_names(result for group in seed_groups for result in group),
                balanced_mean=balanced_mean,
                balanced_deviation=balanced_deviation,
            )


def _get_published_score(
    published: Mapping[str, float], column: str, scenarios: Sequence[str]
) -> float | None:
    if column not in published and set(scenarios) <= set(published):
        return statistics.mean(published[scenario] for scenario in scenarios)
    return published.get(column)


def _format_cell(cell: TableCell, expected_seed_count: int) -> str:
    missing_text = "n/a" if cell.seeds else "failed"
    text = missing_text if cell.mean is None else f"{cell.mean:.1f}"
    if cell.deviation is not None:
        text += f" ± {cell.deviation:.1f}"
    if 0 < cell.seeds < expected_seed_count:
        text += f" (n={cell.seeds})"
    if cell.published is not None:
        text += f" [{cell.published:.1f}]"
    return text


def _format_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    escaped_header = [escape_markdown_cell(name) for name in header]
    escaped_rows = [[escape_markdown_cell(row[0]), *row[1:]] for row in rows]
    return tabulate(escaped_rows, escaped_header, "github", disable_numparse=True)


def _format_csv(cells: Sequence[TableCell]) -> str:
    rows = [TableCell._fields, *(map(_format_csv_value, cell) for cell in cells)]
    return "".join(format_csv_row(row) for row in rows)


def _format_csv_value(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return escape_csv_cell(value)
    return None if value is None else round(value, 2)
