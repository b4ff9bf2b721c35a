"""The appearance factors of any MuJoCo model: colours, floor texture, lights and camera."""

import mujoco
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.mujoco.parts import Parts
from stable_worldmodel.envs.mujoco.space import Effect, Fields, assign, multiply, number
from stable_worldmodel.envs.mujoco.stage import OWN, PATTERNS, Stage
from stable_worldmodel.variation import Constraint, contrast

_RGB = int(mujoco.mjtTextureRole.mjTEXROLE_RGB)
_TRAINING_TEXTURES = 5
_DISTINCT_PARTS = 8  # later parts differ from these, but the cube has no room for all to differ from each other
_LIGHT = ("light_ambient", "light_diffuse", "light_specular")


def appearance_factors(stage: Stage, parts: Parts) -> tuple[dict[str, spaces.Factor], list[Constraint]]:
    """At its default a colour leaves the part as the model paints it; any other value paints it plain."""
    model = stage.model
    owners = np.empty(model.ngeom, object)
    owners[stage.geoms], owners[stage.site_geoms] = parts.geoms, parts.sites[stage.sites]
    owners[~stage.visible] = ""
    leaves: dict[str, spaces.Factor] = {}
    for part in filter(None, dict.fromkeys(owners)):
        geoms = np.flatnonzero(owners == part)
        largest = geoms[model.geom_rbound[geoms].argmax()]
        texture = model.mat_texid[model.geom_matid[largest], _RGB] if model.geom_matid[largest] >= 0 else -1
        tint = stage.colors()[largest, :3] * _mean_color(model, texture)
        exposure = stage.exposure(upwards=part == "floor")
        color = np.rint(tint * exposure).clip(0, 255)
        material = model.mat(f"{OWN}checker").id if part == "floor" and texture >= 0 else -1
        paint = _paint(geoms, stage.colors()[geoms, 3], material, exposure)
        leaves[f"{part}.color"] = spaces.RGBBox(init_value=color, apply=paint)
        if part == "floor":
            leaves["floor.texture"] = spaces.Discrete(
                _TRAINING_TEXTURES,
                0,
                limits=(0, len(PATTERNS) + 1),
                kind="appearance",
                apply=_texture(model, geoms, tint),
            )
    fronts = [key for key in leaves if not key.startswith(("floor.", "background."))]
    leaves.setdefault("background.color", spaces.RGBBox(init_value=sky_color(model)))
    colors = [key for key in leaves if key.endswith(".color")]
    constraints = [
        constraint
        for i, front in enumerate(fronts)
        for constraint in contrast(front, *(key for key in colors if key not in fronts[min(i, _DISTINCT_PARTS) :]))
    ]

    def look(default: object, spread: float, limits: tuple[float, float], apply: Effect) -> spaces.Box:
        return number(default, spread, limits, apply, "appearance")

    leaves["light.intensity"] = look(1.0, 0.25, (0, 4), multiply(_LIGHT))
    if model.nlight > 1:
        leaves["light.direction"] = look((0, 0), 0.4, (-3, 3), _tilt_lights)
    leaves["camera.angle_delta"] = look((0, 0), 5, (-180, 180), _orbit(stage))
    leaves["camera.distance"] = look(1.0, 0.1, (0.2, 5), _dolly(stage))
    fovy = model.cam_fovy[stage.camera]
    leaves["camera.fovy"] = look(fovy, 0.1 * fovy, (0.1 * fovy, 179), assign("cam_fovy", stage.camera))
    return leaves, constraints


def sky_color(model: mujoco.MjModel) -> np.ndarray:
    skies = np.flatnonzero(model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
    return np.rint(_mean_color(model, skies[0])) if len(skies) else np.zeros(3)


def _mean_color(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """From 0 to 255; white where there is no texture."""
    if texture < 0:
        return np.full(3, 255.0)
    channels, start = model.tex_nchannel[texture], model.tex_adr[texture]
    size = model.tex_width[texture] * model.tex_height[texture] * channels
    return model.tex_data[start : start + size].reshape(-1, channels)[::7, :3].mean(0) * np.ones(3)


def _paint(geoms: np.ndarray, alpha: np.ndarray, material: int, exposure: np.ndarray) -> Effect:
    """Scenes are lit from half to twice full strength, so paint is chosen to look like its label when lit."""

    def apply(fields: Fields, rows: np.ndarray, colors: np.ndarray) -> None:
        # mujoco-warp rounds down, so a fully lit surface would otherwise fall one short of its label.
        fields["geom_rgba"][rows[:, None], geoms, :3] = (colors[:, None] + 0.25) / 255 / exposure
        fields["geom_rgba"][rows[:, None], geoms, 3] = alpha
        fields["geom_matid"][rows[:, None], geoms] = material

    return apply


def _texture(model: mujoco.MjModel, geoms: np.ndarray, color: np.ndarray) -> Effect:
    """0 is the model's own, 1 is plain, and the others are `PATTERNS`."""
    materials = np.array([-1, -1, *(model.mat(OWN + name).id for name in PATTERNS)])

    def apply(fields: Fields, rows: np.ndarray, textures: np.ndarray) -> None:
        unpainted = (fields["geom_rgba"][rows, geoms[0]] == model.geom_rgba[geoms[0]]).all(1)
        fields["geom_rgba"][rows[unpainted, None], geoms, :3] = color / 255
        fields["geom_matid"][rows[:, None], geoms] = materials[textures, None]

    return apply


def _tilt_lights(fields: Fields, rows: np.ndarray, offsets: np.ndarray) -> None:
    directions = fields["light_xdir"][rows]
    directions[..., :2] += offsets[:, None]
    fields["light_xdir"][rows] = directions / np.linalg.norm(directions, axis=-1, keepdims=True).clip(1e-9)


def _turn(degrees: np.ndarray, first: int, second: int) -> np.ndarray:
    """Rotation matrices that turn axis `first` towards axis `second`."""
    turn, angle = np.tile(np.eye(3), (len(degrees), 1, 1)), np.radians(degrees)
    turn[:, first, first] = turn[:, second, second] = np.cos(angle)
    turn[:, second, first], turn[:, first, second] = np.sin(angle), -np.sin(angle)
    return turn


def _orbit(stage: Stage) -> Effect:
    """Degrees round the vertical and up, about the point that the camera looks at."""

    def apply(fields: Fields, rows: np.ndarray, angles: np.ndarray) -> None:
        before = fields["cam_xmat"][rows, stage.camera].reshape(-1, 3, 3)
        after = _turn(angles[:, 0], 0, 1) @ before @ _turn(-angles[:, 1], 1, 2)
        fields["cam_xpos"][rows, stage.camera] += stage.distance * (after - before)[..., 2]
        fields["cam_xmat"][rows, stage.camera] = after.reshape(-1, 9)

    return apply


def _dolly(stage: Stage) -> Effect:
    def apply(fields: Fields, rows: np.ndarray, scales: np.ndarray) -> None:
        back = fields["cam_xmat"][rows, stage.camera, 2::3]
        fields["cam_xpos"][rows, stage.camera] += stage.distance * (scales[:, None] - 1) * back

    return apply
