"""The compiled loops of the 2-D renderer. Shapes are filled with exact-area anti-aliasing."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from stable_worldmodel._internal.compiled import kernel

OUTLINE, RED, GREEN, BLUE, X, Y, ANGLE, SCALE_X, SCALE_Y = range(9)
"""The entries of an item, which is one shape in one frame."""
ITEM_SIZE = 9

GLOW = -1
"""Stands for an outline, and paints a Gaussian blob whose standard deviation is its size."""

_OPAQUE = 256
_GLOW_REACH = 3.6  # standard deviations, beyond which a blob changes no level


class Surfaces(NamedTuple):
    """What a scene shows besides plain colours.

    Attributes:
        pictures: (pictures, height, width, 3), which stand in for the background colour.
        picture_index: each frame's picture, or -1.
        light: (frames, 3), what a picture's channels are multiplied by.
        atlas: (patterns, side, side) amounts of ink.
        texels_per_unit: a pattern's texels per unit of the scene's length.
        inks: (items, frames, 4), each item's pattern and the red, green and blue of its ink.
    """

    pictures: np.ndarray
    picture_index: np.ndarray
    light: np.ndarray
    atlas: np.ndarray
    texels_per_unit: float
    inks: np.ndarray


@kernel
def paint_frames(
    frames: np.ndarray,
    background: np.ndarray,
    items: np.ndarray,
    backdrop_items: int,
    view: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
    smooth: bool,
    surfaces: Surfaces | None,
) -> None:
    """Fill `frames`. With `surfaces` None, what reads them is not even compiled.

    Args:
        items: (items, frames, ITEM_SIZE), back to front.
        backdrop_items: how many of the first items are painted again only when they change.
        edges: those of all outlines; outline i has the rows from `starts[i]` to `starts[i + 1]`.
        smooth: False paints a pixel fully if half of it is covered, and otherwise not at all.
    """
    count, height, width, _ = frames.shape
    cover = np.zeros((height, width + 2))
    backdrop = np.empty((height, width, 3), np.uint8)
    for n in range(count):
        changed = n == 0 or _backdrop_changed(background, items, backdrop_items, n)
        if surfaces is not None:
            changed = changed or _surfaces_changed(surfaces, backdrop_items, n)
        if changed:
            _fill(backdrop, background[n])
            if surfaces is not None:
                _show_picture(backdrop, surfaces, n)
        for k in range(0 if changed else backdrop_items, len(items) + 1):
            if k == backdrop_items:
                _copy(frames[n].ravel(), backdrop.ravel())
            if k == len(items) or not _shows(items[k, n]):
                continue
            item = items[k, n]
            image = backdrop if k < backdrop_items else frames[n]
            outline = int(item[OUTLINE])
            if outline == GLOW:
                region = _trace_glow(cover, item, view)
            else:
                region = _trace_outline(cover, item, view, edges[starts[outline] : starts[outline + 1]])
            if surfaces is not None:  # noqa: SIM102 (numba drops the branch only if this test stands alone)
                if surfaces.inks[k, n, 0]:
                    _paint_pattern(image, cover, region, item, view, smooth, surfaces, surfaces.inks[k, n])
                    continue
            _paint_plain(image, cover, region, item, smooth)


@njit(inline="always")
def _backdrop_changed(background: np.ndarray, items: np.ndarray, backdrop_items: int, n: int) -> bool:
    changed = False
    for channel in range(3):
        changed |= background[n, channel] != background[n - 1, channel]
    for k in range(backdrop_items):
        for entry in range(ITEM_SIZE):
            changed |= items[k, n, entry] != items[k, n - 1, entry]
    return changed


@njit
def _surfaces_changed(surfaces: Surfaces, backdrop_items: int, n: int) -> bool:
    changed = surfaces.picture_index[n] != surfaces.picture_index[n - 1]
    for channel in range(3):
        changed |= surfaces.light[n, channel] != surfaces.light[n - 1, channel]
    for k in range(backdrop_items):
        for entry in range(4):
            changed |= surfaces.inks[k, n, entry] != surfaces.inks[k, n - 1, entry]
    return changed


@njit(inline="always")
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    # Numba's slice assignment checks for overlap and does not vectorize; this loop does.
    for i in range(len(target)):
        target[i] = source[i]


@njit(inline="always")
def _fill(image: np.ndarray, color: np.ndarray) -> None:
    height, width, _ = image.shape
    for column in range(width):
        _copy(image[0, column], color)
    for row in range(1, height):
        _copy(image[row].ravel(), image[0].ravel())


@njit
def _show_picture(image: np.ndarray, surfaces: Surfaces, n: int) -> None:
    if surfaces.picture_index[n] < 0:
        return
    source = surfaces.pictures[surfaces.picture_index[n]].ravel()
    target = image.ravel()
    red = np.uint16(surfaces.light[n, 0] * _OPAQUE + 0.5)
    green = np.uint16(surfaces.light[n, 1] * _OPAQUE + 0.5)
    blue = np.uint16(surfaces.light[n, 2] * _OPAQUE + 0.5)
    for i in range(len(target) // 3):
        target[3 * i] = (source[3 * i] * red + 128) >> 8
        target[3 * i + 1] = (source[3 * i + 1] * green + 128) >> 8
        target[3 * i + 2] = (source[3 * i + 2] * blue + 128) >> 8


@njit(inline="always")
def _shows(item: np.ndarray) -> bool:
    return item[SCALE_X] != 0 and math.isfinite(item[X] + item[Y] + item[ANGLE] + item[SCALE_X] + item[SCALE_Y])


@njit(inline="always")
def _zoom(view: np.ndarray, height: int, width: int) -> tuple[float, float]:
    """Pixels per unit of the scene, along x and y."""
    return width / (view[2] - view[0]), height / (view[3] - view[1])


@njit(nogil=True, error_model="numpy")
def _trace_outline(cover: np.ndarray, item: np.ndarray, view: np.ndarray, edges: np.ndarray) -> tuple[int, ...]:
    """Add an item's edges to `cover`; returns the (top, bottom, left, right) that they touch."""
    height = cover.shape[0]
    width = cover.shape[1] - 2
    zoom_x, zoom_y = _zoom(view, height, width)
    cos = math.cos(item[ANGLE])
    sin = math.sin(item[ANGLE])
    # The outline's (u, v) lies at the pixel (x + xu * u + xv * v, y + yu * u + yv * v).
    x = (item[X] - view[0]) * zoom_x
    y = (item[Y] - view[1]) * zoom_y
    xu = cos * item[SCALE_X] * zoom_x
    xv = -sin * item[SCALE_Y] * zoom_x
    yu = sin * item[SCALE_X] * zoom_y
    yv = cos * item[SCALE_Y] * zoom_y
    left = float(width)
    top = float(height)
    right = bottom = 0.0
    for e in range(len(edges)):
        x0 = x + xu * edges[e, 0] + xv * edges[e, 1]
        y0 = y + yu * edges[e, 0] + yv * edges[e, 1]
        x1 = x + xu * edges[e, 2] + xv * edges[e, 3]
        y1 = y + yu * edges[e, 2] + yv * edges[e, 3]
        _trace_edge(cover, x0, y0, x1, y1)
        left = min(left, x0)
        right = max(right, x0)
        top = min(top, y0)
        bottom = max(bottom, y0)
    # One column to spare on each side absorbs rounding, so that painting leaves `cover` all zero again.
    return int(max(top, 0.0)), math.ceil(min(bottom, height)), int(max(left - 1, 0.0)), int(min(right + 3, width + 2.0))


