"""Goal-conditioned implicit V-learning (OGBench, arXiv 2410.20092)."""

import copy
from typing import Any

import torch
from torch import Tensor

from stable_worldmodel.models.implicit import TARGET_RATE, ImplicitLearner, Transitions
from stable_worldmodel.models.losses import expectile
from stable_worldmodel.models.nn.dense import move_towards
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Losses


class GCIVL(ImplicitLearner):
    """Fits the value to an expectile of its own backups. An action's advantage is the value that it gains."""

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.target_values = copy.deepcopy(self.values)

    def critic_losses(self, steps: Transitions) -> Losses:
        with torch.no_grad():
            following_value = self.target_values(torch.cat([steps.following, steps.goal], -1)).float()[:, 0]
        surplus = self.backup(steps, following_value) - self.goal_value(steps.latent, steps.goal)
        return {"value": expectile(surplus, self.expectile).mean()}

    def advantage(self, latent: Tensor, action: Tensor, following: Tensor, goal: Tensor) -> Tensor:
        return self.goal_value(following, goal) - self.goal_value(latent, goal)

    def after_step(self) -> None:
        move_towards(self.target_values, self.values, TARGET_RATE)
