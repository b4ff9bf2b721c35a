"""The base of models that describe a scene in a few numbers, and learn how those change."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.nn.dense import GatedMLP
from stable_worldmodel.models.nn.normalizers import Normalizer, Whitener
from stable_worldmodel.models.stage import Batch, Losses, Stage

VECTOR_SCALE = 0.25
"""Brings standardized vectors to the spread of positions in an image."""

ENCODER_ERROR = 0.005
"""Noise on cached latents, so that what learns from them tolerates an encoder's."""

_FAMILIAR = 4.0  # standard deviations
_BOUND = 10.0  # standard deviations


class SteppingModel(WorldModel):
    """Its dynamics predict a latent's change, and train on cached latents. A subclass calls `add_dynamics`.

    A state is the latent, then its last `history - 1` changes, then the action blocks that made them.

    Attributes:
        moving_size: how many of a latent's first numbers can change. The rest hold for a whole episode.
    """

    def add_dynamics(
        self, moving_size: int, fixed_size: int, history: int, width: int, depth: int, unroll: int
    ) -> None:
        spec = self.spec
        self.moving_size = moving_size
        self.latent_size = size = moving_size + fixed_size
        self.history = history
        self.unroll = unroll
        self.whiten = Whitener(size, at_most=size)
        self.changes = Normalizer(moving_size)
        self.rewards = Normalizer(1)
        inputs = fixed_size + history * (moving_size + spec.block_size)
        self.dynamics = GatedMLP(inputs, outputs=moving_size, width=width, depth=depth)
        self.reward_head = None
        if spec.has_reward and not spec.has_goal:
            self.reward_head = GatedMLP(2 * size + moving_size + spec.block_size, outputs=2, width=96, depth=2)

    def scaled_vectors(self, observation: Batch) -> list[Tensor]:
        """The vector entries' part of a latent, if there are any."""
        return [VECTOR_SCALE * self.vectors(observation)] if self.spec.vectors else []

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Before an episode's first frame, nothing moved and all actions were zero."""
        missing = self.history - latents.shape[1]
        changes = F.pad(latents[..., : self.moving_size].diff(dim=1), (0, 0, missing, 0))
        actions = F.pad(actions, (0, 0, missing, 0))
        return torch.cat([latents[:, -1], changes.flatten(1), actions.flatten(1)], -1)

    def split(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The latent, and its changes and their action blocks as (batch, history - 1, size), oldest first."""
        past = self.history - 1
        block_size = self.spec.block_size
        latent, changes, actions = state.split([self.latent_size, past * self.moving_size, past * block_size], -1)
        return latent, changes.unflatten(1, (past, self.moving_size)), actions.unflatten(1, (past, block_size))

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        latent, changes, actions = self.split(state)
        inputs = [
            self.whiten(latent),
            self.action_normalizer(action),
            self.changes(changes).flatten(1),
            self.action_normalizer(actions).flatten(1),
        ]
        # Gates multiply, so far outside the data an unbounded rollout would overflow.
        outputs = self.dynamics(torch.cat(inputs, -1).clamp(-_BOUND, _BOUND))
        change = self.changes.inverse(outputs.clamp(-_BOUND, _BOUND))
        following = [latent[:, : self.moving_size] + change, latent[:, self.moving_size :]]
        if self.history > 1:
            following += [changes[:, 1:].flatten(1), change, actions[:, 1:].flatten(1), action]
        return torch.cat(following, -1)

    @property
    def predicts_reward(self) -> bool:
        return self.reward_head is not None

    def _standard_change(self, latent: Tensor, following: Tensor) -> Tensor:
        return self.changes((following - latent)[..., : self.moving_size])

    def _reward_and_end(self, latent: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, ...]:
        """The standardized reward, and the logit of the episode's end."""
        assert self.reward_head is not None
        change = self._standard_change(latent, following)
        outputs = self.reward_head(self.whiten(latent), self.whiten(following), change, self.action_normalizer(action))
        return outputs.unbind(-1)

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        if self.reward_head is None:
            return super().outcome(state, action, following)
        latent = state[:, : self.latent_size]
        following = following[:, : self.latent_size]
        reward, end = self._reward_and_end(latent, action, following)
        # A planner seeks out the states in which the model is wrong, so leaving the data costs reward.
        strangeness = torch.cat([self.whiten(following), self._standard_change(latent, following)], 1).abs().amax(1)
        reward = reward.clamp(-_BOUND, _BOUND) - _BOUND * F.relu(strangeness - _FAMILIAR)
        return self.rewards.inverse(reward), torch.sigmoid(-end)

    def as_encoded(self, latents: Tensor) -> Tensor:
        """Cached latents with the errors that an encoder would make."""
        return latents + ENCODER_ERROR * torch.randn_like(latents) if self.spec.images else latents

    def loss(self, batch: Batch) -> Losses:
        """That of the dynamics. It never trains the encoders, for which a constant latent would be the easiest."""
        latents = batch["latent"] if "latent" in batch else self.encode_clips(batch).detach()
        actions = batch["action"]
        state = self.begin(self.as_encoded(latents[:, : self.history]), actions[:, : self.history - 1])
        predicted = self.rollout(state, actions[:, self.history - 1 :])
        errors = (predicted - latents[:, self.history :])[..., : self.moving_size] / self.changes.std
        losses = {"prediction": F.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.05)}
        if self.reward_head is not None:
            reward, end = self._reward_and_end(latents[:, :-1], actions, latents[:, 1:])
            losses["reward"] = F.smooth_l1_loss(reward, self.rewards(batch["reward"]), beta=0.1)
            losses["end"] = F.binary_cross_entropy_with_logits(end, batch["terminated"])
        return losses

    def fit_scales(self, batch: Batch) -> None:
        self.whiten.fit(batch["latent"])
        self.changes.fit(batch["latent"][..., : self.moving_size].diff(dim=1))
        if self.reward_head is not None:
            self.rewards.fit(batch["reward"][..., None])

    def dynamics_stage(self, steps: int) -> Stage:
        trained: list[nn.Module] = [self.dynamics] if self.reward_head is None else [self.dynamics, self.reward_head]
        return Stage(
            "dynamics",
            self.loss,
            trained=trained,
            steps=steps,
            frames=self.history + self.unroll,
            batch_size=512,
            learning_rate=3e-3,
            padding=self.history - 1,
            cached=True,
            prepare=self.fit_scales,
        )
