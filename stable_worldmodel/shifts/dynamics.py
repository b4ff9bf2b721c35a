"""Shifts of the env itself: its factors, and outside forces."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, within
from stable_worldmodel.variation import Factors

_TRIAL_EPISODES = 64


@dataclass(frozen=True)
class FactorShift(Shift):
    """Multiplies the factors that `param` and `index` name by one draw per episode.

    With `operation='set'` the draw is the new value. Strength moves from the episode's own value, or from
    `nominal`, to the new one.
    """

    targets = ("dynamics",)
    shows_in_factors = True
    modifiers = ("param", "index")
    exact: ClassVar[bool] = False
    """Whether a value past the limits is refused. A random draw is clipped instead."""

    param: str
    index: int | str | None = None
    operation: Literal["scale", "set"] = "scale"
    nominal: float | None = None

    def draw(self, rng: Streams) -> np.ndarray:
        """Each episode's multiplier, or its new value."""
        raise NotImplementedError

    def keys(self, space: spaces.Dict) -> list[str]:
        keys = space.parameter(self.param, self.index)
        starts = [key for key in keys if space.leaves[key].kind == "start"]
        if starts:
            raise ValueError(f"A dynamics shift cannot change the start state {starts}; pin it with variation_values.")
        return keys

    def check(self, space: spaces.Dict) -> None:
        self.keys(space)

    def check_strengths(self, space: spaces.Dict, strengths: list[float]) -> None:
        """Try the schedule's extremes on the default factors."""
        drawn = self.draw(Streams(np.arange(_TRIAL_EPISODES), "check"))
        defaults = space.defaults(_TRIAL_EPISODES)
        for strength in strengths:
            for key in self.keys(space):
                leaf = space.leaves[key]
                values = self._unclipped(leaf, defaults[key], drawn, strength)
                inside = leaf.within(values, leaf.limits)
                if not (inside.all() if self.exact else inside.any()):
                    raise self._past_limits(key, leaf, values[~inside][0])

    def require_effect(self, space: spaces.Dict, factors: Factors) -> None:
        keys = self.keys(space)
        # A factor that is 0 only by chance, or only for some parts, is no reason to refuse.
        zero = not any(np.any(factors[key]) or np.any(space.leaves[key].init_value) for key in keys)
        if zero and self.operation == "scale" and not self.nominal:
            raise ValueError(
                f"{self.param} is 0, which no multiplier changes. Use the mode `set`, or `operation: set`."
            )

    def shifted(self, space: spaces.Dict, factors: Factors, drawn: np.ndarray, strength: float) -> Factors:
        """The new values of the factors that it names."""
        changes = {}
        for key in self.keys(space):
            leaf = space.leaves[key]
            values = self._unclipped(leaf, factors[key], drawn, strength)
            inside = leaf.within(values, leaf.limits)
            if self.exact and not inside.all():
                raise self._past_limits(key, leaf, values[~inside][0])
            changes[key] = values.clip(*leaf.limits).astype(leaf.dtype)
        return changes

    def _unclipped(self, leaf: spaces.Factor, own: np.ndarray, drawn: np.ndarray, strength: float) -> np.ndarray:
        draw_shape = leaf.shape if drawn.ndim > 1 else [1] * len(leaf.shape)
        drawn = drawn.reshape(len(drawn), *draw_shape)
        start = own.astype(float) if self.nominal is None or not strength else self.nominal
        end = drawn if self.operation == "set" else start * drawn
        values = start + strength * (end - start)
        return np.broadcast_to(np.rint(values) if leaf.whole else values.astype(leaf.dtype), own.shape)

    def _past_limits(self, key: str, leaf: spaces.Factor, value: np.ndarray) -> ValueError:
        limits = spaces.show_range(leaf.limits)
        return ValueError(f"The {self.mode} shift takes {key} to {value}, past its limits {limits}.")


@dataclass(frozen=True)
class Scale(FactorShift):
    """Multiplies by `factor`."""

    mode = "scale"
    exact = True

    factor: float = within(1.0, neutral=1.0)

    def draw(self, rng: Streams) -> np.ndarray:
        return np.full(len(rng), self.factor)


@dataclass(frozen=True)
class Set(FactorShift):
    """Sets to `value`."""

    mode = "set"
    exact = True

    operation: Literal["scale", "set"] = "set"
    value: float | list[float] | list[list[float]] = field(kw_only=True)

    def check(self, space: spaces.Dict) -> None:
        super().check(space)
        if isinstance(self.value, list):
            for key in self.keys(space):
                space.leaves[key].convert(self.value, key)

    def draw(self, rng: Streams) -> np.ndarray:
        return np.repeat(np.array([self.value], float), len(rng), axis=0)


@dataclass(frozen=True)
class GaussFactor(FactorShift):
    """The multiplier is Gaussian."""

    mode = "gauss"

    mu: float = 1.0
    sigma: float = within(0.1, low=0)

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

    low: float = within(0.8, low=1e-12)
    high: float = within(1.2, low=1e-12)

    def draw(self, rng: Streams) -> np.ndarray:
        return np.exp(rng.uniform(math.log(self.low), math.log(self.high)))


@dataclass(frozen=True)
class Push(Shift):
    """`force` newtons on a body for `duration` steps in every `interval`, from a step drawn per episode.

    `direction` is `random_xy` or `random_x`, drawn per push, or three numbers.
    """

    mode = "push"
    targets = ("dynamics",)
    modifiers = ("body", "interval", "duration", "direction")

    body: str = "torso"
    force: float = within(50.0, neutral=0.0)
    interval: int = within(200, low=1)
    duration: int = within(10, low=1)
    direction: Literal["random_xy", "random_x"] | tuple[float, float, float] = "random_xy"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.direction == (0, 0, 0):
            raise ValueError("A push's direction is three numbers, not all zero.")

    def start(self, space: Any, rng: Streams) -> Perturbation:
        """The result adds this step's force to (episodes, 3) forces."""
        clock = -rng.integers(0, self.interval - 1)  # steps since the first push
        heading = np.zeros((len(rng), 3))

        def push(forces: np.ndarray, strength: float) -> np.ndarray:
            nonlocal clock, heading
            phase = clock % self.interval
            heading = np.where(phase[:, None] == 0, self._heading(rng), heading)
            pushing = (clock >= 0) & (phase < self.duration)
            clock = clock + 1
            return forces + np.where(pushing[:, None], strength * self.force * heading, 0.0)

        return push

    def _heading(self, rng: Streams) -> np.ndarray:
        if not isinstance(self.direction, str):
            return np.divide(self.direction, np.linalg.norm(self.direction))
        angle = rng.uniform(0.0, 2 * np.pi)
        zeros = np.zeros(len(angle))
        if self.direction == "random_x":
            return np.column_stack([np.sign(angle - np.pi), zeros, zeros])
        return np.column_stack([np.cos(angle), np.sin(angle), zeros])
