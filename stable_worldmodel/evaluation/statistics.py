"""Estimates with 95% intervals, from one value per episode. NaN marks an episode that was left out.

Every function returns None if there are too few episodes. Resampling is seeded, so intervals repeat.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri, stdtrit

ALPHA = 0.05
_RESAMPLES = 2000
_POSTERIOR_DRAWS = 5000
_BOOTSTRAPPED_SIZES = range(10, 2001)  # fewer are too few to resample, and for more Student's t is as good


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its interval."""

    mean: float
    low: float
    high: float

    def clipped(self, least: float, most: float) -> Estimate:
        """Without the part of the interval that the quantity cannot reach."""
        return Estimate(self.mean, low=min(max(self.low, least), self.mean), high=max(min(self.high, most), self.mean))

    def lies_below_zero(self, sign: int = 1) -> bool:
        """Whether all of the interval, times `sign`, is negative."""
        return sign * self.low < 0 and sign * self.high < 0


def proportion(values: np.ndarray, alpha: float = ALPHA) -> Estimate | None:
    """Wilson's interval. For values between 0 and 1 rather than at them, it is conservative."""
    (values,) = _known(values)
    if len(values) == 0:
        return None
    return _wilson(float(values.mean()), count=len(values), alpha=alpha)


def mean(values: np.ndarray, alpha: float = ALPHA) -> Estimate | None:
    """The symmetric studentized bootstrap, which holds its level for skewed errors."""
    (values,) = _known(values)
    count = len(values)
    if count < 2:
        return None
    centre = float(values.mean())
    std = float(values.std())
    if std > 0 and count in _BOOTSTRAPPED_SIZES:
        half_width = std * _bootstrap_quantile((values - centre) / std, alpha)
    else:
        half_width = _student_half_width(values, alpha)
    return Estimate(centre, low=centre - half_width, high=centre + half_width)


def difference(values: np.ndarray, others: np.ndarray, are_rates: bool = False) -> Estimate | None:
    """The mean of `values - others`, paired by episode. Rates lie between 0 and 1."""
    values, others = _known(values, others)
    if not are_rates or len(values) == 0:
        return mean(values - others)
    first, second = _paired_rates(values, others)
    return _around(float((values - others).mean()), draws=first - second)


def ratio(values: np.ndarray, others: np.ndarray, are_rates: bool = False) -> Estimate | None:
    """The ratio of two paired means; None unless the second is positive."""
    values, others = _known(values, others)
    if len(values) == 0 or others.mean() <= 0:
        return None
    value = float(values.mean() / others.mean())
    if are_rates:
        first, second = _paired_rates(values, others)
        return _around(value, draws=first / second)
    influence = (values - value * others) / others.mean()
    return mean(value + influence)


def cvar(values: np.ndarray, sign: int) -> Estimate | None:
    """The mean of the worst tenth of episodes. `sign` is 1 where more is better, and -1 where less is."""
    (values,) = _known(values)
    if len(values) == 0:
        return None
    losses = -sign * values
    tail = math.ceil(0.1 * len(losses))
    threshold = np.sort(losses)[-min(tail + 1, len(losses))]
    excess = np.maximum(losses - threshold, 0)
    return mean(-sign * (threshold + excess * len(losses) / tail))


def auroc(shifted: np.ndarray, nominal: np.ndarray) -> Estimate | None:
    """The chance that a shifted episode scores above a nominal one. The variance is DeLong's, for paired episodes."""
    shifted, nominal = _known(shifted, nominal)
    if len(shifted) < 2:
        return None
    above = _share_below(shifted, among=nominal)
    below = 1 - _share_below(nominal, among=shifted)
    area = float(above.mean())
    variance = (above + below).var(ddof=1) / len(above)
    effective_count = area * (1 - area) / variance if variance > 0 else len(above)
    return _wilson(area, count=effective_count, alpha=ALPHA)


def worst(columns: Sequence[np.ndarray], are_rates: bool, sign: int = 1) -> Estimate | None:
    """The worst of several means. Its interval comes from simultaneous ones, so choosing does not bias it."""
    estimator = proportion if are_rates else mean
    estimates = [estimator(column, ALPHA / len(columns)) for column in columns]
    known = [estimate for estimate in estimates if estimate]
    if not known:
        return None
    pick = min if sign > 0 else max
    return Estimate(
        mean=pick(estimate.mean for estimate in known),
        low=pick(estimate.low for estimate in known),
        high=pick(estimate.high for estimate in known),
    )


def area(severities: Sequence[float], columns: Sequence[np.ndarray], are_rates: bool) -> Estimate | None:
    """The mean height of a curve, by the trapezoid rule."""
    order = np.argsort(severities)
    x = np.asarray(severities, float)[order]
    if x[-1] == x[0]:
        return None
    heights = np.trapezoid(np.asarray(columns)[order], x, axis=0) / (x[-1] - x[0])
    return proportion(heights) if are_rates else mean(heights)


