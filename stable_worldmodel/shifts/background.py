"""A textured or pictured background in place of a flat one, for images that cannot be drawn again."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.rendering.backgrounds import read_image
from stable_worldmodel.shifts.base import Perturbation, within
from stable_worldmodel.shifts.images import ImageShift, level_size, levels


@dataclass(frozen=True)
class Background(ImageShift):
    """Replaces a flat background with a `texture` drawn per episode, or with the picture in the file `image`.

    The background is what lies within `tolerance` of `color`; by default that is the median colour of the
    episode's first frame. `scale` is the size of the texture's features.
    """

    mode = "background"

    texture: Literal["clouds", "checker", "stripes"] = "clouds"
    image: str | None = None
    color: Any = None
    tolerance: float = within(24.0, low=1)
    scale: float = within(8.0, low=1)

    def overruled(self) -> Collection[str]:
        return () if self.image is None else ("texture", "scale")

    def check(self, space: Any) -> None:
        if self.image is not None:
            read_image(self.image, shape=(1, 1))

    def _pictures(self, height: int, width: int, rng: Streams) -> np.ndarray:
        """One per episode, (episodes, height, width, 3)."""
        if self.image is not None:
            return np.repeat(read_image(self.image, (height, width))[None], len(rng), axis=0)
        if self.texture == "clouds":
            cells = (math.ceil(height / self.scale), math.ceil(width / self.scale), 3)
            grids = rng.integers(0, 255, cells).astype(np.uint8)
            return np.array([Image.fromarray(grid).resize((width, height)) for grid in grids])
        color_pairs = rng.integers(0, 255, (2, 3)).astype(np.uint8)
        angles = rng.uniform(0.0, np.pi, (1, 1))
        y, x = np.ogrid[:height, :width]
        bands = np.floor((x * np.cos(angles) + y * np.sin(angles)) / self.scale).astype(int)
        if self.texture == "checker":
            bands += np.floor((y * np.cos(angles) - x * np.sin(angles)) / self.scale).astype(int)
        return np.array([pair.take(band & 1, axis=0) for pair, band in zip(color_pairs, bands, strict=True)])

    def start(self, space: Any, rng: Streams) -> Perturbation:
        height, width, _ = space.shape
        pictures = levels(space, self._pictures(height, width, rng))
        key_colors = None if self.color is None else np.tile(levels(space, self.color), (len(rng), 1))
        tolerance = self.tolerance * level_size(space)

        def replace(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal key_colors
            if key_colors is None:
                key_colors = np.median(value[:, ::2, ::2], axis=(1, 2)).astype(np.float32)
            return _chroma_key(value, pictures, key_colors, tolerance, strength)

        return replace


@kernel
def _chroma_key(
    images: np.ndarray, pictures: np.ndarray, key_colors: np.ndarray, tolerance: float, strength: float
) -> np.ndarray:
    result = np.empty_like(images)
    channels = images.shape[3]
    slope = np.float32(2 / tolerance)
    for n in range(len(images)):
        image = images[n].ravel()
        picture = pictures[n].ravel()
        target = result[n].ravel()
        for pixel in range(len(image) // channels):
            at = np.uint64(pixel * channels)  # unsigned, which spares the test for a negative index
            distance = np.float32(0)
            for c in range(np.uint64(channels)):
                distance = max(distance, abs(image[at + c] - key_colors[n, c]))
            # Full within half the tolerance, then fading, so that soft edges stay soft.
            share = np.float32(strength) * min(max(np.float32(2) - distance * slope, np.float32(0)), np.float32(1))
            for c in range(np.uint64(channels)):
                target[at + c] = image[at + c] + share * (picture[at + c] - image[at + c])
    return result
