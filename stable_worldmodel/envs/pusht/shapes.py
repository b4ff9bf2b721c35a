"""The eight shapes of PushT's bodies, in units of their scale, and where they lie in the arena."""

import math

import numpy as np
from numba import njit

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.rendering.flat import rectangles

ARENA = 512
INSIDE = (7.0, 504.0)
"""The walls' inner faces."""

CIRCLE = 0
TEE = 2
SQUARE = 4
CIRCLE_RADIUS = 0.375

BOXES = (
    [(0, 0, 0, 0)],
    [(0, 0, 1, 2), (0, -1, 2, 0)],  # L
    [(-2, 0, 2, 1), (-0.5, 1, 0.5, 4)],  # T
    [(-0.5, 0, 1.5, 1), (-1.5, -1, 0.5, 0)],  # Z
    [(-1, -1, 1, 1)],  # square
    [(-0.5, -2, 0.5, 2)],  # I
    [(-1.5, 0, 1.5, 1), (-0.5, 1, 0.5, 2)],  # small T
    [(-1.5, -0.5, 1.5, 0.5), (-0.5, -1.5, 0.5, 1.5)],  # plus
)
"""Each shape is one or two parts, which are (left, top, right, bottom) boxes. The circle's box is its centre."""
COUNT = len(BOXES)

SYMMETRY = 2 * np.pi / np.array([1, 1, 1, 2, 4, 2, 1, 4])
"""The smallest turn that maps each shape onto itself."""

PARTS = np.array([len(boxes) for boxes in BOXES])
CORNERS = np.array([[rectangles(box)[:, :2] for box in (boxes[0], boxes[-1])] for boxes in BOXES])
"""(shape, part, corner, xy); a shape of one part has it twice."""

CENTRES = CORNERS.mean(axis=(1, 2))
"""The centres of gravity."""
REACH = np.linalg.norm(CORNERS - CENTRES[:, None, None], axis=-1).max(axis=(1, 2))
REACH[CIRCLE] = CIRCLE_RADIUS
REACH_FROM_ORIGIN = REACH + np.linalg.norm(CENTRES, axis=1)

_own_moments = np.ptp(CORNERS, axis=2) ** 2 / 12
_moments = (_own_moments + (CORNERS.mean(axis=2) - CENTRES[:, None]) ** 2).sum(axis=(1, 2))
MOMENTS = _moments / _moments[TEE] * 3000 / 30**2
"""Moments of inertia for mass 1, in proportion to the T's, which is 3000 at scale 30."""

SHAPE, SCALE, X, Y, ANGLE = range(5)
"""The entries of a body."""

_TOUCHING = 1e-6
_SQUEEZE = 15  # px by which any jammed block may sink into a wall


