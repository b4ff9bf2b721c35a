"""Restyling: stored states drawn again, each in a fresh appearance.

A colour that holds for an episode is perfectly predictable, so a model encodes it in place of what moves.
A fresh appearance for every frame takes that away.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.variation import Constraint, Factors, depth_in, take

CANONICAL_FRAME_SHARE = 0.1
"""How often a frame is shown in the canonical appearance."""

CANONICAL_VALUE_SHARE = 0.2
"""In the other frames, how often each factor keeps its canonical value. Without such mixtures, a model learns that
one default colour, such as a white background, implies all the others."""

RARE_VALUE_SHARE = 0.3
"""How often a factor that the data does not vary leaves its canonical value. Frames with a backdrop, textures,
distractors and a moved camera all at once are too hard to learn much from."""

_CANDIDATES = 4
_ROUNDS = 8

Ranges = Mapping[str, Sequence[Sequence[object]]]
"""Factor to the [low, high] ranges of its values."""


class Restyler:
    """Draws appearances from the ranges that the training episodes came from, and from nowhere else.

    Args:
        ranges: of the appearance factors that the episodes vary.
        excluded: regions, factor to [low, high], that were held out of the episodes.
        episodes: all factors of each training episode.
        rare: the factors that mostly keep their canonical value.

    Attributes:
        canonical: one value of each restyled factor: the env's default, unless that was held out or would hide a part.
    """

    def __init__(
        self,
        space: spaces.Dict,
        ranges: Ranges,
        excluded: Sequence[Mapping],
        episodes: Factors,
        rare: Collection[str] = (),
    ) -> None:
        self._ranges = ranges
        held_out = [_outside(region) for region in excluded if not ranges.keys().isdisjoint(region)]
        env_rules = [rule for rule in space.all_constraints() if not ranges.keys().isdisjoint(rule.keys)]
        self._constraints = held_out + env_rules

        rules_of_default = [rule for rule in env_rules if rule.holds(space.defaults(1)).all()]
        self.canonical = {key: np.asarray(space.leaves[key].init_value) for key in ranges}
        for constraint in held_out + rules_of_default:
            if not constraint.holds(self.made_canonical(episodes)).all():
                self.canonical |= {key: episodes[key][0] for key in constraint.keys if key in ranges}
        self._choices = {}
        for key in ranges:
            canonical_share = 1 - RARE_VALUE_SHARE if key in rare else CANONICAL_VALUE_SHARE
            self._choices[key] = _Choices.of(space.leaves[key], ranges[key], self.canonical[key], canonical_share)

    def shown_ranges(self) -> dict[str, list]:
        """Every value that `restyled` can give."""
        return {key: [*self._ranges[key], [value.tolist(), value.tolist()]] for key, value in self.canonical.items()}

    def made_canonical(self, factors: Factors) -> Factors:
        return factors | {key: np.full_like(factors[key], value) for key, value in self.canonical.items()}

    def restyled(self, factors: Factors, seeds: np.ndarray) -> Factors:
        """Each row in the appearance that its seed gives. A row that finds no valid one keeps its own."""
        result = factors | {key: factors[key].copy() for key in self.canonical}
        streams = Streams(seeds, "restyling/canonical")
        is_canonical = streams.uniform() < CANONICAL_FRAME_SHARE
        for key, value in self.canonical.items():
            result[key][is_canonical] = value

        unchanged = {key: values for key, values in factors.items() if key not in self._choices}
        pending = np.flatnonzero(~is_canonical)
        for attempt in range(_ROUNDS):
            if not len(pending):
                break
            candidates = self._candidates(seeds[pending], attempt)
            valid = self._valid(take(unchanged, pending.repeat(_CANDIDATES)) | candidates)
            valid = valid.reshape(len(pending), _CANDIDATES)
            found = valid.any(axis=1)
            first_valid = _CANDIDATES * np.flatnonzero(found) + valid[found].argmax(axis=1)
            for key, values in candidates.items():
                result[key][pending[found]] = values[first_valid]
            pending = pending[~found]
        return result

    def _candidates(self, seeds: np.ndarray, attempt: int) -> Factors:
        """Several appearances for each seed, in consecutive rows."""
        candidates = {}
        for key, choices in self._choices.items():
            streams = Streams(seeds, f"restyling/{key}", count=attempt)
            uniform = streams.uniform(shape=(_CANDIDATES, 1 + choices.size))
            candidates[key] = choices.draw(uniform.reshape(-1, 1 + choices.size))
        return candidates

    def _valid(self, factors: Factors) -> np.ndarray:
        valid = np.ones(len(next(iter(factors.values()))), bool)
        for constraint in self._constraints:
            valid &= constraint.holds(factors)
        return valid


def _outside(region: Mapping) -> Constraint:
    return Constraint(tuple(region), lambda factors: depth_in(region, factors) < 0, "it was held out")


@dataclass(frozen=True)
class _Choices:
    """One factor's ranges as (ranges, size) arrays. The first holds only its canonical value."""

    factor: spaces.Factor
    lows: np.ndarray
    widths: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def of(
        cls, factor: spaces.Factor, ranges: Sequence[Sequence[object]], canonical: np.ndarray, canonical_share: float
    ) -> _Choices:
        ends = np.array([[canonical, canonical], *ranges], float).reshape(len(ranges) + 1, 2, -1)
        widths = ends[:, 1] - ends[:, 0]
        if factor.whole:
            widths += 1  # so that rounding down reaches the high end
        thresholds = np.linspace(canonical_share, 1, len(ranges), endpoint=False)
        return cls(factor, lows=ends[:, 0], widths=widths, thresholds=thresholds)

    @property
    def size(self) -> int:
        return self.lows.shape[1]

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Values from (rows, 1 + size) numbers in [0, 1). The first picks the range, and the rest the place in it."""
        picked = self.thresholds.searchsorted(uniform[:, 0], "right")
        values = self.lows.take(picked, axis=0) + self.widths.take(picked, axis=0) * uniform[:, 1:]
        if self.factor.whole:
            values = np.floor(values)
        return values.astype(self.factor.dtype).reshape(-1, *self.factor.shape)
