"""The physics factors of the MuJoCo layer, on a single Gymnasium env that steps a model of its own."""

import copy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel.envs.mujoco.factors.physics import CURATED, PhysicsFactors
from stable_worldmodel.envs.mujoco.factors.space import ModelSpace
from stable_worldmodel.envs.mujoco.factors.tuning import Tuner, physics_fields
from stable_worldmodel.envs.mujoco.parts import find_parts, pushable
from stable_worldmodel.envs.mujoco.stepping import FAILURES, diverged
from stable_worldmodel.variation import OPTIONS, Factors


class MujocoFactors(gym.Wrapper):
    """Gives an env with `model` and `data` a `variation_space`, and takes variation options at reset."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        model = env.unwrapped.get_wrapper_attr("model")
        self._data = env.unwrapped.get_wrapper_attr("data")
        self._pristine = copy.copy(model)
        self._tuner = Tuner(model, self._pristine)
        self.bodies = pushable(model)
        physics = PhysicsFactors(self._pristine, find_parts(self._pristine, {}))
        self.variation_space = ModelSpace(physics.leaves, physics.parameters, curated=CURATED)
        self._factors = self.variation_space.defaults(1)
        self._seed: int | None = None

    def set_factors(self, changes: Factors) -> None:
        self._factors = self._factors | changes
        self.variation_space.show(changes)
        self._tuner.tune(physics_fields(self.variation_space, self._pristine, self._factors), row=0)

    def push(self, body: str, force: np.ndarray) -> None:
        self._data.body(checks.choose("body", body, self.bodies)).xfrc_applied[:3] = np.ravel(force)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        spaces.reset_variation_space(self.variation_space, seed, options)
        self.set_factors(self.variation_space.current())
        self._seed = seed
        self._data.xfrc_applied[:] = 0
        self._data.warning.number[:] = 0
        own = {name: value for name, value in (options or {}).items() if name.casefold() not in OPTIONS}
        return self.env.reset(seed=seed, options=own or None)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        result = self.env.step(action)
        if self._data.warning.number[FAILURES].any() or not np.isfinite(self._data.qvel).all():
            raise diverged(self.variation_space, self._factors, row=0, seed=self._seed)
        return result
