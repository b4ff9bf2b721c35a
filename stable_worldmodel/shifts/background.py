"""A textured or pictured background in place of a flat one."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, within
from stable_worldmodel.shifts.pixels import ImageShift, level_size, levels


@dataclass(frozen=True)
class Background(ImageShift):
    """Replaces a flat background with a `texture` drawn per episode, or with the picture in the file `image`.

    The background is what lies within `tolerance` of `color`; by default that is the median colour of the
    episode's first frame. `scale` is the size of the texture's features.
    """

    mode = "background"
    texture: str = "clouds"
    image: str | None = None
    color: Any = None
    tolerance: float = within(24.0, 1)
    scale: float = within(8.0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.choose("texture", ("clouds", "checker", "stripes"))
        if self.image is not None:
            self._picture  # noqa: B018 (a bad file is reported now)

    @cached_property
    def _picture(self) -> Image.Image:
        try:
            with Image.open(os.path.expanduser(self.image or "")) as picture:
                return ImageOps.exif_transpose(picture).convert("RGB")
        except (OSError, TypeError, Image.DecompressionBombError) as error:
            raise ValueError(f"Cannot read the background image {self.image!r}: {error}") from None

    def _backdrops(self, height: int, width: int, rng: Streams) -> np.ndarray:
        if self.image is not None:
            return np.repeat(np.asarray(ImageOps.fit(self._picture, (width, height)))[None], len(rng), axis=0)
        if self.texture == "clouds":
            cells = (math.ceil(height / self.scale), math.ceil(width / self.scale), 3)
            grids = rng.integers(0, 255, cells).astype(np.uint8)
            return np.array([Image.fromarray(grid).resize((width, height)) for grid in grids])
        colors, angles = rng.integers(0, 255, (2, 3)).astype(np.uint8), rng.uniform(0.0, np.pi, (1, 1))
        y, x = np.ogrid[:height, :width]
        bands = np.floor((x * np.cos(angles) + y * np.sin(angles)) / self.scale).astype(int)
        if self.texture == "checker":
            bands += np.floor((y * np.cos(angles) - x * np.sin(angles)) / self.scale).astype(int)
        return np.array([pair.take(band & 1, axis=0) for pair, band in zip(colors, bands, strict=True)])

    def start(self, space: Any, rng: Streams) -> Perturbation:
        backdrops = levels(space, self._backdrops(*space.shape[:2], rng))  # type: ignore[call-arg]
        keys = None if self.color is None else np.tile(levels(space, self.color), (len(rng), 1))

        def replace(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal keys
            if keys is None:
                keys = np.median(value[:, ::2, ::2], axis=(1, 2)).astype(np.float32)
            return _key(value, backdrops, keys, self.tolerance * level_size(space), strength)

        return replace


@kernel
def _key(images: np.ndarray, backdrops: np.ndarray, keys: np.ndarray, tolerance: float, strength: float) -> np.ndarray:
    result = np.empty_like(images)
    channels, slope = images.shape[3], np.float32(2 / tolerance)
    for n in range(len(images)):
        image, backdrop, target = images[n].ravel(), backdrops[n].ravel(), result[n].ravel()
        for pixel in range(len(image) // channels):
            at, distance = np.uint64(pixel * channels), np.float32(0)
            for c in range(np.uint64(channels)):
                distance = max(distance, abs(image[at + c] - keys[n, c]))
            # Full within half the tolerance, then fading, so that soft edges stay soft.
            share = np.float32(strength) * min(max(np.float32(2) - distance * slope, np.float32(0)), np.float32(1))
            for c in range(np.uint64(channels)):
                target[at + c] = image[at + c] + share * (backdrop[at + c] - image[at + c])
    return result
