"""The interface of a world model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from stable_worldmodel.models.layers import Normalizer, widened

Batch = Mapping[str, Tensor]
"""Clips in raw units: observation entries as (batch, frames, ...), images channels last; and, between the
frames, `action` (batch, frames - 1, block size), `reward` and `terminated` (batch, frames - 1)."""

Losses = dict[str, Tensor]
"""Named, already weighted terms. Their sum is minimized."""


@dataclass(frozen=True)
class Spec:
    """What a model reads and how it acts.

    Attributes:
        image: the observation entry that is an image, of `image_shape` (height, width, channels).
        vectors: the other entries and their sizes.
        action_size: numbers per env step; a discrete action is one-hot over this many choices.
        frameskip: env steps per model step. Their actions, end to end, make an action block.
    """

    image: str | None = None
    image_shape: Sequence[int] = ()
    vectors: dict[str, int] = field(default_factory=dict)
    action_size: int = 1
    discrete: bool = False
    frameskip: int = 1
    has_reward: bool = False
    has_goal: bool = False

    @property
    def keys(self) -> list[str]:
        return [*([self.image] if self.image else []), *self.vectors]

    @property
    def vector_size(self) -> int:
        return sum(self.vectors.values())

    def require_fit(self, rows: Mapping[str, np.ndarray], source: str) -> None:
        """Raise unless a batch of rows has the entries and sizes that the model reads."""
        for key in self.keys:
            if key not in rows:
                raise ValueError(f"The model reads {key!r}, which {source} does not give.")
            shape = rows[key].shape[1:]
            if key == self.image and list(shape) != list(self.image_shape):
                raise ValueError(f"The model reads images of {tuple(self.image_shape)}; {source} gives {shape}.")
            if key != self.image and np.prod(shape) != self.vectors[key]:
                raise ValueError(f"The model reads {self.vectors[key]} numbers of {key!r}; {source} gives {shape}.")

    def action_vectors(self, actions: np.ndarray) -> np.ndarray:
        """(clips, steps, ...) actions as stored -> (clips, steps, action size)."""
        flat = actions.reshape(*actions.shape[:2], 1 if self.discrete else self.action_size)
        return flat == np.arange(self.action_size) if self.discrete else flat

    @property
    def block_size(self) -> int:
        return self.frameskip * self.action_size


@dataclass(frozen=True)
class Stage:
    """One phase of training.

    Attributes:
        trained: the modules that it optimizes. All others are frozen and in eval mode.
        frames: the clip length.
        lead: how many of a clip's frames may precede its episode; they repeat the first, with zero actions.
        plain: add `plain`, the images in the env's default look.
        cached: clips hold `latent`, computed once per row by the model's `cache`, instead of observations.
        prepare: called with one large batch before the first step.
    """

    name: str
    loss: Callable[[Batch], Losses]
    trained: Sequence[nn.Module]
    steps: int = 2000
    frames: int = 4
    batch_size: int = 64
    learning_rate: float = 2e-3
    weight_decay: float = 1e-3
    lead: int = 0
    plain: bool = False
    cached: bool = False
    prepare: Callable[[Batch], None] | None = None


class WorldModel(nn.Module):
    """Subclass this, set `latent_size`, and write `encode`, `predict` and `loss`.

    A latent is what `encode` makes of one observation. A state is a latent followed by whatever else the
    model remembers; without `begin`, the two are the same.

    Attributes:
        history: how many frames `begin` reads.
        predicts: False for a policy without dynamics, which only has `propose`.
        reads_images: False makes vectors the default observations, even where the data has pixels.
        default_heads: the heads that training adds unless told otherwise.
        plan: the planner settings that suit this model.
        caches_plain: whether `cache` reads `plain` instead of the observed image.
        record: how the model was made, as its folder stores it.
    """

    latent_size: int
    history = 1
    predicts: ClassVar[bool] = True
    reads_images: ClassVar[bool] = True
    default_heads: ClassVar[tuple[str, ...]] = ()
    plan: ClassVar[dict[str, Any]] = {}
    caches_plain: ClassVar[bool] = False

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.vector_normalizer = Normalizer(spec.vector_size)
        self.action_normalizer = Normalizer(spec.block_size)
        self.heads: Any = nn.ModuleDict()
        self.record: dict[str, Any] = {}

    @classmethod
    def survey(cls, spec: Spec, sample: Callable[[], Batch]) -> dict[str, Any]:
        """Constructor arguments that follow from the data. `sample()` gives single frames, with `plain`."""
        return {}

    def encode(self, observation: Batch) -> Tensor:
        """Entries of (batch, ...) in raw units -> (batch, latent)."""
        raise NotImplementedError

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        """Advance one step: (batch, state), (batch, block size) in raw units -> (batch, state)."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        return [Stage("model", self.loss, [self])]

    def after_step(self) -> None:
        """Called after each optimizer step, to move target networks."""

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        """The state after up to `history` frames: (batch, frames, latent), (batch, frames - 1, block size)."""
        return latents[:, -1]

    def cache(self, observation: Batch) -> Tensor:
        """The latents that cached stages train on."""
        return self.encode(observation)

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        return (latent - goal).square().sum(-1)

    def outcome(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        """A step's reward, and the probability that the episode goes on; each (batch,)."""
        raise ValueError(f"{type(self).__name__} predicts no rewards, so it can only plan towards a goal.")

    def value(self, state: Tensor) -> Tensor:
        """The return expected beyond the planning horizon."""
        return state.new_zeros(len(state))

    def propose(self, latent: Tensor, goal: Tensor) -> Tensor | None:
        """Plans worth trying, (batch, plans, env steps, action size)."""
        return self.heads["proposal"](latent, goal) if "proposal" in self.heads else None

    def read_state(self, latents: Tensor) -> Tensor:
        """The probe's estimate of the true state, in the units in which predictions are scored."""
        return self.heads["probe"](latents)

    def fingerprint(self) -> str:
        """A hash of the class and its weights."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        return blake2b(type(self).__qualname__.encode() + save(tensors), digest_size=8).hexdigest()

    @property
    def device(self) -> torch.device:
        return self.action_normalizer.mean.device

    def vectors(self, observation: Batch) -> Tensor:
        """The vector entries, joined and standardized: (batch, vector size)."""
        parts = [observation[key].reshape(-1, size).float() for key, size in self.spec.vectors.items()]
        return self.vector_normalizer(torch.cat(parts, -1))

    def encode_clips(self, batch: Batch) -> Tensor:
        """(batch, frames, ...) -> (batch, frames, latent)."""
        latents = self.encode({key: batch[key].flatten(0, 1) for key in self.spec.keys})
        return latents.unflatten(0, batch[self.spec.keys[0]].shape[:2])

    def rollout(self, state: Tensor, actions: Tensor) -> Tensor:
        """The latents that action blocks, (batch, horizon, block size), lead to: (batch, horizon, latent)."""
        latents = []
        for action in actions.unbind(1):
            state = self.predict(state, action)
            latents.append(state[:, : self.latent_size])
        return widened(torch.stack(latents, 1))
