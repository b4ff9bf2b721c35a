"""Charts, for the report and for a paper, and frames as pictures."""

import base64
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from stable_worldmodel.evaluation.comparison import Method, shared_scenario_names
from stable_worldmodel.evaluation.report.tables import FLOORS, heading
from stable_worldmodel.evaluation.statistics import Estimate

COLORS = ("#2f7de1", "#e8710a", "#1ba362", "#a259e6", "#e0457b", "#0aa5b8", "#b8930a", "#8a6f5c")
_MARKERS = "osD^v<>P"
_GREY = "#7b8494"  # reads on a light page and on a dark one
_LEGEND_WIDTH = 42  # characters
_LEGEND_STYLE: dict = {"frameon": False, "fontsize": 8, "columnspacing": 1, "labelspacing": 0.3}
_MAX_CURVES = 60
_MAX_GROUPS = 12
_MAX_BANDS = 3  # more would hide each other


@dataclass(frozen=True)
class Line:
    """Attributes: a `reference`, such as a floor, is drawn without marks in this Matplotlib line style."""

    label: str
    points: Sequence[tuple[float, Estimate | None]]
    reference: str | None = None
    color: str | None = None


@dataclass(frozen=True)
class Chart:
    """Attributes: with `categories`, the points lie at 0, 1, ... and are drawn as rows of dots with intervals."""

    x_label: str
    y_label: str
    lines: Sequence[Line]
    percent: bool = False
    categories: Sequence[str] = ()


def overview_chart(methods: Sequence[Method]) -> Chart:
    """Each method's mean score in each group of scenarios."""
    results = methods[0].first
    score = results.metric(results.score)
    shared = shared_scenario_names(methods)
    groups: dict[str, list[str]] = {}
    for scenario in results.scenarios:
        if scenario.name in shared:
            groups.setdefault(scenario.group, []).append(scenario.name)
    groups = dict(list(groups.items())[:_MAX_GROUPS])
    lines = [
        Line(each.label, list(enumerate(each.mean(names, score) for names in groups.values()))) for each in methods
    ]
    return Chart("overview", heading(score), lines, score.is_rate, categories=list(groups))


def severity_charts(methods: Sequence[Method]) -> Iterator[Chart]:
    """The score along each of the suite's curves."""
    results = methods[0].first
    score = results.metric(results.score)
    by_name = {scenario.name: scenario for scenario in results.scenarios}
    for name, curve in list(results.summary.curves.items())[:_MAX_CURVES]:
        if len(curve.points) < 2:
            continue
        lines = [Line(each.label, [(x, each.estimate(at, score)) for x, at in curve.points]) for each in methods]
        floor = next(floor for floor in FLOORS if score.name in results.nominal.floors.get(floor, {}))
        floors = [(x, by_name[at].floors[floor][score.name]) for x, at in curve.points]
        lines.append(Line(FLOORS[floor].title, floors, reference="--"))
        if results.nominal.ceiling and len(methods) == 1:
            ceilings = [(x, (by_name[at].ceiling or {}).get(score.name)) for x, at in curve.points]
            lines.append(Line("Ceiling", ceilings, reference=":"))
        yield Chart(name, heading(score), lines, score.is_rate)


def horizon_chart(methods: Sequence[Method]) -> Chart | None:
    """How prediction fares with the horizon, in each method's first run and the nominal scenario."""
    measured = methods[0].first.nominal.by_horizon
    if not measured:
        return None
    metric = methods[0].first.metric(next(iter(measured)))

    def points(method: Method, name: str) -> list[tuple[float, Estimate | None]]:
        estimates = (method.first.nominal.by_horizon or {}).get(name, [])
        frameskip = method.first.model.frameskip or 1
        return [(frameskip * step, estimate) for step, estimate in enumerate(estimates, 1)]

    lines = [Line(method.label, points(method, metric.name)) for method in methods]
    lines.append(Line(FLOORS["nothing_moves"].title, points(methods[0], "nothing_moves"), reference="--"))
    return Chart("env steps ahead", heading(metric), lines)


def state_chart(true_states: np.ndarray, predicted_states: np.ndarray, frameskip: int) -> Chart:
    """The three entries of one episode's state that change most."""

    def points(values: np.ndarray) -> list[tuple[float, Estimate | None]]:
        return [(step * frameskip, Estimate(value, value, value)) for step, value in enumerate(values)]

    travel = np.ptp(true_states[np.isfinite(true_states).all(1)], axis=0)
    lines = []
    for color, entry in zip(COLORS, np.argsort(-travel)[:3], strict=False):
        lines.append(Line(f"[{entry}] predicted", points(predicted_states[:, entry]), color=color))
        lines.append(Line(f"[{entry}] true", points(true_states[:, entry]), reference="--", color=color))
    return Chart("env steps", "state", lines)


