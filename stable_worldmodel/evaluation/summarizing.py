"""From what was measured to results: estimates, floors, paired differences, the worst case and curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stable_worldmodel.data.novelty import Novelty
from stable_worldmodel.episode import factors_of
from stable_worldmodel.evaluation import descriptions, statistics
from stable_worldmodel.evaluation.measuring import Measurement
from stable_worldmodel.evaluation.metrics import SCORES, Metric, MetricInfo, Records, Score
from stable_worldmodel.evaluation.results import Curve, ScenarioResult, Summary
from stable_worldmodel.evaluation.sources.base import EpisodeSource
from stable_worldmodel.evaluation.statistics import Estimate
from stable_worldmodel.variation import take

_CEILING = "ceiling"


@dataclass(frozen=True)
class Summarizer:
    source: EpisodeSource
    metrics: Sequence[Metric]
    nominal: Measurement

    @property
    def score(self) -> Score:
        return next(score for score in SCORES if score.name in self.nominal.records)

    def scenario_result(self, index: int, measured: Measurement, novelty: Novelty) -> ScenarioResult:
        testset = self.source.testset
        space = self.source.space
        scenario = testset.suite.scenarios[index]
        nominal = None if index == 0 else self.nominal.records
        baselines = self._baselines(measured.records)
        shown = self.source.agent.seen.factors
        place = descriptions.nominal_severity(scenario, space, take(factors_of(testset.scenes), 0))
        given = scenario.to_json() | {"group": descriptions.group_of(scenario, space), "nominal_severity": place}
        return ScenarioResult(
            **given,
            description=descriptions.describe(scenario, space),
            ood=novelty.ood,
            distance=novelty.distance,
            outside=dict(novelty.outside),
            seen={key: descriptions.values_in_words(shown[key]) for key in novelty.outside if key in shown},
            unseen_shifts=list(novelty.unseen_shifts),
            unknown=list(novelty.unknown),
            episodes=len(np.unique(self.source.episode_of[testset.scenes["keep"][index]])),
            diverged=measured.diverged,
            tests_prediction=measured.tests_prediction,
            metrics=self._estimates(measured.records, nominal),
            floors={name: estimates for name, estimates in baselines.items() if name != _CEILING},
            ceiling=baselines.get(_CEILING),
            difference=None if nominal is None else self._differences(measured.records, nominal),
            by_horizon=self._by_horizon(measured),
            records={name: _with_gaps(values) for name, values in measured.records.items()},
        )

    def _measured(self, records: Records) -> list[Metric]:
        return [metric for metric in self.metrics if (metric.record or metric.name) in records]

    def _estimates(self, records: Records, nominal: Records | None) -> dict[str, Estimate]:
        estimates = {metric.name: _estimate(metric, records, nominal) for metric in self._measured(records)}
        if nominal is not None:
            estimates["retention"] = self.score.retention(records, nominal)
        return {name: estimate for name, estimate in estimates.items() if estimate}

    def _baselines(self, records: Records) -> dict[str, dict[str, Estimate | None]]:
        by_policy: dict[str, dict[str, np.ndarray]] = {}
        for key, values in records.items():
            policy, _, name = key.partition(".")
            if name:
                by_policy.setdefault(policy, {})[name] = values
        return {
            policy: {metric.name: _estimate(metric, own) for metric in self._measured(own) if metric.has_floors}
            for policy, own in by_policy.items()
        }

    def _differences(self, records: Records, nominal: Records) -> dict[str, Estimate | None]:
        compared = [metric.info() for metric in self._measured(records) if metric.direction]
        return {
            metric.name: statistics.difference(records[metric.record], nominal[metric.record], metric.is_rate)
            for metric in compared
            if metric.record in nominal
        }

    def _by_horizon(self, measured: Measurement) -> dict[str, list[Estimate | None]] | None:
        """For the first of the scores that has a value at each step."""
        for score in SCORES:
            if score.name in measured.by_step:
                curves = {score.name: score.name, score.floor: f"{score.floor}.{score.name}"}
                return {
                    label: [_estimate(score, {score.name: step}) for step in measured.by_step[name].T]
                    for label, name in curves.items()
                }
        return None


def _estimate(metric: Metric, records: Records, nominal: Records | None = None) -> Estimate | None:
    estimate = metric.estimate(records, nominal)
    return estimate and estimate.clipped(*metric.bounds)


def _with_gaps(values: np.ndarray) -> list[float | None]:
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]


def summary(scenarios: Sequence[ScenarioResult], score: MetricInfo) -> Summary:
    """The worst case, and each curve's mean height. The nominal scenario lies on a curve where it has a place."""
    others = [scenario for scenario in scenarios[1:] if score.name in scenario.metrics]
    points: dict[str, list[tuple[float, ScenarioResult]]] = {}
    for scenario in others:
        if scenario.curve is not None and scenario.severity is not None:
            start = [] if scenario.nominal_severity is None else [(scenario.nominal_severity, scenarios[0])]
            points.setdefault(scenario.curve, start).append((scenario.severity, scenario))

    curves = {}
    for name, unsorted in points.items():
        ordered = sorted(unsorted, key=lambda point: point[0])
        columns = [scenario.values(score.name) for _, scenario in ordered]
        area = statistics.area([severity for severity, _ in ordered], columns, score.is_rate)
        named = [(severity, scenario.name) for severity, scenario in ordered]
        curves[name] = Curve(named, area and area.clipped(*score.bounds))

    weakest = min(others, key=lambda scenario: score.sign * scenario.metrics[score.name].mean, default=None)
    worst = statistics.worst([scenario.values(score.name) for scenario in others], score.is_rate, score.sign)
    return Summary(worst and worst.clipped(*score.bounds), weakest.name if weakest else None, curves)
