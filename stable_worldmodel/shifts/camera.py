"""Shifts of how an image is taken and sent: focus, motion, fog, resolution, compression, and a dead camera."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Severities, within
from stable_worldmodel.shifts.entries import to_bytes
from stable_worldmodel.shifts.images import ImageShift, black_level, level_size, levels

_WIDEST_BLUR = 1000
"""A schedule stretches a blur to at most this many pixels."""


@dataclass(frozen=True)
class Blur(ImageShift):
    """Gaussian blur."""

    mode = "blur"
    standard = Severities("sigma", image_extreme=4.0)

    sigma: float = within(1.0, low=0, high=100, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        def blur(value: np.ndarray, strength: float) -> np.ndarray:
            sigma = min(max(abs(strength) * self.sigma, 1e-3), _WIDEST_BLUR)
            reach = math.ceil(3 * sigma)
            weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
            return _convolve(value, (weights / weights.sum()).astype(value.dtype))

        return blur


@kernel
def _convolve(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With `weights` down the columns, then along the rows. Edges are repeated."""
    count, height, width, channels = images.shape
    reach = len(weights) // 2
    size = width * channels
    rows = images.reshape(count, height, size)
    result = np.zeros((count, height, size), images.dtype)
    padded = np.empty(size + 2 * reach * channels, images.dtype)
    inner = padded[reach * channels :]
    for n in range(count):
        for y in range(height):
            padded[:] = 0
            for k, weight in enumerate(weights):
                source = rows[n, min(max(y + k - reach, 0), height - 1)]
                for i in range(size):
                    inner[i] += weight * source[i]
            for i in range(reach * channels):
                padded[i] = inner[i % channels]
                inner[size + i] = inner[size - channels + i % channels]
            target = result[n, y]
            for k, weight in enumerate(weights):
                source = padded[k * channels :]
                for i in range(size):
                    target[i] += weight * source[i]
    return result.reshape(images.shape)


@dataclass(frozen=True)
class MotionBlur(ImageShift):
    """Smears the image over `length` pixels, as a camera does that moves during the exposure.

    `degrees` is the direction, anticlockwise from horizontal; by default it is drawn per episode.
    """

    mode = "motion_blur"
    modifiers = ("degrees",)
    standard = Severities("length", images=(4, 8), image_extreme=32)

    length: float = within(6.0, low=0, high=_WIDEST_BLUR, neutral=0.0)
    degrees: float | None = None

    def start(self, space: Any, rng: Streams) -> Perturbation:
        angle = rng.uniform(0.0, np.pi) if self.degrees is None else np.full(len(rng), math.radians(self.degrees))
        down_and_right = np.column_stack([-np.sin(angle), np.cos(angle)])

        def smear(value: np.ndarray, strength: float) -> np.ndarray:
            length = min(abs(strength) * self.length, _WIDEST_BLUR)
            along = np.linspace(-length / 2, length / 2, math.ceil(length) + 1)
            offsets = np.rint(along[:, None] * down_and_right[:, None]).astype(np.int64)
            return _average_offsets(value, offsets)

        return smear


