"""Things that stand or move in the first camera's view, and touch nothing."""

import mujoco
import numpy as np

from stable_worldmodel.envs.mujoco import framing
from stable_worldmodel.envs.mujoco.factors.values import Values
from stable_worldmodel.rendering import scenery
from stable_worldmodel.rendering.mujoco.posing import Poses
from stable_worldmodel.rendering.mujoco.scenes import Distractors
from stable_worldmodel.rendering.mujoco.stage import Stage

_RAYS = 17
_FURTHEST = 1.4
"""Where no scenery is nearer, a distractor floats at this multiple of the distance to what moves."""
_SURVEYED_VIEW = 0.96
_USED_VIEW = 0.86
"""The shares of the view that the rays cover, and that distractors do."""
_CLEARANCE = 1.6
"""How many of its radii a distractor keeps in front of the scenery, along the line of sight."""


def scenery_depths(stage: Stage, start: mujoco.MjData) -> np.ndarray:
    """On a grid over the first camera's view, the depth of what is fixed to the world; infinite towards the sky."""
    model = stage.model
    camera = stage.cameras[0]
    rotation = start.cam_xmat[camera.id].reshape(3, 3)
    across, down = np.meshgrid(*[np.linspace(-_SURVEYED_VIEW / 2, _SURVEYED_VIEW / 2, _RAYS)] * 2)
    lateral = camera.view_height(1.0) * (across[..., None] * rotation[:, 0] - down[..., None] * rotation[:, 1])
    origins = start.cam_xpos[camera.id] + (lateral if camera.orthographic else np.zeros_like(lateral))
    rays = (np.zeros_like(lateral) if camera.orthographic else lateral) - rotation[:, 2]

    groups = model.geom_group.copy()
    model.geom_group[framing.can_move(model)[model.geom_bodyid]] = mujoco.mjNGROUP - 1
    depths = np.array(
        [
            mujoco.mj_ray(model, start, origin, ray, framing.SHOWN_GROUPS, True, -1, None)
            for origin, ray in zip(origins.reshape(-1, 3), rays.reshape(-1, 3), strict=True)
        ]
    )
    model.geom_group = groups
    return np.where((depths < 0) | (depths > camera.far), np.inf, depths).reshape(_RAYS, _RAYS)


def distractors_of(stage: Stage, depths: np.ndarray, poses: Poses, values: Values) -> Distractors | None:
    """Each lies on the scenery behind its place in the picture, which is that of the camera without its factors."""
    if not values.varies("distractor.number"):
        return None
    camera = stage.cameras[0]
    numbers = values["distractor.number"]
    count = int(numbers.max())
    places = scenery.distractor_places(values["distractor.position"], values["distractor.speed"], values.steps, count)
    offsets = _USED_VIEW * (places - 0.5)

    depth = _between(depths.clip(max=_FURTHEST * camera.distance), (offsets / _SURVEYED_VIEW + 0.5) * (_RAYS - 1))
    scale = values["distractor.scale"][:, None]
    depth = np.maximum(depth - _CLEARANCE * scale * camera.view_height(depth), 0.2 * depth)
    view = np.asarray(camera.view_height(depth))
    seen = np.stack([offsets[..., 0] * view, -offsets[..., 1] * view, -depth], axis=-1)
    rotation = poses.cam_xmat[:, camera.id].reshape(-1, 1, 3, 3)
    return Distractors(
        positions=poses.cam_xpos[:, camera.id, None] + (rotation * seen[:, :, None]).sum(axis=-1),
        radii=np.where(np.arange(count) < numbers[:, None], scale * view, 0),
        shape=values["distractor.shape"],
        color=values["distractor.color"],
    )


def _between(grid: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The grid's value at each (column, row), which lies strictly inside it."""
    column = at[..., 0].astype(int)
    row = at[..., 1].astype(int)
    rightward = at[..., 0] - column
    above = grid[row, column] + rightward * (grid[row, column + 1] - grid[row, column])
    below = grid[row + 1, column] + rightward * (grid[row + 1, column + 1] - grid[row + 1, column])
    return above + (at[..., 1] - row) * (below - above)
