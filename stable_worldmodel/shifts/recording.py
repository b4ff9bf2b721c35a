"""Shifts on recorded episodes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from stable_worldmodel.episode import CLEAN, Episodes
from stable_worldmodel.shifts.entries import is_image, space_of
from stable_worldmodel.shifts.pipeline import Pipeline


def shift_episodes(episodes: Episodes, shifts: Any, observations: Iterable[str], seeds: np.ndarray) -> Episodes:
    """What a World under these observation and reward shifts would have recorded for the same actions.

    Args:
        observations: the columns that make up the observation.
        seeds: each episode's seed.
    """
    observed = {key: space_of(episodes.columns[key]) for key in observations}
    pipeline = Pipeline(shifts, observed)
    clean = {key: episodes.columns[key][:] for key in pipeline.keys}
    shown = {key: np.empty_like(values) for key, values in clean.items()}
    if pipeline.changes_rewards:
        rewards = _rewards(episodes)
        shown["reward"] = rewards.copy()

    pipeline.start(seeds)
    last_steps = episodes.lengths - 1
    for t in range(last_steps.max() + 1):
        pipeline.t = t
        running = t <= last_steps
        rows = episodes.offsets + np.minimum(t, last_steps)
        step = pipeline.observe({key: values[rows] for key, values in clean.items()})
        if pipeline.changes_rewards and t > 0:
            step["reward"] = pipeline.reward(rewards[rows], done=t == last_steps)
        for name, values in step.items():
            shown[name][rows[running]] = values if running.all() else values[running]
    true_vectors = {CLEAN + key: values for key, values in clean.items() if not is_image(observed[key])}
    return Episodes(episodes.lengths, true_vectors | episodes.columns | shown)


def _rewards(episodes: Episodes) -> np.ndarray:
    if "reward" not in episodes.columns:
        raise ValueError("A reward shift needs a `reward` column, and this recording has none.")
    rewards = episodes.columns["reward"][:]
    return rewards if rewards.dtype.kind == "f" else rewards.astype(float)
