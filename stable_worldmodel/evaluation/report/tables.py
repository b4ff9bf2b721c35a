"""Results as tables of text, whatever they are then written as."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stable_worldmodel.evaluation.comparison import Method, scenario_names
from stable_worldmodel.evaluation.metrics import MetricInfo
from stable_worldmodel.evaluation.results import Results, ScenarioResult
from stable_worldmodel.evaluation.statistics import Estimate


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str = ""
    is_numeric: bool = True


@dataclass(frozen=True)
class Cell:
    """Attributes: `value` is what it sorts by; `loss`, from 0 to 1, is how much of the nominal score is gone."""

    text: str
    value: float | None = None
    loss: float = 0.0


@dataclass(frozen=True)
class Table:
    """Each row starts with a scenario's name."""

    columns: list[Column]
    rows: list[list[Cell]]

    def texts(self) -> list[list[str]]:
        """The header, then the rows."""
        return [[column.title for column in self.columns], *([cell.text for cell in row] for row in self.rows)]


class SummaryRow(NamedTuple):
    scenario: str
    metric: str
    mean: float
    low: float
    high: float
    episodes: int


FLOORS = {
    "random": Column("Random", "A random policy."),
    "do_nothing": Column("Idle", "Doing nothing."),
    "nothing_moves": Column("Still", "Predicting that nothing moves."),
}


def number(value: float, percent: bool = False) -> str:
    """Three digits or whole percent, but never rounded to 0 or to 100% when it is neither."""
    if not percent:
        return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"
    points = round(100 * value, 6) + 0.0
    if 0 < abs(points) < 0.5:
        return f"{points:.1g}"
    if 99.5 <= abs(points) < 100:
        return f"{int(10 * points) / 10:.1f}"
    return f"{points:.0f}" if abs(points) != 0.5 else f"{points:.1f}"


def cell(estimate: Estimate | None, percent: bool = False, interval: bool = True) -> str:
    if estimate is None:
        return "n/a"
    mean = number(estimate.mean, percent)
    return f"{mean} [{number(estimate.low, percent)}, {number(estimate.high, percent)}]" if interval else mean


def heading(metric: MetricInfo) -> str:
    return f"{metric.title} %" if metric.is_rate else metric.title


def distribution(scenario: ScenarioResult) -> str:
    if scenario.ood is None:
        return "unknown"
    if not scenario.ood:
        return "in"
    return f"out {scenario.distance:.2g}" if scenario.distance else "out"


def notes(results: Results, scenario: ScenarioResult) -> str:
    found = []
    if results.has_too_few(scenario):
        found.append("too few episodes")
    if scenario.diverged:
        found.append(f"{scenario.diverged} diverged")
    return ", ".join(found)


def scenario_table(results: Results) -> Table:
    """The main table: the score with its floors, then the metrics that ask to be there."""
    scenarios = results.scenarios
    score = results.metric(results.score)
    columns = [
        (Column("Scenario", is_numeric=False), [Cell(one.name) for one in scenarios]),
        (
            Column("Dist.", "In or out of what training saw, and by how many training ranges.", is_numeric=False),
            [Cell(distribution(one)) for one in scenarios],
        ),
        (Column("n", "The episodes scored."), [Cell(str(one.episodes), one.episodes) for one in scenarios]),
        *_metric_columns(results, score),
        (Column("Kept %", "The share of the nominal score that is kept."), [_kept(one) for one in scenarios]),
    ]
    for metric in results.measured():
        if metric.in_table and metric != score:
            columns += _metric_columns(results, metric)
    remarks = [Cell(notes(results, one)) for one in scenarios]
    if any(remark.text for remark in remarks):
        columns.append((Column("Notes", is_numeric=False), remarks))
    return _table(columns)


def further_table(results: Results) -> Table:
    """The metrics that the main table leaves out."""
    columns = [(Column("Scenario", is_numeric=False), [Cell(one.name) for one in results.scenarios])]
    for metric in results.measured():
        if not metric.in_table and metric.name != results.score:
            columns += _metric_columns(results, metric)[:1]
    return _table(columns)


