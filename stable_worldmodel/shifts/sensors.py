"""Signals that drop out, stick, lose precision or arrive late."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, within

MAX_DELAY = 1000


@dataclass(frozen=True)
class Dropout(Shift):
    """Each element, or each pixel of an image, reads `fill` with probability `rate`."""

    mode, remembers = "dropout", False
    rate: float = within(0.1, 0, 1, neutral=0.0)
    fill: float = 0.0

    def start(self, space: Any, rng: Streams) -> Perturbation:
        shape = space.shape[:2]

        def drop(value: np.ndarray, strength: float) -> np.ndarray:
            result = value.copy()
            result[np.nonzero(rng.uniform(shape=shape) < strength * self.rate)] = self.fill
            return result

        return drop


@dataclass(frozen=True)
class Freeze(Shift):
    """With probability `rate`, a step shows what the last one showed."""

    mode = "freeze"
    rate: float = within(0.2, 0, 1, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        shown = None

        def freeze(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal shown
            stuck, result = rng.uniform() < strength * self.rate, value.copy()
            if shown is not None:
                result[stuck] = shown[stuck]
            shown = result.copy()
            return result

        return freeze


@dataclass(frozen=True)
class Quantize(Shift):
    """Values are rounded to multiples of `step`."""

    mode, remembers = "quantize", False
    step: float = within(0.1, 0, neutral=0.0)

    def reach(self) -> float:
        return self.step / 2

    def start(self, space: Any, rng: Streams) -> Perturbation:
        def quantize(value: np.ndarray, strength: float) -> np.ndarray:
            step = strength * self.step
            return np.rint(value / step) * step if step else value

        return quantize


class _History:
    """Recent values. Before there are enough, the first stands in for the earlier ones."""

    def __init__(self) -> None:
        self.values: list[np.ndarray] = []

    def delayed(self, value: np.ndarray, steps: np.ndarray, keep: int) -> np.ndarray:
        self.values = [*self.values[max(len(self.values) - keep, 0) :], value.copy()]
        steps = steps.clip(0, len(self.values) - 1)
        result = np.empty_like(value)
        for back in np.unique(steps):
            result[steps == back] = self.values[-1 - back][steps == back]
        return result


def _scaled(steps: Any, strength: float) -> np.ndarray:
    return np.floor(strength * np.asarray(steps) + 0.5).astype(int)


@dataclass(frozen=True)
class Delay(Shift):
    """The observation is `steps` steps old."""

    mode = "delay"
    steps: int = within(1, 0, MAX_DELAY, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        history = _History()

        def delay(value: np.ndarray, strength: float) -> np.ndarray:
            steps = _scaled(np.full(len(value), self.steps), strength)
            # One spare entry lets a delay that a schedule stretches grow by a step at every step.
            return history.delayed(value, steps, max(self.steps, steps[0] + 1))

        return delay


@dataclass(frozen=True)
class FixedLatency(Delay):
    """Actions run `steps` steps late; the first fills the queue."""

    mode, targets = "fixed", ("latency",)
    steps: int = within(None, 0, MAX_DELAY, neutral=0.0)


@dataclass(frozen=True)
class BufferLatency(Shift):
    """Actions run `low` to `high` steps late, drawn per `episode` or per `step`. They never run out of order."""

    mode, targets = "buffer", ("latency",)
    low: int = within(0, 0, MAX_DELAY)
    high: int = within(1, 0, MAX_DELAY, neutral=0.0)
    resample: str = "episode"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.choose("resample", ("episode", "step"))

    def start(self, space: Any, rng: Streams) -> Perturbation:
        history, drawn, last = _History(), rng.integers(self.low, self.high), np.full(len(rng), -1)

        def delay(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal last
            steps = drawn if self.resample == "episode" else rng.integers(self.low, self.high)
            last = np.minimum(_scaled(steps, strength), last + 1).clip(0)
            return history.delayed(value, last, max(self.high, last.max() + 1))

        return delay


@dataclass(frozen=True)
class RewardDelay(Shift):
    """Rewards are paid every `steps` steps (`interval`) or each `steps` late (`shift`); the last step pays the rest."""

    mode, targets = "delay", ("reward", "latency")
    steps: int = within(1, 1, MAX_DELAY, neutral=0.0)
    release: str = "interval"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.choose("release", ("interval", "shift"))

    def start(self, space: Any, rng: Streams) -> Perturbation:
        return Ledger(self.steps, self.release == "interval")


class Ledger:
    """Rewards that are still owed."""

    def __init__(self, steps: int, at_intervals: bool) -> None:
        self.steps, self.at_intervals = steps, at_intervals
        self.owed: list[np.ndarray] = []

    def __call__(self, value: np.ndarray, strength: float) -> np.ndarray:
        self.owed.append(value.copy())
        steps = max(int(_scaled(self.steps, strength)), 0)
        due = len(self.owed) * (len(self.owed) >= steps) if self.at_intervals else max(len(self.owed) - steps, 0)
        paid, self.owed = self.owed[:due], self.owed[due:]
        return sum(paid, np.zeros_like(value))
