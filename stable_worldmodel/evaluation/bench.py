"""A World set up to run a test set's episodes, with any policy."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel.episode import Episodes
from stable_worldmodel.policy import BasePolicy, Info, ScriptedPolicy
from stable_worldmodel.variation import Factors, take
from stable_worldmodel.world import World


class ReplayPolicy(ScriptedPolicy):
    """Plays (episodes, steps, ...) actions open loop, over again if they run out."""

    def __init__(self, actions: np.ndarray) -> None:
        super().__init__()
        self._actions = actions

    def get_action(self, info: Info) -> np.ndarray:
        return self._actions[:, info["step_idx"].max() % self._actions.shape[1]]


class DoNothingPolicy(ScriptedPolicy):
    """The action nearest to zero, or the first discrete one."""

    def get_action(self, info: Info) -> np.ndarray:
        space = self.env.single_action_space
        nothing = np.clip(0, space.low, space.high) if isinstance(space, gym.spaces.Box) else getattr(space, "start", 0)
        return np.broadcast_to(nothing, (len(info["step_idx"]), *space.shape))


def run(
    world: World,
    policy: BasePolicy,
    steps: int,
    seeds: np.ndarray,
    options: Mapping[str, Any],
    pins: Factors | None = None,
    stride: int = 1,
) -> Episodes:
    world.set_policy(policy)
    world.max_episode_steps, world.num_envs = steps, len(seeds)
    world.envs.num_envs = len(seeds)
    return world.rollout(seeds, options, pins=pins, stride=stride)


def grid(episodes: Episodes, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows, (episodes, steps), of these steps, the last row standing in past an end; and which are real."""
    last = episodes.lengths[:, None] - 1
    return episodes.offsets[:, None] + np.minimum(steps, last), steps <= last


def read(episodes: Episodes, name: str, rows: np.ndarray) -> np.ndarray:
    values = episodes.columns[name][rows.ravel()]
    return values.reshape(*rows.shape, *values.shape[1:])


def batches(count: int, size: int) -> Iterator[np.ndarray]:
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def given_scene(scene: Mapping[str, np.ndarray], factors: Factors, rows: np.ndarray) -> tuple[dict[str, Any], Factors]:
    """The reset options and pins that restore stored starts, goals and factors."""
    return {name: scene[name][rows] for name in ("state", "goal_state") if name in scene}, take(factors, rows)
