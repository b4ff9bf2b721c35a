"""Suites: the scenarios to test and the protocol, as users write them."""

import itertools
import math
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import read_yaml
from stable_worldmodel._internal.records import plain
from stable_worldmodel.envs import resolve
from stable_worldmodel.shifts import MODES, as_specs
from stable_worldmodel.spaces import Dict
from stable_worldmodel.variation import OPTIONS, Variation, dotted, with_pins

MAX_SCENARIOS, MAX_EPISODES, MAX_STEPS = 1000, 100_000, 10_000
NOMINAL = "nominal"


@contextmanager
def blame(*place: object) -> Iterator[None]:
    """Say where a ValueError arose."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{', '.join(str(part) for part in place if part)}: {error}") from error


@dataclass(frozen=True)
class Scenario:
    """Reset options and shifts.

    Attributes:
        group: the report's heading for it; by default it follows from what is changed.
        curve: scenarios with the same curve are plotted against their `severity`.
    """

    name: str
    variation_values: dict[str, Any] | None = None
    shifts: list[dict[str, Any]] = field(default_factory=list)
    variation: list[str] | str | None = None
    variation_ranges: dict[str, Any] | None = None
    variation_held_out: list[str] | str | None = None
    group: str | None = None
    curve: str | None = None
    severity: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | Real) or not 0 < len(str(self.name).strip()) <= 200:
            raise ValueError(f"A scenario's name is a text of 1 to 200 characters, not {self.name!r}.")
        if (self.curve is None) != (self.severity is None):
            raise ValueError("`curve` and `severity` go together.")
        tidy: dict[str, Any] = {name: plain(getattr(self, name)) for name in OPTIONS}
        tidy |= {
            name: _text(value) for name in ("name", "group", "curve") if (value := getattr(self, name)) is not None
        }
        tidy["shifts"] = [spec.plain() for spec in as_specs(self.shifts)]
        if self.severity is not None:
            tidy["severity"] = checks.number("severity", self.severity)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)

    def options(self, common: Mapping[str, Any] | None = None, space: Dict | None = None) -> dict[str, Any]:
        """The reset options. Of the suite's `common` pins, those stand that the scenario leaves alone."""
        own = {name: getattr(self, name) for name in OPTIONS if getattr(self, name) is not None}
        if not common or space is None:
            return with_pins(own, common or {})
        changed, pins = Variation(space, own, always=()), Variation(space, {"variation_values": common}).pinned
        return with_pins(own, {key: pins[key] for key in pins.keys() - changed.pinned.keys() - changed.ranges.keys()})

    def plain(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, [])}


def _text(value: Any) -> str:
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


