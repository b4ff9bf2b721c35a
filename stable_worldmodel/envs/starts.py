"""How a Simulator's episodes begin: from seeds and reset options to factors, states and goals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.episode import Arrays
from stable_worldmodel.variation import Factors, Variation

_MAX_REDRAWS = 300


@dataclass(frozen=True)
class Starts:
    """The beginning of some episodes. `goal` is None where there is none, and the flags say what the user gave."""

    factors: Factors
    state: np.ndarray
    goal: np.ndarray | None
    state_given: np.ndarray
    goal_given: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Starts]) -> Starts:
        goals = [part.goal for part in parts if part.goal is not None]
        return cls(
            factors={key: np.concatenate([part.factors[key] for part in parts]) for key in parts[0].factors},
            state=np.concatenate([part.state for part in parts]),
            goal=np.concatenate(goals) if goals else None,
            state_given=np.concatenate([part.state_given for part in parts]),
            goal_given=np.concatenate([part.goal_given for part in parts]),
        )


def given_states(option: str, value: Any, count: int, sizes: Sequence[int]) -> np.ndarray:
    """A reset option that holds one state, or one per env, as (count, size) numbers."""
    try:
        given = np.atleast_2d(np.asarray(value).astype(float, casting="same_kind"))
    except TypeError, ValueError:
        given = np.empty(0)
    fits = given.ndim == 2 and len(given) in (1, count) and given.shape[1] in sizes
    if not fits or not np.isfinite(given).all():
        wanted = " or ".join(map(str, sizes))
        raise ValueError(f"options[{option!r}] takes {wanted} finite numbers, once or per env, not {value!r:.300}.")
    return np.broadcast_to(given, (count, given.shape[1]))


def making_room(
    given: Arrays,
    valid: Callable[[np.ndarray, Factors], np.ndarray],
    factors: Factors,
    variation: Variation,
    seeds: np.ndarray,
) -> Factors:
    """Factors under which the states given by each option are possible. Drawn geometry gives way to them."""
    geometry = [key for key in variation.ranges if variation.space.leaves[key].kind == "geometry"]
    others = variation.ranges.keys() - geometry
    streams = Streams(seeds, "making room")
    for attempt in range(_MAX_REDRAWS + 1):
        impossible = {option: ~valid(states, factors) for option, states in given.items()}
        rows = np.flatnonzero(np.any([np.zeros(len(seeds), bool), *impossible.values()], axis=0))
        if not len(rows):
            return factors
        if not geometry or attempt == _MAX_REDRAWS:
            break
        other_seeds = streams.integers(0, 2**52)
        redrawn = variation.redraw(factors, other_seeds, keep=others)
        for key, values in factors.items():
            values[rows] = redrawn[key][rows]

    option = next(option for option in given if impossible[option][rows[0]])
    raise ValueError(
        f"options[{option!r}] = {given[option][rows[0]].tolist()!s:.200} is impossible in the episode with seed "
        f"{seeds[rows[0]]}: it lies in an obstacle or outside the arena."
    )