def comparison_table(methods: Sequence[Method], metric: MetricInfo, figures: bool = True, leads: bool = True) -> Table:
    """Each method's `figures`, and its `leads`: the paired differences from the first method."""
    names = scenario_names(methods)
    baseline = methods[0]
    columns = [(Column("Scenario", is_numeric=False), [Cell(name) for name in names])]
    for method in methods if figures else ():
        columns.append((Column(method.label), [_compared(method, name, metric) for name in names]))
    for method in methods[1:] if leads else ():
        differences = [_figure(method.lead_over(baseline, [name], metric), metric) for name in names]
        columns.append((Column(f"{method.label} - {baseline.label}"), differences))
    remarks = [Cell(_notes_of_any(methods, name)) for name in names]
    if any(remark.text for remark in remarks):
        columns.append((Column("Notes", is_numeric=False), remarks))
    return _table(columns)


def summary_rows(results: Results) -> list[SummaryRow]:
    """Every figure of an evaluation, one a row."""
    return [
        SummaryRow(scenario.name, name, estimate.mean, estimate.low, estimate.high, scenario.episodes)
        for scenario in results.scenarios
        for name, estimate in scenario.metrics.items()
    ]


def _table(columns: Sequence[tuple[Column, list[Cell]]]) -> Table:
    rows = zip(*(cells for _, cells in columns), strict=True)
    return Table([column for column, _ in columns], [list(row) for row in rows])


def _figure(estimate: Estimate | None, metric: MetricInfo, interval: bool = True) -> Cell:
    return Cell(cell(estimate, metric.is_rate, interval), estimate.mean if estimate else None)


def _metric_columns(results: Results, metric: MetricInfo) -> list[tuple[Column, list[Cell]]]:
    """A metric's own column, then those of its floors and its ceiling."""
    scenarios = results.scenarios
    nominal = results.nominal
    better = f" {metric.direction.capitalize()} is better." if metric.direction else ""
    is_predicted = metric.name in nominal.floors.get("nothing_moves", {})
    cells = []
    for one in scenarios:
        is_tested = one.tests_prediction or not is_predicted
        cells.append(_figure(one.metrics.get(metric.name), metric) if is_tested else Cell("not tested"))
    columns = [(Column(heading(metric), f"{metric.description}{better}".strip()), cells)]
    for floor, column in FLOORS.items():
        if metric.name in nominal.floors.get(floor, {}):
            floors = [one.floors.get(floor, {}).get(metric.name) for one in scenarios]
            columns.append((column, [_figure(estimate, metric, interval=False) for estimate in floors]))
    if nominal.ceiling and metric.name in nominal.ceiling:
        ceilings = [(one.ceiling or {}).get(metric.name) for one in scenarios]
        column = Column("Ceiling", "The same planner on the true simulator.")
        columns.append((column, [_figure(estimate, metric, interval=False) for estimate in ceilings]))
    return columns


def _kept(scenario: ScenarioResult) -> Cell:
    if scenario.difference is None:
        return Cell("")
    kept = scenario.metrics.get("retention")
    if kept is None:
        return Cell("n/a")
    return Cell(number(kept.mean, percent=True), kept.mean, loss=min(max(1 - kept.mean, 0), 1))


def _compared(method: Method, name: str, metric: MetricInfo) -> Cell:
    figure = _figure(method.estimate(name, metric), metric)
    scenarios = [run.scenario(name) for run in method.runs]
    losses = [_kept(scenario).loss for scenario in scenarios if scenario]
    if metric.name != method.first.score or not losses:
        return figure
    return Cell(figure.text, figure.value, loss=sum(losses) / len(losses))


def _notes_of_any(methods: Sequence[Method], name: str) -> str:
    runs = [run for method in methods for run in method.runs]
    found = [notes(run, scenario) for run in runs if (scenario := run.scenario(name))]
    return max(found, key=len)
