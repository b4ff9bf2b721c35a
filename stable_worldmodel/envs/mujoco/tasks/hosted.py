"""Tasks whose rules live in another library: one env of that library steps each row in turn."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import mujoco
import numpy as np

from stable_worldmodel.envs.base import Arrays, Outcome
from stable_worldmodel.envs.mujoco.base import ModelEnv, Picture
from stable_worldmodel.envs.mujoco.factors.space import Fields
from stable_worldmodel.envs.mujoco.factors.tuning import Tuner, physics_fields
from stable_worldmodel.envs.mujoco.parts import PartNames, find_parts
from stable_worldmodel.envs.mujoco.stepping import FAILURES, blown_up
from stable_worldmodel.variation import Factors
from stable_worldmodel.wrapper.default import flatten

Observation = np.ndarray | dict[str, np.ndarray]


class Step(NamedTuple):
    observation: Observation
    reward: float = 0.0
    terminated: bool = False
    success: bool = False


@dataclass(frozen=True)
class Kept:
    """Something that a task remembers between steps: an attribute of `owner`, or entries of one."""

    owner: object
    name: str
    entries: int | Sequence[int] | None = None

    def read(self) -> np.ndarray:
        value = np.asarray(getattr(self.owner, self.name))
        return np.array(value if self.entries is None else value[self.entries])

    def write(self, values: np.ndarray) -> None:
        like = self.read()
        values = values.reshape(like.shape).astype(like.dtype)
        if self.entries is None:
            setattr(self.owner, self.name, values[()])
        else:
            getattr(self.owner, self.name)[self.entries] = values


class Hosted(ModelEnv):
    """A state also holds what the task keeps, and the observation and outcome that the library reported.

    Attributes:
        has_own_success: whether the library says that its task was achieved.
    """

    batch_size = 32
    steps_in_python = True
    has_own_success = False

    @abstractmethod
    def begin(self, seed: int) -> Observation:
        """Start an episode in the library's env."""

    def act(self, action: np.ndarray) -> Step:
        """Step the library's env."""
        raise NotImplementedError

    @abstractmethod
    def look(self) -> Observation:
        """The observation of the library's env as it stands."""

    def host(
        self,
        spec: mujoco.MjSpec,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        *,
        frame_skip: int,
        picture: Picture,
        parts: PartNames | None = None,
        kept: Sequence[Kept] = (),
    ) -> None:
        """Call this from `__init__`, with the model and data that the library steps."""
        self.live_model = model
        self.live_data = data
        observation = self.begin(0)
        pristine = copy.copy(model)
        self.setup(spec, pristine, find_parts(pristine, parts or {}), frame_skip, picture)
        self._tuner = Tuner(model, pristine)
        self._tuned_factors: Factors = {}
        self._tuned_fields = Fields(pristine, 0)
        self._data_views = [(entries, getattr(data, name).reshape(-1)) for name, entries in self.data_layout.items()]
        self._warnings = data.warning.number
        self._kept = {item.name: item for item in kept}
        self._fresh = [(item, item.read()) for item in kept]

        self._observed = {key: np.size(value) for key, value in flatten(observation).items()}
        sizes = {name: item.read().size for name, item in self._kept.items()}
        for name, size in (sizes | self._observed | {"outcome": 3}).items():
            self.reserve(name, size)
        boxes = {key: gym.spaces.Box(-np.inf, np.inf, (size,), np.float64) for key, size in self._observed.items()}
        nested = isinstance(observation, Mapping)
        self.single_observation_space = gym.spaces.Dict(list(boxes.items())) if nested else boxes["observation"]

    def tune(self, factors: Factors, row: int) -> None:
        """Give the library's model one row's physics."""
        if self._tuned_factors is not factors:
            self._tuned_fields = physics_fields(self.variation_space, self.model, factors)
            self._tuned_factors = factors
        self._tuner.tune(self._tuned_fields, row)
        self._warnings[:] = 0
        self.live_data.xfrc_applied[:] = 0

    def apply_forces(self, row: int) -> None:
        for body, force in self.forces.items():
            self.live_data.body(body).xfrc_applied[:3] = force[row]

    def load_data(self, state: np.ndarray) -> None:
        for entries, values in self._data_views:
            values[:] = state[entries]

    def save_data(self, state: np.ndarray) -> None:
        """A simulation that MuJoCo had to reset leaves NaN."""
        for entries, values in self._data_views:
            state[entries] = values
        if self._warnings[FAILURES].any():
            state[0] = np.nan

    def _load(self, state: np.ndarray) -> None:
        self.load_data(state)
        lagging = [item for item in self._kept.values() if item.owner is self.live_data]
        for item in self._kept.values():
            if item.owner is not self.live_data:
                item.write(state[self.layout[item.name]])
        mujoco.mj_kinematics(self.live_model, self.live_data)
        # Kept fields of MjData lag behind the state by a substep, so they go in after the kinematics.
        for item in lagging:
            item.write(state[self.layout[item.name]])

    def _save(self, state: np.ndarray, step: Step) -> None:
        self.save_data(state)
        values = flatten(step.observation) | {name: item.read() for name, item in self._kept.items()}
        for name, value in values.items():
            state[self.layout[name]] = np.ravel(value)
        state[self.layout["outcome"]] = (step.reward, step.terminated, step.success)

    @staticmethod
    def marking_divergence(states: np.ndarray) -> np.ndarray:
        states[blown_up(states)] = np.nan
        return states

    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        states = self.rest(len(seeds))
        for row, seed in enumerate(seeds):
            self.tune(factors, row)
            for item, value in self._fresh:
                item.write(value)
            self._save(states[row], Step(self.begin(int(seed))))
        return self.marking_divergence(states)

    def complete(self, given: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """Positions and velocities alone are put into the episode that the seed starts."""
        if given.shape[1] == self.state_sizes[-1]:
            return given.copy()
        states = self.initial(factors, seeds)
        states[:, : given.shape[1]] = given
        return self.observed_anew(states, factors)

    def observed_anew(self, states: np.ndarray, factors: Factors) -> np.ndarray:
        """States whose positions were edited, with everything that follows from those brought up to date."""
        states = states.copy()
        states[:, self.layout["qacc_warmstart"]] = 0
        for row in np.flatnonzero(~blown_up(states)).tolist():
            self.tune(factors, row)
            mujoco.mj_resetData(self.live_model, self.live_data)
            self._load(states[row])
            mujoco.mj_forward(self.live_model, self.live_data)
            self._save(states[row], Step(self.look()))
        return states

    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        after = state.copy()
        for row in np.flatnonzero(active).tolist():
            self.tune(factors, row)
            self._load(state[row])
            self.apply_forces(row)
            self._save(after[row], self.act(action[row]))
        return self.marking_divergence(after)

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        return {key: state[:, self.layout[key]].copy() for key in self._observed}

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        reward, terminated, success = self.state[:, self.layout["outcome"]].T
        return Outcome(reward.copy(), terminated > 0, success > 0 if self.has_own_success else None)

    def staged(self, state: np.ndarray, fields: Fields) -> Fields:
        for name, item in self._kept.items():
            if item.owner is self.live_model:
                values = state[:, self.layout[name]]
                fields[name][:, item.entries] = values.reshape(len(state), *item.read().shape)
        return fields
