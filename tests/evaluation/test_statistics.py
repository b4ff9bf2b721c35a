"""The intervals cover the truth at their stated rate."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from stable_worldmodel.evaluation import statistics as stats

N, RUNS = 100, 300


def outcomes(rng, *rates):
    """Successes that are paired through each episode's difficulty."""
    difficulty = rng.random(N)
    return [(np.where(rng.random(N) < 0.7, difficulty, rng.random(N)) < rate).astype(float) for rate in rates]


def errors(rng, *scales):
    """Skewed, paired values whose means are `scales`."""
    shared = rng.exponential(size=N)
    return [scale * (shared + rng.exponential(size=N)) / 2 for scale in scales]


def scores(rng):
    shared = rng.normal(size=N)
    return shared + rng.normal(size=N) + 1, shared + rng.normal(size=N)


CASES = {
    "rate": (0.7, lambda rng: stats.proportion(*outcomes(rng, 0.7))),
    "rate near one": (0.98, lambda rng: stats.proportion(*outcomes(rng, 0.98))),
    "skewed mean": (3, lambda rng: stats.mean(*errors(rng, 3))),
    "mean of five": (0, lambda rng: stats.mean(rng.normal(size=5))),
    "rate difference": (-0.2, lambda rng: stats.difference(*outcomes(rng, 0.6, 0.8), are_rates=True)),
    "rare difference": (-0.02, lambda rng: stats.difference(*outcomes(rng, 0.97, 0.99), are_rates=True)),
    "difference": (1, lambda rng: stats.difference(*errors(rng, 3, 2))),
    "rate retention": (0.5, lambda rng: stats.ratio(*outcomes(rng, 0.4, 0.8), are_rates=True)),
    "ratio": (1.5, lambda rng: stats.ratio(*errors(rng, 3, 2))),
    "cvar": (1 + math.log(10), lambda rng: stats.cvar(rng.exponential(size=N), sign=-1)),
    "auroc": (NormalDist().cdf(0.5), lambda rng: stats.auroc(*scores(rng))),
    "worst of equals": (0.8, lambda rng: stats.worst(outcomes(rng, *[0.8] * 8), True)),
    "area": (0.525, lambda rng: stats.area([0, 1, 2], outcomes(rng, 0.9, 0.5, 0.2), True)),
}
CONSERVATIVE = ("rate near one", "rare difference", "worst of equals", "area")


@pytest.mark.parametrize("case", CASES)
def test_interval_covers(case):
    (truth, estimate), rng = CASES[case], np.random.default_rng(0)
    covered = np.mean([one.low <= truth <= one.high for one in (estimate(rng) for _ in range(RUNS))])
    assert 0.92 <= covered <= (1 if case in CONSERVATIVE else 0.985)  # 0.95, within 2.5 standard errors


def test_perfect_scores_keep_their_uncertainty_and_left_out_episodes_do_not_count():
    perfect = np.array([1.0] * 50 + [np.nan] * 50)
    assert vars(stats.proportion(perfect)) == pytest.approx({"mean": 1, "low": 0.9287, "high": 1}, abs=1e-4)
    assert stats.difference(perfect, np.ones(100), True).low < -0.01
    assert stats.mean(np.full(3, np.nan)) is None


def training_runs(rng, seeds, rate, spread, episodes):
    """(seeds, episodes) of successes. Each seed has its own rate around `rate`, and `episodes` are their difficulty."""
    rates = rate + rng.uniform(-spread, spread, (seeds, 1))
    luck = np.where(rng.random((seeds, len(episodes))) < 0.7, episodes, rng.random((seeds, len(episodes))))
    return (luck < rates).astype(float)


@pytest.mark.parametrize("seeds", [2, 3])
@pytest.mark.parametrize(("count", "rate", "spread"), [(50, 0.7, 0.25), (5, 0.9, 0.05)])
def test_intervals_over_few_training_seeds_cover_and_stay_in_range(seeds, count, rate, spread):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(RUNS):
        episodes = rng.random(count)
        ours = training_runs(rng, seeds, rate, spread, episodes)
        theirs = training_runs(rng, seeds, rate - 0.3, spread, episodes)
        returns = 3 * rng.normal(size=(seeds, 1)) + episodes + rng.normal(size=ours.shape)
        level = stats.over_seeds(ours, are_rates=True)
        lead = stats.difference_over_seeds(ours, theirs, are_rates=True, same_seeds=False)
        change = stats.difference_over_seeds(ours, theirs, are_rates=True, same_seeds=True)
        truths = [(level, rate), (lead, 0.3), (change, 0.3), (stats.over_seeds(returns, are_rates=False), 0.5)]
        covered.append([estimate.low <= truth <= estimate.high for estimate, truth in truths])
        assert 0 <= level.low < level.high <= 1
        assert -1 <= lead.low < lead.high <= 1 and -1 <= change.low < change.high <= 1
    assert np.mean(covered, axis=0).min() >= 0.92


def test_five_successes_in_every_run_leave_the_difference_open():
    perfect = np.ones((2, 5))
    lead = stats.difference_over_seeds(perfect, perfect, are_rates=True, same_seeds=False)
    assert lead.mean == 0 and lead.low < -0.2 and lead.high > 0.2
