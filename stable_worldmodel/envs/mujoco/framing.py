"""The view of a model whose user names no camera: one that shows what moves, whatever its size."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from stable_worldmodel.envs.mujoco.parts import geom_boxes
from stable_worldmodel.rendering.mujoco import materials
from stable_worldmodel.rendering.mujoco.stage import FreeCamera, free_axes

SHOWN_GROUPS = (np.arange(mujoco.mjNGROUP) < materials.VISIBLE_GROUPS).astype(np.uint8)

_LEAST_SHOWN = 0.5
_LEAST_SIZE = 0.03
"""A model's own camera serves if it sees this share of the agent, and the agent spans this share of its view."""
_POSES = 32
_MOST_POINTS = 64
_NEARBY = 30
"""An object further off than this many times the agent's reach is left out of the view, and so is a longer slide."""
_ROOM_TO_ROAM = 2.2
_ARENA = 20
"""In reaches: the least room about an agent that travels, and the most scenery that its view takes in."""
_MARGIN = 1.1
_TURNS = (0, 45, -45, 90, -90, 180)
_ELEVATIONS = (-20, -45, -75)
_VIEWER_ELEVATION = -45
_GOOD_ENOUGH = 0.7
"""The first direction is taken that scores this share of the best one."""


def start_data(model: mujoco.MjModel) -> mujoco.MjData:
    """Posed at the first keyframe, or else the reference pose."""
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    _pose(model, data)
    return data


def _pose(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    for step in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex):
        step(model, data)


def can_move(model: mujoco.MjModel) -> np.ndarray:
    """For each body."""
    return (model.body_weldid > 0) | (model.body_mocapid[model.body_rootid] >= 0)


def can_travel(model: mujoco.MjModel, bodies: np.ndarray) -> bool:
    """Whether some bodies' trees have more than joints that turn."""
    in_trees = np.isin(model.body_rootid, model.body_rootid[bodies])
    travels = np.isin(model.jnt_type, (int(mjtJoint.mjJNT_FREE), int(mjtJoint.mjJNT_SLIDE)))
    return bool((travels & in_trees[model.jnt_bodyid]).any() or (model.body_mocapid[in_trees] >= 0).any())


@dataclass(frozen=True)
class _Subject:
    """Balls that cover what moves: its visible geoms, then the vertices of flexes."""

    geoms: np.ndarray
    radii: np.ndarray
    is_agent: np.ndarray

    def centres(self, data: mujoco.MjData) -> np.ndarray:
        return np.concatenate([data.geom_xpos[self.geoms], data.flexvert_xpos])


def default_camera(model: mujoco.MjModel, is_agent: np.ndarray) -> int | FreeCamera:
    """The first of the model's cameras that shows the agent, or else one made to. `is_agent` marks its bodies."""
    geoms = np.flatnonzero(materials.is_visible(model) & can_move(model)[model.geom_bodyid])
    radii = np.concatenate([model.geom_rbound[geoms], np.repeat(model.flex_radius, model.flex_vertnum)])
    if not len(radii):
        return 0 if model.ncam else FreeCamera()
    of_agent = np.concatenate([is_agent[model.geom_bodyid[geoms]], is_agent[model.flex_vertbodyid]])
    subject = _Subject(geoms, radii, of_agent if of_agent.any() else ~of_agent)
    data = start_data(model)
    for camera in range(model.ncam):
        if _shows_agent(model, data, camera, subject):
            return camera
    return _fitted_camera(model, data, subject)


def _shows_agent(model: mujoco.MjModel, data: mujoco.MjData, camera: int, subject: _Subject) -> bool:
    centres = subject.centres(data)[subject.is_agent]
    radii = subject.radii[subject.is_agent]
    seen = (centres - data.cam_xpos[camera]) @ data.cam_xmat[camera].reshape(3, 3)
    depths = -seen[:, 2]
    half_views = depths * np.tan(np.radians(min(model.cam_fovy[camera], 170)) / 2)
    if model.cam_projection[camera] == int(mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC):
        half_views = np.full(len(depths), model.cam_fovy[camera] / 2)
    in_view = (depths > radii) & (np.abs(seen[:, :2]).max(axis=1) < half_views)
    if in_view.mean() < _LEAST_SHOWN:
        return False
    span = np.ptp(seen[:, :2], axis=0).max() + 2 * radii.max()
    is_large = span > _LEAST_SIZE * 2 * np.median(half_views[in_view])
    return is_large and _unhidden(model, data, data.cam_xpos[camera], centres[in_view]) >= _LEAST_SHOWN


