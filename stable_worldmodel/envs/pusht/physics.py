"""PushT's dynamics: one pymunk space, stepped from compiled code for each row of a batch in turn.

Bodies and shapes are set afresh for every row and control step, so the space remembers nothing and a step
is a pure function of the state. Going through pymunk's Python objects would cost several times the physics
itself, so the loop calls the C functions behind them. It uses only those that take pointers and numbers,
which every platform passes the same way.

A state is: agent x, y; block x, y, angle; agent vx, vy; the block's velocity (x, y, angle); and the
correction for overlap (x, y, angle) that the solver has left for the next substep.
"""

import math
import weakref
from typing import Any

import numpy as np
import pymunk
from llvmlite.binding import add_symbol
from numba import njit, types
from pymunk._chipmunk import ffi, lib

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.envs.pusht.shapes import (
    ARENA,
    CENTRES,
    CIRCLE,
    CIRCLE_RADIUS,
    CORNERS,
    INSIDE,
    MOMENTS,
    PARTS,
    REACH,
    gap,
    place,
    room,
    turn,
)

STATE_SIZE = 13
DT, SUBSTEPS = 0.01, 10
ACTION_REACH = 100
MAX_SPEED = 2048.0
_WALL_DEPTH = 100
_JAMMED = 5.0  # px of overlap, with agent and wall together, at which the block stops the agent


def _address(pointer: Any) -> int:
    return int(ffi.cast("intptr_t", pointer))


def _c_function(name: str, *arguments: Any) -> Any:
    add_symbol(name, _address(ffi.addressof(lib, name)))
    return types.ExternalFunction(name, types.void(types.intp, *arguments))


_step = _c_function("cpSpaceStep", types.float64)
_set_damping = _c_function("cpSpaceSetDamping", types.float64)
_set_next_id = _c_function("cpSpaceSetShapeIDCounter", types.intp)
_add_shape = _c_function("cpSpaceAddShape", types.intp)
_remove_shape = _c_function("cpSpaceRemoveShape", types.intp)
_set_friction = _c_function("cpShapeSetFriction", types.float64)
_set_radius = _c_function("cpCircleShapeSetRadius", types.float64)
_set_corners = _c_function("cpPolyShapeSetVertsRaw", types.intc, types.intp)
_set_moment = _c_function("cpBodySetMoment", types.float64)
_move = _c_function("cpBodyUpdatePosition", types.float64)
_write_body = _c_function("pmSpaceBodySetIteratorFuncBatched", types.intp)
_read_body = _c_function("pmSpaceBodyGetIteratorFuncBatched", types.intp)


class Physics:
    """Not to be shared between threads."""

    def __init__(self) -> None:
        space, agent, block = pymunk.Space(), pymunk.Body(body_type=pymunk.Body.KINEMATIC), pymunk.Body(1, 1)
        space.add(agent, block)
        near, far = INSIDE[0] - _WALL_DEPTH, INSIDE[1] + _WALL_DEPTH
        for at in (near, far):
            space.add(pymunk.Segment(space.static_body, (at, -ARENA), (at, 2 * ARENA), _WALL_DEPTH))
            space.add(pymunk.Segment(space.static_body, (-ARENA, at), (2 * ARENA, at), _WALL_DEPTH))
        shapes = [
            pymunk.Circle(agent, 1),
            *(pymunk.Poly.create_box(body) for body in (agent, agent, block, block)),
        ]

        # pymunk.batch's record of a body: angle, x, y, vx, vy, angular velocity.
        self._record = np.zeros(8)
        floats = ffi.new("pmFloatArray *", {"max": 8, "arr": ffi.cast("double *", self._record.ctypes.data)})
        fields = lib.ANGLE | lib.ANGULAR_VELOCITY | lib.POSITION | lib.VELOCITY
        batch = ffi.new("pmBatchedData *", {"floatArray": floats, "fields": fields})
        self._cursor = np.frombuffer(ffi.buffer(ffi.addressof(floats, "num")), np.intc)

        self._alive = (space, agent, block, shapes, floats, batch)
        # Left to the interpreter's shutdown, pymunk's destructor finds its own module gone.
        weakref.finalize(self, lambda alive: ffi.release(alive[0]._space), self._alive)
        self._handles = tuple(map(_address, (space._space, agent._body, block._body, batch)))
        self._shapes = np.array([_address(shape._shape) for shape in shapes])

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Physics, ()  # a copy must not share this one's pointers

    def step(self, state: np.ndarray, action: np.ndarray, settings: np.ndarray, active: np.ndarray) -> np.ndarray:
        """`settings` rows: agent shape, scale, angle; block shape, scale; kp, kv, friction, damping."""
        state, action = np.array(state, float, order="C"), np.array(action, float, order="C")
        _advance(state, action, settings, active, self._handles, self._shapes, self._record, self._cursor)
        return state


@njit(inline="always")
def _put(body: int, batch: int, record: np.ndarray, cursor: np.ndarray, values: tuple[float, ...]) -> None:
    for i in range(6):
        record[i] = values[i]
    cursor[0] = 0
    _write_body(body, batch)


@njit(inline="always")
def _get(body: int, batch: int, record: np.ndarray, cursor: np.ndarray) -> tuple[float, ...]:
    cursor[0] = 0
    _read_body(body, batch)
    return record[0], record[1], record[2], record[3], record[4], record[5]


@njit(inline="always")
def _shape_box(handle: int, corners: np.ndarray, shape: int, part: int, scale: float, centred: bool) -> None:
    for corner in range(4):
        for axis in range(2):
            corners[corner, axis] = scale * (CORNERS[shape, part, corner, axis] - centred * CENTRES[shape, axis])
    _set_corners(handle, 4, corners.ctypes.data)


