"""The eight shapes of PushT's bodies, in units of their scale, and where they lie in the arena."""

import math

import numpy as np
from numba import njit

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.rendering.flat import Outlines, circle, rectangles

ARENA = 512
INSIDE = (7.0, 504.0)
"""The walls' inner faces."""

CIRCLE, TEE = 0, 2
CIRCLE_RADIUS = 0.375

# Each is one or two (left, top, right, bottom) boxes. The circle's box is its centre.
_BOXES = (
    [(0, 0, 0, 0)],
    [(0, 0, 1, 2), (0, -1, 2, 0)],  # L
    [(-2, 0, 2, 1), (-0.5, 1, 0.5, 4)],  # T
    [(-0.5, 0, 1.5, 1), (-1.5, -1, 0.5, 0)],  # Z
    [(-1, -1, 1, 1)],  # square
    [(-0.5, -2, 0.5, 2)],  # I
    [(-1.5, 0, 1.5, 1), (-0.5, 1, 0.5, 2)],  # small T
    [(-1.5, -0.5, 1.5, 0.5), (-0.5, -1.5, 0.5, 1.5)],  # plus
)
SYMMETRY = 2 * np.pi / np.array([1, 1, 1, 2, 4, 2, 1, 4])
"""The smallest turn that maps each shape onto itself."""

OUTLINES = Outlines(circle(CIRCLE_RADIUS), *(rectangles(*boxes) for boxes in _BOXES[1:]))
PARTS = np.array([len(boxes) for boxes in _BOXES])
CORNERS = np.array([[rectangles(box)[:, :2] for box in (boxes[0], boxes[-1])] for boxes in _BOXES])
"""(shape, part, corner, xy); a shape of one part has it twice."""

CENTRES = CORNERS.mean(axis=(1, 2))
REACH = np.linalg.norm(CORNERS - CENTRES[:, None, None], axis=-1).max(axis=(1, 2))
REACH[CIRCLE] = CIRCLE_RADIUS

_spread = (np.ptp(CORNERS, axis=2) ** 2 / 12 + (CORNERS.mean(axis=2) - CENTRES[:, None]) ** 2).sum(axis=(1, 2))
MOMENTS = _spread / _spread[TEE] * 3000 / 30**2
"""Moments of inertia for mass 1, in proportion to the T's, which is 3000 at scale 30."""


def bodies(shape: np.ndarray, scale: np.ndarray, position: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """One (shape, scale, x, y, angle) row per body."""
    return np.column_stack([shape, scale, position, angle])


@njit(nogil=True)
def turn(x: float, y: float, angle: float) -> tuple[float, float]:
    cos, sin = math.cos(angle), math.sin(angle)
    return cos * x - sin * y, sin * x + cos * y


@kernel
def centres(body: np.ndarray) -> np.ndarray:
    """Each body's centre of gravity in the arena."""
    result = np.empty((len(body), 2))
    for i in range(len(body)):
        shape, scale, x, y, angle = body[i]
        dx, dy = turn(CENTRES[int(shape), 0] * scale, CENTRES[int(shape), 1] * scale, angle)
        result[i, 0], result[i, 1] = x + dx, y + dy
    return result


@njit(nogil=True)
def place(body: np.ndarray, corners: np.ndarray) -> float:
    """Write a body's (part, corner, xy) in the arena into `corners`; returns the radius around them."""
    shape, scale = int(body[0]), body[1]
    cos, sin = turn(scale, 0.0, body[4])
    for part in range(2):
        for k in range(4):
            x, y = CORNERS[shape, part, k, 0], CORNERS[shape, part, k, 1]
            corners[part, k, 0], corners[part, k, 1] = (
                body[2] + cos * x - sin * y,
                body[3] + sin * x + cos * y,
            )
    return CIRCLE_RADIUS * scale if shape == CIRCLE else 0.0


@njit(nogil=True)
def _span(corners: np.ndarray, part: int, ux: float, uy: float) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for k in range(4):
        along = corners[part, k, 0] * ux + corners[part, k, 1] * uy
        low, high = min(low, along), max(high, along)
    return low, high


@njit(nogil=True)
def room(corners: np.ndarray, radius: float) -> tuple[float, float, float, float]:
    """How far a placed body is from the left, right, top and bottom wall; negative inside one."""
    (a, b), (c, d) = _span(corners, 0, 1.0, 0.0), _span(corners, 1, 1.0, 0.0)
    (e, f), (g, h) = _span(corners, 0, 0.0, 1.0), _span(corners, 1, 0.0, 1.0)
    low, high = INSIDE[0] + radius, INSIDE[1] - radius
    return min(a, c) - low, high - max(b, d), min(e, g) - low, high - max(f, h)


@njit(nogil=True)
def gap(agent: np.ndarray, own: int, radius: float, block: np.ndarray, part: int) -> tuple[float, float, float]:
    """The widest gap between two placed parts, negative if they overlap, and its direction to the block."""
    best = -math.inf, 0.0, 0.0
    for k in range(8):
        if k < 4:
            ux, uy = block[part, k, 0] - block[part, k - 1, 0], block[part, k, 1] - block[part, k - 1, 1]
        elif radius > 0:
            ux, uy = block[part, k - 4, 0] - agent[own, 0, 0], block[part, k - 4, 1] - agent[own, 0, 1]
        else:
            ux, uy = agent[own, k - 4, 0] - agent[own, k - 5, 0], agent[own, k - 4, 1] - agent[own, k - 5, 1]
        length = math.sqrt(ux * ux + uy * uy)
        if length > 0:
            ux, uy = ux / length, uy / length
            width = _span(block, part, ux, uy)[0] - _span(agent, own, ux, uy)[1] - radius
            if width > best[0]:
                best = width, ux, uy
    return best


@kernel
def in_arena(body: np.ndarray) -> np.ndarray:
    result, corners = np.empty(len(body), np.bool_), np.empty((2, 4, 2))
    for i in range(len(body)):
        result[i] = min(room(corners, place(body[i], corners))) >= -1e-6
    return result


@kernel
def apart(agent: np.ndarray, block: np.ndarray) -> np.ndarray:
    result, ours, theirs = np.ones(len(agent), np.bool_), np.empty((2, 4, 2)), np.empty((2, 4, 2))
    for i in range(len(agent)):
        radius = place(agent[i], ours)
        place(block[i], theirs)
        for pair in range(4):
            result[i] &= gap(ours, pair // 2, radius, theirs, pair % 2)[0] >= -1e-6
    return result
