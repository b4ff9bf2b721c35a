"""Actuators that push back or point the wrong way."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, within


@dataclass(frozen=True)
class Oppose(Shift):
    """Takes `eps` off the action's length."""

    mode = "oppose"
    targets = ("action",)

    eps: float = within(0.2, low=0, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        def oppose(value: np.ndarray, strength: float) -> np.ndarray:
            length = np.sqrt((value**2).sum(axis=tuple(range(1, value.ndim)), keepdims=True))
            return value - strength * self.eps * value / np.where(length > 1e-8, length, np.inf)

        return oppose


@dataclass(frozen=True)
class Rotate(Shift):
    """Turns a 2-D action by `degrees`, from its first axis towards its second."""

    mode = "rotate"
    targets = ("action",)

    degrees: float = within(60.0, neutral=0.0)

    def check(self, space: Any) -> None:
        if space.shape != (2,):
            raise ValueError(f"The rotate shift needs 2-D actions; these have shape {space.shape}.")

    def start(self, space: Any, rng: Streams) -> Perturbation:
        def rotate(value: np.ndarray, strength: float) -> np.ndarray:
            angle = math.radians(strength * self.degrees)
            return value * math.cos(angle) + value[:, ::-1] * (-math.sin(angle), math.sin(angle))

        return rotate
