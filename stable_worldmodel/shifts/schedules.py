"""A shift's strength as a function of the step within an episode."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import between, convert

_KEYS_READ = {
    "constant": ("value", "start"),
    "linear": ("start", "end", "t0", "t1"),
    "step": ("start", "end", "t1"),
    "sine": ("start", "end", "period"),
}

Strength = Annotated[float, between(-1_000_000, 1_000_000)]
_NUMBERS = {"value": Strength, "start": Strength, "end": Strength, "t0": float, "t1": float, "period": float}


@dataclass(frozen=True)
class Schedule:
    type: str = "constant"
    start: float = 0.0
    end: float = 1.0
    t0: float = 0.0
    t1: float = 1.0
    period: float = 1000.0

    def __post_init__(self) -> None:
        if self.type == "linear" and self.t1 < self.t0:
            raise ValueError(f"A linear schedule needs t0 <= t1, not t0={self.t0:g}, t1={self.t1:g}.")
        if self.period <= 0:
            raise ValueError(f"The schedule's period must be positive, not {self.period:g}.")

    @classmethod
    def checked_keys(cls, mapping: object) -> dict[str, Any]:
        """A user's mapping, typed. It may hold only what its type reads."""
        given = checks.entries("schedule key", mapping, ["type", *_NUMBERS])
        kind = checks.choose("schedule type", given.get("type", "constant"), _KEYS_READ)
        for name, value in given.items():
            if name == "type":
                given[name] = kind
            elif name in _KEYS_READ[kind]:
                given[name] = convert(f"The schedule's {name}", value, _NUMBERS[name])
            else:
                readers = " or ".join(other for other, keys in _KEYS_READ.items() if name in keys)
                raise ValueError(
                    f"A {kind} schedule reads {', '.join(_KEYS_READ[kind])}, and not `{name}`. "
                    f"Remove `{name}`, or set `type` to {readers}."
                )
        if "value" in given and "start" in given:
            raise ValueError("A constant schedule takes `value` or `start`, not both.")
        cls._from_checked(given)
        return given

    @classmethod
    def parse(cls, mapping: object) -> Schedule:
        """None stands for full strength throughout."""
        return cls._from_checked(cls.checked_keys(mapping))

    @classmethod
    def _from_checked(cls, given: Mapping[str, Any]) -> Schedule:
        if given.get("type", "constant") == "constant":
            return cls(start=given.get("value", given.get("start", 1.0)))
        return cls(**given)

    @property
    def varies(self) -> bool:
        return self.type != "constant"

    def extremes(self) -> list[float]:
        return [self.start, self.end] if self.varies else [self.start]

    def __call__(self, t: int) -> float:
        if self.type == "constant":
            return self.start
        if self.type == "linear":
            duration = max(self.t1 - self.t0, 1e-8)
            progress = min(max((t - self.t0) / duration, 0.0), 1.0)
        elif self.type == "step":
            progress = 1.0 if t >= self.t1 else 0.0
        else:
            progress = (1 + math.sin(2 * math.pi * t / self.period)) / 2
        return self.start + (self.end - self.start) * progress


def without_unread_keys(mapping: Mapping[str, Any]) -> dict[str, Any]:
    given = checks.entries("schedule key", mapping, ["type", *_NUMBERS])
    kind = checks.choose("schedule type", given.get("type", "constant"), _KEYS_READ)
    return {name: value for name, value in given.items() if name in ("type", *_KEYS_READ[kind])}
