"""Small networks trained on a finished model's frozen latents. They work with any model."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.nn.dense import GatedMLP
from stable_worldmodel.models.nn.images import ConvDecoder, resize
from stable_worldmodel.models.nn.normalizers import Normalizer, Whitener
from stable_worldmodel.models.spec import Spec, canonical_key
from stable_worldmodel.models.stage import Batch, Losses, Stage

REACH = 5
"""How many action blocks ahead the goal heads learn from."""

_USUAL_STRIDE = 0.6  # as a quantile


class Head(nn.Module):
    """Attributes: a head that `needs_goal` serves planning to goals, and trains on clips of `REACH` blocks."""

    needs_goal: ClassVar[bool] = False

    def __init__(self, model: WorldModel) -> None:
        super().__init__()
        self.spec = model.spec
        self.whiten = Whitener(model.latent_size)

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        """Whether a model with this spec has a use for the head."""
        raise NotImplementedError

    def stage(self, model: WorldModel) -> Stage:
        raise NotImplementedError


class _GoalHead(Head):
    """Learns from pairs of a clip's first frame and a later one."""

    needs_goal = True

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        return spec.has_goal

    def loss(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def prepare(self, batch: Batch) -> None:
        self.whiten.fit(batch["latent"])

    def _pairs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The first latents, later ones, and the number of blocks between them."""
        latents = batch["latent"]
        clips = torch.arange(len(latents), device=latents.device)
        blocks = 1 + clips % REACH
        return latents[:, 0], latents[clips, blocks], blocks

    def _stage(self, name: str, steps: int, learning_rate: float) -> Stage:
        return Stage(
            name,
            self.loss,
            trained=[self],
            steps=steps,
            frames=REACH + 1,
            batch_size=512,
            learning_rate=learning_rate,
            cached=True,
            prepare=self.prepare,
        )


class Proposal(_GoalHead):
    """Guesses the actions that led from one latent to a later one, as the planner's starting points.

    Many plans reach a goal, so it gives several for each number of blocks, and only the closest is corrected.
    """

    def __init__(self, model: WorldModel, guesses: int = 6) -> None:
        super().__init__(model)
        if self.spec.discrete:
            raise ValueError("The proposal head needs continuous actions.")
        self.guesses = guesses
        self.actions = Normalizer(self.spec.block_size)
        self.network = GatedMLP(
            inputs=3 * self.whiten.size + REACH, outputs=guesses * REACH * self.spec.block_size, width=128, depth=2
        )

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        return spec.has_goal and not spec.discrete

    def _plans(self, latent: Tensor, goal: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """Standardized plans, (batch, guesses, REACH, block size), and which of their blocks count."""
        here = self.whiten(latent)
        there = self.whiten(goal)
        plans = self.network(here, there, 2 * (there - here), F.one_hot(blocks - 1, REACH))
        used = torch.arange(REACH, device=blocks.device) < blocks[:, None]
        return plans.unflatten(1, (self.guesses, REACH, -1)), used[:, None, :, None]

    def forward(self, latent: Tensor, goal: Tensor) -> Tensor:
        """(batch, REACH * guesses, env steps, action size). A plan's actions are zero once it has arrived."""
        blocks = torch.arange(1, REACH + 1, device=latent.device).repeat(len(latent))
        plans, used = self._plans(latent.repeat_interleave(REACH, 0), goal.repeat_interleave(REACH, 0), blocks)
        actions = self.actions.inverse(plans) * used
        return actions.reshape(len(latent), REACH * self.guesses, -1, self.spec.action_size)

    def loss(self, batch: Batch) -> Losses:
        first, later, blocks = self._pairs(batch)
        plans, used = self._plans(first, later, blocks)
        misses = (plans - self.actions(batch["action"])[:, None]).abs() * used
        errors = misses.mean(3).sum(2) / blocks[:, None]
        return {"closest": errors.amin(1).mean(), "all": 0.02 * errors.mean()}

    def prepare(self, batch: Batch) -> None:
        super().prepare(batch)
        self.actions.fit(batch["action"])

    def stage(self, model: WorldModel) -> Stage:
        return self._stage("proposal", steps=1500, learning_rate=4e-3)


class ObjectProposal(Proposal):
    """Guesses the actions that take a scene's objects towards their goals, wherever that leaves the agent.

    A goal that is further off than `REACH` blocks usually take them is first brought that near.

    Args:
        entries: which numbers of a latent describe objects.
        centres: which of those are their places.
    """

    entries: Tensor
    centres: Tensor
    stride: Tensor

    def __init__(self, model: WorldModel, entries: Tensor, centres: Tensor) -> None:
        super().__init__(model)
        self.register_buffer("entries", entries, persistent=False)
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer("stride", torch.ones(()))

    def _plans(self, latent: Tensor, goal: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        return super()._plans(latent, torch.where(self.entries, goal, latent), blocks)

    def forward(self, latent: Tensor, goal: Tensor) -> Tensor:
        way = (goal - latent) * self.centres
        share_too_far = 1 - self.stride / way.norm(dim=-1, keepdim=True).clamp(min=self.stride)
        return super().forward(latent, goal - share_too_far * way)

    def prepare(self, batch: Batch) -> None:
        super().prepare(batch)
        ways = (batch["latent"][:, -1] - batch["latent"][:, 0]) * self.centres
        self.stride.copy_(ways.norm(dim=-1).quantile(_USUAL_STRIDE).clamp(min=1e-6))


class TemporalDistance(_GoalHead):
    """The fewest env steps that lead from one latent to another, as a quasimetric.

    Random pairs are pushed apart, while frames of one clip may be no further apart than the steps between
    them. The triangle inequality then makes it the shortest way through the data, not the usual one.
    """

    def __init__(self, model: WorldModel) -> None:
        super().__init__(model)
        self.network = GatedMLP(inputs=self.whiten.size, outputs=32, width=64, depth=3)

    def _blocks(self, here: Tensor, there: Tensor) -> Tensor:
        symmetric, directed = (there - here).chunk(2, -1)
        return symmetric.norm(dim=-1) + F.relu(directed).amax(-1)

    def forward(self, latent: Tensor, goal: Tensor) -> Tensor:
        here = self.network(self.whiten(latent))
        there = self.network(self.whiten(goal))
        return self.spec.frameskip * self._blocks(here, there)

    def loss(self, batch: Batch) -> Losses:
        first, later, blocks = self._pairs(batch)
        here, there = self.network(self.whiten(torch.stack([first, later])))
        elsewhere = there.roll(1, 0)
        return {
            "apart": -self._blocks(here, elsewhere).log1p().mean(),
            "too_far": 10 * F.relu(self._blocks(here, there) / blocks - 1).square().mean(),
        }

    def stage(self, model: WorldModel) -> Stage:
        return self._stage("temporal", steps=1000, learning_rate=5e-3)


class Decoder(Head):
    """Draws a latent as the main camera sees it in the env's default appearance, to show what the model imagines."""

    def __init__(self, model: WorldModel) -> None:
        super().__init__(model)
        if not self.spec.image:
            raise ValueError("The decoder head needs a model that reads an image.")
        self.target = canonical_key(self.spec.image)
        self.network = ConvDecoder(self.whiten.size, self.spec.image_shape)

    @classmethod
    def fits(cls, spec: Spec) -> bool:
        return bool(spec.image)

    def forward(self, latent: Tensor) -> Tensor:
        return (255 * self.network(self.whiten(latent))).round().clamp(0, 255).byte()

    def stage(self, model: WorldModel) -> Stage:
        def targets(batch: Batch) -> Tensor:
            return resize(batch[self.target][:, 0], self.spec.image_shape)

        def prepare(batch: Batch) -> None:
            self.whiten.fit(model.encode_clips(batch))
            self.network.still.copy_(targets(batch).median(0).values / 255)

        def loss(batch: Batch) -> Losses:
            drawn = self.network(self.whiten(model.encode_clips(batch)[:, 0]))
            return {"pixels": 100 * F.mse_loss(drawn, targets(batch) / 255)}

        return Stage(
            "decoder",
            loss,
            trained=[self],
            steps=500,
            frames=1,
            batch_size=32,
            learning_rate=1e-2,
            canonical=True,
            prepare=prepare,
        )


HEADS: dict[str, type[Head]] = {"proposal": Proposal, "temporal": TemporalDistance, "decoder": Decoder}
