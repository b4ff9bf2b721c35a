"""Statistics of a column, in float64 and bounded memory."""

from typing import NamedTuple

import numpy as np

from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.episode import ACTIONS

_VALUES_AT_ONCE = 2**20


class Statistics(NamedTuple):
    """Each has the shape of a row. `std` is 1 where the column is constant, so it is safe to divide by."""

    mean: np.ndarray
    std: np.ndarray
    min: np.ndarray
    max: np.ndarray


def column_statistics(dataset: EpisodeReader, column: str) -> Statistics:
    """Over the dataset's episodes, leaving out each one's last action and any value that is not finite."""
    empty = dataset.read(column, [])
    if empty.dtype.kind not in "fiub":
        raise ValueError(f"The column {column!r} holds no numbers.")
    count, mean, squares = np.zeros((3, *empty.shape[1:]))
    low = np.full(count.shape, np.inf)
    high = -low
    total = int(dataset.lengths.sum())
    step = max(1, _VALUES_AT_ONCE // count.size)
    last_rows = dataset.offsets + dataset.lengths - 1
    for first in range(0, total, step):
        rows = np.arange(first, min(first + step, total))
        if column in ACTIONS:
            rows = rows[~np.isin(rows, last_rows)]
        values = dataset.read(column, rows).astype(float)
        known = np.isfinite(values)
        low = np.minimum(low, values.min(axis=0, where=known, initial=np.inf))
        high = np.maximum(high, values.max(axis=0, where=known, initial=-np.inf))
        # Chan et al.'s pairwise update: a sum of raw squares would cancel for values far from 0.
        added = known.sum(axis=0)
        centre = values.sum(axis=0, where=known) / np.maximum(added, 1)
        share = added / np.maximum(count + added, 1)
        squares = squares + ((values - centre) ** 2).sum(axis=0, where=known) + (centre - mean) ** 2 * count * share
        mean = mean + (centre - mean) * share
        count = count + added
    std = np.where(high > low, np.sqrt(squares / np.maximum(count, 1)), 1.0)
    return Statistics(mean=np.asarray(mean), std=std, min=np.where(count, low, 0.0), max=np.where(count, high, 0.0))
