"""From reset options to valid factor values, for a batch of episodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import Streams

if TYPE_CHECKING:
    from stable_worldmodel.spaces import Dict

Factors = dict[str, np.ndarray]
"""Dotted key to values, one row per episode or frame."""

OPTIONS = ("variation", "variation_values", "variation_ranges", "variation_held_out")

_PATIENCE = 32  # failed draws before a constraint's next key gives way as well
_MAX_DRAWS = 3000
_MIN_CONTRAST = 64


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

    def within(self, group: str) -> "Constraint":
        """The same constraint, for a space that holds this one's as `group`."""

        def holds(factors: Factors) -> Any:
            return self.holds(
                {key.removeprefix(f"{group}."): v for key, v in factors.items() if key.startswith(f"{group}.")}
            )

        return Constraint(tuple(f"{group}.{key}" for key in self.keys), holds, self.rule, self.refused_pins)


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
    for key, bounds in region.items():
        values, (low, high) = factors[key].astype(float), (np.array(end, float) for end in bounds)
        margins.append(np.minimum(values - low, high - values).reshape(len(values), -1).min(1))
    return np.min(margins, axis=0)


def dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The entries of a mapping that may be nested, under dotted keys."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def with_pins(options: Mapping[str, Any] | None, pins: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of reset options in which `pins` overrule `variation_values`."""
    options = dict(options or {})
    if pins:
        options["variation_values"] = {**dict(dotted(options.get("variation_values") or {})), **pins}
    return options


