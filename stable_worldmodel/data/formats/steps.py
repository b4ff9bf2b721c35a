"""Episodes from sources that have a row per step, and so may lack the observation after the last action."""

from collections.abc import Mapping

import numpy as np

from stable_worldmodel.data.formats.base import Episode, with_blank_row


def outcomes(steps: Mapping[str, np.ndarray], names: Mapping[str, str], has_last_observation: bool) -> Episode:
    """What each action led to, for the row that it leads to.

    Without a last observation the last outcome has no such row, so the source's own columns are kept too.

    Args:
        names: the source's name of each outcome, to ours: `reward`, `terminated`, `truncated` or `success`.
    """
    episode: Episode = {}
    for theirs, ours in names.items():
        if theirs in steps:
            values = steps[theirs].reshape(-1).astype(float if ours == "reward" else bool)
            episode[ours] = values if has_last_observation else values[:-1]
            if not has_last_observation and theirs != ours:
                episode[theirs] = steps[theirs]
    return episode


def others(steps: Mapping[str, np.ndarray], has_last_observation: bool) -> Episode:
    """Further columns of one row per step, such as simulator states."""
    return {name: with_blank_row(values) if has_last_observation else values for name, values in steps.items()}
