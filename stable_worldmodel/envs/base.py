"""The interface between a World and its envs, and the base class of batch-first simulators."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel.episode import Arrays, LazyColumn
from stable_worldmodel.policy import BasePolicy, RandomPolicy
from stable_worldmodel.variation import OPTIONS, Factors, Variation, take

Options = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None
"""Reset options for all envs, or a list with each env's own."""


class Outcome(NamedTuple):
    """What a step led to, per env. `success` is None where the env defines none."""

    reward: np.ndarray
    terminated: np.ndarray
    success: np.ndarray | None = None
    truncated: np.ndarray | None = None


class BatchEnv(ABC):
    """Episodes that run in lockstep. Each reset sets the batch size.

    An env replaces its arrays and never writes into one that it has handed out.

    Attributes:
        factors: the current value of every factor, per env.
        image_shape: the frame size of a World that names none; None means no pixels.
        renderer: what draws the frames, as recorded in datasets.
        has_success: whether outcomes say that the task was achieved.
        batch_size: how many episodes to run at once when the caller is free to choose.
        option_names: the reset options that this env takes besides the variation options.
        bodies: what `push` can act on.
    """

    single_action_space: gym.Space
    single_observation_space: gym.Space
    variation_space: spaces.Dict
    factors: Factors
    num_envs = 1
    fps: float = 10
    image_shape: tuple[int, int] | None = None
    renderer = "env"
    has_success = False
    batch_size = 256
    option_names: tuple[str, ...] = ()
    bodies: tuple[str, ...] = ()

    @abstractmethod
    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        """Start one episode per seed. `pins` gives factors a value per env, whatever the options say."""

    @abstractmethod
    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        """Advance the envs where `active` is true; the others stay as they are."""

    @abstractmethod
    def observation(self) -> Arrays:
        """A dict observation's entries under dotted keys; any other observation under `observation`."""

    @abstractmethod
    def info(self) -> Arrays:
        """Further per-env arrays. The keys are the same at every step."""

    @abstractmethod
    def frames(self, shape: tuple[int, int]) -> np.ndarray:
        """The current pixels, (envs, height, width, 3) uint8."""

    def survey(self, max_steps: int) -> None:  # noqa: B027 (most envs know what they report)
        """Called once, with the longest episode that will be run."""

    def goal_frames(self, shape: tuple[int, int]) -> np.ndarray | None:
        return None

    def collection_policy(self) -> BasePolicy:
        return RandomPolicy()

    def set_factors(self, changes: Factors) -> None:
        """Change factors within an episode, as dynamics shifts do."""
        self.factors = {**self.factors, **changes}

    def push(self, body: str, force: np.ndarray) -> None:
        """Hold an outside force, (envs, 3) newtons, on one of `bodies` until the next push or reset."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 (most envs hold nothing to release)
        """Release what the env holds."""

    def split_options(self, options: Any) -> tuple[Variation, dict[str, Any]]:
        """Check one mapping of reset options; returns its variation and the env's own options."""
        given = checks.entries("reset option", options, [*OPTIONS, *self.option_names])
        own = {name: given.pop(name) for name in self.option_names if name in given}
        return Variation(self.variation_space, given), own

    @staticmethod
    def groups(count: int, options: Options) -> list[tuple[slice, Any]]:
        """The (rows, options) of each group of envs that share their options."""
        if not isinstance(options, list | tuple):
            return [(slice(0, count), options)]
        if len(options) != count:
            raise ValueError(f"Got a list of {len(options)} reset options for {count} envs.")
        return [(slice(i, i + 1), given) for i, given in enumerate(options)]

    @property
    def unwrapped(self) -> "BatchEnv":
        return self

    @property
    def single_variation_space(self) -> spaces.Dict:
        return self.variation_space

    @property
    def action_space(self) -> gym.Space:
        return self._batched("single_action_space")

    @property
    def observation_space(self) -> gym.Space:
        return self._batched("single_observation_space")

    def _batched(self, name: str) -> gym.Space:
        """Kept, since a space carries the generator that `sample` draws from."""
        kept = vars(self).setdefault("_batched_spaces", {})
        if (name, self.num_envs) not in kept:
            kept[name, self.num_envs] = batch_space(getattr(self, name), self.num_envs)
        return kept[name, self.num_envs]


