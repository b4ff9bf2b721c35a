"""An env's actions as the vectors that models and solvers work on."""

from dataclasses import dataclass
from typing import Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel.models import Spec

_MAX_CHOICES = 65_536


@dataclass(frozen=True)
class ActionVectors:
    """Continuous actions are flattened. Discrete ones are one-hot, and several of them lie end to end.

    Attributes:
        low: the least of each number.
        high: the most of each number; for discrete actions, 1 for each choice that exists.
        groups: how many discrete choices an action holds.
        lowest_choice: the action that a one-hot's first place stands for.
    """

    space: gym.Space
    low: np.ndarray
    high: np.ndarray
    discrete: bool
    groups: int = 1
    lowest_choice: int = 0

    @classmethod
    def of(cls, space: gym.Space) -> Self:
        if isinstance(space, gym.spaces.Box) and np.dtype(space.dtype).kind == "f":
            return cls(space, space.low.ravel(), space.high.ravel(), discrete=False)
        first, last = (np.reshape(ends, (-1, 1)).astype(np.int64) for ends in _choice_ranges(space))
        lowest = min(int(first.min()), 0)
        if int(last.max()) - lowest >= _MAX_CHOICES:
            raise ValueError(f"Models plan among at most {_MAX_CHOICES:,} choices, fewer than {space} has.")
        choices = np.arange(lowest, last.max() + 1)
        exists = ((first <= choices) & (choices <= last)).ravel().astype(float)
        return cls(space, np.zeros_like(exists), exists, discrete=True, groups=len(first), lowest_choice=lowest)

    def fit(self, spec: Spec) -> bool:
        own = (len(self.low), self.discrete, self.groups, self.lowest_choice)
        return own == (spec.action_size, spec.discrete, spec.action_groups, spec.lowest_choice)

    def to_env(self, vectors: np.ndarray) -> np.ndarray:
        """(..., action size) -> (..., *the space's shape), within the space."""
        leading = vectors.shape[:-1]
        if self.discrete:
            scores = np.where(self.high > 0, vectors, -np.inf)
            actions = self.lowest_choice + scores.reshape(*leading, self.groups, -1).argmax(-1)
        else:
            actions = vectors.clip(self.low, self.high)
        return np.ascontiguousarray(actions, self.space.dtype).reshape(*leading, *self.space.shape or ())


def _choice_ranges(space: gym.Space) -> tuple[ArrayLike, ArrayLike]:
    """The first and the last value of each of an action's discrete choices."""
    if isinstance(space, gym.spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, gym.spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    if isinstance(space, gym.spaces.Box):
        return space.low, space.high
    raise ValueError(f"Models cannot plan actions of {space}.")
