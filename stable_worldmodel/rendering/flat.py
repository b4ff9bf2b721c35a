"""The 2-D renderer: a batch of flat scenes, drawn at the requested size with exact-area anti-aliasing."""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from stable_worldmodel._internal.compiled import kernel


def polygon(corners: ArrayLike) -> np.ndarray:
    """The edges (x0, y0, x1, y1) of a closed outline."""
    points = np.asarray(corners, float)
    return np.hstack([points, np.roll(points, -1, axis=0)])


def rectangles(*boxes: Sequence[float]) -> np.ndarray:
    """The edges of a union of (left, top, right, bottom) boxes, which is drawn without seams."""
    return np.vstack([polygon([(a, b), (c, b), (c, d), (a, d)]) for a, b, c, d in boxes])


def circle(radius: float = 1.0, sides: int = 32) -> np.ndarray:
    """The edges of a regular polygon with the circle's area."""
    turn = 2 * np.pi / sides
    angles = np.arange(sides) * turn
    return polygon(radius * math.sqrt(turn / math.sin(turn)) * np.c_[np.cos(angles), np.sin(angles)])


DISC, BOX = 0, 1
"""Outlines that every `Outlines` starts with: radius 1, and corners at (±1, ±1)."""


class Outlines:
    """The outlines that an env draws, by number. Its own are numbered from `Outlines.FIRST`."""

    FIRST = 2

    def __init__(self, *own: np.ndarray) -> None:
        outlines = [circle(), rectangles((-1, -1, 1, 1)), *own]
        self.edges = np.vstack(outlines)
        self.starts = np.cumsum([0, *map(len, outlines)])


_BASIC = Outlines()


class Scene:
    """Shapes over a background, painted in the order added. Arguments are shared or given per frame.

    Args:
        background: (frames, 3) colours.
        view: the (left, top, right, bottom) that the image spans. For y upwards, make top the larger.
    """

    def __init__(self, background: np.ndarray, view: Sequence[float], outlines: Outlines = _BASIC) -> None:
        self._background, self._view, self._outlines = background, view, outlines
        self._items: list[np.ndarray] = []
        self._still = 0

    def add(
        self,
        outline: ArrayLike,
        color: ArrayLike,
        position: ArrayLike,
        size: ArrayLike,
        angle: ArrayLike = 0.0,
        height: ArrayLike | None = None,
    ) -> None:
        """Add an outline scaled by `size` (along its y by `height`, if given). Size 0 hides it."""
        item = np.empty((len(self._background), 9))
        item[:, 0], item[:, 1:4], item[:, 4:6], item[:, 6], item[:, 7] = outline, color, position, angle, size
        item[:, 8] = size if height is None else height
        self._items.append(item)

    def backdrop(self) -> None:
        """What was added so far rarely changes from one frame to the next, so it is painted only then."""
        self._still = len(self._items)

    def draw(self, shape: tuple[int, int]) -> np.ndarray:
        """(frames, height, width, 3) uint8."""
        frames = np.empty((len(self._background), *shape, 3), np.uint8)
        background = np.array(self._background, np.uint8, order="C")
        view, outlines = np.array(self._view, float), self._outlines
        _draw(frames, background, np.array(self._items), self._still, view, outlines.edges, outlines.starts)
        return frames


@njit(inline="always")
def _trace(cover: np.ndarray, x0: float, y0: float, x1: float, y1: float) -> None:
    """Add an edge to `cover`, whose running sum along a row is then each pixel's covered area."""
    if y0 == y1:
        return
    sign = 1.0
    if y0 > y1:
        sign, x0, y0, x1, y1 = -1.0, x1, y1, x0, y0
    slope, width = (x1 - x0) / (y1 - y0), cover.shape[1] - 2.0
    for row in range(int(max(y0, 0.0)), min(math.ceil(y1), cover.shape[0])):
        top, bottom = max(y0, row), min(y1, row + 1.0)
        enter = min(max(x0 + (top - y0) * slope, 0.0), width)
        leave = min(max(x0 + (bottom - y0) * slope, 0.0), width)
        left, right = min(enter, leave), max(enter, leave)
        first, last = int(left), int(right)
        for column in range(first, last + 1):
            a, b = max(left, column), min(right, column + 1.0)
            rise = sign * (bottom - top) * (1.0 if first == last else (b - a) / (right - left))
            beyond = rise * ((a + b) / 2 - column)
            cover[row, column] += rise - beyond
            cover[row, column + 1] += beyond


