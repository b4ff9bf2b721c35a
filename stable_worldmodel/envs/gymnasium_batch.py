"""Any Gymnasium env as a batch: one copy per episode."""

import copy
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.batch import BatchEnv, Diverged, Options, Outcome
from stable_worldmodel.envs.global_random import EpisodeGenerators, GlobalGenerators, torch_state
from stable_worldmodel.envs.gymnasium_entries import SUCCESS_KEYS, ObservedEntry, flat_info, info_entries, leaf_values
from stable_worldmodel.envs.gymnasium_factors import reset_with_seed, with_derived_factors
from stable_worldmodel.envs.registry import make_gymnasium, origin_of
from stable_worldmodel.envs.views import MAIN_VIEW, View
from stable_worldmodel.episode import Arrays
from stable_worldmodel.variation import Factors, take, with_pins
from stable_worldmodel.wrapper.default import bodies_of, change_factors, flatten, frame_of

_TRIAL_STEPS = 300
_TORCH_TRIAL_STEPS = 20


class _Copy:
    """One copy of the env, and what it reported last. Use it only while the global generators are borrowed."""

    def __init__(self, env_id: str, arguments: Mapping[str, Any], shared: GlobalGenerators) -> None:
        self.generators = EpisodeGenerators(shared)
        self.generators.before_reset(0)  # all copies are built alike
        self.env = with_derived_factors(make_gymnasium(env_id, **arguments))
        declares_factors = self.env.has_wrapper_attr("variation_space")
        self.variation_space = self.env.get_wrapper_attr("variation_space") if declares_factors else spaces.Dict()
        self._space = self.env.observation_space
        self._keys = list(flatten(self._space))
        self.observation: dict[str, Any] = {}
        self.info: dict[str, Any] = {}

    def reset(self, seed: int, options: dict[str, Any] | None, to_pin: Sequence[str] = ()) -> None:
        """`to_pin` are drawn here and handed on as pins, for an env that reads the options but knows no ranges."""
        self.generators.before_reset(seed)
        if self.variation_space.leaves:
            spaces.reset_variation_space(self.variation_space, seed, options)
        if to_pin:
            options = with_pins(options, {key: self.variation_space.leaves[key].value for key in to_pin})
        observation, info = reset_with_seed(self.env, seed, options)
        self._keep(observation, info)

    def step(self, action: np.ndarray) -> tuple[float, bool, bool]:
        """Returns the reward, and whether the episode has terminated and is truncated."""
        self.generators.before_step()
        observation, reward, terminated, truncated, info = self.env.step(action.copy())
        self._keep(observation, info)
        return reward.item() if hasattr(reward, "item") else float(reward), bool(terminated), bool(truncated)

    def _keep(self, observation: Any, info: Mapping[str, Any]) -> None:
        self.observation = dict(zip(self._keys, leaf_values(observation, self._space), strict=True))
        self.info = flat_info(info)

    @property
    def succeeded(self) -> bool:
        return any(self.info.get(key, False) for key in SUCCESS_KEYS)


def _holds_nan(values: np.ndarray) -> np.ndarray:
    return np.isnan(values).reshape(len(values), -1).any(1)


