"""Find the break: the settings that hurt most, and the severity at which half the score is lost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.evaluation import standard
from stable_worldmodel.evaluation.entries import Entry
from stable_worldmodel.evaluation.evaluator import OODEvaluator
from stable_worldmodel.evaluation.results import Results
from stable_worldmodel.evaluation.statistics import Estimate
from stable_worldmodel.evaluation.suite import Scenario, Suite, setting_name
from stable_worldmodel.shifts import Shift, standard_modes

_EPISODES = 32
_HALVINGS = 4
_WORST = 5
_HALF = 0.5
_RANGE_WIDTHS = 2


@dataclass
class Ray:
    """A way out from nominal, along which places run from 0 to 1.

    Attributes:
        value: the setting of `key` at a place.
        build: the scenario with a setting.
        holds, breaks: the furthest place known to keep half the score, and the nearest known not to.
    """

    key: str
    value: Callable[[float], Any]
    build: Callable[[Any], Scenario]
    holds: float = 0.0
    breaks: float = 1.0
    kept_at_end: float = 1.0

    def scenario(self, place: float) -> Scenario:
        return self.build(self.value(place))


Point = tuple[Ray, float]


@dataclass(frozen=True)
class Setting:
    """Attributes: `retention` is on the suite's own episodes, or None where it could not be measured."""

    value: Any
    retention: Estimate | None


@dataclass(frozen=True)
class Harm:
    key: str
    searched_retention: float
    value: Any
    retention: Estimate | None


@dataclass(frozen=True)
class Break:
    key: str
    holds: Setting
    breaks: Setting
    confirmed: bool

    def __str__(self) -> str:
        return (
            f"{self.key}: half the score is lost between {self.holds.value} and {self.breaks.value} "
            f"({'confirmed' if self.confirmed else 'not confirmed'} on the suite's episodes)"
        )


@dataclass(frozen=True)
class Findings:
    """What `search.json` holds."""

    tried: int
    worst: list[Harm]
    breaks: list[Break]


class Search:
    """Tries up to `budget` settings on episodes of their own. Then `suite` holds those that are worth confirming."""

    def __init__(self, evaluator: OODEvaluator, budget: int) -> None:
        self._evaluator = evaluator
        source = evaluator.source
        rays = list(_rays(source.space, source.entries(), np.random.default_rng(source.testset.suite.seed)))
        order = np.random.default_rng(source.testset.suite.seed).permutation(len(rays))
        self._rays = [rays[index] for index in order[: max(budget * 2 // 3, 1)]]

        with progress_bar("Searching", budget, evaluator.progress) as advance:
            for ray, kept in zip(self._rays, self._try([(ray, 1.0) for ray in self._rays]), strict=True):
                ray.kept_at_end = kept
            advance(len(self._rays))
            self._rays.sort(key=lambda ray: ray.kept_at_end)
            affordable = (budget - len(self._rays)) // _HALVINGS
            self._broken = [ray for ray in self._rays if ray.kept_at_end < _HALF][:affordable]
            for _ in range(_HALVINGS if self._broken else 0):
                self._halve()
                advance(len(self._broken))
            self._tried = len(self._rays) + _HALVINGS * len(self._broken)
            advance(budget - self._tried)

        edges = [(ray, place) for ray in self._broken for place in (ray.holds, ray.breaks) if place > 0]
        self.suite = self._suite_of([(ray, 1.0) for ray in self._rays[:_WORST]] + edges)

    def _suite_of(self, points: Sequence[Point]) -> Suite:
        scenarios = {scenario.name: scenario for scenario in (ray.scenario(place) for ray, place in points)}
        return replace(self._evaluator.testset.suite, scenarios=list(scenarios.values()), lenient=True)

    def _try(self, points: Sequence[Point]) -> list[float]:
        """The share of the score that each keeps. One that cannot be tested does no harm."""
        suite = self._suite_of(points)
        evaluator = self._evaluator.with_suite(suite.resized(_EPISODES, suite.seed + 1), fresh_episodes=True)
        evaluator.progress = False
        results, _ = evaluator.measure()
        retentions = [_retention(results, ray, place) for ray, place in points]
        return [retention.mean if retention else 1.0 for retention in retentions]

    def _halve(self) -> None:
        middles = [(ray, (ray.holds + ray.breaks) / 2) for ray in self._broken]
        for (ray, middle), kept in zip(middles, self._try(middles), strict=True):
            if kept < _HALF:
                ray.breaks = middle
            else:
                ray.holds = middle

    def findings(self, confirming: Results) -> Findings:
        """Args: `confirming` are the results of `suite`."""
        worst = [
            Harm(ray.key, ray.kept_at_end, ray.value(1.0), _retention(confirming, ray, 1.0))
            for ray in self._rays[:_WORST]
        ]
        breaks = []
        for ray in self._broken:
            holds = Setting(ray.value(ray.holds), _retention(confirming, ray, ray.holds))
            fails = Setting(ray.value(ray.breaks), _retention(confirming, ray, ray.breaks))
            confirmed = holds.retention and fails.retention and fails.retention.mean < _HALF <= holds.retention.mean
            breaks.append(Break(ray.key, holds, fails, bool(confirmed)))
        return Findings(self._tried, worst, breaks)


def _retention(results: Results, ray: Ray, place: float) -> Estimate | None:
    if ray.value(place) == ray.value(0.0):
        return Estimate(1.0, 1.0, 1.0)
    scenario = results.scenario(ray.scenario(place).name)
    return scenario.metrics.get("retention") if scenario else None


def _between(start: Any, end: Any, tidy: Callable[[Any], Any]) -> Callable[[float], Any]:
    return lambda place: tidy(start + place * (end - start))


def _pinned(key: str, value: Any) -> Scenario:
    return Scenario(setting_name(key, value), {key: value})


def _shifted(sensors: standard.Sensors, mode: type[Shift], level: float) -> Scenario:
    return replace(sensors.scenario(mode, level), curve=None, severity=None, nominal_severity=None)


def _rays(space: spaces.Dict, entries: Sequence[Entry], rng: np.random.Generator) -> Iterator[Ray]:
    sees = any(entry.is_image for entry in entries)
    for key, leaf in standard.scalar_factors(space).items():
        default = standard.default_of(leaf)
        for end in standard.widened_range(leaf, _RANGE_WIDTHS):
            if end != default and (sees or leaf.kind != "appearance"):
                yield Ray(key, _between(default, end, partial(standard.setting_of, leaf)), partial(_pinned, key))

    corners = 255 * np.array(list(np.ndindex(2, 2, 2)))
    for key in standard.color_factors(space) if sees else ():
        color = space.leaves[key].init_value.astype(float)
        for corner in rng.choice(corners, size=2, replace=False):
            if (corner != color).any():
                value = _between(color, corner, lambda mixed: mixed.round().astype(int).tolist())
                yield Ray(key, value, partial(_pinned, key))

    for sensors in standard.Sensors.of(entries):
        for mode in standard_modes():
            assert mode.standard is not None
            parameter = mode.standard.parameter
            neutral = mode.neutral(parameter)
            extreme = mode.standard.extreme(sensors.are_images)
            if neutral is not None and extreme is not None:
                tidy = round if mode.__dataclass_fields__[parameter].type is int else standard.rounded
                key = f"{mode.mode}.{parameter}{sensors.unit(mode)}"
                yield Ray(key, _between(neutral, extreme, tidy), partial(_shifted, sensors, mode))
