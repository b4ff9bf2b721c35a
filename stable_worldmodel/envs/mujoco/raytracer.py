"""The default renderer: mujoco-warp's batch ray tracer, on Warp's default device."""

import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel._internal.parallel import spare_cores
from stable_worldmodel.envs.mujoco.quiet import quiet
from stable_worldmodel.envs.mujoco.space import Fields
from stable_worldmodel.envs.mujoco.stage import Stage
from stable_worldmodel.episode import Arrays

_CPU_LAUNCH, _GPU_LAUNCH = (1 << 19, 64), (1 << 24, 512)  # the most pixels and rows
_PIXELS_PER_THREAD, _MAX_THREADS = 1 << 16, 8
_FAINT = 0.15  # geoms are opaque here, so those that are all but transparent are left out
_MODEL = (
    *("geom_size", "geom_rgba", "geom_matid", "mat_rgba", "cam_fovy"),
    *("light_ambient", "light_diffuse", "light_specular"),
)
_DATA = ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir", "flexvert_xpos")
_LOADING = threading.Lock()  # Warp compiles and loads a kernel at its first launch, without a lock


@cache
def _libraries() -> tuple[Any, Any]:
    with quiet():
        import warp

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
        import mujoco_warp
    return warp, mujoco_warp


class RayTracer:
    """Draws many rows a launch. The sky is one colour, and nothing is smoothed or translucent."""

    name = "mujoco-warp"

    def __init__(self, stage: Stage, shape: tuple[int, int]) -> None:
        model, self._shape = copy.copy(stage.model), shape
        model.geom_group[stage.colors()[:, 3] < _FAINT] = mujoco.mjNGROUP - 1
        # The kernel is compiled for its clipping planes, so scenes of a similar size share theirs.
        model.stat.extent = 100.0 ** np.round(np.log10(stage.distance) / 2)
        model.vis.map.znear, model.vis.map.zfar = 0.01, 1000
        # Nothing is simulated here, and mujoco-warp refuses the options that it cannot simulate.
        mujoco.mj_defaultOption(model.opt)
        with _LOADING:
            self._on_gpu = _libraries()[0].get_device().is_cuda
        pixels, most = _GPU_LAUNCH if self._on_gpu else _CPU_LAUNCH
        # mujoco-warp cannot refit a flex in a launch that is not full.
        self._size = int(np.clip(pixels // np.prod(shape), 1, 1 if model.nflex else most))
        self._fovy, self._make = model.cam_fovy, partial(_Launcher, model, stage.camera, shape, self._size)
        self._launchers: list[_Launcher] = []

    def draw(self, state: Any, fields: Fields, sky: np.ndarray, own_sky: np.ndarray, frames: np.ndarray) -> None:
        """A launch on the CPU runs on one core, so threads share the rows out, each with a launcher of its own."""
        worth = 1 if self._on_gpu else min(frames[..., 0].size // _PIXELS_PER_THREAD, len(frames), _MAX_THREADS)
        threads = max(min(spare_cores(), worth), 1)
        self._launchers += [self._make() for _ in range(len(self._launchers), threads)]
        other_view = (fields["cam_fovy"] != self._fovy).any(1)
        values = {name: fields[name] for name in (*_MODEL, *_DATA)}

        def share(thread: int) -> None:
            for zoomed in (False, True):
                waiting = np.flatnonzero(other_view == zoomed)[thread::threads]
                for first in range(0, len(waiting), self._size):
                    rows = waiting[first : first + self._size]
                    _unpack(self._launchers[thread].launch(values, rows, zoomed), sky, rows, frames)

        with ThreadPoolExecutor(threads) as pool:
            others = pool.map(share, range(1, threads))
            share(0)
            list(others)

    def close(self) -> None:
        self._launchers.clear()


class _Launcher:
    """Warp's copies of a model for `size` rows."""

    def __init__(self, model: mujoco.MjModel, camera: int, shape: tuple[int, int], size: int) -> None:
        self._warp, self._contexts = _libraries()[1], dict[bool, Any]()
        with _LOADING, quiet():
            self._model = self._warp.put_model(model, batch_sizes=dict.fromkeys(_MODEL, size))
            self._data = self._warp.make_data(model, nworld=size, nconmax=1, njmax=1)
        self._make_context = partial(
            self._warp.create_render_context,
            model,
            size,
            cam_res=shape[::-1],
            cam_active=[camera],
            render_rgb=True,
            render_depth=False,
            render_seg=False,
            use_shadows=bool(model.light_castshadow.any()),
            enable_specular=False,
            background_color=(0, 0, 0, 0),
        )

    def launch(self, values: Arrays, rows: np.ndarray, zoomed: bool) -> np.ndarray:
        """(rows, pixels) of 0xAARRGGBB, which is 0 where a ray meets nothing."""
        for owner, names in ((self._model, _MODEL), (self._data, _DATA)):
            for name in names:
                if values[name].size:
                    getattr(owner, name).assign(values[name][rows])
        self._data.nworld = len(rows)
        with nullcontext() if zoomed in self._contexts else _LOADING:
            if zoomed not in self._contexts:
                # Precomputed rays are up to twice as fast, but for one field of view.
                self._contexts[zoomed] = self._make_context(use_precomputed_rays=not zoomed)
            context = self._contexts[zoomed]
            self._warp.refit_bvh(self._model, self._data, context)
            self._warp.render(self._model, self._data, context)
        return context.rgb_data[: len(rows)].numpy()


@kernel
def _unpack(pixels: np.ndarray, sky: np.ndarray, rows: np.ndarray, frames: np.ndarray) -> None:
    for k, row in enumerate(rows):
        frame, packed = frames[row].ravel(), pixels[k]
        blank = np.uint32(np.uint32(sky[row, 0]) << 16 | np.uint32(sky[row, 1]) << 8 | sky[row, 2])
        for i in range(len(packed)):
            color = packed[i] or blank
            frame[3 * i], frame[3 * i + 1], frame[3 * i + 2] = color >> 16, color >> 8, color
