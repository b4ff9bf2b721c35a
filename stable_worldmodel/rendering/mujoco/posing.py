"""Where everything in a model is, for many states in one call and without Python's lock.

A call from Python costs more than MuJoCo's kinematics do, so a compiled loop calls MuJoCo's library itself.
"""

import ctypes
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stable_worldmodel._internal.compiled import kernel

_STATE = ("qpos", "mocap_pos", "mocap_quat")
_GEOMETRY = ("body_pos", "body_quat", "geom_pos", "geom_size")


class Poses(NamedTuple):
    """Fields of MjData, each with a first axis that runs over the states. The last three hold integers."""

    geom_xpos: np.ndarray
    geom_xquat: np.ndarray
    cam_xpos: np.ndarray
    cam_xmat: np.ndarray
    light_xpos: np.ndarray
    light_xdir: np.ndarray
    flexvert_xpos: np.ndarray
    wrap_xpos: np.ndarray
    wrap_obj: np.ndarray
    ten_wrapadr: np.ndarray
    ten_wrapnum: np.ndarray


_INTEGER_POSES = 3


class Poser:
    """Poses a model of its own, from any thread.

    Its methods take `fields`: `qpos`, and whichever other state or geometry is not the model's own, for each state.

    Attributes:
        lock: held while the model is not as it was given.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        self.lock = threading.RLock()
        owners = dict.fromkeys(_STATE, self._data) | dict.fromkeys(_GEOMETRY, model)
        self._inputs = tuple(getattr(owner, name).reshape(-1) for name, owner in owners.items())
        self._defaults = {name: live.copy()[None] for name, live in zip(owners, self._inputs, strict=True)}
        self._shapes = [getattr(self._data, name).shape for name in Poses._fields]
        self._outputs = tuple(getattr(self._data, name).reshape(-1) for name in Poses._fields)
        steps = ["mj_kinematics", "mj_comPos", "mj_camlight", "mj_flex"]
        if (model.wrap_type == int(mujoco.mjtWrap.mjWRAP_SITE)).any():
            steps.append("mj_tendon")
        self._steps = np.array([_address_of(step) for step in steps])

    def poses(self, fields: Mapping[str, np.ndarray]) -> Poses:
        count = len(fields["qpos"])
        given = tuple(
            np.array(fields[name], float, order="C").reshape(count, default.size) if name in fields else default
            for name, default in self._defaults.items()
        )
        results = tuple(np.empty((count, live.size), live.dtype) for live in self._outputs)
        floats = slice(-_INTEGER_POSES)
        integers = slice(-_INTEGER_POSES, None)
        with self.lock:
            _pose(
                self._steps,
                self._model._address,
                self._data._address,
                (given, tuple(self._defaults.values()), self._inputs),
                (self._outputs[floats], results[floats]),
                (self._outputs[integers], results[integers]),
            )
        return Poses(*(result.reshape(count, *shape) for result, shape in zip(results, self._shapes, strict=True)))

    @contextmanager
    def posed(self, fields: Mapping[str, np.ndarray], row: int) -> Iterator[mujoco.MjData]:
        """The MjData of one state."""
        with self.lock:
            self.poses({name: values[row : row + 1] for name, values in fields.items()})
            yield self._data


@cache
def _address_of(function: str) -> int:
    folder = Path(mujoco.__file__).parent
    path = next(path for name in ("libmujoco.so*", "libmujoco.*dylib", "mujoco.dll") for path in folder.glob(name))
    return ctypes.cast(ctypes.CDLL(str(path))[function], ctypes.c_void_p).value or 0


@intrinsic
def _call(typing_context: Any, function: Any, model: Any, data: Any) -> Any:
    """`function(model, data)`, all three given as addresses."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, addresses: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        target = builder.inttoptr(addresses[0], ir.FunctionType(ir.VoidType(), [pointer, pointer]).as_pointer())
        builder.call(target, [builder.inttoptr(address, pointer) for address in addresses[1:]])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit


@kernel
def _pose(steps: np.ndarray, model: int, data: int, inputs: Any, floats: Any, integers: Any) -> None:
    given, defaults, live = inputs
    for row in range(len(given[0])):
        for field in range(len(live)):
            _copy(given[field][row % len(given[field])], live[field])
        for step in steps:
            _call(step, model, data)  # type: ignore[call-arg]
        for field in range(len(floats[0])):
            _copy(floats[0][field], floats[1][field][row])
        for field in range(len(integers[0])):
            _copy(integers[0][field], integers[1][field][row])
    for field in range(len(_STATE), len(live)):
        _copy(defaults[field][0], live[field])


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]
