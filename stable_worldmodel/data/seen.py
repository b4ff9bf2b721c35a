"""What training saw, measured from its episodes, and whether other episodes lie outside it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal.records import from_json, to_json
from stable_worldmodel.data.coverage import NOTHING, Box, Coverage, cover, distance_to, united
from stable_worldmodel.data.novelty import Novelty, compare_shifts, compare_values, is_signal
from stable_worldmodel.data.provenance import Json, Region, RunVariation, ShiftRecord
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.episode import CLEAN, LABEL
from stable_worldmodel.variation import Factors, depth_in

Boxes = dict[str, list[Box]]
"""Factor to the boxes that hold its values."""

START = "start"
"""Stands for start states in a Novelty."""

_START_COLUMNS = ("sim_state", f"{CLEAN}state", "state", f"{CLEAN}observation", "observation", "proprio")
_MAX_START_SIZE = 512
_START_MARGIN = 0.15  # starts are often Gaussian, and those reach further than uniform draws do
_STRAY_STARTS = 0.2  # the share of starts that may lie beyond all that were seen
_MAX_MIXES = 64


@dataclass(frozen=True)
class Seen:
    """`Seen()` stands for a model of which nothing is known.

    Attributes:
        looks: how training showed frames: `recorded`, `augmented` or `restyled`.
        restyled: the factors that restyling drew afresh.
        pinned: the factors that every run pinned to one value.
        excluded: regions within the boxes that no drawn episode lies in.
        run_seeds: the seeds of the runs that a World collected; empty for other data.
        factors: the values that training showed.
        shifts: those that some training episodes were under.
        measured: false for a record of version 0.2.0, which holds none of the following.
        reach: where further draws like those of training may fall, for factors where that is beyond `factors`.
        mixes: if runs varied different factors, the reach of each kind of run.
        constant_shifts: those that all training episodes were under.
        start_column: the column whose first rows are `starts`.
        starts: for each entry of that column, the ranges in which starts like those of training fall.
    """

    looks: str | None = None
    restyled: tuple[str, ...] = ()
    pinned: Json = field(default_factory=dict)
    excluded: tuple[Region, ...] = ()
    run_seeds: tuple[int, ...] = ()
    factors: Boxes = field(default_factory=dict)
    shifts: tuple[ShiftRecord, ...] = ()
    measured: bool = False
    reach: Boxes = field(default_factory=dict)
    mixes: tuple[Boxes, ...] = ()
    constant_shifts: tuple[ShiftRecord, ...] = ()
    start_column: str | None = None
    starts: tuple[list[Box], ...] = ()

    @classmethod
    def measure(cls, reader: EpisodeReader, space: spaces.Dict | None = None) -> Seen:
        """From the labels, starts and shifts of the training episodes. `space` is their env's, if they have one."""
        labels = reader.factors()
        kinds_of_run = list(_coverage_by_kind_of_run(reader))
        coverage = _summed(kinds_of_run)
        shown = {key: each.shown for key, each in coverage.items()}
        start_column = _start_column(reader)
        starts = reader.at_start(start_column).reshape(len(reader.lengths), -1).T if start_column else ()
        variations = [run.variation for run in reader.origin.runs] if reader.origin else []
        pins = variations[0].pinned if variations else {}
        return cls(
            looks="recorded",
            pinned={key: value for key, value in pins.items() if shown.get(key) == [[value, value]]},
            excluded=tuple(hole for hole in _holes(variations, space) if _is_empty(hole, labels, shown)),
            run_seeds=tuple(reader.origin.seeds) if reader.origin else (),
            factors=shown,
            shifts=tuple(reader.shifts),
            measured=True,
            reach={key: each.reach for key, each in coverage.items() if each.reach != each.shown},
            mixes=_mixes(kinds_of_run, space),
            constant_shifts=tuple(reader.store.header.shifts(of_every_episode=True)),
            start_column=start_column,
            starts=tuple(cover(entry, least_margin=_START_MARGIN).reach for entry in starts),
        )

    @classmethod
    def from_json(cls, data: Mapping[str, Any] | None) -> Seen:
        return from_json(cls, data or {})

    def to_json(self) -> Json:
        return to_json(self)

    def after_restyling(self, boxes: Boxes) -> Seen:
        """With the appearance that restyling showed."""
        factors = self.factors | {key: united(self.factors.get(key, []), shown) for key, shown in boxes.items()}
        return replace(self, looks="restyled", restyled=tuple(boxes), factors=factors)

    def after_augmenting(self) -> Seen:
        return replace(self, looks="augmented")

    def novelty(
        self,
        factors: Factors,
        space: spaces.Dict | None = None,
        starts: np.ndarray | None = None,
        shifts: Sequence[ShiftRecord] = (),
        reads: Sequence[str] | None = None,
    ) -> Novelty:
        """Whether some episodes lie outside what training saw, and how far.

        Args:
            factors: each episode's value of the factors that count.
            space: declares those factors. Distances are in widths of its training ranges.
            starts: each episode's first row of `start_column`.
            shifts: those that the episodes are under.
            reads: the observation entries that the model reads; a shift of others does not count.
        """
        if self.looks is None:
            return Novelty(unknown=("training data",))
        leaves = space.leaves if space else {}
        found = Novelty()
        for key, values in factors.items():
            found += self._of_factor(key, values, leaves.get(key))
        found += self._in_holes(factors, leaves)
        if not found.outside:
            found += self._of_mix(factors) + self._of_starts(starts, leaves)
        if not self.run_seeds and not factors:
            found += Novelty(unknown=("factors",))
        constant = self.constant_shifts if self.measured else self.shifts
        return found + compare_shifts(shifts, self.shifts, constant, reads)

    def _of_factor(self, key: str, values: np.ndarray, leaf: spaces.Factor | None) -> Novelty:
        shown = self.factors.get(key)
        if shown is None and self.run_seeds and leaf is not None:  # a World labels all that it can vary
            shown = [[leaf.init_value, leaf.init_value]]
        if not shown or np.shape(shown[0][0]) != values.shape[1:]:
            return Novelty(unknown=(key,))
        is_start = leaf is not None and leaf.kind == "start"
        reach = shown + self.reach.get(key, [])
        found = compare_values(key, values, shown, reach, _width(leaf, shown), _STRAY_STARTS if is_start else 0.0)
        if found.outside and self.looks == "augmented" and isinstance(leaf, spaces.RGBBox):
            return Novelty(unknown=(key,))  # recoloured frames may have covered it
        if not found.outside and not self.measured and not is_start and self._may_hide_gap(key, values, leaf):
            return Novelty(unknown=(key,))
        return found

    def _may_hide_gap(self, key: str, values: np.ndarray, leaf: spaces.Factor | None) -> bool:
        """Version 0.2.0 noted the range that values were drawn from, but not every part that was left out of it."""
        values = values[~_at_a_point(self.factors.get(key, []), values)]
        if key not in self.factors or key in self.restyled or not len(values):
            return False
        if len(self.run_seeds) != 1 or leaf is None:
            return True
        drawn_held_out = any(not leaf.within(np.array(box), leaf.range).all() for box in _ranges(self.factors[key]))
        return drawn_held_out and bool(leaf.within(values, leaf.range).any())

    def _in_holes(self, factors: Factors, leaves: Mapping[str, spaces.Factor]) -> Novelty:
        found = Novelty()
        for hole in self.excluded:
            if hole.keys() <= factors.keys():
                depths = depth_in(hole, factors)[~_all_at_points(hole, factors, self.factors)]
                if depths.max(initial=-1) >= 0:
                    widths = {key: _width(leaves.get(key), [hole[key]]).max() for key in hole}
                    found += Novelty(outside={key: float(depths.max() / width) for key, width in widths.items()})
        return found

    def _of_mix(self, factors: Factors) -> Novelty:
        """Values that training showed, but only in different runs, may never have been seen together."""
        keys = [key for key in self.mixes[0] if key in factors and key not in self.restyled] if self.mixes else []
        if len(keys) < 2:
            return Novelty()
        in_mixes = [np.all([distance_to(mix[key], factors[key]) == 0 for key in keys], axis=0) for mix in self.mixes]
        return Novelty() if np.any(in_mixes, axis=0).all() else Novelty(unknown=(" with ".join(keys),))

    def _of_starts(self, starts: np.ndarray | None, leaves: Mapping[str, spaces.Factor]) -> Novelty:
        if not self.measured:
            has_start_factors = any(leaf.kind == "start" for leaf in leaves.values())
            return Novelty() if has_start_factors else Novelty(unknown=(START,))
        if starts is None or not self.starts:
            return Novelty()
        entries = starts.reshape(len(starts), -1).T
        if len(entries) != len(self.starts):
            return Novelty(unknown=(START,))
        found = Novelty()
        for values, reach in zip(entries, self.starts, strict=True):
            if reach:
                found += compare_values(START, values, reach, reach, _width(None, reach), _STRAY_STARTS)
        return found


