"""Small networks trained on a finished model's frozen latents. They work with any model."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.base import Batch, Losses, Stage, WorldModel
from stable_worldmodel.models.layers import ConvDecoder, GatedMLP, Normalizer, Whitener

REACH = 5
"""How many action blocks ahead the goal heads learn from."""


class Head(nn.Module):
    def __init__(self, model: WorldModel) -> None:
        super().__init__()
        self.spec, self.whiten = model.spec, Whitener(model.latent_size)

    def stage(self, model: WorldModel) -> Stage:
        raise NotImplementedError

    def prepare(self, batch: Batch) -> None:
        self.whiten.fit(batch["latent"])


class Proposal(Head):
    """Guesses the actions that led from one latent to a later one, as the planner's starting points.

    Many plans reach a goal, so it gives several for each number of blocks, and only the closest is corrected.
    """

    def __init__(self, model: WorldModel, guesses: int = 6) -> None:
        super().__init__(model)
        if self.spec.discrete:
            raise ValueError("The proposal head needs continuous actions.")
        self.guesses, self.actions = guesses, Normalizer(self.spec.block_size)
        self.network = GatedMLP(3 * self.whiten.size + REACH, guesses * REACH * self.spec.block_size, 128, 2)

    def _plans(self, latent: Tensor, goal: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """Standardized plans, (batch, guesses, REACH, block size), and which of their blocks count."""
        here, there = self.whiten(latent), self.whiten(goal)
        plans = self.network(here, there, 2 * (there - here), F.one_hot(blocks - 1, REACH))
        used = torch.arange(REACH, device=blocks.device) < blocks[:, None]
        return plans.unflatten(1, (self.guesses, REACH, -1)), used[:, None, :, None]

    def forward(self, latent: Tensor, goal: Tensor) -> Tensor:
        blocks = torch.arange(1, REACH + 1, device=latent.device).repeat(len(latent))
        plans, used = self._plans(latent.repeat_interleave(REACH, 0), goal.repeat_interleave(REACH, 0), blocks)
        return (self.actions.inverse(plans) * used).reshape(
            len(latent), REACH * self.guesses, -1, self.spec.action_size
        )

    def loss(self, batch: Batch) -> Losses:
        latents = batch["latent"]
        rows = torch.arange(len(latents), device=latents.device)
        blocks = 1 + rows % REACH
        plans, used = self._plans(latents[:, 0], latents[rows, blocks], blocks)
        errors = ((plans - self.actions(batch["action"])[:, None]).abs() * used).mean(3).sum(2) / blocks[:, None]
        return {"closest": errors.amin(1).mean(), "all": 0.02 * errors.mean()}

    def prepare(self, batch: Batch) -> None:
        super().prepare(batch)
        self.actions.fit(batch["action"])

    def stage(self, model: WorldModel) -> Stage:
        return Stage("proposal", self.loss, [self], 1500, REACH + 1, 512, 4e-3, cached=True, prepare=self.prepare)


class TemporalDistance(Head):
    """The fewest env steps that lead from one latent to another, as a quasimetric.

    Random pairs are pushed apart, while frames of one clip may be no further apart than the steps between
    them. The triangle inequality then makes it the shortest way through the data, not the usual one.
    """

    def __init__(self, model: WorldModel) -> None:
        super().__init__(model)
        self.network = GatedMLP(self.whiten.size, 32, 64, 3)

    def _blocks(self, here: Tensor, there: Tensor) -> Tensor:
        symmetric, directed = (there - here).chunk(2, -1)
        return symmetric.norm(dim=-1) + F.relu(directed).amax(-1)

    def forward(self, latent: Tensor, goal: Tensor) -> Tensor:
        here, there = (self.network(self.whiten(latents)) for latents in (latent, goal))
        return self.spec.frameskip * self._blocks(here, there)

    def loss(self, batch: Batch) -> Losses:
        latents = batch["latent"]
        rows = torch.arange(len(latents), device=latents.device)
        blocks = 1 + rows % REACH
        here, later = self.network(self.whiten(torch.stack([latents[:, 0], latents[rows, blocks]])))
        return {
            "apart": -self._blocks(here, later.roll(1, 0)).log1p().mean(),
            "too_far": 10 * F.relu(self._blocks(here, later) / blocks - 1).square().mean(),
        }

    def stage(self, model: WorldModel) -> Stage:
        return Stage("temporal", self.loss, [self], 1000, REACH + 1, 512, 5e-3, cached=True, prepare=self.prepare)


class Decoder(Head):
    """Draws a latent in the env's default look, to show what the model imagines."""

    def __init__(self, model: WorldModel) -> None:
        super().__init__(model)
        if not self.spec.image:
            raise ValueError("The decoder head needs a model that reads an image.")
        self.network = ConvDecoder(self.whiten.size, self.spec.image_shape)

    def forward(self, latent: Tensor) -> Tensor:
        return (255 * self.network(self.whiten(latent))).round().clamp(0, 255).byte()

    def stage(self, model: WorldModel) -> Stage:
        def prepare(batch: Batch) -> None:
            self.whiten.fit(model.encode_clips(batch))
            self.network.still.copy_(batch["plain"][:, 0].median(0).values / 255)

        def loss(batch: Batch) -> Losses:
            drawn = self.network(self.whiten(model.encode_clips(batch)[:, 0]))
            return {"pixels": 100 * F.mse_loss(drawn, batch["plain"][:, 0] / 255)}

        return Stage("decoder", loss, [self], 500, 1, 32, 1e-2, plain=True, prepare=prepare)


class Probe(nn.Module):
    """Reads the true state off a latent by ridge regression on it and on random features of it.

    It is fitted after training and only scores predictions.
    """

    directions: Tensor
    weights: Tensor

    def __init__(self, latent_size: int, outputs: int, features: int = 384) -> None:
        super().__init__()
        self.whiten = Whitener(latent_size)
        self.register_buffer("directions", torch.randn(self.whiten.size + 1, features) / self.whiten.size**0.5)
        self.register_buffer("weights", torch.zeros(self.whiten.size + 1 + features, outputs))

    def _features(self, latents: Tensor) -> Tensor:
        linear = F.pad(self.whiten(latents), (0, 1), value=1.0)
        return torch.cat([linear, torch.tanh(linear @ self.directions)], -1)

    def fit(self, latents: Tensor, states: Tensor) -> None:
        self.whiten.fit(latents)
        features = self._features(latents).double()
        ridge = torch.full_like(features[0], 1.0)
        ridge[: self.whiten.size + 1] = 1e-4
        self.weights.copy_(torch.linalg.solve(features.T @ features + ridge.diag(), features.T @ states.double()))

    def forward(self, latents: Tensor) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return self._features(latents) @ self.weights


HEADS: dict[str, type[Head]] = {"proposal": Proposal, "temporal": TemporalDistance, "decoder": Decoder}
