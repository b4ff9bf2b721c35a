"""TD-MPC2's model (arXiv 2310.16828): latent consistency, with reward, value and policy heads."""

import copy
import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from stable_worldmodel.models.base import Batch, Losses, Spec, Stage, WorldModel
from stable_worldmodel.models.layers import Encoder, gathered, mlp
from stable_worldmodel.models.losses import two_hot_loss, two_hot_value

_BINS = 101
_ACTOR_REACH = math.sqrt(3)  # in standard deviations: the bounds of uniformly drawn actions


def simnorm(values: Tensor) -> Tensor:
    return values.float().unflatten(-1, (-1, 8)).softmax(-1).flatten(-2)


class TDMPC2(WorldModel):
    """Trained offline. `latent_size` is a multiple of 8. Defaults are CPU-size."""

    plan: ClassVar[dict[str, Any]] = {"solver": "mppi", "horizon": 3, "discount": 0.95, "temperature": 2.0}
    spread: Tensor

    def __init__(
        self,
        spec: Spec,
        latent_size: int = 64,
        hidden: int = 128,
        critics: int = 2,
        channels: int = 16,
        horizon: int = 3,
        discount: float = 0.95,
    ) -> None:
        super().__init__(spec)
        if not spec.has_reward or latent_size % 8 or critics < 2:
            raise ValueError("TD-MPC2 needs a `reward` column, a latent_size that 8 divides, and two or more critics.")
        self.latent_size, self.horizon, self.discount = latent_size, horizon, discount
        pair = latent_size + spec.block_size
        self.encoder = Encoder(spec, latent_size, width=channels)
        self.dynamics = nn.Sequential(mlp(pair, hidden, hidden, latent_size), nn.LayerNorm(latent_size))
        self.reward, self.actor = (
            mlp(pair, hidden, hidden, _BINS),
            mlp(latent_size, hidden, hidden, 2 * spec.block_size),
        )
        self.critics = nn.ModuleList(mlp(pair, hidden, hidden, _BINS) for _ in range(critics))
        for head in (self.reward, *self.critics):
            nn.init.zeros_(list(head.parameters())[-2])
        self.targets = copy.deepcopy(self.critics)
        self.register_buffer("spread", torch.ones(()))

    def encode(self, observation: Batch) -> Tensor:
        return simnorm(F.layer_norm(self.encoder(self, observation), [self.latent_size]))

    def _pair(self, latent: Tensor, action: Tensor) -> Tensor:
        return torch.cat([latent, self.action_normalizer(action)], -1)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        return simnorm(self.dynamics(self._pair(state, action)))

    def _act(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The latent paired with the policy's action, and the policy's entropy up to a constant."""
        mean, raw = self.actor(latent).float().chunk(2, -1)
        log_std = -10 + 12 * torch.sigmoid(2 * raw)
        if self.spec.discrete:
            choices = mean.unflatten(-1, (self.spec.frameskip, -1)).softmax(-1).flatten(-2)
            return self._pair(latent, choices), torch.special.entr(choices.clamp(min=1e-9)).sum(-1)
        action = torch.tanh(mean + self.training * log_std.exp() * torch.randn_like(mean))
        return torch.cat([latent, _ACTOR_REACH * action], -1), (log_std + (1.000001 - action.square()).log()).sum(-1)

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        return two_hot_value(self.reward(self._pair(state, action))), state.new_ones(len(state))

    def value(self, state: Tensor) -> Tensor:
        pair = self._act(state)[0]
        return torch.stack([two_hot_value(critic(pair)) for critic in self.critics]).mean(0)

    def loss(self, batch: Batch) -> Losses:
        actions, rewards = batch["action"], batch["reward"]
        first = self.encode_clips({key: batch[key][:, :1] for key in self.spec.keys})
        with torch.no_grad():
            later = self.encode_clips({key: batch[key][:, 1:] for key in self.spec.keys})
            pair = self._act(later)[0]
            two = [two_hot_value(self.targets[i](pair)) for i in torch.randperm(len(self.targets))[:2].tolist()]
            returns = rewards + self.discount * (1 - batch["terminated"]) * torch.minimum(*two)
        latents = torch.cat([first, self.rollout(first[:, 0], actions)], 1)
        pairs = self._pair(latents[:, :-1], actions)

        chosen, entropy = self._act(latents[:, :-1].detach())
        fixed = [(critic, {name: p.detach() for name, p in critic.named_parameters()}) for critic in self.critics[:2]]
        q = torch.stack([two_hot_value(functional_call(*critic, chosen)) for critic in fixed]).mean(0)
        if self.training:
            low, high = gathered(q).detach()[:, 0].quantile(q.new_tensor([0.05, 0.95]))
            self.spread = self.spread.lerp((high - low).clamp(min=1), 0.01)
        terms = {
            "consistency": 20 * (latents[:, 1:] - later).square().mean(-1),
            "reward": 0.1 * two_hot_loss(self.reward(pairs), rewards),
            "value": 0.1 * torch.stack([two_hot_loss(critic(pairs), returns) for critic in self.critics]).mean(0),
            "actor": -(q / self.spread + 1e-4 * entropy),
        }
        weights = 0.5 ** torch.arange(self.horizon, device=actions.device)
        return {name: (term * weights).mean() for name, term in terms.items()}

    def after_step(self) -> None:
        if next(self.critics.parameters()).requires_grad:
            torch._foreach_lerp_(list(self.targets.parameters()), list(self.critics.parameters()), 0.01)

    def stages(self) -> list[Stage]:
        trained = [self.encoder, self.dynamics, self.reward, self.actor, self.critics]
        return [Stage("model", self.loss, trained, frames=self.horizon + 1, learning_rate=1e-3)]
