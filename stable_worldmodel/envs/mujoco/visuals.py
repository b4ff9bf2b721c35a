"""All that a MuJoCo env shows: its cameras, its appearance factors, and the frames, depths and masks of any state."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import mujoco
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks, settings
from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel.envs.mujoco import framing
from stable_worldmodel.envs.mujoco.factors.appearance import Appearance
from stable_worldmodel.envs.mujoco.factors.cameras import Leash, camera_factors, viewpoint_of
from stable_worldmodel.envs.mujoco.factors.distractors import distractors_of, scenery_depths
from stable_worldmodel.envs.mujoco.factors.lights import light_factors, lighting_of
from stable_worldmodel.envs.mujoco.factors.values import Values
from stable_worldmodel.envs.mujoco.parts import Parts, word
from stable_worldmodel.envs.mujoco.segmenting import Segmenter
from stable_worldmodel.rendering import scenery
from stable_worldmodel.rendering.backgrounds import Backgrounds
from stable_worldmodel.rendering.mujoco.opengl import OpenGL
from stable_worldmodel.rendering.mujoco.raytracer import RayTracer
from stable_worldmodel.rendering.mujoco.scenes import Renderer, Scenes
from stable_worldmodel.rendering.mujoco.stage import FreeCamera, Stage
from stable_worldmodel.rendering.raster.rasterizer import Rasterizer
from stable_worldmodel.rendering.segments import Segments
from stable_worldmodel.variation import Factors, take

CameraSetting = str | int | Mapping[str, Any] | Sequence[str | int | Mapping[str, Any]] | None
"""A camera's name or number, the fields of a `FreeCamera`, or a list of those. None is the default view."""

DEFAULT_RENDERER = "raster"
MAX_CAMERAS = 16


@dataclass(frozen=True)
class _RendererKind:
    """Attributes:
    recorded: its name in datasets.
    is_ours: whether it draws every appearance factor and gets the fitted default view. MuJoCo's own renderers keep
        the plain view with which datasets have been recorded.
    """

    recorded: str
    make: Callable[[Stage], Renderer]
    is_ours: bool = True


_RENDERERS = {
    "raster": _RendererKind("swm-raster", Rasterizer),
    "smooth": _RendererKind("swm-raster-smooth", partial(Rasterizer, smooth=True)),
    "opengl": _RendererKind("mujoco-opengl", OpenGL, is_ours=False),
    "warp": _RendererKind("mujoco-warp", RayTracer, is_ours=False),
}
_CURATED = ("floor.texture", "light.intensity", "camera.angle_delta")
_IN_THEIR_GROUPS = ("light.direction", "camera.distance", "camera.fovy")
_MOST_ROWS = 1024
_MOST_GEOMS = 1 << 18
_MOST_PIXELS = 1 << 23
"""How much is described and drawn at once."""
_NEAREST_SUBJECT = 0.1


@dataclass(frozen=True)
class Snapshot:
    """What can be seen of some states, a row for each.

    Attributes:
        edits: the fields of the model that differ from row to row.
    """

    qpos: np.ndarray
    mocap_pos: np.ndarray | None = None
    mocap_quat: np.ndarray | None = None
    edits: Mapping[str, np.ndarray] = field(default_factory=dict)


