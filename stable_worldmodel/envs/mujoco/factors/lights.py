"""The strength, colour and direction of a scene's lights."""

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.mujoco.factors.values import Values, around
from stable_worldmodel.rendering import scenery
from stable_worldmodel.rendering.mujoco.posing import Poses
from stable_worldmodel.rendering.mujoco.scenes import Lighting, Viewpoint
from stable_worldmodel.rendering.mujoco.stage import Stage


def light_factors(stage: Stage) -> dict[str, spaces.Factor]:
    factors: dict[str, spaces.Factor] = {"light.intensity": around(1.0, spread=0.25, limits=(0, 4))}
    if np.delete(stage.model.light_active, stage.headlight).any():
        factors["light.direction"] = around((0, 0), spread=0.4, limits=(-3, 3))
    factors["light.color"] = scenery.light_color()
    return factors


def lighting_of(stage: Stage, poses: Poses, viewpoint: Viewpoint, values: Values) -> Lighting:
    directions = poses.light_xdir
    if values.varies("light.direction"):
        offsets = values["light.direction"]
        tilted = directions.copy()
        tilted[..., :2] += offsets[:, None]
        tilted /= np.linalg.norm(tilted, axis=-1, keepdims=True).clip(min=1e-9)
        directions = np.where(offsets[:, None].any(axis=-1, keepdims=True), tilted, directions)
    directions[:, stage.headlight] = -viewpoint.rotation[..., 2]
    return Lighting(directions, intensity=values["light.intensity"], color=values["light.color"] / 255)