def draw(chart: Chart, kind: str = "svg", ink: str = "black") -> bytes:
    """A chart with its legend, one column of a paper wide, as `svg` or `pdf`."""
    style: dict = {
        "svg.fonttype": "none",
        "svg.hashsalt": "swm",
        "pdf.fonttype": 42,
        "text.parse_math": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], ink),
    }
    labels = [textwrap.fill(line.label, _LEGEND_WIDTH) for line in chart.lines]
    legend_columns = int(np.clip(_LEGEND_WIDTH // max(1, *map(len, labels)), 1, 3))
    legend_lines = sum(label.count("\n") + 1 for label in labels)
    legend_height = 0.17 * -(-legend_lines // legend_columns)
    plot_height = max(1.75, 0.05 * len(chart.categories) * (len(chart.lines) + 2))
    height = plot_height + 0.55 + legend_height
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a browser draws the text with its own fonts
        figure = Figure((3.4, height))
        left = 0.28 if chart.categories else 0.17
        axes = figure.add_axes((left, 0.45 / height, 0.96 - left, plot_height / height))
        handles = _plot_dots(axes, chart) if chart.categories else _plot_curves(axes, chart)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        figure.legend(handles, labels, loc="upper center", ncols=legend_columns, **_LEGEND_STYLE)
        buffer = io.BytesIO()
        undated = {"Date": None, "Creator": None} if kind == "svg" else {"CreationDate": None}
        figure.savefig(buffer, format=kind, metadata=undated, transparent=True)
    return buffer.getvalue()


def _plot_curves(axes: Axes, chart: Chart) -> list[Artist]:
    has_bands = sum(line.reference is None for line in chart.lines) <= _MAX_BANDS
    handles: list[Artist] = []
    for index, line in enumerate(chart.lines):
        x, mean, low, high = _columns(line, chart.percent)
        if line.reference:
            handles += axes.plot(x, mean, linestyle=line.reference, color=line.color or _GREY, linewidth=1)
            continue
        marks = _marks(index, line)
        handles += axes.plot(x, mean, linewidth=1.4, **marks)
        if has_bands:
            axes.fill_between(x, low, high, color=marks["color"], alpha=0.15, linewidth=0)
    axes.set(xlabel=chart.x_label[:50], ylabel=chart.y_label, ylim=(-3, 103) if chart.percent else None)
    return handles


def _plot_dots(axes: Axes, chart: Chart) -> list[Artist]:
    handles: list[Artist] = []
    for index, line in enumerate(chart.lines):
        rows, mean, low, high = _columns(line, chart.percent)
        rows = rows + (index + 1.5) / (len(chart.lines) + 2)
        marks = _marks(index, line)
        axes.hlines(rows, low, high, color=marks["color"], linewidth=1)
        handles += axes.plot(mean, rows, linestyle="", **marks)
    edges = np.arange(len(chart.categories))
    for edge in edges[1:]:
        axes.axhline(edge, color=_GREY, linewidth=0.3)
    axes.set_yticks(edges + 0.5, [name[:13] for name in chart.categories])
    axes.tick_params(axis="y", length=0)
    axes.set(xlabel=chart.y_label, xlim=(-3, 103) if chart.percent else None, ylim=(len(edges), 0))
    return handles


def _columns(line: Line, percent: bool) -> np.ndarray:
    """The x, mean, low and high of its points, each a row."""
    scale = 100 if percent else 1
    points = [(x, scale * each.mean, scale * each.low, scale * each.high) for x, each in line.points if each]
    return np.array(points).reshape(-1, 4).T


def _marks(index: int, line: Line) -> dict:
    color = line.color or COLORS[index % len(COLORS)]
    return {"color": color, "marker": _MARKERS[index % len(_MARKERS)], "markersize": 3}


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def chart_uri(chart: Chart) -> str:
    return data_uri("image/svg+xml", draw(chart, ink=_GREY))


def picture_uri(frames: Sequence[np.ndarray] | np.ndarray) -> str:
    """Frames of (height, width, channels), side by side."""
    strip = np.hstack(list(frames))
    buffer = io.BytesIO()
    Image.fromarray(np.broadcast_to(strip, (*strip.shape[:2], 3)).copy()).save(buffer, "png")
    return data_uri("image/png", buffer.getvalue())
