"""The 2-D renderer: a batch of flat scenes, drawn at the requested size."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel.rendering import textures
from stable_worldmodel.rendering.flat_painting import (
    ANGLE,
    BLUE,
    ITEM_SIZE,
    OUTLINE,
    RED,
    SCALE_X,
    SCALE_Y,
    Surfaces,
    X,
    Y,
    paint_frames,
)

TILES_ACROSS = 4
"""How many times a pattern repeats across the view."""

_USUAL_ITEMS = 16
_COLOR = slice(RED, BLUE + 1)
_POSITION = slice(X, Y + 1)


def polygon(corners: ArrayLike) -> np.ndarray:
    """The edges (x0, y0, x1, y1) of a closed outline."""
    points = np.asarray(corners, float)
    return np.hstack([points, np.roll(points, -1, axis=0)])


def rectangles(*boxes: Sequence[float]) -> np.ndarray:
    """The edges of a union of (left, top, right, bottom) boxes, which is drawn without seams."""
    return np.vstack(
        [polygon([(left, top), (right, top), (right, bottom), (left, bottom)]) for left, top, right, bottom in boxes]
    )


def circle(radius: float = 1.0, sides: int = 32) -> np.ndarray:
    """The edges of a regular polygon with the circle's area."""
    turn = 2 * np.pi / sides
    return polygon(radius * math.sqrt(turn / math.sin(turn)) * _round_the_origin(sides))


def _round_the_origin(count: int) -> np.ndarray:
    angles = np.arange(count) * (2 * np.pi / count)
    return np.column_stack([np.cos(angles), np.sin(angles)])


DISC, BOX, CROSS, DIAMOND, TRIANGLE, STAR, RING = range(7)
"""Outlines that every scene has. The disc has radius 1, the box corners at (±1, ±1), and the rest are about as big."""

_SHARED_OUTLINES = (
    circle(),
    rectangles((-1, -1, 1, 1)),
    rectangles((-1.2, -0.4, 1.2, 0.4), (-0.4, -1.2, 0.4, -0.4), (-0.4, 0.4, 0.4, 1.2)),
    polygon(_round_the_origin(4) * (1, 1.5)),
    polygon(1.5 * _round_the_origin(3)),
    polygon(_round_the_origin(10) * np.tile([1.6, 0.7], 5)[:, None]),
    np.vstack([circle(1.2), circle(0.65) * (1, -1, 1, -1)]),  # mirrored, the inner edge runs backwards and cuts a hole
)


