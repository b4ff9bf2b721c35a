"""From a suite to its episodes: drawing start/goal pairs, and setting them up in each scenario."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.batch import BatchEnv
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import factors_of
from stable_worldmodel.evaluation.rollouts import Trajectories
from stable_worldmodel.evaluation.suite import Scenario, Suite, located
from stable_worldmodel.policy import BasePolicy, DoNothingPolicy, ReplayPolicy
from stable_worldmodel.shifts import ShiftSpec
from stable_worldmodel.spaces import Dict
from stable_worldmodel.variation import Factors, Variation, take
from stable_worldmodel.world import World

GOAL_OFFSET = 25
BUDGET = 50
_STEPS_AT_ONCE = 200_000
_MAX_TRIES_PER_PAIR = 200
_MAX_TRIES_FOR_THE_FIRST = 1000


@dataclass(frozen=True)
class Starts:
    """How a batch of episodes begins: from `options`, or in a simulator from whole states and factors."""

    seeds: np.ndarray
    options: Mapping[str, Any] = field(default_factory=dict)
    factors: Factors = field(default_factory=dict)
    state: np.ndarray | None = None
    goal: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Starts:
        state = None if self.state is None else self.state[rows]
        goal = None if self.goal is None else self.goal[rows]
        return Starts(self.seeds[rows], self.options, take(self.factors, rows), state, goal)

    def play(self, world: World, policy: BasePolicy, steps: int, stride: int | None = None) -> Trajectories:
        """Under the world's current shifts. Pixels are there at every `stride`-th step, or without one not at all."""
        given = {"state": self.state, "goal_state": self.goal}
        options = {**self.options, **{name: values for name, values in given.items() if values is not None}}
        episodes = world.rollout(
            self.seeds,
            options,
            pixels=stride is not None,
            pins=self.factors,
            stride=stride or 1,
            policy=policy,
            max_steps=steps,
            allow_divergence=True,
        )
        return Trajectories(episodes)

    def dynamics_key(self, space: Dict, shifts: Sequence[ShiftSpec]) -> str:
        """The same for two batches that differ only in how they look, so that a blind policy fares alike in them."""
        variation = Variation(space, self.options)
        arrays = {**variation.ranges, **variation.pinned, **self.factors}
        digest = sha256(repr([shift.to_dict() for shift in shifts if shift.target != "observation"]).encode())
        for key in sorted(arrays):
            if space.leaves[key].kind != "appearance":
                digest.update(key.encode() + np.asarray(arrays[key]).tobytes())
        for values in (self.seeds, self.state, self.goal):
            digest.update(b"" if values is None else values.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class Pairs:
    """What all scenarios share of each episode.

    Attributes:
        actions: (episodes, goal_offset, ...), which lead from a start to its goal.
        warmup_actions: the first `warmup_steps` of these lead from an episode's reset to its start.
        recorded: the starts, if they come from a dataset.
    """

    seeds: np.ndarray
    actions: np.ndarray
    warmup_actions: np.ndarray
    warmup_steps: np.ndarray
    recorded: Starts | None = None

    @classmethod
    def from_recorded(cls, starts: Starts, actions: np.ndarray) -> Pairs:
        return cls(starts.seeds, actions, actions[:, :0], np.zeros(len(actions), int), starts)

    def take(self, rows: np.ndarray) -> Pairs:
        recorded = self.recorded and self.recorded.take(rows)
        return Pairs(self.seeds[rows], self.actions[rows], self.warmup_actions[rows], self.warmup_steps[rows], recorded)


@dataclass(frozen=True)
class Staged:
    """A scenario's episodes.

    Attributes:
        keep: false where the scenario has made a pair trivial or impossible.
        shifted_factors: the factors at the first step. `starts` has them as they are before the dynamics shifts,
            which are applied again at every run.
    """

    starts: Starts
    keep: np.ndarray
    shifted_factors: Factors = field(default_factory=dict)


def batches(count: int, size: int) -> Iterator[np.ndarray]:
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def batch_size(suite: Suite) -> int:
    """How many episodes to hold in memory at once, without their pixels."""
    longest = max(suite.budget or 0, (suite.goal_offset or 0) + (suite.warmup or 0))
    return max(1, min(_STEPS_AT_ONCE // longest, 4096))


def completed(suite: Suite, env: BatchEnv) -> Suite:
    """The suite with what it leaves to the env filled in."""
    recipe = env.recipe
    if suite.goals == "task" and env.has_goal and not env.has_task:
        raise ValueError(f"{suite.source}: this env has no task of its own; use `goals: fixed`.")
    if suite.pairs is not None:
        with located(suite.source):
            suite = replace(suite, pairs=checks.choose("kind of pairs", suite.pairs, env.pairs))
    usual_budget = recipe.task_budget if suite.goals == "task" else recipe.budget or BUDGET
    goals = suite.goals if env.has_goal else "task"
    warmup = recipe.warmup if suite.warmup is None else suite.warmup
    return replace(
        suite,
        goals=goals,
        goal_offset=suite.goal_offset or recipe.goal_offset or GOAL_OFFSET,
        budget=suite.budget or usual_budget,
        warmup=0 if goals == "task" else warmup,
    )


class Stager:
    """Sets up a completed suite's scenarios in a world."""

    def __init__(self, suite: Suite, world: World) -> None:
        assert suite.goal_offset and suite.budget
        self.suite = suite
        self.world = world
        self.space = world.envs.variation_space
        self.simulator = world.envs if isinstance(world.envs, Simulator) else None
        self.goal_offset = suite.goal_offset
        self.budget = suite.budget
        self._idle_successes: dict[str, np.ndarray] = {}

    def draw(self) -> Pairs:
        """Fresh pairs that are worth planning, from the test stream, which shares no seed with any dataset."""
        wanted = self.suite.episodes
        size = min(max(wanted, 16), batch_size(self.suite))
        found: list[Pairs] = []
        tried = 0
        while (count := sum(len(pairs.seeds) for pairs in found)) < wanted:
            if tried > (_MAX_TRIES_PER_PAIR * max(wanted, 16) if count else _MAX_TRIES_FOR_THE_FIRST):
                raise ValueError(
                    f"only {count} of {tried:,} start/goal pairs are worth planning: the others start solved, hardly "
                    "move anything, diverge, or are solved by doing nothing. Raise goal_offset."
                )
            candidates = self._explore(episode_seeds(self.suite.seed, range(tried, tried + size), test=True))
            found.append(candidates.take(np.flatnonzero(self.nominal(candidates).keep)))
            tried += size
        names = ("seeds", "actions", "warmup_actions", "warmup_steps")
        joined: dict[str, Any] = {name: np.concatenate([getattr(pairs, name) for pairs in found]) for name in names}
        return Pairs(**joined).take(np.arange(wanted))

    def _explore(self, seeds: np.ndarray) -> Pairs:
        """Let the env's collection policy act."""
        nominal = self.suite.scenarios[0]
        warmup = self.suite.warmup or 0
        self._set_shifts(nominal)
        starts = Starts(seeds, self.suite.options(nominal, self.space))
        explored = starts.play(self.world, self.world.envs.collection_policy(), warmup + self.goal_offset)
        steps = np.arange(warmup + self.goal_offset)
        actions = explored.read("action", steps)
        # An episode that ended early has no more actions; its first stands in for them.
        ended = ~explored.reaches(steps + 1)
        actions[ended] = np.nan_to_num(actions[np.nonzero(ended)[0], 0])
        warmup_steps = seeds % (warmup + 1)
        after_warmup = warmup_steps[:, None] + np.arange(self.goal_offset)
        return Pairs(seeds, actions[np.arange(len(seeds))[:, None], after_warmup], actions[:, :warmup], warmup_steps)

    def nominal(self, pairs: Pairs) -> Staged:
        return self.stage(self.suite.scenarios[0], pairs, nominal=None)

    def stage(self, scenario: Scenario, pairs: Pairs, nominal: Staged | None) -> Staged:
        shifts = self._set_shifts(scenario)
        options = self.suite.options(scenario, self.space)
        if self.simulator is None:
            starts = Starts(pairs.seeds, options)
            starts.play(self.world, DoNothingPolicy(), steps=1)  # raises if the scenario is impossible
            return Staged(starts, keep=~self._solved_by_idling(starts, shifts))

        if pairs.recorded:
            staged = self._over_recorded(pairs.recorded, options)
        else:
            staged = self._fresh(scenario, pairs, options, nominal)
        if self.suite.goals != "task":
            staged = self._with_goals(staged, pairs, nominal)
        return replace(staged, keep=staged.keep & ~self._solved_by_idling(staged.starts, shifts))

    def _set_shifts(self, scenario: Scenario) -> list[ShiftSpec]:
        """Those that make up a scenario's env. What it does to the agent's actions is the agent's trouble."""
        shifts = [shift for shift in self.suite.shifts if shift.target != "observation"]
        shifts += [shift for shift in scenario.shifts if shift.target == "dynamics"]
        self.world.set_shifts(shifts)
        return shifts

    def _fresh(self, scenario: Scenario, pairs: Pairs, options: Mapping[str, Any], nominal: Staged | None) -> Staged:
        """Starts from a reset. After a warm-up they are the nominal ones, where the scenario leaves those possible."""
        assert self.simulator is not None
        unwarmed = Starts(pairs.seeds, options)
        first_step = unwarmed.play(self.world, DoNothingPolicy(), steps=1)
        shifted = _first_factors(first_step)
        starts = Starts(pairs.seeds, factors=shifted | self.world.pipeline.unshifted())
        state = first_step.read("sim_state")[:, 0]
        sound = ~first_step.diverged
        if not pairs.warmup_steps.any():
            return Staged(replace(starts, state=state), sound, shifted)

        keeps_nominal = np.zeros(len(state), bool)
        moves_starts = any(self.space.leaves[key].kind == "start" for key in scenario.changed_factors(self.space))
        if nominal is not None and not moves_starts:
            assert nominal.starts.state is not None
            state = nominal.starts.state
            keeps_nominal = self._still_valid(state, shifted, nominal.shifted_factors)
        if not keeps_nominal.all():
            warmed = unwarmed.play(self.world, ReplayPolicy(pairs.warmup_actions), pairs.warmup_actions.shape[1])
            rows = warmed.episodes.offsets + np.minimum(pairs.warmup_steps, warmed.episodes.lengths - 1)
            state = np.where(keeps_nominal[:, None], state, warmed.episodes.columns["sim_state"][rows])
            sound &= keeps_nominal | (pairs.warmup_steps < warmed.episodes.lengths)
        return Staged(replace(starts, state=state), sound, shifted)

    def _over_recorded(self, recorded: Starts, options: Mapping[str, Any]) -> Staged:
        """A scenario's factors over the recorded ones, keeping the recorded states that they leave possible."""
        assert recorded.state is not None
        variation = Variation(self.space, options, always=())
        # A recorded start cannot give way to a pin, so the rules about starts are no reason to refuse one.
        variation.constraints = [
            rule
            for rule in variation.constraints
            if not variation.ranges.keys().isdisjoint(rule.keys)
            or all(self.space.leaves[key].kind != "start" for key in rule.keys)
        ]
        starts = replace(recorded, factors=variation.redraw(recorded.factors, recorded.seeds))
        shifted = _first_factors(starts.play(self.world, DoNothingPolicy(), steps=1))
        return Staged(starts, self._still_valid(recorded.state, shifted, recorded.factors), shifted)

    def _still_valid(self, state: np.ndarray, factors: Factors, former: Factors) -> np.ndarray:
        """False where a change of factors has made a state impossible, as a thicker wall does."""
        assert self.simulator is not None
        return self.simulator.valid(state, factors) | ~self.simulator.valid(state, former)

    def _with_goals(self, staged: Staged, pairs: Pairs, nominal: Staged | None) -> Staged:
        """The starts with their goals, keeping the pairs that are worth planning."""
        env = self.simulator
        starts = staged.starts
        assert env is not None and starts.state is not None
        factors = staged.shifted_factors
        goal = starts.state
        keeps_nominal = np.zeros(len(goal), bool)
        if nominal is not None and nominal.starts.goal is not None:
            same_dynamics = self._key(starts) == self._key(replace(nominal.starts, goal=None), self.suite.shifts)
            if self.suite.goals == "fixed" or same_dynamics:
                goal = nominal.starts.goal
                keeps_nominal = self._still_valid(goal, factors, nominal.shifted_factors)
        sound = keeps_nominal
        if not keeps_nominal.all():
            replay = starts.play(self.world, ReplayPolicy(pairs.actions), self.goal_offset)
            goal = np.where(keeps_nominal[:, None], goal, replay.read("sim_state")[:, -1])
            sound = keeps_nominal | ~replay.diverged

        worthwhile = sound & env.worth_planning(starts.state, goal, factors) & ~env.reached(starts.state, goal, factors)
        if self.suite.pairs:
            worthwhile &= env.pairs[self.suite.pairs](starts.state, goal, factors)
        return Staged(replace(starts, goal=goal), staged.keep & worthwhile, factors)

    def _key(self, starts: Starts, shifts: Sequence[ShiftSpec] | None = None) -> str:
        return starts.dynamics_key(self.space, self.world.pipeline.specs if shifts is None else shifts)

    def _solved_by_idling(self, starts: Starts, shifts: Sequence[ShiftSpec]) -> np.ndarray:
        """Momentum or gravity may reach a goal alone, and some tasks start solved."""
        if not self.world.envs.has_success:
            return np.zeros(len(starts.seeds), bool)
        key = self._key(starts, shifts)
        if key not in self._idle_successes:
            idled = starts.play(self.world, DoNothingPolicy(), self.budget)
            self._idle_successes[key] = np.asarray(idled.scores.success, bool)
        return self._idle_successes[key]


def _first_factors(trajectories: Trajectories) -> Factors:
    return take(factors_of(trajectories.episodes.columns), trajectories.episodes.offsets)