def over_seeds(runs: np.ndarray, are_rates: bool) -> Estimate | None:
    """The mean of a method, from (training seeds, episodes). The interval allows for other seeds and episodes."""
    per_episode = runs.mean(0)
    if are_rates:
        return _widened(proportion(per_episode), [runs], bounds=(0, 1))
    return _widened(mean(per_episode), [runs])


def difference_over_seeds(runs: np.ndarray, others: np.ndarray, are_rates: bool, same_seeds: bool) -> Estimate | None:
    """`difference` for two arrays of (training seeds, episodes), which may be two scenarios of the `same_seeds`."""
    estimate = difference(runs.mean(0), others.mean(0), are_rates)
    samples = [runs - others] if same_seeds else [runs, others]
    return _widened(estimate, samples, bounds=(-1, 1) if are_rates else (-math.inf, math.inf))


def row_means(values: np.ndarray) -> np.ndarray:
    """Over the finite entries of each row; NaN for a row without any."""
    known = np.isfinite(values)
    counts = known.sum(1)
    # Summed in order, so that padding a row cannot change its rounding.
    totals = np.where(known, values, 0.0).cumsum(1)[:, -1]
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def _known(*columns: np.ndarray) -> list[np.ndarray]:
    """The columns, without the episodes that any of them lacks."""
    known = np.all([np.isfinite(column) for column in columns], axis=0)
    return [column[known] for column in columns]


def _wilson(share: float, count: float, alpha: float) -> Estimate:
    z = float(ndtri(1 - alpha / 2))
    scale = 1 + z**2 / count
    centre = (share + z**2 / (2 * count)) / scale
    half_width = z * math.sqrt(max(share * (1 - share), 0) / count + z**2 / (4 * count**2)) / scale
    return Estimate(share, low=centre - half_width, high=centre + half_width).clipped(0.0, 1.0)


def _student_half_width(values: np.ndarray, alpha: float = ALPHA) -> float:
    standard_error = values.std(ddof=1) / math.sqrt(len(values))
    return float(stdtrit(len(values) - 1, 1 - alpha / 2) * standard_error)


@lru_cache(maxsize=4)
def _resamples(count: int) -> np.ndarray:
    """(resamples, episodes): the share of each resample that each episode makes up."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count


def _bootstrap_quantile(standardized: np.ndarray, alpha: float) -> float:
    """How many of its own standard deviations a resample's mean strays, in all but `alpha` of resamples."""
    weights = _resamples(len(standardized))
    means = weights @ standardized
    variances = weights @ standardized**2 - means**2
    # A resample may miss the few episodes that differ from the rest, and so have no spread.
    stds = np.sqrt(np.maximum(variances, 1 / 16))
    return float(np.quantile(np.abs(means) / stds, 1 - alpha))


def _paired_rates(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draws of two rates from their joint posterior, which is never degenerate.

    Each way in which two episodes can end gets half an observation: for outcomes of 0 and 1, Jeffreys' prior.
    """
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    observed = np.column_stack([first, second]).round(2)
    outcomes, counts = np.unique(np.concatenate([corners, observed]), axis=0, return_counts=True)
    is_corner = np.isin(outcomes, (0, 1)).all(1)
    weights = np.where(is_corner, counts - 0.5, counts)
    rates = np.random.default_rng(0).dirichlet(weights, _POSTERIOR_DRAWS) @ outcomes
    return rates[:, 0], rates[:, 1]


def _around(value: float, draws: np.ndarray) -> Estimate:
    low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2]).tolist()
    return Estimate(value, low=min(low, value), high=max(high, value))


def _share_below(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each value, the share of `among` that is smaller. A tie counts half."""
    among = np.sort(among)
    return (among.searchsorted(values, "left") + among.searchsorted(values, "right")) / (2 * len(among))


def _widened(
    estimate: Estimate | None, samples: Sequence[np.ndarray], bounds: tuple[float, float] = (-math.inf, math.inf)
) -> Estimate | None:
    """Add to an interval over episodes Student's interval over the training seeds of each sample."""
    if estimate is None:
        return None
    below = estimate.mean - estimate.low
    above = estimate.high - estimate.mean
    for runs in samples:
        if len(runs) > 1:
            known = np.isfinite(runs).all(0)
            half_width = _student_half_width(runs[:, known].mean(1))
            below = math.hypot(below, half_width)
            above = math.hypot(above, half_width)
    return Estimate(estimate.mean, low=estimate.mean - below, high=estimate.mean + above).clipped(*bounds)
