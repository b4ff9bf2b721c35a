"""A pymunk space that compiled code can drive.

Going through pymunk's Python objects would cost several times the physics itself, so the loop calls the C functions
behind them. It uses only those that take pointers and numbers, which every platform passes the same way.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np
import pymunk
from llvmlite.binding import add_symbol
from numba import njit, types
from pymunk._chipmunk import ffi, lib

from stable_worldmodel.envs.pusht.shapes import ARENA, INSIDE

WALLS = 4
_WALL_DEPTH = 100


def _address(pointer: Any) -> int:
    return int(ffi.cast("intptr_t", pointer))


def _c_function(name: str, *arguments: Any) -> Any:
    """A function that takes a pointer and then `arguments`."""
    add_symbol(name, _address(ffi.addressof(lib, name)))
    return types.ExternalFunction(name, types.void(types.intp, *arguments))


step = _c_function("cpSpaceStep", types.float64)
set_damping = _c_function("cpSpaceSetDamping", types.float64)
set_next_shape_id = _c_function("cpSpaceSetShapeIDCounter", types.intp)
add_shape = _c_function("cpSpaceAddShape", types.intp)
remove_shape = _c_function("cpSpaceRemoveShape", types.intp)
set_friction = _c_function("cpShapeSetFriction", types.float64)
set_radius = _c_function("cpCircleShapeSetRadius", types.float64)
set_corners = _c_function("cpPolyShapeSetVertsRaw", types.intc, types.intp)
set_moment = _c_function("cpBodySetMoment", types.float64)
update_position = _c_function("cpBodyUpdatePosition", types.float64)
_write_body = _c_function("pmSpaceBodySetIteratorFuncBatched", types.intp)
_read_body = _c_function("pmSpaceBodyGetIteratorFuncBatched", types.intp)


class Handles(NamedTuple):
    """The addresses of a space and what is in it.

    Attributes:
        agent_boxes: the shapes of an agent's two parts, unless it is the `disc`.
        batch: pymunk.batch's request, which reads and writes a body through `record`, from `cursor` on.
    """

    space: int
    agent: int
    block: int
    disc: int
    agent_boxes: tuple[int, int]
    block_boxes: tuple[int, int]
    batch: int
    record: np.ndarray
    cursor: np.ndarray


class Space:
    """Four walls, a kinematic agent and a block of mass 1. Their shapes are not in the space until they are added."""

    def __init__(self) -> None:
        space = pymunk.Space()
        agent = pymunk.Body(body_type=pymunk.Body.KINEMATIC)
        block = pymunk.Body(mass=1, moment=1)
        space.add(agent, block)
        for line in (INSIDE[0] - _WALL_DEPTH, INSIDE[1] + _WALL_DEPTH):
            space.add(pymunk.Segment(space.static_body, (line, -ARENA), (line, 2 * ARENA), _WALL_DEPTH))
            space.add(pymunk.Segment(space.static_body, (-ARENA, line), (2 * ARENA, line), _WALL_DEPTH))
        disc = pymunk.Circle(agent, radius=1)
        boxes = [pymunk.Poly.create_box(body) for body in (agent, agent, block, block)]
        box_addresses = [_address(box._shape) for box in boxes]

        record = ffi.new("double[8]")
        floats = ffi.new("pmFloatArray *", {"max": 8, "arr": record})
        fields = lib.ANGLE | lib.ANGULAR_VELOCITY | lib.POSITION | lib.VELOCITY
        batch = ffi.new("pmBatchedData *", {"floatArray": floats, "fields": fields})

        self.handles = Handles(
            space=_address(space._space),
            agent=_address(agent._body),
            block=_address(block._body),
            disc=_address(disc._shape),
            agent_boxes=(box_addresses[0], box_addresses[1]),
            block_boxes=(box_addresses[2], box_addresses[3]),
            batch=_address(batch),
            record=np.frombuffer(ffi.buffer(record)),
            cursor=np.frombuffer(ffi.buffer(ffi.addressof(floats, "num")), np.intc),
        )
        # Left to the interpreter's shutdown, pymunk's destructor finds its own module gone.
        weakref.finalize(self, _release, space, (agent, block, disc, boxes, record, floats, batch))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Space, ()  # a copy must not share this one's pointers


def _release(space: pymunk.Space, kept_alive: object) -> None:
    ffi.release(space._space)


Motion = tuple[float, float, float, float, float, float]
"""A body's angle, x and y, then its velocity along x and y, then its angular velocity."""


@njit(inline="always")
def set_motion(handles: Handles, body: int, motion: Motion) -> None:
    for i in range(6):
        handles.record[i] = motion[i]
    handles.cursor[0] = 0
    _write_body(body, handles.batch)


@njit(inline="always")
def get_motion(handles: Handles, body: int) -> Motion:
    handles.cursor[0] = 0
    _read_body(body, handles.batch)
    record = handles.record
    return record[0], record[1], record[2], record[3], record[4], record[5]
