"""The base class of Simulators whose picture is a flat scene. It adds scenery, depth and masks to any such scene."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.envs.views import View
from stable_worldmodel.rendering import scenery
from stable_worldmodel.rendering.backgrounds import Backgrounds
from stable_worldmodel.rendering.flat import BOX, CROSS, DIAMOND, RING, STAR, TRIANGLE, Scene
from stable_worldmodel.rendering.textures import texture_factor
from stable_worldmodel.variation import Constraint, Factors, contrast, take
from stable_worldmodel.wrapper.default import resize

Style = Literal["swm", "galilai"]
"""`galilai` draws as galilai-group/stable-worldmodel does, for models and datasets made with it."""
STYLES = get_args(Style)
GALILAI_SHAPE = (224, 224)

DISTRACTOR_OUTLINES = (BOX, CROSS, DIAMOND)
"""Without a disc, which in another colour would pass for an agent."""
HELD_OUT_DISTRACTOR_OUTLINES = (TRIANGLE, STAR, RING)

_LAYER_DEPTH = 0.01
_GALILAI_ROWS = 32
_ALL_DISTRACTOR_OUTLINES = np.array(DISTRACTOR_OUTLINES + HELD_OUT_DISTRACTOR_OUTLINES)


class FlatSimulator(Simulator):
    """A Simulator that calls `declare` in its `__init__`, and has a `scene` in place of `render`.

    Attributes:
        mask_names: the parts of its scene, from back to front.
        textured: those of them that get a factor `<part>.texture`.
    """

    renderer = "swm-2d"
    frame_compression = 4
    textured: tuple[str, ...] = ()

    @abstractmethod
    def scene(self, state: np.ndarray, factors: Factors) -> Scene:
        """The scene of each row, with its `add_distractors`. Light, camera, textures and background follow."""

    def declare(
        self,
        factors: Mapping[str, spaces.Factor],
        constraints: Iterable[Constraint] = (),
        always: Iterable[str] = (),
        backgrounds: Path | None = None,
    ) -> None:
        """Set `variation_space` to the env's own factors and those of the scenery.

        The scenery's are `extras`, which the word `all` leaves out: frames that show them hardly compress.

        Args:
            backgrounds: a folder of pictures for `background.image`; by default they are generated.
        """
        self._backgrounds = Backgrounds(backgrounds)
        shared = {
            "background.image": self._backgrounds.factor(),
            **{f"{part}.texture": texture_factor() for part in ("background", *self.textured)},
            "light.color": scenery.light_color(),
            "camera.position_delta": scenery.camera_position_delta(),
            "camera.roll": scenery.camera_roll(),
            "camera.shake": scenery.camera_shake(),
            **scenery.distractor_factors(len(DISTRACTOR_OUTLINES), len(HELD_OUT_DISTRACTOR_OUTLINES)),
        }
        added = {key: factor for key, factor in shared.items() if key not in factors}
        self.variation_space = spaces.Dict({**factors, **added}, constraints, always, extras=added)

    @staticmethod
    def distractor_contrast(*behind: str) -> list[Constraint]:
        """Keep the distractors' colour apart from others. It alone gives way, so the others' draws stay the same."""
        return [replace(rule, keys=("distractor.color",)) for rule in contrast("distractor.color", *behind)]

    def add_distractors(self, scene: Scene, factors: Factors) -> None:
        """Add them at this depth of the scene."""
        number = factors["distractor.number"]
        if not np.count_nonzero(number):
            return
        outline, size, start = self.distractor_looks(scene, factors)
        count = number.max()
        places = scenery.distractor_places(start, factors["distractor.speed"], scenery.steps_of(factors), count)
        top_left = scene.view[:2]
        positions = top_left + places * (scene.view[2:] - top_left)
        sizes = np.where(np.arange(count)[:, None] < number, size, 0)
        for k in range(count):
            scene.add(outline, factors["distractor.color"], positions[:, k], sizes[k], part="distractor")

    def distractor_looks(self, scene: Scene, factors: Factors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their outline, their size in the scene's units, and where they start in shares of the view."""
        width = abs(scene.view[2] - scene.view[0])
        outline = _ALL_DISTRACTOR_OUTLINES[factors["distractor.shape"]]
        return outline, width * factors["distractor.scale"], factors["distractor.position"]

    def render(self, state: np.ndarray, factors: Factors, shape: tuple[int, int]) -> np.ndarray:
        factors = self.with_defaults(factors, len(state))
        return self.draw(self.scene(state, factors), factors, shape)

    def render_view(self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View) -> np.ndarray:
        """In a depth picture the background lies at 1, and each part a little nearer than the one behind it."""
        if view.kind == "pixels":
            return self.render(state, factors, shape)
        masks = self._masks(state, factors, shape, self.mask_names)
        return masks if view.kind == "mask" else 1 - _LAYER_DEPTH * masks.astype(np.float32)

    def solid_masks(self, state: np.ndarray, factors: Factors, shape: tuple[int, int], view: View) -> np.ndarray:
        left_out = (*self.markers, "distractor")
        return self._masks(state, factors, shape, [None if name in left_out else name for name in self.mask_names])

    def _masks(
        self, state: np.ndarray, factors: Factors, shape: tuple[int, int], parts: Sequence[str | None]
    ) -> np.ndarray:
        factors = self.with_defaults(factors, len(state))
        scene = self.scene(state, factors)
        _place_camera(scene, factors)
        return scene.masks(shape, parts)

    def in_galilai_size(
        self,
        render: Callable[[np.ndarray, Factors], np.ndarray],
        state: np.ndarray,
        factors: Factors,
        shape: tuple[int, int],
    ) -> np.ndarray:
        """The frames of a `render` that draws at GALILAI_SHAPE, resized as that library's World resizes them."""
        factors = self.with_defaults(factors, len(state))
        frames = np.empty((len(state), *shape, 3), np.uint8)
        for first in range(0, len(state), _GALILAI_ROWS):  # few at a time, since they are drawn large
            rows = slice(first, first + _GALILAI_ROWS)
            drawn = render(state[rows], take(factors, rows))
            frames[rows] = drawn if tuple(shape) == GALILAI_SHAPE else [resize(frame, shape) for frame in drawn]
        return frames

    def with_defaults(self, factors: Factors, count: int) -> Factors:
        """Files from before a factor existed lack it, and show it at its default."""
        if factors.keys() >= self.variation_space.leaves.keys():
            return factors
        return self.variation_space.defaults(count) | factors

    def draw(self, scene: Scene, factors: Factors, shape: tuple[int, int], smooth: bool = True) -> np.ndarray:
        """Draw a scene with its scenery. A factor that is at its default in every row costs nothing."""
        for part in self.textured:
            if np.count_nonzero(factors[f"{part}.texture"]):
                scene.set_pattern(part, factors[f"{part}.texture"])
        picture = factors["background.image"]
        if np.count_nonzero(picture):
            scene.set_pictures(*self._backgrounds.pictures(picture, scenery.steps_of(factors), shape))
        if np.count_nonzero(factors["background.texture"]):
            scene.set_floor_pattern(np.where(picture > 0, 0, factors["background.texture"]))
        if np.count_nonzero(factors["light.color"] != 255):
            scene.set_light(factors["light.color"])
        _place_camera(scene, factors)
        return scene.draw(shape, smooth)


def _place_camera(scene: Scene, factors: Factors) -> None:
    offset = factors["camera.position_delta"]
    if np.count_nonzero(factors["camera.shake"]):
        offset = offset + scenery.shake_offsets(factors["camera.shake"], scenery.steps_of(factors))
    if np.count_nonzero(offset) or np.count_nonzero(factors["camera.roll"]):
        scene.move_camera(offset, factors["camera.roll"])