@dataclass(frozen=True)
class Suite:
    """Attributes:
    scenarios: mappings or Scenarios; a mapping may hold a `sweep`. `nominal` is always added.
    variation_values: pins that hold in every scenario that does not pin the factor itself.
    pairs: a further condition on start/goal pairs that the env offers, such as `across_wall`.
    lenient: leave out, rather than refuse, scenarios that are impossible or change nothing.
    source: where the suite came from, for messages.
    """

    env: str | None = None
    scenarios: list[Any] = field(default_factory=list)
    episodes: int = 100
    seed: int = 0
    goal_offset: int = 25
    budget: int = 50
    env_kwargs: dict[str, Any] | None = None
    variation_values: dict[str, Any] | None = None
    pairs: str | None = None
    lenient: bool = False
    source: str = field(default="the suite", compare=False)

    def __post_init__(self) -> None:
        with blame(self.source):
            limits = {
                "episodes": (2, MAX_EPISODES),
                "seed": (0,),
                "goal_offset": (1, MAX_STEPS),
                "budget": (1, MAX_STEPS),
            }
            for name, bounds in limits.items():
                object.__setattr__(self, name, checks.whole(name, getattr(self, name), *bounds))
            for name, kind in (
                ("scenarios", list | tuple),
                ("env_kwargs", Mapping),
                ("variation_values", Mapping),
            ):
                if not isinstance(getattr(self, name), kind | None):
                    raise ValueError(f"`{name}` must be a {'list' if name == 'scenarios' else 'mapping'}.")
        scenarios = {NOMINAL: Scenario(NOMINAL)}
        for number, entry in enumerate(self.scenarios or (), 1):
            given = vars(entry) if isinstance(entry, Scenario) else entry
            label = (
                next((v for k, v in given.items() if str(k).casefold() == "name"), None)
                if isinstance(given, Mapping)
                else None
            )
            with blame(self.source, f"scenario {label!r}" if label is not None else f"scenario {number}"):
                for scenario in _expand(given, MAX_SCENARIOS - len(scenarios)):
                    key = scenario.name.casefold()
                    if key in scenarios and replace(scenario, name=NOMINAL) != Scenario(key):
                        raise ValueError(f"the name {scenario.name!r} is taken.")
                    scenarios.setdefault(key, scenario)
        object.__setattr__(self, "scenarios", list(scenarios.values()))

    @classmethod
    def load(cls, source: "Suite | Mapping[str, Any] | str | Path") -> "Suite":
        if isinstance(source, Suite):
            return source
        where = "the suite" if isinstance(source, Mapping) else str(source)
        content = source if isinstance(source, Mapping) else read_yaml(source)
        with blame(where):
            if content is None:
                raise ValueError("the file is empty.")
            given = checks.entries("suite key", content, [f.name for f in fields(cls) if f.name != "source"])
        return cls(**given, source=where)

    @contextmanager
    def trying(self, scenario: Scenario, skipped: dict[str, str]) -> Iterator[None]:
        """A ValueError in the block names the scenario; in a lenient suite, it goes into `skipped` instead."""
        try:
            with blame(self.source, f"scenario {scenario.name!r}"):
                yield
        except ValueError as error:
            if not self.lenient or scenario.name == NOMINAL:
                raise
            skipped[scenario.name] = str(error.__cause__)

    def resized(self, episodes: int | None, seed: int | None) -> "Suite":
        """This suite with the overrides that are not None."""
        return replace(
            self, episodes=self.episodes if episodes is None else episodes, seed=self.seed if seed is None else seed
        )

    def tried_in(self, env: str, env_kwargs: Mapping[str, Any]) -> "Suite":
        """This suite for a model of `env`, whose arguments it takes unless it has its own."""
        if self.env is not None and resolve(self.env) != env:
            raise ValueError(f"{self.source} is for {self.env}, not {env}.")
        return replace(self, env=env, env_kwargs={**env_kwargs, **(self.env_kwargs or {})} or None)

    def protocol(self) -> dict[str, Any]:
        return plain(
            {name: value for name, value in vars(self).items() if name not in ("scenarios", "source", "lenient")}
        )

    def plain(self) -> dict[str, Any]:
        settings = {name: value for name, value in self.protocol().items() if value not in (None, {})}
        lenient = {"lenient": True} if self.lenient else {}
        return {**settings, **lenient, "scenarios": [scenario.plain() for scenario in self.scenarios[1:]]}


def _expand(entry: Any, room: int) -> Iterator[Scenario]:
    """One scenario, or one for each combination of its `sweep`: a factor, or `mode.parameter`, to a list."""
    given = checks.entries("scenario key", entry, [*(f.name for f in fields(Scenario)), "sweep"])
    sweep = given.pop("sweep", None) or {}
    axes: dict[str, Any] = dict(dotted(sweep)) if isinstance(sweep, Mapping) else {"sweep": None}
    if not all(isinstance(values, list | tuple) and values for values in axes.values()):
        raise ValueError(
            f"a sweep maps each factor, or shift `mode.parameter`, to a list of values; got {sweep!r:.200}."
        )
    if (size := math.prod(map(len, axes.values()))) > room:
        raise ValueError(f"with its {size:,} the suite would pass the limit of {MAX_SCENARIOS:,} scenarios.")
    base = checks.call("scenario key", Scenario, given)
    if not axes:
        yield base
        return
    for values in itertools.product(*axes.values()):
        scenario = base
        for key, value in zip(axes, values, strict=True):
            scenario = with_value(scenario, key, value)
        terms = [f"{key}={_short(value)}" for key, value in zip(axes, values, strict=True)]
        last, stem = list(axes)[-1], [] if base.name in axes else [base.name]
        severity = values[-1] if isinstance(values[-1], Real) else list(axes[last]).index(values[-1])
        curve = " ".join([*stem, *terms[:-1], last])
        yield replace(scenario, name=" ".join([*stem, *terms]), curve=curve, severity=float(severity))


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).replace(", ", ",")


def with_value(scenario: Scenario, key: str, value: Any) -> Scenario:
    """`key` is `mode.parameter` of one of its shifts or of a new observation shift, or else a factor."""
    mode, _, parameter = key.casefold().partition(".")
    shifts = list(scenario.shifts)
    at = [i for i, shift in enumerate(shifts) if shift["mode"] == mode]
    if len(at) > 1:
        raise ValueError(f"the sweep over {key} could mean any of {len(at)} {mode} shifts.")
    if not at and mode in MODES["observation"] and mode != "background":  # which is a group of factors too
        shifts, at = [*shifts, {"target": "observation", "mode": mode, "params": {}}], [len(shifts)]
    if not at:
        return replace(scenario, **with_pins({"variation_values": scenario.variation_values}, {key: value}))
    shifts[at[0]] = shifts[at[0]] | {"params": shifts[at[0]]["params"] | {parameter: value}}
    return replace(scenario, shifts=shifts)
