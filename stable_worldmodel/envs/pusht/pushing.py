"""How the expert chooses its next move: the push that lessens the block's error fastest, the way to it included.

Without friction or momentum, a push along a side's normal moves the block as an impulse there would. Everything is
in the block's frame, whose origin is its centre of gravity. The agent is a point, and the block is widened by how
far the agent reaches along each axis.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.envs.pusht import shapes
from stable_worldmodel.envs.pusht.shapes import ANGLE, CENTRES, CORNERS, MOMENTS, SCALE, SHAPE, SYMMETRY, X, Y, turn

_BOXES = np.concatenate([CORNERS.min(axis=2), CORNERS.max(axis=2)], axis=-1) - np.tile(CENTRES, 2)[:, None]
"""(shape, part, left top right bottom) about the centre of gravity, at scale 1."""
_NORMALS = np.array([(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)])
"""The way into a box through each of those sides."""

_CONTACTS_PER_SIDE = 9
_END_MARGIN = 4.0  # px between a side's end and its outermost contact
_STANDOFF = 4.0  # px between agent and block before a push
_DETOUR = 9.0  # px by which the agent clears a corner
_LINED_UP = 5.0  # px beside a contact within which the agent pushes
_TRAVEL_SPEED = 40.0  # px per step
_PUSH_SPEED = 22.0
_PUSH_INCREMENT = 4.0
_LONGEST_PUSH = 120.0
_SETTLING_STEPS = 2.0
_PLACED = 7.0  # px of error at which the block is left alone

Point = tuple[float, float]


class _Block(NamedTuple):
    """A block, as one agent meets it.

    Attributes:
        boxes: its parts' (left, top, right, bottom).
        widened: the same for where the agent's origin cannot be.
        tips: for each side, the point of the agent that would touch it, from the agent's origin.
        arena: the (left, right, top, bottom) between which the agent's origin stays, in the arena's frame.
        gyration: the radius of gyration, which makes an angle comparable with a distance.
    """

    boxes: np.ndarray
    widened: np.ndarray
    tips: np.ndarray
    arena: tuple[float, float, float, float]
    x: float
    y: float
    angle: float
    gyration: float


class _Roadmap(NamedTuple):
    """Points round the block, the first being the agent, with the length of the way to each and its first stop."""

    points: np.ndarray
    distances: np.ndarray
    first_stops: np.ndarray


@kernel
def next_moves(agents: np.ndarray, blocks: np.ndarray, goal_blocks: np.ndarray, goal_agents: np.ndarray) -> np.ndarray:
    """How far each agent should move in this step, (rows, 2). The arguments are bodies."""
    moves = np.zeros((len(agents), 2))
    roadmap = _Roadmap(np.empty((9, 2)), np.empty(9), np.empty(9, np.int64))
    for i in range(len(agents)):
        block = _as_met(blocks[i], agents[i])
        _fill_roadmap(roadmap, block, _into_frame(block, (agents[i, X], agents[i, Y])))

        offset = _into_frame(block, shapes.centre(goal_blocks[i]))
        period = SYMMETRY[int(blocks[i, SHAPE])]
        angle = (goal_blocks[i, ANGLE] - block.angle + period / 2) % period - period / 2
        if _error(block, offset[0], offset[1], angle) < _PLACED:
            move = _way_to(roadmap, block, _into_frame(block, (goal_agents[i, X], goal_agents[i, Y])))[1]
        else:
            move = _best_move(roadmap, block, offset, angle)
        moves[i, 0], moves[i, 1] = turn(move[0], move[1], block.angle)
    return moves


@njit
def _as_met(block: np.ndarray, agent: np.ndarray) -> _Block:
    shape = int(block[SHAPE])
    corners = np.empty((2, 4, 2))
    radius = shapes.place(agent, corners)
    left, right, top, bottom = shapes.room(corners, radius)
    arena = (agent[X] - left, agent[X] + right, agent[Y] - top, agent[Y] + bottom)

    boxes = np.empty((2, 4))
    widened = np.empty((2, 4))
    tips = np.empty((4, 2))
    for side in range(4):
        normal_x, normal_y = _NORMALS[side]
        reach = -math.inf
        for part, k in np.ndindex(2, 4):
            x, y = turn(corners[part, k, 0] - agent[X], corners[part, k, 1] - agent[Y], -block[ANGLE])
            if x * normal_x + y * normal_y + radius > reach:
                reach = x * normal_x + y * normal_y + radius
                tips[side, 0] = x + radius * normal_x
                tips[side, 1] = y + radius * normal_y
        for part in range(2):
            boxes[part, side] = _BOXES[shape, part, side] * block[SCALE]
            widened[part, side] = boxes[part, side] - tips[side, side % 2]
    x, y = shapes.centre(block)
    return _Block(boxes, widened, tips, arena, x, y, block[ANGLE], math.sqrt(MOMENTS[shape]) * block[SCALE])


@njit
def _into_frame(block: _Block, point: Point) -> Point:
    return turn(point[0] - block.x, point[1] - block.y, -block.angle)


@njit
def _error(block: _Block, x: float, y: float, angle: float) -> float:
    return math.sqrt(x * x + y * y + (block.gyration * angle) ** 2)


@njit
def _best_move(roadmap: _Roadmap, block: _Block, offset: Point, angle: float) -> Point:
    agent = roadmap.points[0]
    best_rate = 0.0
    best_move = (0.0, 0.0)
    for part, side, slot in np.ndindex(2, 4, _CONTACTS_PER_SIDE):
        normal = (_NORMALS[side, 0], _NORMALS[side, 1])
        contact = _contact(block.boxes[part], side, slot)
        tip = block.tips[side]
        standoff = (contact[0] - tip[0] - _STANDOFF * normal[0], contact[1] - tip[1] - _STANDOFF * normal[1])
        if not _is_free(block, standoff):
            continue
        gain, length = _best_push(block, contact, normal, offset, angle)
        dx = standoff[0] - agent[0]
        dy = standoff[1] - agent[1]
        ahead = dx * normal[0] + dy * normal[1]
        beside = dx * normal[1] - dy * normal[0]
        if abs(beside) < _LINED_UP and -2 * _STANDOFF < ahead < _LINED_UP:
            travel = 0.0
            depth = _STANDOFF + min(length, _PUSH_SPEED)
            move = (dx + depth * normal[0], dy + depth * normal[1])
        else:
            distance, move = _way_to(roadmap, block, standoff)
            travel = 1 + distance / _TRAVEL_SPEED
        rate = gain / (_SETTLING_STEPS + travel + length / _PUSH_SPEED)
        if rate > best_rate:
            best_rate = rate
            best_move = move
    return best_move


@njit
def _contact(box: np.ndarray, side: int, slot: int) -> Point:
    """One of the points that are spread along a box's side."""
    along = 1 - side % 2
    first = box[along] + _END_MARGIN
    last = box[along + 2] - _END_MARGIN
    position = first + (last - first) * slot / (_CONTACTS_PER_SIDE - 1)
    return (box[side], position) if along else (position, box[side])


