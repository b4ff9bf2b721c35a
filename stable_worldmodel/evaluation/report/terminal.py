"""Results for the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from stable_worldmodel.evaluation.comparison import Method
from stable_worldmodel.evaluation.report.tables import Table, comparison_table, scenario_table
from stable_worldmodel.evaluation.report.verdict import verdict, who_wins
from stable_worldmodel.evaluation.results import Results


def print_evaluation(results: Results, more_lines: Sequence[str], report: Path) -> None:
    table = scenario_table(results)
    found = verdict(Method(results.model.name, [results]))
    _print(table, [_legend(table), "", *found.lines(), *more_lines, f"Report: {report}"])


def print_comparison(methods: Sequence[Method], report: Path) -> None:
    first = methods[0].first
    lines = [str(statement) for statement in who_wins(methods)]
    for method in methods:
        lines.append(f"{method.label}: {verdict(method).lines()[0]}")
    _print(comparison_table(methods, first.metric(first.score)), [*lines, f"Report: {report}"])


def _print(table: Table, lines_below: Sequence[str]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 200
    shown = rich_table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        shown.add_column(Text(column.title), justify="right" if column.is_numeric else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*(Text(cell.text) for cell in row))
    console.print(shown)
    for line in lines_below:
        console.print(Text(line), soft_wrap=True)


def _legend(table: Table) -> str:
    meanings = {column.title: column.meaning for column in table.columns if column.meaning}
    return " ".join(f"{title}: {meaning}" for title, meaning in meanings.items())
