"""Shifts on a single Gymnasium env."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel import envs, spaces
from stable_worldmodel._internal.streams import SeedCounter
from stable_worldmodel.shifts.base import as_specs
from stable_worldmodel.shifts.pipeline import Pipeline
from stable_worldmodel.variation import Factors, with_pins
from stable_worldmodel.wrapper.default import bodies_of, change_factors, flatten, labels, nest


class _SingleHost:
    """A Gymnasium env with factors, seen as a batch of one."""

    def __init__(self, env: gym.Env) -> None:
        self._env, self.bodies = env, bodies_of(env)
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
        dynamics = any(spec.target == "dynamics" for spec in specs)
        super().__init__(envs.with_factors(env) if dynamics else env)
        host: Any = _SingleHost(self.env) if dynamics else None
        self._host = host
        self._nested = env.observation_space.shape is None
        self._unsupported = self._nested and any(spec.mode == "adversarial" for spec in specs)
        observed = flatten(env.observation_space)
        self.pipeline = Pipeline([] if self._unsupported else specs, observed, env.action_space, host, carry=True)
        self.observation_space = nest(self.pipeline.widen(observed), env.observation_space)
        self._seeds = SeedCounter(seed)
        self._acts, self._rewards = (bool(self.pipeline.stages[name]) for name in ("action", "reward"))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if self._unsupported:
            raise NotImplementedError("The adversarial shift needs an array observation; a World takes `keys`.")
        seeds = self._seeds.take(1, seed)
        observation, info = self._reset(int(seeds[0]) if self._host else seed, options)
        if pins := self.pipeline.start(seeds):
            pinned = with_pins(options, {key: values[0] for key, values in pins.items()})
            observation, info = self._reset(int(seeds[0]), pinned)
        return self._show(observation), {**info, **self._labels(), "clean_observation": observation}

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, dict]:
        if self._host:
            spaces.reset_variation_space(self._host.variation_space, seed, options)
        return self.env.reset(seed=seed, options=options)

    def _labels(self) -> dict[str, Any]:
        return labels({key: values[0] for key, values in self._host.factors.items()}) if self._host else {}

    def step(self, action: Any) -> Any:
        if self._acts or self._host:
            executed = self.pipeline.act(np.asarray(action, self.action_space.dtype if self._acts else None)[None])[0]
        else:
            executed = action
            self.pipeline.t += 1
        observation, reward, terminated, truncated, info = self.env.step(executed)
        if self._rewards:
            reward = float(self.pipeline.reward(np.array([reward], float), np.array([terminated or truncated]))[0])
        info = {**info, **self._labels(), "clean_observation": observation, "executed_action": executed}
        return self._show(observation), reward, terminated, truncated, info

    def _show(self, observation: Any) -> Any:
        if not self._nested:
            return self.pipeline.observe({"observation": np.asarray(observation)[None]})["observation"][0]
        flat = flatten(observation)
        shown = self.pipeline.observe({key: np.asarray(flat[key])[None] for key in self.pipeline.keys})
        return nest(flat | {key: values[0] for key, values in shown.items()}, observation)


def build_pipeline(env: gym.Env, shifts: Any, seed: int | None = None) -> RobustEnv:
    """Put an existing env under shifts. `seed` seeds them until a reset is given a seed."""
    return RobustEnv(env, shifts, seed)


def make_robust(env_id: str, shifts: Any = None, seed: int | None = None, **make_kwargs: Any) -> RobustEnv:
    """`gym.make(env_id, **make_kwargs)` under shifts."""
    specs = as_specs(shifts)
    return RobustEnv(envs.make_single(env_id, **make_kwargs), specs, seed)


def bind_actor(env: Any, actor: Callable[[Any], Any]) -> int:
    """Give the adversarial shifts of an env or a World their actor; returns how many there are."""
    count = 0
    while env is not None:
        if isinstance(pipeline := vars(env).get("pipeline"), Pipeline):
            count += pipeline.bind_actor(actor)
        env = vars(env).get("env")
    return count