def drawn_ranges(reader: EpisodeReader) -> Boxes:
    """Per factor, the boxes that the episodes' values were drawn from or pinned to, as far as they bear them out."""
    return {key: each.drawn for key, each in _summed(list(_coverage_by_kind_of_run(reader))).items()}


def _coverage_by_kind_of_run(reader: EpisodeReader) -> Iterator[dict[str, Coverage]]:
    """Runs that differ only in their seeds are one sample."""
    kinds: dict[str, tuple[RunVariation, list[np.ndarray]]] = {}
    for run in reader.origin.runs if reader.origin else ():
        kind = json.dumps(run.variation.to_json(), sort_keys=True)
        kinds.setdefault(kind, (run.variation, []))[1].append(run.episode_numbers())
    labels_may_change = not all(map(is_signal, reader.shifts))
    for variation, episodes in list(kinds.values()) or [(RunVariation(), [np.arange(len(reader.lengths))])]:
        part = reader.subset(np.concatenate(episodes))
        labels = part.factors()
        if labels_may_change:
            labels = {key: _with_changes(part, key) for key in labels}
        declared = variation.ranges | variation.drawn_from
        yield {key: cover(values, declared.get(key)) for key, values in labels.items()}


def _with_changes(reader: EpisodeReader, key: str) -> np.ndarray:
    """A factor's value at each start, and at each step where a dynamics shift has changed it."""
    values = reader.get_col_data(LABEL + key)
    is_new = np.ones(len(values), bool)
    is_new[1:] = (values[1:] != values[:-1]).reshape(len(values) - 1, -1).any(axis=1)
    is_new[reader.offsets] = True
    return values[is_new]


