"""The boxes that a sample of values fills, with the gaps between them.

A sample never reaches the very edges of its distribution. So each cluster of values has two boxes: what the
sample shows, and how far further draws from the same distribution may reach.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

Box = list[Any]
"""[low, high], ends included. Each end is a number, or a nested list in the shape of a value."""

Bounds = tuple[np.ndarray, np.ndarray]

_UNLIKELY = 1e-3
_IMPOSSIBLE = 1e-6
_SMALLEST_GAP = 0.05  # of the whole width: a density that merely dips leaves narrower ones
_NEARLY_REACHED = 0.1  # of a declared range


@dataclass(frozen=True)
class Coverage:
    """Attributes:
    shown: the values fill these boxes.
    reach: a further draw falls in one of these.
    drawn: the declared range as far as the values bear it out, and otherwise their own extent.
    """

    shown: list[Box]
    reach: list[Box]
    drawn: list[Box]

    def __add__(self, other: Coverage) -> Coverage:
        return Coverage(
            shown=united(self.shown, other.shown),
            reach=united(self.reach, other.reach),
            drawn=united(self.drawn, other.drawn),
        )


NOTHING = Coverage(shown=[], reach=[], drawn=[])


def united(boxes: list[Box], more: list[Box]) -> list[Box]:
    return boxes + [box for box in more if box not in boxes]


def cover(values: np.ndarray, declared: Box | None = None, least_margin: float = 0.0) -> Coverage:
    """The coverage of (count, ...) values.

    Args:
        declared: the range that they are said to be drawn from. It counts only where they bear it out.
        least_margin: how far beyond a cluster draws may always reach, as a share of its width.
    """
    values = values[np.isfinite(_flat(values)).all(axis=1)]
    if not len(values):
        return NOTHING
    if declared is not None:
        inside = distance_to([declared], values) == 0
        if not inside.all():
            return cover(values[inside], declared) + cover(values[~inside])
    return _Sample(values, declared).coverage(least_margin)


def distance_to(boxes: list[Box], values: np.ndarray, width: np.ndarray | float = 1.0) -> np.ndarray:
    """How far each value lies from the nearest box, along its worst axis and in `width`s. It is 0 inside one."""
    flat = _flat(values)
    distances = np.full(len(values), np.inf)
    for box in boxes:
        low, high = _bounds(box, values)
        excess = np.maximum(low - flat, flat - high) / np.ravel(width)
        distances = np.minimum(distances, excess.max(axis=1, initial=0))
    return distances


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), int(np.prod(values.shape[1:]))).astype(float)


def _bounds(box: Box, like: np.ndarray) -> Bounds:
    """Flat, and rounded as values like these are, so that a value on the edge lies inside."""
    precision = like.dtype if like.dtype.kind == "f" else float
    low, high = (np.broadcast_to(np.asarray(end, precision), like.shape[1:]).astype(float).ravel() for end in box)
    return low, high


class _Sample:
    def __init__(self, values: np.ndarray, declared: Box | None) -> None:
        self._points = _flat(values)
        self._shape = values.shape[1:]
        self._whole = values.dtype.kind != "f"
        self._spacing = 1.0 if self._whole else 0.0
        self._declared = None if declared is None else _bounds(declared, values)
        low, high = self._declared or _extent(self._points)
        self._width = high - low + self._spacing

    def coverage(self, least_margin: float) -> Coverage:
        shown = [self._stretched(cluster, _NEARLY_REACHED) for cluster in self._clusters(self._points, _UNLIKELY)]
        clusters = self._clusters(self._points, _IMPOSSIBLE)
        return Coverage(
            shown=[self._box(bounds) for bounds in shown],
            reach=[self._box(self._reach(cluster, least_margin)) for cluster in clusters],
            drawn=[self._box(self._stretched(cluster, furthest=1.0)) for cluster in clusters],
        )

    def _clusters(self, points: np.ndarray, chance: float) -> list[np.ndarray]:
        """`points`, cut at every gap that uniform draws would leave with less than that chance."""
        if len(points) < 3:
            return [points]
        ordered = np.sort(points, axis=0)
        steps = np.diff(ordered, axis=0)
        gaps = np.maximum(steps.max(axis=0) - self._spacing, 0)
        shares = np.divide(gaps, ordered[-1] - ordered[0] + self._spacing, out=np.zeros_like(gaps), where=gaps > 0)
        shares[gaps < _SMALLEST_GAP * self._width] = 0
        axis = np.argmax(shares)
        if len(points) * (1 - shares[axis]) ** (len(points) - 2) >= chance:
            return [points]
        below = points[:, axis] <= ordered[np.argmax(steps[:, axis]), axis]
        return self._clusters(points[below], chance) + self._clusters(points[~below], chance)

    def _stretched(self, cluster: np.ndarray, furthest: float) -> Bounds:
        """The cluster's extent. A side goes on to the declared range if mere chance may have kept it short of that."""
        low, high = _extent(cluster)
        if self._declared is None:
            return low, high
        first, last = self._declared
        by_chance = 1 - _IMPOSSIBLE ** (1 / len(cluster))
        all_low, all_high = _extent(self._points)  # a side that faces another cluster stays
        down = (low == all_low) | (low - first < _SMALLEST_GAP * self._width)
        up = (high == all_high) | (last - high < _SMALLEST_GAP * self._width)
        down &= low - first <= np.minimum(by_chance * (high - first + self._spacing), furthest * self._width)
        up &= last - high <= np.minimum(by_chance * (last - low + self._spacing), furthest * self._width)
        return np.where(down, first, low), np.where(up, last, high)

    def _reach(self, cluster: np.ndarray, least_margin: float) -> Bounds:
        low, high = _extent(cluster)
        share = _UNLIKELY ** (-1 / max(len(cluster) - 1, 1)) - 1
        margin = (high - low) * np.clip(share, least_margin, 1.0)
        if self._declared is None:
            return low - margin, high + margin
        stretched_low, stretched_high = self._stretched(cluster, furthest=1.0)
        low = np.minimum(stretched_low, low - margin)
        high = np.maximum(stretched_high, high + margin)
        return np.maximum(low, self._declared[0]), np.minimum(high, self._declared[1])

    def _box(self, bounds: Bounds) -> Box:
        low, high = bounds
        if self._whole:
            low = np.ceil(low).astype(np.int64)
            high = np.floor(high).astype(np.int64)
        return [low.reshape(self._shape).tolist(), high.reshape(self._shape).tolist()]


def _extent(points: np.ndarray) -> Bounds:
    return points.min(axis=0), points.max(axis=0)