class Simulator(BatchEnv):
    """An env written as pure functions of (state, factors), batch first.

    A state is one float64 row that holds all that exact replay needs; infos and files carry it as
    `sim_state`. A goal is a state too.

    Attributes:
        state_sizes: the lengths that `options['state']` may have; the last is the full state.
        has_goal: whether success means reaching a goal state.
    """

    state: np.ndarray
    goal: np.ndarray | None = None
    state_sizes: tuple[int, ...]
    has_goal = False

    @abstractmethod
    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The start states."""

    @abstractmethod
    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        """The next states. Rows where `active` is false are ignored, so they may be skipped."""

    @abstractmethod
    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        """See `observation`."""

    @abstractmethod
    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        """Judge the step from `before` to `self.state`."""

    @abstractmethod
    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        """Frames for any number of rows, whatever the current batch."""

    def describe(self, state: np.ndarray) -> Arrays:
        """Named views of a state for `info`; the goal gets the same ones with the prefix `goal_`."""
        return {"state": state}

    def positions(self, state: np.ndarray) -> np.ndarray:
        """The quantities, in one unit, in which a model's predictions are scored."""
        return self.describe(state)["state"]

    def initial_goal(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The goals of ordinary episodes; for envs with `has_goal`."""
        raise NotImplementedError

    def reached(self, state: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        """Whether each state counts as its goal; for envs with `has_goal`."""
        raise NotImplementedError

    def worth_planning(self, start: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        """Which start/goal pairs an evaluation keeps."""
        return ~self.reached(start, goal, factors)

    def complete(self, given: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """Full states from given ones of any length in `state_sizes`."""
        return np.pad(given, [(0, 0), (0, self.state_sizes[-1] - given.shape[1])])

    def labels_for(self, option: str, state: np.ndarray) -> Factors:
        """The factors that a given `state` or `goal_state` overrides, so that their labels stay true."""
        return {}

    @property
    def option_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("state", "goal_state") if self.has_goal else ("state",)

    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        groups = [
            self._start(seeds[rows], own, take(pins or {}, rows)) for rows, own in self.groups(len(seeds), options)
        ]
        factors, states, goals, given = zip(*groups, strict=True)
        self.factors = {key: np.concatenate([part[key] for part in factors]) for key in factors[0]}
        self.seeds, self.state = seeds, np.concatenate(states)
        self.state_given, self.goal_given = np.concatenate(given).T
        self.goal = np.concatenate(goals) if self.has_goal else None
        described = {} if self.goal is None else self.describe(self.goal)
        self._goal_info = {f"goal_{name}": values for name, values in described.items()}
        self.variation_space.show(self.factors)

    def _start(self, seeds: np.ndarray, options: Any, pins: Factors) -> tuple[Factors, np.ndarray, Any, np.ndarray]:
        variation, own = self.split_options(options)
        given = {name: self._checked(name, value, len(seeds)) for name, value in own.items() if value is not None}
        variation.pin(pins)
        factors = variation.draw(seeds)
        given = {name: self.complete(value, factors, seeds) for name, value in given.items()}
        state = given["state"] if "state" in given else self.initial(factors, seeds)
        goal = given.get("goal_state")
        if goal is None and self.has_goal:
            goal = self.initial_goal(factors, seeds)
        for name, value in given.items():
            factors |= {key: label.astype(factors[key].dtype) for key, label in self.labels_for(name, value).items()}
        return factors, state, goal, np.full((len(seeds), 2), ["state" in given, "goal_state" in given])

    def _checked(self, name: str, value: Any, count: int) -> np.ndarray:
        sizes = " or ".join(map(str, self.state_sizes))
        error = ValueError(f"options[{name!r}] takes {sizes} finite numbers, once or per env, not {value!r}.")
        try:
            given = np.atleast_2d(np.asarray(value).astype(float, casting="same_kind"))
        except (TypeError, ValueError):
            raise error from None
        fits = given.ndim == 2 and len(given) in (1, count) and given.shape[1] in self.state_sizes
        if not fits or not np.isfinite(given).all():
            raise error
        return np.broadcast_to(given, (count, given.shape[1]))

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        before = self.state
        self.state = np.where(active[:, None], self.advance(before, actions, self.factors, active), before)
        return self.score(before, actions)

    def observation(self) -> Arrays:
        return self.observe(self.state, self.factors)

    def info(self) -> Arrays:
        return {**self.describe(self.state), "sim_state": self.state, **self._goal_info}

    def frames(self, shape: tuple[int, int]) -> np.ndarray:
        return self.render(self.state, self.factors, shape)

    def lazy_frames(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> LazyColumn:
        return LazyColumn(
            (len(state), *shape, 3),
            np.dtype(np.uint8),
            lambda rows: self.render(state[rows], take(factors, rows), shape),
        )

    def goal_frames(self, shape: tuple[int, int]) -> np.ndarray | None:
        return None if self.goal is None else self.render(self.goal, self.factors, shape)
