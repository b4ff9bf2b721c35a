"""Test episodes taken from those of a dataset that a model was not trained on."""

from dataclasses import replace

import numpy as np

from stable_worldmodel.data.identity import TrainedOn, twin_groups
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.evaluation.sources.live import DatasetOrigin
from stable_worldmodel.evaluation.sources.restoring import Restorer, read_finite
from stable_worldmodel.evaluation.staging import Pairs, Stager, batch_size, batches, completed
from stable_worldmodel.evaluation.suite import Suite, located
from stable_worldmodel.evaluation.testsets import TestSet
from stable_worldmodel.shifts import ShiftSpec, stored_specs
from stable_worldmodel.shifts.schedules import Schedule
from stable_worldmodel.world import World

_CANDIDATES_PER_PAIR = 20


def held_out_episodes(reader: EpisodeReader, trained_on: TrainedOn, steps: int, seed: int) -> np.ndarray:
    """In random order, those that the model never saw and that last `steps` steps. Of twins there is one."""
    unseen = ~trained_on.holds(reader)
    if not unseen.any():
        raise ValueError(f"The model was trained on every episode of {reader.path}; test on other episodes.")
    usable = np.flatnonzero(unseen & (reader.lengths > steps))
    usable = usable[np.sort(np.unique(twin_groups(reader)[usable], return_index=True)[1])]
    if len(usable) < 2:
        raise ValueError(
            f"{reader.path} has too few episodes: {len(usable)} held-out ones have the {steps} steps of goal_offset, "
            "and an interval takes two."
        )
    return np.random.default_rng(seed).permutation(usable)


def restored(suite: Suite, restorer: Restorer, trained_on: TrainedOn, world: World) -> tuple[TestSet, DatasetOrigin]:
    """A test set whose starts, factors, actions and shifts are the dataset's. Each episode gives one start."""
    env = world.envs
    reader = restorer.reader
    shifts = _shifts_to_repeat(reader)
    further = [shift for shift in suite.shifts if shift not in shifts]
    suite = completed(replace(suite, shifts=[*shifts, *further], warmup=0), env)
    stager = Stager(suite, world)
    episodes = held_out_episodes(reader, trained_on, stager.goal_offset, suite.seed)
    episodes = episodes[: _CANDIDATES_PER_PAIR * suite.episodes]
    # A schedule counts from an episode's first step, and so does the env's own task.
    from_the_first_step = any(shift.schedule for shift in shifts) or (suite.goals == "task" and env.has_goal)
    rooms = np.ones_like(episodes) if from_the_first_step else reader.lengths[episodes] - stager.goal_offset
    rng = np.random.default_rng(suite.seed)
    steps = {each: rng.permutation(room)[:_CANDIDATES_PER_PAIR] for each, room in zip(episodes, rooms, strict=True)}

    def pairs_at(rows: np.ndarray) -> Pairs:
        actions = read_finite(reader, "action", rows[:, None] + np.arange(stager.goal_offset))
        return Pairs.from_recorded(restorer.starts(rows, suite.seed), actions)

    chosen: dict[int, int] = {}  # episode to the row of its start
    for attempt in range(_CANDIDATES_PER_PAIR):
        waiting = [episode for episode in episodes if episode not in chosen and attempt < len(steps[episode])]
        candidates = np.array([(each, reader.offsets[each] + steps[each][attempt]) for each in waiting], int)
        for some in batches(len(candidates), min(batch_size(suite), 2 * suite.episodes)):
            if len(chosen) < suite.episodes:
                with located(suite.source):
                    keep = stager.nominal(pairs_at(candidates[some, 1])).keep
                chosen |= dict(candidates[some][keep].tolist())
    if len(chosen) < 2:
        raise ValueError(f"{reader.path} has fewer than two held-out episodes with an unsolved start.")

    kept, rows = np.array(list(chosen.items())[: suite.episodes]).T
    restorer.require_same_renderer(rows[:1])
    beginnings = restorer.starts(reader.offsets[kept], suite.seed)
    return TestSet.stage(stager, pairs_at(rows)), DatasetOrigin(reader.path.name, beginnings)


def _shifts_to_repeat(reader: EpisodeReader) -> list[ShiftSpec]:
    """The file's, but for those that the recorded factors hold already."""
    with located(reader.path):
        shifts = stored_specs(reader.shifts)
    return [each for each in shifts if not (each.shift_class.shows_in_factors and Schedule.parse(each.schedule)(0))]
