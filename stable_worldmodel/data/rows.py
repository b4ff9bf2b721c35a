"""Row and episode numbers in the flat layout."""

import numpy as np
from numpy.typing import ArrayLike


def rows_of(offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every row of the episodes that start at `offsets`."""
    packed_offsets = np.cumsum(lengths) - lengths
    return np.repeat(offsets - packed_offsets, lengths) + np.arange(lengths.sum())


def episode_of(offsets: np.ndarray, rows: ArrayLike) -> np.ndarray:
    return np.asarray(np.searchsorted(offsets, rows, side="right") - 1)


def indices(what: str, given: ArrayLike, count: int) -> np.ndarray:
    """`given` as an int64 array of the same shape, with entries from 0 to `count` - 1."""
    given = np.asarray(given)
    if given.size and given.dtype.kind not in "iu":
        raise ValueError(f"Each {what} must be a whole number, not {given.ravel()[:1].tolist()[0]!r}.")
    if given.size and not 0 <= given.min() <= given.max() < count:
        wrong = given.min() if given.min() < 0 else given.max()
        raise ValueError(f"There is no {what} {wrong}: they run from 0 to {count - 1}.")
    return given.astype(np.int64, copy=False)


def in_groups(episodes: np.ndarray, sizes: np.ndarray, limit: int) -> list[np.ndarray]:
    """`episodes` in runs whose `sizes` add up to about `limit`."""
    if not len(episodes):
        return []
    group_numbers = np.cumsum(sizes) // limit
    return np.split(episodes, np.flatnonzero(np.diff(group_numbers)) + 1)
