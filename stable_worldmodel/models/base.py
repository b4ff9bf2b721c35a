"""The interface of a world model."""

from collections.abc import Callable, Mapping
from hashlib import blake2b
from types import MappingProxyType
from typing import Any, ClassVar, Self

import torch
from safetensors.torch import save
from torch import Tensor, nn

from stable_worldmodel._internal.records import plain
from stable_worldmodel.models.arguments import called_with
from stable_worldmodel.models.card import ModelCard
from stable_worldmodel.models.nn.distributed import widened
from stable_worldmodel.models.nn.images import resize
from stable_worldmodel.models.nn.normalizers import Normalizer
from stable_worldmodel.models.probe import Probe
from stable_worldmodel.models.spec import Spec, canonical_key
from stable_worldmodel.models.stage import Batch, Losses, Stage


class WorldModel(nn.Module):
    """Subclass this, set `latent_size`, and write `encode`, `predict` and `loss`.

    A latent is what `encode` makes of one observation. A state is a latent followed by whatever else the
    model remembers; without `begin`, the two are the same.

    Attributes:
        history: how many frames `begin` reads.
        tokens_per_step: how many tokens one prediction works on. The planner sizes its batches by it.
        plan: the planner settings that suit this model.
        predicts: False for a policy without dynamics, which only has `propose`.
        proposes_from_state: `propose` is given the whole state, and not only its latent.
        reads_images: False makes vectors the default observations, even where the data has pixels.
        default_heads: the heads that training adds unless told otherwise.
        caches_canonical: whether `cache` reads the canonical images instead of the observed ones.
        caches_segments: whether it reads their segments instead.
        former_defaults: for each argument that was added later, the value that a folder without it stands for.
        copes_with_colors_alone: whether `swm run` draws nothing but colours for it.
        learns_scenery: whether `swm run` restyles its frames with textures, distractors and the like too.
        card: how the model was made, as its folder stores it.
    """

    latent_size: int
    history = 1
    tokens_per_step = 1
    plan: Mapping[str, Any] = MappingProxyType({})
    predicts: ClassVar[bool] = True
    proposes_from_state: ClassVar[bool] = False
    reads_images: ClassVar[bool] = True
    default_heads: ClassVar[tuple[str, ...]] = ()
    learns_scenery: ClassVar[bool] = False
    copes_with_colors_alone: ClassVar[bool] = False
    former_defaults: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    caches_canonical: ClassVar[bool] = False
    caches_segments = False

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        # Noted here, so that any subclass can be saved and built again without having to pass its arguments on.
        model = super().__new__(cls)
        vars(model)["_call"] = (positional, keywords)
        return model

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.vector_normalizer = Normalizer(spec.vector_size)
        self.action_normalizer = Normalizer(spec.block_size)
        self.heads: Any = nn.ModuleDict()
        kind = type(self)
        arguments = called_with(kind, *vars(self).pop("_call"))
        self.card = ModelCard(f"{kind.__module__}.{kind.__qualname__}", spec, plain(arguments))

    @classmethod
    def arguments_from_data(cls, spec: Spec, sample: Callable[..., Batch]) -> dict[str, Any]:
        """Constructor arguments that follow from the data.

        `sample()` gives canonical clips. It takes their `count`, and `frames`, `masks` and `segments` as a Stage
        does. It raises a ValueError if the episodes are too short for that many frames.
        """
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
        return [Stage("model", self.loss, trained=[self])]

    def after_step(self) -> None:
        """Called after each optimizer step, to move target networks."""

    def begin(self, latents: Tensor, actions: Tensor) -> Tensor:
        """The state after up to `history` frames: (batch, frames, latent), (batch, frames - 1, block size)."""
        return latents[:, -1]

    def cache(self, observation: Batch) -> Tensor:
        """The latents that cached stages train on."""
        return self.encode(self.resized(observation))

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
        if self.state_probe is None:
            raise ValueError("The model has no probe: it was made without a column of true states.")
        return self.state_probe(latents)

    @property
    def state_probe(self) -> Probe | None:
        return getattr(self.heads, "probe", None)

    @property
    def predicts_reward(self) -> bool:
        return self.spec.has_reward and type(self).outcome is not WorldModel.outcome

    @property
    def proposes(self) -> bool:
        return "proposal" in self.heads or type(self).propose is not WorldModel.propose

    @property
    def device(self) -> torch.device:
        return self.action_normalizer.mean.device

    def stored_weights(self) -> dict[str, Tensor]:
        """The state dict as a file holds it: on the CPU, and with a copy of its own for each name of a tied weight."""
        return {
            name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in self.state_dict().items()
        }

    def fingerprint(self) -> str:
        """A hash of the class and its weights."""
        return blake2b(type(self).__qualname__.encode() + save(self.stored_weights()), digest_size=8).hexdigest()

    def resized(self, observation: Batch) -> dict[str, Tensor]:
        """An observation, or clips, with every image at the size that the model reads."""
        entries = dict(observation)
        for image, shape in self.spec.images.items():
            for key in entries.keys() & {image, canonical_key(image)}:
                entries[key] = resize(entries[key], shape)
        return entries

    def vectors(self, observation: Batch) -> Tensor:
        """The vector entries, joined and standardized: (batch, vector size)."""
        entries = [observation[key].reshape(-1, size).float() for key, size in self.spec.vectors.items()]
        return self.vector_normalizer(torch.cat(entries, -1))

    def encode_clips(self, batch: Batch, frames: slice | tuple[Tensor, Tensor] = slice(None)) -> Tensor:
        """(batch, frames, ...) -> (batch, frames, latent). `frames` picks some, by a slice or by (clips, times)."""
        index = (slice(None), frames) if isinstance(frames, slice) else frames
        clips = {key: batch[key][index] for key in self.spec.keys}
        latents = self.encode(self.resized({key: values.flatten(0, 1) for key, values in clips.items()}))
        return latents.unflatten(0, clips[self.spec.keys[0]].shape[:2])

    def rollout(self, state: Tensor, actions: Tensor) -> Tensor:
        """The latents that action blocks, (batch, horizon, block size), lead to: (batch, horizon, latent)."""
        latents = []
        for action in actions.unbind(1):
            state = self.predict(state, action)
            latents.append(state[:, : self.latent_size])
        return widened(torch.stack(latents, 1))