def _summed(samples: Sequence[dict[str, Coverage]]) -> dict[str, Coverage]:
    return {key: sum((sample[key] for sample in samples), NOTHING) for key in samples[0]}


def _mixes(samples: Sequence[dict[str, Coverage]], space: spaces.Dict | None) -> tuple[Boxes, ...]:
    starts = [key for key, leaf in space.leaves.items() if leaf.kind == "start"] if space else []
    differing = [key for key in samples[0] if any(sample[key].drawn != samples[0][key].drawn for sample in samples)]
    keys = [key for key in differing if key not in starts]
    if len(keys) < 2 or len(samples) > _MAX_MIXES:
        return ()
    return tuple({key: sample[key].reach for key in keys} for sample in samples)


def _start_column(reader: EpisodeReader) -> str | None:
    for name in _START_COLUMNS:
        column = reader.columns.get(name)
        if column is not None and column.dtype.kind in "fiub" and np.prod(column.shape[1:]) <= _MAX_START_SIZE:
            return name
    return None


def _holes(variations: Sequence[RunVariation], space: spaces.Dict | None) -> list[Region]:
    """The regions that were split off, and the training range of each factor that was drawn held out."""
    holes: list[Region] = []
    for variation in variations:
        candidates = list(variation.excluded)
        for key, leaf in space.leaves.items() if space else ():
            declared = variation.drawn_from.get(key, variation.ranges.get(key))
            spans_limits = declared is not None and np.array_equal(np.array(declared, leaf.dtype), leaf.limits)
            if spans_limits and not np.array_equal(leaf.range, leaf.limits):
                candidates.append({key: [end.tolist() for end in leaf.range]})
        holes += [hole for hole in candidates if hole not in holes]
    return holes


def _is_empty(hole: Region, labels: Factors, shown: Boxes) -> bool:
    """Episodes at a pinned or default value do not fill a hole."""
    if not hole.keys() <= labels.keys():
        return False
    return bool((depth_in(hole, labels)[~_all_at_points(hole, labels, shown)] < 0).all())


def _all_at_points(hole: Region, factors: Factors, shown: Boxes) -> np.ndarray:
    return np.all([_at_a_point(shown.get(key, []), factors[key]) for key in hole], axis=0)


def _at_a_point(boxes: list[Box], values: np.ndarray) -> np.ndarray:
    return distance_to([box for box in boxes if box[0] == box[1]], values) == 0


def _ranges(boxes: list[Box]) -> list[Box]:
    return [box for box in boxes if box[0] != box[1]]


def _width(leaf: spaces.Factor | None, boxes: list[Box]) -> np.ndarray:
    """The unit of distances: the width of the training range, else that of the boxes, else 1."""
    ends = np.array(leaf.range if leaf is not None else [end for box in boxes for end in box], float)
    width = ends.max(axis=0) - ends.min(axis=0)
    return np.where(width > 0, width, 1.0)
