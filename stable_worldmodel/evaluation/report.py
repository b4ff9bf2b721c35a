"""The report: one HTML page that needs no other file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from stable_worldmodel.evaluation import comparison, figures, tables
from stable_worldmodel.evaluation.comparison import Models, Result
from stable_worldmodel.evaluation.results import direction
from stable_worldmodel.variation import dotted

_SHOWN = 4  # of the weakest scenarios, in pictures
_MAX_CURVES = 60


def weak_points(runs: Sequence[Result]) -> list[dict[str, Any]]:
    """The scenarios that are surely worse than nominal, worst first, and of each curve only its worst."""
    score, nominal = runs[0]["score"], comparison.score(runs, "nominal")
    sign = direction(score)
    found: dict[str, dict[str, Any]] = {}
    for one in runs[0]["scenarios"][1:]:
        change = comparison.advantage(runs, runs, one["name"], "nominal")
        if nominal and change and max(sign * change["low"], sign * change["high"]) < 0:
            point = {
                **one,
                "score": comparison.score(runs, one["name"]),
                "change": change,
                "rank": sign * change["mean"],
            }
            key = one.get("curve", one["name"])
            found[key] = min(found.get(key, point), point, key=lambda point: point["rank"])
    return sorted(found.values(), key=lambda point: point["rank"])


def _heat_map(models: Models) -> dict[str, list[dict[str, Any]]]:
    """Per group, a row for each factor or shift: every model's worst score there, and the share that it keeps."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for label, runs in models.items():
        sign = direction(runs[0]["score"])
        for one in runs[0]["scenarios"]:
            row = rows.setdefault((one["group"], one.get("curve", one["name"])), {})
            if estimate := comparison.score(runs, one["name"]):
                shares = [
                    other["metrics"].get("retention")
                    for run in runs
                    for other in run["scenarios"]
                    if other["name"] == one["name"]
                ]
                kept = float(np.mean([share["mean"] for share in shares])) if all(shares) else None
                entry = {"score": estimate, "kept": kept, "at": one["name"], "rank": sign * estimate["mean"]}
                row[label] = min(row.get(label, entry), entry, key=lambda entry: entry["rank"])
    groups: dict[str, list[dict[str, Any]]] = {}
    for (group, name), cells in rows.items():
        groups.setdefault(group, []).append({"name": name, "cells": [cells.get(label) for label in models]})
    return groups


def _curves(models: Models) -> list[dict[str, Any]]:
    first = next(iter(models.values()))[0]
    score, by_name, charts = first["score"], {one["name"]: one for one in first["scenarios"]}, []
    floor = "nothing_moves" if score == "prediction_error" else "random"
    for name, curve in list(first["summary"]["curves"].items())[:_MAX_CURVES]:
        if len(curve["points"]) > 1:
            series = {
                label: [(x, comparison.score(runs, at)) for x, at in curve["points"]] for label, runs in models.items()
            }
            dashed = {floor: [(x, by_name[at]["floors"][floor][score]) for x, at in curve["points"]]}
            image = figures.chart(series, name, tables.TITLES[score], score == "success", dashed)
            charts.append({"name": name, "image": image, "area": curve["area"]})
    return charts


def _horizon(models: Models) -> str | None:
    series, still = {}, None
    for label, (run, *_) in models.items():
        errors, skip = run["scenarios"][0].get("by_horizon", {}), run["model"].get("frameskip", 1)
        series[label] = [(skip * (t + 1), one) for t, one in enumerate(errors.get("prediction_error", ()))]
        still = {"still": [(skip * (t + 1), one) for t, one in enumerate(errors["nothing_moves"])]} if errors else still
    return figures.chart(series, "env steps ahead", "Prediction error", dashed=still) if still else None


def _pictures(result: Result, media: Sequence[Mapping[str, np.ndarray]]) -> dict[str, list[dict[str, Any]]]:
    weakest = [point["name"] for point in weak_points([result])[:_SHOWN]]
    found: dict[str, list[dict[str, Any]]] = {"stills": [], "rollouts": [], "films": []}
    for one, own in zip(result["scenarios"], media, strict=False):
        if "real" in own:
            clean = own.get("clean", media[0]["real"][[0, -1]])
            frames = np.stack([clean[0], own["real"][0], clean[1]])
            found["stills"].append({"scenario": one, "images": [figures.picture(frame[None]) for frame in frames]})
        if one["name"] not in ("nominal", *weakest):
            continue
        if "imagined" in own:
            strips = [figures.picture(own[name][:: 1 + len(own[name]) // 11]) for name in ("real", "imagined")]
            found["rollouts"].append({"name": one["name"], "strips": strips, "chart": None})
        elif "guess" in own:
            chart = figures.traces(own["truth"], own["guess"], result["model"]["frameskip"])
            found["rollouts"].append({"name": one["name"], "strips": [], "chart": chart})
        if "film" in own:
            found["films"].append({"name": one["name"], "image": figures.picture(own["film"], animate=True)})
    return found


def report_page(models: Models, media: Sequence[Mapping[str, np.ndarray]] = ()) -> str:
    """For one model with the `media` of its scenarios, or for several."""
    first = next(iter(models.values()))[0]
    single = len(models) == 1 and len(next(iter(models.values()))) == 1
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.globals.update(cell=tables.cell, distribution=tables.distribution)
    return environment.get_template("report.html.j2").render(
        result=first,
        single=single,
        title=tables.TITLES[first["score"]],
        percent=first["score"] == "success",
        models=[
            {
                "label": label,
                "color": figures.COLORS[index % len(figures.COLORS)],
                "runs": runs,
                "nominal": comparison.score(runs, "nominal"),
                "weak": weak_points(runs),
                "protocol": dict(dotted(runs[0]["model"])),
            }
            for index, (label, runs) in enumerate(models.items())
        ],
        curves=_curves(models),
        horizon=_horizon(models),
        heat=_heat_map(models),
        rows=tables.scenario_rows(first) if single else comparison.comparison_rows(models),
        protocol=dict(dotted(first["protocol"])),
        **_pictures(first, media),
    )