@kernel
def _average_offsets(images: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The mean of each image's copies, moved by its (copies, 2) offsets. Edges are repeated."""
    count, height, width, channels = images.shape
    rows = images.reshape(count, height, width * channels)
    result = np.zeros_like(rows)
    weight = np.float32(1 / offsets.shape[1])
    for n in range(count):
        for y in range(height):
            target = result[n, y]
            for down, right in offsets[n]:
                source = rows[n, min(max(y + down, 0), height - 1)]
                first = min(max(-right, 0), width) * channels
                stop = min(max(width - right, 0), width) * channels
                for i in range(first):
                    target[i] += weight * source[i % channels]
                inside = target[first:stop]
                moved = source[first + right * channels :]
                for i in range(len(inside)):
                    inside[i] += weight * moved[i]
                for i in range(stop, len(target)):
                    target[i] += weight * source[len(source) - channels + i % channels]
    return result.reshape(images.shape)


@dataclass(frozen=True)
class Fog(ImageShift):
    """Patchy fog of `color`, drawn per episode. Where it is of mean thickness, exp(-`density`) of the scene shows."""

    mode = "fog"
    modifiers = ("color",)
    standard = Severities("density", images=(0.6, 1.5), image_extreme=6.0)

    density: float = within(1.0, low=0, neutral=0.0)
    color: Any = (200, 200, 200)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        height, width, _ = space.shape
        grids = rng.uniform(0.2, 1.8, shape=(5, 5)).astype(np.float32)
        thickness = np.array([Image.fromarray(grid).resize((width, height)) for grid in grids]).clip(min=0)
        color = levels(space, self.color)

        def fog(value: np.ndarray, strength: float) -> np.ndarray:
            return _veil(value, np.exp(-max(strength, 0) * self.density * thickness), color)

        return fog


@kernel
def _veil(images: np.ndarray, shows: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Mix each pixel with `color`, keeping the share that `shows`."""
    result = np.empty_like(images)
    count, height, width, channels = images.shape
    for n, y, x in np.ndindex(count, height, width):
        for channel in range(channels):
            result[n, y, x, channel] = color[channel] + shows[n, y, x] * (images[n, y, x, channel] - color[channel])
    return result


@dataclass(frozen=True)
class Jpeg(ImageShift):
    """JPEG compression at a `quality` from 1 to 100. At 100 the image is left alone."""

    mode = "jpeg"
    standard = Severities("quality", images=(30, 10), image_extreme=1)

    quality: float = within(20.0, low=1, high=100, neutral=100.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        black = black_level(space)
        level = level_size(space)

        def compress(value: np.ndarray, strength: float) -> np.ndarray:
            quality = max(round(100 - strength * (100 - self.quality)), 1)
            if quality >= 100:
                return value
            decoded = np.array([_through_jpeg(frame, quality) for frame in to_bytes((value - black) / level)])
            return black + level * decoded.astype(value.dtype)

        return compress


def _through_jpeg(frame: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(frame if frame.shape[2] == 3 else frame[..., 0]).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file, formats=["JPEG"])).reshape(frame.shape)


@dataclass(frozen=True)
class Blank(ImageShift):
    """A camera that shows nothing but `color`."""

    mode = "blank"
    main_entry_only = True

    color: Any = (0, 0, 0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        color = levels(space, self.color)
        return lambda value, strength: (1 - strength) * value + strength * color


@dataclass(frozen=True)
class Resolution(ImageShift):
    """Averages over cells of `factor` pixels a side; the image keeps its size."""

    mode = "resolution"

    factor: float = within(2.0, low=1, neutral=1.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        height, width, _ = space.shape

        def coarsen(value: np.ndarray, strength: float) -> np.ndarray:
            factor = max(1 + strength * (self.factor - 1), 1)
            return _average_cells(value, _cell_edges(height, factor), _cell_edges(width, factor))

        return coarsen


def _cell_edges(side: int, factor: float) -> np.ndarray:
    cells = max(round(side / factor), 1)
    return np.linspace(0, side, cells + 1).round().astype(np.int64)


@kernel
def _average_cells(images: np.ndarray, tops: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    count, height, width, channels = images.shape
    rows = images.reshape(count, height, -1)
    result = np.empty((count, height, width * channels), images.dtype)
    band = np.empty(width * channels, images.dtype)
    for n in range(count):
        for r in range(len(tops) - 1):
            band[:] = 0
            for y in range(tops[r], tops[r + 1]):
                for i in range(len(band)):
                    band[i] += rows[n, y, i]
            for c in range(len(lefts) - 1):
                share = 1 / ((lefts[c + 1] - lefts[c]) * (tops[r + 1] - tops[r]))
                for channel in range(channels):
                    total = 0.0
                    for x in range(lefts[c], lefts[c + 1]):
                        total += band[x * channels + channel]
                    for x in range(lefts[c], lefts[c + 1]):
                        band[x * channels + channel] = total * share
            for y in range(tops[r], tops[r + 1]):
                for i in range(len(band)):
                    result[n, y, i] = band[i]
    return result.reshape(images.shape)
