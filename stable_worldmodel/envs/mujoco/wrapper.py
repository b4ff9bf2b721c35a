"""The physics factors of the MuJoCo layer, on a single Gymnasium env that steps a model of its own."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel.envs.mujoco.dynamics import Tuner, physics_factors, physics_fields
from stable_worldmodel.envs.mujoco.env import FAILURES, MujocoEnv, diverged
from stable_worldmodel.envs.mujoco.parts import find_parts, pushable
from stable_worldmodel.envs.mujoco.space import ModelSpace
from stable_worldmodel.variation import OPTIONS, Factors


class MujocoFactors(gym.Wrapper):
    """Gives an env with `model` and `data` a `variation_space`, and takes variation options at reset."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        inner: Any = env.unwrapped
        self._data, self._pristine = inner.data, copy.copy(inner.model)
        self._tuner, self.bodies = Tuner(inner.model, self._pristine), pushable(self._pristine)
        leaves, parameters = physics_factors(self._pristine, find_parts(self._pristine, {}).body_groups())
        curated = [key for key in MujocoEnv.curated if key in leaves]
        self.variation_space = ModelSpace(leaves, parameters, curated=curated)
        self._factors = self.variation_space.defaults(1)
        self._seed: int | None = None

    def set_factors(self, changes: Factors) -> None:
        self._factors = self._factors | changes
        self.variation_space.show(changes)
        self._tuner.tune(physics_fields(self.variation_space, self._pristine, self._factors), 0)

    def push(self, body: str, force: np.ndarray) -> None:
        self._data.body(checks.choose("body", body, self.bodies)).xfrc_applied[:3] = np.ravel(force)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        spaces.reset_variation_space(self.variation_space, seed, options)
        self.set_factors(self.variation_space.current())
        self._seed, self._data.xfrc_applied[:], self._data.warning.number[:] = seed, 0, 0
        own = {name: value for name, value in (options or {}).items() if name.casefold() not in OPTIONS}
        return self.env.reset(seed=seed, options=own or None)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if self._data.warning.number[FAILURES].any() or not np.isfinite(self._data.qvel).all():
            raise diverged(self.variation_space, self._factors, 0, self._seed)
        return result
