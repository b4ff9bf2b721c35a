"""Estimates with 95% intervals, from per-episode values. NaN marks an episode that was left out.

Every function returns {'mean', 'low', 'high'}, or None if there are too few episodes. Resampling is seeded.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

Estimate = dict[str, float] | None
_RESAMPLES = 2000


def _estimate(*values: float) -> Estimate:
    return dict(zip(("mean", "low", "high"), map(float, values), strict=True))


def _paired(*columns: np.ndarray) -> list[np.ndarray]:
    known = np.all([np.isfinite(column) for column in columns], axis=0)
    return [column[known] for column in columns]


def _wilson(share: float, count: float, alpha: float) -> Estimate:
    z = NormalDist().inv_cdf(1 - alpha / 2)
    centre, scale = share + z**2 / (2 * count), 1 + z**2 / count
    half = z * math.sqrt(max(share * (1 - share), 0) / count + z**2 / (4 * count**2))
    return _estimate(share, min(max((centre - half) / scale, 0), share), max(min((centre + half) / scale, 1), share))


def proportion(values: np.ndarray, alpha: float = 0.05) -> Estimate:
    """Wilson's interval. For values between 0 and 1 rather than at them, it is conservative."""
    (values,) = _paired(values)
    return _wilson(values.mean(), len(values), alpha) if len(values) else None


def mean(values: np.ndarray, alpha: float = 0.05) -> Estimate:
    """The symmetric studentized bootstrap, which holds its level for skewed errors."""
    (values,) = _paired(values)
    if len(values) < 2:
        return None
    centre, spread, rng = values.mean(), values.std(), np.random.default_rng(0)
    if len(values) > 2000 or not spread:
        ratios = np.abs(rng.standard_normal(50 * _RESAMPLES)) / math.sqrt(len(values))
    elif len(values) < 10:  # too few to resample
        ratios = np.abs(rng.standard_t(len(values) - 1, 50 * _RESAMPLES)) / math.sqrt(len(values) - 1)
    else:
        draws = values[rng.integers(len(values), size=(_RESAMPLES, len(values)))]
        # A resample may miss the few episodes that differ from the rest.
        ratios = np.abs(draws.mean(1) - centre) / np.maximum(draws.std(1), spread / 4)
    half = spread * np.quantile(ratios, 1 - alpha)
    return _estimate(centre, centre - half, centre + half)


def not_negative(estimate: Estimate) -> Estimate:
    return estimate and estimate | {"low": max(estimate["low"], 0.0)}


def _paired_rates(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draws of two success rates from the Jeffreys posterior of their 2 x 2 table, which is never degenerate."""
    cells = np.random.default_rng(0).dirichlet(
        np.bincount((2 * first + second).astype(int), minlength=4) + 0.5, 10 * _RESAMPLES
    )
    return cells[:, 2] + cells[:, 3], cells[:, 1] + cells[:, 3]


def _around(value: float, draws: np.ndarray) -> Estimate:
    low, high = np.quantile(draws, [0.025, 0.975])
    return _estimate(value, min(low, value), max(high, value))


def difference(values: np.ndarray, nominal: np.ndarray, binary: bool = False) -> Estimate:
    values, nominal = _paired(values, nominal)
    if not binary or not len(values):
        return mean(values - nominal)
    return _around((values - nominal).mean(), np.subtract(*_paired_rates(values, nominal)))


def ratio(values: np.ndarray, nominal: np.ndarray, binary: bool = False) -> Estimate:
    """The ratio of two paired means; None unless the second is positive."""
    values, nominal = _paired(values, nominal)
    if not len(values) or nominal.mean() <= 0:
        return None
    value = values.mean() / nominal.mean()
    if binary:
        return _around(value, np.divide(*_paired_rates(values, nominal)))
    return mean(value + (values - value * nominal) / nominal.mean())


def cvar(values: np.ndarray, worst_is_high: bool) -> Estimate:
    """The mean of the worst tenth of episodes."""
    (values,) = _paired(values)
    if not len(values):
        return None
    sign, count = 1 if worst_is_high else -1, math.ceil(0.1 * len(values))
    edge = np.sort(sign * values)[-min(count + 1, len(values))]
    return mean(sign * (edge + np.maximum(sign * values - edge, 0) * len(values) / count))


def auroc(shifted: np.ndarray, nominal: np.ndarray) -> Estimate:
    """The chance that a shifted episode scores above a nominal one. The variance is DeLong's, for paired episodes."""
    shifted, nominal = _paired(shifted, nominal)
    if len(shifted) < 2:
        return None

    def placements(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        among = np.sort(among)
        return (among.searchsorted(values, "left") + among.searchsorted(values, "right")) / (2 * len(among))

    above, below = placements(shifted, nominal), 1 - placements(nominal, shifted)
    area, variance = above.mean(), (above + below).var(ddof=1) / len(above)
    if not variance:
        return _wilson(area, len(above), 0.05) if area in (0, 1) else _estimate(area, area, area)
    return _wilson(area, area * (1 - area) / variance, 0.05)


def worst(columns: Sequence[np.ndarray], binary: bool, worst_is_high: bool = False) -> Estimate:
    """The worst of several means. Its interval comes from simultaneous ones, so choosing does not bias it."""
    found = [one for column in columns if (one := (proportion if binary else mean)(column, 0.05 / len(columns)))]
    pick = max if worst_is_high else min
    return {key: pick(one[key] for one in found) for key in found[0]} if found else None


def area(severities: Sequence[float], columns: Sequence[np.ndarray], binary: bool) -> Estimate:
    """The mean height of a curve, by the trapezoid rule."""
    order = np.argsort(severities)
    x = np.asarray(severities, float)[order]
    if x[-1] == x[0]:
        return None
    heights = np.trapezoid(np.asarray(columns)[order], x, axis=0) / (x[-1] - x[0])
    return (proportion if binary else mean)(heights)


def with_seeds(estimate: Estimate, *models: np.ndarray) -> Estimate:
    """Widen an interval over episodes by the variance between each model's runs, (training seeds, episodes)."""
    for runs in models:
        known = np.isfinite(runs).all(0)
        if estimate and known.any() and (seeds := mean(runs[:, known].mean(1))):
            centre, half = estimate["mean"], seeds["high"] - seeds["mean"]
            down, up = (math.hypot(estimate[end] - centre, half) for end in ("low", "high"))
            estimate = _estimate(centre, centre - down, centre + up)
    return estimate


def over_seeds(runs: np.ndarray, binary: bool) -> Estimate:
    estimate = with_seeds((proportion if binary else mean)(runs.mean(0)), runs)
    return {key: min(max(value, 0.0), 1.0) for key, value in estimate.items()} if estimate and binary else estimate


def row_means(values: np.ndarray) -> np.ndarray:
    """Over the finite entries of each row; NaN for a row without any."""
    known = np.isfinite(values)
    return np.where(known.any(1), np.where(known, values, 0).sum(1) / np.maximum(known.sum(1), 1), np.nan)
