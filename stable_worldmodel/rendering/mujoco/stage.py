"""The model that is drawn: a copy with its sites as geoms, further cameras and spare floor patterns."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import mujoco
import numpy as np

from stable_worldmodel._internal.settings import between
from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.posing import Poser

OWN = "swm:"
"""The prefix of what a stage adds to a model."""

_Y, _X = np.mgrid[:32, :32]
FLOOR_PATTERNS = {
    "checker": (_X < 16) ^ (_Y < 16),
    "stripes": _X < 16,
    "dots": np.hypot(_X - 15.5, _Y - 15.5) < 9,
    "diagonals": (_X + _Y) % 32 < 16,
    "speckles": np.kron(np.random.default_rng(0).random((8, 8)) < 0.5, np.ones((4, 4))),
}
PLAIN_FLOOR = 1
FIRST_FLOOR_PATTERN = 2
"""Values of `floor.texture`. 0 is the model's own."""
FLOOR_INK = 200
"""How bright a floor pattern's dark texels are, out of 255."""

_EDITABLE = ("body_pos", "body_quat", "geom_pos", "geom_size", "geom_rgba", "mat_rgba", "site_pos")
_DIMMEST_EXPOSURE = 0.5


@dataclass(frozen=True)
class FreeCamera:
    """A camera that is fixed to the world, in the terms of MuJoCo's viewer. What is None comes from the model."""

    lookat: tuple[float, float, float] | None = None
    distance: Annotated[float, between(1e-9)] | None = None
    azimuth: float | None = None
    elevation: float | None = None
    name: str | None = None


def free_axes(azimuth: float, elevation: float) -> np.ndarray:
    """The rows point right, up and forward."""
    yaw = np.radians(azimuth)
    pitch = np.radians(elevation)
    forward = np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])
    right = np.array([np.sin(yaw), -np.cos(yaw), 0])
    return np.array([right, np.cross(right, forward), forward])


@dataclass(frozen=True)
class Camera:
    """Attributes:
    id: in the stage's model.
    distance: to the moving bodies, along its axis.
    near, far: the depths between which it sees.
    """

    id: int
    distance: float
    near: float
    far: float
    fovy: float
    orthographic: bool

    def view_height(self, depth: np.ndarray | float) -> np.ndarray | float:
        """In metres."""
        return self.fovy + 0 * depth if self.orthographic else 2 * depth * np.tan(np.radians(self.fovy) / 2)


@dataclass(frozen=True)
class Part:
    """Things that share their appearance factors.

    Attributes:
        geoms, flexes, skins: the visible ones, in the stage's model.
        tint: its largest element's colour, from 0 to 255.
        exposure: how strongly each channel is lit where the part faces the camera; on a floor, where it faces up.
        radius: of its largest element.
    """

    name: str
    geoms: np.ndarray
    flexes: np.ndarray
    skins: np.ndarray
    tint: np.ndarray
    exposure: np.ndarray
    has_texture: bool
    radius: float

    @property
    def is_floor(self) -> bool:
        return self.name == "floor"

    @property
    def color(self) -> np.ndarray:
        """How the part looks as the model paints it."""
        return np.rint(self.tint * self.exposure).clip(0, 255)


