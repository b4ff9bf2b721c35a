"""Test episodes that run in an env."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from stable_worldmodel.data.novelty import Novelty
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import CLEAN, scene_of
from stable_worldmodel.evaluation import novelty
from stable_worldmodel.evaluation.agent import Agent
from stable_worldmodel.evaluation.entries import Entry, env_entries, sample_episodes
from stable_worldmodel.evaluation.pictures import Pictures, thumbnails
from stable_worldmodel.evaluation.prediction import StateReader
from stable_worldmodel.evaluation.rollouts import Rollout, Trajectories
from stable_worldmodel.evaluation.sources.base import EpisodeSource
from stable_worldmodel.evaluation.staging import Starts, batch_size, batches
from stable_worldmodel.evaluation.testsets import TestSet
from stable_worldmodel.planning import WorldModelPolicy, ceiling_policy
from stable_worldmodel.policy import BasePolicy, DoNothingPolicy, RandomPolicy, ReplayPolicy
from stable_worldmodel.shifts import is_image
from stable_worldmodel.variation import take
from stable_worldmodel.world import World
from stable_worldmodel.world.playing import Job
from stable_worldmodel.wrapper.default import flatten

_PICTURE_SHAPE = (96, 96)
_FILM_FRAMES = 32
_OTHER_BYTES_PER_ROW = 2048


@dataclass(frozen=True)
class DatasetOrigin:
    """Attributes: `beginnings` are the first rows of the recorded episodes from whose middle the starts are taken."""

    name: str
    beginnings: Starts


class LiveSource(EpisodeSource):
    """Args: `ceiling` is a policy that plans on the true simulator."""

    def __init__(
        self,
        agent: Agent,
        testset: TestSet,
        world: World,
        origin: DatasetOrigin | None = None,
        ceiling: BasePolicy | None = None,
    ) -> None:
        self.agent = agent
        self.testset = testset
        self.world = world
        self.env = world.envs
        self.simulator = self.env if isinstance(self.env, Simulator) else None
        self.space = self.env.variation_space
        self.acts = agent.can_act(self.env)
        self.data = origin.name if origin else None
        self._origin = origin
        self._scenario_starts = lru_cache(maxsize=2)(partial(testset.starts, space=self.space))
        self._baselines: dict[str, BasePolicy] = {"random": RandomPolicy(), "do_nothing": DoNothingPolicy()}
        if ceiling is not None:
            self._baselines["ceiling"] = ceiling
        world.set_shifts([])
        self._observed = flatten(world.single_observation_space)
        self._sees = any(is_image(self._observed[key]) for key in self._observed_keys() if key in self._observed)
        self.state_reader = self._state_reader()

    def _state_reader(self) -> StateReader | None:
        model = self.agent.model
        if model is None or not model.card.probed or model.card.state_column is None:
            return None
        column = model.card.state_column.removeprefix(CLEAN)
        first_step = self._starts(0, np.arange(1)).play(self.world, DoNothingPolicy(), steps=1)
        if column not in first_step:
            return None
        positions = self.simulator.positions if self.simulator and column == "sim_state" else np.asarray

        @cache
        def sample() -> np.ndarray:
            states = sample_episodes(self.world).episodes.columns[column][:]
            return positions(states.reshape(len(states), -1))

        extrapolates = model.state_probe is not None and not model.state_probe.bounded
        return StateReader(column, positions, model.read_state, sample, extrapolates)

    def world_settings(self) -> WorldSettings:
        return replace(self.world.to_settings(), shifts=())

    def for_another_process(self) -> Callable[[], LiveSource]:
        self.world.set_shifts([])
        agent = copy.deepcopy(self.agent, {id(self.env): None})  # an env may hold pointers
        return partial(_made_anew, agent, self.testset, Job.of(self.world, None), "ceiling" in self._baselines)

    def close(self) -> None:
        self.world.close()

    def entries(self) -> list[Entry]:
        self.world.set_shifts([])
        return agent_entries(self.agent, self.world)

    def identity(self) -> str:
        return repr([self.world.env_kwargs, self.env.renderer, list(self._baselines)])

    def frame_bytes(self) -> int:
        stored = [space for key, space in self._observed.items() if key not in self.env.goal_keys]
        row = _OTHER_BYTES_PER_ROW + sum(int(np.prod(space.shape or ())) for space in stored if is_image(space))
        return row * (max(self.testset.budget, self.testset.goal_offset) + 1)

    def _starts(self, index: int, rows: np.ndarray) -> Starts:
        return self._scenario_starts(index).take(rows)

    def _set_shifts(self, index: int, blind: bool = False) -> None:
        """A `blind` policy looks at nothing, so observation shifts would only cost time."""
        shifts = [shift for shift in self.shifts(index) if not (blind and shift.target == "observation")]
        shiftable = self.env.info_spaces() | self._observed
        self.world.set_shifts(self.agent.aimed(shifts, shiftable, self.env.goal_keys))

    def replay(self, index: int, rows: np.ndarray, steps: int | None = None) -> Trajectories:
        self._set_shifts(index)
        policy = ReplayPolicy(self.testset.actions[rows])
        steps = steps or self.testset.goal_offset
        replay = self._starts(index, rows).play(self.world, policy, steps, stride=self.agent.frameskip)
        if self.agent.model:
            first_row = {key: replay.read(key, np.arange(0)) for key in self.agent.model.spec.keys if key in replay}
            self.agent.model.spec.require_fit({key: values[0] for key, values in first_row.items()}, "this env")
        return replay

    def control(self, index: int, rows: np.ndarray) -> Trajectories | None:
        if not self.acts:
            return None
        self._set_shifts(index)
        starts = self._starts(index, rows)
        return starts.play(self.world, self.agent.policy, self.testset.budget, stride=self.agent.frameskip)

    def control_baselines(self, index: int, rows: np.ndarray) -> dict[str, Trajectories]:
        if not self.acts:
            return {}
        self._set_shifts(index, blind=True)
        starts = self._starts(index, rows)
        return {name: starts.play(self.world, each, self.testset.budget) for name, each in self._baselines.items()}

    def baseline_key(self, index: int) -> str:
        return self._scenario_starts(index).dynamics_key(self.space, self.shifts(index))

    def _shifts_a_goal(self, index: int) -> bool:
        own = self.testset.suite.scenarios[index].shifts
        return self.acts and any(key in self.env.goal_keys for shift in own for key in shift.keys or ())

    def _observed_keys(self) -> Sequence[str]:
        if self.agent.reads is not None:
            return self.agent.reads
        unread = () if self.agent.policy.reads_pixels else (*self.env.views, *self.env.goal_images.values())
        return [key for key in self._observed if key not in unread]

    def novelty(self, index: int) -> Novelty:
        seen = self.agent.seen
        if seen.looks is None:
            return seen.novelty({})
        self._set_shifts(index, blind=True)
        shifts = self.shifts(index)
        factors_change = any(shift.schedule and shift.shift_class.shows_in_factors for shift in shifts)
        steps = max(self.testset.budget, self.testset.goal_offset) if factors_change else 1
        beginnings = self._beginnings(index)
        rows = np.flatnonzero(self.testset.scenes["keep"][index])
        rows = rows if len(rows) else np.arange(len(self.testset.seeds))
        parts = [
            beginnings.take(rows[some]).play(self.world, DoNothingPolicy(), steps)
            for some in batches(len(rows), batch_size(self.testset.suite))
        ]
        conditions = novelty.Conditions.of(parts, seen.start_column)
        changed = self.testset.suite.scenarios[index].changed_factors(self.space)
        return (
            novelty.of_conditions(seen, conditions, self.space, self._sees, shifts, self.agent.reads)
            + novelty.of_contrast(seen, conditions, self.space, changed if self._sees else ())
            + novelty.of_env(self.agent.world, self.world.to_settings())
        )

    def _beginnings(self, index: int) -> Starts:
        """The episodes from their first step, as training episodes were measured. A start may lie later."""
        starts = self._scenario_starts(index)
        suite = self.testset.suite
        if self._origin:
            recorded = self._origin.beginnings
            lasting = {key: values for key, values in starts.factors.items() if self.space.leaves[key].kind != "start"}
            return replace(recorded, factors=recorded.factors | lasting)
        if suite.warmup:
            return Starts(starts.seeds, suite.options(suite.scenarios[index], self.space))
        return replace(starts, goal=None)

    def pictures(self, index: int, rows: np.ndarray, rollout: Rollout) -> Pictures:
        pictures = super().pictures(index, rows, rollout)
        if rows[0] == 0:
            pictures = replace(pictures, goal=self._goal_frame(index, row=0))
        if rollout.control is None:
            return pictures
        control = rollout.control
        scores = control.scores
        candidates = self.testset.scenes["keep"][index, rows]
        if scores.success is not None:
            candidates = candidates & ~scores.success
        if not candidates.any():
            return pictures
        failed = int(candidates.argmax())
        if scores.success is None:
            failed = int(np.where(candidates, scores.returns, np.inf).argmin())
        length = control.episodes.lengths[failed]
        every = self.agent.frameskip * (1 + length // self.agent.frameskip // _FILM_FRAMES)
        film = self.frames(index, control, control.rows(np.arange(0, length, every))[failed])
        return replace(pictures, failure=film, failure_goal=self._goal_frame(index, rows[failed]))

    def frames(self, index: int, trajectories: Trajectories, rows: np.ndarray) -> np.ndarray | None:
        """For an agent that is shown no image, pictures of the state."""
        frames = super().frames(index, trajectories, rows)
        if frames is not None or self.simulator is None:
            return frames
        columns = trajectories.episodes.columns
        states = columns.get(CLEAN + "sim_state", columns["sim_state"])[rows]
        return thumbnails(self.simulator.render(states, take(scene_of(columns), rows), self._picture_shape))

    def _goal_frame(self, index: int, row: int) -> np.ndarray | None:
        if self.simulator is None or not self.env.has_goal:
            return None
        self._set_shifts(index, blind=True)
        self._starts(index, np.array([row])).play(self.world, DoNothingPolicy(), steps=1)
        frames = self.simulator.goal_frames(self._picture_shape)
        return None if frames is None else thumbnails(frames)[0]

    @property
    def _picture_shape(self) -> tuple[int, int]:
        return self.world.image_shape or _PICTURE_SHAPE


def _made_anew(agent: Agent, testset: TestSet, job: Job, has_ceiling: bool) -> LiveSource:
    assert isinstance(agent.policy, WorldModelPolicy)
    ceiling = ceiling_policy(agent.policy, job.settings) if has_ceiling else None
    return LiveSource(agent, testset, job.make_world(), ceiling=ceiling)


def agent_entries(agent: Agent, world: World) -> list[Entry]:
    entries = env_entries(world, agent.reads)
    return entries if agent.model or agent.policy.reads_pixels else [each for each in entries if not each.is_image]
