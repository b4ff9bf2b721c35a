"""How each episode went. `World.evaluate` and the evaluator both score with this."""

from dataclasses import dataclass

import numpy as np

from stable_worldmodel.episode import Episodes


@dataclass(frozen=True)
class EpisodeScores:
    """One entry per episode. The last three are None in an env that defines no success.

    Attributes:
        lengths: in steps.
        success: whether it succeeded at any step.
        final_success: whether it did at its last.
        steps_to_goal: the step of its first success, or NaN.
    """

    returns: np.ndarray
    lengths: np.ndarray
    success: np.ndarray | None = None
    final_success: np.ndarray | None = None
    steps_to_goal: np.ndarray | None = None


def score_episodes(episodes: Episodes) -> EpisodeScores:
    lengths = episodes.lengths - 1
    steps = np.arange(1, max(lengths.max(), 1) + 1)
    taken = steps <= lengths[:, None]
    rows = episodes.offsets[:, None] + np.minimum(steps, lengths[:, None])

    # Summed in order, so that the padding to the batch's longest episode cannot change the rounding.
    returns = np.where(taken, episodes.columns["reward"][:][rows], 0.0).cumsum(1)[:, -1]
    if "success" not in episodes.columns:
        return EpisodeScores(returns, lengths)
    successes = episodes.columns["success"][:][rows]
    success = successes.any(1)
    steps_to_goal = np.where(success, successes.argmax(1) + 1, np.nan)
    return EpisodeScores(returns, lengths, success, successes[:, -1], steps_to_goal)