class GymnasiumBatch(BatchEnv):
    """The env's own reset options go under `options['env_options']`."""

    option_names = ("env_options",)
    batch_size = 8
    steps_in_python = True

    def __init__(self, env_id: str, arguments: Mapping[str, Any]) -> None:
        self._env_id = env_id
        self._arguments = {"max_episode_steps": -1, **arguments}
        is_gymnasiums_own = origin_of(env_id) is None and not gym.spec(env_id).additional_wrappers
        self._generators = GlobalGenerators(used=not is_gymnasiums_own)
        self._copies: list[_Copy] = []
        self._warned_of: set[str] = set()
        self._add_copies(1)
        if "render_mode" not in arguments and "rgb_array" in self.envs[0].metadata.get("render_modes", ()):
            self._arguments["render_mode"] = "rgb_array"
            self._copies.pop().env.close()
            self._add_copies(1)

        first = self.envs[0]
        if first.action_space.shape is None:
            raise ValueError(f"{env_id} has actions in {first.action_space}; a World takes arrays and integers.")
        self.single_action_space = first.action_space
        self.variation_space = self._copies[0].variation_space
        self.bodies = bodies_of(first)
        self.fps = first.metadata.get("render_fps") or self.fps
        self.single_observation_space = first.observation_space
        self._prepared = False

    @property
    def envs(self) -> list[gym.Env]:
        return [each.env for each in self._copies]

    def _add_copies(self, count: int) -> None:
        """Gymnasium checks only the first copy. Its checker would not survive the refusal of a large first seed."""
        with self._generators.borrowed():
            for _ in range(count):
                arguments = self._arguments | ({"disable_env_checker": True} if self._copies else {})
                self._copies.append(_Copy(self._env_id, arguments, self._generators))

    def _name_observations(self, channels_last: bool, taken: Collection[str]) -> None:
        """The first copy has just been reset."""
        own_space = self.envs[0].observation_space
        leaves = flatten(own_space)
        self._observed = [ObservedEntry.of(key, space, taken) for key, space in leaves.items()]
        if channels_last:
            at_reset = self._copies[0].observation
            self._observed = [entry.channels_last(at_reset[entry.key]) for entry in self._observed]
        columns = {name: space for entry in self._observed for name, space in entry.spaces().items()}
        self.single_observation_space = own_space if columns == leaves else gym.spaces.Dict(list(columns.items()))

    def prepare(self, max_steps: int, channels_last: bool, draws: bool) -> None:
        """Try one episode: an env may mention success or other entries only after some steps, or at its end."""
        taken = ["pixels"] if draws and channels_last else []  # files of release 0.2.0 have the frame in its place
        generators = self._generators
        generators.with_torch = generators.used and torch_state() is not None
        with generators.borrowed():
            first_observation, infos = self._trial_episode(min(max_steps, _TRIAL_STEPS))
            repeated_observation, _ = self._trial_episode(steps=0)
            self._name_observations(channels_last, taken)
            if generators.with_torch:
                generators.with_torch = False
                torch_before = torch_state()
                self._trial_episode(min(max_steps, _TORCH_TRIAL_STEPS))
                generators.with_torch = not torch_before.equal(torch_state())
        if repeated_observation != first_observation:
            warnings.warn(
                f"{self._env_id} starts differently under one seed, so its episodes cannot be repeated or paired. "
                "Call super().reset(seed=seed) in its reset, and draw from self.np_random.",
                stacklevel=2,
            )

        self.has_success = any(key in info for info in infos for key in SUCCESS_KEYS)
        self._extras, unstorable = info_entries(infos, [*flatten(self.single_observation_space), *taken])
        self._known_keys = {key for info in infos for key in info}
        self._warn_of(unstorable, "they hold no numbers or text")
        self._prepared = True

    def _trial_episode(self, steps: int) -> tuple[dict[str, bytes | str], list[dict[str, Any]]]:
        """The first observation, in a form that can be compared, and every info."""
        first = self._copies[0]
        actions = copy.deepcopy(self.single_action_space)
        actions.seed(0)
        first.reset(0, None)
        observation = {
            key: value.tobytes() if isinstance(value, np.ndarray) else repr(value)
            for key, value in first.observation.items()
        }
        infos = [first.info]
        for _ in range(steps):
            try:
                _, terminated, truncated = first.step(np.asarray(actions.sample())[()])
            except Diverged:
                break
            infos.append(first.info)
            if terminated or truncated:
                break
        return observation, infos

    def _warn_of(self, keys: list[str], reason: str) -> None:
        new_keys = [key for key in keys if key not in self._warned_of]
        if new_keys:
            self._warned_of.update(new_keys)
            warnings.warn(f"{self._env_id}: the info entries {new_keys} are left out, as {reason}.", stacklevel=2)

    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        if not self._prepared:
            self.prepare(max_steps=1, channels_last=True, draws=False)
        self._add_copies(len(seeds) - len(self._copies))
        self.seeds = seeds
        self._running = self._copies[: len(seeds)]
        groups = [(rows, given, *self.split_options(given)) for rows, given in self.groups(len(seeds), options)]
        with self._generators.borrowed():
            for rows, given, variation, own in groups:
                leaves = self.variation_space.leaves
                to_pin = [key for key, bounds in variation.ranges.items() if bounds is not leaves[key].range]
                shared = {name: value for name, value in (given or {}).items() if name.casefold() != "env_options"}
                for row in range(len(seeds))[rows]:
                    merged = with_pins({**(own.get("env_options") or {}), **shared}, take(pins or {}, row))
                    self._running[row].reset(int(seeds[row]), merged or None, to_pin)
        self.factors = {
            key: np.array([each.variation_space.leaves[key].value for each in self._running], factor.dtype)
            for key, factor in self.variation_space.leaves.items()
        }
        self._observation = self._stacked_observations()
        floats = {key: values for key, values in self._observation.items() if values.dtype.kind == "f"}
        self._began_with_nan = {key: _holds_nan(values) for key, values in floats.items()}  # there it is meant

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        reward = np.zeros(len(active))
        terminated = np.zeros(len(active), bool)
        truncated = np.zeros(len(active), bool)
        diverged = np.zeros(len(active), bool)
        with self._generators.borrowed():
            for row in np.flatnonzero(active).tolist():
                each = self._running[row]
                try:
                    reward[row], terminated[row], truncated[row] = each.step(actions[row])
                except Diverged:
                    diverged[row] = True
                if not self._known_keys.issuperset(each.info):
                    self._note_late_keys(each)
        observation = self._stacked_observations()
        for key, began_with_nan in self._began_with_nan.items():
            if math.isnan(observation[key].min(initial=0)):
                diverged |= active & _holds_nan(observation[key]) & ~began_with_nan
        if not active.all() or diverged.any():
            unchanged = ~active | diverged
            for key, values in observation.items():
                values[unchanged] = self._observation[key][unchanged]
        self._observation = observation
        success = np.array([each.succeeded for each in self._running]) if self.has_success else None
        return Outcome(reward, terminated, success, truncated, diverged if diverged.any() else None)

    def _note_late_keys(self, each: _Copy) -> None:
        if each.succeeded and not self.has_success:
            raise ValueError(f"{self._env_id} reports success only at times; put `success` into every step's info.")
        late = [key for key in each.info if key not in self._known_keys and key not in SUCCESS_KEYS]
        self._warn_of(late, "only some episodes have them; put them into every step's info")

    def _stacked_observations(self) -> Arrays:
        observations = [each.observation for each in self._running]
        return {key: values for entry in self._observed for key, values in entry.stack(observations).items()}

    def observation(self) -> Arrays:
        return self._observation

    def info(self) -> Arrays:
        infos = [each.info for each in self._running]
        return {entry.column: entry.stack(infos) for entry in self._extras}

    def info_spaces(self) -> dict[str, gym.Space]:
        floats = [entry for entry in self._extras if entry.dtype.kind == "f"]
        return {entry.column: gym.spaces.Box(-np.inf, np.inf, entry.shape, entry.dtype.type) for entry in floats}

    def frames(self, shape: tuple[int, int], view: View = MAIN_VIEW) -> np.ndarray:
        frames = []
        with self._generators.borrowed():
            for each in self._running:
                each.generators.before_frame()
                frames.append(frame_of(each.env, shape))
        return np.array(frames)

    def set_factors(self, changes: Factors) -> None:
        super().set_factors(changes)
        for row, each in enumerate(self._running):
            change_factors(each.env, take(changes, [row]))

    def push(self, body: str, force: np.ndarray) -> None:
        for each, own_force in zip(self._running, force, strict=True):
            each.env.get_wrapper_attr("push")(body, own_force[None])

    def close(self) -> None:
        for env in self.envs:
            env.close()
