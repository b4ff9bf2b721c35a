"""Solvers that follow the cost's gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel._internal.settings import between
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.planning.base import Cost, NonNegative, Rounds, Samples, Solver, best_plan, most_likely

Positive = Annotated[float, between(1e-12)]

_INFEASIBLE = 1e6


def _gradient(cost: Cost, plans: Tensor) -> Tensor:
    with torch.enable_grad():
        plans = plans.detach().requires_grad_()
        return torch.autograd.grad(cost(plans).sum(), plans)[0].nan_to_num()


@dataclass(frozen=True)
class GradientSolver(Solver):
    """Adam from the guess and from random restarts, projected into the bounds after each step."""

    num_samples: Samples = 16
    learning_rate: NonNegative = 0.1
    differentiates: ClassVar[bool] = True

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        plans = self.descend(cost, self.restarts(guess, low, high, rng).clamp(low, high), low, high)
        return best_plan(plans, cost(plans))

    def restarts(self, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        plans = guess[:, None] + self.first_std(guess, low, high)[:, None] * self.noise(guess, rng)
        plans[:, 0] = guess
        return plans

    def rate(self, step: int) -> float:
        """Constant for the first half of the steps, and then falling to zero."""
        return self.learning_rate * min(1, 2 - 2 * step / self.n_steps)

    def descend(self, cost: Cost, plans: Tensor, low: Tensor, high: Tensor) -> Tensor:
        plans = plans.clone()
        optimizer = torch.optim.Adam([plans])
        for step in range(self.n_steps):
            optimizer.param_groups[0]["lr"] = self.rate(step)
            plans.grad = _gradient(cost, plans)
            optimizer.step()
            plans.clamp_(low, high)
        return plans.detach()


@dataclass(frozen=True)
class PGDSolver(GradientSolver):
    """Projected gradient descent for discrete actions.

    Each step's action is relaxed to probabilities, which are projected back onto the simplex after every
    update. At the end each restart takes its most likely actions, and is scored with those.

    Attributes:
        learning_rate: the most that one update moves a probability, whatever the cost's units.
    """

    learning_rate: NonNegative = 0.5
    discrete: ClassVar[bool] = True

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        allowed = high > 0
        plans = onto_simplex(self.restarts(guess, low, high, rng), allowed)
        for step in range(self.n_steps):
            gradient = _gradient(cost, plans) * high
            # What all actions of a step have in common is lost in the projection, so it must not set the scale.
            gradient = (gradient - gradient.sum(-1, keepdim=True) / high.sum(-1, keepdim=True)) * high
            largest = gradient.abs().amax((2, 3), keepdim=True).clamp(min=1e-12)
            plans = onto_simplex(plans - self.rate(step) * gradient / largest, allowed)
        plans = most_likely(plans)
        return best_plan(plans, cost(plans))


def onto_simplex(values: Tensor, allowed: Tensor) -> Tensor:
    """The nearest probabilities, along the last axis, that are 0 where not `allowed` (Duchi et al., 2008)."""
    values = values.masked_fill(~allowed, -torch.inf)
    descending = values.sort(-1, descending=True).values
    counts = torch.arange(1, values.shape[-1] + 1, device=values.device)
    threshold = ((descending.cumsum(-1) - 1) / counts).amax(-1, keepdim=True)
    return F.relu(values - threshold)


@dataclass(frozen=True)
class LagrangianSolver(GradientSolver):
    """Gradient descent under constraints, by the augmented Lagrangian method.

    Attributes:
        constraints: plans -> (episodes, samples, constraints), each met where it is at most 0.
        tolerance: the violation up to which a plan counts as feasible.
    """

    constraints: Callable[[Tensor], Tensor] | None = None
    learning_rate: NonNegative = 0.03
    n_outer_steps: Rounds = 5
    rho_init: Positive = 1.0
    rho_scale: Positive = 2.0
    rho_max: Positive = 1e4
    tolerance: NonNegative = 1e-2

    def violations(self, plans: Tensor) -> Tensor:
        return plans.new_zeros(*plans.shape[:2], 1) if self.constraints is None else self.constraints(plans)

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        plans = self.restarts(guess, low, high, rng).clamp(low, high)
        multipliers = torch.zeros_like(self.violations(plans))
        rho = self.rho_init

        def updated_multipliers(plans: Tensor) -> Tensor:
            return F.relu(multipliers + 2 * rho * self.violations(plans))

        def augmented(plans: Tensor) -> Tensor:
            return cost(plans) + updated_multipliers(plans).square().sum(-1) / (4 * rho)

        for _ in range(self.n_outer_steps):
            plans = self.descend(augmented, plans, low, high)
            multipliers = updated_multipliers(plans)
            rho = min(rho * self.rho_scale, self.rho_max)
        excess = F.relu(self.violations(plans).amax(-1) - self.tolerance)
        return best_plan(plans, cost(plans) + _INFEASIBLE * excess)