class Visuals:
    """A picture depends on its own state and factors alone, and any thread may ask for one.

    Args:
        spec, model: a model before and after compilation.
        renderer: its name, or the one that a dataset has recorded.
        markers: the parts that `show_markers=False` leaves out.
        backgrounds: a folder of images and videos for `background.image`; generated ones by default.

    Attributes:
        renderer: the name to record.
        factors, constraints: for the env's variation space. `curated` has the keys that `'all'` stands for, and
            `extras` those that a group such as `camera` leaves out too.
        cameras: their names.
        part_names: a mask holds i + 1 where it shows `part_names[i]`.
    """

    def __init__(
        self,
        spec: mujoco.MjSpec,
        model: mujoco.MjModel,
        parts: Parts,
        camera: CameraSetting = None,
        renderer: str = DEFAULT_RENDERER,
        markers: Iterable[str] = (),
        backgrounds: str | Path | None = None,
    ) -> None:
        recorded = {kind.recorded: kind for kind in _RENDERERS.values()}
        self._kind = kind = recorded.get(renderer) or _RENDERERS[checks.choose("renderer", renderer, _RENDERERS)]
        if backgrounds is not None and not kind.is_ours:
            raise ValueError(f"renderer={renderer!r} draws no backgrounds; use the default renderer.")
        self.renderer = kind.recorded

        if camera is not None:
            cameras = _chosen_cameras(model, camera)
        elif kind.is_ours:
            cameras = [framing.default_camera(model, is_agent=parts.bodies == "agent")]
        else:
            cameras = [0 if model.ncam else FreeCamera()]
        self.cameras = _camera_names(model, cameras)
        nearest = _NEAREST_SUBJECT * min(_agent_scale(model), 1) if kind.is_ours else _NEAREST_SUBJECT
        with quiet():
            self._stage = stage = Stage(spec, model, cameras, _part_names(model, parts), nearest)
        self.part_names = tuple(part.name for part in stage.parts)
        self._markers = np.isin(self.part_names, list(markers))

        start = framing.start_data(stage.model)
        self._leash = Leash.if_needed(stage, start) if camera is None and kind.is_ours else None
        if kind.is_ours:
            self._scenery_depths = scenery_depths(stage, start)
            self._appearance = Appearance(stage, Backgrounds(backgrounds), np.isinf(self._scenery_depths).mean())
        else:
            self._appearance = Appearance(stage, backgrounds=None, sky_share=1.0)
        self.factors: dict[str, spaces.Factor] = {
            **self._appearance.factors,
            **light_factors(stage),
            **camera_factors(stage.cameras[0]),
            **(scenery.distractor_factors() if kind.is_ours else {}),
        }
        self.constraints = self._appearance.constraints
        self.curated = [*self._appearance.colors, *(key for key in _CURATED if key in self.factors)]
        self.extras = [key for key in self.factors if key not in (*self.curated, *_IN_THEIR_GROUPS)]

        self._renderers: dict[Callable[[Stage], Renderer], Any] = {}
        self._segmenter: Segmenter | None = None
        self._making = threading.Lock()

    def render(
        self, snapshot: Snapshot, factors: Factors, shape: tuple[int, int], camera: int = 0, show_markers: bool = True
    ) -> np.ndarray:
        """(rows, height, width, 3) uint8."""
        frames = np.empty((len(snapshot.qpos), *shape, 3), np.uint8)
        for rows, scenes in self._scenes(snapshot, factors, shape, camera, show_markers, with_pictures=True):
            self._renderer(self._kind.make).draw(scenes, frames[rows])
        return frames

    def depth(
        self, snapshot: Snapshot, factors: Factors, shape: tuple[int, int], camera: int = 0, show_markers: bool = True
    ) -> np.ndarray:
        """(rows, height, width) float32: metres along the camera's axis, and 0 towards the sky."""
        depths = np.empty((len(snapshot.qpos), *shape), np.float32)
        for rows, scenes in self._scenes(snapshot, factors, shape, camera, show_markers, with_pictures=False):
            self._renderer(Rasterizer).draw_depths(scenes, depths[rows])
        return depths

    def masks(
        self, snapshot: Snapshot, factors: Factors, shape: tuple[int, int], camera: int = 0, show_markers: bool = True
    ) -> np.ndarray:
        """(rows, height, width) uint8; see `part_names`."""
        masks = np.empty((len(snapshot.qpos), *shape), np.uint8)
        for rows, scenes in self._scenes(snapshot, factors, shape, camera, show_markers, with_pictures=False):
            self._renderer(Rasterizer).draw_masks(scenes, masks[rows])
        return masks

    def segments(
        self, snapshot: Snapshot, factors: Factors, shape: tuple[int, int], camera: int, cell: int, in_world: bool
    ) -> Segments:
        """Each body that can move, as far as the camera shows it, without markers.

        Args:
            in_world: whether centres count from the world's origin, or else from the camera.
        """
        rasterizer = self._renderer(Rasterizer)
        if self._segmenter is None:
            self._segmenter = Segmenter(self._stage, rasterizer)
        batches = self._scenes(snapshot, factors, shape, camera, show_markers=False, with_pictures=False)
        parts = [self._segmenter.segments(scenes, shape, cell, in_world) for _, scenes in batches]
        geometry = np.concatenate([part.geometry for part in parts])
        return Segments(geometry, np.concatenate([part.cover for part in parts]), parts[0].is_agent)

    def close(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()

    def _renderer(self, make: Callable[[Stage], Renderer]) -> Any:
        """Made at its first use, so an env without pixels pays for none."""
        with self._making:
            if make not in self._renderers:
                self._renderers[make] = make(self._stage)
            return self._renderers[make]

    def _scenes(
        self,
        snapshot: Snapshot,
        factors: Factors,
        shape: tuple[int, int],
        camera: int,
        show_markers: bool,
        with_pictures: bool,
    ) -> Iterator[tuple[slice, Scenes]]:
        stage = self._stage
        count = len(snapshot.qpos)
        state = {"qpos": snapshot.qpos, "mocap_pos": snapshot.mocap_pos, "mocap_quat": snapshot.mocap_quat}
        step = max(min(_MOST_ROWS, _MOST_GEOMS // (stage.model.ngeom + 1), _MOST_PIXELS // (shape[0] * shape[1])), 1)
        for first in range(0, count, step):
            rows = slice(first, first + step)
            fields = {name: values[rows] for name, values in state.items() if values is not None}
            fields |= stage.translate({name: values[rows] for name, values in snapshot.edits.items()})
            values = Values(self.factors, factors if count <= step else take(factors, rows), len(fields["qpos"]))
            poses = stage.poser.poses(fields)
            if self._leash:
                self._leash.pull(poses)
            viewpoint = viewpoint_of(stage, camera, poses, values)
            background = self._appearance.background_of(values, shape, with_pictures)
            hidden = np.zeros_like(self._markers) if show_markers else self._markers
            scenes = Scenes(
                fields=fields,
                poses=poses,
                viewpoint=viewpoint,
                lighting=lighting_of(stage, poses, viewpoint, values),
                surfaces=self._appearance.surfaces_of(values, hidden, background),
                background=background,
                distractors=distractors_of(stage, self._scenery_depths, poses, values) if self._kind.is_ours else None,
            )
            yield rows, scenes


def _chosen_cameras(model: mujoco.MjModel, setting: CameraSetting) -> list[int | FreeCamera]:
    listed = list(setting) if isinstance(setting, list | tuple) else [setting]
    if not 1 <= len(listed) <= MAX_CAMERAS:
        raise ValueError(f"camera lists from 1 to {MAX_CAMERAS} cameras, not {len(listed)}.")
    names = [model.camera(number).name for number in range(model.ncam)]
    cameras: list[int | FreeCamera] = []
    for camera in listed:
        if isinstance(camera, Mapping):
            cameras.append(settings.call(FreeCamera, camera, "camera setting"))
        elif not model.ncam:
            raise ValueError(f"The model has no camera {camera!r}, nor any other. Give lookat, distance and azimuth.")
        elif isinstance(camera, str) or str(camera) in names:
            cameras.append(names.index(checks.choose("camera", str(camera), filter(None, names))))
        else:
            cameras.append(settings.convert("camera", camera, Annotated[int, settings.between(0, model.ncam - 1)]))
    return cameras


def _camera_names(model: mujoco.MjModel, cameras: list[int | FreeCamera]) -> tuple[str, ...]:
    """Names that can be part of a column's. A camera without one is called by its place in the list."""
    own_names = [camera.name if isinstance(camera, FreeCamera) else model.camera(camera).name for camera in cameras]
    names = tuple(word(name or "") or f"camera{place}" for place, name in enumerate(own_names))
    if len(set(names)) < len(names):
        raise ValueError(f"Each camera needs a name of its own, and these are called {list(names)}.")
    return names


def _agent_scale(model: mujoco.MjModel) -> float:
    """The radius of the largest geom that moves, or 1 if none does."""
    return float(model.geom_rbound[framing.can_move(model)[model.geom_bodyid]].max(initial=0)) or 1.0


def _part_names(model: mujoco.MjModel, parts: Parts) -> dict[str, np.ndarray]:
    """A skin belongs to the part of its first bone. A flex is a part by its own name."""
    flexes = [word(mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, flex) or "") for flex in range(model.nflex)]
    return {
        "geom": parts.geoms,
        "site": parts.sites,
        "flex": np.array(flexes, object),
        "skin": parts.bodies[model.skin_bonebodyid[model.skin_boneadr]],
    }