def _unhidden(model: mujoco.MjModel, data: mujoco.MjData, eye: np.ndarray, points: np.ndarray) -> float:
    """The share of the points that nothing fixed and opaque hides from `eye`."""
    blocks = ~can_move(model)[model.geom_bodyid] & (materials.colors_of(model)[:, 3] > 0.5)
    points = points[:: len(points) // _MOST_POINTS + 1]
    hit = np.zeros(1, np.int32)
    hidden = 0
    for point in points:
        share_of_the_way = mujoco.mj_ray(model, data, eye, point - eye, SHOWN_GROUPS, True, -1, hit)
        if 0 <= share_of_the_way < 1 and blocks[hit[0]]:
            hidden += 1
    return 1 - hidden / len(points)


def _fitted_camera(model: mujoco.MjModel, data: mujoco.MjData, subject: _Subject) -> FreeCamera:
    start = subject.centres(data)
    middle = start[subject.is_agent].mean(axis=0)
    reaches = np.linalg.norm(start - middle, axis=1) + subject.radii
    reach = reaches[subject.is_agent].max()
    nearby = reaches < _NEARBY * reach
    points, roams = _reachable(model, subject, longest_slide=2 * _NEARBY * reach)
    radii = np.tile(subject.radii[nearby], len(points))
    points = points[:, nearby].reshape(-1, 3)
    if roams:
        arena = _arena(model, data, middle, farthest=_ARENA * reach)
        points = np.concatenate([points, arena])
        radii = np.concatenate([radii, np.zeros(len(arena))])
    lookat = ((points - radii[:, None]).min(axis=0) + (points + radii[:, None]).max(axis=0)) / 2
    motions = _motions(model, subject)
    shape = start[subject.is_agent] - middle

    viewer = model.vis.global_
    elevations = _ELEVATIONS if viewer.elevation == _VIEWER_ELEVATION else (viewer.elevation, *_ELEVATIONS)
    half_angle = np.radians(viewer.fovy) / 2
    cameras = []
    scores = []
    for turn in _TURNS:
        for elevation in elevations:
            axes = free_axes(viewer.azimuth + turn, elevation)
            seen = (points - lookat) @ axes.T
            needed = np.abs(seen[:, :2]).max(axis=1) / np.tan(half_angle) + radii / np.sin(half_angle) - seen[:, 2]
            distance = _MARGIN * max(needed.max(), _ROOM_TO_ROAM * reach / np.sin(half_angle) if roams else 0)
            cameras.append(FreeCamera(tuple(lookat), distance, viewer.azimuth + turn, elevation))
            unhidden = _unhidden(model, data, lookat - distance * axes[2], start[nearby])
            visible_shape = np.linalg.norm(shape @ axes[:2].T) / np.linalg.norm(shape) if shape.any() else 1.0
            scores.append(unhidden * (0.2 + min(_visible_motion(motions, axes), 0.6)) * visible_shape)
    return next(camera for camera, score in zip(cameras, scores, strict=True) if score >= _GOOD_ENOUGH * max(scores))


def _arena(model: mujoco.MjModel, data: mujoco.MjData, middle: np.ndarray, farthest: float) -> np.ndarray:
    """Corners of the fixed scenery, such as walls or a table, if all of it lies near `middle`."""
    is_plane = model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)
    scenery = materials.is_visible(model) & ~can_move(model)[model.geom_bodyid] & ~is_plane
    low, high = geom_boxes(model, data)
    corners = np.concatenate([np.where(picks, high, low)[scenery] for picks in np.ndindex(2, 2, 2)])
    return corners if (np.abs(corners - middle) < farthest).all() else corners[:0]


def _visible_motion(motions: list[np.ndarray], axes: np.ndarray) -> float:
    """The share that shows of the least visible motion. Motion within one plane must not be seen edge-on."""
    if not motions:
        return 1.0
    shares = [np.linalg.norm(motion @ axes[:2].T) for motion in motions]
    spreads, directions = np.linalg.eigh(sum(motion.T @ motion for motion in motions))
    if spreads[0] < 0.01 * spreads[2] < spreads[1]:
        shares.append(abs(directions[:, 0] @ axes[2]))
    return float(min(shares))


def _reachable(model: mujoco.MjModel, subject: _Subject, longest_slide: float) -> tuple[np.ndarray, bool]:
    """The subject's centres in poses across the joints' ranges, and whether its agent can go further still."""
    data = start_data(model)
    rng = np.random.default_rng(0)
    is_hinge = model.jnt_type == int(mjtJoint.mjJNT_HINGE)
    is_slide = model.jnt_type == int(mjtJoint.mjJNT_SLIDE)
    is_limited = model.jnt_limited.astype(bool)
    is_short = is_slide & is_limited & (np.ptp(model.jnt_range, axis=1) < longest_slide)
    low, high = np.where(is_limited[:, None], model.jnt_range, (-np.pi, np.pi))[is_hinge | is_short].T
    points = [subject.centres(data)]
    for _ in range(_POSES):
        # Half the draws lie at an end of the range, where things reach furthest.
        shares = rng.uniform(-0.5, 1.5, len(low)).clip(0, 1) if len(points) % 2 else rng.uniform(size=len(low))
        data.qpos[model.jnt_qposadr[is_hinge | is_short]] = low + shares * (high - low)
        for address in model.jnt_qposadr[(model.jnt_type == int(mjtJoint.mjJNT_BALL)) & ~is_limited]:
            data.qpos[address : address + 4] = rng.normal(size=4)
        _pose(model, data)
        points.append(subject.centres(data))

    agent_roots = model.body_rootid[model.geom_bodyid[subject.geoms[subject.is_agent[: len(subject.geoms)]]]]
    is_endless = (model.jnt_type == int(mjtJoint.mjJNT_FREE)) | (is_slide & ~is_short)
    roams = np.isin(agent_roots, model.body_rootid[model.jnt_bodyid[is_endless]]) | (
        model.body_mocapid[agent_roots] >= 0
    )
    return np.array(points), bool(roams.any())


def _motions(model: mujoco.MjModel, subject: _Subject) -> list[np.ndarray]:
    """How some degrees of freedom move the subject's centres, at the start and a quarter turn on. Each has norm 1."""
    data = start_data(model)
    start = data.qpos.copy()

    def centres(dof: int, offset: float) -> np.ndarray:
        direction = np.zeros(model.nv)
        direction[dof] = 1
        data.qpos = start
        mujoco.mj_integratePos(model, data.qpos, direction, offset)
        _pose(model, data)
        return subject.centres(data)

    dofs = range(0, model.nv, model.nv // _MOST_POINTS + 1)
    motions = [centres(dof, offset + 0.01) - centres(dof, offset) for dof in dofs for offset in (0, np.pi / 2)]
    return [
        motion / np.linalg.norm(motion) for motion in motions if np.linalg.norm(motion) > 1e-6 * subject.radii.max()
    ]
