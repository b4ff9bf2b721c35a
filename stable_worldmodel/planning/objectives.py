"""What a plan should achieve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from stable_worldmodel._internal.settings import Share, check_fields
from stable_worldmodel.models import WorldModel

Objective = Callable[[WorldModel, Tensor, Tensor, Tensor | None], Tensor]
"""(model, states, action blocks, goals or None) -> one cost a row."""

_IMPATIENCE = 0.05


@dataclass(frozen=True)
class GoalObjective:
    """The distance to the goal's latent.

    Attributes:
        cost: `latent` is the model's own distance; `temporal` is its learned number of steps.
        reduce: which steps count: the `final` one, their `mean`, or the `best`, the sooner the better.
    """

    cost: Literal["latent", "temporal"] = "latent"
    reduce: Literal["final", "mean", "best"] = "best"

    def __post_init__(self) -> None:
        check_fields(self)

    def __call__(self, model: WorldModel, state: Tensor, blocks: Tensor, goal: Tensor | None) -> Tensor:
        if goal is None:
            raise ValueError("A GoalObjective needs a model that plans towards goals.")
        latents = model.rollout(state, blocks)
        if self.reduce == "final":
            latents = latents[:, -1:]
        distance = model.heads["temporal"] if self.cost == "temporal" else model.distance
        distances = distance(latents, goal[:, None])
        if self.reduce != "best":
            return distances.mean(1)
        # Part of the mean is added so that a plan gets there early, and then stays.
        return distances.amin(1) + _IMPATIENCE * distances.mean(1)


@dataclass(frozen=True)
class RewardObjective:
    """Minus the predicted discounted return, the model's value estimate beyond the horizon included."""

    discount: Share = 0.99

    def __post_init__(self) -> None:
        check_fields(self)

    def __call__(self, model: WorldModel, state: Tensor, blocks: Tensor, goal: Tensor | None) -> Tensor:
        total = state.new_zeros(len(state))
        weight = state.new_ones(len(state))
        for action in blocks.unbind(1):
            following = model.predict(state, action)
            reward, goes_on = model.outcome(state, action, following)
            total = total + weight * reward
            weight = weight * goes_on * self.discount
            state = following
        return -torch.addcmul(total, weight, model.value(state))
