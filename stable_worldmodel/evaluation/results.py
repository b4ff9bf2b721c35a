"""From per-episode records to the content of `results.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stable_worldmodel.evaluation import statistics as stats

Records = Mapping[str, np.ndarray]
SCORES = ("success", "return", "prediction_error")
"""A result's headline score is the first of these that it has."""

_BINARY = ("success", "final_success")


def direction(score: str) -> int:
    """1 where more is better, -1 where less is."""
    return -1 if score == "prediction_error" else 1


def _estimate(name: str, values: np.ndarray) -> stats.Estimate:
    estimate = (stats.proportion if name in _BINARY else stats.mean)(values)
    return estimate if name == "return" else stats.not_negative(estimate)


def retention(score: str, own: Records, nominal: Records) -> stats.Estimate:
    """The share of the nominal score that is kept. Returns count from the random floor; for errors it is inverted."""
    if score == "return":
        return stats.ratio(own["return"] - own["random.return"], nominal["return"] - nominal["random.return"])
    if score == "prediction_error":
        return stats.ratio(nominal[score], own[score])
    return stats.ratio(own[score], nominal[score], binary=True)


def per_episode(measured: Records) -> dict[str, np.ndarray]:
    """One number per episode for each measure."""
    records = {name: values for name, values in measured.items() if values.ndim == 1}
    if "errors" in measured:
        records["prediction_error"] = stats.row_means(measured["errors"])
        records["nothing_moves.prediction_error"] = stats.row_means(measured["unmoved"])
    return records


def scenario_entry(measured: Records, nominal: Records, score: str) -> dict[str, Any]:
    own, base = per_episode(measured), per_episode(nominal)
    names = [name for name in (*_BINARY, "steps_to_goal", "return", "prediction_error") if name in own]
    metrics = {name: _estimate(name, own[name]) for name in names}
    metrics |= {f"{name}_cvar": stats.cvar(own[name], name != "return") for name in SCORES[1:] if name in own}
    metrics["prediction_error_cvar"] = stats.not_negative(metrics.get("prediction_error_cvar"))
    floors: dict[str, dict[str, Any]] = {}
    for floor, _, name in (key.partition(".") for key in own if "." in key):
        floors.setdefault(floor, {})[name] = _estimate(name, own[f"{floor}.{name}"])
    entry: dict[str, Any] = {"metrics": metrics, "floors": floors}
    if measured is not nominal:
        metrics["retention"] = retention(score, own, base)
        if "surprise" in own:
            metrics["surprise_auroc"] = stats.auroc(own["surprise"], base["surprise"])
        if "latent_shift" in own:
            metrics["latent_shift"] = stats.ratio(own["latent_shift"], base["latent_travel"])
        entry["difference"] = {
            name: stats.difference(own[name], base[name], name in _BINARY) for name in SCORES if name in own
        }
    entry["metrics"] = {name: estimate for name, estimate in metrics.items() if estimate}
    if "errors" in measured:
        entry["by_horizon"] = {
            label: [_estimate(name, column) for column in measured[name].T]
            for label, name in (("prediction_error", "errors"), ("nothing_moves", "unmoved"))
        }
    entry["records"] = {
        name: [value if np.isfinite(value) else None for value in values.tolist()] for name, values in own.items()
    }
    return entry


def column(scenario: Mapping[str, Any], name: str) -> np.ndarray:
    return np.array(scenario["records"][name], float)


def summary(scenarios: Sequence[Mapping[str, Any]], score: str) -> dict[str, Any]:
    """The worst case, and each curve's mean height. The nominal episode lies on a curve where it has a place."""
    binary, others = score in _BINARY, [one for one in scenarios[1:] if score in one["metrics"]]
    curves: dict[str, list[tuple[float, Mapping[str, Any]]]] = {}
    for one in (one for one in others if one.get("curve")):
        start = [] if one.get("nominal_severity") is None else [(one["nominal_severity"], scenarios[0])]
        curves.setdefault(one["curve"], start).append((one["severity"], one))
    sign = direction(score)
    weakest = min(others, key=lambda one: sign * one["metrics"][score]["mean"], default=None)
    return {
        "worst_case": stats.worst([column(one, score) for one in others], binary, sign < 0),
        "worst_scenario": weakest and weakest["name"],
        "curves": {
            name: {
                "points": [[x, one["name"]] for x, one in sorted(points, key=lambda point: point[0])],
                "area": stats.area([x for x, _ in points], [column(one, score) for _, one in points], binary),
            }
            for name, points in curves.items()
        },
    }
