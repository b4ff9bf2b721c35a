"""Tasks whose rules live in another library: one env of that library steps each row in turn."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import mujoco
import numpy as np

from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.mujoco.dynamics import Tuner, physics_fields
from stable_worldmodel.envs.mujoco.env import FAILURES, MujocoEnv, diverged
from stable_worldmodel.envs.mujoco.space import Fields
from stable_worldmodel.variation import Factors
from stable_worldmodel.wrapper.default import flatten

Step = tuple[Any, float, bool, bool]
"""Observation, reward, whether the episode ended, and whether the task was achieved."""


class Kept(NamedTuple):
    """Something that a task remembers between steps: an attribute of `owner`, or entries of one."""

    owner: Any
    name: str
    entries: Any = None

    def read(self) -> np.ndarray:
        value = np.array(getattr(self.owner, self.name))
        return value if self.entries is None else value[self.entries]

    def write(self, values: np.ndarray) -> None:
        like = self.read()
        values = values.reshape(like.shape).astype(like.dtype)
        if self.entries is None:
            setattr(self.owner, self.name, values[()])
        else:
            getattr(self.owner, self.name)[self.entries] = values


class Hosted(MujocoEnv):
    """A state also holds what the task keeps, and the observation and outcome that the library reported."""

    batch_size = 32

    @abstractmethod
    def begin(self, seed: int) -> Any:
        """Start an episode in the library's env; returns its observation."""

    @abstractmethod
    def act(self, action: np.ndarray) -> Step:
        """Step the library's env."""

    @abstractmethod
    def look(self) -> Any:
        """The observation of the library's env as it stands."""

    def host(
        self,
        spec: mujoco.MjSpec,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        frame_skip: int,
        camera: Any,
        renderer: str,
        parts: Mapping[str, Any],
        kept: Sequence[Kept] = (),
    ) -> None:
        """Call this from `__init__`, with the model and data that the library steps."""
        self._data, self._live = data, model
        observation = self.begin(0)
        self.setup(spec, copy.copy(self._live), frame_skip, camera, renderer, parts)
        self._tuner, self._tuned = (
            Tuner(self._live, self.model),
            (dict[str, np.ndarray](), Fields(self.model, 0)),
        )
        self._kept = {item.name: item for item in kept}
        self._fresh = [(item, item.read()) for item in kept]
        self._observed = {key: np.size(value) for key, value in flatten(observation).items()}
        sizes = {name: item.read().size for name, item in self._kept.items()}
        for name, size in (sizes | self._observed | {"outcome": 3}).items():
            self.reserve(name, size)
        boxes = {key: gym.spaces.Box(-np.inf, np.inf, (size,), np.float64) for key, size in self._observed.items()}
        nested = isinstance(observation, Mapping)
        self.single_observation_space = gym.spaces.Dict(list(boxes.items())) if nested else boxes["observation"]

    def _prepare(self, factors: Factors, row: int) -> None:
        if self._tuned[0] is not factors:
            self._tuned = factors, physics_fields(self.variation_space, self.model, factors)
        self._tuner.tune(self._tuned[1], row)
        self._data.warning.number[:] = 0
        self._data.xfrc_applied[:] = 0

    def _load(self, state: np.ndarray) -> None:
        for name in self._in_data:
            Kept(self._data, name).write(state[self.layout[name]])
        # Kept fields of MjData lag behind the state by a substep, so they go in after the kinematics.
        for lagging in (False, True):
            for name, item in self._kept.items():
                if (item.owner is self._data) == lagging:
                    item.write(state[self.layout[name]])
            if not lagging:
                mujoco.mj_kinematics(self._live, self._data)

    def _save(self, state: np.ndarray, observation: Any, *outcome: float) -> bool:
        """Fill one state; returns whether the simulation is still stable."""
        values = {name: getattr(self._data, name) for name in self._in_data} | flatten(observation)
        values |= {name: item.read() for name, item in self._kept.items()} | {"outcome": outcome or 0}
        for name, value in values.items():
            state[self.layout[name]] = np.ravel(value)
        return not self._data.warning.number[FAILURES].any() and bool((np.abs(state) < mujoco.mjMAXVAL).all())

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        states = self.rest(len(seeds))
        for row, seed in enumerate(seeds):
            self._prepare(factors, row)
            for item, value in self._fresh:
                item.write(value)
            if not self._save(states[row], self.begin(int(seed))):
                raise diverged(self.variation_space, factors, row, seed)
        return states

    def complete(self, given: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """Positions and velocities alone are put into the episode that the seed starts."""
        if given.shape[1] == self.state_sizes[-1]:
            return given.copy()
        states = self.initial(factors, seeds)
        states[:, : given.shape[1]], states[:, self.layout["qacc_warmstart"]] = given, 0
        for row, state in enumerate(states):
            self._prepare(factors, row)
            mujoco.mj_resetData(self._live, self._data)
            self._load(state)
            mujoco.mj_forward(self._live, self._data)
            self._save(state, self.look())
        return states

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        after = state.copy()
        for row in np.flatnonzero(active).tolist():
            self._prepare(factors, row)
            self._load(state[row])
            for body, force in self.forces.items():
                self._data.body(body).xfrc_applied[:3] = force[row]
            if not self._save(after[row], *self.act(action[row])):
                raise self.divergence(factors, row)
        return after

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {key: state[:, self.layout[key]].copy() for key in self._observed}

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        reward, terminated, success = self.state[:, self.layout["outcome"]].T
        return Outcome(reward.copy(), terminated > 0, success > 0 if self.has_success else None)

    def staged(self, state: np.ndarray, fields: Fields) -> Fields:
        for name, item in self._kept.items():
            if item.owner is self._live:
                values = state[:, self.layout[name]]
                fields[item.name][:, item.entries] = values.reshape(len(state), *item.read().shape)
        return fields
