"""Shifts on recorded episodes."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel.episode import CLEAN, Episodes
from stable_worldmodel.shifts.base import is_image
from stable_worldmodel.shifts.pipeline import Pipeline


def space_of(column: Any) -> gym.spaces.Box:
    """The widest space of a column's rows."""
    whole = column.dtype.kind in "iu"
    low, high = (np.iinfo(column.dtype).min, np.iinfo(column.dtype).max) if whole else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, column.shape[1:], column.dtype)


def shift_episodes(episodes: Episodes, shifts: Any, observations: Iterable[str], seeds: np.ndarray) -> Episodes:
    """What a World under these observation and reward shifts would have recorded for the same actions.

    Args:
        observations: the columns that make up the observation.
        seeds: each episode's seed.
    """
    observed = {key: space_of(episodes.columns[key]) for key in observations}
    pipeline = Pipeline(shifts, observed)
    names = [*pipeline.keys, *["reward"] * bool(pipeline.stages["reward"])]
    if "reward" in names and "reward" not in episodes.columns:
        raise ValueError("A reward shift needs a `reward` column, and this recording has none.")
    clean = {name: episodes.columns[name][:] for name in names}
    if "reward" in clean and clean["reward"].dtype.kind != "f":
        clean["reward"] = clean["reward"].astype(float)
    shown = {name: values.copy() for name, values in clean.items()}

    pipeline.start(seeds)
    offsets, last = episodes.offsets, episodes.lengths - 1
    for t in range(last.max() + 1):
        pipeline.t, live, rows = t, t <= last, offsets + np.minimum(t, last)
        step = pipeline.observe({key: clean[key][rows] for key in pipeline.keys})
        if t and "reward" in clean:
            step["reward"] = pipeline.reward(clean["reward"][rows], t == last)
        for name, values in step.items():
            shown[name][rows[live]] = values[live]
    kept = {CLEAN + key: clean[key] for key in pipeline.keys if not is_image(observed[key])}
    return Episodes(episodes.lengths, kept | episodes.columns | shown)
