"""Any Gymnasium env as a batch: one copy per episode, each behind a MegaWrapper."""

from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel.envs import make_single, with_mujoco_factors
from stable_worldmodel.envs.base import Arrays, BatchEnv, Options, Outcome
from stable_worldmodel.episode import LABEL, factors_of
from stable_worldmodel.variation import Factors, take, with_pins
from stable_worldmodel.wrapper.default import MegaWrapper, bodies_of, change_factors, flatten, frame_of

_SUCCESS = ("success", "is_success")
_PROBE_STEPS = 300


class GymnasiumBatch(BatchEnv):
    """The env's own reset options go under `options['env_options']`."""

    option_names = ("env_options",)
    batch_size = 8

    def __init__(self, env_id: str, **arguments: Any) -> None:
        self._env_id, self._arguments = env_id, {"max_episode_steps": -1, **arguments}
        self.envs = [self._make()]
        if "render_mode" not in arguments and "rgb_array" in self.envs[0].metadata.get("render_modes", ()):
            self._arguments["render_mode"] = "rgb_array"
            self.envs.pop().close()
            self.envs.append(self._make())
        first = self.envs[0]
        self.single_action_space, self.single_observation_space = first.action_space, first.observation_space
        if first.action_space.shape is None:
            raise ValueError(f"{env_id} has actions in {first.action_space}; a World takes arrays and integers.")
        self.variation_space = first.get_wrapper_attr("variation_space")
        self.bodies = bodies_of(first)
        self._observed = flatten(first.observation_space)

        # An env may report success only once it has stepped, and an info's keys must not change.
        first.action_space.seed(0)
        at_reset, stepped = first.reset(seed=0)[1], first.step(first.action_space.sample())[-1]
        self.has_success = any(name in stepped for name in _SUCCESS)
        taken = {
            *self._observed,
            *_SUCCESS,
            "action",
            "reward",
            "terminated",
            "truncated",
            "step_idx",
            "seed",
        }
        self._extras = [
            key
            for key, value in at_reset.items()
            if key in stepped and key not in taken and not key.startswith((LABEL, "_"))
            if isinstance(value, np.ndarray | np.generic | int | float) and np.asarray(value).dtype.kind in "fiub"
            if np.shape(value) == np.shape(stepped[key])
        ]
        self._dtypes = {
            # A Python 0 is often followed by a fraction.
            key: float
            if type(stepped[key]) is int
            else np.result_type(np.asarray(at_reset[key]), np.asarray(stepped[key]))
            for key in self._extras
        }

    def survey(self, max_steps: int) -> None:
        """Some envs mention success only on their last step, so one episode is tried."""
        first = self.envs[0]
        first.reset(seed=0)
        for _ in range(0 if self.has_success else min(max_steps, _PROBE_STEPS)):
            *_, terminated, truncated, info = first.step(first.action_space.sample())
            self.has_success = any(name in info for name in _SUCCESS)
            if self.has_success or terminated or truncated:
                break

    def _make(self) -> gym.Env:
        return MegaWrapper(with_mujoco_factors(make_single(self._env_id, **self._arguments)))

    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        self.envs += [self._make() for _ in range(len(seeds) - len(self.envs))]
        groups = [(rows, given, self.split_options(given)[1]) for rows, given in self.groups(len(seeds), options)]
        self._infos = []
        for rows, given, own in groups:
            shared = {name: value for name, value in (given or {}).items() if name.casefold() != "env_options"}
            for i in range(len(seeds))[rows]:
                merged = with_pins({**(own.get("env_options") or {}), **shared}, take(pins or {}, i))
                self._infos.append(self.envs[i].reset(seed=int(seeds[i]), options=merged or None)[1])
        self.factors = factors_of({key: self._stack(key) for key in self._infos[0] if key.startswith(LABEL)})

    def _stack(self, key: str, dtype: Any = None) -> np.ndarray:
        return np.array([info[key] for info in self._infos], dtype)

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        for i in np.flatnonzero(active):
            self._infos[i] = self.envs[i].step(actions[i].copy())[-1]
        success = [any(info.get(name, False) for name in _SUCCESS) for info in self._infos]
        if any(success) and not self.has_success:
            raise ValueError(f"{self._env_id} reports success only at times; put `success` into every step's info.")
        flags = np.array(success) if self.has_success else None
        return Outcome(self._stack("reward"), self._stack("terminated"), flags, self._stack("truncated"))

    def set_factors(self, changes: Factors) -> None:
        super().set_factors(changes)
        for row, env in enumerate(self.envs[: len(self._infos)]):
            change_factors(env, take(changes, [row]))

    def push(self, body: str, force: np.ndarray) -> None:
        for env, each in zip(self.envs, force, strict=False):
            env.get_wrapper_attr("push")(body, each[None])

    def observation(self) -> Arrays:
        return {key: self._stack(key, space.dtype) for key, space in self._observed.items() if space.shape is not None}

    def info(self) -> Arrays:
        return {key: self._stack(key, dtype) for key, dtype in self._dtypes.items()}

    def frames(self, shape: tuple[int, int]) -> np.ndarray:
        return np.array([frame_of(env, shape) for env in self.envs[: len(self._infos)]])

    def close(self) -> None:
        for env in self.envs:
            env.close()
