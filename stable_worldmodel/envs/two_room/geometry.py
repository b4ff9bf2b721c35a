"""TwoRoom's geometry: where the agent may stand, how it moves, and its way through the wall.

Points in the wall's frame are (across the wall, along it). Sums with the radius are in float32, as it is.
"""

import math

import numpy as np
from numba import float32, njit

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.variation import Factors

SIZE = 224
CENTRE = 112
MARGIN = 14
"""The border lines end this far from the image's edges."""
MAX_DOORS = 3
DOOR_SLACK = 1.75
SLOWEST = 1.75
SUCCESS_DISTANCE = 16

DOOR_FITS, OUTSIDE_WALL, START_IN_ROOM, END_IN_ROOM, FAR_ENOUGH, REACHABLE = range(6)
"""The columns of `conditions`."""

_AXIS, _THICKNESS, _RADIUS, _SPEED, _DOORS, _DOOR_POSITIONS = range(6)
_DOOR_SIZES = _DOOR_POSITIONS + MAX_DOORS
"""The columns of `layouts`, which hold these factors."""
_KEYS = ("wall.axis", "wall.thickness", "agent.radius", "agent.speed", "door.number", "door.position", "door.size")

_NARROW_DOOR_COST = 1000
_ROUNDING = 1e-3

Point = tuple[float, float]


def layouts(factors: Factors) -> np.ndarray:
    """One row per scene, as the functions here take it."""
    columns = [factors[key] for key in _KEYS]
    return np.concatenate([column[:, None] if column.ndim == 1 else column for column in columns], axis=1, dtype=float)


@njit
def _turned(layout: np.ndarray, x: float, y: float) -> Point:
    """Into the wall's frame, or back."""
    return (x, y) if layout[_AXIS] == 1 else (y, x)


@njit
def _clearance(layout: np.ndarray) -> float:
    """How near the agent's centre may come to the wall's centre line."""
    return layout[_THICKNESS] // 2 + layout[_RADIUS]


@njit
def _reach(layout: np.ndarray) -> float:
    """How far the agent's centre may go from the arena's."""
    return float32(CENTRE - MARGIN - layout[_RADIUS])


@njit
def _fits(layout: np.ndarray, door: int) -> bool:
    wide_enough = layout[_DOOR_SIZES + door] >= float32(1.1) * float32(layout[_RADIUS])
    in_reach = abs(layout[_DOOR_POSITIONS + door] - CENTRE) <= _reach(layout)
    return door < layout[_DOORS] and wide_enough and in_reach


@njit
def _at_a_door(layout: np.ndarray, along: float, slack: float) -> bool:
    near = False
    for door in range(int(layout[_DOORS])):
        near |= abs(along - layout[_DOOR_POSITIONS + door]) <= layout[_DOOR_SIZES + door] + slack
    return near


@njit
def _in_a_room(layout: np.ndarray, point: Point) -> bool:
    across, along = point
    in_arena = max(abs(across - CENTRE), abs(along - CENTRE)) <= _reach(layout)
    return in_arena and abs(across - CENTRE) >= _clearance(layout)


@njit
def _best_door(layout: np.ndarray, start: Point, end: Point) -> tuple[int, float]:
    """The door on the shortest way through the wall, and that way's length. One that fits comes first."""
    best = 0
    best_length = best_cost = math.inf
    for door in range(int(layout[_DOORS])):
        position = layout[_DOOR_POSITIONS + door]
        length = 0.0
        for across, along in (start, end):
            length += math.sqrt((across - CENTRE) ** 2 + (along - position) ** 2)
        cost = length if _fits(layout, door) else length + _NARROW_DOOR_COST
        in_reach = abs(position - CENTRE) - layout[_DOOR_SIZES + door] <= _reach(layout)
        if in_reach and cost < best_cost:
            best = door
            best_length = length
            best_cost = cost
    return best, best_length


@kernel
def conditions(layouts: np.ndarray, starts: np.ndarray, ends: np.ndarray, min_steps: np.ndarray) -> np.ndarray:
    """Which conditions on a scene each row meets. Far enough is `min_steps` at the slowest training speed."""
    met = np.empty((len(layouts), 6), np.bool_)
    for i in range(len(layouts)):
        layout = layouts[i]
        start = _turned(layout, starts[i, 0], starts[i, 1])
        end = _turned(layout, ends[i, 0], ends[i, 1])
        straight = math.hypot(start[0] - end[0], start[1] - end[1])
        same_room = (start[0] < CENTRE) == (end[0] < CENTRE)
        way = straight if same_room else _best_door(layout, start, end)[1]
        end_depth = _clearance(layout) - abs(end[0] - CENTRE)
        approachable = end_depth < SUCCESS_DISTANCE or _at_a_door(layout, end[1], DOOR_SLACK)

        met[i, DOOR_FITS] = _fits(layout, 0) or _fits(layout, 1) or _fits(layout, 2)
        met[i, OUTSIDE_WALL] = abs(start[0] - CENTRE) >= _clearance(layout) or _at_a_door(layout, start[1], DOOR_SLACK)
        met[i, START_IN_ROOM] = _in_a_room(layout, start)
        met[i, END_IN_ROOM] = _in_a_room(layout, end)
        met[i, FAR_ENOUGH] = straight >= SUCCESS_DISTANCE and way >= SLOWEST * min_steps[i]
        met[i, REACHABLE] = approachable and way < math.inf
    return met


