"""One batch of episodes under way: what has happened to each, and what its policy is shown."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal.memory import memory_limit
from stable_worldmodel.envs.batch import BatchEnv, Options, Outcome
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import Arrays, padding
from stable_worldmodel.shifts import Pipeline, ShiftSpec
from stable_worldmodel.variation import Factors
from stable_worldmodel.wrapper.default import as_actions, flatten, labels

_FRAME_COPIES = 4  # this step's and the last one's, each here and as handed out
_FRAMES_WHILE_SHIFTING = 8  # two arrays of float32
_ALWAYS_FITS = 2**28


@dataclass(frozen=True)
class Rules:
    """How a batch is run.

    Attributes:
        image_shape: None draws nothing.
        draw_every: frames are drawn at multiples of this many steps, and stay as they are between.
        allow_divergence: an unstable simulation truncates its episode, and raises no error.
        plays_on: only a given goal ends an episode, and not the env's own success.
        by_hand: the user steps the batch, rather than a rollout.
    """

    max_steps: int
    terminate_on_success: bool
    image_shape: tuple[int, int] | None
    draw_every: int = 1
    allow_divergence: bool = False
    plays_on: bool = False
    by_hand: bool = False


def observed_spaces(env: BatchEnv, image_shape: tuple[int, int] | None, specs: list[ShiftSpec]) -> dict[str, gym.Space]:
    """A World's observation: the env's entries, the frames, and those entries of the info that a shift names."""
    observed = flatten(env.single_observation_space)
    if image_shape:
        cameras = [column for column, view in env.views.items() if view.kind == "pixels"]
        frame = gym.spaces.Box(0, 255, (*image_shape, 3), np.uint8)
        observed |= dict.fromkeys([*cameras, *env.goal_images.values()], frame)
    named = {key for spec in specs if spec.target == "observation" for key in spec.keys or ()} - observed.keys()
    if named:
        observed |= {key: space for key, space in env.info_spaces().items() if key in named}
    return observed


def _require_memory(env: BatchEnv, pipeline: Pipeline, rules: Rules, count: int) -> None:
    """Refuse a batch whose frames of one step would not fit."""
    if rules.image_shape is None:
        return
    pictures = _FRAME_COPIES * (len(env.views) + len(env.goal_images))
    if not pipeline.keys.isdisjoint(env.views):
        pictures += _FRAMES_WHILE_SHIFTING
    height, width = rules.image_shape
    bytes_per_env = pictures * height * width * 3
    if count * bytes_per_env > _ALWAYS_FITS and count * bytes_per_env > memory_limit():
        raise ValueError(
            f"{count:,} envs at {height} x {width} px need about {count * bytes_per_env / 2**30:,.0f} GiB for their "
            f"frames, and {memory_limit() / 2**30:,.0f} GiB are available. Lower num_envs or image_shape."
        )


class Lockstep:
    """Resets the env, and then steps it under the pipeline's shifts.

    Attributes:
        progress: seeds, step counts, rewards, flags and actions.
        clean: the observation and the frames as the env gives them.
        shown: the same after the shifts.
        truth: the env's info, the factors' labels and `progress`.
        unscored_goals: the goal images that are only for show, in an env that is scored by reward.
        done: which episodes have ended.
        diverged: which of those ended because their simulation became unstable.
    """

    def __init__(
        self, env: BatchEnv, pipeline: Pipeline, rules: Rules, seeds: np.ndarray, options: Options, pins: Factors
    ) -> None:
        self.env = env
        self.pipeline = pipeline
        self.rules = rules
        _require_memory(env, pipeline, rules, len(seeds))
        pipeline.reset(seeds, lambda shifted: env.reset(seeds, options, pins | shifted))

        self.done = np.zeros(len(seeds), bool)
        self.diverged = np.zeros(len(seeds), bool)
        self._runs_past_success = np.zeros(len(seeds), bool)
        if rules.by_hand and isinstance(env, Simulator):
            # Actions replayed from a given state must not stall because they happen to pass the env's own goal.
            self._runs_past_success = env.state_given & ~env.goal_given
        self.views = env.views if rules.image_shape else {}
        self.goal_frames = self._draw_goals()
        goal_counts = isinstance(env, Simulator) and (env.has_goal or env.goal_given.any())
        self.unscored_goals = [] if goal_counts else list(self.goal_frames)
        self._labelled: Factors | None = None
        self.progress = self._progress_at_reset(seeds)
        self._observe()

    def _draw_goals(self) -> Arrays:
        env = self.env
        shape = self.rules.image_shape
        if shape is None or not isinstance(env, Simulator):
            return {}
        if self.rules.by_hand:
            env.ensure_goal()
        frames = {name: env.goal_frames(shape, self.views[column]) for column, name in env.goal_images.items()}
        return {name: each for name, each in frames.items() if each is not None}

    def _progress_at_reset(self, seeds: np.ndarray) -> Arrays:
        space: Any = self.env.single_action_space
        no_action = padding((len(seeds), *space.shape), space.dtype)
        progress = {
            "seed": seeds,
            "step_idx": np.zeros(len(seeds), np.int64),
            "reward": np.full(len(seeds), np.nan),
            "terminated": self.done,
            "truncated": self.done,
        }
        if self.env.reports_success:
            progress["success"] = self.done
        progress["action"] = no_action
        if self.pipeline.specs:
            progress["executed_action"] = no_action
        return progress

    def step(self, actions: Any) -> None:
        """Advance the episodes that have not ended."""
        active = ~self.done
        actions = as_actions(actions, self.env.single_action_space, len(active))
        executed = self.pipeline.act(actions)
        outcome = self.env.step(executed, active)
        if outcome.diverged is not None:
            if not self.rules.allow_divergence:
                raise self.env.divergence(int(outcome.diverged.argmax()))
            self.diverged = self.diverged | outcome.diverged

        step_idx = self.progress["step_idx"] + active
        flags = self._flags(outcome, step_idx, active)
        stopped = flags["terminated"]
        if self.rules.by_hand and "success" in flags:
            stopped = stopped & ~(flags["success"] & self._runs_past_success)
        self.done = stopped | flags["truncated"]
        reward = np.where(active, self.pipeline.reward(outcome.reward, self.done), 0.0)
        self.progress = {**self.progress, **flags, "step_idx": step_idx, "reward": reward, "action": actions}
        if "executed_action" in self.progress:
            self.progress["executed_action"] = executed

        earlier = self.shown
        self._observe()
        if self.pipeline.keys and not active.all():
            for key in self.pipeline.keys & earlier.keys():  # the noise on an ended episode stands still too
                still_running = active.reshape(-1, *[1] * (earlier[key].ndim - 1))
                self.shown[key] = np.where(still_running, self.shown[key], earlier[key])

    def _flags(self, outcome: Outcome, step_idx: np.ndarray, active: np.ndarray) -> Arrays:
        """`terminated`, `truncated` and `success`. An episode that had ended keeps its own."""
        flags = {"terminated": outcome.terminated, "truncated": step_idx >= self.rules.max_steps}
        for further_cause in (outcome.truncated, outcome.diverged):
            if further_cause is not None:
                flags["truncated"] = flags["truncated"] | further_cause
        if outcome.success is not None:
            if "success" not in self.progress:
                raise ValueError(f"{type(self.env).__name__}.score gives a success, so has_success must not be False.")
            flags["success"] = outcome.success
            if not self.rules.terminate_on_success:
                flags["terminated"] = outcome.terminated & ~outcome.success
            elif self.rules.plays_on:
                goal_given = self.env.goal_given if isinstance(self.env, Simulator) else False
                flags["terminated"] = outcome.terminated & (~outcome.success | goal_given)
        return {name: np.where(active, values, self.progress[name]) for name, values in flags.items()}

    def _observe(self) -> None:
        env = self.env
        info = env.info()
        self.clean = env.observation()
        if self.pipeline.keys:  # a shift may name an entry of the info
            self.clean = {**{key: info[key] for key in self.pipeline.keys if key in info}, **self.clean}
        stale = {}
        if self.views and self.pipeline.t % self.rules.draw_every:
            stale = {key: self.shown[key] for key in self.image_keys}
        elif self.views:
            self.clean = {**self.clean, **self.draw(), **self.goal_frames}
        self.shown: Arrays = stale | self.pipeline.observe(self.clean)

        if env.factors is not self._labelled:
            self._labelled = env.factors
            self._labels = labels(env.factors)
        self.truth = {**info, **self._labels, **self.progress}

    @property
    def image_keys(self) -> list[str]:
        return [*self.views, *self.goal_frames]

    def draw(self) -> Arrays:
        """The current frames, by column."""
        shape = self.rules.image_shape
        return {column: self.env.frames(shape, view) for column, view in self.views.items()} if shape else {}
