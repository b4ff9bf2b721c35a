"""Signals that drop out, stick, lose precision or arrive late."""

from dataclasses import MISSING, dataclass
from typing import Any, Literal

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, within

MAX_DELAY = 1000


@dataclass(frozen=True)
class Dropout(Shift):
    """Each element, or each pixel of an image, reads `fill` with probability `rate`."""

    mode = "dropout"
    remembers = False
    modifiers = ("fill",)

    rate: float = within(0.1, low=0, high=1, neutral=0.0)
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

    rate: float = within(0.2, low=0, high=1, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        shown = None

        def freeze(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal shown
            stuck = rng.uniform() < strength * self.rate
            result = value.copy()
            if shown is not None:
                result[stuck] = shown[stuck]
            shown = result.copy()
            return result

        return freeze


@dataclass(frozen=True)
class Quantize(Shift):
    """Values are rounded to multiples of `step`."""

    mode = "quantize"
    remembers = False
    raw_parameters = ("step",)

    step: float = within(0.1, low=0, neutral=0.0)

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
        """Add `value`, and give each episode's from `steps` steps ago. At most `keep` earlier ones stay."""
        forgotten = max(len(self.values) - keep, 0)
        self.values = [*self.values[forgotten:], value.copy()]
        steps = steps.clip(0, len(self.values) - 1)
        result = np.empty_like(value)
        for back in np.unique(steps):
            result[steps == back] = self.values[-1 - back][steps == back]
        return result


def _scaled(steps: int | np.ndarray, strength: float) -> np.ndarray:
    """`strength` times the steps, to the nearest whole one."""
    return np.floor(strength * np.asarray(steps) + 0.5).astype(int)


@dataclass(frozen=True)
class Delay(Shift):
    """The observation is `steps` steps old."""

    mode = "delay"

    steps: int = within(1, low=0, high=MAX_DELAY, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        history = _History()

        def delay(value: np.ndarray, strength: float) -> np.ndarray:
            steps = _scaled(np.full(len(value), self.steps), strength)
            # One spare entry lets a delay that a schedule stretches grow by a step at every step.
            return history.delayed(value, steps, keep=max(self.steps, steps[0] + 1))

        return delay


@dataclass(frozen=True)
class FixedLatency(Delay):
    """Actions run `steps` steps late; the first fills the queue."""

    mode = "fixed"
    targets = ("latency",)

    steps: int = within(MISSING, low=0, high=MAX_DELAY, neutral=0.0)


@dataclass(frozen=True)
class BufferLatency(Shift):
    """Actions run `low` to `high` steps late, drawn per `episode` or per `step`. They never run out of order."""

    mode = "buffer"
    targets = ("latency",)
    modifiers = ("resample",)

    low: int = within(0, low=0, high=MAX_DELAY)
    high: int = within(1, low=0, high=MAX_DELAY, neutral=0.0)
    resample: Literal["episode", "step"] = "episode"

    def start(self, space: Any, rng: Streams) -> Perturbation:
        history = _History()
        drawn = rng.integers(self.low, self.high)
        last = np.full(len(rng), -1)

        def delay(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal last
            steps = drawn if self.resample == "episode" else rng.integers(self.low, self.high)
            last = np.minimum(_scaled(steps, strength), last + 1).clip(0)
            return history.delayed(value, last, keep=max(self.high, last.max() + 1))

        return delay


@dataclass(frozen=True)
class RewardDelay(Shift):
    """Rewards are paid every `steps` steps (`interval`) or each `steps` late (`shift`); the last step pays the rest."""

    mode = "delay"
    targets = ("reward", "latency")
    modifiers = ("release",)

    steps: int = within(1, low=1, high=MAX_DELAY, neutral=0.0)
    release: Literal["interval", "shift"] = "interval"

    def start(self, space: Any, rng: Streams) -> Perturbation:
        return Ledger(self.steps, at_intervals=self.release == "interval")


class Ledger:
    """Rewards that are still owed."""

    def __init__(self, steps: int, at_intervals: bool) -> None:
        self.steps = steps
        self.at_intervals = at_intervals
        self.owed: list[np.ndarray] = []

    def __call__(self, value: np.ndarray, strength: float) -> np.ndarray:
        self.owed.append(value.copy())
        steps = max(int(_scaled(self.steps, strength)), 0)
        if self.at_intervals:
            due = len(self.owed) if len(self.owed) >= steps else 0
        else:
            due = max(len(self.owed) - steps, 0)
        paid = sum(self.owed[:due], np.zeros_like(value))
        self.owed = self.owed[due:]
        return paid

    def balance(self) -> np.ndarray | int:
        return sum(self.owed)
