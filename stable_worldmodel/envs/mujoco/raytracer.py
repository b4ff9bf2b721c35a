"""The default renderer: mujoco-warp's batch ray tracer, on Warp's default device."""

import copy
import os
import threading
from contextlib import nullcontext
from functools import cache
from typing import Any

import mujoco
import numpy as np

from stable_worldmodel.envs.mujoco.quiet import quiet
from stable_worldmodel.envs.mujoco.space import Fields
from stable_worldmodel.envs.mujoco.stage import Stage

_PIXELS_PER_LAUNCH = 1 << 18
_FAINT = 0.15  # geoms are opaque here, so those that are all but transparent are left out
_MODEL = (
    *("geom_size", "geom_rgba", "geom_matid", "mat_rgba", "cam_fovy"),
    *("light_ambient", "light_diffuse", "light_specular"),
)
_DATA = ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir", "flexvert_xpos")
_LOADING = threading.Lock()  # Warp compiles and loads a kernel at its first launch, without a lock


@cache
def _library() -> Any:
    with quiet():
        import warp

        warp.config.log_level = warp.LOG_WARNING
        # Warp's native code writes to the descriptor itself that there is no CUDA driver.
        stderr = os.dup(2)
        try:
            with open(os.devnull, "w") as sink:
                os.dup2(sink.fileno(), 2)
                warp.init()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        import mujoco_warp
    return mujoco_warp


class RayTracer:
    """Draws many rows a launch. The sky is one colour, and nothing is smoothed or translucent."""

    name = "mujoco-warp"

    def __init__(self, stage: Stage, shape: tuple[int, int]) -> None:
        model, self._shape = copy.copy(stage.model), shape
        most = 1 if model.nflex else 64  # mujoco-warp cannot refit a flex in a launch that is not full
        self._size = size = int(np.clip(_PIXELS_PER_LAUNCH // np.prod(shape), 1, most))
        model.geom_group[stage.colors()[:, 3] < _FAINT] = mujoco.mjNGROUP - 1
        # The kernel is compiled for its clipping planes, so scenes of a similar size share theirs.
        model.stat.extent = 100.0 ** np.round(np.log10(stage.distance) / 2)
        model.vis.map.znear, model.vis.map.zfar = 0.01, 1000
        # Nothing is simulated here, and mujoco-warp refuses the options that it cannot simulate.
        mujoco.mj_defaultOption(model.opt)
        self._source, self._camera, self._contexts = model, stage.camera, dict[bool, Any]()
        with _LOADING:
            self._warp = warp = _library()
            with quiet():
                self._model = warp.put_model(model, batch_sizes=dict.fromkeys(_MODEL, size))
                self._data = warp.make_data(model, nworld=size, nconmax=1, njmax=1)

    def _launch(self, count: int, zoomed: bool) -> np.ndarray:
        """(count, height, width) of 0xAARRGGBB, which is 0 where a ray meets nothing."""
        self._data.nworld = count
        with nullcontext() if zoomed in self._contexts else _LOADING:
            if zoomed not in self._contexts:
                self._contexts[zoomed] = self._warp.create_render_context(
                    self._source,
                    self._size,
                    cam_res=self._shape[::-1],
                    cam_active=[self._camera],
                    render_rgb=True,
                    render_depth=False,
                    render_seg=False,
                    use_shadows=bool(self._source.light_castshadow.any()),
                    use_precomputed_rays=not zoomed,  # up to twice as fast, but for one field of view
                    enable_specular=False,
                    background_color=(0, 0, 0, 0),
                )
            context = self._contexts[zoomed]
            self._warp.refit_bvh(self._model, self._data, context)
            self._warp.render(self._model, self._data, context)
        return context.rgb_data.numpy()[:count].reshape(count, *self._shape)

    def draw(self, state: Any, fields: Fields, sky: np.ndarray, own_sky: np.ndarray) -> np.ndarray:
        frames = np.empty((len(sky), *self._shape, 3), np.uint8)
        packed_sky = sky.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)
        other_view = (fields["cam_fovy"] != self._source.cam_fovy).any(1)
        for zoomed in (False, True):
            waiting = np.flatnonzero(other_view == zoomed)
            for first in range(0, len(waiting), self._size):
                rows = waiting[first : first + self._size]
                for owner, names in ((self._model, _MODEL), (self._data, _DATA)):
                    for name in names:
                        if (values := fields[name][rows]).size:
                            getattr(owner, name)[: len(rows)].assign(values)
                pixels = self._launch(len(rows), zoomed)
                pixels = np.where(pixels == 0, packed_sky[rows, None, None], pixels)
                for channel in range(3):
                    frames[rows, ..., channel] = pixels >> (16 - 8 * channel)
        return frames

    def close(self) -> None:
        self._contexts.clear()
