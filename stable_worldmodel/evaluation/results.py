"""The results of an evaluation: frozen records over the JSON of `results.json`."""

import json
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.outputs import recover
from stable_worldmodel._internal.records import from_json
from stable_worldmodel.evaluation.metrics import BUILT_IN, MetricInfo
from stable_worldmodel.evaluation.statistics import Estimate

FORMAT = 1
FEW_EPISODES = 10
"""Fewer than this are too few to conclude from."""

Json = Any
"""Settings that results only carry along, as the user or another layer wrote them."""


@dataclass(frozen=True, kw_only=True)
class ScenarioResult:
    """Attributes:
    description: the scenario in words. The fields from `variation_values` to `severity` are the Scenario's.
    nominal_severity: where the nominal scenario lies on its curve, if it has a place there.
    ood: whether it lies outside what training saw; None where that is unknown.
    distance: the largest of `outside`, which has each unseen factor in widths of its training range.
    seen: for the factors in `outside`, the values that training showed, in words.
    unknown: what nothing says of whether training saw it.
    episodes: how many were scored. Pairs that the scenario makes trivial or impossible are left out.
    diverged: in how many of those the simulation or the model's prediction blew up.
    tests_prediction: False if a prediction is given the same input and the same truth as in nominal.
    floors, ceiling: the metrics of policies and predictors that need no model, and of the true simulator.
    difference: from nominal, paired by episode.
    by_horizon: the prediction score and its floor after each model step.
    records: per metric, a value for each episode of the test set; None where it is left out.
    """

    name: str
    description: str | None = None
    variation_values: Json = None
    shifts: Json = None
    variation: Json = None
    variation_ranges: Json = None
    variation_held_out: Json = None
    group: str
    curve: str | None = None
    severity: float | None = None
    nominal_severity: float | None = None
    ood: bool | None
    distance: float
    outside: dict[str, float]
    seen: dict[str, str] = field(default_factory=dict)
    unseen_shifts: list[str]
    unknown: list[str] = field(default_factory=list)
    episodes: int
    diverged: int = 0
    tests_prediction: bool = True
    metrics: dict[str, Estimate]
    floors: dict[str, dict[str, Estimate | None]]
    ceiling: dict[str, Estimate | None] | None = None
    difference: dict[str, Estimate | None] | None = None
    by_horizon: dict[str, list[Estimate | None]] | None = None
    records: dict[str, list[float | None]]

    def values(self, record: str) -> np.ndarray:
        """A record with NaN for the episodes that are left out."""
        return np.array(self.records[record], float)


@dataclass(frozen=True)
class Curve:
    """Attributes: `points` are (severity, scenario name), in order; `area` is the mean height."""

    points: list[tuple[float, str]]
    area: Estimate | None


@dataclass(frozen=True)
class Summary:
    worst_case: Estimate | None
    worst_scenario: str | None
    curves: dict[str, Curve]


@dataclass(frozen=True)
class AgentInfo:
    """The agent that was evaluated. For a plain policy only `name` and `policy` are known."""

    name: str
    policy: Json
    model: str | None = None
    training: Json = None
    cost: Json = None
    health: Json = None
    reads: list[str] | None = None
    frameskip: int | None = None
    looks: str | None = None
    device: str | None = None
    bf16: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The suite's settings as they were used.

    Attributes:
        starts: for recorded episodes, how many clips were drawn from all of them together.
        testset: the hash of the test set. Results can be compared if it is the same.
    """

    env: str | None
    episodes: int
    seed: int
    goal_offset: int
    budget: int
    goals: str = "replayed"  # the only kind in files that name none
    warmup: int | None = None
    env_kwargs: Json
    variation_values: Json
    shifts: Json = None
    pairs: str | None
    data: str | None = None
    starts: int | None = None
    state_column: str | None = None
    testset: str
    version: str


@dataclass(frozen=True, kw_only=True)
class Results:
    """Attributes:
    score: the name of the headline metric.
    metrics: what each metric is. Files that do not say hold built-in ones only.
    skipped: the scenarios of a lenient suite that were left out, with the reason.
    scenarios: the nominal one first.
    """

    format: int = FORMAT
    env: str | None
    model: AgentInfo
    protocol: Protocol
    score: str
    metrics: list[MetricInfo] = field(default_factory=lambda: [metric.info() for metric in BUILT_IN])
    summary: Summary
    skipped: dict[str, str]
    scenarios: list[ScenarioResult]
    seeds: list[int]

    @property
    def nominal(self) -> ScenarioResult:
        return self.scenarios[0]

    def scenario(self, name: str) -> ScenarioResult | None:
        return next((scenario for scenario in self.scenarios if scenario.name == name), None)

    def metric(self, name: str) -> MetricInfo:
        return next(metric for metric in self.metrics if metric.name == name)

    def measured(self) -> list[MetricInfo]:
        """The metrics that have a figure in some scenario."""
        return [metric for metric in self.metrics if any(metric.name in one.metrics for one in self.scenarios)]

    def has_too_few(self, scenario: ScenarioResult) -> bool:
        """Whether a scenario has lost so many episodes that it says little, or tests another task than nominal."""
        planned = self.nominal.episodes
        return scenario.episodes < planned / 2 or scenario.episodes < min(FEW_EPISODES, 0.8 * planned)

    def to_json(self) -> dict[str, Any]:
        """What `results.json` holds, and `OODEvaluator.run` returns."""
        content = _plain(self)
        for scenario in content["scenarios"]:
            if "curve" in scenario:
                scenario.setdefault("nominal_severity", None)
        return content

    @classmethod
    def from_json(cls, content: Any) -> Results:
        if isinstance(content, dict) and isinstance(content.get("format"), int):
            checks.readable(content["format"], FORMAT)
        results = from_json(cls, content)
        results._require_whole()
        return results

    @classmethod
    def load(cls, path: str | Path) -> Results:
        """From the folder of an evaluation, or its results.json."""
        path = Path(path).expanduser()
        recover(path)
        path = path / "results.json" if path.is_dir() else path
        try:
            return cls.from_json(json.loads(path.read_bytes()))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not an evaluation's results.json: {error}.") from error

    def _require_whole(self) -> None:
        if not self.scenarios or self.score not in [metric.name for metric in self.metrics]:
            raise ValueError("it holds no scores")
        for scenario in self.scenarios:
            lengths = {len(values) for values in scenario.records.values()}
            if self.score not in scenario.records or lengths != {len(self.seeds)}:
                raise ValueError(f"the records of {scenario.name!r} are incomplete")
        for name, curve in self.summary.curves.items():
            if not all(self.scenario(point) for _, point in curve.points):
                raise ValueError(f"the curve {name!r} names a scenario that is missing")


def _plain(value: Any) -> Any:
    """Records as plain data, without the optional fields that are unset."""
    if is_dataclass(value):
        entries = {each.name: getattr(value, each.name) for each in fields(value)}
        unset = {each.name for each in fields(value) if each.default is None and entries[each.name] is None}
        return {name: _plain(entry) for name, entry in entries.items() if name not in unset}
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [entry if isinstance(entry, float) else _plain(entry) for entry in value]
    return value
