"""TwoRoom's geometry: where the agent may stand, how it moves, and its way through the wall.

Points in the wall's frame are (across the wall, along it). Sums with the radius are in float32, as it is.
"""

import math
from itertools import accumulate

import numpy as np
from numba import float32, njit

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.variation import Factors

SIZE, CENTRE, MARGIN = 224, 112, 14
DOOR_SLACK = 1.75
SLOWEST = 1.75
SUCCESS_DISTANCE = 16

DOOR_FITS, OUTSIDE_WALL, START_IN_ROOM, END_IN_ROOM, FAR_ENOUGH, REACHABLE = range(6)
"""The columns of `verdicts`."""

_KEYS = ("wall.axis", "wall.thickness", "agent.radius", "agent.speed", "door.number", "door.position", "door.size")
_WIDTHS = (1, 1, 1, 1, 1, 3, 3)
_AXIS, _THICKNESS, _RADIUS, _SPEED, _DOORS, _POSITIONS, _SIZES = accumulate(_WIDTHS[:-1], initial=0)
Point = tuple[float, float]


def layouts(factors: Factors) -> np.ndarray:
    """One row per scene, as the functions here take it."""
    return np.hstack([factors[key].reshape(-1, width) for key, width in zip(_KEYS, _WIDTHS, strict=True)], dtype=float)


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
    wide = layout[_SIZES + door] >= float32(1.1) * float32(layout[_RADIUS])
    return door < layout[_DOORS] and wide and abs(layout[_POSITIONS + door] - CENTRE) <= _reach(layout)


@njit
def _at_a_door(layout: np.ndarray, along: float) -> bool:
    near = False
    for door in range(int(layout[_DOORS])):
        near |= abs(along - layout[_POSITIONS + door]) <= layout[_SIZES + door] + DOOR_SLACK
    return near


@njit
def _best_door(layout: np.ndarray, start: Point, end: Point) -> tuple[int, float]:
    """The door on the shortest way through the wall, and that way's length. One that fits comes first."""
    best, shortest, least = 0, math.inf, math.inf
    for door in range(int(layout[_DOORS])):
        at, length = layout[_POSITIONS + door], 0.0
        for across, along in (start, end):
            length += math.sqrt((across - CENTRE) ** 2 + (along - at) ** 2)
        cost = length + 1000 * (not _fits(layout, door))
        if abs(at - CENTRE) - layout[_SIZES + door] <= _reach(layout) and cost < least:
            best, shortest, least = door, length, cost
    return best, shortest


@kernel
def verdicts(layouts: np.ndarray, starts: np.ndarray, ends: np.ndarray, min_steps: np.ndarray) -> np.ndarray:
    """Which conditions on a scene each row meets. Far enough is `min_steps` at the slowest training speed."""
    result = np.empty((len(layouts), 6), np.bool_)
    for i in range(len(layouts)):
        layout, row = layouts[i], result[i]
        start, end = _turned(layout, starts[i, 0], starts[i, 1]), _turned(layout, ends[i, 0], ends[i, 1])
        row[DOOR_FITS] = _fits(layout, 0) or _fits(layout, 1) or _fits(layout, 2)
        row[OUTSIDE_WALL] = abs(start[0] - CENTRE) >= _clearance(layout) or _at_a_door(layout, start[1])
        for column, (across, along) in ((START_IN_ROOM, start), (END_IN_ROOM, end)):
            inside = max(abs(across - CENTRE), abs(along - CENTRE)) <= _reach(layout)
            row[column] = inside and abs(across - CENTRE) >= _clearance(layout)
        straight = math.hypot(start[0] - end[0], start[1] - end[1])
        way = straight if (start[0] < CENTRE) == (end[0] < CENTRE) else _best_door(layout, start, end)[1]
        row[FAR_ENOUGH] = straight >= SUCCESS_DISTANCE and way >= SLOWEST * min_steps[i]
        shallow = _at_a_door(layout, end[1]) or _clearance(layout) - abs(end[0] - CENTRE) < SUCCESS_DISTANCE
        row[REACHABLE] = shallow and way < math.inf
    return result


@kernel
def moved(layouts: np.ndarray, positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """In float32, so that the `state` column replays exactly."""
    result = np.empty((len(layouts), 2), np.float32)
    for i in range(len(layouts)):
        layout = layouts[i]
        low, high = float32(MARGIN + layout[_RADIUS]), float32(SIZE - MARGIN - layout[_RADIUS])
        x, y = (positions[i, 0] + actions[i, 0] * layout[_SPEED], positions[i, 1] + actions[i, 1] * layout[_SPEED])
        across, along = _turned(layout, min(max(x, low), high), min(max(y, low), high))
        side = -1 if _turned(layout, positions[i, 0], positions[i, 1])[0] < CENTRE else 1
        if side * (across - CENTRE) < _clearance(layout) and not _at_a_door(layout, along):
            across = CENTRE + side * (_clearance(layout) + 0.5)
        result[i, 0], result[i, 1] = _turned(layout, across, along)
    return result


@kernel
def towards(layouts: np.ndarray, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The actions that head for the targets, through the best door where one lies in the other room."""
    result = np.empty((len(layouts), 2))
    for i in range(len(layouts)):
        layout = layouts[i]
        here, aim = _turned(layout, positions[i, 0], positions[i, 1]), _turned(layout, targets[i, 0], targets[i, 1])
        side = -1 if here[0] < CENTRE else 1
        crossing, in_doorway = side * (aim[0] - CENTRE) < 0, abs(here[0] - CENTRE) < _clearance(layout)
        if crossing or in_doorway:
            door = _best_door(layout, here, here if in_doorway else aim)[0]
            at = layout[_POSITIONS + door]
            through = crossing and (in_doorway or abs(here[1] - at) < layout[_SIZES + door])
            aim = CENTRE + (-side if through else side) * (_clearance(layout) + 2), at
        x, y = _turned(layout, (aim[0] - here[0]) / layout[_SPEED], (aim[1] - here[1]) / layout[_SPEED])
        longest = max(abs(x), abs(y), 1.0)
        result[i, 0], result[i, 1] = x / longest, y / longest
    return result


@kernel
def wall_pieces(layouts: np.ndarray) -> np.ndarray:
    """Three doors, then the four stretches of wall round them, as (7, rows, x, y, half width, half height).

    The wall is drawn in pieces, since under a door its soft edge would show as a line.
    """
    result, starts, ends = np.empty((7, len(layouts), 4)), np.full(4, float(SIZE)), np.zeros(4)
    for i in range(len(layouts)):
        layout = layouts[i]
        for door in range(3):
            at, size = (layout[_POSITIONS + door], layout[_SIZES + door]) if door < layout[_DOORS] else (SIZE, 0.0)
            starts[door], ends[door + 1] = at - size, at + size
        for k in (0, 1, 0):  # sorts each three
            starts[k], starts[k + 1] = min(starts[k], starts[k + 1]), max(starts[k], starts[k + 1])
            ends[k + 1], ends[k + 2] = min(ends[k + 1], ends[k + 2]), max(ends[k + 1], ends[k + 2])
        for k in range(7):
            first, last = (starts[k], ends[k + 1]) if k < 3 else (ends[k - 3], starts[k - 3])
            reach, piece = max(last - first, 0) / 2, result[k, i]
            piece[0], piece[1] = _turned(layout, float(CENTRE), (first + last) / 2)
            piece[2], piece[3] = _turned(layout, layout[_THICKNESS] // 2 * (reach > 0), reach)
    return result
