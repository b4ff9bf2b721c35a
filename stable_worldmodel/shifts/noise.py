"""Additive noise and offsets, in raw units."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Severities, Shift, within

_ANY_SIGNAL = ("observation", "action", "reward")


def _plus(noise: np.ndarray, value: np.ndarray) -> np.ndarray:
    noise += value  # in place: for a batch of images, allocating costs as much as adding
    return noise


@dataclass(frozen=True)
class Gauss(Shift):
    """Gaussian noise on every element."""

    mode = "gauss"
    targets = _ANY_SIGNAL
    remembers = False
    raw_parameters = ("mu", "sigma")
    standard = Severities(
        "sigma", images=(6, 12, 24), vectors=(0.03, 0.06, 0.12), image_extreme=96, vector_extreme=0.48
    )

    mu: float = 0.0
    sigma: float = within(0.05, low=0, neutral=0.0)

    def reach(self) -> float:
        return abs(self.mu) + 4 * self.sigma

    def start(self, space: Any, rng: Streams) -> Perturbation:
        shape = space.shape

        def add_noise(value: np.ndarray, strength: float) -> np.ndarray:
            return _plus(rng.normal(strength * self.mu, strength * self.sigma, shape), value)

        return add_noise


@dataclass(frozen=True)
class Uniform(Shift):
    """Uniform noise on every element; a bound that is not given is -`range` or `range`."""

    mode = "uniform"
    targets = _ANY_SIGNAL
    remembers = False
    raw_parameters = ("range", "low", "high")
    standard = Severities("range", images=(20, 40), vectors=(0.1, 0.2), image_extreme=255, vector_extreme=1.6)

    range: float = within(0.1, low=0, neutral=0.0)
    low: float | None = None
    high: float | None = None

    def low_high(self) -> tuple[float, float]:
        low = -self.range if self.low is None else self.low
        high = self.range if self.high is None else self.high
        return low, high

    def overruled(self) -> Collection[str]:
        return () if self.low is None or self.high is None else ("range",)

    def reach(self) -> float:
        return max(map(abs, self.low_high()))

    def start(self, space: Any, rng: Streams) -> Perturbation:
        low, high = self.low_high()
        return lambda value, strength: _plus(rng.uniform(strength * low, strength * high, space.shape), value)


@dataclass(frozen=True)
class Offset(Shift):
    """The same constant, `shift` or else `value`, on every element."""

    mode = "shift"
    targets = _ANY_SIGNAL
    remembers = False
    raw_parameters = ("shift", "value")
    standard = Severities("shift", images=(30, 60), vectors=(0.05, 0.1), image_extreme=255, vector_extreme=0.8)

    shift: float | None = within(None, neutral=0.0)
    value: float = within(0.0, neutral=0.0)

    @property
    def offset(self) -> float:
        return self.value if self.shift is None else self.shift

    def overruled(self) -> Collection[str]:
        return () if self.shift is None else ("value",)

    def reach(self) -> float:
        return abs(self.offset)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        return lambda value, strength: value + strength * self.offset


@dataclass(frozen=True)
class Bias(Shift):
    """An offset per element that holds for one episode: Gaussian if `sigma` is positive, else uniform."""

    mode = "bias"
    remembers = False
    raw_parameters = ("low", "high", "sigma")
    standard = Severities("sigma", images=(10, 20), vectors=(0.05, 0.1), image_extreme=160, vector_extreme=0.8)

    low: float = -0.05
    high: float = 0.05
    sigma: float = within(0.0, low=0, neutral=0.0)

    def overruled(self) -> Collection[str]:
        return ("low", "high") if self.sigma else ()

    def reach(self) -> float:
        return 4 * self.sigma if self.sigma else max(-self.low, self.high)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        if self.sigma:
            offset = rng.normal(0.0, self.sigma, space.shape)
        else:
            offset = rng.uniform(self.low, self.high, space.shape)
        return lambda value, strength: _plus(strength * offset, value)


@dataclass(frozen=True)
class Relative(Shift):
    """Gaussian noise at `frac` of each element's scale: `ref_std`, or else a running estimate."""

    mode = "relative"
    modifiers = ("ref_std",)
    std_parameter = "ref_std"
    standard = Severities("frac", images=(0.1, 0.3), vectors=(0.1, 0.3), per_std=False)

    frac: float = within(0.05, low=0, neutral=0.0)
    ref_std: Any = None
    """One number, one per channel, or one per element."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ref_std is None:
            return
        problem = ValueError(f"ref_std must be finite numbers, none negative, not {self.ref_std!r:.200}.")
        try:
            std = np.asarray(self.ref_std, float)
        except TypeError, ValueError:
            raise problem from None
        if not np.isfinite(std).all() or (std < 0).any():
            raise problem

    @property
    def remembers(self) -> bool:  # type: ignore[override]
        return self.ref_std is None

    def check(self, space: Any) -> None:
        shape = np.shape(self.ref_std)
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
        self.frac = frac
        self.rng = rng
        self.count = 0
        self.mean = np.zeros(len(rng) * math.prod(shape))
        self.squares = np.zeros_like(self.mean)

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
        std = math.sqrt(squares[i] * (1 / max(count - 1, 1)))
        noise[i] = value[i] + noise[i] * std
