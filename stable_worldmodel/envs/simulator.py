"""The base class of envs that are written as pure functions of states and factors."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal.streams import Streams, episode_seeds
from stable_worldmodel.envs import goals
from stable_worldmodel.envs.batch import BatchEnv, Options, Outcome
from stable_worldmodel.envs.starts import Starts, given_states, making_room
from stable_worldmodel.envs.views import MAIN_VIEW, View
from stable_worldmodel.episode import STEP, Arrays, LazyColumn
from stable_worldmodel.policy import exploration_policy
from stable_worldmodel.rendering.segments import Segments, measure
from stable_worldmodel.variation import Factors, Variation, take
from stable_worldmodel.wrapper.default import all_finite

_SHARP_SIDE = 128
"""Smaller masks are drawn at twice their size, since a small shape's moments jump with each pixel."""


class Simulator(BatchEnv):
    """An env written as pure functions of (state, factors), batch first.

    A state is one float64 row that holds all that exact replay needs; infos and files carry it as
    `sim_state`. A goal is a state too. Write `initial`, `advance` and `render`; the rest is optional.

    Attributes:
        state_sizes: the lengths that `options['state']` may have; the last is the full state.
        objects: the `places` of which one has to move for a goal to be worth planning.
        mask_names: the part that each value of a mask stands for, from 1.
        markers: those of these parts that touch nothing, such as the mark of a goal.
        steps: how many steps each env has taken.
    """

    state: np.ndarray
    goal: np.ndarray | None = None
    steps: np.ndarray
    state_sizes: tuple[int, ...]
    objects: tuple[str, ...] = ()
    mask_names: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    option_names: tuple[str, ...] = ("state", "goal_state")
    image_shape: tuple[int, int] | None = (64, 64)

    # Dynamics and pictures

    @abstractmethod
    def initial(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The start states."""

    @abstractmethod
    def advance(self, state: np.ndarray, action: np.ndarray, factors: Factors, active: np.ndarray) -> np.ndarray:
        """The next states, NaN in a row that has diverged. Rows where `active` is false may be skipped."""

    @abstractmethod
    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        """Frames for any number of rows. What moves by itself may read `factors.get('step_idx', 0)`."""

    def observe(self, state: np.ndarray, factors: Factors) -> Arrays:
        """The observation's arrays by name; by default the state."""
        return {"observation": state.astype(np.float32)}

    def render_view(self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View) -> np.ndarray:
        """Like `render`. Override it to draw further cameras, depth or masks."""
        if view != MAIN_VIEW:
            raise ValueError(f"{type(self).__name__} cannot draw {view.column}.")
        return self.render(state, factors, shape)

    def segments(
        self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View, cell: int
    ) -> Segments | None:
        """The rigid things that a view shows, for a model to learn from: by default the parts of its mask.

        Args:
            cell: the side, in pixels, of the cells whose cover is measured.
        """
        if not (self.mask_names and self._overrides("render_view")):
            return None
        sharpness = 2 if max(shape) < _SHARP_SIDE else 1
        masks = self.solid_masks(state, factors, (sharpness * shape[0], sharpness * shape[1]), view)
        return measure(masks, is_agent=np.array(self.mask_names) == "agent", cell=sharpness * cell)

    def solid_masks(self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View) -> np.ndarray:
        """Masks in which the `markers` count as background."""
        masks = self.render_view(state, factors, shape, replace(view, kind="mask"))
        is_marker = np.isin(["", *self.mask_names], self.markers)
        return np.where(is_marker[masks], np.uint8(0), masks)

    def score(self, before: np.ndarray, action: np.ndarray) -> Outcome:
        """Judge the step from `before` to `self.state`. Without a `success`, reaching the goal is success."""
        return Outcome(reward=np.zeros(len(before)), terminated=np.zeros(len(before), bool))

    def describe(self, state: np.ndarray) -> Arrays:
        """Named views of a state for `info`; the goal gets the same ones with the prefix `goal_`."""
        return {"state": state}

    def positions(self, state: np.ndarray) -> np.ndarray:
        """The quantities, in one unit, in which a model's predictions are scored."""
        return self.describe(state)["state"]

    def derived(self, function: Callable[[Factors], np.ndarray], factors: Factors) -> np.ndarray:
        """`function(factors)`, which is not computed again at each step of the running episodes. Only read it."""
        if factors is not vars(self).get("factors"):
            return function(factors)
        source, values = self._derived.get(function, (None, None))
        if source is not factors or values is None:
            values = function(factors)
            self._derived[function] = factors, values
        return values

    @cached_property
    def _derived(self) -> dict[Callable, tuple[Factors, np.ndarray]]:
        return {}

    # States that the user gives

    def complete(self, given: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """Full states from given ones of any length in `state_sizes`."""
        return np.pad(given, [(0, 0), (0, self.state_sizes[-1] - given.shape[1])])

    def valid(self, state: np.ndarray, factors: Factors) -> np.ndarray:
        """Which states are possible under their factors. Every state that stepping can reach is."""
        return np.ones(len(state), bool)

    def labels_for(self, option: str, state: np.ndarray) -> Factors:
        """The factors that a given `state` or `goal_state` overrides, so that their labels stay true."""
        return {}

    # Goals

    def initial_goal(self, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """The goals of ordinary episodes. In an env without a task, each is the start of another episode."""
        other_seeds = Streams(seeds, "goal").integers(0, 2**31 - 1)
        return self.initial(Variation(self.variation_space).redraw(factors, other_seeds), other_seeds)

    def near_goal(self, state: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray | None:
        """These scenes moved to or near the task's goal, for an env whose play hardly ever shows it. Only drawn."""
        return None

    def task_goal(self, start: np.ndarray, factors: Factors, seeds: np.ndarray) -> np.ndarray:
        """Override this in place of `initial_goal` where the goal depends on the start."""
        return self.initial_goal(factors, seeds)

    def places(self, state: np.ndarray, factors: Factors) -> Arrays:
        """Where the things are that a goal is about, by name: each (rows, coordinates)."""
        return {"state": self.positions(state)}

    @cached_property
    def tolerance(self) -> goals.Tolerance:
        """How near to its goal a place must come. By default it follows from how far exploration takes it."""
        trial = self._trial(episodes=32)
        policy = exploration_policy(self.single_action_space)
        policy.set_env(trial)
        policy.reset(trial.seeds)
        state = trial.state
        visited = []
        for _ in range(50):
            visited.append(trial.places(state, trial.factors))
            action = policy.get_action({}).astype(self.single_action_space.dtype)
            state = trial.advance(state, action, trial.factors, np.isfinite(state).all(1))
        return goals.tolerance_for({name: np.concatenate([each[name] for each in visited]) for name in visited[0]})

    def reached(self, state: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        """Whether each state counts as its goal."""
        errors = goals.errors(self.places(state, factors), self.places(goal, factors), self.tolerance)
        return errors.max(0) <= 1

    def worth_planning(self, start: np.ndarray, goal: np.ndarray, factors: Factors) -> np.ndarray:
        """Which pairs of start and goal an evaluation keeps."""
        if not self.objects:
            return ~self.reached(start, goal, factors)
        errors = goals.errors(self.places(start, factors), self.places(goal, factors), self.tolerance, self.objects)
        return errors.max(0) > goals.MOVED

    # These follow from the methods that the env has. An attribute overrules each.

    @cached_property
    def has_reward(self) -> bool:  # type: ignore[override]
        return self._overrides("score")

    @cached_property
    def has_task(self) -> bool:  # type: ignore[override]
        return self._overrides("initial_goal") or self._overrides("task_goal")

    @cached_property
    def has_goal(self) -> bool:  # type: ignore[override]
        return self.has_task or not self.has_reward

    @cached_property
    def has_success(self) -> bool:  # type: ignore[override]
        if self.has_goal:
            return True
        trial = self._trial(episodes=1)
        trial.has_success = False  # `score` may ask
        return Outcome(*trial.score(trial.state, trial.idle_action())).success is not None

    @cached_property
    def single_observation_space(self) -> gym.Space:  # type: ignore[override]
        entries = _unbounded_spaces(self._trial(episodes=1).observation())
        return entries["observation"] if list(entries) == ["observation"] else gym.spaces.Dict(list(entries.items()))

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Simulator, method)

    def _trial(self, episodes: int) -> Simulator:
        """A copy, just reset, that can be tried out while this env's episodes go on."""
        trial = copy.copy(self)
        shown = self.variation_space.current()
        trial.reset(episode_seeds(0, range(episodes)))
        self.variation_space.show(shown)
        return trial

    # The BatchEnv that these functions make

    def reset(self, seeds: np.ndarray, options: Options = None, pins: Factors | None = None) -> None:
        groups = [(rows, *self.split_options(given)) for rows, given in self.groups(len(seeds), options)]
        needs_goal = self.has_goal or any(own.get("goal_state") is not None for _, _, own in groups)
        parts = []
        for rows, variation, own in groups:
            variation.pin(take(pins or {}, rows))
            parts.append(self._start(seeds[rows], variation, own, needs_goal))
        starts = Starts.joined(parts)

        self.seeds = seeds
        self.factors = starts.factors
        self.steps = np.zeros(len(seeds), np.int64)
        self.state_given = starts.state_given
        self.goal_given = starts.goal_given
        self._diverged_at_start = ~np.isfinite(starts.state).all(1)
        self.state = np.where(self._diverged_at_start[:, None], 0.0, starts.state)
        self._set_goal(starts.goal)
        self.variation_space.show(self.factors)

    def _start(self, seeds: np.ndarray, variation: Variation, own: dict[str, Any], needs_goal: bool) -> Starts:
        factors = variation.draw(seeds)
        given: Arrays = {}
        for option in ("state", "goal_state"):
            if own.get(option) is not None:
                partial = given_states(option, own[option], len(seeds), self.state_sizes)
                given[option] = self.complete(partial, factors, seeds)
        labels = {key: label for option in given for key, label in self.labels_for(option, given[option]).items()}
        if not variation.is_whole_scene:
            factors = making_room(given, self.valid, factors, variation, seeds)
        state = given["state"] if "state" in given else self.initial(factors, seeds)
        goal = given.get("goal_state")
        if goal is None and needs_goal:
            goal = self.task_goal(state, factors, seeds)
        factors |= {key: label.astype(factors[key].dtype) for key, label in labels.items()}
        state_given = np.full(len(seeds), "state" in given)
        goal_given = np.full(len(seeds), "goal_state" in given)
        return Starts(factors, state, goal, state_given, goal_given)

    def _set_goal(self, goal: np.ndarray | None) -> None:
        self.goal = None if goal is None else np.nan_to_num(goal)
        described = {} if self.goal is None else self.describe(self.goal)
        self._goal_info = {f"goal_{name}": values for name, values in described.items()}

    def ensure_goal(self) -> None:
        """Give the current episodes a goal to show, in an env that needs none."""
        if self.goal is None:
            self._set_goal(self.task_goal(self.state, self.factors, self.seeds))

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        before = self.state
        after = self.advance(before, actions, self.factors, active & ~self._diverged_at_start)
        diverged = None
        if not all_finite(after) or np.count_nonzero(self._diverged_at_start):
            diverged = active & (self._diverged_at_start | ~np.isfinite(after).all(1))
            active = active & ~diverged
        self.state = np.where(active[:, None], after, before)
        self.steps = self.steps + active
        outcome = self._judged_by_goal(Outcome(*self.score(before, actions)))
        return outcome._replace(diverged=diverged) if diverged is not None and diverged.any() else outcome

    def _judged_by_goal(self, own: Outcome) -> Outcome:
        """Reaching the goal is success where the user has given one, and where the env has no success of its own."""
        always = self.has_goal and own.success is None
        if self.goal is None or not (always or np.count_nonzero(self.goal_given)):
            return own
        judged = self.goal_given | always
        reached = self.reached(self.state, self.goal, self.factors)
        own_success = np.zeros_like(reached) if own.success is None else own.success
        failed = own.terminated & ~own_success
        # A goal that nobody has set is no reason to cut exploration short.
        finished = reached & (self.goal_given | self.has_task)
        return own._replace(
            success=np.where(judged, reached, own_success),
            terminated=np.where(judged, failed | finished, own.terminated),
        )

    @property
    def reports_success(self) -> bool:
        return self.has_success or bool(self.goal_given.any())

    def observation(self) -> Arrays:
        return self.observe(self.state, self.factors)

    def info(self) -> Arrays:
        return {**self.describe(self.state), "sim_state": self.state, **self._goal_info}

    def info_spaces(self) -> dict[str, gym.Space]:
        state = np.zeros((1, self.state_sizes[-1]))
        entries = {**self.describe(state), "sim_state": state}
        return _unbounded_spaces({key: values for key, values in entries.items() if values.dtype.kind == "f"})

    def add_view(self, kind: str) -> None:
        """Also draw `depth` or a `mask` from every camera."""
        if not self._overrides("render_view"):
            raise ValueError(f"{type(self).__name__} cannot draw a {kind} picture: it has no render_view.")
        self.view_kinds = (*self.view_kinds, kind)

    @property
    def goal_images(self) -> dict[str, str]:
        names = {column: view.goal_column for column, view in self.views.items() if view.kind == "pixels"}
        own_entries = getattr(self.single_observation_space, "spaces", ())
        return {column: f"{name}_image" if name in own_entries else name for column, name in names.items()}

    def frames(self, shape: tuple[int, int], view: View = MAIN_VIEW) -> np.ndarray:
        return self.render_view(self.state, {**self.factors, STEP: self.steps}, shape, view)

    def goal_frames(self, shape: tuple[int, int], view: View = MAIN_VIEW) -> np.ndarray | None:
        return None if self.goal is None else self.render_view(self.goal, self.factors, shape, view)

    def lazy_frames(
        self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View = MAIN_VIEW
    ) -> LazyColumn:
        """The frames of these rows, drawn only as they are read."""

        def draw(rows: Any) -> np.ndarray:
            return self.render_view(state[rows], take(factors, rows), shape, view)

        return LazyColumn((len(state), *view.frame_shape(shape)), view.dtype, draw)


def _unbounded_spaces(entries: Arrays) -> dict[str, gym.Space]:
    """For each array, the space of all rows of that shape and dtype."""
    spaces: dict[str, gym.Space] = {}
    for key, values in entries.items():
        low, high = (0, 1) if values.dtype == bool else (-np.inf, np.inf)
        if values.dtype.kind in "iu":
            low, high = np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
        spaces[key] = gym.spaces.Box(low, high, values.shape[1:], values.dtype.type)
    return spaces
