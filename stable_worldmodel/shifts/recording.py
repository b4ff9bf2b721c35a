"""Shifts on recorded episodes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stable_worldmodel.episode import CLEAN, Arrays, Episodes, LazyColumn
from stable_worldmodel.shifts.entries import is_image, space_of
from stable_worldmodel.shifts.pipeline import Pipeline

_VALUES_AT_ONCE = 100_000
"""A step's values, as floats, then stay in the processor's cache."""


def shift_episodes(
    episodes: Episodes, shifts: Any, observations: Iterable[str], seeds: np.ndarray, stride: int = 1
) -> Episodes:
    """What a World under these observation and reward shifts would have recorded for the same actions.

    Args:
        observations: the columns that make up the observation.
        seeds: each episode's seed.
        stride: the caller reads images only at multiples of this many steps; between, they may be blank.
    """
    observed = {key: space_of(episodes.columns[key]) for key in observations}
    pipeline = Pipeline(shifts, observed)
    images = {key for key in pipeline.keys if is_image(observed[key])}
    strides = {key: stride if key in images - pipeline.remembers else 1 for key in pipeline.keys}
    # Images that are mostly skipped stay where they are, and only the rows that are wanted are read.
    clean = {key: episodes.columns[key][:] if strides[key] == 1 else episodes.columns[key] for key in pipeline.keys}
    if pipeline.changes_rewards:
        clean["reward"] = _rewards(episodes)
    shown = {name: np.zeros(values.shape, values.dtype) for name, values in clean.items()}

    values_per_step = sum(math.prod(observed[key].shape) for key in pipeline.keys)
    runs_a_model = any(spec.shift_class.needs_actor for spec in pipeline.specs)  # which gains from large batches
    batch_size = len(seeds) if runs_a_model else math.ceil(_VALUES_AT_ONCE / max(values_per_step, 1))
    by_length = np.argsort(episodes.lengths, kind="stable")  # a batch runs until its longest episode ends
    for first in range(0, len(seeds), max(batch_size, 1)):
        batch = by_length[first : first + batch_size]
        pipeline.start(seeds[batch])
        _shift_steps(pipeline, episodes.offsets[batch], episodes.lengths[batch], strides, clean, shown)
    true_vectors = {CLEAN + key: clean[key] for key in pipeline.keys - images}
    return Episodes(episodes.lengths, true_vectors | episodes.columns | shown)


def _shift_steps(
    pipeline: Pipeline,
    offsets: np.ndarray,
    lengths: np.ndarray,
    strides: dict[str, int],
    clean: Mapping[str, np.ndarray | LazyColumn],
    shown: Arrays,
) -> None:
    """Take some episodes through the pipeline in lockstep, from `clean` into `shown`."""
    last_steps = lengths - 1
    for t in range(lengths.max()):
        pipeline.t = t
        running = t <= last_steps
        rows = offsets + np.minimum(t, last_steps)
        step = pipeline.observe({key: clean[key][rows] for key, stride in strides.items() if t % stride == 0})
        if pipeline.changes_rewards:
            rewards = clean["reward"][rows]
            step["reward"] = pipeline.reward(rewards, done=t == last_steps) if t > 0 else rewards
        for name, values in step.items():
            shown[name][rows[running]] = values if running.all() else values[running]


def _rewards(episodes: Episodes) -> np.ndarray:
    if "reward" not in episodes.columns:
        raise ValueError("A reward shift needs a `reward` column, and this recording has none.")
    rewards = episodes.columns["reward"][:]
    return rewards if rewards.dtype.kind == "f" else rewards.astype(float)
