"""The report: one HTML page that needs no other file."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stable_worldmodel.evaluation.comparison import Method, scenario_names
from stable_worldmodel.evaluation.pictures import Pictures
from stable_worldmodel.evaluation.report import figures, tables
from stable_worldmodel.evaluation.report.verdict import Verdict, ranking, verdict, who_wins
from stable_worldmodel.evaluation.results import Results, ScenarioResult
from stable_worldmodel.variation import dotted

_FILMED = 8  # of the weakest scenarios
_STRIP_FRAMES = 11


@dataclass(frozen=True)
class Still:
    caption: str
    image: str


@dataclass(frozen=True)
class Film:
    """Attributes: `strip` holds the `frames` side by side, each `aspect` times as wide as it is high."""

    strip: str
    frames: int
    aspect: float
    goal: str | None


@dataclass(frozen=True)
class Evidence:
    """What the page shows of one scenario. Images are data URIs."""

    scenario: ScenarioResult
    stills: list[Still]
    looks_nominal: bool = False
    real: str | None = None
    imagined: str | None = None
    state_chart: str | None = None
    film: Film | None = None


def evaluation_page(
    results: Results, pictures: Sequence[Pictures], downloads: Mapping[str, str], command: str | None
) -> str:
    """Args: `downloads` maps the name of a file that the page offers to its text."""
    method = Method(results.model.name, [results])
    found = verdict(method)
    section = _section(
        "evaluation.html.j2",
        [method],
        verdict=found,
        table=tables.scenario_table(results),
        further=tables.further_table(results),
        evidence=_evidence(results, pictures, found),
    )
    return _page(f"{results.model.name} on {_place(results)}", [section], downloads, command)


def comparison_page(groups: Mapping[str, Sequence[Method]], downloads: Mapping[str, str], command: str | None) -> str:
    """Args: `groups` maps a section's title to methods that share a test set and a score."""
    sections = []
    for number, (title, methods) in enumerate(groups.items()):
        first = methods[0].first
        score = first.metric(first.score)
        others = [each for each in first.measured() if each.in_table and each.direction and each != score]
        section = _section(
            "comparison.html.j2",
            methods,
            prefix=f"{number}-" if number else "",
            title=(title or _place(first)) if len(groups) > 1 else None,
            statements=who_wins(methods),
            ranking=ranking(methods),
            overview=figures.chart_uri(figures.overview_chart(methods)),
            verdicts=[(method, verdict(method)) for method in methods],
            table=tables.comparison_table(methods, score, leads=False),
            leads=tables.comparison_table(methods, score, figures=False),
            further=[(metric, tables.comparison_table(methods, metric, leads=len(methods) <= 3)) for metric in others],
        )
        sections.append(section)
    labels = list(dict.fromkeys(method.label for methods in groups.values() for method in methods))
    places = list(dict.fromkeys(_place(methods[0].first) for methods in groups.values()))
    who = ", ".join(labels) if len(labels) <= 3 else f"{len(labels)} methods"
    return _page(f"{who} on {', '.join(places)}", sections, downloads, command)


def _place(results: Results) -> str:
    return results.env or results.protocol.data or "a recording"


def _section(template: str, methods: Sequence[Method], prefix: str = "", **content: Any) -> Markup:
    """Args: `prefix` keeps its anchors apart from those of other sections."""
    results = methods[0].first
    horizon = figures.horizon_chart(methods)
    shared = {
        "results": results,
        "methods": methods,
        "score": results.metric(results.score),
        "scenarios": {one.name: one for method in methods for run in method.runs for one in run.scenarios},
        "prefix": f"s{prefix}" if prefix else "",
        "anchors": {name: f"scenario-{prefix}{index}" for index, name in enumerate(scenario_names(methods))},
        "curves": [(chart, figures.chart_uri(chart)) for chart in figures.severity_charts(methods)],
        "horizon": horizon and figures.chart_uri(horizon),
    }
    return Markup(_environment().get_template(template).render(**shared, **content))


def _page(title: str, sections: Sequence[Markup], downloads: Mapping[str, str], command: str | None) -> str:
    script = _environment().get_template("tables.js.j2").render()
    page = _environment().get_template("page.html.j2")
    return page.render(
        title=title,
        sections=sections,
        downloads={name: figures.data_uri("text/plain", _encoded(text)) for name, text in downloads.items()},
        command=command,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.globals.update(
        cell=tables.cell,
        heading=tables.heading,
        notes=tables.notes,
        floors=tables.FLOORS,
        flattened=lambda record: dict(dotted(asdict(record))),
    )
    return environment


def _evidence(results: Results, pictures: Sequence[Pictures], found: Verdict) -> list[Evidence]:
    """Every scenario, the weakest first after the nominal one."""
    by_name = {scenario.name: own for scenario, own in zip(results.scenarios, pictures, strict=True)}
    weak = [weakness.scenario for weakness in found.weaknesses]
    filmed = {scenario.name for scenario in (results.nominal, *weak[:_FILMED])}
    in_order = {scenario.name: scenario for scenario in (results.nominal, *weak, *results.scenarios)}
    frameskip = results.model.frameskip or 1

    evidence = []
    for name, scenario in in_order.items():
        own = by_name[name]
        nominal = None if scenario is results.nominal else pictures[0]
        usual = nominal.shown if nominal else None
        looks_nominal = usual is not None and own.shown is not None and np.array_equal(own.shown, usual)
        details = _details(own, frameskip) if name in filmed else {}
        evidence.append(Evidence(scenario, _stills(own, nominal, frameskip), looks_nominal, **details))
    return evidence


def _stills(own: Pictures, nominal: Pictures | None, frameskip: int) -> list[Still]:
    """The nominal frame, this scenario's, and the goal. They show the start, unless only later frames differ."""
    if own.shown is None:
        return []
    if nominal is None or nominal.shown is None:
        stills = [Still("start", figures.picture_uri(own.shown[:1]))]
    else:
        differing = (own.shown != nominal.shown).any(axis=(1, 2, 3))
        index = int(differing.argmax())
        when = f"step {index * frameskip} of a replay" if index else "start"
        stills = [Still(f"nominal, {when}", figures.picture_uri([nominal.shown[index]]))]
        if differing.any():
            stills.append(Still(f"here, {when}", figures.picture_uri([own.shown[index]])))
    if own.goal is not None:
        stills.append(Still("the goal to reach", figures.picture_uri([own.goal])))
    return stills


def _details(own: Pictures, frameskip: int) -> dict[str, Any]:
    """The fields of Evidence that only the weakest scenarios get."""
    details: dict[str, Any] = {}
    if own.imagined is not None and own.shown is not None:
        every = 1 + len(own.imagined) // _STRIP_FRAMES
        details["real"] = figures.picture_uri(own.shown[::every])
        details["imagined"] = figures.picture_uri(own.imagined[::every])
    elif own.true_states is not None and own.predicted_states is not None:
        chart = figures.state_chart(own.true_states, own.predicted_states, frameskip)
        details["state_chart"] = figures.chart_uri(chart)
    if own.failure is not None:
        count, height, width, _ = own.failure.shape
        goal = None if own.failure_goal is None else figures.picture_uri([own.failure_goal])
        details["film"] = Film(figures.picture_uri(own.failure), frames=count, aspect=width / height, goal=goal)
    return details