@njit(nogil=True, error_model="numpy")
def _paint(image: np.ndarray, cover: np.ndarray, item: np.ndarray, view: np.ndarray, edges: np.ndarray) -> None:
    if item[7] == 0 or not math.isfinite(item[4:].sum()):
        return
    height, width, _ = image.shape
    zoom_x, zoom_y = width / (view[2] - view[0]), height / (view[3] - view[1])
    cos, sin = math.cos(item[6]), math.sin(item[6])
    xx, xy, x = cos * item[7] * zoom_x, -sin * item[8] * zoom_x, (item[4] - view[0]) * zoom_x
    yx, yy, y = sin * item[7] * zoom_y, cos * item[8] * zoom_y, (item[5] - view[1]) * zoom_y
    left, top, right, bottom = float(width), float(height), 0.0, 0.0
    for e in range(len(edges)):
        x0, y0 = x + xx * edges[e, 0] + xy * edges[e, 1], y + yx * edges[e, 0] + yy * edges[e, 1]
        x1, y1 = x + xx * edges[e, 2] + xy * edges[e, 3], y + yx * edges[e, 2] + yy * edges[e, 3]
        _trace(cover, x0, y0, x1, y1)
        left, top, right, bottom = min(left, x0), min(top, y0), max(right, x0), max(bottom, y0)

    # One column to spare on each side absorbs rounding, so `cover` is left all zero for the next shape.
    first, stop = int(max(left - 1, 0.0)), int(min(right + 3, width + 2.0))
    red, green, blue = np.int32(item[1]), np.int32(item[2]), np.int32(item[3])
    for row in range(int(max(top, 0.0)), math.ceil(min(bottom, height))):
        changes, pixels = cover[row, first:stop], image[row, first:]
        area, alpha = 0.0, np.int32(0)
        for i in range(len(changes)):
            if changes[i] != 0:
                area += changes[i]
                changes[i] = 0
                alpha = np.int32(min(abs(area), 1.0) * 256 + 0.5)
            if alpha and i < len(pixels):
                pixels[i, 0] = (pixels[i, 0] * (256 - alpha) + red * alpha + 128) >> 8
                pixels[i, 1] = (pixels[i, 1] * (256 - alpha) + green * alpha + 128) >> 8
                pixels[i, 2] = (pixels[i, 2] * (256 - alpha) + blue * alpha + 128) >> 8


@njit(inline="always")
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    # Numba's slice assignment checks for overlap and does not vectorize; this loop does.
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def _draw(
    frames: np.ndarray,
    background: np.ndarray,
    items: np.ndarray,
    still: int,
    view: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
) -> None:
    count, height, width, _ = frames.shape
    cover = np.zeros((height, width + 2))
    backdrop = np.empty((height, width, 3), np.uint8)
    for n in range(count):
        changed = n == 0
        for j in range(3):
            changed |= background[n, j] != background[n - 1, j]
        for k in range(still):
            for j in range(9):
                changed |= items[k, n, j] != items[k, n - 1, j]
        if changed:
            for column in range(width):
                _copy(backdrop[0, column], background[n])
            for row in range(1, height):
                _copy(backdrop[row].ravel(), backdrop[0].ravel())
        for k in range(0 if changed else still, len(items) + 1):
            if k == still:
                _copy(frames[n].ravel(), backdrop.ravel())
            if k < len(items):
                outline = int(items[k, n, 0])
                image = backdrop if k < still else frames[n]
                _paint(image, cover, items[k, n], view, edges[starts[outline] : starts[outline + 1]])
