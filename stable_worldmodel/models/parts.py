"""The default model: a latent made of the poses of the scene's parts.

1. The parts are found without labels in the default look (`part_finder`).
2. An encoder learns to give the same description from frames in any look.
3. The dynamics are learned on the descriptions, cached.

Vector observations join the latent standardized, and without an image they are all of it.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel.models.base import Batch, Losses, Spec, Stage, WorldModel
from stable_worldmodel.models.layers import BatchNorm, GatedMLP, Normalizer, Whitener, against_background
from stable_worldmodel.models.part_finder import FEATURES, HARMONICS, PartFinder, background_of

_VECTOR_SCALE = 0.25  # brings standardized vectors to the spread of positions in an image
_FAMILIAR, _BOUND = 4.0, 10.0  # standard deviations
_ENCODER_ERROR = 0.005  # noise on cached latents, so that the dynamics tolerate an encoder's


class PartEncoder(nn.Module):
    """Attends to each part on a grid of cells, and reads its features from what it attends to."""

    centres: Tensor

    def __init__(self, shape: Sequence[int], finder: PartFinder, width: int) -> None:
        super().__init__()
        self.cell, (rows, columns) = finder.cell, finder.grid
        self.stem = nn.Conv2d(shape[2] + 1, width, self.cell, self.cell)
        # Convolutions alone cannot tell a fixed marker from a part of the same shape.
        self.places = nn.Parameter(torch.zeros(rows, columns, width))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, 1, reach, reach, bias=False), BatchNorm(width), nn.ReLU(True))
            for reach in (1, 1, 2, 1, 1)
        )
        self.attention = nn.Linear(width, len(finder.scales))
        self.readout = nn.Sequential(nn.Linear(width, 128), nn.SiLU(), nn.Linear(128, FEATURES))
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
        self.register_buffer("centres", (cells + 0.5) * (2 * self.cell / max(shape[:2])) - 1, persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features (batch, parts, FEATURES) and log-attention (batch, parts, cells)."""
        device, (_, height, width, _) = images.device.type, images.shape
        maps = against_background(images)
        if height % self.cell or width % self.cell:
            maps = F.pad(maps, (0, -width % self.cell, 0, -height % self.cell))
        maps = F.relu(self.stem(maps) + 10 * rearrange(self.places, "h w c -> c h w").to(maps.dtype))
        for block in self.blocks:
            maps = maps + block(maps)
        cells = rearrange(maps, "b c h w -> b (h w) c")
        log_attention = self.attention(cells).transpose(1, 2).float().log_softmax(-1)
        attention = log_attention.exp()
        attended = attention @ cells
        with torch.autocast(device, enabled=False):
            features = 0.1 * self.readout(attended.float()) + F.pad(attention @ self.centres, (0, FEATURES - 2))
        return features, log_attention


