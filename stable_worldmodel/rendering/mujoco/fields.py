"""Scenes in the terms of MuJoCo's own renderers, which read them from a model and its data."""

import numpy as np

from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.scenes import Scenes
from stable_worldmodel.rendering.mujoco.stage import FLOOR_PATTERNS, OWN, Stage

MODEL_FIELDS = (
    *("geom_size", "geom_rgba", "geom_matid", "mat_rgba", "cam_fovy"),
    *("light_ambient", "light_diffuse", "light_specular"),
)
DATA_FIELDS = ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir", "flexvert_xpos")

_OUT_OF_SIGHT = 1e3
"""Hidden geoms lie this many times as far off as a camera sees."""


def fields_of(stage: Stage, scenes: Scenes) -> dict[str, np.ndarray]:
    """Each of `MODEL_FIELDS` and `DATA_FIELDS`, with a row for each frame."""
    fields = {name: stage.field(scenes.fields, name, len(scenes)) for name in MODEL_FIELDS}
    fields |= {name: getattr(scenes.poses, name).copy() for name in DATA_FIELDS}

    viewpoint = scenes.viewpoint
    camera = stage.cameras[viewpoint.camera]
    fields["cam_xpos"][:, camera.id] = viewpoint.position
    fields["cam_xmat"][:, camera.id] = viewpoint.rotation.reshape(-1, 9)
    fields["cam_fovy"][:, camera.id] = viewpoint.fovy

    lighting = scenes.lighting
    fields["light_xdir"] = lighting.directions
    for name in ("light_ambient", "light_diffuse", "light_specular"):
        fields[name] *= (lighting.intensity[:, None] * lighting.color)[:, None]

    for number, part in enumerate(stage.parts):
        _restyle(fields, stage, scenes, number)
        hidden = np.flatnonzero(scenes.surfaces.hidden[:, number])
        fields["geom_xpos"][hidden[:, None], part.geoms] -= _OUT_OF_SIGHT * camera.far
    return fields


def sky_colors(scenes: Scenes) -> np.ndarray:
    """The background's colour under each frame's light, (rows, 3) uint8."""
    gain = scenes.lighting.intensity[:, None] * scenes.lighting.color
    return np.rint(scenes.background.color * gain).clip(0, 255).astype(np.uint8)


def _restyle(fields: dict[str, np.ndarray], stage: Stage, scenes: Scenes, number: int) -> None:
    """Scenes are lit from half to twice full strength, so paint is chosen to look like its label when lit."""
    model = stage.model
    part = stage.parts[number]
    painted = scenes.surfaces.painted[:, number]
    rows = np.flatnonzero(painted)[:, None]
    # mujoco-warp rounds down, so a fully lit surface would otherwise fall one short of its label.
    paint = (scenes.surfaces.colors[rows, number] + 0.25) / 255 / part.exposure
    fields["geom_rgba"][rows, part.geoms, :3] = paint
    fields["geom_rgba"][rows, part.geoms, 3] = materials.colors_of(model)[part.geoms, 3]
    fields["geom_matid"][rows, part.geoms] = model.mat(f"{OWN}checker").id if part.is_floor and part.has_texture else -1
    if not part.is_floor:
        return
    by_value = np.array([-1, -1, *(model.mat(OWN + name).id for name in FLOOR_PATTERNS)])
    textures = scenes.surfaces.textures[:, number]
    rows = np.flatnonzero(textures)[:, None]
    fields["geom_matid"][rows, part.geoms] = by_value[textures[rows]]
    fields["geom_rgba"][np.flatnonzero((textures > 0) & ~painted)[:, None], part.geoms, :3] = part.tint / 255
