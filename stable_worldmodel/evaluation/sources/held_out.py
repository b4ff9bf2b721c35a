"""Test episodes taken from those of a dataset that a model was not trained on."""

from dataclasses import replace

import numpy as np

from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data.identity import TrainedOn, twin_groups
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import CLEAN, LABEL, STEP
from stable_worldmodel.evaluation.sources.live import DatasetOrigin
from stable_worldmodel.evaluation.staging import Pairs, Stager, Starts, batch_size, batches, completed
from stable_worldmodel.evaluation.suite import Suite, located
from stable_worldmodel.evaluation.testsets import TestSet
from stable_worldmodel.shifts import ShiftSpec, stored_specs
from stable_worldmodel.shifts.schedules import Schedule
from stable_worldmodel.world import World
from stable_worldmodel.world.replay import require_same_picture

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


def read_finite(reader: EpisodeReader, column: str, rows: np.ndarray) -> np.ndarray:
    values = reader.read(column, rows)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = rows[tuple(np.argwhere(~np.isfinite(values))[0][: rows.ndim])]
        episode = np.searchsorted(reader.offsets, row, "right") - 1
        raise ValueError(
            f"{reader.path} has NaN or infinity in {column!r}, episode {episode}, step {row - reader.offsets[episode]}."
        )
    return values


def restorable_column(reader: EpisodeReader, env: Simulator) -> str | None:
    """The column from which the env can be set to a recorded state."""
    for name in (CLEAN + "sim_state", "sim_state", CLEAN + "state", "state"):
        if name in reader.columns and reader.columns[name].shape[1:] in [(size,) for size in env.state_sizes]:
            return name
    return None


def restored(suite: Suite, reader: EpisodeReader, trained_on: TrainedOn, world: World) -> tuple[TestSet, DatasetOrigin]:
    """A test set whose starts, factors, actions and shifts are the dataset's. Each episode gives one start."""
    env = world.envs
    assert isinstance(env, Simulator)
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
    orders = [rng.permutation(room)[:_CANDIDATES_PER_PAIR] for room in rooms]

    def pairs_at(rows: np.ndarray) -> Pairs:
        actions = read_finite(reader, "action", rows[:, None] + np.arange(stager.goal_offset))
        return Pairs.from_recorded(_starts_at(reader, env, rows, suite.seed), actions)

    chosen: dict[int, int] = {}  # episode to the row of its start
    for attempt in range(_CANDIDATES_PER_PAIR):
        untried = [(e, order[attempt]) for e, order in zip(episodes, orders, strict=True) if attempt < len(order)]
        candidates = np.array([(e, reader.offsets[e] + step) for e, step in untried if e not in chosen], int)
        for some in batches(len(candidates), min(batch_size(suite), 2 * suite.episodes)):
            if len(chosen) < suite.episodes:
                with located(suite.source):
                    keep = stager.nominal(pairs_at(candidates[some, 1])).keep
                chosen |= dict(candidates[some][keep].tolist())
    if len(chosen) < 2:
        raise ValueError(f"{reader.path} has fewer than two held-out episodes with an unsolved start.")

    kept, rows = np.array(list(chosen.items())[: suite.episodes]).T
    _check_picture(reader, env, rows[:1])
    beginnings = _starts_at(reader, env, reader.offsets[kept], suite.seed)
    return TestSet.stage(stager, pairs_at(rows)), DatasetOrigin(reader.path.name, beginnings)


def _shifts_to_repeat(reader: EpisodeReader) -> list[ShiftSpec]:
    """The file's, but for those that the recorded factors hold already."""
    with located(reader.path):
        shifts = stored_specs(reader.shifts)
    return [each for each in shifts if not (each.shift_class.shows_in_factors and Schedule.parse(each.schedule)(0))]


def _starts_at(reader: EpisodeReader, env: Simulator, rows: np.ndarray, seed: int) -> Starts:
    column = restorable_column(reader, env)
    assert column is not None
    seeds = episode_seeds(seed, rows.tolist(), test=True)
    factors = env.variation_space.defaults(len(rows))
    for key, default in factors.items():
        if LABEL + key in reader.columns:
            factors[key] = read_finite(reader, LABEL + key, rows).reshape(default.shape).astype(default.dtype)
    state = env.complete(read_finite(reader, column, rows).astype(float), factors, seeds)
    return Starts(seeds, factors=factors, state=state)


def _check_picture(reader: EpisodeReader, env: Simulator, rows: np.ndarray) -> None:
    if "pixels" in reader.columns and reader.origin and not reader.shifts:
        starts = _starts_at(reader, env, rows, seed=0)
        assert starts.state is not None
        steps = {STEP: reader.read(STEP, rows)} if STEP in reader.columns else {}
        require_same_picture(env, starts.state, starts.factors | steps, reader.read("pixels", rows), str(reader.path))


def picture_error(reader: EpisodeReader, env: Simulator) -> float:
    """How many levels, on average, the env's picture of the first recorded state lies from the recorded frame."""
    row = np.zeros(1, int)
    frames = reader.read("pixels", row)
    starts = _starts_at(reader, env, row, seed=0)
    assert starts.state is not None
    return float(np.abs(env.render(starts.state, starts.factors, frames.shape[1:3]).astype(int) - frames).mean())
