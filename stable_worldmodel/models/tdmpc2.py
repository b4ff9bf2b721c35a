"""TD-MPC2's model (arXiv 2310.16828): latent consistency, with reward, value and policy heads."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from stable_worldmodel._internal.settings import Share, typed
from stable_worldmodel.models.arguments import Depth, Width
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.encoder import Encoder
from stable_worldmodel.models.losses import two_hot_loss, two_hot_value
from stable_worldmodel.models.nn.dense import mlp, move_towards
from stable_worldmodel.models.nn.distributed import gathered
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Batch, Losses, Stage

_BINS = 101
_SIMNORM_GROUP = 8
_ACTOR_REACH = math.sqrt(3)  # in standard deviations: the bounds of uniformly drawn actions
_MIN_LOG_STD = -10
_LOG_STD_RANGE = 12
_TARGET_RATE = 0.01


def simnorm(values: Tensor) -> Tensor:
    return values.float().unflatten(-1, (-1, _SIMNORM_GROUP)).softmax(-1).flatten(-2)


class TDMPC2(WorldModel):
    """Trained offline. `latent_size` is a multiple of 8. Defaults are CPU-size.

    It plans with the `horizon` and the `discount` that it was trained with.

    Attributes:
        spread: the running range of the values, by which the actor's loss is scaled.
    """

    spread: Tensor

    @typed
    def __init__(
        self,
        spec: Spec,
        latent_size: Width = 64,
        hidden: Width = 128,
        critics: Depth = 2,
        channels: Width = 16,
        horizon: Depth = 3,
        discount: Share = 0.95,
    ) -> None:
        super().__init__(spec)
        if not spec.has_reward or latent_size % _SIMNORM_GROUP or critics < 2:
            raise ValueError("TD-MPC2 needs a `reward` column, a latent_size that 8 divides, and two or more critics.")
        self.latent_size = latent_size
        self.horizon = horizon
        self.discount = discount
        self.plan = {"solver": "mppi", "horizon": horizon, "discount": discount, "temperature": 2.0, "refit_std": True}

        pair = latent_size + spec.block_size
        self.encoder = Encoder(spec, latent_size, width=channels)
        self.dynamics = nn.Sequential(mlp(pair, hidden, hidden, latent_size), nn.LayerNorm(latent_size))
        self.reward = mlp(pair, hidden, hidden, _BINS, zero_output=True)
        self.actor = mlp(latent_size, hidden, hidden, 2 * spec.block_size)
        self.critics = nn.ModuleList(mlp(pair, hidden, hidden, _BINS, zero_output=True) for _ in range(critics))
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
        mean, raw_std = self.actor(latent).float().chunk(2, -1)
        if self.spec.discrete:
            choices = mean.unflatten(-1, (self.spec.frameskip * self.spec.action_groups, -1)).softmax(-1).flatten(-2)
            return self._pair(latent, choices), torch.special.entr(choices.clamp(min=1e-9)).sum(-1)
        log_std = _MIN_LOG_STD + _LOG_STD_RANGE * torch.sigmoid(2 * raw_std)
        action = torch.tanh(mean + log_std.exp() * torch.randn_like(mean) if self.training else mean)
        entropy = (log_std + (1.000001 - action.square()).log()).sum(-1)
        return torch.cat([latent, _ACTOR_REACH * action], -1), entropy

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        return two_hot_value(self.reward(self._pair(state, action))), state.new_ones(len(state))

    def value(self, state: Tensor) -> Tensor:
        pair, _ = self._act(state)
        return torch.stack([two_hot_value(critic(pair)) for critic in self.critics]).mean(0)

    @torch.no_grad()
    def _td_targets(self, later: Tensor, batch: Batch) -> Tensor:
        pair, _ = self._act(later)
        first, second = torch.randperm(len(self.targets))[:2].tolist()
        value = torch.minimum(two_hot_value(self.targets[first](pair)), two_hot_value(self.targets[second](pair)))
        return batch["reward"] + self.discount * (1 - batch["terminated"]) * value

    def _actor_loss(self, latents: Tensor) -> Tensor:
        pair, entropy = self._act(latents)
        values = []
        for critic in self.critics[:2]:
            frozen = {name: weights.detach() for name, weights in critic.named_parameters()}
            values.append(two_hot_value(functional_call(critic, frozen, pair)))
        q = torch.stack(values).mean(0)
        if self.training:
            low, high = gathered(q).detach()[:, 0].quantile(q.new_tensor([0.05, 0.95]))
            self.spread = self.spread.lerp((high - low).clamp(min=1), _TARGET_RATE)
        return -(q / self.spread + 1e-4 * entropy)

    def loss(self, batch: Batch) -> Losses:
        actions = batch["action"]
        first = self.encode_clips(batch, slice(0, 1))
        with torch.no_grad():
            later = self.encode_clips(batch, slice(1, None))
        returns = self._td_targets(later, batch)
        latents = torch.cat([first, self.rollout(first[:, 0], actions)], 1)
        pairs = self._pair(latents[:, :-1], actions)
        terms = {
            "consistency": 20 * (latents[:, 1:] - later).square().mean(-1),
            "reward": 0.1 * two_hot_loss(self.reward(pairs), batch["reward"]),
            "value": 0.1 * torch.stack([two_hot_loss(critic(pairs), returns) for critic in self.critics]).mean(0),
            "actor": self._actor_loss(latents[:, :-1].detach()),
        }
        weights = 0.5 ** torch.arange(actions.shape[1], device=actions.device)
        # An episode's end lies only in a clip's last block, and there only as its last step. Unless it counts for
        # all the places where it cannot lie, the critics hardly learn that an episode can end.
        places_per_end = self.spec.frameskip * weights.sum() / weights[-1]
        terms["value"] = terms["value"] * torch.where(batch["terminated"] > 0, places_per_end, 1)
        return {name: (term * weights).mean() for name, term in terms.items()}

    def after_step(self) -> None:
        if next(self.critics.parameters()).requires_grad:
            move_towards(self.targets, self.critics, _TARGET_RATE)

    def stages(self) -> list[Stage]:
        trained = [self.encoder, self.dynamics, self.reward, self.actor, self.critics]
        return [Stage("model", self.loss, trained, frames=self.horizon + 1, learning_rate=1e-3)]