class Variation:
    """Checked variation options.

    Attributes:
        pinned: key to value.
        ranges: key to the (low, high) that it is drawn from, for every key that is drawn.
    """

    def __init__(
        self, space: "Dict", options: Mapping[str, Any] | None = None, always: Iterable[str] | None = None
    ) -> None:
        given = checks.entries("reset option", options, OPTIONS)
        listed, held_out = (
            [] if given.get(name) is None else space.select(given[name]) for name in ("variation", "variation_held_out")
        )
        self.space = space
        self.always = space.select(space.always if always is None else always)
        self.pinned = {
            key: space.leaves[key].convert(value, key)
            for key, value in self._by_key(given.get("variation_values")).items()
        }
        self.ranges = {key: space.leaves[key].range for key in [*self.always, *listed]}
        self.ranges |= {key: space.leaves[key].limits for key in held_out}
        for key, bounds in self._by_key(given.get("variation_ranges")).items():
            self.ranges[key] = self._checked_range(key, bounds)
        self.pin({})

        self.constraints = [self._outside_training(key) for key in held_out if key in self.ranges]
        self.constraints += space.all_constraints()

    def pin(self, values: Factors) -> None:
        """Pin further factors, to one value per episode. If they leave out only appearance, that is the scene."""
        missing = [factor for key, factor in self.space.leaves.items() if key not in values]
        restores = bool(values) and not any(
            key in self.pinned or key in self.ranges for key in self.space.leaves.keys() - values.keys()
        )
        self.is_whole_scene = restores and all(factor.kind == "appearance" for factor in missing)
        self.pinned |= values
        drawn = self.ranges.keys() - self.pinned.keys()
        self.ranges = {key: self.ranges[key] for key in self.space.leaves if key in drawn}

    def _by_key(self, mapping: Any) -> dict[str, Any]:
        """Entries under their dotted keys, whether they were written dotted or nested."""
        if isinstance(mapping, Mapping):
            pairs = list(dotted(mapping))
            mapping = dict(pairs)
            if len(mapping) < len(pairs):
                raise ValueError(f"A factor is given twice among {[key for key, _ in pairs]}.")
        return checks.entries("factor", mapping, self.space.leaves)

    def _checked_range(self, key: str, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
        leaf = self.space.leaves[key]
        if not isinstance(bounds, list | tuple | np.ndarray) or np.ndim(bounds[:1]) == 0 or len(bounds) != 2:
            raise ValueError(f"The range of {key} must be [low, high], not {bounds!r}.")
        low, high = (
            np.asarray(leaf.convert(np.full(leaf.shape, end) if isinstance(end, int | float | np.number) else end, key))
            for end in bounds
        )
        if (low > high).any():
            raise ValueError(f"The range of {key} has its low end above its high end: {bounds!r}.")
        return low, high

    def _outside_training(self, key: str) -> Constraint:
        leaf = self.space.leaves[key]
        if np.array_equal(leaf.range, leaf.limits):
            raise ValueError(f"{key} has no held-out values: it trains on all that it can take.")
        return Constraint((key,), lambda f: ~leaf.within(f[key], leaf.range), "the value must be held out")

    def options(self) -> dict[str, Any]:
        """What is drawn and what is pinned, as plain data."""
        return {
            "ranges": {key: [low.tolist(), high.tolist()] for key, (low, high) in self.ranges.items()},
            "pinned": {key: value.tolist() for key, value in self.pinned.items()},
        }

    def draw(self, seeds: np.ndarray) -> Factors:
        """Every factor's value for each episode seed.

        The scene without options is settled first and the options are laid over it, so a start state
        moves only if they make it invalid.
        """
        factors = self.space.defaults(len(seeds))
        if self.is_whole_scene:
            return {key: self.pinned.get(key, values).astype(values.dtype) for key, values in factors.items()}
        plain = {key: self.space.leaves[key].range for key in self.always}
        for key, bounds in plain.items():
            factors[key] = self._sample(key, bounds, seeds, 0)
        self._mend(factors, seeds, plain, {}, self.space.all_constraints(), 1)
        kept = [key for key in plain if np.array_equal(plain[key], self.ranges.get(key, ()))]
        result = self.redraw(factors, seeds, keep=kept)
        # A start that gave way to a draw which was then dropped as well has no reason to stay moved.
        fits = self.satisfied(result | {key: factors[key] for key in kept}, kept)
        for key in kept:
            result[key][fits] = factors[key][fits]
        return result

    def satisfied(self, factors: Factors, keys: Iterable[str]) -> Any:
        """Which rows meet every constraint that involves one of `keys`."""
        involved = set(keys)
        return np.all([each.holds(factors) for each in self.constraints if not involved.isdisjoint(each.keys)], axis=0)

    def redraw(self, factors: Factors, seeds: np.ndarray, keep: Iterable[str] = ()) -> Factors:
        """`factors` with the pins set and the drawn keys, but for `keep`, drawn afresh."""
        factors = {key: values.copy() for key, values in factors.items()}
        for key in self.ranges.keys() - set(keep):
            factors[key] = self._sample(key, self.ranges[key], seeds, 0)
        for key, value in self.pinned.items():
            factors[key][:] = value
        self._mend(factors, seeds, self.ranges, self.pinned, self.constraints, _MAX_DRAWS + 1)
        return factors

    def _sample(self, key: str, bounds: tuple[np.ndarray, np.ndarray], seeds: np.ndarray, count: int) -> np.ndarray:
        leaf, streams = self.space.leaves[key], Streams(seeds, f"variation.{key}", count)
        return (streams.integers if leaf.whole else streams.uniform)(*bounds, leaf.shape).astype(leaf.dtype)

    def _mend(
        self,
        factors: Factors,
        seeds: np.ndarray,
        ranges: Mapping[str, tuple[np.ndarray, np.ndarray]],
        pinned: Mapping[str, Any],
        constraints: list[Constraint],
        first_count: int,
    ) -> None:
        """Draw again, in place, until every constraint holds in every row."""
        live = []
        for constraint in constraints:
            if free := [key for key in constraint.keys if key in ranges]:
                live.append((constraint, free, np.zeros(len(seeds), int)))
            elif (
                constraint.refused_pins is not None
                and len(pinned.keys() & constraint.keys) >= constraint.refused_pins
                and not constraint.holds(factors).all()
            ):
                raise self._conflict(constraint)

        rows, moved = np.arange(len(seeds)), set(ranges)
        for count in range(first_count, first_count + _MAX_DRAWS):
            scenes = take(factors, rows)
            again: dict[str, np.ndarray] = {}
            for constraint, free, failures in live:
                if moved.isdisjoint(free) or not (broken := ~constraint.holds(scenes)).any():
                    continue
                for rank, key in enumerate(free[: 1 + failures[rows].max() // _PATIENCE]):
                    again[key] = again.get(key, False) | (broken & (failures[rows] >= rank * _PATIENCE))
                failures[rows] += broken
            if not again:
                return
            for key, mask in again.items():
                factors[key][rows[mask]] = self._sample(key, ranges[key], seeds[rows[mask]], count)
            rows, moved = rows[np.any(list(again.values()), axis=0)], set(again)
        raise self._conflict(max(live, key=lambda entry: entry[2].max())[0])

    def _conflict(self, constraint: Constraint) -> ValueError:
        def describe(key: str) -> str:
            if key in self.pinned:
                return f"{key} = {self.pinned[key].tolist()!s:.80} (pinned)"
            if key in self.ranges:
                return f"{key} drawn from {[end.tolist() for end in self.ranges[key]]}"
            return f"{key} = {self.space.leaves[key].init_value.tolist()} (default)"

        keys = sorted(constraint.keys, key=lambda key: key not in self.pinned)
        return ValueError(f"No valid scene, since {constraint.rule}: {', '.join(map(describe, keys))}.")
