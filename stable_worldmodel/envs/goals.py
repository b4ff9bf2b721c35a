"""The default rule for reaching a goal: each place that counts lies within a tolerance of its place in the goal."""

from collections.abc import Iterable, Mapping

import numpy as np

from stable_worldmodel.episode import Arrays

Tolerance = float | Mapping[str, float]
"""One distance for all places, or a distance for each place that counts."""

MOVED = 1.5
"""An object has to move if its goal is at least this many tolerances away."""

_SHARE_OF_SPREAD = 0.1


def errors(places: Arrays, goal_places: Arrays, tolerance: Tolerance, names: Iterable[str] | None = None) -> np.ndarray:
    """How far places lie from the goal's, in tolerances: (places, rows). Without `names`, all that count."""
    tolerances = tolerance if isinstance(tolerance, Mapping) else dict.fromkeys(places, tolerance)
    result = []
    for name in tolerances if names is None else names:
        offsets = places[name] - goal_places[name]
        distances = np.linalg.norm(offsets.reshape(len(offsets), -1), axis=1)
        result.append(distances / tolerances[name])
    return np.array(result)


def tolerance_for(visited: Arrays) -> dict[str, float]:
    """A tenth of how widely each place was spread, to two digits so that every machine agrees on it."""
    tolerances = {}
    for name, places in visited.items():
        spread = np.sqrt(np.nanvar(places, axis=0).sum())
        tolerances[name] = float(f"{max(_SHARE_OF_SPREAD * spread, 1e-6):.2g}")
    return tolerances
