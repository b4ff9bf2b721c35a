"""PushT's dynamics: one pymunk space, stepped from compiled code for each row of a batch in turn.

Bodies and shapes are set afresh for every row and control step, so the space remembers nothing and a step
is a pure function of the state.
"""

import math

import numpy as np
from numba import njit

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.envs.pusht import chipmunk
from stable_worldmodel.envs.pusht.chipmunk import Handles, get_motion, set_motion
from stable_worldmodel.envs.pusht.shapes import (
    ANGLE,
    CENTRES,
    CIRCLE,
    CIRCLE_RADIUS,
    CORNERS,
    INSIDE,
    MOMENTS,
    PARTS,
    REACH,
    SCALE,
    SHAPE,
    X,
    Y,
    gap,
    place,
    room,
    turn,
)
from stable_worldmodel.variation import Factors

AGENT_X, AGENT_Y, BLOCK_X, BLOCK_Y, BLOCK_ANGLE, AGENT_VX, AGENT_VY, BLOCK_VX, BLOCK_VY, BLOCK_SPIN = range(10)
PENDING_X, PENDING_Y, PENDING_ANGLE = range(10, 13)
"""The entries of a state. The last are the correction for overlap that the solver has left for the next substep."""
STATE_SIZE = 13

DT = 0.01
SUBSTEPS = 10
ACTION_REACH = 100
MAX_SPEED = 2048.0

_JAMMED = 5.0  # px of overlap, with agent and wall together, at which the block stops the agent
_AT_REST = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

_AGENT_SHAPE, _AGENT_SCALE, _AGENT_ANGLE, _BLOCK_SHAPE, _BLOCK_SCALE, _KP, _KV, _FRICTION, _DAMPING = range(9)
"""The entries of a row of settings, which hold these factors."""
_SETTINGS = (
    *("agent.shape", "agent.scale", "agent.angle", "block.shape", "block.scale"),
    *("physics.kp", "physics.kv", "physics.friction", "physics.damping"),
)


def settings_of(factors: Factors) -> np.ndarray:
    """One row per env, as `Physics.step` takes it."""
    return np.array([factors[key] for key in _SETTINGS], float).T.copy()


class Physics:
    """Not to be shared between threads."""

    def __init__(self) -> None:
        self._space = chipmunk.Space()

    def step(self, state: np.ndarray, action: np.ndarray, settings: np.ndarray, active: np.ndarray) -> np.ndarray:
        state = np.array(state, float, order="C")
        _advance(state, np.array(action, float, order="C"), settings, active, self._space.handles)
        return state


@kernel
def _advance(
    states: np.ndarray, actions: np.ndarray, settings: np.ndarray, active: np.ndarray, handles: Handles
) -> None:
    corners = np.empty((2, 2, 4, 2))  # of agent and block
    bodies = np.empty((2, 5))
    shapes = np.empty(4, np.int64)
    for i in range(len(states)):
        if not active[i]:
            continue
        state = states[i]
        # The block's body sits at its centre of gravity; the state holds the origin of its outline.
        arm_x, arm_y = _arm(settings[i], state[BLOCK_ANGLE])
        start_x = state[BLOCK_X] + arm_x
        start_y = state[BLOCK_Y] + arm_y
        _set_bodies(handles, state, settings[i], start_x, start_y)
        shape_count = _add_shapes(handles, settings[i], shapes, corners[0, 0])
        _drive_agent(handles, state, actions[i], settings[i], bodies, corners)
        for k in range(shape_count):
            chipmunk.remove_shape(handles.space, shapes[k])

        angle, end_x, end_y, state[BLOCK_VX], state[BLOCK_VY], state[BLOCK_SPIN] = get_motion(handles, handles.block)
        end_arm_x, end_arm_y = _arm(settings[i], angle)
        state[BLOCK_X] += (end_x - start_x) - (end_arm_x - arm_x)
        state[BLOCK_Y] += (end_y - start_y) - (end_arm_y - arm_y)
        state[BLOCK_ANGLE] = angle % (2 * math.pi)

        # The pending correction cannot be read, but it is all that moves a block at rest.
        set_motion(handles, handles.block, _AT_REST)
        chipmunk.update_position(handles.block, DT)
        state[PENDING_ANGLE], state[PENDING_X], state[PENDING_Y] = get_motion(handles, handles.block)[:3]


@njit(nogil=True)
def _arm(settings: np.ndarray, angle: float) -> tuple[float, float]:
    """From the block's origin to its centre of gravity."""
    shape = int(settings[_BLOCK_SHAPE])
    return turn(CENTRES[shape, 0] * settings[_BLOCK_SCALE], CENTRES[shape, 1] * settings[_BLOCK_SCALE], angle)


@njit(inline="always")
def _set_bodies(handles: Handles, state: np.ndarray, settings: np.ndarray, centre_x: float, centre_y: float) -> None:
    block_pose = (state[BLOCK_ANGLE] + state[PENDING_ANGLE], centre_x + state[PENDING_X], centre_y + state[PENDING_Y])
    set_motion(handles, handles.block, (*block_pose, state[BLOCK_VX], state[BLOCK_VY], state[BLOCK_SPIN]))
    agent_pose = (settings[_AGENT_ANGLE], state[AGENT_X], state[AGENT_Y])
    set_motion(handles, handles.agent, (*agent_pose, state[AGENT_VX], state[AGENT_VY], 0.0))
    chipmunk.set_moment(handles.block, MOMENTS[int(settings[_BLOCK_SHAPE])] * settings[_BLOCK_SCALE] ** 2)
    chipmunk.set_damping(handles.space, settings[_DAMPING])


