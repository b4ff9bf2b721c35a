"""From reset options to valid factor values, for a batch of episodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import convert
from stable_worldmodel._internal.streams import Streams

Factors = dict[str, np.ndarray]
"""Dotted key to values, one row per episode or frame."""

Range = tuple[np.ndarray, np.ndarray]

CHOICES = ("variation", "variation_values", "variation_ranges", "variation_held_out")
"""The options that say which factors change, and to what."""
OPTIONS = (*CHOICES, "variation_mix")

_PATIENCE = 32  # failed draws before a constraint's next key gives way as well
_MAX_DRAWS = 3000
_MIN_CONTRAST = 64
_MAX_KEYS_NAMED = 10
_MIXED_KINDS = ("geometry", "physics")
_MIX_LEVELS = (-0.5, 1.5)
"""An episode draws each mixed factor with a chance from this range, so a quarter draw none and a quarter all."""


@dataclass(frozen=True)
class Constraint:
    """A condition on a scene. Drawn factors are drawn again until it holds.

    Attributes:
        keys: the factors that it reads, in the order in which they give way.
        holds: the condition, for each row of a batch of factors.
        rule: the condition in words.
        refused_pins: with this many of the keys pinned, a violation that no draw can mend is an error.
            None never refuses a pin.
    """

    keys: tuple[str, ...]
    holds: Callable[[Factors], Any]
    rule: str
    refused_pins: int | None = None

    def within(self, group: str) -> Constraint:
        """The same constraint, for a space that holds this one's as `group`."""
        prefix = f"{group}."

        def holds(factors: Factors) -> Any:
            own = {key.removeprefix(prefix): values for key, values in factors.items() if key.startswith(prefix)}
            return self.holds(own)

        return Constraint(tuple(prefix + key for key in self.keys), holds, self.rule, self.refused_pins)


class FactorSpace(Protocol):
    """What drawing needs of a `spaces.Dict`."""

    leaves: dict[str, Any]
    always: list[str]

    def select(self, patterns: str | Iterable[str]) -> list[str]: ...

    def defaults(self, count: int) -> Factors: ...

    def all_constraints(self) -> list[Constraint]: ...


def contrast(front: str, *behind: str) -> list[Constraint]:
    """Keep the colour `front` distinguishable from each of the others."""

    def apart(back: str, factors: Factors) -> np.ndarray:
        gap = factors[front].astype(np.int32) - factors[back]
        return (gap * gap).sum(-1) >= _MIN_CONTRAST**2

    return [Constraint((front, back), partial(apart, back), "the colours must differ visibly") for back in behind]


def take(factors: Factors, rows: Any) -> Factors:
    return {key: values[rows] for key, values in factors.items()}


def depth_in(region: Mapping[str, Any], factors: Factors) -> np.ndarray:
    """How far each row lies inside a region, key to (low, high); negative outside it."""
    margins = []
    for key, (low, high) in region.items():
        values = factors[key].astype(float)
        margin = np.minimum(values - np.array(low, float), np.array(high, float) - values)
        margins.append(margin.reshape(len(values), -1).min(1))
    return np.min(margins, axis=0)


def dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The entries of a mapping that may be nested, under dotted keys."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def by_key(mapping: Any, keys: Iterable[str]) -> dict[str, Any]:
    """A user's entries under the factors' dotted keys, whether they were written dotted or nested."""
    if isinstance(mapping, Mapping):
        pairs = list(dotted(mapping))
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            raise ValueError(f"A factor is given twice among {[key for key, _ in pairs]}.")
    return checks.entries("factor", mapping, keys)


