"""What a shift is, and the record that users write to ask for one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.schedules import Schedule

Perturbation = Callable[[np.ndarray, float], np.ndarray]
"""(values, strength) to new values, called once a step. Values are floats, (episodes, *space.shape), and
must be left as they are; the caller rounds, clips and restores the dtype."""

MODES: dict[str, dict[str, type["Shift"]]] = {
    target: {} for target in ("observation", "action", "latency", "reward", "dynamics")
}


def within(default: Any, low: float = -np.inf, high: float = np.inf, neutral: float | None = None) -> Any:
    """A numeric parameter with bounds. At `neutral` the shift does nothing, so a sweep's curve starts there."""
    return field(default=default, metadata={"bounds": (low, high), "neutral": neutral})


@dataclass(frozen=True)
class Shift:
    """One kind of perturbation. A subclass is a frozen dataclass of its parameters, with a `start`.

    Setting `mode` makes it available to ShiftSpec, for each of `targets`. `remembers = False` promises
    that a step's result depends on no earlier step, so that frames which nobody looks at can be skipped.
    """

    mode: ClassVar[str] = ""
    targets: ClassVar[tuple[str, ...]] = ("observation",)
    images_only: ClassVar[bool] = False
    remembers: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "mode" in vars(cls):
            for target in cls.targets:
                MODES[checks.choose("shift target", target, MODES)][cls.mode] = cls

    def __post_init__(self) -> None:
        """Check every parameter declared as `float` or `int`, optional ones included."""
        for parameter in fields(self):
            name, value = parameter.name, getattr(self, parameter.name)
            if parameter.type in (float, int) or (parameter.type == float | None and value is not None):
                check: Any = checks.whole if parameter.type is int else checks.number
                bounds = parameter.metadata.get("bounds", (-np.inf, np.inf))
                object.__setattr__(self, name, check(f"{name} of the {self.mode} shift", value, *bounds))
        low, high = self.low_high()
        if low > high:
            raise ValueError(f"The {self.mode} shift has low ({low:g}) above high ({high:g}).")

    @classmethod
    def neutral(cls, name: str) -> float | None:
        return next((each.metadata.get("neutral") for each in fields(cls) if each.name == name), None)

    def choose(self, name: str, allowed: Iterable[str]) -> None:
        """Check a parameter that is one of a few words."""
        word = checks.choose(f"{name} of the {self.mode} shift", getattr(self, name), allowed)
        object.__setattr__(self, name, word)

    def low_high(self) -> tuple[float, float]:
        return getattr(self, "low", 0.0), getattr(self, "high", np.inf)

    def reach(self) -> float:
        """About the most by which it changes a value, if it knows."""
        return np.inf

    def check(self, space: Any) -> None:
        """Raise a ValueError if this shift does not fit the space. Called when the env is built."""

    def start(self, space: Any, rng: Streams) -> Perturbation:
        """Begin a batch of episodes. Whatever must last for an episode lives in the result."""
        raise NotImplementedError

    def resume(self, previous: Perturbation, space: Any, rng: Streams) -> Perturbation:
        """Begin a single env's next episode; override this to carry something over a reset."""
        return self.start(space, rng)


@dataclass
class ShiftSpec:
    """A request for a shift. In YAML it is a mapping with the same keys.

    Attributes:
        target: `observation`, `action`, `latency`, `reward` or `dynamics`.
        mode: the kind of perturbation.
        params: the mode's parameters. For observations, `keys` lists the entries to change.
        schedule: how the strength varies within an episode.
        seed: selects another random stream for the same episode.
    """

    target: str
    mode: str
    params: dict[str, Any] = field(default_factory=dict)
    schedule: dict[str, Any] | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        self.build()

    def build(self) -> tuple[Shift, list[str] | None, Schedule]:
        """Check the spec as it now stands; returns its shift, its `keys` and its schedule."""
        self.target = checks.choose("shift target", self.target, MODES)
        self.mode = checks.choose(f"{self.target} shift mode", self.mode, MODES[self.target])
        if self.seed is not None:
            self.seed = checks.whole("A shift's seed", self.seed)
        kind, what = MODES[self.target][self.mode], f"parameter of the {self.mode} shift"
        names = [parameter.name for parameter in fields(kind)] + ["keys"] * (self.target == "observation")
        self.params = checks.entries(what, self.params, names)
        keys = self.params.get("keys")
        keys = [keys] if isinstance(keys, str) else keys
        if keys is not None and not (isinstance(keys, list | tuple) and keys):
            raise ValueError(f"keys must list at least one entry of the observation, not {keys!r}.")
        shift = checks.call(what, kind, {name: value for name, value in self.params.items() if name != "keys"})
        return shift, keys and list(keys), Schedule.parse(self.schedule)

    def plain(self) -> dict[str, Any]:
        """The spec as JSON-ready data; an actor stands there by its name."""

        def simple(value: Any) -> Any:
            if callable(value):
                return getattr(value, "__qualname__", type(value).__qualname__)
            return str(value) if hasattr(value, "__fspath__") else np.asarray(value).tolist()

        params = {name: simple(value) for name, value in self.params.items()}
        schedule = self.schedule and {name: simple(value) for name, value in self.schedule.items()}
        return {
            "target": self.target,
            "mode": self.mode,
            "params": params,
            "schedule": schedule,
            "seed": self.seed,
        }


def as_specs(shifts: Any) -> list[ShiftSpec]:
    """Specs of one's own, from specs, mappings or Shift instances."""
    if shifts is None:
        return []
    if isinstance(shifts, Mapping) or is_dataclass(shifts):
        shifts = [shifts]
    if isinstance(shifts, str) or not isinstance(shifts, Iterable):
        raise ValueError(f"shifts must be a list of shift specs, not {shifts!r}.")
    specs = []
    for shift in shifts:
        if isinstance(shift, Shift):
            shift = ShiftSpec(
                shift.targets[0], shift.mode, {each.name: getattr(shift, each.name) for each in fields(shift)}
            )
        specs.append(checks.call("shift key", ShiftSpec, vars(shift) if isinstance(shift, ShiftSpec) else shift))
    return specs


def is_image(space: Any) -> bool:
    """(height, width, 1 or 3), in bytes or in floats with finite bounds."""
    shaped = isinstance(space, gym.spaces.Box) and len(space.shape) == 3 and space.shape[2] in (1, 3)
    return shaped and space.is_bounded()


def bounds_of(space: Any, strict: bool = False) -> tuple[Any, Any]:
    """What shifted values are clipped to. Float vectors may leave their space, unless `strict`."""
    if isinstance(space, gym.spaces.Box):
        return (space.low, space.high) if strict or space.dtype.kind != "f" or is_image(space) else (-np.inf, np.inf)
    if isinstance(space, gym.spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, gym.spaces.Discrete) else space.nvec) - 1
