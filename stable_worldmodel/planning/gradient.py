"""Solvers that follow the cost's gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.planning.sampling import Cost, Solver, best_of


@dataclass(frozen=True)
class GradientSolver(Solver):
    """Adam from the guess and from random restarts, projected into the bounds after each step."""

    num_samples: int = 16
    learning_rate: float = 0.1

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        plans = self.descend(cost, self.restarts(guess, low, high, rng), low, high)
        return best_of(plans, cost(plans), 1)[0][:, 0]

    def restarts(self, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        plans = guess[:, None] + self.first_std(guess, low, high)[:, None] * self.noise(guess, rng)
        plans[:, 0] = guess
        return plans.clamp(low, high)

    @torch.enable_grad()
    def descend(self, cost: Cost, plans: Tensor, low: Tensor, high: Tensor) -> Tensor:
        plans = plans.clone().requires_grad_()
        optimizer = torch.optim.Adam([plans])
        for step in range(self.n_steps):
            optimizer.param_groups[0]["lr"] = self.learning_rate * min(1, 2 - 2 * step / self.n_steps)
            plans.grad = torch.autograd.grad(cost(plans).sum(), plans)[0].nan_to_num()
            optimizer.step()
            plans.data.clamp_(low, high)
        return plans.detach()


@dataclass(frozen=True)
class LagrangianSolver(GradientSolver):
    """Gradient descent under constraints, by the augmented Lagrangian method.

    Attributes:
        constraints: plans -> (episodes, samples, constraints), each met where it is at most 0.
        tolerance: the violation up to which a plan counts as feasible.
    """

    constraints: Callable[[Tensor], Tensor] | None = None
    learning_rate: float = 0.03
    n_outer_steps: int = 5
    rho_init: float = 1.0
    rho_scale: float = 2.0
    rho_max: float = 1e4
    tolerance: float = 1e-2

    def solve(self, cost: Cost, guess: Tensor, low: Tensor, high: Tensor, rng: Streams) -> Tensor:
        limits = self.constraints or (lambda plans: plans.new_zeros(*plans.shape[:2], 1))
        plans = self.restarts(guess, low, high, rng)
        multipliers, rho = torch.zeros_like(limits(plans)), self.rho_init

        def augmented(plans: Tensor) -> Tensor:
            return cost(plans) + F.relu(multipliers + 2 * rho * limits(plans)).square().sum(-1) / (4 * rho)

        for _ in range(self.n_outer_steps):
            plans = self.descend(augmented, plans, low, high)
            multipliers, rho = (
                F.relu(multipliers + 2 * rho * limits(plans)),
                min(rho * self.rho_scale, self.rho_max),
            )
        violation = F.relu(limits(plans).amax(-1) - self.tolerance)
        return best_of(plans, cost(plans) + 1e6 * violation, 1)[0][:, 0]