@kernel
def can_stand(layouts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Whether each centre lies within the border lines, with the agent clear of the wall or in a door."""
    result = np.empty(len(layouts), np.bool_)
    for i in range(len(layouts)):
        layout = layouts[i]
        across, along = _turned(layout, positions[i, 0], positions[i, 1])
        in_arena = max(abs(across - CENTRE), abs(along - CENTRE)) <= CENTRE - MARGIN
        clear_of_wall = abs(across - CENTRE) >= _clearance(layout) - _ROUNDING
        result[i] = in_arena and (clear_of_wall or _at_a_door(layout, along, DOOR_SLACK + _ROUNDING))
    return result


@kernel
def moved(layouts: np.ndarray, positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """In float32, so that the `state` column replays exactly."""
    result = np.empty((len(layouts), 2), np.float32)
    for i in range(len(layouts)):
        layout = layouts[i]
        low = float32(MARGIN + layout[_RADIUS])
        high = float32(SIZE - MARGIN - layout[_RADIUS])
        x = min(max(positions[i, 0] + actions[i, 0] * layout[_SPEED], low), high)
        y = min(max(positions[i, 1] + actions[i, 1] * layout[_SPEED], low), high)
        across, along = _turned(layout, x, y)
        across_before, _ = _turned(layout, positions[i, 0], positions[i, 1])
        side = -1 if across_before < CENTRE else 1
        if side * (across - CENTRE) < _clearance(layout) and not _at_a_door(layout, along, DOOR_SLACK):
            across = CENTRE + side * (_clearance(layout) + 0.5)
        result[i, 0], result[i, 1] = _turned(layout, across, along)
    return result


@kernel
def towards(layouts: np.ndarray, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The actions that head for the targets, through the best door where one lies in the other room."""
    result = np.empty((len(layouts), 2))
    for i in range(len(layouts)):
        layout = layouts[i]
        here = _turned(layout, positions[i, 0], positions[i, 1])
        aim = _turned(layout, targets[i, 0], targets[i, 1])
        side = -1 if here[0] < CENTRE else 1
        crossing = side * (aim[0] - CENTRE) < 0
        in_doorway = abs(here[0] - CENTRE) < _clearance(layout)
        if crossing or in_doorway:
            door, _ = _best_door(layout, here, here if in_doorway else aim)
            door_position = layout[_DOOR_POSITIONS + door]
            facing_door = abs(here[1] - door_position) < layout[_DOOR_SIZES + door]
            next_side = -side if crossing and (in_doorway or facing_door) else side
            aim = (CENTRE + next_side * (_clearance(layout) + 2), door_position)
        x, y = _turned(layout, (aim[0] - here[0]) / layout[_SPEED], (aim[1] - here[1]) / layout[_SPEED])
        longest = max(abs(x), abs(y), 1.0)
        result[i, 0] = x / longest
        result[i, 1] = y / longest
    return result


@kernel
def wall_pieces(layouts: np.ndarray) -> np.ndarray:
    """Three doors, then the four stretches of wall round them: (7, rows, x, y, half width, half height).

    The wall is drawn in pieces, since under a door its soft edge would show as a line.
    """
    pieces = np.empty((2 * MAX_DOORS + 1, len(layouts), 4))
    # Stretch k of the wall runs from door_ends[k] to door_starts[k]; the arena's edges fill the spare entries.
    door_starts = np.full(MAX_DOORS + 1, float(SIZE))
    door_ends = np.zeros(MAX_DOORS + 1)
    for i in range(len(layouts)):
        layout = layouts[i]
        for door in range(MAX_DOORS):
            exists = door < layout[_DOORS]
            position = layout[_DOOR_POSITIONS + door] if exists else float(SIZE)
            size = layout[_DOOR_SIZES + door] if exists else 0.0
            door_starts[door] = position - size
            door_ends[door + 1] = position + size
        _sort_three(door_starts[:MAX_DOORS])
        _sort_three(door_ends[1:])
        for k in range(MAX_DOORS):
            _set_piece(pieces[k, i], layout, door_starts[k], door_ends[k + 1])
        for k in range(MAX_DOORS + 1):
            _set_piece(pieces[MAX_DOORS + k, i], layout, door_ends[k], door_starts[k])
    return pieces


@njit
def _sort_three(values: np.ndarray) -> None:
    """Numba's own sort takes seconds to compile."""
    for k in (0, 1, 0):
        if values[k] > values[k + 1]:
            values[k], values[k + 1] = values[k + 1], values[k]


@njit
def _set_piece(piece: np.ndarray, layout: np.ndarray, first: float, last: float) -> None:
    half_length = max(last - first, 0) / 2
    half_thickness = layout[_THICKNESS] // 2 if half_length > 0 else 0.0
    piece[0], piece[1] = _turned(layout, float(CENTRE), (first + last) / 2)
    piece[2], piece[3] = _turned(layout, half_thickness, half_length)
