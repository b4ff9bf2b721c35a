"""Numbered, generated patterns for the surfaces of flat and 3-D scenes.

A pattern is a square tile that repeats without a seam. Each texel is an amount of ink: 0 shows the part's own
colour, and 255 shows that colour's `accent`. Number 0 is no pattern. Held-out numbers come from other families
than those that training draws.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.spaces import Discrete

SIZE = 128
TRAINING = 64
"""Training draws the numbers up to this one."""
LAST = 128

LUMA = np.array([0.299, 0.587, 0.114])

_DOWN, _ACROSS = (np.mgrid[:SIZE, :SIZE] + 0.5) / SIZE


class _Dice:
    """The random choices that make one pattern, the same on every machine."""

    def __init__(self, number: int) -> None:
        self._streams = Streams([number], "texture")

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: tuple[int, ...] = ()) -> np.ndarray:
        return self._streams.uniform(low, high, shape)[0]

    def integer(self, low: int, high: int) -> int:
        return int(self._streams.integers(low, high)[0])

    def lattice(self) -> tuple[np.ndarray, np.ndarray]:
        """Each texel's coordinates on a turned grid of cells. Whole numbers of cells keep the tile seamless."""
        along = self.integer(2, 4)
        askew = self.integer(-2, 2)
        x = along * _ACROSS + askew * _DOWN + self.uniform()
        y = along * _DOWN - askew * _ACROSS + self.uniform()
        return (x, y) if self.integer(0, 1) else (y, x)


def _checker(dice: _Dice) -> np.ndarray:
    x, y = dice.lattice()
    return (x % 1 < 0.5) ^ (y % 1 < 0.5)


def _stripes(dice: _Dice) -> np.ndarray:
    x, _ = dice.lattice()
    return x % 1 < dice.uniform(0.3, 0.7)


def _dots(dice: _Dice) -> np.ndarray:
    x, y = dice.lattice()
    return np.hypot(x % 1 - 0.5, y % 1 - 0.5) < dice.uniform(0.25, 0.42)


def _clouds(dice: _Dice) -> np.ndarray:
    """Noise without its high frequencies."""
    frequencies = np.fft.fftfreq(SIZE, d=1 / SIZE)
    radius = np.hypot(frequencies[:, None], frequencies)
    falloff = 1 / (1 + (radius / dice.uniform(3.0, 6.0)) ** 3)
    noise = np.fft.ifft2(np.fft.fft2(dice.uniform(shape=(SIZE, SIZE))) * falloff).real
    return 0.5 + (noise - noise.mean()) / (3 * noise.std())


def _bricks(dice: _Dice) -> np.ndarray:
    courses = 2 * dice.integer(2, 3) * _DOWN
    bricks = dice.integer(2, 3) * _ACROSS + np.floor(courses) / 2 + dice.uniform()
    mortar = dice.uniform(0.2, 0.35)
    joints = (courses % 1 < mortar) | (bricks % 1 < mortar / 2)
    return joints if dice.integer(0, 1) else joints.T


def _zigzag(dice: _Dice) -> np.ndarray:
    x, y = dice.lattice()
    teeth = dice.uniform(0.8, 1.6) * np.abs(y % 1 - 0.5)
    return (x + teeth) % 1 < dice.uniform(0.35, 0.65)


def _cells(dice: _Dice) -> np.ndarray:
    """Voronoi cells, each in a shade of its own."""
    count = dice.integer(14, 30)
    centres = dice.uniform(shape=(2, count, 1))
    gaps = (_ACROSS[0] - centres + 0.5) % 1 - 0.5
    nearest = (gaps[0, :, :, None] ** 2 + gaps[1, :, None, :] ** 2).argmin(axis=0)
    return np.linspace(0, 1, count)[nearest]


def _rings(dice: _Dice) -> np.ndarray:
    repeats = dice.integer(1, 2)
    x = (repeats * _ACROSS + dice.uniform()) % 1 - 0.5
    y = (repeats * _DOWN + dice.uniform()) % 1 - 0.5
    return (np.hypot(x, y) * dice.uniform(3.5, 6.0) / repeats) % 1 < 0.5


_Family = Callable[[_Dice], np.ndarray]
_TRAINING_FAMILIES: dict[str, _Family] = {"checker": _checker, "stripes": _stripes, "clouds": _clouds, "dots": _dots}
_HELD_OUT_FAMILIES: dict[str, _Family] = {"bricks": _bricks, "zigzag": _zigzag, "cells": _cells, "rings": _rings}


def family(number: int) -> str:
    """The name of the family that a pattern from 1 to `LAST` belongs to."""
    names = list(_TRAINING_FAMILIES if number <= TRAINING else _HELD_OUT_FAMILIES)
    return names[(number - 1) % len(names)]


@lru_cache(maxsize=LAST + 1)
def pattern(number: int) -> np.ndarray:
    """(SIZE, SIZE) uint8, shared between callers and not to be written to."""
    if number == 0:
        return np.zeros((SIZE, SIZE), np.uint8)
    generate = (_TRAINING_FAMILIES | _HELD_OUT_FAMILIES)[family(number)]
    ink = np.clip(generate(_Dice(number)).astype(float), 0, 1)
    return np.rint(255 * ink).astype(np.uint8, order="C")


@lru_cache(maxsize=16)
def atlas(side: int = SIZE) -> np.ndarray:
    """Every pattern by its number, averaged down to `side` texels: (LAST + 1, side, side) uint8."""
    tiles = (Image.fromarray(pattern(number)) for number in range(LAST + 1))
    return np.array([tile.resize((side, side), Image.Resampling.BOX) for tile in tiles])


def accent(colors: ArrayLike) -> np.ndarray:
    """The colour of full ink on each of (..., 3) colours: darker on a light one, and lighter on a dark one."""
    colors = np.asarray(colors, float)
    light = (colors @ LUMA)[..., None] >= 96
    return np.where(light, 0.45 * colors, colors + 0.45 * (255 - colors))


def texture_factor(**declaration: Any) -> Discrete:
    """The factor `<part>.texture`, whose value is the number of a pattern."""
    return Discrete(TRAINING + 1, init_value=0, limits=(0, LAST), kind="appearance", categorical=True, **declaration)