class PartsModel(WorldModel):
    """A state is the latent and, with an image, its last change and the last action block.

    Args:
        encoder_steps: training steps of the image encoder.
        dynamics_steps: training steps of the dynamics.
        encoder_width: channels of the encoder.
        width: hidden size of the dynamics.
        depth: blocks of the dynamics.
        unroll: steps over which predictions are fed back in training.
        palette: found from the data.
        scales: found from the data.
    """

    default_heads = ("proposal", "temporal", "decoder")
    plan: ClassVar[dict[str, Any]] = {"num_samples": 64, "n_steps": 4, "topk": 8, "var_scale": 0.7}
    caches_plain = True
    weights: Tensor

    def __init__(
        self,
        spec: Spec,
        encoder_steps: int = 2000,
        dynamics_steps: int = 4000,
        encoder_width: int = 32,
        width: int = 192,
        depth: int = 3,
        unroll: int = 2,
        palette: list[list[float]] | None = None,
        scales: list[list[float]] | None = None,
    ) -> None:
        super().__init__(spec)
        self.encoder_steps, self.dynamics_steps, self.unroll = encoder_steps, dynamics_steps, unroll
        weights = torch.ones(spec.vector_size)
        if spec.image:
            self.history = 2
            self.finder = PartFinder(spec.image_shape, palette, scales)
            self.encoder = PartEncoder(spec.image_shape, self.finder, encoder_width)
            # Harmonic n turns n times as fast as its part, so it counts for less in a distance.
            harmonics = (0.7 / torch.arange(1, HARMONICS + 1)).repeat_interleave(2)
            weights = torch.cat([F.pad(harmonics, (3, 0), value=1.0)[self.finder.kept % FEATURES], weights])
        self.register_buffer("weights", weights, persistent=False)
        size = self.latent_size = len(weights)
        self.whiten, self.changes, self.rewards = Whitener(size, size), Normalizer(size), Normalizer(1)
        inputs = self.history * (size + spec.block_size)
        self.dynamics = GatedMLP(inputs, size, width, depth)
        self.judge = GatedMLP(3 * size + spec.block_size, 2, 96, 2) if spec.has_reward and not spec.has_goal else None

    @classmethod
    def survey(cls, spec: Spec, sample: Callable[[], Batch]) -> dict[str, Any]:
        return PartFinder.survey(sample()["plain"][:, 0]) if spec.image else {}

    def _with_vectors(self, parts: list[Tensor], observation: Batch) -> Tensor:
        return torch.cat(parts + ([_VECTOR_SCALE * self.vectors(observation)] if self.spec.vectors else []), -1)

    def encode(self, observation: Batch) -> Tensor:
        image = self.spec.image
        parts = [self.encoder(observation[image])[0].flatten(1)[:, self.finder.kept]] if image else []
        return self._with_vectors(parts, observation)

    def cache(self, observation: Batch) -> Tensor:
        return self._with_vectors([self.finder(observation["plain"])[0]] if self.spec.image else [], observation)

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        if self.history == 1:
            return latents[:, -1]
        if latents.shape[1] == 1:
            return F.pad(latents[:, 0], (0, self.latent_size + self.spec.block_size))
        return torch.cat([latents[:, -1], latents[:, -1] - latents[:, -2], actions[:, -1]], -1)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        latent, memory = state[:, : self.latent_size], state[:, self.latent_size :]
        inputs = [self.whiten(latent), self.action_normalizer(action)]
        if self.history > 1:
            inputs += [
                self.changes(memory[:, : self.latent_size]),
                self.action_normalizer(memory[:, self.latent_size :]),
            ]
        # Gates multiply, so far outside the data an unbounded rollout would overflow.
        change = self.changes.inverse(
            self.dynamics(torch.cat(inputs, -1).clamp(-_BOUND, _BOUND)).clamp(-_BOUND, _BOUND)
        )
        return torch.cat([latent + change, change, action], -1) if self.history > 1 else latent + change

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        return ((latent - goal) * self.weights).norm(dim=-1)

    def _judged(self, latent: Tensor, action: Tensor, following: Tensor) -> Tensor:
        assert self.judge is not None
        change, action = self.changes(following - latent), self.action_normalizer(action)
        return self.judge(self.whiten(latent), self.whiten(following), change, action)

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        if self.judge is None:
            return super().outcome(state, action, following)
        latent, following = state[:, : self.latent_size], following[:, : self.latent_size]
        reward, end = self._judged(latent, action, following).unbind(1)
        # A planner seeks out the states in which the model is wrong, so leaving the data costs reward.
        strangeness = torch.cat([self.whiten(following), self.changes(following - latent)], 1).abs().amax(1)
        reward = reward.clamp(-_BOUND, _BOUND) - _BOUND * F.relu(strangeness - _FAMILIAR)
        return self.rewards.inverse(reward), torch.sigmoid(-end)

    def encoder_loss(self, batch: Batch) -> Losses:
        assert self.spec.image
        wanted, areas = self.finder(batch["plain"][:, 0])
        features, log_attention = self.encoder(batch[self.spec.image][:, 0])
        errors = (features.flatten(1)[:, self.finder.kept] - wanted).abs()
        return {"features": errors.sum(1).mean(), "attention": -0.1 * (areas * log_attention).sum(-1).mean()}

    def loss(self, batch: Batch) -> Losses:
        latents, actions, known = batch["latent"], batch["action"], self.history
        seen = latents[:, :known]
        if self.spec.image:
            seen = seen + _ENCODER_ERROR * torch.randn_like(seen)
        predicted = self.rollout(self.begin(seen, actions[:, : known - 1]), actions[:, known - 1 :])
        errors = (predicted - latents[:, known:]) / self.changes.std
        losses = {"prediction": F.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.05)}
        if self.judge is not None:
            reward, end = self._judged(latents[:, :-1], actions, latents[:, 1:]).unbind(-1)
            losses["reward"] = F.smooth_l1_loss(reward, self.rewards(batch["reward"]), beta=0.1)
            losses["end"] = F.binary_cross_entropy_with_logits(end, batch["terminated"])
        return losses

    def _find_background(self, batch: Batch) -> None:
        self.finder.background.copy_(background_of(batch["plain"][:, 0]))

    def _fit_scales(self, batch: Batch) -> None:
        self.whiten.fit(batch["latent"])
        self.changes.fit(batch["latent"].diff(dim=1))
        if self.judge is not None:
            self.rewards.fit(batch["reward"][..., None])

    def stages(self) -> list[Stage]:
        trained = [self.dynamics, *([self.judge] if self.judge else [])]
        frames, lead = self.history + self.unroll, self.history - 1
        dynamics = Stage(
            "dynamics",
            self.loss,
            trained,
            self.dynamics_steps,
            frames,
            512,
            3e-3,
            lead=lead,
            cached=True,
            prepare=self._fit_scales,
        )
        if not self.spec.image:
            return [dynamics]
        encoder = Stage(
            "encoder",
            self.encoder_loss,
            [self.encoder],
            self.encoder_steps,
            1,
            64,
            8e-3,
            plain=True,
            prepare=self._find_background,
        )
        return [encoder, dynamics]
