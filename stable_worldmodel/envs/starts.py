"""How a Simulator's episodes begin: from seeds and reset options to factors, states and goals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel.variation import Factors


@dataclass(frozen=True)
class Starts:
    """The beginning of some episodes. `goal` is None where there is none, and the flags say what the user gave."""

    factors: Factors
    state: np.ndarray
    goal: np.ndarray | None
    state_given: np.ndarray
    goal_given: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Starts"]) -> "Starts":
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
    except (TypeError, ValueError):
        given = np.empty(0)
    fits = given.ndim == 2 and len(given) in (1, count) and given.shape[1] in sizes
    if not fits or not np.isfinite(given).all():
        wanted = " or ".join(map(str, sizes))
        raise ValueError(f"options[{option!r}] takes {wanted} finite numbers, once or per env, not {value!r:.300}.")
    return np.broadcast_to(given, (count, given.shape[1]))


def require_valid(option: str, states: np.ndarray, valid: np.ndarray, seeds: np.ndarray, drawn: Sequence[str]) -> None:
    """Raise unless every given state is possible. `drawn` are the factors that may be to blame."""
    if valid.all():
        return
    row = int(np.argmin(valid))
    advice = f", or pin the factors that are drawn ({', '.join(drawn)})" if drawn else ""
    raise ValueError(
        f"options[{option!r}] = {states[row].tolist()!s:.200} is impossible in the episode with seed {seeds[row]}: "
        f"it lies in an obstacle or outside the arena. Choose another{advice}."
    )
