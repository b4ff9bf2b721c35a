"""An env's actions as the vectors that models and solvers work on."""

from dataclasses import dataclass
from typing import Self

import gymnasium as gym
import numpy as np

from stable_worldmodel.models import Spec


@dataclass(frozen=True)
class ActionVectors:
    """Continuous actions are flattened. Discrete ones are one-hot, and several of them lie end to end.

    Attributes:
        low: the least of each number.
        high: the most of each number; for discrete actions, 1 for each choice that exists.
        groups: how many discrete choices an action holds.
    """

    space: gym.Space
    low: np.ndarray
    high: np.ndarray
    discrete: bool
    groups: int = 1

    @classmethod
    def of(cls, space: gym.Space) -> Self:
        if isinstance(space, gym.spaces.Box):
            return cls(space, space.low.ravel(), space.high.ravel(), discrete=False)
        if isinstance(space, gym.spaces.MultiBinary):
            first = np.zeros(space.shape, int)
            count = np.full(space.shape, 2)
        elif isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            first = np.asarray(space.start)
            count = np.asarray(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
        else:
            raise ValueError(f"Models cannot plan actions of {space}.")
        first = first.reshape(-1, 1)
        stop = first + count.reshape(-1, 1)
        choices = np.arange(stop.max())
        exists = ((first <= choices) & (choices < stop)).ravel()
        return cls(space, np.zeros(len(exists)), exists.astype(float), discrete=True, groups=len(first))

    def fit(self, spec: Spec) -> bool:
        return (len(self.low), self.discrete, self.groups) == (spec.action_size, spec.discrete, spec.action_groups)

    def to_env(self, vectors: np.ndarray) -> np.ndarray:
        """(..., action size) -> (..., *the space's shape), within the space."""
        leading = vectors.shape[:-1]
        if self.discrete:
            scores = np.where(self.high > 0, vectors, -np.inf)
            actions = scores.reshape(*leading, self.groups, -1).argmax(-1)
        else:
            actions = vectors.clip(self.low, self.high)
        return np.ascontiguousarray(actions, self.space.dtype).reshape(*leading, *self.space.shape or ())
