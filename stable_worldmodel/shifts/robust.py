"""Shifts on a single Gymnasium env."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel import envs, spaces
from stable_worldmodel._internal.streams import SeedCounter
from stable_worldmodel.envs.gymnasium_factors import reset_with_seed, with_factors
from stable_worldmodel.shifts.pipeline import Pipeline
from stable_worldmodel.shifts.spec import as_specs
from stable_worldmodel.variation import Factors, with_pins
from stable_worldmodel.wrapper.default import bodies_of, change_factors, flatten, labels, nest


class _SingleHost:
    """A Gymnasium env with factors, seen as a batch of one."""

    def __init__(self, env: gym.Env) -> None:
        self._env = env
        self.bodies = bodies_of(env)
        self.variation_space: spaces.Dict = env.get_wrapper_attr("variation_space")

    @property
    def factors(self) -> Factors:
        return self.variation_space.current()

    def set_factors(self, changes: Factors) -> None:
        change_factors(self._env, changes)

    def push(self, body: str, force: np.ndarray) -> None:
        self._env.get_wrapper_attr("push")(body, force)


class RobustEnv(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An env under shifts. Its info gains `clean_observation` and, after a step, `executed_action`."""

    def __init__(self, env: gym.Env, shifts: Any, seed: int | None = None) -> None:
        specs = as_specs(shifts)
        gym.utils.RecordConstructorArgs.__init__(self, shifts=specs, seed=seed, _disable_deepcopy=True)
        changes_dynamics = any(spec.target == "dynamics" for spec in specs)
        super().__init__(with_factors(env) if changes_dynamics else env)
        self._host = _SingleHost(self.env) if changes_dynamics else None
        self._nested = env.observation_space.shape is None
        # RobustRLlib refuses these at the first reset, and programs written for it expect the error there.
        self._unsupported = [spec.mode for spec in specs if self._nested and spec.shift_class.needs_actor]
        observed = flatten(env.observation_space)
        working = [] if self._unsupported else specs
        self.pipeline = Pipeline(working, observed, env.action_space, self._host, single_env=True)
        self.observation_space = nest(self.pipeline.widen(observed), env.observation_space)
        self._seeds = SeedCounter(seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if self._unsupported:
            raise NotImplementedError(
                f"The {self._unsupported[0]} shift needs an array observation; a World takes `keys`."
            )
        seeds = self._seeds.take(1, seed)

        def reset_env(pins: Factors) -> tuple[Any, dict]:
            if self._host is None:
                return reset_with_seed(self.env, seed, options)
            episode_seed = int(seeds[0])  # a second reset must start the same episode
            pinned = with_pins(options, _only_row(pins)) if pins else options
            spaces.reset_variation_space(self._host.variation_space, episode_seed, pinned)
            return reset_with_seed(self.env, episode_seed, pinned)

        observation, info = self.pipeline.reset(seeds, reset_env)
        return self._show(observation), {**info, **self._labels(), "clean_observation": observation}

    def _labels(self) -> dict[str, Any]:
        return labels(_only_row(self._host.factors)) if self._host else {}

    def step(self, action: Any) -> Any:
        executed = self._act(action)
        observation, reward, terminated, truncated, info = self.env.step(executed)
        if self.pipeline.changes_rewards:
            done = np.array([terminated or truncated])
            reward = float(self.pipeline.reward(np.array([reward], float), done)[0])
        info = {**info, **self._labels(), "clean_observation": observation, "executed_action": executed}
        return self._show(observation), reward, terminated, truncated, info

    def _act(self, action: Any) -> Any:
        if self.pipeline.changes_actions:
            return self.pipeline.act(np.asarray(action, self.action_space.dtype)[None])[0]
        return self.pipeline.act(action)  # which comes back untouched, whatever its type

    def _show(self, observation: Any) -> Any:
        if not self._nested:
            return self.pipeline.observe({"observation": np.asarray(observation)[None]})["observation"][0]
        flat = flatten(observation)
        shown = self.pipeline.observe({key: np.asarray(flat[key])[None] for key in self.pipeline.keys})
        return nest(flat | _only_row(shown), observation)


def _only_row(batch: dict[str, np.ndarray]) -> dict[str, Any]:
    return {key: values[0] for key, values in batch.items()}


def build_pipeline(env: gym.Env, shifts: Any, seed: int | None = None) -> RobustEnv:
    """Put an existing env under shifts. `seed` seeds them until a reset is given a seed."""
    return RobustEnv(env, shifts, seed)


def make_robust(env_id: str, shifts: Any = None, seed: int | None = None, **make_kwargs: Any) -> RobustEnv:
    """`gym.make(env_id, **make_kwargs)` under shifts."""
    specs = as_specs(shifts)
    return RobustEnv(envs.make_single(envs.resolve_typed(env_id), **make_kwargs), specs, seed)


def bind_actor(env: Any, actor: Callable[[Any], Any]) -> int:
    """Give the adversarial shifts of an env or a World their actor; returns how many there are."""
    count = 0
    while env is not None:
        pipeline = vars(env).get("pipeline")
        if isinstance(pipeline, Pipeline):
            count += pipeline.bind_actor(actor)
        env = vars(env).get("env")
    return count