@njit(inline="always")
def _limit(speed: float, position: float, low: float, high: float) -> float:
    """A velocity along one axis that keeps the position within bounds."""
    speed = min(max(speed, (low - position) / DT), (high - position) / DT)
    return min(max(speed, -MAX_SPEED), MAX_SPEED)


@njit(nogil=True)
def _give_way(agent: np.ndarray, block: np.ndarray, corners: np.ndarray, vx: float, vy: float) -> tuple[float, float]:
    """The agent's velocity, less what would drive a jammed block through a wall.

    The solver cannot slow a kinematic body, so it would let the two sink into each other.
    """
    ours, theirs = corners[0], corners[1]
    sunk = -min(room(theirs, place(block, theirs)))
    if sunk < 0:
        return vx, vy
    radius = place(agent, ours)
    for attempt in range(8):
        own, part = attempt % 2, attempt // 2 % 2
        if own < PARTS[int(agent[0])] and part < PARTS[int(block[0])]:
            width, ux, uy = gap(ours, own, radius, theirs, part)
            inward = vx * ux + vy * uy
            if width < 0 and sunk - width > _JAMMED and inward > 1e-9:
                if attempt >= 4:  # sliding along one face runs into another
                    return 0.0, 0.0
                vx, vy = vx - inward * ux, vy - inward * uy
    return vx, vy


@kernel
def _advance(
    states: np.ndarray,
    actions: np.ndarray,
    settings: np.ndarray,
    active: np.ndarray,
    handles: tuple[int, ...],
    shapes: np.ndarray,
    record: np.ndarray,
    cursor: np.ndarray,
) -> None:
    space, agent, block, batch = handles
    corners, placed, used = np.empty((4, 2)), np.empty((2, 2, 4, 2)), np.empty(4, np.int64)
    agent_body, block_body = np.empty(5), np.empty(5)
    for i in np.flatnonzero(active):
        s = states[i]
        agent_shape, agent_scale, agent_angle, block_shape, block_scale, kp, kv, friction, damping = settings[i]
        pusher, pushed = int(agent_shape), int(block_shape)
        x, y, vx, vy = s[0], s[1], s[5], s[6]

        # The block's body sits at its centre of gravity; the state holds the origin of its outline.
        cx, cy = CENTRES[pushed, 0] * block_scale, CENTRES[pushed, 1] * block_scale
        arm_x, arm_y = turn(cx, cy, s[4])
        start_x, start_y = s[2] + arm_x, s[3] + arm_y
        _put(block, batch, record, cursor, (s[4] + s[12], start_x + s[10], start_y + s[11], s[7], s[8], s[9]))
        _put(agent, batch, record, cursor, (agent_angle, x, y, vx, vy, 0.0))
        _set_moment(block, MOMENTS[pushed] * block_scale**2)
        _set_damping(space, damping)

        count = PARTS[pusher] + PARTS[pushed]
        for part in range(PARTS[pusher]):
            used[part] = shapes[0 if pusher == CIRCLE else 1 + part]
            if pusher == CIRCLE:
                _set_radius(used[part], CIRCLE_RADIUS * agent_scale)
            else:
                _shape_box(used[part], corners, pusher, part, agent_scale, False)
        for part in range(PARTS[pushed]):
            used[PARTS[pusher] + part] = shapes[3 + part]
            _shape_box(shapes[3 + part], corners, pushed, part, block_scale, True)
        _set_next_id(space, 4)  # ids order the contacts, so they must not depend on earlier rows
        for k in range(count):
            _set_friction(used[k], math.sqrt(friction))  # a contact's friction is the product of two
            _add_shape(space, used[k])

        agent_body[:] = agent_shape, agent_scale, x, y, agent_angle
        left, right, top, bottom = room(placed[0], place(agent_body, placed[0]))
        left, right, top, bottom = x - left, x + right, y - top, y + bottom
        aim_x, aim_y = x + ACTION_REACH * actions[i, 0], y + ACTION_REACH * actions[i, 1]
        for _ in range(SUBSTEPS):
            vx = _limit(vx + (kp * (aim_x - x) - kv * vx) * DT, x, left, right)
            vy = _limit(vy + (kp * (aim_y - y) - kv * vy) * DT, y, top, bottom)
            angle, bx, by, _, _, _ = _get(block, batch, record, cursor)
            if min(min(bx, by) - INSIDE[0], INSIDE[1] - max(bx, by)) < REACH[pushed] * block_scale:
                dx, dy = turn(cx, cy, angle)
                agent_body[2], agent_body[3] = x, y
                block_body[:] = block_shape, block_scale, bx - dx, by - dy, angle
                vx, vy = _give_way(agent_body, block_body, placed, vx, vy)
                vx, vy = _limit(vx, x, left, right), _limit(vy, y, top, bottom)
            _put(agent, batch, record, cursor, (agent_angle, x, y, vx, vy, 0.0))
            _step(space, DT)
            x, y = x + vx * DT, y + vy * DT
        for k in range(count):
            _remove_shape(space, used[k])

        # The pending correction cannot be read, but it is all that moves a block at rest.
        angle, bx, by, bvx, bvy, spin = _get(block, batch, record, cursor)
        _put(block, batch, record, cursor, (0.0, 0.0, 0.0, 0.0, 0.0, 0.0))
        _move(block, DT)
        s[12], s[10], s[11], _, _, _ = _get(block, batch, record, cursor)
        end_x, end_y = turn(cx, cy, angle)
        s[2] += (bx - start_x) - (end_x - arm_x)
        s[3] += (by - start_y) - (end_y - arm_y)
        s[0], s[1], s[4], s[5], s[6], s[7], s[8], s[9] = x, y, angle % (2 * math.pi), vx, vy, bvx, bvy, spin
