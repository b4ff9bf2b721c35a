"""Suites: the scenarios to test and the protocol, as users write them."""

import itertools
import math
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import read_yaml
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.settings import Seed, between, call, check_fields
from stable_worldmodel.evaluation.arguments import EpisodeCount, Goals, Steps
from stable_worldmodel.shifts import ShiftSpec, as_specs, shift_modes
from stable_worldmodel.spaces import Dict
from stable_worldmodel.variation import CHOICES, Variation, dotted, with_pins

NOMINAL = "nominal"
MAX_SCENARIOS = 1000
MAX_NAME_LENGTH = 200
MAX_SCENES = 2_000_000
"""Episodes times scenarios."""
MAX_STORED_STEPS = 10_000_000
"""Episodes times the actions that a test set stores for each."""
FROM_PYTHON = "the suite"


@contextmanager
def located(*place: object) -> Iterator[None]:
    """Say where a ValueError arose."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{', '.join(str(part) for part in place if part)}: {error}") from error


@dataclass(frozen=True)
class Scenario:
    """Reset options and shifts.

    Attributes:
        shifts: ShiftSpecs, or mappings with their keys.
        group: what kind of change it is; by default that follows from what it changes.
        curve: scenarios with the same curve are plotted against their `severity`.
        nominal_severity: where the nominal scenario lies on that curve; by default it is worked out.
    """

    name: str
    variation_values: dict[str, Any] | None = None
    shifts: list[ShiftSpec] = field(default_factory=list)
    variation: list[str] | str | None = None
    variation_ranges: dict[str, Any] | None = None
    variation_held_out: list[str] | str | None = None
    group: str | None = None
    curve: str | None = None
    severity: float | None = None
    nominal_severity: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shifts", as_specs(self.shifts))
        check_fields(self)
        for name in CHOICES:
            object.__setattr__(self, name, plain(getattr(self, name)))
        for name in ("name", "group", "curve"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, unicodedata.normalize("NFC", " ".join(getattr(self, name).split())))
        if not 0 < len(self.name) <= MAX_NAME_LENGTH:
            raise ValueError(f"A scenario's name is a text of 1 to {MAX_NAME_LENGTH} characters, not {self.name!r}.")
        if (self.curve is None) != (self.severity is None):
            raise ValueError("`curve` and `severity` go together.")

    def options(self) -> dict[str, Any]:
        """The reset options that it gives."""
        return {name: getattr(self, name) for name in CHOICES if getattr(self, name) is not None}

    def changed_factors(self, space: Dict) -> list[str]:
        """Those that it pins or draws."""
        variation = Variation(space, self.options(), always=())
        return [*variation.pinned, *variation.ranges]

    def with_value(self, key: str, value: Any) -> Scenario:
        """`key` is `mode.parameter` of one of its shifts or of a new observation shift, or else a factor."""
        mode, _, parameter = key.casefold().partition(".")
        matches = [index for index, shift in enumerate(self.shifts) if shift.mode == mode]
        if len(matches) > 1:
            raise ValueError(f"the sweep over {key} could mean any of {len(matches)} {mode} shifts.")
        shifts = list(self.shifts)
        if matches:
            shifts[matches[0]] = shifts[matches[0]].with_params(**{parameter: value})
        elif mode in shift_modes("observation") and mode != "background":  # which is a group of factors too
            shifts.append(ShiftSpec("observation", mode, {parameter: value}))
        else:
            return replace(self, **with_pins({"variation_values": self.variation_values}, {key: value}))
        return replace(self, shifts=shifts)

    def to_json(self) -> dict[str, Any]:
        entries = vars(self) | {"shifts": [shift.to_dict() for shift in self.shifts]}
        return {name: value for name, value in entries.items() if value not in (None, [])}


@dataclass(frozen=True)
class Suite:
    """Attributes:
    scenarios: Scenarios or mappings, which may hold a `sweep`. `nominal` is always added, as the first.
    goal_offset: how many steps the collection policy takes from a start to its goal. By default 25, or the env's.
    budget: how many steps the agent has. By default 50, or the env's.
    variation_values: pins that hold in every scenario that does not change the factor itself.
    pairs: a further condition on start/goal pairs that the env offers, such as `across_wall`.
    lenient: leave out, rather than refuse, scenarios that are impossible or change nothing.
    goals: where those steps led in the nominal env (`fixed`), where they lead in the scenario's (`replayed`),
        or the env's own (`task`).
    warmup: a start lies up to this many steps into its episode. By default 0, or the env's.
    shifts: those that hold in every scenario, the nominal one too.
    source: where the suite came from, for messages.
    """

    env: str | None = None
    scenarios: list[Any] = field(default_factory=list)
    episodes: EpisodeCount = 100
    seed: Seed = 0
    goal_offset: Steps | None = None
    budget: Steps | None = None
    env_kwargs: dict[str, Any] | None = None
    variation_values: dict[str, Any] | None = None
    pairs: str | None = None
    lenient: bool = False
    goals: Goals = "fixed"
    warmup: Annotated[int, between(0, 10_000)] | None = None
    shifts: list[ShiftSpec] = field(default_factory=list)
    source: str = field(default=FROM_PYTHON, compare=False)

    def __post_init__(self) -> None:
        with located(self.source):
            object.__setattr__(self, "scenarios", self.scenarios or [])
            object.__setattr__(self, "shifts", as_specs(self.shifts))
            check_fields(self)
        object.__setattr__(self, "scenarios", self._expanded())
        with located(self.source):
            self._require_within_limits()

    def _expanded(self) -> list[Scenario]:
        by_name = {NOMINAL: Scenario(NOMINAL)}
        for number, entry in enumerate(self.scenarios, 1):
            with located(self.source, f"scenario {_label(entry, number)}"):
                room = MAX_SCENARIOS - len(by_name)
                for scenario in _scenarios_of(entry, room):
                    key = scenario.name.casefold()
                    is_plain_nominal = replace(scenario, name=key) == by_name[NOMINAL] if key == NOMINAL else False
                    if key in by_name and not is_plain_nominal:
                        raise ValueError(f"the name {scenario.name!r} is taken.")
                    by_name.setdefault(key, scenario)
        return list(by_name.values())

    def _require_within_limits(self) -> None:
        if self.episodes * len(self.scenarios) > MAX_SCENES:
            raise ValueError(f"episodes times scenarios may be at most {MAX_SCENES:,}; use fewer of either.")
        if self.episodes * ((self.goal_offset or 0) + (self.warmup or 0)) > MAX_STORED_STEPS:
            raise ValueError(f"episodes times goal_offset and warmup may be at most {MAX_STORED_STEPS:,}.")

    @classmethod
    def load(cls, source: Suite | Mapping[str, Any] | str | Path) -> Suite:
        if isinstance(source, Suite):
            return source
        where = FROM_PYTHON if isinstance(source, Mapping) else str(source)
        content = source if isinstance(source, Mapping) else read_yaml(source)
        with located(where):
            if content is None:
                raise ValueError("the file is empty.")
            given = checks.entries("suite key", content, [each.name for each in fields(cls) if each.name != "source"])
        return cls(**given, source=where)

    @contextmanager
    def trying(self, scenario: Scenario, skipped: dict[str, str]) -> Iterator[None]:
        """A ValueError in the block names the scenario; in a lenient suite, it goes into `skipped` instead."""
        try:
            with located(self.source, f"scenario {scenario.name!r}"):
                yield
        except ValueError as error:
            if not self.lenient or scenario.name == NOMINAL:
                raise
            skipped[scenario.name] = str(error.__cause__)

    def resized(self, episodes: int | None, seed: int | None = None, goals: Goals | None = None) -> Suite:
        """This suite with the overrides that are not None."""
        overrides: dict[str, Any] = {"episodes": episodes, "seed": seed, "goals": goals}
        return replace(self, **{name: value for name, value in overrides.items() if value is not None})

    def options(self, scenario: Scenario, space: Dict) -> dict[str, Any]:
        """A scenario's reset options, with those of the suite's pins that it leaves alone."""
        changed = scenario.changed_factors(space)
        pins = Variation(space, {"variation_values": self.variation_values}).pinned
        return with_pins(scenario.options(), {key: value for key, value in pins.items() if key not in changed})

    def to_json(self) -> dict[str, Any]:
        """What `load` takes."""
        entries = vars(self) | {
            "shifts": [shift.to_dict() for shift in self.shifts],
            "lenient": self.lenient or None,
            "source": None,
            "scenarios": None,
        }
        settings = {name: value for name, value in plain(entries).items() if value not in (None, {}, [])}
        return settings | {"scenarios": [scenario.to_json() for scenario in self.scenarios[1:]]}


def _label(entry: Any, number: int) -> str:
    if isinstance(entry, Scenario):
        return repr(entry.name)
    key = checks.find("name", map(str, entry)) if isinstance(entry, Mapping) else None
    return repr(str(entry[key])) if key else str(number)


def _scenarios_of(entry: Any, room: int) -> list[Scenario]:
    """One scenario, or one for each combination of its `sweep`: a factor, or `mode.parameter`, to a list."""
    axes: dict[str, Any] = {}
    if not isinstance(entry, Scenario):
        given = checks.entries("scenario key", entry, [*(each.name for each in fields(Scenario)), "sweep"])
        axes = _axes(given.pop("sweep", None) or {})
        entry = call(Scenario, given | {"shifts": as_specs(given.get("shifts"))}, "scenario key")
    size = math.prod(len(values) for values in axes.values())
    if size > room and entry.name != NOMINAL:
        raise ValueError(f"with its {size:,} the suite would pass the limit of {MAX_SCENARIOS:,} scenarios.")
    if not axes:
        return [entry]
    return [_swept(entry, axes, values) for values in itertools.product(*axes.values())]


def _axes(sweep: Any) -> dict[str, Any]:
    axes = dict(dotted(sweep)) if isinstance(sweep, Mapping) else {"": None}
    if not all(isinstance(values, list | tuple) and values for values in axes.values()):
        raise ValueError(
            f"a sweep maps each factor, or shift `mode.parameter`, to a list of values; got {sweep!r:.200}."
        )
    return axes


def _swept(base: Scenario, axes: Mapping[str, Any], values: tuple[Any, ...]) -> Scenario:
    """The scenario at one combination of a sweep's values. Its curve runs along the last axis."""
    scenario = base
    words = [] if base.name in axes else [base.name]
    for key, value in zip(axes, values, strict=True):
        scenario = scenario.with_value(key, value)
        words.append(setting_name(key, value))
    last_key = list(axes)[-1]
    severity = values[-1] if isinstance(values[-1], Real) else list(axes[last_key]).index(values[-1])
    return replace(scenario, name=" ".join(words), curve=" ".join([*words[:-1], last_key]), severity=float(severity))


def setting_name(key: str, value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(plain(value)).replace(", ", ",")
    return f"{key}={text}"
