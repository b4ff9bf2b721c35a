"""The paint and the pattern of each part, as records."""

from functools import cache

import numpy as np

from stable_worldmodel.rendering import textures
from stable_worldmodel.rendering.mujoco.scenes import Scenes
from stable_worldmodel.rendering.mujoco.stage import FIRST_FLOOR_PATTERN, FLOOR_INK, FLOOR_PATTERNS, Stage
from stable_worldmodel.rendering.raster import atlas
from stable_worldmodel.rendering.raster.records import NONE, STYLE, Atlas

LAST_FLOOR_TEXTURE = FIRST_FLOOR_PATTERN + len(FLOOR_PATTERNS) - 1 + textures.LAST - textures.TRAINING
"""After the floor's own patterns come the held-out ones of `rendering.textures`."""

_PATTERN_SIDE = 64
_LARGEST_TILE = 0.5
_SMALLEST_TILE = 0.2
"""A pattern is as wide as its part, within these shares of the view."""
_MAX_LABEL = 255

# The atlas holds the floor's patterns, and then the generated ones from number 1.
_FLOOR_COUNT = len(FLOOR_PATTERNS)
_OF_PART = np.array([NONE, *range(_FLOOR_COUNT, _FLOOR_COUNT + textures.LAST)])
_OF_FLOOR = np.array([NONE, NONE, *range(_FLOOR_COUNT), *_OF_PART[textures.TRAINING + 1 :]])


class Styles:
    """A frame's styles are that of things outside any part, one for each part, and that of distractors."""

    def __init__(self, stage: Stage) -> None:
        self._floor = next((number for number, part in enumerate(stage.parts) if part.is_floor), None)
        self._keeps_checker = any(part.is_floor and part.has_texture for part in stage.parts)
        self._floor_repeat = stage.floor_repeat / 2
        camera = stage.cameras[0]
        view = camera.view_height(camera.distance)
        self._template = np.zeros(len(stage.parts) + 2, STYLE)
        self._template["pattern"] = NONE
        self._template["painted"][-1] = True
        for number, (style, part) in enumerate(zip(self._template[1:], stage.parts, strict=False)):
            style["label"] = min(number + 1, _MAX_LABEL)
            style["upright"] = part.is_floor
            style["pattern_repeat"] = 1 / np.clip(
                2 * part.radius or np.inf, _SMALLEST_TILE * view, _LARGEST_TILE * view
            )

    def of(self, scenes: Scenes) -> np.ndarray:
        """(frames, styles) records."""
        surfaces = scenes.surfaces
        styles = np.repeat(self._template[None], len(scenes), axis=0)
        if scenes.distractors is not None:
            styles["paint"][:, -1] = scenes.distractors.color / 255
        parts = styles[:, 1:-1]
        parts["hidden"] = surfaces.hidden
        if not (surfaces.painted.any() or surfaces.textures.any()):
            return styles
        parts["paint"] = surfaces.colors / 255
        parts["painted"] = surfaces.painted
        parts["plain"] = surfaces.textures > 0
        parts["pattern"] = _OF_PART[surfaces.textures]
        parts["ink"] = textures.accent(surfaces.colors) / 255
        if self._floor is not None:
            self._style_floor(parts[:, self._floor], surfaces.textures[:, self._floor])
        return styles

    def _style_floor(self, styles: np.ndarray, values: np.ndarray) -> None:
        """A textured floor that is painted keeps a faint checker, so that movement over it still shows."""
        if self._keeps_checker:
            values = np.where(styles["painted"] & (values == 0), FIRST_FLOOR_PATTERN, values)
        styles["pattern"] = _OF_FLOOR[values]
        is_faint = styles["pattern"] < _FLOOR_COUNT
        styles["ink"] = np.where(is_faint[:, None], styles["paint"] * (FLOOR_INK / 255), styles["ink"])
        styles["pattern_repeat"] = np.where(is_faint, self._floor_repeat, styles["pattern_repeat"])


def patterns_for(styles: np.ndarray) -> Atlas:
    """The generated patterns take a moment to make, so they wait until one is needed."""
    return _patterns(with_generated=bool(styles["pattern"].max(initial=NONE) >= _FLOOR_COUNT))


@cache
def _patterns(with_generated: bool) -> Atlas:
    tiles = [255 * dark for dark in FLOOR_PATTERNS.values()]
    if with_generated:
        tiles += list(textures.atlas(_PATTERN_SIDE)[1:])
    return atlas.pack([np.repeat(tile.astype(np.uint8)[None, ..., None], 3, axis=-1) for tile in tiles])
