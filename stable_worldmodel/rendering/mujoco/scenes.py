"""The description of a batch of frames that every MuJoCo renderer takes. Each array has a row for each frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stable_worldmodel.rendering.mujoco.posing import Poses


@dataclass(frozen=True)
class Viewpoint:
    """Attributes:
    camera: its place among the stage's cameras.
    rotation: (rows, 3, 3), whose columns point right, up and back.
    fovy: in degrees; for an orthographic camera, in metres.
    """

    camera: int
    position: np.ndarray
    rotation: np.ndarray
    fovy: np.ndarray


@dataclass(frozen=True)
class Lighting:
    """Attributes:
    directions: (rows, lights, 3).
    intensity: (rows,), which multiplies every light and the background.
    color: (rows, 3), which does so by channel.
    """

    directions: np.ndarray
    intensity: np.ndarray
    color: np.ndarray


@dataclass(frozen=True)
class Surfaces:
    """The second axis runs over the stage's parts.

    Attributes:
        colors: from 0 to 255.
        painted: whether the colour takes the place of the model's own.
        textures: the value of the part's texture factor.
        hidden: whether the part is left out.
    """

    colors: np.ndarray
    painted: np.ndarray
    textures: np.ndarray
    hidden: np.ndarray


@dataclass(frozen=True)
class Background:
    """Attributes:
    color: from 0 to 255.
    painted: whether the colour takes the place of the model's sky.
    pictures: (pictures, height, width, 3).
    picture: each frame's place among them, or -1.
    """

    color: np.ndarray
    painted: np.ndarray
    pictures: np.ndarray
    picture: np.ndarray


@dataclass(frozen=True)
class Distractors:
    """Attributes:
    positions: (rows, distractors, 3).
    radii: (rows, distractors); 0 for one that a frame lacks.
    shape: (rows,).
    color: (rows, 3), from 0 to 255.
    """

    positions: np.ndarray
    radii: np.ndarray
    shape: np.ndarray
    color: np.ndarray


@dataclass(frozen=True)
class Scenes:
    """Attributes:
    fields: the stage's state, and those fields of its model that differ from frame to frame.
    """

    fields: Mapping[str, np.ndarray]
    poses: Poses
    viewpoint: Viewpoint
    lighting: Lighting
    surfaces: Surfaces
    background: Background
    distractors: Distractors | None

    def __len__(self) -> int:
        return len(self.viewpoint.position)


class Renderer(Protocol):
    def draw(self, scenes: Scenes, frames: np.ndarray) -> None:
        """Fill `frames`, (rows, height, width, 3) uint8. Any thread may call this."""

    def close(self) -> None: ...
