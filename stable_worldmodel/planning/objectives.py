"""What a plan should achieve. An objective maps (model, states, action blocks, goals) to one cost a row."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stable_worldmodel._internal import checks
from stable_worldmodel.models import WorldModel

_IMPATIENCE = 0.05


@dataclass(frozen=True)
class GoalObjective:
    """The distance to the goal's latent.

    Attributes:
        cost: `latent` is the model's own distance; `temporal` is its learned number of steps.
        reduce: which steps count: the `final` one, their `mean`, or the `best`, the sooner the better.
    """

    cost: str = "latent"
    reduce: str = "best"

    def __post_init__(self) -> None:
        object.__setattr__(self, "cost", checks.choose("goal cost", self.cost, ("latent", "temporal")))
        object.__setattr__(self, "reduce", checks.choose("reduction", self.reduce, ("final", "mean", "best")))

    def __call__(self, model: WorldModel, state: Tensor, blocks: Tensor, goal: Tensor | None) -> Tensor:
        assert goal is not None
        latents = model.rollout(state, blocks)[:, -1 if self.reduce == "final" else 0 :]
        distances = (model.heads["temporal"] if self.cost == "temporal" else model.distance)(latents, goal[:, None])
        if self.reduce != "best":
            return distances.mean(1)
        # Part of the mean is added so that a plan gets there early, and then stays.
        return distances.amin(1) + _IMPATIENCE * distances.mean(1)


@dataclass(frozen=True)
class RewardObjective:
    """Minus the predicted discounted return, the model's value estimate beyond the horizon included."""

    discount: float = 0.99

    def __post_init__(self) -> None:
        checks.number("discount", self.discount, 0, 1)

    def __call__(self, model: WorldModel, state: Tensor, blocks: Tensor, goal: Tensor | None) -> Tensor:
        total, weight = state.new_zeros(len(state)), state.new_ones(len(state))
        for action in blocks.unbind(1):
            following = model.predict(state, action)
            reward, goes_on = model.outcome(state, action, following)
            total, weight, state = total + weight * reward, weight * goes_on * self.discount, following
        return -torch.addcmul(total, weight, model.value(state))