@njit(inline="always")
def _add_shapes(handles: Handles, settings: np.ndarray, shapes: np.ndarray, corners: np.ndarray) -> int:
    """Put the agent's and the block's parts into the space, and into `shapes`; returns how many there are."""
    agent_shape = int(settings[_AGENT_SHAPE])
    block_shape = int(settings[_BLOCK_SHAPE])
    count = 0
    for part in range(PARTS[agent_shape]):
        if agent_shape == CIRCLE:
            shapes[count] = handles.disc
            chipmunk.set_radius(handles.disc, CIRCLE_RADIUS * settings[_AGENT_SCALE])
        else:
            shapes[count] = handles.agent_boxes[part]
            _set_box(shapes[count], CORNERS[agent_shape, part], 0.0, 0.0, settings[_AGENT_SCALE], corners)
        count += 1
    for part in range(PARTS[block_shape]):
        shapes[count] = handles.block_boxes[part]
        centre = CENTRES[block_shape]
        _set_box(shapes[count], CORNERS[block_shape, part], centre[0], centre[1], settings[_BLOCK_SCALE], corners)
        count += 1
    # Ids order the contacts, so they must not depend on earlier rows.
    chipmunk.set_next_shape_id(handles.space, chipmunk.WALLS)
    for k in range(count):
        chipmunk.set_friction(shapes[k], math.sqrt(settings[_FRICTION]))  # a contact's friction is the product of two
        chipmunk.add_shape(handles.space, shapes[k])
    return count


@njit(nogil=True)
def _set_box(shape: int, box: np.ndarray, origin_x: float, origin_y: float, scale: float, corners: np.ndarray) -> None:
    for k in range(4):
        corners[k, 0] = scale * (box[k, 0] - origin_x)
        corners[k, 1] = scale * (box[k, 1] - origin_y)
    chipmunk.set_corners(shape, 4, corners.ctypes.data)


@njit(inline="always")
def _drive_agent(
    handles: Handles,
    state: np.ndarray,
    action: np.ndarray,
    settings: np.ndarray,
    bodies: np.ndarray,
    corners: np.ndarray,
) -> None:
    """Run the substeps of one action under the PD controller, and write the agent's part of the state."""
    x = state[AGENT_X]
    y = state[AGENT_Y]
    vx = state[AGENT_VX]
    vy = state[AGENT_VY]
    target_x = x + ACTION_REACH * action[0]
    target_y = y + ACTION_REACH * action[1]
    agent = bodies[0]
    block = bodies[1]
    _set_body(agent, settings[_AGENT_SHAPE], settings[_AGENT_SCALE], x, y, settings[_AGENT_ANGLE])
    left, right, top, bottom = room(corners[0], place(agent, corners[0]))
    x_range = (x - left, x + right)
    y_range = (y - top, y + bottom)
    block_reach = REACH[int(settings[_BLOCK_SHAPE])] * settings[_BLOCK_SCALE]
    for _ in range(SUBSTEPS):
        vx = _limit(vx + (settings[_KP] * (target_x - x) - settings[_KV] * vx) * DT, x, x_range)
        vy = _limit(vy + (settings[_KP] * (target_y - y) - settings[_KV] * vy) * DT, y, y_range)
        angle, centre_x, centre_y = get_motion(handles, handles.block)[:3]
        nearest_wall = min(min(centre_x, centre_y) - INSIDE[0], INSIDE[1] - max(centre_x, centre_y))
        if nearest_wall < block_reach:
            arm_x, arm_y = _arm(settings, angle)
            _set_body(block, settings[_BLOCK_SHAPE], settings[_BLOCK_SCALE], centre_x - arm_x, centre_y - arm_y, angle)
            agent[X] = x
            agent[Y] = y
            vx, vy = _give_way(agent, block, corners, vx, vy)
            vx = _limit(vx, x, x_range)
            vy = _limit(vy, y, y_range)
        set_motion(handles, handles.agent, (settings[_AGENT_ANGLE], x, y, vx, vy, 0.0))
        chipmunk.step(handles.space, DT)
        x += vx * DT
        y += vy * DT
    state[AGENT_X] = x
    state[AGENT_Y] = y
    state[AGENT_VX] = vx
    state[AGENT_VY] = vy


@njit(inline="always")
def _set_body(body: np.ndarray, shape: float, scale: float, x: float, y: float, angle: float) -> None:
    body[SHAPE] = shape
    body[SCALE] = scale
    body[X] = x
    body[Y] = y
    body[ANGLE] = angle


@njit(nogil=True)
def _limit(speed: float, position: float, bounds: tuple[float, float]) -> float:
    """A velocity along one axis that keeps the position within bounds."""
    speed = min(max(speed, (bounds[0] - position) / DT), (bounds[1] - position) / DT)
    return min(max(speed, -MAX_SPEED), MAX_SPEED)


@njit(nogil=True)
def _give_way(agent: np.ndarray, block: np.ndarray, corners: np.ndarray, vx: float, vy: float) -> tuple[float, float]:
    """The agent's velocity, less what would drive a jammed block through a wall.

    The solver cannot slow a kinematic body, so it would let the two sink into each other.
    """
    agent_corners = corners[0]
    block_corners = corners[1]
    sunk = -min(room(block_corners, place(block, block_corners)))
    if sunk < 0:
        return vx, vy
    radius = place(agent, agent_corners)
    for second_pass in (False, True):
        for part in range(PARTS[int(block[SHAPE])]):
            for own in range(PARTS[int(agent[SHAPE])]):
                width, ux, uy = gap(agent_corners, own, radius, block_corners, part)
                inward = vx * ux + vy * uy
                if width < 0 and sunk - width > _JAMMED and inward > 1e-9:
                    if second_pass:  # sliding along one face runs into another
                        return 0.0, 0.0
                    vx -= inward * ux
                    vy -= inward * uy
    return vx, vy
