"""What a grid leaves at the top of its folder: every figure of every run in one table, and the comparison."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stable_worldmodel._internal.files import write_json
from stable_worldmodel._internal.outputs import OutputFolder
from stable_worldmodel._internal.records import plain
from stable_worldmodel.evaluation.comparison import Method
from stable_worldmodel.evaluation.outputs import COMPARISON_FILES, claim_old_figures, write_comparisons
from stable_worldmodel.evaluation.report.formats import csv_text
from stable_worldmodel.evaluation.report.tables import summary_rows
from stable_worldmodel.evaluation.results import Results
from stable_worldmodel.experiment.cells import Cell, label, text

_SEEDS = ("seed", "train.seed", "collect.seed")
"""Runs that differ only in these are repeats of one method."""


def summary_folder(out: Path) -> OutputFolder:
    return OutputFolder(out, ["summary.json", *COMPARISON_FILES])


def write_summary(folder: OutputFolder, cells: Sequence[Cell]) -> None:
    if not cells:
        return
    runs = [(cell, Results.load(cell.folder)) for cell in cells]
    rows = [row for cell, results in runs for row in _rows(cell, results, folder.path)]
    lines = [[value if isinstance(value, float) else text(value) for value in row.values()] for row in rows]
    claim_old_figures(folder)
    with folder.replacing(remove_others=True) as draft:
        write_json(draft / "summary.json", plain(rows))
        write_comparisons(draft, _comparisons(runs), csv_text([list(rows[0]), *lines]), None)


def _rows(cell: Cell, results: Results, out: Path) -> list[dict[str, Any]]:
    """A grid key that has the name of a figure's column, such as `episodes`, gets the prefix `run.`."""
    figures = [row._asdict() for row in summary_rows(results)]
    values = {f"run.{key}" if key in figures[0] else key: value for key, value in cell.values.items()}
    return [{**values, **figure, "folder": cell.folder.relative_to(out).as_posix()} for figure in figures]


def _comparisons(runs: Sequence[tuple[Cell, Results]]) -> dict[str, list[Method]]:
    """Runs are compared where they share a test set and a score. Each such group is titled by what it has alone."""
    groups: dict[object, list[tuple[Cell, Results]]] = {}
    for cell, results in runs:
        groups.setdefault((results.protocol.testset, results.score), []).append((cell, results))
    everywhere = _shared([cell for cell, _ in runs])
    comparisons = {}
    for number, group in enumerate(groups.values(), start=1):
        shared = _shared([cell for cell, _ in group])
        title = label({key: value for key, value in shared.items() if key not in everywhere})
        if len(groups) > 1 and (not title or title in comparisons):
            title = f"{title} test set {number}".strip()
        methods: dict[str, list[Results]] = {}
        for cell, results in group:
            own = {key: value for key, value in cell.values.items() if key not in shared and key not in _SEEDS}
            methods.setdefault(label(own) or results.model.name, []).append(results)
        comparisons[title] = [Method(name, its_runs) for name, its_runs in methods.items()]
    return comparisons


def _shared(cells: Sequence[Cell]) -> dict[str, Any]:
    first = cells[0].values
    return {key: value for key, value in first.items() if all(cell.values[key] == value for cell in cells)}
