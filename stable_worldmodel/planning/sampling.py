"""Solvers that sample plans, keep the best, and sample again near them."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from torch import Tensor

from stable_worldmodel._internal.settings import Share, between
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.planning.base import (
    Cost,
    NonNegative,
    Rounds,
    Samples,
    Solver,
    cheapest,
    draw,
    most_likely,
)

Beta = Annotated[float, between(0, 4)]
Kept = Annotated[int, between(0)]

_MIN_REFITTED_STD = 0.05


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

    topk: Samples = 30
    noise_beta: Beta = 0.0
    alpha: Share = 0.0
    n_elite_keep: Kept = 0
    return_mean: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.topk > self.num_samples or self.n_elite_keep > min(self.topk, self.num_samples - 1) or self.alpha >= 1:
            raise ValueError(f"Need n_elite_keep <= topk <= num_samples and alpha < 1, not {self}.")

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        mean = self.start(guess, low, high)
        std = self.first_std(guess, low, high)
        elites = guess.new_empty(len(guess), 0, *guess.shape[1:])
        for _ in range(self.n_steps):
            kept = elites[:, : self.n_elite_keep]
            plans = self.sample(mean, std, rng)
            plans[:, 0] = self.centre(mean)
            plans[:, 1 : 1 + kept.shape[1]] = kept
            plans = plans.clamp(low, high)
            elites, costs = cheapest(plans, cost(plans), self.topk)
            new_mean, new_std = self.refit(elites, costs, std)
            mean = new_mean.lerp(mean, self.alpha)
            std = new_std.lerp(std, self.alpha)
        return self.centre(mean).clamp(low, high) if self.return_mean else elites[:, 0]

    def start(self, guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """The first mean."""
        return guess.clamp(low, high)

    def centre(self, mean: Tensor) -> Tensor:
        """The plan that a mean stands for."""
        return mean

    def sample(self, mean: Tensor, std: Tensor, rng: Streams) -> Tensor:
        return mean[:, None] + std[:, None] * self.noise(mean, rng, self.noise_beta)

    def refit(self, elites: Tensor, costs: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        """The next mean and standard deviation."""
        mean = elites.mean(1)
        return mean, (elites - mean[:, None]).square().mean(1).sqrt()


@dataclass(frozen=True)
class ICEMSolver(CEMSolver):
    """CEM with coloured noise, momentum and kept elites (Pinneri et al., 2020)."""

    noise_beta: Beta = 2.0
    alpha: Share = 0.1
    n_elite_keep: Kept = 5


@dataclass(frozen=True)
class MPPISolver(CEMSolver):
    """Elites are weighted by softmax(-cost / temperature) (Williams et al., 2015).

    Attributes:
        refit_std: fit the spread to the weighted elites too, as TD-MPC2 does. Otherwise it stays fixed.
    """

    temperature: NonNegative = 0.5
    refit_std: bool = False

    def refit(self, elites: Tensor, costs: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        weights = ((costs[:, :1] - costs) / max(self.temperature, 1e-9)).softmax(1)[..., None, None]
        mean = (weights * elites).sum(1)
        if not self.refit_std:
            return mean, std
        spread = (weights * (elites - mean[:, None]).square()).sum(1).sqrt()
        return mean, spread.maximum(std.clamp(max=_MIN_REFITTED_STD))


@dataclass(frozen=True)
class PredictiveSamplingSolver(CEMSolver):
    """Perturb the guess once and keep the best, the guess included (Howell et al., 2022)."""

    n_steps: Rounds = 1
    topk: Samples = 1


@dataclass(frozen=True)
class CategoricalCEMSolver(CEMSolver):
    """CEM over one-hot actions. `smoothing` is the share of uniform probability mixed in at each refit."""

    smoothing: Share = 0.0
    discrete: ClassVar[bool] = True

    def start(self, guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (guess + high) / (guess + high).sum(-1, keepdim=True)

    def centre(self, mean: Tensor) -> Tensor:
        return most_likely(mean)

    def sample(self, mean: Tensor, std: Tensor, rng: Streams) -> Tensor:
        # Of exponential clocks that run at the actions' probabilities, the first to ring is a categorical draw.
        uniform = draw(rng, "uniform", (self.num_samples, *mean.shape[1:]), mean.device)
        waits = -uniform.log().to(mean)
        return most_likely(mean[:, None] / waits.clamp(min=1e-12))

    def refit(self, elites: Tensor, costs: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        allowed = (std > 0).to(elites)
        uniform = allowed / allowed.sum(-1, keepdim=True).clamp(min=1)
        return elites.mean(1).lerp(uniform, self.smoothing), std
