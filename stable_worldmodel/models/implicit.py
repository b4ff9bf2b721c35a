"""What GCIQL and GCIVL share: goals drawn in hindsight, and an actor that clones the advantageous actions."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stable_worldmodel._internal.settings import Share, typed
from stable_worldmodel.models.arguments import Weight
from stable_worldmodel.models.gcbc import GCBC
from stable_worldmodel.models.nn.dense import mlp
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch, Losses, Stage

TARGET_RATE = 0.02
_CURRENT_GOALS = 0.2
_RANDOM_GOALS = 0.3
_LARGEST_WEIGHT = 100
_GOAL_REACH = 20  # action blocks


@dataclass(frozen=True)
class Transitions:
    """A batch of steps, each with a goal. A step costs 1 until its goal is reached.

    Attributes:
        action: standardized.
        reached: whether `latent` is the goal.
        arrives: whether `following` is the goal.
    """

    latent: Tensor
    action: Tensor
    following: Tensor
    goal: Tensor
    reached: Tensor
    arrives: Tensor


class ImplicitLearner(GCBC):
    """Learns the value of the best actions in the data without asking about any other. Further arguments are GCBC's.

    The encoder is trained first, by behaviour cloning, and then frozen. Trained by the critics, it collapses: a
    constant latent satisfies their backups best.

    Args:
        discount: per action block.
        expectile: how far the value leans towards the best outcomes in the data; 0.5 is their mean.
        alpha: the inverse temperature of the actor's weights; 0 is behaviour cloning.
    """

    @typed
    def __init__(
        self, spec: Spec, discount: Share = 0.95, expectile: Share = 0.9, alpha: Weight = 3.0, **sizes: Any
    ) -> None:
        super().__init__(spec, **sizes)
        self.discount = discount
        self.expectile = expectile
        self.alpha = alpha
        self.values = mlp(2 * self.latent_size, self.hidden, self.hidden, 1)

    def goal_value(self, latent: Tensor, goal: Tensor) -> Tensor:
        return self.values(torch.cat([latent, goal], -1)).float()[:, 0]

    def backup(self, steps: Transitions, following_value: Tensor) -> Tensor:
        """The one-step target: 0 at the goal, and elsewhere -1 plus the discounted value of what follows."""
        following_value = torch.where(steps.arrives, 0, following_value.clamp(max=0))
        return torch.where(steps.reached, 0, -1 + self.discount * following_value)

    def trained_critics(self) -> list[nn.Module]:
        return [self.values]

    def critic_losses(self, steps: Transitions) -> Losses:
        raise NotImplementedError

    def advantage(self, latent: Tensor, action: Tensor, following: Tensor, goal: Tensor) -> Tensor:
        raise NotImplementedError

    def implicit_loss(self, batch: Batch) -> Losses:
        latent, following, future = batch["latent"].unbind(1)
        raw_action = batch["action"][:, 0]
        action = self.action_normalizer(raw_action)

        # The critics' goals are the current frame, a frame of another clip, or a later frame of this episode.
        draw = torch.rand(len(latent), device=latent.device)
        is_current = draw < _CURRENT_GOALS
        is_random = draw >= 1 - _RANDOM_GOALS
        goal = torch.where(is_random[:, None], future.roll(1, 0), future)
        goal = torch.where(is_current[:, None], latent, goal)
        arrives = (batch["goal_steps"] <= self.spec.frameskip) & ~is_random
        critics = self.critic_losses(Transitions(latent, action, following, goal, is_current, arrives))

        with torch.no_grad():
            weights = (self.alpha * self.advantage(latent, action, following, future)).exp().clamp(max=_LARGEST_WEIGHT)
        errors = self.cloning_errors(latent, future, raw_action)
        return {"action": (weights * errors).sum() / weights.sum().clamp(min=1e-6), **critics}

    def stages(self) -> list[Stage]:
        cloning = Stage("encoder", self.loss, trained=[self.encoder, self.actor], steps=1000, frames=self.reach + 1)
        implicit = Stage(
            "critics",
            self.implicit_loss,
            trained=[self.actor, *self.trained_critics()],
            frames=2,
            batch_size=256,
            learning_rate=1e-3,
            goal_reach=_GOAL_REACH * self.spec.frameskip,
            cached=True,
        )
        return [cloning, implicit]
