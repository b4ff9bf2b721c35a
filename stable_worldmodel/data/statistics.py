"""Statistics of a column, in float64 and bounded memory."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stable_worldmodel.episode import ACTIONS

if TYPE_CHECKING:
    from stable_worldmodel.data.dataset import HDF5Dataset

_VALUES_AT_ONCE = 2**20


class Statistics(NamedTuple):
    """Each has the shape of a row. `std` is 1 where the column is constant, so it is safe to divide by."""

    mean: np.ndarray
    std: np.ndarray
    min: np.ndarray
    max: np.ndarray


def column_statistics(dataset: "HDF5Dataset", column: str) -> Statistics:
    """Over the dataset's episodes, leaving out each one's last action and any value that is not finite."""
    empty = dataset.read(column, [])
    if empty.dtype.kind not in "fiub":
        raise ValueError(f"The column {column!r} holds no numbers.")
    count, mean, squares = np.zeros((3, *empty.shape[1:]))
    low, high = count + np.inf, count - np.inf
    total, step = int(dataset.lengths.sum()), max(1, _VALUES_AT_ONCE // count.size)
    lasts = dataset.offsets + dataset.lengths - 1
    for first in range(0, total, step):
        rows = np.arange(first, min(first + step, total))
        values = dataset.read(column, rows[~np.isin(rows, lasts)] if column in ACTIONS else rows).astype(float)
        known = np.isfinite(values)
        low = np.minimum(low, values.min(0, where=known, initial=np.inf))
        high = np.maximum(high, values.max(0, where=known, initial=-np.inf))
        # Chan et al.'s pairwise update: a sum of raw squares would cancel for values far from 0.
        added = known.sum(0)
        centre = values.sum(0, where=known) / np.maximum(added, 1)
        share = added / np.maximum(count + added, 1)
        squares = squares + ((values - centre) ** 2).sum(0, where=known) + (centre - mean) ** 2 * count * share
        count, mean = count + added, mean + (centre - mean) * share
    std = np.where(high > low, np.sqrt(squares / np.maximum(count, 1)), 1.0)
    return Statistics(np.asarray(mean), std, np.where(count, low, 0.0), np.where(count, high, 0.0))
