"""MuJoCo's own OpenGL renderer, for looks that match published datasets."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.fields import MODEL_FIELDS, fields_of, sky_colors
from stable_worldmodel.rendering.mujoco.scenes import Scenes
from stable_worldmodel.rendering.mujoco.stage import Stage

_NEEDS = {
    "egl": "libEGL with a driver (Debian: apt install libegl1 libegl-mesa0)",
    "osmesa": "libOSMesa (Debian: apt install libosmesa6)",
    "cgl": "macOS's OpenGL framework",
    "glfw": "a display and libGL (Debian: apt install libgl1)",
}
_HEADLESS = {"linux": ("egl", "osmesa"), "darwin": ("cgl",)}
_MAX_GEOMS = 10_000


def open_context(height: int, width: int) -> Any:
    """A current OpenGL context from the backend that MUJOCO_GL names, or else the first that works."""
    preset = os.environ.get("MUJOCO_GL", "").strip().lower()
    if preset in ("disable", "disabled", "off", "false", "0"):
        raise ValueError(f"renderer='opengl' cannot be used with MUJOCO_GL={preset}.")
    preset = "glfw" if preset in ("glx", "wgl") else preset
    failures = []
    for backend in [preset] if preset in _NEEDS else _HEADLESS.get(sys.platform, ("glfw",)):
        try:
            with quiet():
                context = import_module(f"mujoco.{backend}").GLContext(width, height)
                context.make_current()
            return context
        except Exception as error:  # each loader fails in a way of its own
            failures.append(f"{backend} needs {_NEEDS[backend]}; it failed with {error!r}.")
    raise ImportError(f"No OpenGL backend works. {' '.join(failures)} The default renderer needs none.")


class OpenGL:
    """Draws row by row, with the model's shadows, reflections, skybox and smoothing."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._sky = materials.sky_color(stage.model)
        self._windows: dict[tuple[int, int], _Window] = {}
        # A context belongs to the thread that made it current, and callers come from any thread.
        self._thread = ThreadPoolExecutor(max_workers=1)

    def draw(self, scenes: Scenes, frames: np.ndarray) -> None:
        frames[:] = self._thread.submit(self._draw, scenes, *frames.shape[1:3]).result()

    def _draw(self, scenes: Scenes, height: int, width: int) -> np.ndarray:
        if (height, width) not in self._windows:
            self._windows[height, width] = _Window(self._stage.copy_model(), height, width)
        window = self._windows[height, width]
        camera = self._stage.cameras[scenes.viewpoint.camera].id
        fields = fields_of(self._stage, scenes)
        skies = sky_colors(scenes)
        frames = np.empty((len(scenes), height, width, 3), np.uint8)
        for row, sky in enumerate(skies):
            with self._stage.poser.posed(scenes.fields, row) as data:
                for name, values in fields.items():
                    setattr(window.model if name in MODEL_FIELDS else data, name, values[row])
                window.load(data, camera)
            frames[row] = window.render(plain_sky=None if (sky == self._sky).all() else sky)
        return frames

    def close(self) -> None:
        while self._windows:
            self._thread.submit(self._windows.popitem()[1].free).result()


class _Window:
    """An OpenGL context for one image size."""

    def __init__(self, model: mujoco.MjModel, height: int, width: int) -> None:
        self.model = model
        model.vis.global_.offheight = height
        model.vis.global_.offwidth = width
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._scene = mujoco.MjvScene(model, _MAX_GEOMS)
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = 0  # the stage has them as geoms
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._gl = open_context(height, width)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def load(self, data: mujoco.MjData, camera: int) -> None:
        self._camera.fixedcamid = camera
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self.model, data, self._options, None, self._camera, everything, self._scene)

    def render(self, plain_sky: np.ndarray | None) -> np.ndarray:
        shape = (self._viewport.height, self._viewport.width)
        frame = np.empty((*shape, 3), np.uint8)
        depth = None if plain_sky is None else np.empty(shape, np.float32)
        self._gl.make_current()
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = plain_sky is None
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        mujoco.mjr_readPixels(frame, depth, self._viewport, self._context)
        if plain_sky is not None:
            frame[depth == 1] = plain_sky
        return frame[::-1]

    def free(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()