@njit
def _best_push(block: _Block, contact: Point, normal: Point, offset: Point, angle: float) -> tuple[float, float]:
    """By how much pushing at a contact can lessen the error, and how far the agent pushes for that."""
    lever = contact[0] * normal[1] - contact[1] * normal[0]
    slide = _PUSH_INCREMENT / (1 + (lever / block.gyration) ** 2)
    spin = slide * lever / block.gyration**2
    cos = math.cos(spin)
    sin = math.sin(spin)
    x, y = offset
    step_x = slide * normal[0]
    step_y = slide * normal[1]
    start_error = error = _error(block, x, y, angle)
    length = 0.0
    while length < _LONGEST_PUSH:
        x -= step_x
        y -= step_y
        angle -= spin
        step_x, step_y = cos * step_x - sin * step_y, sin * step_x + cos * step_y
        next_error = _error(block, x, y, angle)
        if next_error >= error:
            break
        error = next_error
        length += _PUSH_INCREMENT
    return start_error - error, length


@njit
def _distance_to_block(block: _Block, point: Point) -> float:
    """To the widened block, along the axes; negative inside it."""
    nearest = math.inf
    for box in block.widened:
        nearest = min(nearest, max(box[0] - point[0], box[1] - point[1], point[0] - box[2], point[1] - box[3]))
    return nearest


