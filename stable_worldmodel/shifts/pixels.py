"""Shifts of images, (height, width, channels). Levels are on a scale of 0 to 255, lengths in pixels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.shifts.base import Perturbation, Shift, within
from stable_worldmodel.spaces import RGBBox

_LUMA = np.array([0.299, 0.587, 0.114])
_COLOR = RGBBox()


@dataclass(frozen=True)
class ImageShift(Shift):
    images_only, remembers = True, False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (color := getattr(self, "color", None)) is not None:
            object.__setattr__(self, "color", _COLOR.convert(color, f"color of the {self.mode} shift"))


def levels(space: Any, rgb: Any) -> np.ndarray:
    """Colours, channels last, in the units and channels of an image space."""
    rgb = np.asarray(rgb, np.float32)
    values = rgb if space.shape[2] == 3 else (rgb * _LUMA).sum(-1, keepdims=True)
    return (float(space.low.min()) + level_size(space) * values).astype(np.float32)


def level_size(space: Any) -> float:
    return (float(space.high.max()) - float(space.low.min())) / 255


@dataclass(frozen=True)
class Blur(ImageShift):
    """Gaussian blur."""

    mode = "blur"
    sigma: float = within(1.0, 0, 100, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        def blur(value: np.ndarray, strength: float) -> np.ndarray:
            sigma = max(abs(strength) * self.sigma, 1e-3)
            reach = math.ceil(3 * sigma)
            weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
            return _convolve(value, (weights / weights.sum()).astype(value.dtype))

        return blur


@kernel
def _convolve(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    count, height, width, channels = images.shape
    reach, size = len(weights) // 2, width * channels
    rows, result = images.reshape(count, height, size), np.zeros((count, height, size), images.dtype)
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
                padded[i], inner[size + i] = inner[i % channels], inner[size - channels + i % channels]
            target = result[n, y]
            for k, weight in enumerate(weights):
                source = padded[k * channels :]
                for i in range(size):
                    target[i] += weight * source[i]
    return result.reshape(images.shape)


@dataclass(frozen=True)
class Occlusion(ImageShift):
    """`count` patches, each side `size` of the image's, placed per episode. They bounce about at `speed`."""

    mode = "occlusion"
    size: float = within(0.25, 0, 1, neutral=0.0)
    count: int = within(1, 0, 1000, neutral=0.0)
    color: Any = (128, 128, 128)
    speed: float = within(0.0, 0)

    @property
    def remembers(self) -> bool:  # type: ignore[override]
        return self.speed > 0

    def start(self, space: Any, rng: Streams) -> Perturbation:
        sides, fill = np.array(space.shape[:2]), levels(space, self.color)
        place, heading = rng.uniform(shape=(self.count, 2)), rng.uniform(0.0, 2 * np.pi, (self.count,))
        velocity = self.speed * np.stack([np.sin(heading), np.cos(heading)], axis=-1)

        def occlude(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal place
            extent = np.rint(sides * self.size * math.sqrt(max(strength, 0))).astype(int).clip(0, sides)
            corners = np.rint((1 - np.abs(place % 2 - 1)) * (sides - extent)).astype(int)
            place = place + velocity / np.maximum(sides - extent, 1)
            result = value.copy()
            for image, patches in zip(result, corners.tolist(), strict=True):
                for top, left in patches:
                    image[top : top + extent[0], left : left + extent[1]] = fill
            return result

        return occlude


@dataclass(frozen=True)
class MovingOcclusion(Occlusion):
    """Occlusion whose patches move."""

    mode = "moving_occlusion"
    speed: float = within(2.0, 0)


@dataclass(frozen=True)
class Brightness(ImageShift):
    """Multiplies every level by `factor`."""

    mode = "brightness"
    factor: float = within(1.5, 0, neutral=1.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        return lambda value, strength: _stretch(value, float(space.low.min()), strength * (self.factor - 1))


@dataclass(frozen=True)
class Contrast(ImageShift):
    """Multiplies every level's distance from the frame's mean by `factor`."""

    mode = "contrast"
    factor: float = within(0.5, 0, neutral=1.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        return lambda value, strength: _stretch(
            value, value.mean((1, 2, 3), keepdims=True), strength * (self.factor - 1)
        )


def _stretch(value: np.ndarray, pivot: Any, gain: float) -> np.ndarray:
    result = value * (1 + gain)
    result -= gain * pivot
    return result


@dataclass(frozen=True)
class ColorMix(ImageShift):
    """A linear map of each pixel's colour."""

    def matrix(self, strength: float) -> np.ndarray:
        raise NotImplementedError

    def check(self, space: Any) -> None:
        if space.shape[2] != 3:
            raise ValueError(f"The {self.mode} shift needs colour images; these have shape {space.shape}.")

    def start(self, space: Any, rng: Streams) -> Perturbation:
        return lambda value, strength: _mix(value.ravel(), self.matrix(strength).astype(value.dtype)).reshape(
            value.shape
        )


@kernel
def _mix(flat: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    result = np.empty_like(flat)
    (a, b, c), (d, e, f), (g, h, k) = matrix
    for i in range(len(flat) // 3):
        red, green, blue = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        result[3 * i] = a * red + b * green + c * blue
        result[3 * i + 1] = d * red + e * green + f * blue
        result[3 * i + 2] = g * red + h * green + k * blue
    return result


@dataclass(frozen=True)
class Hue(ColorMix):
    """Turns colours about the grey axis; 120 degrees takes red to green."""

    mode = "hue"
    degrees: float = within(60.0, neutral=0.0)

    def matrix(self, strength: float) -> np.ndarray:
        angle = math.radians(strength * self.degrees)
        cross = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
        return math.cos(angle) * np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) / 3


@dataclass(frozen=True)
class Grayscale(ColorMix):
    """Moves colours by `amount` of the way to their luma."""

    mode = "grayscale"
    amount: float = within(1.0, 0, 1, neutral=0.0)

    def matrix(self, strength: float) -> np.ndarray:
        return (1 - strength * self.amount) * np.eye(3) + strength * self.amount * _LUMA


@dataclass(frozen=True)
class Translate(ImageShift):
    """Moves the image by (`x`, `y`), plus up to `range` each way drawn per episode. Edges are repeated."""

    mode = "translate"
    range: float | None = within(None, 0, neutral=0.0)
    x: float = within(0.0, neutral=0.0)
    y: float = within(0.0, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        spread = self.range if self.range is not None else 0.0 if self.x or self.y else 4.0
        offset = rng.uniform(-spread, spread, (2,)) + np.array([self.y, self.x])
        height, width = space.shape[:2]

        def translate(value: np.ndarray, strength: float) -> np.ndarray:
            result = np.empty_like(value)
            for image, target, (down, right) in zip(value, result, np.rint(strength * offset), strict=True):
                rows = image.take(np.arange(height) - int(down), axis=0, mode="clip")
                rows.take(np.arange(width) - int(right), axis=1, mode="clip", out=target)
            return result

        return translate


@dataclass(frozen=True)
class Resolution(ImageShift):
    """Averages over cells of `factor` pixels a side; the image keeps its size."""

    mode = "resolution"
    factor: float = within(2.0, 1, neutral=1.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        def coarsen(value: np.ndarray, strength: float) -> np.ndarray:
            factor = max(1 + strength * (self.factor - 1), 1)
            edges = (np.linspace(0, side, max(round(side / factor), 1) + 1).round() for side in space.shape[:2])
            return _average_cells(value, *(edge.astype(np.int64) for edge in edges))

        return coarsen


@kernel
def _average_cells(images: np.ndarray, tops: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    count, height, width, channels = images.shape
    rows, result = (
        images.reshape(count, height, -1),
        np.empty((count, height, width * channels), images.dtype),
    )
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


@dataclass(frozen=True)
class SaltPepper(ImageShift):
    """Each pixel turns black or white with probability `rate`."""

    mode = "salt_pepper"
    rate: float = within(0.05, 0, 1, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        extremes = levels(space, [[0] * 3, [255] * 3])

        def speckle(value: np.ndarray, strength: float) -> np.ndarray:
            draw, rate, result = (
                rng.uniform(shape=space.shape[:2]).ravel(),
                min(strength * self.rate, 1),
                value.copy(),
            )
            hit = np.flatnonzero(draw < rate)
            result.reshape(len(draw), -1)[hit] = extremes[(draw[hit] < rate / 2).astype(int)]
            return result

        return speckle
