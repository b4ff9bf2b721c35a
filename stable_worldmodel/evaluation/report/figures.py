"""Charts, for the report and for a paper, and frames as pictures."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from stable_worldmodel.evaluation.comparison import Method
from stable_worldmodel.evaluation.report.tables import FLOORS, heading
from stable_worldmodel.evaluation.statistics import Estimate

COLORS = ("#2f7de1", "#e8710a", "#1ba362", "#a259e6", "#e0457b", "#0aa5b8", "#b8930a", "#8a6f5c")
_MARKERS = "osD^v<>P"
_GREY = "#7b8494"  # reads on a light page and on a dark one
_MAX_CURVES = 60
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
    x_label: str
    y_label: str
    lines: Sequence[Line]
    percent: bool = False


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
    legend_columns = 3 if max(len(line.label) for line in chart.lines) <= 10 else 2
    legend_height = 0.17 * -(-len(chart.lines) // legend_columns)
    height = 2.3 + legend_height
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a browser draws the text with its own fonts
        figure = Figure((3.4, height))
        axes = figure.add_axes((0.17, 0.45 / height, 0.8, 1.75 / height))
        handles = [_plot(axes, chart, index) for index in range(len(chart.lines))]
        axes.set(xlabel=chart.x_label[:50], ylabel=chart.y_label, ylim=(-3, 103) if chart.percent else None)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        labels = [line.label if len(line.label) <= 22 else f"…{line.label[-21:]}" for line in chart.lines]
        figure.legend(handles, labels, loc="upper center", ncols=legend_columns, frameon=False, fontsize=8)
        buffer = io.BytesIO()
        undated = {"Date": None, "Creator": None} if kind == "svg" else {"CreationDate": None}
        figure.savefig(buffer, format=kind, metadata=undated, transparent=True)
    return buffer.getvalue()


def _plot(axes: "mpl.axes.Axes", chart: Chart, index: int) -> "mpl.lines.Line2D":
    line = chart.lines[index]
    known = np.array([(x, each.mean, each.low, each.high) for x, each in line.points if each]).reshape(-1, 4)
    x = known[:, 0]
    mean, low, high = known[:, 1:].T * (100 if chart.percent else 1)
    if line.reference:
        return axes.plot(x, mean, linestyle=line.reference, color=line.color or _GREY, linewidth=1)[0]
    color = line.color or COLORS[index % len(COLORS)]
    if sum(each.reference is None for each in chart.lines) <= _MAX_BANDS:
        axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
    return axes.plot(x, mean, marker=_MARKERS[index % len(_MARKERS)], color=color, markersize=3, linewidth=1.4)[0]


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
