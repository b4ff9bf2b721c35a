"""Choosing episodes by their first rows, and keeping the provenance of those chosen true."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.records import plain
from stable_worldmodel._internal.settings import convert
from stable_worldmodel.data.hdf5.chunks import Shaped
from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.data.provenance import Header, RunVariation, joined
from stable_worldmodel.episode import LABEL
from stable_worldmodel.spaces import Factor, RGBBox
from stable_worldmodel.variation import dotted


@dataclass(frozen=True)
class Condition:
    """An episode meets it if its first row of `column` lies from `low` to `high`."""

    column: str
    low: np.ndarray
    high: np.ndarray

    @property
    def key(self) -> str:
        return self.column.removeprefix(LABEL)


def conditions_on(store: Store, values: Mapping[str, Any] | None, ranges: Mapping[str, Any] | None) -> list[Condition]:
    """From a user's mappings of factor or column to a value, and to [low, high]."""
    columns = {name.removeprefix(LABEL): name for name in store.columns}
    given = [*((key, [value, value]) for key, value in dotted(values or {})), *dotted(ranges or {})]
    conditions = []
    for key, ends in given:
        column = columns[checks.choose("factor or column", key.removeprefix(LABEL), columns)]
        if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
            raise ValueError(f"The range of {key} must be [low, high], not {ends!r}.")
        low, high = (_comparable(store.columns[column], key, end) for end in ends)
        if np.any(low > high):
            raise ValueError(f"The range of {key} has its low end above its high end: {ends!r}.")
        conditions.append(Condition(column, low, high))
    return conditions


def _comparable(column: Shaped, key: str, value: Any) -> np.ndarray:
    """`value` as the column would have stored it, where that is a matter of rounding."""
    if column.dtype.kind == "O":
        return np.array(convert(key, value, str), object)
    if column.dtype.kind == "b" and isinstance(value, str):
        value = convert(key, value, bool)
    if isinstance(value, str) and column.shape[1:] == (3,):
        value = RGBBox().convert(value, key)
    with suppress(ValueError):
        given = np.broadcast_to(value, column.shape[1:])
        if given.dtype.kind in "fiub":
            return given.astype(column.dtype) if column.dtype.kind == "f" else given
    raise ValueError(f"{key} holds {column.dtype} of shape {column.shape[1:]}, unlike {value!r}.")


def meets(store: Store, conditions: Sequence[Condition]) -> np.ndarray:
    """Which episodes meet all of them."""
    chosen = np.ones(len(store), bool)
    for condition in conditions:
        chosen &= Factor.within(store.at_start(condition.column), (condition.low, condition.high))
    return chosen


def narrowed(store: Store, chosen: np.ndarray, conditions: Sequence[Condition], outside: bool = False) -> Header:
    """The header of the chosen episodes: a factor that chose them now ranges over what they hold.

    Args:
        outside: they were chosen for not meeting the conditions.
    """
    episodes = np.flatnonzero(chosen)
    provenance = joined([(store.header.provenance, episodes)])
    if provenance is None or not conditions:
        return replace(store.header, provenance=provenance)
    runs = []
    for run in provenance.runs:
        variation = run.variation
        starts = store.offsets[episodes[run.episode_numbers()]]
        for condition in conditions:
            if condition.key in variation.ranges:
                variation = _narrowed_range(variation, condition, store.read(condition.column, starts), outside)
        if outside:
            hole = plain({condition.key: [condition.low, condition.high] for condition in conditions})
            variation = replace(variation, excluded=(*variation.excluded, hole))
        runs.append(replace(run, variation=variation))
    return replace(store.header, provenance=replace(provenance, runs=tuple(runs)))


def _narrowed_range(variation: RunVariation, condition: Condition, held: np.ndarray, outside: bool) -> RunVariation:
    key = condition.key
    drawn_from = variation.drawn_from.get(key, variation.ranges[key])
    if not outside:
        drawn_from = plain([np.maximum(drawn_from[0], condition.low), np.minimum(drawn_from[1], condition.high)])
    return replace(
        variation,
        ranges=variation.ranges | {key: plain([held.min(axis=0), held.max(axis=0)])},
        drawn_from=variation.drawn_from | {key: drawn_from},
    )
