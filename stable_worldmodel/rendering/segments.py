"""What a mask says about each rigid thing that it shows: where it is, how large, and how it is turned."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from stable_worldmodel._internal.compiled import kernel

CENTRE = slice(0, 3)
SIZE = 3
RADIUS = 4
HARMONICS = slice(5, 13)
FEATURES = 13
"""The entries of a segment's geometry. All are lengths, in halves of the view.

The size is half the root of the area, and 0 for a hidden segment. The radius is the root-mean-square distance of the
area from its centre. Harmonic n, from 1 to 4, is a vector that turns n times as fast as the shape does."""


@dataclass(frozen=True)
class Segments:
    """The rigid things in some frames.

    Attributes:
        geometry: (frames, segments, FEATURES) float32.
        cover: (frames, segments, rows, columns) uint8, how much of each cell of a grid a segment covers, up to 255.
        is_agent: (segments,), which of them the actions drive.
    """

    geometry: np.ndarray
    cover: np.ndarray
    is_agent: np.ndarray


def measure(masks: np.ndarray, is_agent: np.ndarray, cell: int, depths: np.ndarray | None = None) -> Segments:
    """The segments of (frames, height, width) masks, in which 0 is none and i + 1 is segment i.

    A centre is (right, down) from the middle of the frame, and then the mean of `depths`, or 0.

    Args:
        cell: the side of the grid's cells, in pixels.
    """
    count, height, width = masks.shape
    geometry = np.zeros((count, len(is_agent), FEATURES), np.float32)
    cover = np.zeros((count, len(is_agent), math.ceil(height / cell), math.ceil(width / cell)), np.uint8)
    depths = np.empty((0, 0, 0), np.float32) if depths is None else depths
    _measure(np.ascontiguousarray(masks), np.ascontiguousarray(depths), cell, geometry, cover)
    return Segments(geometry, cover, is_agent)


@kernel
def _measure(masks: np.ndarray, depths: np.ndarray, cell: int, geometry: np.ndarray, cover: np.ndarray) -> None:
    count, height, width = masks.shape
    runs = np.empty((height * width, 4), np.int32)
    for frame in range(count):
        found = runs[: _find_runs(masks[frame], runs)]
        _fill_cover(found, cell, cover[frame])
        _fill_geometry(found, height, width, geometry[frame])
        if len(depths):
            _fill_depth(found, depths[frame], geometry[frame, :, 2])


@njit
def _find_runs(mask: np.ndarray, runs: np.ndarray) -> int:
    """Lists each stretch of one segment along a line as (segment, line, start, end). Returns how many there are."""
    height, width = mask.shape
    found = 0
    for y in range(height):
        line = mask[y]
        x = 0
        while x < width:
            start = x
            label = line[np.uint64(x)]
            while x < width and line[np.uint64(x)] == label:
                x += 1
            if label:
                runs[found] = (label - 1, y, start, x)
                found += 1
    return found


@njit
def _fill_cover(runs: np.ndarray, cell: int, cover: np.ndarray) -> None:
    pixels = np.zeros(cover.shape, np.int32)
    for run in range(len(runs)):
        segment, y, start, end = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        for column in range(start // cell, (end - 1) // cell + 1):
            pixels[segment, y // cell, column] += min(end, (column + 1) * cell) - max(start, column * cell)
    levels = cover.reshape(-1)
    per_pixel = np.float32(255 / cell**2)
    for place, covered in enumerate(pixels.reshape(-1)):
        levels[place] = np.int32(np.float32(covered) * per_pixel + np.float32(0.5))


@njit
def _fill_depth(runs: np.ndarray, depths: np.ndarray, means: np.ndarray) -> None:
    area = np.zeros(len(means))
    for run in range(len(runs)):
        segment, y, start, end = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        area[segment] += end - start
        for x in range(start, end):
            means[segment] += depths[y, x]
    means /= np.maximum(area, 1)


@njit
def _fill_geometry(runs: np.ndarray, height: int, width: int, geometry: np.ndarray) -> None:
    """A point is a complex number here, so that a harmonic is the mean of a power of the offsets from the centre."""
    area = np.zeros(len(geometry))
    centre = np.zeros(len(geometry), np.complex128)
    for run in range(len(runs)):
        segment, y, start, end = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        area[segment] += end - start
        centre[segment] += (end - start) * complex((start + end) / 2, y + 0.5)
    centre /= np.maximum(area, 1)

    spread = np.zeros(len(geometry))
    powers = np.zeros((len(geometry), 4), np.complex128)
    for run in range(len(runs)):
        segment, y, start, end = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        middle = complex((start + end) / 2, y + 0.5) - centre[segment]
        distance_squared = middle.real**2 + middle.imag**2
        squared = middle * middle
        # The sums, over a run's pixels, of the second and the fourth power of their distance from its middle.
        length = float(end - start)
        second = length * (length**2 - 1) * (1 / 12)
        fourth = second * (3 * length**2 - 7) * (1 / 20)
        spread[segment] += length * distance_squared + second
        # The first power itself sums to 0, so the first harmonic weights it by the squared distance.
        powers[segment, 0] += middle * (length * distance_squared + second) + 2 * middle.real * second
        powers[segment, 1] += length * squared + second
        powers[segment, 2] += middle * (length * squared + 3 * second)
        powers[segment, 3] += squared * (length * squared + 6 * second) + fourth

    unit = max(height, width) / 2
    for segment in np.flatnonzero(area):
        features = geometry[segment]
        radius = max(math.sqrt(spread[segment] / area[segment]), 0.5)
        features[0] = (centre[segment].real - width / 2) / unit
        features[1] = (centre[segment].imag - height / 2) / unit
        features[SIZE] = math.sqrt(area[segment]) / (2 * unit)
        features[RADIUS] = radius / unit
        for order, degree in enumerate((3, 2, 3, 4)):
            harmonic = powers[segment, order] / (area[segment] * radius ** (degree - 1) * unit)
            features[RADIUS + 1 + 2 * order] = harmonic.real
            features[RADIUS + 2 + 2 * order] = harmonic.imag
