"""How each episode went. `World.evaluate` and the evaluator both score with this."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel.envs.batch import Diverged
from stable_worldmodel.episode import Episodes


@dataclass(frozen=True)
class EpisodeScores:
    """One entry per episode. The last three are None in an env that defines no success.

    Attributes:
        lengths: in steps.
        diverged: whether its simulation became unstable. It is scored as far as it got.
        success: whether it succeeded at any step.
        final_success: whether it did at its last.
        steps_to_goal: the step of its first success, or NaN.
    """

    returns: np.ndarray
    lengths: np.ndarray
    diverged: np.ndarray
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
        return EpisodeScores(returns, lengths, episodes.diverged)
    successes = episodes.columns["success"][:][rows]
    success = successes.any(1)
    steps_to_goal = np.where(success, successes.argmax(1) + 1, np.nan)
    return EpisodeScores(returns, lengths, episodes.diverged, success, successes[:, -1], steps_to_goal)


def summarize(seeds: Sequence[np.ndarray], scores: Sequence[EpisodeScores]) -> dict[str, Any]:
    """What `World.evaluate` returns, from the seeds and the scores of each batch."""
    returns = np.concatenate([each.returns for each in scores])
    results: dict[str, Any] = {
        "seeds": np.concatenate(seeds),
        "episode_lengths": np.concatenate([each.lengths for each in scores]),
        "episode_returns": returns,
        "mean_return": float(returns.mean()),
    }
    successes = [each.success for each in scores if each.success is not None]
    if successes:
        results["episode_successes"] = np.concatenate(successes)
        results["success_rate"] = 100 * float(results["episode_successes"].mean())
    diverged = np.concatenate([each.diverged for each in scores])
    if diverged.any():
        results["episode_diverged"] = diverged
        _report_divergence(results["seeds"], diverged)
    return results


def _report_divergence(seeds: np.ndarray, diverged: np.ndarray) -> None:
    which = f"{diverged.sum()} of {len(seeds)} episodes diverged, the first with seed {seeds[diverged][0]}"
    if diverged.all():
        raise Diverged(f"{which}. Use milder factors, actions or pushes.")
    warnings.warn(f"{which}. They are scored as far as they got.", stacklevel=5)
