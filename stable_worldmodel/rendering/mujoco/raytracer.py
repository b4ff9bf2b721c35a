"""mujoco-warp's batch ray tracer, on Warp's default device. It comes with the extra `warp`."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from types import ModuleType
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.parallel import spare_cores
from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.fields import DATA_FIELDS, MODEL_FIELDS, fields_of, sky_colors
from stable_worldmodel.rendering.mujoco.scenes import Scenes
from stable_worldmodel.rendering.mujoco.stage import Stage

_CPU_LAUNCH_PIXELS = 1 << 19
_CPU_LAUNCH_ROWS = 64
_GPU_LAUNCH_PIXELS = 1 << 24
_GPU_LAUNCH_ROWS = 512
_PIXELS_PER_THREAD = 1 << 16
_MAX_THREADS = 8
_FAINT = 0.15
"""Geoms are opaque here, so those with less alpha than this are left out."""
_LOADING = threading.Lock()
"""Warp compiles and loads a kernel at its first launch, without a lock."""


@cache
def _warp() -> ModuleType:
    with quiet():
        warp = checks.require("warp", extra="warp")
        warp.config.log_level = warp.LOG_WARNING
        # Warp's native code writes to the descriptor itself that there is no CUDA driver.
        stderr = os.dup(2)
        try:
            with open(os.devnull, "w") as sink:
                os.dup2(sink.fileno(), 2)
                warp.init()
        except OSError as error:
            raise OSError(f"Warp has no folder for its kernels ({error}); name one in WARP_CACHE_PATH.") from error
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    return warp


def _mujoco_warp() -> ModuleType:
    _warp()
    with quiet():
        return checks.require("mujoco_warp", extra="warp")


class RayTracer:
    """Draws many rows a launch. The sky is one colour, and nothing is smoothed or translucent."""

    def __init__(self, stage: Stage) -> None:
        with _LOADING:
            self._on_gpu = _warp().get_device().is_cuda
        self._stage = stage
        self._model = model = stage.copy_model()
        model.geom_group[materials.colors_of(model)[:, 3] < _FAINT] = mujoco.mjNGROUP - 1
        # The kernel is compiled for its clipping planes, so scenes of a similar size share theirs.
        model.stat.extent = 100.0 ** np.round(np.log10(stage.cameras[0].distance) / 2)
        model.vis.map.znear = 0.01
        model.vis.map.zfar = 1000
        # Nothing is simulated here, and mujoco-warp refuses the options and plugins that it cannot simulate.
        mujoco.mj_defaultOption(model.opt)
        model.actuator_plugin[:] = -1
        model.body_plugin[:] = -1
        self._launchers: dict[tuple[int, int, int], list[_Launcher]] = {}
        self._drawing = threading.Lock()

    def draw(self, scenes: Scenes, frames: np.ndarray) -> None:
        """A launch on the CPU runs on one core, so threads share the rows out, each with a launcher of its own."""
        count, height, width, _ = frames.shape
        worthwhile = 1 if self._on_gpu else min(count * height * width // _PIXELS_PER_THREAD, count, _MAX_THREADS)
        threads = max(min(spare_cores(), worthwhile), 1)
        camera = self._stage.cameras[scenes.viewpoint.camera].id
        size = self._rows_per_launch(height * width)
        fields = fields_of(self._stage, scenes)
        skies = sky_colors(scenes)
        is_zoomed = (fields["cam_fovy"] != self._model.cam_fovy).any(axis=1)

        def share(thread: int) -> None:
            for zoomed in (False, True):
                waiting = np.flatnonzero(is_zoomed == zoomed)[thread::threads]
                for first in range(0, len(waiting), size):
                    rows = waiting[first : first + size]
                    _unpack(launchers[thread].launch(fields, rows, zoomed), skies, rows, frames)

        with self._drawing, ThreadPoolExecutor(threads) as pool:
            launchers = self._launchers.setdefault((camera, height, width), [])
            launchers += [_Launcher(self._model, camera, height, width, size) for _ in range(len(launchers), threads)]
            others = pool.map(share, range(1, threads))
            share(0)
            list(others)

    def _rows_per_launch(self, pixels: int) -> int:
        if self._model.nflex:
            return 1  # mujoco-warp cannot refit a flex in a launch that is not full
        if self._on_gpu:
            return int(np.clip(_GPU_LAUNCH_PIXELS // pixels, 1, _GPU_LAUNCH_ROWS))
        return int(np.clip(_CPU_LAUNCH_PIXELS // pixels, 1, _CPU_LAUNCH_ROWS))

    def close(self) -> None:
        self._launchers.clear()


class _Launcher:
    """Warp's copies of a model for `size` rows."""

    def __init__(self, model: mujoco.MjModel, camera: int, height: int, width: int, size: int) -> None:
        self._contexts: dict[bool, Any] = {}
        with _LOADING, quiet():
            self._library = _mujoco_warp()
            try:
                self._model = self._library.put_model(model, batch_sizes=dict.fromkeys(MODEL_FIELDS, size))
            except NotImplementedError as error:
                raise ValueError(f"renderer='warp' cannot draw this model ({error}). Use the default.") from error
            self._data = self._library.make_data(model, nworld=size, nconmax=1, njmax=1)
        self._make_context = partial(
            self._library.create_render_context,
            model,
            size,
            cam_res=(width, height),
            cam_active=[camera],
            render_rgb=True,
            render_depth=False,
            render_seg=False,
            use_shadows=bool(model.light_castshadow.any()),
            enable_specular=False,
            background_color=(0, 0, 0, 0),
        )

    def launch(self, fields: Mapping[str, np.ndarray], rows: np.ndarray, zoomed: bool) -> np.ndarray:
        """(rows, pixels) of 0xAARRGGBB, which is 0 where a ray meets nothing."""
        for owner, names in ((self._model, MODEL_FIELDS), (self._data, DATA_FIELDS)):
            for name in names:
                if fields[name].size:
                    getattr(owner, name).assign(fields[name][rows])
        self._data.nworld = len(rows)
        with nullcontext() if zoomed in self._contexts else _LOADING:
            if zoomed not in self._contexts:
                # Precomputed rays are up to twice as fast, but for one field of view.
                self._contexts[zoomed] = self._make_context(use_precomputed_rays=not zoomed)
            context = self._contexts[zoomed]
            self._library.refit_bvh(self._model, self._data, context)
            self._library.render(self._model, self._data, context)
        return context.rgb_data[: len(rows)].numpy()


@kernel
def _unpack(pixels: np.ndarray, skies: np.ndarray, rows: np.ndarray, frames: np.ndarray) -> None:
    for launched, row in enumerate(rows):
        frame = frames[row].ravel()
        sky = np.uint32(np.uint32(skies[row, 0]) << 16 | np.uint32(skies[row, 1]) << 8 | skies[row, 2])
        for pixel in range(pixels.shape[1]):
            color = pixels[launched, pixel] or sky
            frame[3 * pixel] = color >> 16
            frame[3 * pixel + 1] = color >> 8
            frame[3 * pixel + 2] = color
