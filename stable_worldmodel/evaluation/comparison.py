"""Several results side by side. Those under one label are training seeds of one model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.evaluation import statistics as stats
from stable_worldmodel.evaluation import tables

Result = Mapping[str, Any]
Models = Mapping[str, Sequence[Result]]
FORMAT = 1


def load_results(paths: Sequence[str | Path], labels: Sequence[str] | None) -> Models:
    if len(paths) < 2 or (labels and len(labels) != len(paths)):
        raise ValueError("Give two or more results, and if any labels, one for each.")
    results = []
    for given in paths:
        path = Path(given).expanduser()
        path = path / "results.json" if path.is_dir() else path
        try:
            result = json.loads(path.read_bytes())
            checks.readable(result["format"], FORMAT)
            results.append((path, result, (result["protocol"]["testset"], result["score"])))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not an evaluation's results.json: {error!r}") from error
        if results[-1][2] != results[0][2]:
            raise ValueError(
                f"{path} and {results[0][0]} come from different test sets or scores, "
                f"{results[-1][2]} and {results[0][2]}. "
                "Evaluate both on one file made by `swm testset`."
            )
    names = [result["model"]["name"] for _, result, _ in results]
    models: dict[str, list[Result]] = {}
    for index, (path, result, _) in enumerate(results):
        models.setdefault(
            str(labels[index]) if labels else names[index] if len(set(names)) == len(names) else str(path.parent),
            [],
        ).append(result)
    return models


def scenario_names(models: Models) -> list[str]:
    return list(dict.fromkeys(one["name"] for runs in models.values() for run in runs for one in run["scenarios"]))


def _columns(runs: Sequence[Result], name: str) -> np.ndarray | None:
    found = [one["records"][run["score"]] for run in runs for one in run["scenarios"] if one["name"] == name]
    return np.array(found, float) if len(found) == len(runs) else None


def score(runs: Sequence[Result], name: str) -> stats.Estimate:
    columns = _columns(runs, name)
    return None if columns is None else stats.over_seeds(columns, runs[0]["score"] == "success")


def advantage(
    runs: Sequence[Result], baseline: Sequence[Result], name: str, against: str | None = None
) -> stats.Estimate:
    """The paired difference from a baseline in the same scenario, or in the scenario `against`."""
    ours, theirs = _columns(runs, name), _columns(baseline, against or name)
    if ours is None or theirs is None:
        return None
    paired = stats.difference(
        ours.mean(0), theirs.mean(0), runs[0]["score"] == "success" and len(ours) == len(theirs) == 1
    )
    return stats.with_seeds(paired, *([ours - theirs] if runs is baseline else [ours, theirs]))


def comparison_rows(models: Models) -> tables.Rows:
    (first, baseline), *others = models.items()
    percent = baseline[0]["score"] == "success"
    rows = [["Scenario", *models, *(f"{label} - {first}" for label, _ in others)]]
    for name in scenario_names(models):
        estimates = [score(runs, name) for runs in models.values()] + [
            advantage(runs, baseline, name) for _, runs in others
        ]
        rows.append([name, *(tables.cell(estimate, percent) for estimate in estimates)])
    return rows
