"""Shifts of the env itself: its factors, and outside forces."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, within
from stable_worldmodel.variation import Factors


@dataclass(frozen=True)
class FactorShift(Shift):
    """Multiplies the factors that `param` and `index` name by one draw per episode.

    With `operation='set'` the draw is the new value. Strength moves from the episode's own value, or from
    `nominal`, to the new one.
    """

    targets = ("dynamics",)
    exact = False  # whether a value past the limits is refused; a random draw is clipped instead
    param: str
    index: int | str | None = None
    operation: str = "scale"
    nominal: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.choose("operation", ("scale", "set"))

    def draw(self, rng: Streams) -> np.ndarray:
        raise NotImplementedError

    def keys(self, space: spaces.Dict) -> list[str]:
        keys = space.parameter(self.param, self.index)
        if starts := [key for key in keys if space.leaves[key].kind == "start"]:
            raise ValueError(f"A dynamics shift cannot change the start state {starts}; pin it with variation_values.")
        return keys

    def check(self, space: spaces.Dict) -> None:
        self.keys(space)

    def check_strengths(self, space: spaces.Dict, strengths: list[float]) -> None:
        """Try the schedule's extremes on the default factors."""
        drawn = self.draw(Streams(np.arange(64), "check"))
        for strength in strengths:
            self.shifted(space, space.defaults(64), drawn, strength, trial=True)

    def require_effect(self, space: spaces.Dict, factors: Factors) -> None:
        keys = self.keys(space)
        # A factor that is 0 only by chance, or only for some parts, is no reason to refuse.
        zero = not any(np.any(factors[key]) or np.any(space.leaves[key].init_value) for key in keys)
        if zero and self.operation == "scale" and not self.nominal:
            raise ValueError(
                f"{self.param} is 0, which no multiplier changes. Use the mode `set`, or `operation: set`."
            )

    def shifted(
        self, space: spaces.Dict, factors: Factors, drawn: np.ndarray, strength: float, trial: bool = False
    ) -> Factors:
        changes = {}
        for key in self.keys(space):
            leaf, own = space.leaves[key], factors[key].astype(float)
            each = drawn.reshape(len(drawn), *(leaf.shape if drawn.ndim > 1 else [1] * len(leaf.shape)))
            base = own if self.nominal is None or not strength else self.nominal
            values = base + strength * ((each if self.operation == "set" else base * each) - base)
            values = np.broadcast_to(np.rint(values) if leaf.whole else values.astype(leaf.dtype), own.shape)
            inside = leaf.within(values, leaf.limits)
            if not (inside.all() if self.exact else inside.any() or not trial):
                limits = spaces.show_range(leaf.limits)
                raise ValueError(
                    f"The {self.mode} shift takes {key} to {values[~inside][0]}, past its limits {limits}."
                )
            changes[key] = values.clip(*leaf.limits).astype(leaf.dtype)
        return changes


@dataclass(frozen=True)
class Scale(FactorShift):
    """Multiplies by `factor`."""

    mode, exact = "scale", True
    factor: float = within(1.0, neutral=1.0)

    def draw(self, rng: Streams) -> np.ndarray:
        return np.full(len(rng), self.factor)


@dataclass(frozen=True)
class Set(FactorShift):
    """Sets to `value`."""

    mode, exact = "set", True
    operation: str = "set"
    value: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for number in np.ravel(np.array(self.value, object)):
            checks.number("value of the set shift", number)

    def check(self, space: spaces.Dict) -> None:
        for key in self.keys(space) if np.ndim(self.value) else ():
            space.leaves[key].convert(self.value, key)
        super().check(space)

    def draw(self, rng: Streams) -> np.ndarray:
        return np.repeat(np.array([self.value], float), len(rng), axis=0)


@dataclass(frozen=True)
class GaussFactor(FactorShift):
    """The multiplier is Gaussian."""

    mode = "gauss"
    mu: float = 1.0
    sigma: float = within(0.1, 0)

    def draw(self, rng: Streams) -> np.ndarray:
        return rng.normal(self.mu, self.sigma)


@dataclass(frozen=True)
class UniformFactor(FactorShift):
    """The multiplier is uniform."""

    mode = "uniform"
    low: float = 0.8
    high: float = 1.2

    def draw(self, rng: Streams) -> np.ndarray:
        return rng.uniform(self.low, self.high)


@dataclass(frozen=True)
class LogUniformFactor(FactorShift):
    """The multiplier's logarithm is uniform."""

    mode = "loguniform"
    low: float = within(0.8, 1e-12)
    high: float = within(1.2, 1e-12)

    def draw(self, rng: Streams) -> np.ndarray:
        return np.exp(rng.uniform(math.log(self.low), math.log(self.high)))


@dataclass(frozen=True)
class Push(Shift):
    """`force` newtons on a body for `duration` steps in every `interval`, from a step drawn per episode.

    `direction` is `random_xy` or `random_x`, drawn per push, or three numbers.
    """

    mode, targets = "push", ("dynamics",)
    body: str = "torso"
    force: float = within(50.0, neutral=0.0)
    interval: int = within(200, 1)
    duration: int = within(10, 1)
    direction: Any = "random_xy"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.direction, str):
            self.choose("direction", ("random_xy", "random_x"))
        elif np.shape(self.direction) != (3,) or not np.any([checks.number("direction", x) for x in self.direction]):
            raise ValueError(f"A push's direction is three numbers, not all zero; got {self.direction!r}.")

    def start(self, space: Any, rng: Streams) -> Perturbation:
        """The result adds this step's force to (episodes, 3) forces."""
        clock, heading = -rng.integers(0, self.interval - 1), np.zeros((len(rng), 3))

        def push(forces: np.ndarray, strength: float) -> np.ndarray:
            nonlocal clock, heading
            heading = np.where((clock % self.interval == 0)[:, None], self._heading(rng), heading)
            pushing = (clock >= 0) & (clock % self.interval < self.duration)
            clock = clock + 1
            return forces + strength * self.force * pushing[:, None] * heading

        return push

    def _heading(self, rng: Streams) -> np.ndarray:
        if not isinstance(self.direction, str):
            return np.divide(self.direction, np.linalg.norm(self.direction))
        angle = rng.uniform(0.0, 2 * np.pi)
        x, y = (np.cos(angle), np.sin(angle)) if self.direction == "random_xy" else (np.sign(angle - np.pi), 0 * angle)
        return np.column_stack([x, y, 0 * angle])
