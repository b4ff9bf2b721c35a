"""Shifts of an image's colours and content: levels, hue, patches, speckles and displacement."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.rendering.textures import LUMA
from stable_worldmodel.shifts.base import Perturbation, Severities, within
from stable_worldmodel.shifts.images import MAX_PIXELS, ImageShift, black_level, levels


@dataclass(frozen=True)
class Occlusion(ImageShift):
    """`count` patches, each side `size` of the image's, placed per episode. They bounce about at `speed`."""

    mode = "occlusion"
    modifiers = ("size", "count", "color", "speed")
    standard = Severities("size", image_extreme=0.8)

    size: float = within(0.25, low=0, high=1, neutral=0.0)
    count: int = within(1, low=0, high=1000, neutral=0.0)
    color: Any = (128, 128, 128)
    speed: float = within(0.0, low=0, high=MAX_PIXELS)

    @property
    def remembers(self) -> bool:  # type: ignore[override]
        return self.speed > 0

    def start(self, space: Any, rng: Streams) -> Perturbation:
        sides = np.array(space.shape[:2])
        fill = levels(space, self.color)
        travelled = rng.uniform(shape=(self.count, 2))  # in crossings of the free room
        heading = rng.uniform(0.0, 2 * np.pi, (self.count,))
        velocity = self.speed * np.stack([np.sin(heading), np.cos(heading)], axis=-1)

        def occlude(value: np.ndarray, strength: float) -> np.ndarray:
            nonlocal travelled
            extent = np.rint(sides * self.size * math.sqrt(max(strength, 0))).astype(int).clip(0, sides)
            free_room = sides - extent
            place = 1 - np.abs(travelled % 2 - 1)
            corners = np.rint(place * free_room).astype(int)
            travelled = travelled + velocity / np.maximum(free_room, 1)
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

    speed: float = within(2.0, low=0, high=MAX_PIXELS)


@dataclass(frozen=True)
class Brightness(ImageShift):
    """Multiplies every level by `factor`."""

    mode = "brightness"

    factor: float = within(1.5, low=0, neutral=1.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        black = black_level(space)
        return lambda value, strength: _stretch(value, pivot=black, gain=strength * (self.factor - 1))


@dataclass(frozen=True)
class Contrast(ImageShift):
    """Multiplies every level's distance from the frame's mean by `factor`."""

    mode = "contrast"

    factor: float = within(0.5, low=0, neutral=1.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        def stretch(value: np.ndarray, strength: float) -> np.ndarray:
            mean = value.mean(axis=(1, 2, 3), keepdims=True)
            return _stretch(value, pivot=mean, gain=strength * (self.factor - 1))

        return stretch


def _stretch(value: np.ndarray, pivot: float | np.ndarray, gain: float) -> np.ndarray:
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
        def mix(value: np.ndarray, strength: float) -> np.ndarray:
            matrix = self.matrix(strength).astype(value.dtype)
            return _mix(value.ravel(), matrix).reshape(value.shape)

        return mix


@kernel
def _mix(flat: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    result = np.empty_like(flat)
    (a, b, c), (d, e, f), (g, h, k) = matrix  # as locals they stay in registers
    for i in range(len(flat) // 3):
        red = flat[3 * i]
        green = flat[3 * i + 1]
        blue = flat[3 * i + 2]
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

    amount: float = within(1.0, low=0, high=1, neutral=0.0)

    def matrix(self, strength: float) -> np.ndarray:
        amount = strength * self.amount
        return (1 - amount) * np.eye(3) + amount * LUMA


@dataclass(frozen=True)
class Translate(ImageShift):
    """Moves the image by (`x`, `y`), plus up to `range` each way drawn per episode. Edges are repeated."""

    mode = "translate"

    range: float | None = within(None, low=0, high=MAX_PIXELS, neutral=0.0)
    x: float = within(0.0, low=-MAX_PIXELS, high=MAX_PIXELS, neutral=0.0)
    y: float = within(0.0, low=-MAX_PIXELS, high=MAX_PIXELS, neutral=0.0)

    @property
    def spread(self) -> float:
        if self.range is not None:
            return self.range
        return 0.0 if self.x or self.y else 4.0

    def start(self, space: Any, rng: Streams) -> Perturbation:
        offset = rng.uniform(-self.spread, self.spread, (2,)) + np.array([self.y, self.x])
        height, width, _ = space.shape

        def translate(value: np.ndarray, strength: float) -> np.ndarray:
            result = np.empty_like(value)
            for image, target, (down, right) in zip(value, result, np.rint(strength * offset), strict=True):
                rows = image.take(np.arange(height) - int(down), axis=0, mode="clip")
                rows.take(np.arange(width) - int(right), axis=1, mode="clip", out=target)
            return result

        return translate


@dataclass(frozen=True)
class SaltPepper(ImageShift):
    """Each pixel turns black or white with probability `rate`."""

    mode = "salt_pepper"

    rate: float = within(0.05, low=0, high=1, neutral=0.0)

    def start(self, space: Any, rng: Streams) -> Perturbation:
        black_and_white = levels(space, [(0, 0, 0), (255, 255, 255)])

        def speckle(value: np.ndarray, strength: float) -> np.ndarray:
            draw = rng.uniform(shape=space.shape[:2]).ravel()
            rate = min(strength * self.rate, 1)
            hit = np.flatnonzero(draw < rate)
            turns_white = draw[hit] < rate / 2
            result = value.copy()
            result.reshape(len(draw), -1)[hit] = black_and_white[turns_white.astype(int)]
            return result

        return speckle
