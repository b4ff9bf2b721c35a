"""MuJoCo's own OpenGL renderer, for looks that match published datasets."""

import copy
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel.envs.mujoco.quiet import quiet
from stable_worldmodel.envs.mujoco.space import Fields
from stable_worldmodel.envs.mujoco.stage import Stage

_NEEDS = {
    "egl": "libEGL with a driver (Debian: apt install libegl1 libegl-mesa0)",
    "osmesa": "libOSMesa (Debian: apt install libosmesa6)",
    "cgl": "macOS's OpenGL framework",
    "glfw": "a display and libGL (Debian: apt install libgl1)",
}
_HEADLESS = {"linux": ("egl", "osmesa"), "darwin": ("cgl",)}


def _open(shape: tuple[int, int]) -> Any:
    """A current OpenGL context from the backend that MUJOCO_GL names, or else the first that works."""
    preset = os.environ.get("MUJOCO_GL", "").strip().lower()
    if preset in ("disable", "disabled", "off", "false", "0"):
        raise ValueError(f"renderer='opengl' cannot be used with MUJOCO_GL={preset}.")
    preset = "glfw" if preset in ("glx", "wgl") else preset
    failures = []
    for backend in [preset] if preset in _NEEDS else _HEADLESS.get(sys.platform, ("glfw",)):
        try:
            with quiet():
                context = import_module(f"mujoco.{backend}").GLContext(*shape[::-1])
                context.make_current()
            return context
        except Exception as error:  # each loader fails in a way of its own
            failures.append(f"{backend} needs {_NEEDS[backend]}; it failed with {error!r}.")
    raise ImportError(f"No OpenGL backend works. {' '.join(failures)} The default renderer needs none.")


class OpenGL:
    """Draws row by row, with the model's shadows, reflections, skybox and smoothing."""

    name = "mujoco-opengl"

    def __init__(self, stage: Stage, shape: tuple[int, int]) -> None:
        self._stage, self._shape, self._model = stage, shape, copy.copy(stage.model)
        self._model.vis.global_.offheight, self._model.vis.global_.offwidth = shape
        self._scene, self._options = mujoco.MjvScene(self._model, 10_000), mujoco.MjvOption()
        self._options.sitegroup[:] = 0  # the stage has them as geoms
        self._camera = mujoco.MjvCamera()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, stage.camera
        self._edited: set[str] = set()
        # A context belongs to the thread that made it current, and callers come from any thread.
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(self._start).result()

    def _start(self) -> None:
        self._gl = _open(self._shape)
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def draw(self, state: Any, fields: Fields, sky: np.ndarray, own_sky: np.ndarray, frames: np.ndarray) -> None:
        frames[:] = self._thread.submit(self._draw, state, fields, sky, own_sky).result()

    def _draw(self, state: Any, fields: Fields, sky: np.ndarray, own_sky: np.ndarray) -> np.ndarray:
        model, data, (height, width) = self._model, self._stage.data, self._shape
        frames = np.empty((len(sky), height, width, 3), np.uint8)
        depth, view = np.empty(self._shape, np.float32), mujoco.MjrRect(0, 0, width, height)
        self._edited |= fields.keys()
        edits = {name: fields[name] for name in self._edited}
        for row, frame in enumerate(frames):
            self._stage.place(state, fields, row)
            mujoco.mj_tendon(model, data)
            for name, values in edits.items():
                setattr(model if hasattr(model, name) else data, name, values[row])
            everything = mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(model, data, self._options, None, self._camera, everything, self._scene)
            self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = own_sky[row]
            mujoco.mjr_render(view, self._scene, self._context)
            mujoco.mjr_readPixels(frame, None if own_sky[row] else depth, view, self._context)
            if not own_sky[row]:
                frame[depth == 1] = sky[row]
        return frames[:, ::-1]

    def close(self) -> None:
        self._thread.submit(lambda: (self._context.free(), self._gl.free())).result()
        self._thread.shutdown()
