"""Goal-conditioned implicit Q-learning (IQL, arXiv 2110.06169; OGBench, arXiv 2410.20092)."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from stable_worldmodel.models.implicit import TARGET_RATE, ImplicitLearner, Transitions
from stable_worldmodel.models.losses import expectile
from stable_worldmodel.models.nn.dense import mlp, move_towards
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Losses


def _action_values(critics: nn.ModuleList, latent: Tensor, action: Tensor, goal: Tensor) -> Tensor:
    """(critics, batch)."""
    inputs = torch.cat([latent, action, goal], -1)
    return torch.stack([critic(inputs).float()[:, 0] for critic in critics])


class GCIQL(ImplicitLearner):
    """Fits two Q-functions to backups of the value, and the value to an expectile of the lower of them."""

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        inputs = 2 * self.latent_size + spec.block_size
        self.critics = nn.ModuleList(mlp(inputs, self.hidden, self.hidden, 1) for _ in range(2))
        self.target_critics = copy.deepcopy(self.critics)

    def trained_critics(self) -> list[nn.Module]:
        return [self.values, self.critics]

    def critic_losses(self, steps: Transitions) -> Losses:
        with torch.no_grad():
            target_q = _action_values(self.target_critics, steps.latent, steps.action, steps.goal).amin(0)
            backup = self.backup(steps, self.goal_value(steps.following, steps.goal))
        q = _action_values(self.critics, steps.latent, steps.action, steps.goal)
        return {
            "value": expectile(target_q - self.goal_value(steps.latent, steps.goal), self.expectile).mean(),
            "q": (q - backup).square().mean(),
        }

    def advantage(self, latent: Tensor, action: Tensor, following: Tensor, goal: Tensor) -> Tensor:
        return _action_values(self.critics, latent, action, goal).amin(0) - self.goal_value(latent, goal)

    def after_step(self) -> None:
        move_towards(self.target_critics, self.critics, TARGET_RATE)
