"""Solvers that sample plans, keep the best, and sample again near them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import Streams

Cost = Callable[[Tensor], Tensor]
"""(episodes, samples, steps, action size) plans in raw units -> (episodes, samples)."""


@dataclass(frozen=True)
class Solver:
    """Attributes: `var_scale` is the first standard deviation, in units of that of a uniform action."""

    num_samples: int = 300
    n_steps: int = 30
    var_scale: float = 1.0

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is int):
            object.__setattr__(self, name, checks.whole(name, getattr(self, name), int(name != "n_elite_keep"), 10**6))
        for name in (field.name for field in fields(self) if field.type is float):
            checks.number(name, getattr(self, name), 0)

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        """A plan per episode, shaped like `guess`, (episodes, steps, action size). No scored plan leaves the bounds."""
        raise NotImplementedError

    def first_std(self, guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (self.var_scale * (high - low) / math.sqrt(12)).nan_to_num(posinf=self.var_scale).expand_as(guess)

    def noise(self, guess: Tensor, rng: Streams, beta: float = 0.0) -> Tensor:
        """Unit-variance noise for each sample, whose power over time falls as frequency ** -beta."""
        steps, size = guess.shape[1:]
        noise = torch.as_tensor(
            rng.normal(shape=(self.num_samples, size, steps))
        )  # float64, which autocast leaves alone
        return (noise @ _coloring(steps, beta).T if beta else noise).to(guess).transpose(2, 3).contiguous()


@lru_cache(maxsize=32)
def _coloring(steps: int, beta: float) -> Tensor:
    power = np.maximum(np.fft.rfftfreq(2 * steps), 0.5 / steps) ** -beta
    correlation = np.fft.irfft(power)[np.abs(np.subtract.outer(np.arange(steps), np.arange(steps)))]
    return torch.tensor(np.linalg.cholesky(correlation / correlation[0, 0]))


def best_of(plans: Tensor, costs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each episode's `count` cheapest plans and their costs. A cost that is not a number ranks last."""
    costs, order = costs.nan_to_num(math.inf).sort(dim=1, stable=True)
    return plans[torch.arange(len(plans))[:, None], order[:, :count]], costs[:, :count]


@dataclass(frozen=True)
class CEMSolver(Solver):
    """The cross-entropy method. Candidate 0 is the current mean.

    Attributes:
        topk: how many elites the distribution is refitted to.
        noise_beta: 0 draws white noise; more gives smoother plans.
        alpha: the share of the old distribution that is kept.
        n_elite_keep: how many elites are scored again in the next round.
        return_mean: return the final mean rather than the best plan.
    """

    topk: int = 30
    noise_beta: float = 0.0
    alpha: float = 0.0
    n_elite_keep: int = 0
    return_mean: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.topk > self.num_samples or self.n_elite_keep > min(self.topk, self.num_samples - 1) or self.alpha >= 1:
            raise ValueError(f"Need n_elite_keep <= topk <= num_samples and alpha < 1, not {self}.")

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        mean, std, elites = (
            self.start(guess, low, high),
            self.first_std(guess, low, high),
            guess[:, None][:, :0],
        )
        for _ in range(self.n_steps):
            plans, kept = self.sample(mean, std, rng), elites[:, : self.n_elite_keep]
            plans[:, 0], plans[:, 1 : 1 + kept.shape[1]] = self.centre(mean), kept
            plans = plans.clamp(low, high)
            elites, costs = best_of(plans, cost(plans), self.topk)
            new_mean, new_std = self.refit(elites, costs, std)
            mean, std = new_mean.lerp(mean, self.alpha), new_std.lerp(std, self.alpha)
        return self.centre(mean).clamp(low, high) if self.return_mean else elites[:, 0]

    def start(self, guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return guess.clamp(low, high)

    def centre(self, mean: Tensor) -> Tensor:
        return mean

    def sample(self, mean: Tensor, std: Tensor, rng: Streams) -> Tensor:
        return mean[:, None] + std[:, None] * self.noise(mean, rng, self.noise_beta)

    def refit(self, elites: Tensor, costs: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        mean = elites.mean(1)
        return mean, (elites - mean[:, None]).square().mean(1).sqrt()


@dataclass(frozen=True)
class ICEMSolver(CEMSolver):
    """CEM with coloured noise, momentum and kept elites (Pinneri et al., 2020)."""

    noise_beta: float = 2.0
    alpha: float = 0.1
    n_elite_keep: int = 5


@dataclass(frozen=True)
class MPPISolver(CEMSolver):
    """Elites are weighted by softmax(-cost / temperature), and the spread stays fixed (Williams et al., 2015)."""

    temperature: float = 0.5

    def refit(self, elites: Tensor, costs: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        weights = ((costs[:, :1] - costs) / max(self.temperature, 1e-9)).softmax(1)
        return (weights[..., None, None] * elites).sum(1), std


@dataclass(frozen=True)
class PredictiveSamplingSolver(CEMSolver):
    """Perturb the guess once and keep the best, the guess included (Howell et al., 2022)."""

    n_steps: int = 1
    topk: int = 1


@dataclass(frozen=True)
class CategoricalCEMSolver(CEMSolver):
    """CEM over one-hot actions. `smoothing` is the share of uniform probability mixed in at each refit."""

    smoothing: float = 0.0

    def start(self, guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (guess + high) / (guess + high).sum(-1, keepdim=True)

    def centre(self, mean: Tensor) -> Tensor:
        return F.one_hot(mean.argmax(-1), mean.shape[-1]).to(mean)

    def sample(self, mean: Tensor, std: Tensor, rng: Streams) -> Tensor:
        race = -torch.as_tensor(rng.uniform(shape=(self.num_samples, *mean.shape[1:]))).log().to(mean)
        return self.centre(mean[:, None] / race.clamp(min=1e-12))

    def refit(self, elites: Tensor, costs: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        return (1 - self.smoothing) * elites.mean(1) + self.smoothing * (std > 0) / std.shape[-1], std