class Stage:
    """A model that is posed but never stepped.

    Args:
        spec, source: a model before and after compilation.
        cameras: each is the number of one of the source's, or a free one.
        part_names: for `geom`, `site`, `flex` and `skin`, the part that each belongs to, or ''.
        nearest: the least that a camera's `distance` may be.

    Attributes:
        model: not to be written to; another thread may be posing it.
        rest: the poses at the model's reference state.
        headlight: the number of the light that follows the camera.
    """

    def __init__(
        self,
        spec: mujoco.MjSpec,
        source: mujoco.MjModel,
        cameras: Sequence[int | FreeCamera],
        part_names: Mapping[str, np.ndarray],
        nearest: float,
    ) -> None:
        spec = spec.copy()
        spec.compiler.discardvisual = False  # compiling the source has done both
        spec.compiler.fusestatic = False
        self._sites = np.flatnonzero(source.site_group < materials.VISIBLE_GROUPS)
        _add_sites(spec, source, self._sites)
        _add_floor_patterns(spec)
        camera_names = [_add_camera(spec, source, camera, number) for number, camera in enumerate(cameras)]
        _add_headlight(spec)
        for element in [*spec.sensors, *spec.equalities]:
            spec.delete(element)
        self.model = model = spec.compile()

        self.headlight = model.light(f"{OWN}headlight").id
        self._site_geoms = np.array([model.geom(f"{OWN}{site}").id for site in self._sites], int)
        self._geoms = np.delete(np.arange(model.ngeom), self._site_geoms)
        model.geom_sameframe[:] = 0
        # A suite may have edited its model after compiling it.
        self._pristine = {name: getattr(model, name) for name in _EDITABLE}
        for name, values in self.translate({name: getattr(source, name)[None] for name in _EDITABLE}).items():
            setattr(model, name, values[0])
        self._pristine = {name: getattr(model, name).copy() for name in _EDITABLE}

        self.poser = Poser(model)
        self.rest = self.poser.poses({"qpos": source.qpos0[None]})
        with self.poser.posed({"qpos": source.qpos0[None]}, row=0) as data:
            subject = data.xipos[model.body_weldid > 0].mean(axis=0)
        self.cameras = [self._camera(model.camera(name).id, source, subject, nearest) for name in camera_names]
        self.floor_repeat = 8 / self.cameras[0].distance
        for pattern in FLOOR_PATTERNS:
            model.mat(OWN + pattern).texrepeat = self.floor_repeat
        self.parts = self._parts(part_names)

    def translate(self, edits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Per-row fields of the source model as those of the stage. What cannot be seen is left out."""
        fields: dict[str, np.ndarray] = {}
        for name in _EDITABLE:
            if name not in edits:
                continue
            values = edits[name]
            target = "geom_pos" if name == "site_pos" else name
            fields[target] = self.field(fields, target, len(values))
            if name == "site_pos":
                fields[target][:, self._site_geoms] = values[:, self._sites]
            elif name.startswith("geom"):
                fields[target][:, self._geoms] = values
            else:
                fields[target][:, : values.shape[1]] = values
        return fields

    def field(self, fields: Mapping[str, np.ndarray], name: str, count: int) -> np.ndarray:
        """A new array with a field's value in each row: the one in `fields`, or else the model's own."""
        if name in fields:
            return fields[name].copy()
        own = self._pristine[name] if name in self._pristine else getattr(self.model, name)
        return np.repeat(own[None], count, axis=0)

    def copy_model(self) -> mujoco.MjModel:
        with self.poser.lock:
            return copy.copy(self.model)

    def _camera(self, number: int, source: mujoco.MjModel, subject: np.ndarray, nearest: float) -> Camera:
        forward = -self.rest.cam_xmat[0, number, 2::3]
        distance = max(float((subject - self.rest.cam_xpos[0, number]) @ forward), nearest)
        # The model's clipping planes hold, unless a vast or tiny scene would make them cut what moves.
        extent = source.stat.extent
        return Camera(
            id=number,
            distance=distance,
            near=min(source.vis.map.znear * extent, 0.1 * distance),
            far=max(source.vis.map.zfar * extent, 10 * distance),
            fovy=float(self.model.cam_fovy[number]),
            orthographic=self.model.cam_projection[number] == int(mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC),
        )

    def _parts(self, part_names: Mapping[str, np.ndarray]) -> list[Part]:
        model = self.model
        geom_names = np.empty(model.ngeom, object)
        geom_names[self._geoms] = part_names["geom"]
        geom_names[self._site_geoms] = part_names["site"][self._sites]
        names = {"geom": geom_names, "flex": part_names["flex"], "skin": part_names["skin"]}
        names = {kind: np.where(materials.is_visible(model, kind), owners, "") for kind, owners in names.items()}
        parts = []
        for name in filter(None, dict.fromkeys(np.concatenate(list(names.values())))):
            members = {kind: np.flatnonzero(owners == name) for kind, owners in names.items()}
            kind = next(kind for kind, numbers in members.items() if len(numbers))
            largest = members[kind][model.geom_rbound[members[kind]].argmax() if kind == "geom" else 0]
            texture = materials.texture_of(model, materials.materials_of(model, kind)[largest])
            part = Part(
                name=name,
                geoms=members["geom"],
                flexes=members["flex"],
                skins=members["skin"],
                tint=materials.colors_of(model, kind)[largest, :3] * materials.mean_color(model, texture),
                exposure=self._exposure(upwards=name == "floor"),
                has_texture=texture >= 0,
                radius=float(model.geom_rbound[largest]) if kind == "geom" else 0.0,
            )
            parts.append(part)
        return parts

    def _exposure(self, upwards: bool) -> np.ndarray:
        model = self.model
        backward = self.rest.cam_xmat[0, self.cameras[0].id, 2::3]
        towards_lights = -self.rest.light_xdir[0]
        towards_lights[self.headlight] = backward
        facing = (towards_lights @ ((0, 0, 1) if upwards else backward)).clip(min=0)
        light = model.light_active @ (model.light_ambient + facing[:, None] * model.light_diffuse)
        return light.clip(min=_DIMMEST_EXPOSURE)


def _add_sites(spec: mujoco.MjSpec, source: mujoco.MjModel, sites: np.ndarray) -> None:
    """Suites mark their targets with sites. As geoms, they need no code of their own in any renderer."""
    bodies = spec.bodies
    for number in sites:
        site = source.site(number)
        is_mesh = site.type[0] == int(mujoco.mjtGeom.mjGEOM_MESH)
        bodies[site.bodyid[0]].add_geom(
            name=f"{OWN}{number}",
            type=int(site.type[0]),
            fromto=[np.nan] * 6,  # unset, whatever the model's defaults say
            material=source.mat(site.matid[0]).name if site.matid[0] >= 0 else "",
            meshname=source.mesh(source.site_dataid[number]).name if is_mesh else "",
            **{name: getattr(site, name) for name in ("size", "pos", "quat", "rgba")},
            **dict.fromkeys(("mass", "contype", "conaffinity", "group", "castshadow"), 0),
        )


def _add_floor_patterns(spec: mujoco.MjSpec) -> None:
    for name, dark in FLOOR_PATTERNS.items():
        texture = spec.add_texture(name=OWN + name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=32, height=32)
        texture.data = np.repeat(np.where(dark, FLOOR_INK, 255), 3).astype(np.uint8).tobytes()
        material = spec.add_material(name=OWN + name, texuniform=True, specular=0, reflectance=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = OWN + name


def _add_headlight(spec: mujoco.MjSpec) -> None:
    """As an ordinary light, the headlight can differ from row to row."""
    lamp = spec.visual.headlight
    spec.worldbody.add_light(
        name=f"{OWN}headlight",
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        castshadow=False,
        **{name: getattr(lamp, name) for name in ("active", "ambient", "diffuse", "specular")},
    )
    lamp.active = False


def _add_camera(spec: mujoco.MjSpec, source: mujoco.MjModel, camera: int | FreeCamera, number: int) -> str:
    """Returns the camera's name in `spec`."""
    name = f"{OWN}camera{number}"
    if not isinstance(camera, FreeCamera):
        chosen = [each for each in spec.cameras if not each.name.startswith(f"{OWN}free")][camera]
        chosen.name = chosen.name or name
        return chosen.name
    viewer = source.vis.global_
    lookat = source.stat.center if camera.lookat is None else camera.lookat
    distance = 2 * source.stat.extent if camera.distance is None else camera.distance
    right, up, forward = free_axes(
        azimuth=viewer.azimuth if camera.azimuth is None else camera.azimuth,
        elevation=viewer.elevation if camera.elevation is None else camera.elevation,
    )
    position = np.subtract(lookat, distance * forward)
    return spec.worldbody.add_camera(
        name=f"{OWN}free{number}", pos=position, xyaxes=[*right, *up], fovy=viewer.fovy
    ).name
