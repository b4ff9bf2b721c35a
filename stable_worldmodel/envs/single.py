"""A batch env of size one, as a Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import settings
from stable_worldmodel._internal.streams import SeedCounter
from stable_worldmodel.envs.making import make_batch
from stable_worldmodel.envs.registry import is_scene_file, make_gymnasium
from stable_worldmodel.variation import Factors, take
from stable_worldmodel.wrapper.default import as_actions, labels, nest


class SingleEnv(gym.Env):
    """What `gym.make` returns for the `swm/` ids. `resolution` sizes `render()`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, env_id: str, render_mode: str | None = None, resolution: int = 224, **arguments: Any) -> None:
        self.batch = make_batch(env_id, **arguments)
        self.action_space = self.batch.single_action_space
        self.observation_space = self.batch.single_observation_space
        self.variation_space = self.batch.variation_space
        self.bodies = self.batch.bodies
        self.metadata = {**self.metadata, "render_fps": self.batch.fps}
        self.render_mode = render_mode
        self._shape = settings.image_shape(resolution)
        self._seeds = SeedCounter()
        self._labelled: Factors | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.batch.reset(self._seeds.take(1, seed), options)
        return self._report(np.zeros(1, bool) if self.batch.reports_success else None)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        outcome = self.batch.step(as_actions(action, self.action_space, 1), np.ones(1, bool))
        if outcome.diverged is not None:
            raise self.batch.divergence(0)
        observation, info = self._report(outcome.success)
        truncated = outcome.truncated is not None and bool(outcome.truncated[0])
        return observation, float(outcome.reward[0]), bool(outcome.terminated[0]), truncated, info

    def _report(self, success: np.ndarray | None) -> tuple[Any, dict]:
        observation = {key: values[0].copy() for key, values in self.batch.observation().items()}
        info = {key: values[0].copy() for key, values in self.batch.info().items()} | self._labels()
        if success is not None:
            info["success"] = bool(success[0])
        return nest(observation, self.observation_space), info

    def _labels(self) -> dict[str, Any]:
        """Only the arrays among them are copied at each step, since nobody can write to a number."""
        if self.batch.factors is not self._labelled:
            self._labelled = self.batch.factors
            self._own_labels = labels(take(self.batch.factors, 0))
            self._arrays = {key: value for key, value in self._own_labels.items() if value.ndim}
        return self._own_labels | {key: value.copy() for key, value in self._arrays.items()}

    def set_factors(self, changes: Factors) -> None:
        self.batch.set_factors(changes)

    def push(self, body: str, force: np.ndarray) -> None:
        self.batch.push(body, force)

    def render_at(self, shape: tuple[int, int]) -> np.ndarray:
        return self.batch.frames(shape)[0]

    def render(self) -> Any:
        return self.render_at(self._shape)

    def close(self) -> None:
        self.batch.close()


def make_single(env_id: str, /, **arguments: Any) -> gym.Env:
    """`gym.make`, which also takes the path of a scene file."""
    if is_scene_file(env_id):
        return SingleEnv(env_id, **arguments)
    return make_gymnasium(env_id, **arguments)
