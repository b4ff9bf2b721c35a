"""A model without a teacher: a latent made of the poses of the scene's parts.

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
from stable_worldmodel.models.nn.distributed import BatchNorm
from stable_worldmodel.models.nn.images import against_background, resize
from stable_worldmodel.models.part_finder import FEATURES, FIRST_HARMONIC, HARMONICS, PartFinder, find_parts
from stable_worldmodel.models.spec import Spec, canonical_key
from stable_worldmodel.models.stage import Batch, Losses, Stage
from stable_worldmodel.models.stepping import SteppingModel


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


class PartsModel(SteppingModel):
    """A latent is each camera's features, and then the vectors.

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
    copes_with_colors_alone = True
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
        cameras = [
            Camera(key, shape, found, encoder_width)
            for (key, shape), found in zip(spec.images.items(), parts or (), strict=True)
        ]
        self.cameras: Any = nn.ModuleList(cameras)
        weights = torch.cat([*(camera.distance_weights() for camera in cameras), torch.ones(spec.vector_size)])
        self.register_buffer("weights", weights, persistent=False)
        history = 2 if spec.images else 1
        self.add_dynamics(len(weights), fixed_size=0, history=history, width=width, depth=depth, unroll=unroll)

    @classmethod
    def arguments_from_data(cls, spec: Spec, sample: Callable[[], Batch]) -> dict[str, Any]:
        clips = sample() if spec.images else {}
        parts = []
        for key, shape in spec.images.items():
            found = find_parts(resize(clips[canonical_key(key)][:, 0], shape))
            if found is None:
                raise ValueError(
                    f"The parts model finds nothing that moves in {key!r}. Leave it out of `observations`, "
                    "collect at a larger image_shape, or choose another model, such as keypoints."
                )
            parts.append(found)
        return {"parts": parts}

    def encode(self, observation: Batch) -> Tensor:
        return torch.cat([*(camera(observation)[0] for camera in self.cameras), *self.scaled_vectors(observation)], -1)

    def cache(self, observation: Batch) -> Tensor:
        features = [camera.finder(camera.canonical(observation))[0] for camera in self.cameras]
        return torch.cat([*features, *self.scaled_vectors(observation)], -1)

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        return ((latent - goal) * self.weights).norm(dim=-1)

    def encoder_loss(self, batch: Batch) -> Losses:
        errors = []
        cross_entropies = []
        for camera in self.cameras:
            targets, areas = camera.finder(camera.canonical(batch))
            features, log_attention = camera(batch)
            errors.append((features - targets).abs().sum(1).mean())
            cross_entropies.append(-(areas * log_attention).sum(-1).mean())
        return {"features": torch.stack(errors).sum(), "attention": 0.1 * torch.stack(cross_entropies).sum()}

    def _fit_backgrounds(self, batch: Batch) -> None:
        for camera in self.cameras:
            camera.finder.fit_background(camera.canonical(batch))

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
        dynamics = self.dynamics_stage(self.dynamics_steps)
        return [encoder, dynamics] if self.spec.images else [dynamics]
