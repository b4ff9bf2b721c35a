"""PushT's scene, in our style and in that of galilai-group/stable-worldmodel."""

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.envs.flat import HELD_OUT_DISTRACTOR_OUTLINES
from stable_worldmodel.envs.pusht import shapes
from stable_worldmodel.envs.pusht.factors import GOAL_SCALE
from stable_worldmodel.envs.pusht.shapes import ARENA, CIRCLE, INSIDE
from stable_worldmodel.rendering.flat import BOX, DISC, Outlines, Scene, circle, rectangles
from stable_worldmodel.variation import Factors

_OUTLINES = Outlines(circle(shapes.CIRCLE_RADIUS), *(rectangles(*boxes) for boxes in shapes.BOXES[1:]))
OUTLINE_OF_SHAPE = np.array([*(Outlines.FIRST + np.arange(shapes.COUNT)), *HELD_OUT_DISTRACTOR_OUTLINES])

_WALL_COLOR = np.full(3, 211.0)
_WALL_RADIUS = 2
_WALL_LINES = (INSIDE[0] - _WALL_RADIUS, INSIDE[1] + _WALL_RADIUS)
_MIDDLE = sum(INSIDE) / 2
_WALL_HALF_LENGTH = _WALL_LINES[1] + _WALL_RADIUS - _MIDDLE
_WALLS = [
    wall
    for line in _WALL_LINES
    for wall in (
        (np.array([line, _MIDDLE]), _WALL_RADIUS, _WALL_HALF_LENGTH),
        (np.array([_MIDDLE, line]), _WALL_HALF_LENGTH, _WALL_RADIUS),
    )
]

_FILL_GAIN = 1.2
_EDGE_RADIUS = 2
_AGENT_RIM = 4
_HALF_PIXEL = 0.5


def empty_scene(factors: Factors) -> Scene:
    return Scene(factors["background.color"], view=(0, 0, ARENA, ARENA), outlines=_OUTLINES)


def add_walls(scene: Scene) -> None:
    for middle, half_width, half_height in _WALLS:
        scene.add(BOX, _WALL_COLOR, middle, half_width, height=half_height, part="wall")


def _marker_scale(factors: Factors) -> np.ndarray:
    scale = factors["block.scale"] * (factors["goal.scale"] / GOAL_SCALE)
    return np.where(factors["rendering.render_goal"], scale, 0)


def add_bodies(scene: Scene, state: np.ndarray, factors: Factors) -> None:
    """Marker, block and agent."""
    block = OUTLINE_OF_SHAPE[factors["block.shape"]]
    agent = OUTLINE_OF_SHAPE[factors["agent.shape"]]
    heading = np.where(factors["agent.shape"] == CIRCLE, 0, factors["agent.angle"])
    scene.add(
        block,
        factors["goal.color"],
        factors["goal.position"],
        _marker_scale(factors),
        factors["goal.angle"],
        part="goal",
    )
    scene.backdrop()
    scene.add(block, factors["block.color"], state[:, 2:4], factors["block.scale"], state[:, 4], part="block")
    scene.add(agent, factors["agent.color"], state[:, :2], factors["agent.scale"], heading, part="agent")


def add_galilai_bodies(scene: Scene, state: np.ndarray, factors: Factors) -> None:
    """Marker, walls, agent and block, for a picture of one pixel per unit without smoothing.

    That library draws with pygame: corners lie on whole pixels, and a body is a lighter fill within a thick edge.
    """
    marker = shapes.bodies(
        factors["block.shape"], _marker_scale(factors), factors["goal.position"], factors["goal.angle"]
    )
    _add_polygons(scene, marker, factors["goal.color"], part="goal")
    low, high = _WALL_LINES
    wall_corners = np.tile([(low, high), (low, low), (high, low), (high, high)], (len(scene), 1, 1))
    _add_edges(scene, wall_corners, _WALL_COLOR, shows=np.ones(len(scene), bool), part="wall")
    scene.backdrop()

    color = factors["agent.color"]
    is_round = factors["agent.shape"] == CIRCLE
    radius = np.where(is_round, np.rint(shapes.CIRCLE_RADIUS * factors["agent.scale"]), 0)
    scene.add(DISC, color, np.rint(state[:, :2]), radius, part="agent")
    scene.add(DISC, _lighter(color), np.rint(state[:, :2]), np.maximum(radius - _AGENT_RIM, 0), part="agent")
    if not is_round.all():
        scale = np.where(is_round, 0, factors["agent.scale"])
        agent = shapes.bodies(factors["agent.shape"], scale, state[:, :2], factors["agent.angle"])
        _add_polygons(scene, agent, _lighter(color), part="agent", edge_color=color)

    block = shapes.bodies(factors["block.shape"], factors["block.scale"], state[:, 2:4], state[:, 4])
    _add_polygons(scene, block, _lighter(factors["block.color"]), part="block", edge_color=factors["block.color"])


