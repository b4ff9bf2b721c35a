"""The colours and textures of a MuJoCo model's parts, and what lies behind them.

At its default, a colour leaves the part as the model paints it. Any other value paints the whole part.
"""

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.mujoco.factors.values import Values
from stable_worldmodel.rendering import textures
from stable_worldmodel.rendering.backgrounds import Backgrounds
from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.scenes import Background, Surfaces
from stable_worldmodel.rendering.mujoco.stage import FIRST_FLOOR_PATTERN, FLOOR_PATTERNS, Stage
from stable_worldmodel.rendering.raster.styles import LAST_FLOOR_TEXTURE
from stable_worldmodel.variation import Constraint, contrast

_TRAINING_FLOOR_TEXTURES = 5
_BEHIND = ("floor", "background")
"""The parts that the others are seen against."""
_DISTINCT_PARTS = 8
"""Later parts differ in colour from this many. The colour cube has no room for all to differ from each other."""
_LEAST_SKY = 0.1
"""With a smaller share of sky in view, a background picture takes the floor's place as well."""


class Appearance:
    """Args:
        backgrounds: None for a renderer that draws no pictures, and no textures but the floor's first seven.
        sky_share: how much of the first camera's view is sky.

    Attributes:
        factors: by key.
        constraints: that colours differ visibly.
    """

    def __init__(self, stage: Stage, backgrounds: Backgrounds | None, sky_share: float) -> None:
        self._stage = stage
        self._backgrounds = backgrounds
        self._own_colors = np.array([part.color for part in stage.parts], np.uint8).reshape(-1, 3)
        self._own_sky = materials.sky_color(stage.model)
        replaced = _BEHIND if sky_share < _LEAST_SKY else ("background",)
        self._gives_way = np.array([part.name in replaced for part in stage.parts], bool)

        self.factors: dict[str, spaces.Factor] = {}
        for part in stage.parts:
            self.factors[f"{part.name}.color"] = spaces.RGBBox(init_value=part.color)
            if part.is_floor:
                last = LAST_FLOOR_TEXTURE if backgrounds else FIRST_FLOOR_PATTERN + len(FLOOR_PATTERNS) - 1
                texture = spaces.Discrete(
                    _TRAINING_FLOOR_TEXTURES, init_value=0, limits=(0, last), kind="appearance", categorical=True
                )
                self.factors["floor.texture"] = texture
            elif backgrounds:
                self.factors[f"{part.name}.texture"] = textures.texture_factor()
        if sky_share > 0:
            self.factors.setdefault("background.color", spaces.RGBBox(init_value=self._own_sky))
        if backgrounds and (sky_share > 0 or self._gives_way.any()):
            self.factors["background.image"] = backgrounds.factor()

        self.colors = [key for key in self.factors if key.endswith(".color")]
        fronts = [f"{part.name}.color" for part in stage.parts if part.name not in _BEHIND]
        self.constraints: list[Constraint] = []
        for rank, front in enumerate(fronts):
            not_compared = fronts[min(rank, _DISTINCT_PARTS) :]
            self.constraints += contrast(front, *(key for key in self.colors if key not in not_compared))

    def surfaces_of(self, values: Values, hidden: np.ndarray, background: Background) -> Surfaces:
        """`hidden` marks the parts that every frame leaves out."""
        colors = self._own_colors[None].repeat(values.count, axis=0)
        numbers = np.zeros(colors.shape[:2], np.int64)
        for number, part in enumerate(self._stage.parts):
            if values.has(f"{part.name}.color"):
                colors[:, number] = values[f"{part.name}.color"]
            if values.has(f"{part.name}.texture"):
                numbers[:, number] = values[f"{part.name}.texture"]
        return Surfaces(
            colors=colors,
            painted=(colors != self._own_colors).any(axis=-1),
            textures=numbers,
            hidden=hidden | (self._gives_way & (background.picture >= 0)[:, None]),
        )

    def background_of(self, values: Values, shape: tuple[int, int], with_pictures: bool) -> Background:
        color = self._own_sky[None].repeat(values.count, axis=0)
        if values.has("background.color"):
            color = values["background.color"]
        pictures = np.empty((0, *shape, 3), np.uint8)
        picture = np.full(values.count, -1)
        if self._backgrounds and with_pictures and values.varies("background.image"):
            pictures, picture = self._backgrounds.pictures(values["background.image"], values.steps, shape)
        return Background(color, painted=(color != self._own_sky).any(axis=1), pictures=pictures, picture=picture)
