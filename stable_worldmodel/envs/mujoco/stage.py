"""What both renderers draw: a copy of the model with its sites as geoms and spare floor patterns."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtObj

from stable_worldmodel._internal import checks
from stable_worldmodel.envs.mujoco.space import Fields

OWN = "swm:"
"""The prefix of what a stage adds to a model."""

_Y, _X = np.mgrid[:32, :32]
PATTERNS = {
    "checker": (_X < 16) ^ (_Y < 16),
    "stripes": _X < 16,
    "dots": np.hypot(_X - 15.5, _Y - 15.5) < 9,
    "diagonals": (_X + _Y) % 32 < 16,
    "speckles": np.kron(np.random.default_rng(0).random((8, 8)) < 0.5, np.ones((4, 4))),
}
_VISIBLE_GROUPS = 3
_PLACING = ("body_pos", "body_quat", "geom_pos", "geom_size")
_SHOWN = (*_PLACING, "geom_rgba", "mat_rgba", "site_pos")
_POSES = ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir", "flexvert_xpos")


class Stage:
    """A model that is posed but never stepped.

    Args:
        spec, source: a model before and after compilation.
        camera: a name or number, or the `lookat`, `distance`, `azimuth` and `elevation` of a fixed one.
            None takes the model's first camera, or looks at the whole scene.

    Attributes:
        geoms, site_geoms: the stage's geom for each geom of the source, and for each of `sites`.
        distance: from the camera to the moving bodies, along its axis.
    """

    def __init__(self, spec: mujoco.MjSpec, source: mujoco.MjModel, camera: Any) -> None:
        spec = spec.copy()
        spec.compiler.discardvisual = spec.compiler.fusestatic = False  # compiling the source has done both
        self.sites = np.flatnonzero(source.site_group < _VISIBLE_GROUPS)
        _add_sites(spec, source, self.sites)
        _add_patterns(spec)
        camera = _add_camera(spec, source, camera)
        # mujoco-warp compiles the headlight into its kernel; as an ordinary light it can differ by row.
        lamp = spec.visual.headlight
        spec.worldbody.add_light(
            name=f"{OWN}headlight",
            type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
            castshadow=False,
            **{name: getattr(lamp, name) for name in ("active", "ambient", "diffuse", "specular")},
        )
        lamp.active = False
        for element in [*spec.sensors, *spec.equalities]:
            spec.delete(element)
        self.model = model = spec.compile()

        self.data, self.headlight = mujoco.MjData(model), model.light(f"{OWN}headlight").id
        self.camera = model.camera(camera).id
        self.site_geoms = np.array([model.geom(f"{OWN}{i}").id for i in self.sites], int)
        self.geoms = np.delete(np.arange(model.ngeom), self.site_geoms)
        model.geom_sameframe[:] = 0
        # A suite may have edited its model after compiling it.
        self._edited: set[str] = set()
        self._pristine = self._translate({name: getattr(source, name)[None] for name in _SHOWN}, 1)
        for name, values in self._pristine.items():
            setattr(model, name, values[0])
        self.place({"qpos": source.qpos0[None]}, {}, 0)
        forward = -self.data.cam_xmat[self.camera, 2::3]
        moving = self.data.xipos[model.body_weldid > 0]
        self.distance = max(float((moving.mean(0) - self.data.cam_xpos[self.camera]) @ forward), 0.1)
        for pattern in PATTERNS:
            model.mat(OWN + pattern).texrepeat = 8 / self.distance

    @property
    def visible(self) -> np.ndarray:
        return (self.model.geom_group < _VISIBLE_GROUPS) & (self.colors()[:, 3] > 0)

    def colors(self) -> np.ndarray:
        """Each geom's RGBA, which is its material's unless it has one of its own."""
        model, colors = self.model, self.model.geom_rgba.copy()
        inherits = (model.geom_matid >= 0) & (colors == (0.5, 0.5, 0.5, 1)).all(1)
        colors[inherits] = model.mat_rgba[model.geom_matid[inherits]]
        return colors

    def exposure(self, upwards: bool) -> np.ndarray:
        """How strongly each channel is lit on a surface that faces up, or else faces the camera."""
        model, backward = self.model, self.data.cam_xmat[self.camera, 2::3]
        towards = -self.data.light_xdir
        towards[self.headlight] = backward
        facing = (towards @ ((0, 0, 1) if upwards else backward)).clip(0)
        return (model.light_active @ (model.light_ambient + facing[:, None] * model.light_diffuse)).clip(0.5)

    def _translate(self, edits: Mapping[str, np.ndarray], count: int) -> Fields:
        fields = Fields(self.model, count)
        for name in (name for name in _SHOWN if name in edits):
            values = edits[name]
            if name == "site_pos":
                fields["geom_pos"][:, self.site_geoms] = values[:, self.sites]
            else:
                fields[name][:, self.geoms if name.startswith("geom") else slice(values.shape[1])] = values
        return fields

    def place(self, state: Mapping[str, np.ndarray], fields: Mapping[str, np.ndarray], row: int) -> None:
        """Pose `self.data` as one row."""
        for name in self._edited - fields.keys():
            setattr(self.model, name, self._pristine[name][0])
        self._edited = fields.keys() & _PLACING
        for name in self._edited:
            setattr(self.model, name, fields[name][row])
        for name, values in state.items():
            getattr(self.data, name).flat = values[row]
        for step in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex):
            step(self.model, self.data)

    def poses(self, state: Mapping[str, np.ndarray], edits: Mapping[str, np.ndarray]) -> Fields:
        """For each row, the source model's `edits` as the stage's fields, and where everything then is."""
        count = len(state["qpos"])
        self.place({}, {}, 0)  # undoes the last row's edits, since fields start from the model
        fields = self._translate(edits, count)
        live = {name: getattr(self.data, name) for name in _POSES}
        poses = {name: np.empty((count, *values.shape)) for name, values in live.items()}
        for row in range(count):
            self.place(state, fields, row)
            for name, values in live.items():
                poses[name][row] = values
        self.place({}, {}, 0)
        fields.update(poses)
        return fields


def _add_sites(spec: mujoco.MjSpec, source: mujoco.MjModel, sites: np.ndarray) -> None:
    """mujoco-warp draws no sites, and suites mark their targets with them."""
    bodies = spec.bodies
    for i in sites:
        site = source.site(i)
        bodies[site.bodyid[0]].add_geom(
            name=f"{OWN}{i}",
            type=int(site.type[0]),
            fromto=[np.nan] * 6,  # unset, whatever the model's defaults say
            material=source.mat(site.matid[0]).name if site.matid[0] >= 0 else "",
            **{name: getattr(site, name) for name in ("size", "pos", "quat", "rgba")},
            **dict.fromkeys(("mass", "contype", "conaffinity", "group", "castshadow"), 0),
        )


def _add_patterns(spec: mujoco.MjSpec) -> None:
    for name, dark in PATTERNS.items():
        texture = spec.add_texture(name=OWN + name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=32, height=32)
        texture.data = np.repeat(np.where(dark, 200, 255), 3).astype(np.uint8).tobytes()
        material = spec.add_material(name=OWN + name, texuniform=True, specular=0, reflectance=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = OWN + name


def _add_camera(spec: mujoco.MjSpec, source: mujoco.MjModel, camera: Any) -> str:
    """Returns the camera's name in `spec`."""
    if camera is None:
        camera = 0 if source.ncam else {}
    if not isinstance(camera, Mapping):
        if isinstance(camera, str):
            names = filter(None, (source.camera(i).name for i in range(source.ncam)))
            camera = mujoco.mj_name2id(source, mjtObj.mjOBJ_CAMERA, checks.choose("camera", camera, names))
        chosen = spec.cameras[checks.whole("camera", camera, 0, source.ncam - 1)]
        chosen.name = chosen.name or f"{OWN}camera"
        return chosen.name
    whole = source.vis.global_
    view = {"lookat": source.stat.center, "distance": 2 * source.stat.extent}
    view |= {"azimuth": whole.azimuth, "elevation": whole.elevation}
    view |= checks.entries("camera setting", camera, view)
    if np.shape(view["lookat"]) != (3,):
        raise ValueError(f"The camera's lookat is three numbers, not {view['lookat']!r}.")
    yaw, pitch = (np.radians(checks.number(name, view[name])) for name in ("azimuth", "elevation"))
    forward = np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])
    right = np.array([np.sin(yaw), -np.cos(yaw), 0])
    position = np.subtract(view["lookat"], checks.number("distance", view["distance"], 1e-3) * forward)
    axes = [*right, *np.cross(right, forward)]
    return spec.worldbody.add_camera(name=f"{OWN}camera", pos=position, xyaxes=axes, fovy=whole.fovy).name
