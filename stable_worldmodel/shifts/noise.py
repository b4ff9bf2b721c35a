"""Additive noise and offsets, in raw units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, within

_ANY_SIGNAL = ("observation", "action", "reward")


def _plus(noise: np.ndarray, value: np.ndarray) -> np.ndarray:
    noise += value  # in place: for a batch of images, allocating costs as much as adding
    return noise


@dataclass(frozen=True)
class Gauss(Shift):
    """Gaussian noise on every element."""

    mode, targets = "gauss", _ANY_SIGNAL
    remembers = False
    mu: float = 0.0
    sigma: float = within(0.05, 0, neutral=0.0)

    def reach(self) -> float:
        return abs(self.mu) + 4 * self.sigma

    def start(self, space: Any, rng: Streams) -> Perturbation:
        shape = space.shape
        return lambda value, strength: _plus(rng.normal(strength * self.mu, strength * self.sigma, shape), value)


@dataclass(frozen=True)
class Uniform(Shift):
    """Uniform noise on every element; a bound that is not given is -`range` or `range`."""

    mode, targets = "uniform", _ANY_SIGNAL
    remembers = False
    range: float = within(0.1, 0, neutral=0.0)
    low: float | None = None
    high: float | None = None

    def low_high(self) -> tuple[float, float]:
        return -self.range if self.low is None else self.low, self.range if self.high is None else self.high

    def reach(self) -> float:
        return max(map(abs, self.low_high()))

    def start(self, space: Any, rng: Streams) -> Perturbation:
        low, high = self.low_high()
        return lambda value, strength: _plus(rng.uniform(strength * low, strength * high, space.shape), value)


@dataclass(frozen=True)
class Offset(Shift):
    """The same constant, `shift` or else `value`, on every element."""

    mode, targets = "shift", _ANY_SIGNAL
    remembers = False
    shift: float | None = within(None, neutral=0.0)
    value: float = within(0.0, neutral=0.0)

    def reach(self) -> float:
        return abs(self.value if self.shift is None else self.shift)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        offset = self.value if self.shift is None else self.shift
        return lambda value, strength: value + strength * offset


@dataclass(frozen=True)
class Bias(Shift):
    """An offset per element that holds for one episode: Gaussian if `sigma` is positive, else uniform."""

    mode = "bias"
    remembers = False
    low: float = -0.05
    high: float = 0.05
    sigma: float = within(0.0, 0, neutral=0.0)

    def reach(self) -> float:
        return 4 * self.sigma or max(-self.low, self.high)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        offset = (
            rng.normal(0.0, self.sigma, space.shape) if self.sigma else rng.uniform(self.low, self.high, space.shape)
        )
        return lambda value, strength: _plus(strength * offset, value)


@dataclass(frozen=True)
class Relative(Shift):
    """Gaussian noise at `frac` of each element's scale: `ref_std`, or else a running estimate."""

    mode = "relative"
    frac: float = within(0.05, 0, neutral=0.0)
    ref_std: Sequence[float] | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        scale = np.asarray(0.0 if self.ref_std is None else self.ref_std)
        if scale.dtype.kind not in "fiu" or not np.isfinite(scale).all() or (scale < 0).any():
            raise ValueError(f"ref_std must be finite numbers, none negative, not {self.ref_std!r}.")

    @property
    def remembers(self) -> bool:  # type: ignore[override]
        return self.ref_std is None

    def check(self, space: Any) -> None:
        shape = np.shape(self.ref_std)  # type: ignore[arg-type]
        if shape not in ((), space.shape, space.shape[-1:]):
            raise ValueError(f"ref_std has shape {shape}, but the observation has shape {space.shape}.")

    def start(self, space: Any, rng: Streams) -> Perturbation:
        if self.ref_std is None:
            return _RunningScale(self.frac, rng, space.shape)
        std = self.frac * np.asarray(self.ref_std, float)
        return lambda value, strength: _plus(rng.normal(0.0, strength * std, space.shape), value)

    def resume(self, previous: Perturbation, space: Any, rng: Streams) -> Perturbation:
        if isinstance(previous, _RunningScale):
            previous.rng = rng
            return previous
        return self.start(space, rng)


class _RunningScale:
    """Noise scaled by Welford's running sample standard deviation of the clean values."""

    def __init__(self, frac: float, rng: Streams, shape: tuple[int, ...]) -> None:
        self.frac, self.rng, self.count = frac, rng, 0
        self.mean, self.squares = np.zeros((2, len(rng) * math.prod(shape)))

    def __call__(self, value: np.ndarray, strength: float) -> np.ndarray:
        self.count += 1
        noise = self.rng.normal(0.0, strength * self.frac, value.shape[1:])
        _scale_and_add(noise.ravel(), value.ravel(), self.mean, self.squares, self.count)
        return noise


@kernel
def _scale_and_add(noise: np.ndarray, value: np.ndarray, mean: np.ndarray, squares: np.ndarray, count: int) -> None:
    for i in range(len(noise)):
        change = value[i] - mean[i]
        mean[i] += change * (1 / count)
        squares[i] += change * (value[i] - mean[i])
        noise[i] = value[i] + noise[i] * math.sqrt(squares[i] * (1 / max(count - 1, 1)))
