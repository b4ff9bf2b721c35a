"""TwoRoom's scene, in our style and in that of galilai-group/stable-worldmodel."""

import numpy as np

from stable_worldmodel.envs.two_room import geometry
from stable_worldmodel.envs.two_room.geometry import CENTRE, MAX_DOORS, SIZE
from stable_worldmodel.rendering.flat import BOX, DISC, Outlines, Scene, rectangles
from stable_worldmodel.rendering.flat_painting import GLOW
from stable_worldmodel.variation import Factors

# Each border line is an outline of its own: one frame-shaped outline would span the whole image.
_BORDER_LINES = [(10, 0, 14, SIZE), (0, 10, SIZE, 14), (210, 0, 214, SIZE), (0, 210, SIZE, 214)]
_OUTLINES = Outlines(*map(rectangles, _BORDER_LINES))


def empty_scene(factors: Factors) -> Scene:
    return Scene(factors["background.color"], view=(0, 0, SIZE, SIZE), outlines=_OUTLINES)


def add_walls(scene: Scene, factors: Factors) -> None:
    for k, piece in enumerate(geometry.wall_pieces(geometry.layouts(factors))):
        part = "door" if k < MAX_DOORS else "wall"
        scene.add(BOX, factors[f"{part}.color"], piece[:, :2], size=piece[:, 2], height=piece[:, 3], part=part)
    _add_border(scene, factors["wall.border_color"])


def add_galilai_walls(scene: Scene, factors: Factors) -> None:
    """Whole pixels, from the centre less the half width to the centre plus it, both included."""
    upright = factors["wall.axis"] == 1
    half_thickness = factors["wall.thickness"] // 2 + 0.5

    def add(part: str, along: np.ndarray | float, half_length: np.ndarray | float) -> None:
        position = np.column_stack([np.where(upright, CENTRE, along), np.where(upright, along, CENTRE)]) + 0.5
        half_width = np.where(upright, half_thickness, half_length)
        half_height = np.where(upright, half_length, half_thickness)
        scene.add(BOX, factors[f"{part}.color"], position, size=half_width, height=half_height, part=part)

    add("wall", along=CENTRE - 0.5, half_length=CENTRE)
    for door in range(MAX_DOORS):
        half_length = np.where(door < factors["door.number"], factors["door.size"][:, door] + 0.5, 0)
        add("door", along=factors["door.position"][:, door], half_length=half_length)
    # There the border has the wall's colour. It takes its own once that is not the default, black.
    has_own_color = factors["wall.border_color"].any(axis=1, keepdims=True)
    _add_border(scene, np.where(has_own_color, factors["wall.border_color"], factors["wall.color"]))


def _add_border(scene: Scene, color: np.ndarray) -> None:
    for line in range(len(_BORDER_LINES)):
        scene.add(Outlines.FIRST + line, color, position=0, size=1, part="border")


def add_bodies(scene: Scene, state: np.ndarray, factors: Factors, as_blobs: bool = False) -> None:
    """Target and agent, as discs or as Gaussian blobs. Blobs take whole numbers for the centres of pixels."""
    outline = GLOW if as_blobs else DISC
    offset = 0.5 if as_blobs else 0
    target_radius = np.where(factors["rendering.render_target"], factors["target.radius"][:, 0], 0)
    scene.add(outline, factors["target.color"], factors["target.position"] + offset, target_radius, part="target")
    scene.backdrop()
    scene.add(outline, factors["agent.color"], state + offset, factors["agent.radius"][:, 0], part="agent")
