"""The default model: a latent made of the poses of the scene's parts.

1. The parts are found without labels in canonical frames (`part_finder`).
2. An encoder learns to give the same description from frames of any appearance.
3. The dynamics are learned on the descriptions, cached.

Each camera has its own parts. Vector observations join the latent standardized, and without an image they are all
of it.
"""

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal.settings import Count, typed
from stable_worldmodel.models.arguments import Depth, Width
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.nn.dense import GatedMLP
from stable_worldmodel.models.nn.distributed import BatchNorm
from stable_worldmodel.models.nn.images import against_background, resize
from stable_worldmodel.models.nn.normalizers import Normalizer, Whitener
from stable_worldmodel.models.part_finder import FEATURES, FIRST_HARMONIC, HARMONICS, PartFinder, find_parts
from stable_worldmodel.models.spec import Spec, canonical_key
from stable_worldmodel.models.stage import Batch, Losses, Stage

_VECTOR_SCALE = 0.25  # brings standardized vectors to the spread of positions in an image
_FAMILIAR = 4.0  # standard deviations
_BOUND = 10.0  # standard deviations
_ENCODER_ERROR = 0.005  # noise on cached latents, so that the dynamics tolerate an encoder's


class PartEncoder(nn.Module):
    """Attends to each part on a grid of cells, and reads its features from what it attends to."""

    centres: Tensor

    def __init__(self, shape: Sequence[int], finder: PartFinder, width: int) -> None:
        super().__init__()
        rows, columns = finder.grid
        self.cell = finder.cell
        self.stem = nn.Conv2d(shape[2] + 1, width, kernel_size=self.cell, stride=self.cell)
        # Convolutions alone cannot tell a fixed marker from a part of the same shape.
        self.places = nn.Parameter(torch.zeros(rows, columns, width))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, kernel_size=3, padding=dilation, dilation=dilation, bias=False),
                BatchNorm(width),
                nn.ReLU(inplace=True),
            )
            for dilation in (1, 1, 2, 1, 1)
        )
        self.attention = nn.Linear(width, len(finder.scales))
        self.readout = nn.Sequential(nn.Linear(width, 128), nn.SiLU(), nn.Linear(128, FEATURES))
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
        self.register_buffer("centres", (cells + 0.5) * (2 * self.cell / max(shape[:2])) - 1, persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features (batch, parts, FEATURES) and log-attention (batch, parts, cells)."""
        _, height, width, _ = images.shape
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
        with torch.autocast(images.device.type, enabled=False):
            centres = F.pad(attention @ self.centres, (0, FEATURES - 2))
            return 0.1 * self.readout(attended.float()) + centres, log_attention


class Camera(nn.Module):
    """The parts that one image shows: measured by the finder in canonical frames, and by the encoder in any."""

    def __init__(self, key: str, shape: Sequence[int], parts: Any, width: int) -> None:
        super().__init__()
        self.key = key
        self.shape = shape
        self.finder = PartFinder(shape, parts)
        self.encoder = PartEncoder(shape, self.finder, width)

    def canonical(self, observation: Batch) -> Tensor:
        """The canonical frames of an observation, or of clips of one frame."""
        return resize(observation[canonical_key(self.key)].flatten(0, -4), self.shape)

    def forward(self, observation: Batch) -> tuple[Tensor, Tensor]:
        """The encoder's features, (batch, latent), and its log-attention."""
        frames = resize(observation[self.key].flatten(0, -4), self.shape)
        features, log_attention = self.encoder(self.finder.stretched(frames))
        return features.flatten(1)[:, self.finder.kept], log_attention

    def distance_weights(self) -> Tensor:
        # Harmonic n turns n times as fast as its part, so it counts for less in a distance.
        harmonics = (0.7 / torch.arange(1, HARMONICS + 1)).repeat_interleave(2)
        return torch.cat([torch.ones(FIRST_HARMONIC), harmonics])[self.finder.kept % FEATURES]


class PartsModel(WorldModel):
    """A state is the latent and, with an image, its last change and the last action block.

    Args:
        encoder_steps: training steps of the image encoders.
        dynamics_steps: training steps of the dynamics.
        encoder_width: channels of an encoder.
        width: hidden size of the dynamics.
        depth: blocks of the dynamics.
        unroll: steps over which predictions are fed back in training.
        parts: for each image, what `find_parts` has found in the data.
    """

    default_heads = ("proposal", "temporal", "decoder")
    plan = MappingProxyType({"num_samples": 64, "n_steps": 4, "topk": 8, "var_scale": 0.7})
    caches_canonical = True
    weights: Tensor

    @typed
    def __init__(
        self,
        spec: Spec,
        encoder_steps: Count = 2000,
        dynamics_steps: Count = 4000,
        encoder_width: Width = 32,
        width: Width = 192,
        depth: Depth = 3,
        unroll: Depth = 2,
        parts: list[dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(spec)
        if len(parts or ()) != len(spec.images):
            raise ValueError("The parts model finds its parts in the data. Pass it to `train` by name or as a class.")
        self.encoder_steps = encoder_steps
        self.dynamics_steps = dynamics_steps
        self.unroll = unroll
        self.history = 2 if spec.images else 1
        cameras = [
            Camera(key, shape, found, encoder_width)
            for (key, shape), found in zip(spec.images.items(), parts or (), strict=True)
        ]
        self.cameras: Any = nn.ModuleList(cameras)
        weights = torch.cat([*(camera.distance_weights() for camera in cameras), torch.ones(spec.vector_size)])
        self.register_buffer("weights", weights, persistent=False)

        size = len(weights)
        self.latent_size = size
        self.whiten = Whitener(size, at_most=size)
        self.changes = Normalizer(size)
        self.rewards = Normalizer(1)
        self.dynamics = GatedMLP(self.history * (size + spec.block_size), outputs=size, width=width, depth=depth)
        self.reward_head = None
        if spec.has_reward and not spec.has_goal:
            self.reward_head = GatedMLP(3 * size + spec.block_size, outputs=2, width=96, depth=2)

    @classmethod
    def arguments_from_data(cls, spec: Spec, sample: Callable[[], Batch]) -> dict[str, Any]:
        clips = sample() if spec.images else {}
        parts = []
        for key, shape in spec.images.items():
            found = find_parts(resize(clips[canonical_key(key)][:, 0], shape))
            if found is None:
                raise ValueError(
                    f"The default model finds nothing that moves in {key!r}. Leave it out of `observations`, "
                    "collect at a larger image_shape, or choose another model, such as lewm."
                )
            parts.append(found)
        return {"parts": parts}

    def _with_vectors(self, features: list[Tensor], observation: Batch) -> Tensor:
        vectors = [_VECTOR_SCALE * self.vectors(observation)] if self.spec.vectors else []
        return torch.cat([*features, *vectors], -1)

    def encode(self, observation: Batch) -> Tensor:
        return self._with_vectors([camera(observation)[0] for camera in self.cameras], observation)

    def cache(self, observation: Batch) -> Tensor:
        features = [camera.finder(camera.canonical(observation))[0] for camera in self.cameras]
        return self._with_vectors(features, observation)

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        if self.history == 1:
            return latents[:, -1]
        if latents.shape[1] == 1:
            return F.pad(latents[:, 0], (0, self.latent_size + self.spec.block_size))
        return torch.cat([latents[:, -1], latents[:, -1] - latents[:, -2], actions[:, -1]], -1)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        size = self.latent_size
        latent = state[:, :size]
        inputs = [self.whiten(latent), self.action_normalizer(action)]
        if self.history > 1:
            last_change = state[:, size : 2 * size]
            last_action = state[:, 2 * size :]
            inputs += [self.changes(last_change), self.action_normalizer(last_action)]
        # Gates multiply, so far outside the data an unbounded rollout would overflow.
        outputs = self.dynamics(torch.cat(inputs, -1).clamp(-_BOUND, _BOUND))
        change = self.changes.inverse(outputs.clamp(-_BOUND, _BOUND))
        return torch.cat([latent + change, change, action], -1) if self.history > 1 else latent + change

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        return ((latent - goal) * self.weights).norm(dim=-1)

    @property
    def predicts_reward(self) -> bool:
        return self.reward_head is not None

    def _reward_and_end(self, latent: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, ...]:
        """The standardized reward, and the logit of the episode's end."""
        assert self.reward_head is not None
        change = self.changes(following - latent)
        outputs = self.reward_head(self.whiten(latent), self.whiten(following), change, self.action_normalizer(action))
        return outputs.unbind(-1)

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        if self.reward_head is None:
            return super().outcome(state, action, following)
        latent = state[:, : self.latent_size]
        following = following[:, : self.latent_size]
        reward, end = self._reward_and_end(latent, action, following)
        # A planner seeks out the states in which the model is wrong, so leaving the data costs reward.
        strangeness = torch.cat([self.whiten(following), self.changes(following - latent)], 1).abs().amax(1)
        reward = reward.clamp(-_BOUND, _BOUND) - _BOUND * F.relu(strangeness - _FAMILIAR)
        return self.rewards.inverse(reward), torch.sigmoid(-end)

    def encoder_loss(self, batch: Batch) -> Losses:
        errors = []
        cross_entropies = []
        for camera in self.cameras:
            targets, areas = camera.finder(camera.canonical(batch))
            features, log_attention = camera(batch)
            errors.append((features - targets).abs().sum(1).mean())
            cross_entropies.append(-(areas * log_attention).sum(-1).mean())
        return {"features": torch.stack(errors).sum(), "attention": 0.1 * torch.stack(cross_entropies).sum()}

    def loss(self, batch: Batch) -> Losses:
        """That of the dynamics. It never trains the encoders, for which a constant latent would be the easiest."""
        latents = batch["latent"] if "latent" in batch else self.encode_clips(batch).detach()
        actions = batch["action"]
        context = latents[:, : self.history]
        if self.spec.images:
            context = context + _ENCODER_ERROR * torch.randn_like(context)
        state = self.begin(context, actions[:, : self.history - 1])
        predicted = self.rollout(state, actions[:, self.history - 1 :])
        errors = (predicted - latents[:, self.history :]) / self.changes.std
        losses = {"prediction": F.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.05)}
        if self.reward_head is not None:
            reward, end = self._reward_and_end(latents[:, :-1], actions, latents[:, 1:])
            losses["reward"] = F.smooth_l1_loss(reward, self.rewards(batch["reward"]), beta=0.1)
            losses["end"] = F.binary_cross_entropy_with_logits(end, batch["terminated"])
        return losses

    def _fit_backgrounds(self, batch: Batch) -> None:
        for camera in self.cameras:
            camera.finder.fit_background(camera.canonical(batch))

    def _fit_scales(self, batch: Batch) -> None:
        self.whiten.fit(batch["latent"])
        self.changes.fit(batch["latent"].diff(dim=1))
        if self.reward_head is not None:
            self.rewards.fit(batch["reward"][..., None])

    def stages(self) -> list[Stage]:
        encoder = Stage(
            "encoder",
            self.encoder_loss,
            trained=[self.cameras],
            steps=self.encoder_steps,
            frames=1,
            batch_size=64,
            learning_rate=8e-3,
            canonical=True,
            prepare=self._fit_backgrounds,
        )
        dynamics = Stage(
            "dynamics",
            self.loss,
            trained=[self.dynamics] if self.reward_head is None else [self.dynamics, self.reward_head],
            steps=self.dynamics_steps,
            frames=self.history + self.unroll,
            batch_size=512,
            learning_rate=3e-3,
            padding=self.history - 1,
            cached=True,
            prepare=self._fit_scales,
        )
        return [encoder, dynamics] if self.spec.images else [dynamics]
