"""What the shifts of images share. An image is (height, width, channels), in any units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel.rendering.textures import LUMA
from stable_worldmodel.shifts.base import Shift
from stable_worldmodel.spaces import RGBBox

MAX_PIXELS = 100_000
"""The bound on a length in pixels."""

_COLOR = RGBBox()


@dataclass(frozen=True)
class ImageShift(Shift):
    """Levels are on a scale of 0 to 255, and lengths in pixels. A parameter named `color` is read as a colour."""

    images_only = True
    remembers = False

    def __post_init__(self) -> None:
        super().__post_init__()
        color = getattr(self, "color", None)
        has_default_color = getattr(type(self), "color", None) is not None
        if color is not None or has_default_color:
            object.__setattr__(self, "color", _COLOR.convert(color, f"color of the {self.mode} shift"))


def black_level(space: Any) -> float:
    return float(space.low.min())


def level_size(space: Any) -> float:
    """One level of 255, in the units of an image space."""
    return (float(space.high.max()) - black_level(space)) / 255


def levels(space: Any, rgb: ArrayLike) -> np.ndarray:
    """Colours, channels last, in the units and channels of an image space."""
    values = np.asarray(rgb, np.float32)
    if space.shape[2] == 1:
        values = (values * LUMA).sum(-1, keepdims=True)
    return (black_level(space) + level_size(space) * values).astype(np.float32)