def _lighter(color: np.ndarray) -> np.ndarray:
    return np.minimum(np.rint(_FILL_GAIN * color), 255)


def _add_polygons(
    scene: Scene, body: np.ndarray, fill: np.ndarray, part: str, edge_color: np.ndarray | None = None
) -> None:
    """Each box of a body, filled and then edged. A fill includes the pixels that its sides pass through."""
    shows = body[:, shapes.SCALE] > 0
    for corners in np.rint(shapes.corners_of(body)).swapaxes(0, 1):
        along = (corners[:, 1] - corners[:, 0] + corners[:, 2] - corners[:, 3]) / 2
        across = (corners[:, 3] - corners[:, 0] + corners[:, 2] - corners[:, 1]) / 2
        half_width = np.where(shows, np.linalg.norm(along, axis=1) / 2 + _HALF_PIXEL, 0)
        half_height = np.linalg.norm(across, axis=1) / 2 + _HALF_PIXEL
        angle = np.arctan2(along[:, 1], along[:, 0])
        scene.add(BOX, fill, corners.mean(axis=1) + _HALF_PIXEL, half_width, angle, half_height, part=part)
        if edge_color is not None:
            _add_edges(scene, corners, edge_color, shows, part)


def _add_edges(scene: Scene, corners: np.ndarray, color: ArrayLike, shows: np.ndarray, part: str) -> None:
    """Thick lines with round ends through (frames, 4, 2) corners."""
    for k in range(4):
        start = corners[:, k - 1]
        end = corners[:, k]
        side = end - start
        angle = np.arctan2(side[:, 1], side[:, 0])
        half_length = np.where(shows, np.linalg.norm(side, axis=1) / 2, 0)
        scene.add(
            BOX, color, (start + end) / 2 + _HALF_PIXEL, half_length, angle, _EDGE_RADIUS + _HALF_PIXEL, part=part
        )
        scene.add(DISC, color, end, np.where(shows, _EDGE_RADIUS, 0), part=part)


@kernel
def resampled(frames: np.ndarray, side: int) -> np.ndarray:
    """Square frames, shrunk by blending the four pixels nearest to each new one, as OpenCV's linear resize does."""
    size = frames.shape[1]
    rows = frames.reshape(len(frames), size, 3 * size)
    result = np.empty((len(frames), side, 3 * side), np.uint8)
    firsts = np.empty(side, np.uint64)
    shares = np.empty(side, np.float32)  # of the pixel after the first
    for i in range(side):
        source = (i + 0.5) * size / side - 0.5
        firsts[i] = int(source)
        shares[i] = source - int(source)
    line = np.empty(3 * size, np.float32)
    for n, row in np.ndindex(len(frames), side):
        upper = rows[n, firsts[row]]
        lower = rows[n, firsts[row] + np.uint64(1)]
        down = shares[row]
        for i in range(len(line)):
            line[i] = np.float32(upper[i]) + down * (np.float32(lower[i]) - np.float32(upper[i])) + np.float32(0.5)
        target = result[n, row]
        for column in range(side):
            for channel in range(3):
                left = np.uint64(3) * firsts[column] + np.uint64(channel)
                blend = line[left] + shares[column] * (line[left + np.uint64(3)] - line[left])
                target[3 * column + channel] = np.int32(blend)
    return result.reshape(len(frames), side, side, 3)
