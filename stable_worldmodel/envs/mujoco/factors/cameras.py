"""Where a camera is and how it looks at the scene. Each factor acts on every camera of an env."""

import mujoco
import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs.mujoco import framing
from stable_worldmodel.envs.mujoco.factors.values import Values, around
from stable_worldmodel.rendering import scenery
from stable_worldmodel.rendering.mujoco.posing import Poses
from stable_worldmodel.rendering.mujoco.scenes import Viewpoint
from stable_worldmodel.rendering.mujoco.stage import Camera, Stage

_WIDEST_FOVY = 179
_LEASH_DEPTHS = (0.6, 1.6)
"""A followed agent stays within these multiples of its first distance."""


def camera_factors(camera: Camera) -> dict[str, spaces.Factor]:
    widest = 10 * camera.fovy if camera.orthographic else max(_WIDEST_FOVY, camera.fovy)
    return {
        "camera.angle_delta": around((0, 0), spread=5, limits=(-180, 180)),
        "camera.distance": around(1.0, spread=0.1, limits=(0.2, 5)),
        "camera.fovy": around(camera.fovy, spread=0.1 * camera.fovy, limits=(0.1 * camera.fovy, widest)),
        "camera.position_delta": scenery.camera_position_delta(axes=3),
        "camera.roll": scenery.camera_roll(),
        "camera.shake": scenery.camera_shake(),
    }


def viewpoint_of(stage: Stage, number: int, poses: Poses, values: Values) -> Viewpoint:
    camera = stage.cameras[number]
    position = poses.cam_xpos[:, camera.id].copy()
    rotation = poses.cam_xmat[:, camera.id].reshape(-1, 3, 3)
    fovy = np.full(values.count, camera.fovy)

    if values.varies("camera.angle_delta"):
        around_vertical, upwards = values["camera.angle_delta"].T
        turned = _turn(around_vertical, 0, towards=1) @ rotation @ _turn(-upwards, 1, towards=2)
        position += camera.distance * (turned - rotation)[..., 2]
        rotation = turned
    if values.varies("camera.fovy"):
        fovy = values["camera.fovy"].astype(float)
        if number > 0:
            fovy = camera.fovy * (fovy / stage.cameras[0].fovy)
            fovy = fovy if camera.orthographic else fovy.clip(max=max(_WIDEST_FOVY, camera.fovy))
    if values.varies("camera.distance"):
        position += camera.distance * (values["camera.distance"][:, None] - 1) * rotation[..., 2]
        if camera.orthographic:
            fovy = fovy * values["camera.distance"]
    if values.varies("camera.position_delta") or values.varies("camera.shake"):
        shift = values["camera.position_delta"].astype(float)
        shift[:, :2] += scenery.shake_offsets(values["camera.shake"], values.steps)
        position += camera.view_height(camera.distance) * (rotation * shift[:, None]).sum(axis=-1)
    if values.varies("camera.roll"):
        rotation = rotation @ _turn(-values["camera.roll"].astype(float), 0, towards=1)
    return Viewpoint(number, position, rotation, fovy)


def _turn(degrees: np.ndarray, axis: int, towards: int) -> np.ndarray:
    """Rotation matrices that turn one axis towards another."""
    angle = np.radians(degrees)
    turn = np.eye(3)[None].repeat(len(degrees), axis=0)
    turn[:, axis, axis] = turn[:, towards, towards] = np.cos(angle)
    turn[:, towards, axis] = np.sin(angle)
    turn[:, axis, towards] = -np.sin(angle)
    return turn


class Leash:
    """Keeps some geoms in the view of a camera that is fixed to the world.

    The camera stands still while they are well inside its view. Beyond that it moves with them, just far enough.
    """

    def __init__(self, stage: Stage, geoms: np.ndarray, start: mujoco.MjData) -> None:
        self._camera = camera = stage.cameras[0]
        self._geoms = geoms
        centres = start.geom_xpos[geoms]
        self._origin = centres.mean(axis=0)
        radius = (np.linalg.norm(centres - self._origin, axis=1) + stage.model.geom_rbound[geoms]).max()
        right, up, back = start.cam_xmat[camera.id].reshape(3, 3).T
        offset = self._origin - start.cam_xpos[camera.id]
        depth = max(-offset @ back, camera.near)

        # The middle of the geoms stays behind six walls: `normals @ movement <= slack`.
        half_view = camera.view_height(depth) / 2
        room = max(half_view - radius / _LEASH_DEPTHS[0], 0.1 * half_view)
        widening = 0 if camera.orthographic else room / depth
        sides = np.array([right, -right, up, -up])
        self._normals = np.array([*(sides + widening * back), back, -back])
        side_slack = (room - sides @ offset).clip(min=0.05 * half_view)
        self._slack = np.array([*side_slack, (1 - _LEASH_DEPTHS[0]) * depth, (_LEASH_DEPTHS[1] - 1) * depth])

    @classmethod
    def if_needed(cls, stage: Stage, start: mujoco.MjData) -> Leash | None:
        model = stage.model
        camera = stage.cameras[0].id
        is_fixed = model.cam_mode[camera] == int(mujoco.mjtCamLight.mjCAMLIGHT_FIXED)
        stands_still = is_fixed and not framing.can_move(model)[model.cam_bodyid[camera]]
        geoms = next((part.geoms for part in stage.parts if part.name == "agent"), np.arange(0))
        travels = framing.can_travel(model, model.geom_bodyid[geoms])
        return cls(stage, geoms, start) if stands_still and travels else None

    def pull(self, poses: Poses) -> None:
        """Move the camera in `poses`."""
        movement = sum(poses.geom_xpos[:, geom] for geom in self._geoms) / len(self._geoms) - self._origin
        strain = ((movement[:, None] * self._normals).sum(axis=-1) / self._slack).max(axis=1).clip(min=1)
        poses.cam_xpos[:, self._camera.id] += movement * (1 - 1 / strain)[:, None]