@njit(inline="always")
def _trace_edge(cover: np.ndarray, x0: float, y0: float, x1: float, y1: float) -> None:
    """Add an edge to `cover`, whose running sum along a row is then each pixel's covered area."""
    if y0 == y1:
        return
    sign = 1.0
    if y0 > y1:
        sign = -1.0
        x0, x1 = x1, x0
        y0, y1 = y1, y0
    slope = (x1 - x0) / (y1 - y0)
    height = float(cover.shape[0])
    width = cover.shape[1] - 2.0
    for row in range(int(min(max(y0, 0.0), height)), math.ceil(min(max(y1, 0.0), height))):
        top = max(y0, row)
        bottom = min(y1, row + 1.0)
        enter = min(max(x0 + (top - y0) * slope, 0.0), width)
        leave = min(max(x0 + (bottom - y0) * slope, 0.0), width)
        left = min(enter, leave)
        right = max(enter, leave)
        first = int(left)
        last = int(right)
        for column in range(first, last + 1):
            start = max(left, column)
            end = min(right, column + 1.0)
            share = 1.0 if first == last else (end - start) / (right - left)
            rise = sign * (bottom - top) * share
            beyond = rise * ((start + end) / 2 - column)
            cover[row, column] += rise - beyond
            cover[row, column + 1] += beyond