@njit
def _is_free(block: _Block, point: Point) -> bool:
    dx, dy = turn(point[0], point[1], block.angle)
    x = block.x + dx
    y = block.y + dy
    left, right, top, bottom = block.arena
    nearest_wall = min(x - left, right - x, y - top, bottom - y)
    return nearest_wall >= -_STANDOFF and _distance_to_block(block, point) >= 0


@njit(error_model="numpy")
def _leg(block: _Block, start: Point, end: Point) -> float:
    """The length of a straight way, or infinity if it runs into the block. From too near, it may come no nearer."""
    margin = min(0.0, _distance_to_block(block, start) - 0.5)
    for box in block.widened:
        enter = 0.0
        leave = 1.0
        for axis in range(2):
            extent = end[axis] - start[axis] or 1e-9
            at_low = (box[axis] - margin - start[axis]) / extent
            at_high = (box[axis + 2] + margin - start[axis]) / extent
            enter = max(enter, min(at_low, at_high))
            leave = min(leave, max(at_low, at_high))
        if enter < leave:
            return math.inf
    return math.hypot(end[0] - start[0], end[1] - start[1])


@njit
def _fill_roadmap(roadmap: _Roadmap, block: _Block, agent: Point) -> None:
    """The shortest ways from the agent to the points off the boxes' corners (Bellman-Ford)."""
    points, distances, first_stops = roadmap
    points[0, 0], points[0, 1] = agent
    distances[0] = 0
    first_stops[0] = 0
    for part, right, bottom in np.ndindex(2, 2, 2):
        k = 1 + 4 * part + 2 * right + bottom
        box = block.widened[part]
        points[k, 0] = box[2] + _DETOUR if right else box[0] - _DETOUR
        points[k, 1] = box[3] + _DETOUR if bottom else box[1] - _DETOUR
        distances[k] = math.inf
    for _, start, end in np.ndindex(4, len(points), len(points)):
        end_point = (points[end, 0], points[end, 1])
        if distances[start] < distances[end] and _is_free(block, end_point):
            distance = (
                distances[start] + _stop_cost(start) + _leg(block, (points[start, 0], points[start, 1]), end_point)
            )
            if distance < distances[end]:
                distances[end] = distance
                first_stops[end] = first_stops[start] if start else end


@njit
def _stop_cost(point: int) -> float:
    """Turning at a corner wastes part of a step."""
    return _TRAVEL_SPEED / 2 if point else 0.0


@njit
def _way_to(roadmap: _Roadmap, block: _Block, end: Point) -> tuple[float, Point]:
    """The length of the shortest way from the agent, and this step's move along it."""
    points, distances, first_stops = roadmap
    shortest = math.inf
    aim = (points[0, 0], points[0, 1])
    for last in range(len(points)):
        if distances[last] < shortest:
            distance = distances[last] + _stop_cost(last) + _leg(block, (points[last, 0], points[last, 1]), end)
            if distance < shortest:
                shortest = distance
                aim = (points[first_stops[last], 0], points[first_stops[last], 1]) if last else end
    dx = aim[0] - points[0, 0]
    dy = aim[1] - points[0, 1]
    share = _TRAVEL_SPEED / max(math.hypot(dx, dy), _TRAVEL_SPEED)
    return shortest, (share * dx, share * dy)
