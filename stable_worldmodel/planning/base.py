"""What all solvers share. A solver sees only a cost function, a guess, bounds and random streams."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import between, check_fields
from stable_worldmodel._internal.streams import Streams

Cost = Callable[[Tensor], Tensor]
"""(episodes, samples, steps, action size) plans in raw units -> (episodes, samples)."""

Distribution = Literal["normal", "uniform"]
Samples = Annotated[int, between(1, 10**6)]
Rounds = Annotated[int, between(1, 10**5)]
NonNegative = Annotated[float, between(0)]

HOW_TO_PLAN = (
    "A solver holds only its settings, and the model holds its own normalization. "
    "Write WorldModelPolicy(model, CEMSolver(num_samples=...), config, seed=..., device=...); see docs/migrating.md."
)


@dataclass(frozen=True)
class Solver:
    """Subclass this, and write `solve`.

    Attributes:
        var_scale: the first standard deviation, in units of that of a uniform action.
        discrete: it plans one-hot actions. `low` is then 0, and `high` is 1 for each action that is allowed.
        differentiates: it takes the cost's gradient, which needs more memory for each plan.
    """

    num_samples: Samples = 300
    n_steps: Rounds = 30
    var_scale: NonNegative = 1.0
    discrete: ClassVar[bool] = False
    differentiates: ClassVar[bool] = False

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        """Tells a call that was written for galilai-group/stable-worldmodel what to write instead."""
        if positional and isinstance(positional[0], torch.nn.Module):
            raise ValueError(HOW_TO_PLAN)
        allowed = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in allowed:
                raise ValueError(f"{checks.unknown(f'setting of {cls.__name__}', name, allowed)} {HOW_TO_PLAN}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_fields(self)

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        """A plan per episode, shaped like `guess`, (episodes, steps, action size). No scored plan leaves the bounds."""
        raise NotImplementedError

    def first_std(self, guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
        uniform_std = (high - low) / math.sqrt(12)
        return (self.var_scale * uniform_std.nan_to_num(posinf=1.0)).expand_as(guess)

    def noise(self, guess: Tensor, rng: Streams, beta: float = 0.0) -> Tensor:
        """Unit-variance noise for each sample, whose power over time falls as frequency ** -beta."""
        _, steps, size = guess.shape
        noise = draw(rng, "normal", (self.num_samples, size, steps), guess.device)
        if beta:
            with torch.autocast(guess.device.type, enabled=False):
                noise = noise @ _coloring(steps, beta, noise.dtype, noise.device).T
        return noise.to(guess.dtype).transpose(2, 3).contiguous()


@dataclass(frozen=True)
class NoSolver(Solver):
    """No search: the policy carries out the model's first proposal."""

    num_samples: Samples = 1
    n_steps: Rounds = 1

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        return guess.clamp(low, high)


def draw(rng: Streams, kind: Distribution, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """(episodes, *shape) standard draws, made on the device. An episode's do not depend on the other episodes."""
    if device.type != "cpu":
        return draw_on_device(rng, kind, shape, device)
    return torch.as_tensor(rng.normal(shape=shape) if kind == "normal" else rng.uniform(shape=shape))


def draw_on_device(rng: Streams, kind: Distribution, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The streams live on the CPU, so only a seed for each episode comes from them."""
    draws = torch.empty(len(rng), *shape, device=device)
    generator = torch.Generator(device)
    fill = Tensor.normal_ if kind == "normal" else Tensor.uniform_
    for row, seed in zip(draws, rng.integers(0, 2**52).tolist(), strict=True):
        fill(row, generator=generator.manual_seed(seed))
    return draws


@lru_cache(maxsize=32)
def _coloring(steps: int, beta: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The matrix that turns white noise into noise of that colour."""
    power = np.maximum(np.fft.rfftfreq(2 * steps), 0.5 / steps) ** -beta
    lags = np.abs(np.subtract.outer(np.arange(steps), np.arange(steps)))
    covariance = np.fft.irfft(power)[lags]
    return torch.tensor(np.linalg.cholesky(covariance / covariance[0, 0]), dtype=dtype, device=device)


def cheapest(plans: Tensor, costs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each episode's `count` cheapest plans and their costs. A cost that is not a number ranks last."""
    costs, order = costs.nan_to_num(math.inf).sort(dim=1, stable=True)
    episodes = torch.arange(len(plans), device=plans.device)[:, None]
    return plans[episodes, order[:, :count]], costs[:, :count]


def best_plan(plans: Tensor, costs: Tensor) -> Tensor:
    best, _ = cheapest(plans, costs, count=1)
    return best[:, 0]


def most_likely(probabilities: Tensor) -> Tensor:
    """The one-hot of each step's most likely action."""
    return F.one_hot(probabilities.argmax(-1), probabilities.shape[-1]).to(probabilities)
