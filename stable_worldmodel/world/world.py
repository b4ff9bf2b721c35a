"""The World: envs, shifts and a policy, run in lockstep."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import SeedCounter, episode_seeds
from stable_worldmodel.envs import make_batch, resolve
from stable_worldmodel.envs.base import Arrays, Options, Simulator
from stable_worldmodel.episode import ACTIONS, CLEAN, Episodes, factors_of, padding
from stable_worldmodel.policy import BasePolicy, Info, as_policy
from stable_worldmodel.shifts import Pipeline
from stable_worldmodel.shifts.base import is_image
from stable_worldmodel.variation import Factors
from stable_worldmodel.wrapper.default import as_actions, flatten, labels

MAX_ENVS, MAX_STEPS, MAX_EPISODES = 100_000, 1_000_000, 100_000_000
_IMAGES = ("pixels", "goal")


class World:
    """A batch of episodes. One that has ended stays as it ended, with reward 0, until the next reset.

    Args:
        env_name: an id from `swm envs`, or that of any Gymnasium env.
        num_envs: how many episodes run at once. It never changes an episode.
        image_shape: (height, width) of `pixels`, or None for no pixels. `'auto'` is the env's own choice.
        max_episode_steps: episodes are truncated here.
        shifts: ShiftSpecs, or mappings with their keys.
        terminate_on_success: False lets an episode run on after it has reached its goal.
        env_kwargs: passed to the env.
    """

    def __init__(
        self,
        env_name: str,
        num_envs: int = 1,
        image_shape: tuple[int, int] | Literal["auto"] | None = "auto",
        max_episode_steps: int = 100,
        shifts: Any = None,
        terminate_on_success: bool = True,
        **env_kwargs: Any,
    ) -> None:
        self.env_name, self.env_kwargs = resolve(env_name), env_kwargs
        self.num_envs = checks.whole("num_envs", num_envs, 1, MAX_ENVS)
        self.max_episode_steps = checks.whole("max_episode_steps", max_episode_steps, 1, MAX_STEPS)
        self.terminate_on_success = checks.flag("terminate_on_success", terminate_on_success)
        self.envs = make_batch(self.env_name, **env_kwargs)
        self.envs.num_envs = self.num_envs
        self.envs.survey(self.max_episode_steps)
        shape = self.envs.image_shape if isinstance(image_shape, str) and image_shape == "auto" else image_shape
        self.image_shape = None if shape is None else checks.image_shape(shape)

        self.infos: Arrays = {}
        self._shown: Arrays = {}
        self._info: Arrays = {}
        self._runs_on: Any = np.False_
        self._seeds = SeedCounter()
        self.set_shifts(shifts)
        self.set_policy(self.envs.collection_policy())

    def set_shifts(self, shifts: Any) -> None:
        """Replace the shifts. The next call must be a reset."""
        observed = flatten(self.envs.single_observation_space)
        if self.image_shape:
            names = ["pixels", "goal"] if getattr(self.envs, "has_goal", False) else ["pixels"]
            observed |= {name: gym.spaces.Box(0, 255, (*self.image_shape, 3), np.uint8) for name in names}
        self.pipeline = Pipeline(shifts, observed, self.envs.single_action_space, self.envs)
        self.single_observation_space = gym.spaces.Dict(list(self.pipeline.widen(observed).items()))
        self._running = False

    def set_policy(self, policy: BasePolicy | Callable[[Info], np.ndarray]) -> None:
        """Replace the env's scripted collection policy."""
        self.policy = as_policy(policy)
        self.policy.set_env(self.envs)
        if self._running:
            self.policy.reset(self._info["seed"].copy())
            if self._shape and self.policy.reads_pixels and "pixels" not in self.pipeline.keys:
                self._shown["pixels"] = self.envs.frames(self._shape)  # the last ones may be the user's now

    def settings(self) -> dict[str, Any]:
        """The arguments that make a World with the same episodes, the policy aside."""
        return {
            "env_name": self.env_name,
            "image_shape": self.image_shape,
            "max_episode_steps": self.max_episode_steps,
            "shifts": [stage.plain() for stage in self.pipeline.specs],
            "terminate_on_success": self.terminate_on_success,
            **self.env_kwargs,
        }

    def clone(self) -> "World":
        """An independent World with a copy of the policy, for another thread."""
        settings: dict[str, Any] = self.settings() | {"shifts": self.pipeline.specs}
        world = World(num_envs=self.num_envs, **settings)
        world.set_policy(copy.deepcopy(self.policy, {id(self.envs): world.envs}))
        return world

    def reset(self, seed: int | Sequence[int] | None = None, options: Options = None) -> tuple[Arrays, Arrays]:
        """Start episodes 0, 1, ... of the run `seed`, or the next ones if it is None.

        A list gives each env's episode seed, as `info['seed']` and datasets hold them. An episode that is
        given a `state` but no goal reports success as usual, and keeps moving after it.
        """
        if np.ndim(seed):  # type: ignore[arg-type]
            seeds = np.array([checks.whole("seed", each) for each in seed], np.int64)  # type: ignore[union-attr]
            if len(seeds) != self.num_envs:
                raise ValueError(f"Got {len(seeds)} seeds for {self.num_envs} envs.")
        else:
            seeds = self._seeds.take(self.num_envs, seed)  # type: ignore[arg-type]
        self._begin(seeds, options, {}, draw_every=1)
        if isinstance(self.envs, Simulator):
            # Actions replayed from a given state must not stall because they happen to pass the env's own goal.
            self._runs_on = self.envs.state_given & ~self.envs.goal_given
        return self._hand_out()

    def step(self, actions: Any = None) -> tuple[Arrays, Arrays]:
        """Take one step with `actions`, (num_envs, ...), or with the policy's."""
        if not self._running:
            raise RuntimeError("Call reset() before step().")
        self._advance(self._ask_policy() if actions is None else actions)
        return self._hand_out()

    def rollout(
        self,
        seeds: np.ndarray,
        options: Options = None,
        pixels: bool = True,
        pins: Factors | None = None,
        stride: int = 1,
    ) -> Episodes:
        """Run the policy for one whole episode per episode seed, all in one batch.

        Args:
            pins: a value per episode for some factors.
            stride: the caller reads pixels only at multiples of this many steps; between, they may be stale.
        """
        count, policy = len(seeds), self.policy
        if not policy.portable:
            seeds = np.resize(seeds, max(count, self.num_envs))  # such a policy may rely on its batch size
        live = pixels and self.draws_while_stepping
        every = math.gcd(stride * live, policy.looks_every * policy.reads_pixels)
        if every and not self.pipeline.remembers.isdisjoint(_IMAGES):
            every = 1
        self._begin(seeds, options, pins or {}, every)
        steps = [self._row(live)]
        while not self._done[:count].all():
            self._advance(self._ask_policy())
            steps.append(self._row(live))
        self._running = False

        episodes = Episodes.from_steps(steps, self._info["step_idx"][:count] + 1, lazy=["pixels"] * (stride > 1))
        columns: dict[str, Any] = episodes.columns
        for name in columns.keys() & ACTIONS:
            # An info has the action that led to it, a row the one that leaves it. Row 0's padding moves last.
            columns[name] = np.roll(columns[name], -1, axis=0)
        if pixels and self.image_shape and not live:
            assert isinstance(self.envs, Simulator)
            columns["pixels"] = self.envs.lazy_frames(columns["sim_state"], factors_of(columns), self.image_shape)
        return episodes

    @property
    def draws_while_stepping(self) -> bool:
        """Whether a rollout holds all its frames in memory, rather than drawing them when they are read."""
        every_frame = self.policy.reads_pixels and self.policy.looks_every == 1
        live = every_frame or not self.pipeline.keys.isdisjoint(_IMAGES) or not isinstance(self.envs, Simulator)
        return live and self.image_shape is not None

    def collect(
        self,
        path: str | Path,
        episodes: int,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        """Store episodes 0 to `episodes` - 1 of the run `seed`; `collect_into` has the further arguments."""
        from stable_worldmodel.world.collection import collect_into  # it imports this module

        collect_into(self, path, episodes, seed, options, **more)

    def evaluate(
        self, episodes: int = 100, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Score the policy on episodes 0 to `episodes` - 1 of the run `seed`, or without one, of the test stream.

        Returns `seeds`, `episode_returns`, `episode_lengths` and `mean_return`; where the env defines success,
        also `episode_successes` and `success_rate`, in percent.
        """
        count = checks.whole("episodes", episodes, 1, MAX_EPISODES)
        if seed in self.policy.trained_on:
            raise ValueError(f"The policy was trained on episodes of seed {seed}; choose another seed, or none.")
        parts: dict[str, list[np.ndarray]] = {}
        for seeds in self._waves(seed, count):
            wave = self.rollout(seeds, options, pixels=False)
            part = {"seeds": seeds, "episode_lengths": wave.lengths - 1}
            rewards = np.split(wave.columns["reward"][:], wave.offsets[1:])
            part["episode_returns"] = np.array([reward[1:].sum() for reward in rewards])
            if self.envs.has_success:
                part["episode_successes"] = np.logical_or.reduceat(wave.columns["success"][:], wave.offsets)
            for name, values in part.items():
                parts.setdefault(name, []).append(values)
        results: dict[str, Any] = {name: np.concatenate(values) for name, values in parts.items()}
        results["mean_return"] = float(results["episode_returns"].mean())
        if self.envs.has_success:
            results["success_rate"] = 100 * float(results["episode_successes"].mean())
        return results

    def _waves(self, seed: int | None, count: int) -> Iterator[np.ndarray]:
        size = self.envs.batch_size if self.policy.portable else self.num_envs
        for first in range(0, count, size):
            yield episode_seeds(seed or 0, range(first, min(first + size, count)), test=seed is None)

    def close(self) -> None:
        self.envs.close()

    def __enter__(self) -> "World":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _begin(self, seeds: np.ndarray, options: Options, pins: Factors, draw_every: int) -> None:
        env, count, self._running = self.envs, len(seeds), False
        env.reset(seeds, options, pins)
        if shifted := self.pipeline.start(seeds):
            env.reset(seeds, options, pins | shifted)
        self.policy.reset(seeds.copy())
        self._shape, self._draw_every = self.image_shape if draw_every else None, draw_every
        self._goal = env.goal_frames(self._shape) if self._shape else None
        self._done = np.zeros(count, bool)
        self._runs_on = np.False_
        space: Any = env.single_action_space
        self._info = {
            "seed": seeds,
            "step_idx": np.zeros(count, np.int64),
            "reward": np.full(count, np.nan),
            **dict.fromkeys(["terminated", "truncated", *["success"] * env.has_success], self._done),
            **dict.fromkeys(ACTIONS[: 1 + bool(self.pipeline.specs)], padding((count, *space.shape), space.dtype)),
        }
        self._look()
        self._running = True

    def _advance(self, actions: Any) -> None:
        env, info, active = self.envs, self._info, ~self._done
        actions = as_actions(actions, env.single_action_space, len(active))
        executed = self.pipeline.act(actions)
        outcome = env.step(executed, active)
        step_idx = info["step_idx"] + active
        now = {"terminated": outcome.terminated, "truncated": step_idx >= self.max_episode_steps}
        if outcome.truncated is not None:
            now["truncated"] = now["truncated"] | outcome.truncated
        if outcome.success is not None:
            now["success"] = outcome.success
            if not self.terminate_on_success:
                now["terminated"] = outcome.terminated & ~outcome.success
        now = {name: np.where(active, flags, info[name]) for name, flags in now.items()}
        self._done = (now["terminated"] & ~(now.get("success", False) & self._runs_on)) | now["truncated"]
        now["reward"] = np.where(active, self.pipeline.reward(outcome.reward, self._done), 0.0)
        now |= {name: values for name, values in zip(ACTIONS, (actions, executed), strict=True) if name in info}
        self._info = {**info, **now, "step_idx": step_idx}

        earlier = self._shown
        self._look()
        for key in self.pipeline.keys & earlier.keys() if not active.all() else ():
            self._shown[key] = np.where(
                active.reshape(-1, *[1] * (earlier[key].ndim - 1)), self._shown[key], earlier[key]
            )

    def _look(self) -> None:
        env = self.envs
        clean, stale = env.observation(), {}
        if self._shape and self.pipeline.t % self._draw_every:
            stale = {key: self._shown[key] for key in _IMAGES if key in self._shown}
        elif self._shape:
            clean = {**clean, "pixels": env.frames(self._shape)}
            if self._goal is not None:
                clean["goal"] = self._goal
        self._clean, self._shown = clean, stale | self.pipeline.observe(clean)
        self._truth = {**env.info(), **labels(env.factors), **self._info}

    def _ask_policy(self) -> np.ndarray:
        view = self._truth | self._shown
        return self.policy.get_action(view if self.policy.portable else _copies(view))

    def _hand_out(self) -> tuple[Arrays, Arrays]:
        spare = not self.policy.reads_pixels and "pixels" not in self.pipeline.keys  # nothing here reads them again
        observation = {key: each if spare and key == "pixels" else each.copy() for key, each in self._shown.items()}
        self.infos = _copies(self._truth) | {
            key: values.copy() if key in self.pipeline.keys else observation[key] for key, values in self._clean.items()
        }
        return observation, self.infos

    def _row(self, pixels: bool) -> Arrays:
        row = self._truth | self._shown
        for key in self.pipeline.keys:
            if not is_image(self.single_observation_space[key]):
                row[CLEAN + key] = self._clean[key]
        if self._shape and self._goal is not None:
            del row["goal"]  # `goal_state` and the factors give it back
        if self._shape and not pixels:
            del row["pixels"]
        return row


def _copies(arrays: Arrays) -> Arrays:
    return {key: values.copy() for key, values in arrays.items()}
