"""What a model reads, and how it acts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np


def canonical_key(image: str) -> str:
    """The batch entry that shows an image's frames in the env's default appearance."""
    return f"canonical.{image}"


class SegmentKeys(NamedTuple):
    """The batch entries that hold the fields of an image's `Segments`. `is_agent` is repeated for each frame."""

    geometry: str
    cover: str
    is_agent: str


def segment_keys(image: str) -> SegmentKeys:
    return SegmentKeys(*(f"{field}.{image}" for field in SegmentKeys._fields))


@dataclass(frozen=True)
class Spec:
    """The observation entries and the actions of a model. `Spec.reading` builds one from any number of images.

    Attributes:
        image: the main camera's entry, which a decoder draws and a report shows.
        image_shape: the (height, width, channels) at which it is read. Images of other sizes are resized.
        vectors: the entries that are not images, and their sizes.
        action_size: numbers per env step; a discrete action is one-hot over this many choices.
        frameskip: env steps per model step. Their actions, end to end, make an action block.
        has_goal: the model plans towards goals, and not for reward.
        more_images: the other cameras' entries, and their shapes.
        action_groups: how many discrete choices an action holds. Each is one-hot over an equal part of `action_size`.
        lowest_choice: the discrete action that a one-hot's first place stands for; 0 unless some are negative.
    """

    image: str | None = None
    image_shape: Sequence[int] = ()
    vectors: dict[str, int] = field(default_factory=dict)
    action_size: int = 1
    discrete: bool = False
    frameskip: int = 1
    has_reward: bool = False
    has_goal: bool = False
    more_images: Mapping[str, Sequence[int]] = field(default_factory=dict)
    action_groups: int = 1
    lowest_choice: int = 0

    def __post_init__(self) -> None:
        # As tuples, so that a spec equals itself after a trip through JSON.
        object.__setattr__(self, "image_shape", tuple(self.image_shape))
        object.__setattr__(self, "more_images", {key: tuple(shape) for key, shape in self.more_images.items()})
        for key, shape in self.images.items():
            if len(shape) != 3 or min(shape) < 1:
                raise ValueError(f"The shape of the image {key!r} must be (height, width, channels), not {shape}.")
        if min(self.action_size, self.frameskip, self.action_groups) < 1:
            raise ValueError(f"A model needs an action_size and a frameskip of at least 1, unlike {self}.")

    @classmethod
    def reading(
        cls,
        images: Mapping[str, Sequence[int]] | None = None,
        vectors: Mapping[str, int] | None = None,
        *,
        action_size: int = 1,
        discrete: bool = False,
        frameskip: int = 1,
        has_reward: bool = False,
        has_goal: bool = False,
        action_groups: int = 1,
        lowest_choice: int = 0,
    ) -> Self:
        """The first of `images` is the main camera."""
        others = dict(images or {})
        main = next(iter(others), None)
        return cls(
            image=main,
            image_shape=() if main is None else others.pop(main),
            more_images=others,
            vectors=dict(vectors or {}),
            action_size=action_size,
            discrete=discrete,
            frameskip=frameskip,
            has_reward=has_reward,
            has_goal=has_goal,
            action_groups=action_groups,
            lowest_choice=lowest_choice,
        )

    @property
    def images(self) -> dict[str, Sequence[int]]:
        """Every camera's entry and shape, the main one first."""
        main = {self.image: self.image_shape} if self.image else {}
        return {**main, **self.more_images}

    @property
    def keys(self) -> list[str]:
        return [*self.images, *self.vectors]

    @property
    def pixel_count(self) -> int:
        """Of one observation, over all cameras."""
        return sum(height * width for height, width, _ in self.images.values())

    @property
    def vector_size(self) -> int:
        return sum(self.vectors.values())

    @property
    def block_size(self) -> int:
        return self.frameskip * self.action_size

    def require_fit(self, rows: Mapping[str, np.ndarray], source: str) -> None:
        """Raise unless a batch of rows has the entries that the model reads, with their channels and sizes."""
        for key in self.keys:
            if key not in rows:
                raise ValueError(f"The model reads {key!r}, which {source} does not give.")
        for key, (_, _, channels) in self.images.items():
            shape = rows[key].shape[1:]
            if len(shape) != 3 or shape[2] != channels:
                raise ValueError(f"The model reads {key!r} as (height, width, {channels}); {source} gives {shape}.")
        for key, size in self.vectors.items():
            shape = rows[key].shape[1:]
            if np.prod(shape) != size:
                raise ValueError(f"The model reads {size} numbers of {key!r}; {source} gives {shape}.")

    def action_vectors(self, actions: np.ndarray) -> np.ndarray:
        """(clips, steps, ...) actions as stored -> (clips, steps, action size)."""
        clips, steps = actions.shape[:2]
        if self.discrete:
            choices = self.lowest_choice + np.arange(self.action_size // self.action_groups)
            actions = actions.reshape(clips, steps, self.action_groups, 1) == choices
        return actions.reshape(clips, steps, self.action_size)