def bodies(shape: np.ndarray, scale: np.ndarray, position: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """One row per body."""
    return np.column_stack([shape, scale, position, angle])


@njit(nogil=True)
def turn(x: float, y: float, angle: float) -> tuple[float, float]:
    cos = math.cos(angle)
    sin = math.sin(angle)
    return cos * x - sin * y, sin * x + cos * y


@njit(nogil=True)
def centre(body: np.ndarray) -> tuple[float, float]:
    """A body's centre of gravity in the arena."""
    shape = int(body[SHAPE])
    dx, dy = turn(CENTRES[shape, 0] * body[SCALE], CENTRES[shape, 1] * body[SCALE], body[ANGLE])
    return body[X] + dx, body[Y] + dy


@kernel
def centres(bodies: np.ndarray) -> np.ndarray:
    result = np.empty((len(bodies), 2))
    for i in range(len(bodies)):
        result[i, 0], result[i, 1] = centre(bodies[i])
    return result


@njit(nogil=True)
def place(body: np.ndarray, corners: np.ndarray) -> float:
    """Write a body's (part, corner, xy) in the arena into `corners`; returns the radius around them."""
    shape = int(body[SHAPE])
    cos, sin = turn(body[SCALE], 0.0, body[ANGLE])
    for part in range(2):
        for k in range(4):
            x = CORNERS[shape, part, k, 0]
            y = CORNERS[shape, part, k, 1]
            corners[part, k, 0] = body[X] + cos * x - sin * y
            corners[part, k, 1] = body[Y] + sin * x + cos * y
    return CIRCLE_RADIUS * body[SCALE] if shape == CIRCLE else 0.0


@kernel
def corners_of(bodies: np.ndarray) -> np.ndarray:
    """(bodies, part, corner, xy) in the arena."""
    corners = np.empty((len(bodies), 2, 4, 2))
    for i in range(len(bodies)):
        place(bodies[i], corners[i])
    return corners


@njit(nogil=True)
def _span(corners: np.ndarray, part: int, ux: float, uy: float) -> tuple[float, float]:
    """The interval that a part covers along a direction."""
    low = math.inf
    high = -math.inf
    for k in range(4):
        along = corners[part, k, 0] * ux + corners[part, k, 1] * uy
        low = min(low, along)
        high = max(high, along)
    return low, high


@njit(nogil=True)
def _room_along(corners: np.ndarray, radius: float, ux: float, uy: float) -> tuple[float, float]:
    first_low, first_high = _span(corners, 0, ux, uy)
    second_low, second_high = _span(corners, 1, ux, uy)
    return min(first_low, second_low) - (INSIDE[0] + radius), (INSIDE[1] - radius) - max(first_high, second_high)


@njit(nogil=True)
def room(corners: np.ndarray, radius: float) -> tuple[float, float, float, float]:
    """How far a placed body is from the left, right, top and bottom wall; negative inside one."""
    left, right = _room_along(corners, radius, 1.0, 0.0)
    top, bottom = _room_along(corners, radius, 0.0, 1.0)
    return left, right, top, bottom


@njit(nogil=True)
def gap(agent: np.ndarray, own: int, radius: float, block: np.ndarray, part: int) -> tuple[float, float, float]:
    """The widest gap between two placed parts, negative if they overlap, and its direction to the block."""
    best = (-math.inf, 0.0, 0.0)
    # Two boxes that are apart are so along a side of one; a disc and a box may also be so towards a corner.
    for k in range(8):
        if k < 4:
            ux = block[part, k, 0] - block[part, k - 1, 0]
            uy = block[part, k, 1] - block[part, k - 1, 1]
        elif radius > 0:
            ux = block[part, k - 4, 0] - agent[own, 0, 0]
            uy = block[part, k - 4, 1] - agent[own, 0, 1]
        else:
            ux = agent[own, k - 4, 0] - agent[own, k - 5, 0]
            uy = agent[own, k - 4, 1] - agent[own, k - 5, 1]
        length = math.sqrt(ux * ux + uy * uy)
        if length > 0:
            ux /= length
            uy /= length
            width = _span(block, part, ux, uy)[0] - _span(agent, own, ux, uy)[1] - radius
            if width > best[0]:
                best = (width, ux, uy)
    return best


@kernel
def clearances(bodies: np.ndarray) -> np.ndarray:
    """How far each body is from the nearest wall; negative inside one."""
    result = np.empty(len(bodies))
    corners = np.empty((2, 4, 2))
    for i in range(len(bodies)):
        result[i] = min(room(corners, place(bodies[i], corners)))
    return result


@kernel
def gaps(agents: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """How far each agent is from its block; negative where they overlap."""
    result = np.full(len(agents), np.inf)
    agent = np.empty((2, 4, 2))
    block = np.empty((2, 4, 2))
    for i in range(len(agents)):
        radius = place(agents[i], agent)
        place(blocks[i], block)
        for own in range(2):
            for part in range(2):
                result[i] = min(result[i], gap(agent, own, radius, block, part)[0])
    return result


def in_arena(bodies: np.ndarray) -> np.ndarray:
    return clearances(bodies) >= -_TOUCHING


def apart(agents: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return gaps(agents, blocks) >= -_TOUCHING


def possible(agents: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Whether the bodies lie in the arena and apart, but for how far a hard push can squeeze them."""
    agent_reach = REACH[agents[:, SHAPE].astype(int)] * agents[:, SCALE]
    block_reach = REACH[blocks[:, SHAPE].astype(int)] * blocks[:, SCALE]
    agent_in_arena = (np.abs(agents[:, X : Y + 1] - ARENA / 2) <= ARENA / 2).all(1)
    block_in_arena = clearances(blocks) >= -(_SQUEEZE + block_reach / 3)
    return agent_in_arena & block_in_arena & (gaps(agents, blocks) >= -(_SQUEEZE + 3 / 4 * agent_reach))
