"""A shift's strength as a function of the step within an episode."""

import math
from dataclasses import dataclass
from typing import Any

from stable_worldmodel._internal import checks

TYPES = ("constant", "linear", "step", "sine")


@dataclass(frozen=True)
class Schedule:
    type: str = "constant"
    start: float = 0.0
    end: float = 1.0
    t0: float = 0.0
    t1: float = 1.0
    period: float = 1000.0

    @classmethod
    def parse(cls, mapping: Any) -> "Schedule":
        given = checks.entries("schedule key", mapping, [*cls.__annotations__, "value"])
        kind = checks.choose("schedule type", given.pop("type", "constant"), TYPES)
        numbers = {name: checks.number(f"The schedule's {name}", value) for name, value in given.items()}
        if kind == "constant":
            if len(numbers) > 1 or numbers.keys() - {"start", "value"}:
                others = ", ".join(TYPES[1:])
                raise ValueError(f"A constant schedule takes one `value`, not {list(numbers)}. Other types: {others}.")
            return cls(kind, start=next(iter(numbers.values()), 1.0))
        if "value" in numbers:
            raise ValueError(f"A {kind} schedule goes from `start` to `end` and takes no `value`.")
        if kind == "step" and "t0" in numbers and "t1" not in numbers:
            raise ValueError("A step schedule switches at `t1`; it does not read `t0`.")
        schedule = cls(kind, **numbers)
        if kind == "linear" and schedule.t1 < schedule.t0:
            raise ValueError(f"A linear schedule needs t0 <= t1, not t0={schedule.t0:g}, t1={schedule.t1:g}.")
        if schedule.period <= 0:
            raise ValueError(f"The schedule's period must be positive, not {schedule.period:g}.")
        return schedule

    def __call__(self, t: int) -> float:
        if self.type == "constant":
            return self.start
        if self.type == "linear":
            progress = min(max((t - self.t0) / max(self.t1 - self.t0, 1e-8), 0.0), 1.0)
        elif self.type == "step":
            progress = float(t >= self.t1)
        else:
            progress = (1 + math.sin(2 * math.pi * t / self.period)) / 2
        return self.start + (self.end - self.start) * progress