class Outlines:
    """The outlines that an env draws, by number. Its own are numbered from `Outlines.FIRST`."""

    FIRST = len(_SHARED_OUTLINES)

    def __init__(self, *own: np.ndarray) -> None:
        outlines = [*_SHARED_OUTLINES, *own]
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
        self.view = np.array(view, float)
        self._background = background
        self._outlines = outlines
        self._rows = np.empty((_USUAL_ITEMS, len(background), ITEM_SIZE))
        self._parts: list[str] = []
        self._backdrop_items = 0
        self._patterns: dict[str, np.ndarray] = {}
        self._pictures: tuple[np.ndarray, np.ndarray] | None = None
        self._light: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self._background)

    @property
    def _items(self) -> np.ndarray:
        """(items, frames, ITEM_SIZE), back to front."""
        return self._rows[: len(self._parts)]

    def add(
        self,
        outline: ArrayLike,
        color: ArrayLike,
        position: ArrayLike,
        size: ArrayLike,
        angle: ArrayLike = 0.0,
        height: ArrayLike | None = None,
        part: str = "",
    ) -> None:
        """Add an outline scaled by `size` (along its y by `height`, if given). Size 0 hides it.

        Args:
            part: the name under which it takes a pattern and shows in masks.
        """
        if len(self._parts) == len(self._rows):
            self._rows = np.concatenate([self._rows, np.empty_like(self._rows)])
        item = self._rows[len(self._parts)]
        item[:, OUTLINE] = outline
        item[:, _COLOR] = color
        item[:, _POSITION] = position
        item[:, ANGLE] = angle
        item[:, SCALE_X] = size
        item[:, SCALE_Y] = size if height is None else height
        self._parts.append(part)

    def backdrop(self) -> None:
        """What was added so far rarely changes from one frame to the next, so it is painted only then."""
        self._backdrop_items = len(self._parts)

    def set_pattern(self, part: str, numbers: np.ndarray) -> None:
        """Cover a part with each frame's pattern from `textures`."""
        self._patterns[part] = numbers

    def set_floor_pattern(self, numbers: np.ndarray) -> None:
        """Cover the background with each frame's pattern. It lies in the scene, so it moves with the camera."""
        left, top, right, bottom = self.view
        reach = 2 * max(abs(right - left), abs(bottom - top))
        centre = ((left + right) / 2, (top + bottom) / 2)
        self.add(BOX, self._background, centre, np.where(numbers > 0, reach, 0), part="background")
        self._items[:] = np.roll(self._items, 1, axis=0)
        self._parts.insert(0, self._parts.pop())
        self._backdrop_items += 1
        self.set_pattern("background", numbers)

    def set_pictures(self, pictures: np.ndarray, index: np.ndarray) -> None:
        """Show `pictures[index]` behind each frame whose index is not -1. They have the size that will be drawn."""
        self._pictures = (pictures, index)

    def set_light(self, color: np.ndarray) -> None:
        """Light each frame in an RGB colour; white changes nothing."""
        self._light = color / 255

    def move_camera(self, right_and_up: np.ndarray, roll: np.ndarray) -> None:
        """Move each frame's camera by shares of the view, and turn it clockwise by degrees. Call it last."""
        left, top, right, bottom = self.view
        centre = np.array([left + right, top + bottom]) / 2
        offset = right_and_up * np.array([right - left, top - bottom])
        y_is_up = (right - left) * (top - bottom) > 0
        angle = np.radians(roll if y_is_up else -roll, dtype=float)
        cos = np.cos(angle)
        sin = np.sin(angle)
        items = self._items
        x = items[..., X] - centre[0] - offset[:, 0]
        y = items[..., Y] - centre[1] - offset[:, 1]
        # Added as a change, so that a frame whose camera stays put keeps its exact positions.
        items[..., X] += (cos - 1) * x - sin * y - offset[:, 0]
        items[..., Y] += sin * x + (cos - 1) * y - offset[:, 1]
        items[..., ANGLE] += angle

    def draw(self, shape: tuple[int, int], smooth: bool = True) -> np.ndarray:
        """(frames, height, width, 3) uint8. Unless `smooth`, edges are not anti-aliased."""
        items = self._items
        background = self._background
        surfaces = self._surfaces(items, shape) if self._patterns or self._pictures else None
        if self._light is not None:
            background = np.rint(background * self._light)
            items = items.copy()
            items[..., _COLOR] = np.rint(items[..., _COLOR] * self._light)
        return self._paint(shape, background, items, smooth, surfaces)

    def masks(self, shape: tuple[int, int], parts: Sequence[str | None]) -> np.ndarray:
        """(frames, height, width) uint8: i where `parts[i - 1]` covers most of the pixel, and else 0."""
        items = self._items.copy()
        for item, part in zip(items, self._parts, strict=True):
            item[:, _COLOR] = parts.index(part) + 1 if part in parts else 0
        painted = self._paint(shape, np.zeros((len(self), 3)), items, smooth=False, surfaces=None)
        return painted[..., 0].copy()

    def _surfaces(self, items: np.ndarray, shape: tuple[int, int]) -> Surfaces:
        light = np.ones((len(self), 3)) if self._light is None else self._light
        pictures, index = self._pictures or (np.empty((0, *shape, 3), np.uint8), np.full(len(self), -1))
        inks = np.zeros((len(items), len(self), 4))
        for ink, item, part in zip(inks, items, self._parts, strict=True):
            if part in self._patterns:
                ink[:, 0] = self._patterns[part]
                ink[:, 1:] = textures.accent(item[:, _COLOR]) * light
        # A tile of about a texel a pixel neither flickers nor blurs.
        tile_pixels = max(min(shape) / TILES_ACROSS, 4)
        side = min(2 ** round(math.log2(tile_pixels)), textures.SIZE)
        atlas = textures.atlas(side) if self._patterns else np.zeros((1, side, side), np.uint8)
        texels_per_unit = side * TILES_ACROSS / abs(self.view[2] - self.view[0])
        return Surfaces(pictures, index, np.ascontiguousarray(light), atlas, float(texels_per_unit), inks)

    def _paint(
        self, shape: tuple[int, int], background: np.ndarray, items: np.ndarray, smooth: bool, surfaces: Surfaces | None
    ) -> np.ndarray:
        frames = np.empty((len(self), *shape, 3), np.uint8)
        background = np.array(background, np.uint8, order="C")
        edges = self._outlines.edges
        starts = self._outlines.starts
        paint_frames(frames, background, items, self._backdrop_items, self.view, edges, starts, smooth, surfaces)
        return frames