def with_pins(options: Mapping[str, Any] | None, pins: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of reset options in which `pins` overrule `variation_values`."""
    options = dict(options or {})
    if pins:
        options["variation_values"] = {**dict(dotted(options.get("variation_values") or {})), **pins}
    return options


@dataclass
class _Mending:
    """A constraint that drawing again can satisfy: its keys that are drawn, and how often each row has broken it."""

    constraint: Constraint
    free: list[str]
    failures: np.ndarray

    def giving_way(self, scenes: Factors, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each key that is to be drawn again, and in which of these rows."""
        broken = ~self.constraint.holds(scenes)
        if not broken.any():
            return
        rank_reached = self.failures[rows] // _PATIENCE
        self.failures[rows] += broken
        for rank, key in enumerate(self.free[: 1 + rank_reached.max()]):
            yield key, broken & (rank_reached >= rank)


class Variation:
    """Checked variation options.

    Attributes:
        pinned: key to value.
        ranges: key to the (low, high) that it is drawn from, for every key that is drawn.
        held_out: the keys that are drawn from outside their training range.
        mixed: the keys that keep their default in half of the episodes.
        is_whole_scene: whether `pin` has restored stored scenes, which are then taken as they are.
    """

    def __init__(
        self, space: FactorSpace, options: Mapping[str, Any] | None = None, always: Iterable[str] | None = None
    ) -> None:
        given = checks.entries("reset option", options, OPTIONS)
        leaves = space.leaves
        self.space = space
        self.always = space.select(space.always if always is None else always)
        listed = self._selected(given.get("variation"))
        self.held_out = self._selected(given.get("variation_held_out"))
        values = by_key(given.get("variation_values"), leaves)
        self.pinned = {key: leaves[key].convert(value, key) for key, value in values.items()}

        self.ranges = {key: leaves[key].range for key in [*self.always, *listed]}
        self.ranges |= {key: leaves[key].limits for key in self.held_out}
        own_ranges = by_key(given.get("variation_ranges"), leaves)
        for key, bounds in own_ranges.items():
            self.ranges[key] = self._checked_range(key, bounds)
        mixes = convert("variation_mix", given.get("variation_mix") or False, bool)
        never_default = {*self.always, *self.held_out, *own_ranges}
        self.mixed = [key for key in listed if mixes and leaves[key].kind in _MIXED_KINDS and key not in never_default]
        self.pin({})

        self.constraints = [self._outside_training(key) for key in self.held_out if key in self.ranges]
        self.constraints += space.all_constraints()

    def _selected(self, patterns: Any) -> list[str]:
        return [] if patterns is None else self.space.select(patterns)

    def pin(self, values: Factors) -> None:
        """Pin further factors, to one value per episode.

        If they leave out nothing but appearance at its default, as an older file's do, they are the whole scene.
        """
        self.is_whole_scene = bool(values) and all(
            leaf.kind == "appearance" and key not in self.pinned and key not in self.ranges
            for key, leaf in self.space.leaves.items()
            if key not in values
        )
        self.pinned |= values
        drawn = self.ranges.keys() - self.pinned.keys()
        self.ranges = {key: self.ranges[key] for key in self.space.leaves if key in drawn}

    def _checked_range(self, key: str, bounds: Any) -> Range:
        leaf = self.space.leaves[key]
        is_sequence = isinstance(bounds, list | tuple) or (isinstance(bounds, np.ndarray) and bounds.ndim > 0)
        if not is_sequence or len(bounds) != 2:
            raise ValueError(f"The range of {key} must be [low, high], not {bounds!r}.")
        filled = [np.full(leaf.shape, end) if isinstance(end, int | float | np.number) else end for end in bounds]
        low, high = (np.asarray(leaf.convert(end, key)) for end in filled)
        if (low > high).any():
            raise ValueError(f"The range of {key} has its low end above its high end: {bounds!r}.")
        return low, high

    def _outside_training(self, key: str) -> Constraint:
        leaf = self.space.leaves[key]
        if np.array_equal(leaf.range, leaf.limits):
            raise ValueError(f"{key} has no held-out values: it trains on all that it can take.")
        return Constraint((key,), lambda factors: ~leaf.within(factors[key], leaf.range), "the value must be held out")

    def options(self) -> dict[str, Any]:
        """What is drawn and what is pinned, as plain data."""
        return {
            "ranges": {key: [low.tolist(), high.tolist()] for key, (low, high) in self.ranges.items()},
            "pinned": {key: value.tolist() for key, value in self.pinned.items()},
        }

    def draw(self, seeds: np.ndarray) -> Factors:
        """Every factor's value for each episode seed.

        The nominal scene, without options, is settled first and the options are laid over it, so a start state
        moves only if they make it invalid.
        """
        nominal = self.space.defaults(len(seeds))
        if self.is_whole_scene:
            return {key: self.pinned.get(key, values).astype(values.dtype) for key, values in nominal.items()}
        start_ranges = {key: self.space.leaves[key].range for key in self.always}
        for key, bounds in start_ranges.items():
            nominal[key] = self._sample(key, bounds, seeds, count=0)
        self._mend(nominal, seeds, start_ranges, pinned={}, constraints=self.space.all_constraints(), first_count=1)

        kept = [key for key, bounds in start_ranges.items() if np.array_equal(bounds, self.ranges.get(key, ()))]
        result = self.redraw(nominal, seeds, keep=kept)
        # A start that gave way to a draw which was then dropped as well has no reason to stay moved.
        fits = self.satisfied(result | {key: nominal[key] for key in kept}, kept)
        for key in kept:
            result[key][fits] = nominal[key][fits]
        return result

    def satisfied(self, factors: Factors, keys: Iterable[str]) -> Any:
        """Which rows meet every constraint that involves one of `keys`."""
        involved = set(keys)
        return np.all([each.holds(factors) for each in self.constraints if not involved.isdisjoint(each.keys)], axis=0)

    def redraw(self, factors: Factors, seeds: np.ndarray, keep: Iterable[str] = ()) -> Factors:
        """`factors` with the pins set and the drawn keys, but for `keep`, drawn afresh."""
        factors = {key: values.copy() for key, values in factors.items()}
        for key in self.ranges.keys() - set(keep):
            factors[key] = self._sample(key, self.ranges[key], seeds, count=0)
        for key in self.mixed:
            chance = Streams(seeds, "variation_mix").uniform(*_MIX_LEVELS)
            stays = Streams(seeds, f"variation_mix.{key}").uniform() >= chance
            factors[key][stays] = self.space.leaves[key].init_value
        for key, value in self.pinned.items():
            factors[key][:] = value
        self._mend(factors, seeds, self.ranges, self.pinned, self.constraints, first_count=_MAX_DRAWS + 1)
        return factors

    def _sample(self, key: str, bounds: Range, seeds: np.ndarray, count: int) -> np.ndarray:
        """Each key has a stream of its own, so that a new factor changes no other's draws."""
        leaf = self.space.leaves[key]
        streams = Streams(seeds, f"variation.{key}", count)
        if leaf.whole:
            return streams.integers(*bounds, leaf.shape).astype(leaf.dtype)
        if np.isinf(bounds).any():
            return streams.normal(leaf.init_value, 1.0, leaf.shape).clip(*bounds).astype(leaf.dtype)
        return streams.uniform(*bounds, leaf.shape).astype(leaf.dtype)

    def _mend(
        self,
        factors: Factors,
        seeds: np.ndarray,
        ranges: Mapping[str, Range],
        pinned: Mapping[str, Any],
        constraints: list[Constraint],
        first_count: int,
    ) -> None:
        """Draw again, in place, until every constraint holds in every row."""
        mendings = []
        for constraint in constraints:
            free = [key for key in constraint.keys if key in ranges]
            if free:
                mendings.append(_Mending(constraint, free, failures=np.zeros(len(seeds), int)))
            elif _may_refuse(constraint, pinned) and not constraint.holds(factors).all():
                raise self._conflict(constraint)

        rows = np.arange(len(seeds))
        moved = set(ranges)
        for count in range(first_count, first_count + _MAX_DRAWS):
            scenes = take(factors, rows)
            again: dict[str, np.ndarray] = {}
            for mending in mendings:
                if not moved.isdisjoint(mending.free):
                    for key, mask in mending.giving_way(scenes, rows):
                        again[key] = again[key] | mask if key in again else mask
            if not again:
                return
            for key, mask in again.items():
                factors[key][rows[mask]] = self._sample(key, ranges[key], seeds[rows[mask]], count)
            rows = rows[np.any(list(again.values()), axis=0)]
            moved = set(again)
        hardest = max(mendings, key=lambda mending: mending.failures.max())
        raise self._conflict(hardest.constraint)

    def _conflict(self, constraint: Constraint) -> ValueError:
        def describe(key: str) -> str:
            if key in self.pinned:
                return f"{key} = {self.pinned[key].tolist()!s:.80} (pinned)"
            if key in self.ranges:
                return f"{key} drawn from {[end.tolist() for end in self.ranges[key]]}"
            return f"{key} = {self.space.leaves[key].init_value.tolist()} (default)"

        keys = sorted(constraint.keys, key=lambda key: key not in self.pinned)[:_MAX_KEYS_NAMED]
        return ValueError(f"No valid scene, since {constraint.rule}: {', '.join(map(describe, keys))}.")


def _may_refuse(constraint: Constraint, pinned: Mapping[str, Any]) -> bool:
    return constraint.refused_pins is not None and len(pinned.keys() & constraint.keys) >= constraint.refused_pins
