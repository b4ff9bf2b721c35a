"""The cameras, lights and skies of a batch of frames, as records."""

import mujoco
import numpy as np

from stable_worldmodel.rendering.mujoco.scenes import Scenes
from stable_worldmodel.rendering.mujoco.stage import Stage
from stable_worldmodel.rendering.raster.lenses import Film
from stable_worldmodel.rendering.raster.records import ATMOSPHERE, CAMERA, LIGHT, NONE

_TO_VIEW_AXES = np.array([1.0, -1.0, -1.0])[:, None]
"""MuJoCo's cameras have their y up and their z back."""


def cameras_of(stage: Stage, scenes: Scenes, film: Film) -> np.ndarray:
    viewpoint = scenes.viewpoint
    camera = stage.cameras[viewpoint.camera]
    cameras = np.empty(len(scenes), CAMERA)
    cameras["position"] = viewpoint.position
    cameras["axes"] = viewpoint.rotation.transpose(0, 2, 1) * _TO_VIEW_AXES
    cameras["near"] = camera.near
    cameras["far"] = camera.far
    cameras["distance"] = camera.distance
    cameras["orthographic"] = camera.orthographic

    if camera.orthographic:
        zoom = camera.fovy / viewpoint.fovy
    else:
        zoom = np.tan(np.radians(camera.fovy) / 2) / np.tan(np.radians(viewpoint.fovy) / 2)
    cameras["focal"] = zoom[:, None] * film.focal
    cameras["center"] = film.center
    return cameras


class Lights:
    """The active lights of a model. The brightest of those that cast shadows does so."""

    def __init__(self, model: mujoco.MjModel) -> None:
        kinds = mujoco.mjtLightType
        self._numbers = np.flatnonzero((model.light_active > 0) & (model.light_type != int(kinds.mjLIGHT_IMAGE)))
        lights = np.zeros(model.nlight, LIGHT)
        for name in ("ambient", "diffuse", "specular", "attenuation"):
            lights[name] = getattr(model, f"light_{name}")
        is_spot = (model.light_type == int(kinds.mjLIGHT_SPOT)) & (model.light_cutoff < 180)
        lights["cutoff_cosine"] = np.where(is_spot, np.cos(np.radians(model.light_cutoff)), -2)
        lights["exponent"] = np.where(is_spot, model.light_exponent, 0)
        lights["directional"] = model.light_type == int(kinds.mjLIGHT_DIRECTIONAL)
        self._template = lights[self._numbers]
        strengths = np.where(model.light_castshadow, model.light_diffuse.sum(axis=1), 0)[self._numbers]
        if strengths.any():
            self._template["casts_shadow"][strengths.argmax()] = True

    def of(self, scenes: Scenes) -> np.ndarray:
        lights = np.repeat(self._template[None], len(scenes), axis=0)
        lights["position"] = scenes.poses.light_xpos.take(self._numbers, axis=1)
        lights["direction"] = scenes.lighting.directions.take(self._numbers, axis=1)
        return lights


def atmospheres_of(scenes: Scenes, sky_texture: int) -> np.ndarray:
    background = scenes.background
    gain = scenes.lighting.intensity[:, None] * scenes.lighting.color
    atmospheres = np.empty(len(scenes), ATMOSPHERE)
    atmospheres["gain"] = gain
    atmospheres["sky_color"] = background.color * gain / 255
    atmospheres["sky_texture"] = np.where(background.painted, NONE, sky_texture)
    atmospheres["picture"] = background.picture
    return atmospheres
