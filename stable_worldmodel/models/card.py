"""A model's card: how to build it, what it was trained on, and how that went."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from stable_worldmodel._internal import records
from stable_worldmodel.data.identity import TrainedOn
from stable_worldmodel.data.seen import Seen
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.models.spec import Spec


@dataclass(frozen=True)
class ReferenceFrame:
    """A training frame and what it shows, against which any later renderer is checked.

    Attributes:
        factors: those that differ from their defaults.
        frame: the pixels, compressed, as text.
        shape: of the pixels; None for the shape of the model's main image.
    """

    state: list[float]
    factors: dict[str, Any]
    frame: str
    shape: tuple[int, ...] | None = None

    @classmethod
    def of(cls, state: np.ndarray, factors: Mapping[str, Any], frame: np.ndarray) -> Self:
        """From one state, its factors and its frame."""
        text = base64.b64encode(zlib.compress(frame.tobytes())).decode()
        return cls(np.ravel(state).tolist(), records.plain(factors), text, frame.shape[-3:])

    def pixels(self, shape: Sequence[int]) -> np.ndarray:
        """The frame, (height, width, channels). `shape` counts only if the record has none."""
        return np.frombuffer(zlib.decompress(base64.b64decode(self.frame)), np.uint8).reshape(self.shape or shape)


@dataclass(frozen=True)
class StageSettings:
    steps: int
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class TrainingRun:
    """What tells one training from another.

    Attributes:
        episodes: how many were trained on.
        data: the dataset's fingerprint.
        settings: whatever else changes the weights, such as gradient accumulation.
    """

    seed: int
    episodes: int
    data: str
    stages: dict[str, StageSettings] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Health:
    """Measured on validation episodes.

    Attributes:
        latent_rank: the effective rank of the latents.
        probe_error: the distance of the probe's reading from the true state.
        probe_share: that, over the true state's distance from the mean state.
        action_sensitivity: how far another clip's action moves a prediction, over how far the latent really moves.
        collapsed: the symptoms of collapse; none for a sound model.
    """

    latent_rank: float
    probe_error: float | None = None
    probe_share: float | None = None
    action_sensitivity: float | None = None
    collapsed: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrainingCost:
    seconds: float
    device: str
    processes: int
    bf16: bool


@dataclass(frozen=True)
class Split:
    """The numbers, in the dataset, of the training and the validation episodes."""

    train: Sequence[int] = ()
    validation: Sequence[int] = ()


@dataclass(frozen=True)
class _Settings:
    """The fields of a card that `config.json` holds as they are."""

    model: str
    spec: Spec
    arguments: dict[str, Any] = field(default_factory=dict)
    heads: tuple[str, ...] = ()
    probed: int = 0
    origin: str | None = None
    plan: dict[str, Any] | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    state_column: str | None = None
    scales: dict[str, Any] = field(default_factory=dict)
    reference: ReferenceFrame | None = None
    training: TrainingRun | None = None
    health: Health | None = None
    cached_episodes: int | None = None
    cost: TrainingCost | None = None
    learned_from: tuple[str, ...] | None = None


@dataclass(frozen=True)
class ModelCard(_Settings):
    """All that is known of a model but its weights. None stands for "unknown".

    Attributes:
        model: its name in `MODELS`, or `module.Class`.
        arguments: of its constructor, after the spec.
        heads: the names of its heads.
        probed: how many numbers of the true state its probe reads; 0 without a probe.
        origin: the module that must be imported for a user's model.
        plan: its planner settings; None for those that the model itself names.
        env_kwargs: what any env needs to look as the training frames did, for a model without a `world`.
        state_column: the column of true states that the probe was fitted to.
        scales: the standard deviation, in the training data, of each entry that it reads.
        cached_episodes: how many episodes its cached stages trained on.
        learned_from: all that its training could read, such as `actions` or `masks and depth`. The probe, which is
            in no loss, is fitted to true states besides.
        world: where its data was collected, with the scene.
        seen: the conditions that training showed it.
        trained_on: the identities of its training episodes.
    """

    world: WorldSettings | None = None
    seen: Seen | None = None
    split: Split = Split()
    trained_on: TrainedOn = field(default_factory=TrainedOn)

    def to_json(self) -> dict[str, Any]:
        """What `config.json` holds: everything but the lists of episodes."""
        settings = _Settings(**{name: getattr(self, name) for name in _Settings.__dataclass_fields__})
        return {
            **records.to_json(settings),
            "world": self.world and self.world.to_json(),
            "seen": None if self.seen is None else self.seen.to_json(),
        }

    def episodes_json(self) -> dict[str, Any]:
        """What `split.json` holds."""
        return {**records.plain(vars(self.split)), **self.trained_on.to_json()}

    @classmethod
    def from_json(cls, config: Mapping[str, Any], episodes: Mapping[str, Any] | None = None) -> Self:
        """From what `to_json` and `episodes_json` gave."""
        card = cls(**vars(records.from_json(_Settings, config)))
        return replace(
            card,
            world=WorldSettings.from_json(config["world"]) if config.get("world") else None,
            seen=Seen.from_json(config["seen"]) if config.get("seen") else None,
            split=records.from_json(Split, episodes or {}),
            trained_on=TrainedOn.from_json(episodes or {}),
        )