@njit(nogil=True, error_model="numpy")
def _trace_glow(cover: np.ndarray, item: np.ndarray, view: np.ndarray) -> tuple[int, ...]:
    """As `_trace_outline`, for a blob."""
    height = cover.shape[0]
    width = cover.shape[1] - 2
    zoom_x, zoom_y = _zoom(view, height, width)
    x = (item[X] - view[0]) * zoom_x - 0.5
    y = (item[Y] - view[1]) * zoom_y - 0.5
    std_x = abs(item[SCALE_X] * zoom_x)
    std_y = abs(item[SCALE_Y] * zoom_y)
    top = int(max(y - _GLOW_REACH * std_y, 0.0))
    bottom = int(min(y + _GLOW_REACH * std_y + 1, height))
    left = int(max(x - _GLOW_REACH * std_x, 0.0))
    right = max(int(min(x + _GLOW_REACH * std_x + 1, width)), left)
    for row in range(top, bottom):
        previous = 0.0
        for column in range(left, right):
            opacity = math.exp(-0.5 * (((column - x) / std_x) ** 2 + ((row - y) / std_y) ** 2))
            cover[row, column] = opacity - previous
            previous = opacity
    return top, bottom, left, right


@njit(inline="always")
def _alpha(area: float, smooth: bool) -> np.int32:
    alpha = np.int32(min(abs(area), 1.0) * _OPAQUE + 0.5)
    if smooth:
        return alpha
    return np.int32(_OPAQUE if alpha >= _OPAQUE // 2 else 0)


@njit(inline="always")
def _blend(pixels: np.ndarray, i: int, red: np.int32, green: np.int32, blue: np.int32, alpha: np.int32) -> None:
    pixels[i, 0] = (pixels[i, 0] * (_OPAQUE - alpha) + red * alpha + 128) >> 8
    pixels[i, 1] = (pixels[i, 1] * (_OPAQUE - alpha) + green * alpha + 128) >> 8
    pixels[i, 2] = (pixels[i, 2] * (_OPAQUE - alpha) + blue * alpha + 128) >> 8


@njit(nogil=True, error_model="numpy")
def _paint_plain(image: np.ndarray, cover: np.ndarray, region: tuple[int, ...], item: np.ndarray, smooth: bool) -> None:
    top, bottom, left, right = region
    red = np.int32(item[RED])
    green = np.int32(item[GREEN])
    blue = np.int32(item[BLUE])
    for row in range(top, bottom):
        changes = cover[row, left:right]
        pixels = image[row, left:]
        area = 0.0
        alpha = np.int32(0)
        for i in range(len(changes)):
            if changes[i] != 0:
                area += changes[i]
                changes[i] = 0
                alpha = _alpha(area, smooth)
            if alpha and i < len(pixels):
                _blend(pixels, i, red, green, blue, alpha)


@njit(nogil=True, error_model="numpy")
def _paint_pattern(
    image: np.ndarray,
    cover: np.ndarray,
    region: tuple[int, ...],
    item: np.ndarray,
    view: np.ndarray,
    smooth: bool,
    surfaces: Surfaces,
    ink: np.ndarray,
) -> None:
    """The pattern moves and turns with the item."""
    top, bottom, left, right = region
    tile = surfaces.atlas[int(ink[0])]
    zoom_x, zoom_y = _zoom(view, image.shape[0], image.shape[1])
    cos = math.cos(item[ANGLE]) * surfaces.texels_per_unit
    sin = math.sin(item[ANGLE]) * surfaces.texels_per_unit
    x = view[0] + (left + 0.5) / zoom_x - item[X]
    for row in range(top, bottom):
        y = view[1] + (row + 0.5) / zoom_y - item[Y]
        changes = cover[row, left:right]
        pixels = image[row, left:]
        area = 0.0
        alpha = np.int32(0)
        for i in range(len(changes)):
            if changes[i] != 0:
                area += changes[i]
                changes[i] = 0
                alpha = _alpha(area, smooth)
            if alpha and i < len(pixels):
                amount = _sample(tile, cos * x + sin * y + i * (cos / zoom_x), cos * y - sin * x - i * (sin / zoom_x))
                red = np.int32(item[RED] + amount * (ink[1] - item[RED]))
                green = np.int32(item[GREEN] + amount * (ink[2] - item[GREEN]))
                blue = np.int32(item[BLUE] + amount * (ink[3] - item[BLUE]))
                _blend(pixels, i, red, green, blue, alpha)


@njit(inline="always")
def _sample(tile: np.ndarray, u: float, v: float) -> float:
    """The ink at a point of a repeating tile, from 0 to 1. The tile's side is a power of two."""
    wrap = len(tile) - 1
    column = math.floor(u)
    row = math.floor(v)
    across = u - column
    down = v - row
    upper = tile[row & wrap, column & wrap] * (1 - across) + tile[row & wrap, (column + 1) & wrap] * across
    lower = tile[(row + 1) & wrap, column & wrap] * (1 - across) + tile[(row + 1) & wrap, (column + 1) & wrap] * across
    return (upper + down * (lower - upper)) * (1 / 255)
