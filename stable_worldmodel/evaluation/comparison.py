"""Results side by side. Those under one label are training seeds of one method."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stable_worldmodel.evaluation import statistics
from stable_worldmodel.evaluation.metrics import MetricInfo
from stable_worldmodel.evaluation.results import Results
from stable_worldmodel.evaluation.statistics import Estimate
from stable_worldmodel.evaluation.suite import NOMINAL


@dataclass(frozen=True)
class Method:
    """One or more evaluations on one test set, each of another training seed."""

    label: str
    runs: Sequence[Results]

    @property
    def first(self) -> Results:
        return self.runs[0]

    @property
    def seeds(self) -> int:
        """How many of its runs differ in their weights or their planner."""
        return len({json.dumps(run.model.policy, sort_keys=True) for run in self.runs})

    def values(self, scenario: str, metric: MetricInfo) -> np.ndarray | None:
        """(runs, episodes); None unless every run has measured the metric in that scenario."""
        rows = []
        for run in self.runs:
            found = run.scenario(scenario)
            if found is None or metric.record not in found.records:
                return None
            rows.append(found.values(metric.record))
        return np.array(rows)

    def estimate(self, scenario: str, metric: MetricInfo) -> Estimate | None:
        if len(self.runs) == 1:
            found = self.first.scenario(scenario)
            return found.metrics.get(metric.name) if found else None
        values = self.values(scenario, metric)
        if values is None or metric.direction is None:  # the others are no means of their records
            return None
        estimate = statistics.over_seeds(values, metric.is_rate)
        return estimate and estimate.clipped(*metric.bounds)

    def change(self, scenario: str, metric: MetricInfo) -> Estimate | None:
        """The paired difference of a scenario from nominal."""
        values = self.values(scenario, metric)
        nominal = self.values(NOMINAL, metric)
        if values is None or nominal is None:
            return None
        return statistics.difference_over_seeds(values, nominal, metric.is_rate, same_seeds=True)

    def lead_over(self, other: Method, scenarios: Sequence[str], metric: MetricInfo) -> Estimate | None:
        """The paired difference from another method, averaged over scenarios."""
        ours = self.average(scenarios, metric)
        theirs = other.average(scenarios, metric)
        if ours is None or theirs is None:
            return None
        return statistics.difference_over_seeds(ours, theirs, metric.is_rate, same_seeds=False)

    def mean(self, scenarios: Sequence[str], metric: MetricInfo) -> Estimate | None:
        """Over scenarios, episodes and runs."""
        average = self.average(scenarios, metric)
        estimate = None if average is None else statistics.over_seeds(average, metric.is_rate)
        return estimate and estimate.clipped(*metric.bounds)

    def average(self, scenarios: Sequence[str], metric: MetricInfo) -> np.ndarray | None:
        """(runs, episodes): each episode's mean over the scenarios that keep it."""
        found = [self.values(scenario, metric) for scenario in scenarios]
        measured = [values for values in found if values is not None]
        if len(measured) < len(found):
            return None
        stacked = np.stack(measured, axis=-1)
        return statistics.row_means(stacked.reshape(-1, len(scenarios))).reshape(stacked.shape[:2])


def load_methods(paths: Sequence[Path], labels: Sequence[str] | None) -> list[Method]:
    """Raises unless the results can be compared."""
    if len(paths) < 2 or (labels and len(labels) != len(paths)):
        raise ValueError("Give two or more results, and if any labels, one for each.")
    loaded = [Results.load(path) for path in paths]
    for path, results in zip(paths, loaded, strict=True):
        if _basis(results) != _basis(loaded[0]):
            raise ValueError(
                f"{path} and {paths[0]} come from different test sets or scores: {_basis(results)}, and "
                f"{_basis(loaded[0])}. Evaluate both on one file made by `swm testset`."
            )
    if not labels:
        labels = [results.model.name for results in loaded]
        if len(set(labels)) < len(labels):
            labels = [str(path if path.is_dir() else path.parent) for path in paths]
    runs: dict[str, list[Results]] = {}
    for label, results in zip(labels, loaded, strict=True):
        runs.setdefault(" ".join(label.split()), []).append(results)
    return [Method(label, its_runs) for label, its_runs in runs.items()]


def _basis(results: Results) -> str:
    column = f" in {results.protocol.state_column}" if results.protocol.state_column else ""
    return f"{results.score}{column} on {results.protocol.testset}"


def scenario_names(methods: Sequence[Method]) -> list[str]:
    """Of the scenarios that any run has."""
    names = (scenario.name for method in methods for run in method.runs for scenario in run.scenarios)
    return list(dict.fromkeys(names))


def shared_scenario_names(methods: Sequence[Method]) -> list[str]:
    runs = [run for method in methods for run in method.runs]
    return [name for name in scenario_names(methods) if all(run.scenario(name) for run in runs)]
