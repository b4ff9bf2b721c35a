"""Start poses that spread over a model's joint ranges, and the size of the region that they cover."""

import copy
from functools import cached_property

import mujoco
import numpy as np
from mujoco import mjtJoint

from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.envs.mujoco.parts import Parts, can_collide, geom_boxes, is_fixed, moving_bodies

_SHARES = (1, 1, 1, 1, 1, 1, 0.7, 0.7, 0.5, 0.5, 0.3, 0.2, 0.1)
"""How much of its spread each attempt at a pose uses. Where all fail, the reference pose stays."""

_INSIDE_LIMITS = 0.95
_FAR = 20  # times the size of what moves
_SAMPLES = 32
_FIXED_GROUP = np.array([1, 0, 0, 0, 0, 0], np.uint8)
_DOWN = np.array([0.0, 0.0, -1.0])


class Starts:
    """Poses round the model's first keyframe, or else its reference pose.

    The agent takes its pose first, then the objects take theirs. Nothing sinks into anything, passes through a
    wall or leaves the surface that it stood over. Springs, soft bodies and closed linkages keep their pose.
    """

    def __init__(self, model: mujoco.MjModel, parts: Parts) -> None:
        # Rays look for the fixed geoms that something can hit, which they tell by their group and visibility.
        self._model = model = copy.copy(model)
        model.geom_group[:] = np.where(is_fixed(model) & can_collide(model), 0, 1)
        model.geom_matid[:] = -1
        model.geom_rgba[:] = 1
        self._data = data = mujoco.MjData(model)
        if model.nkey:
            mujoco.mj_resetDataKeyframe(model, data, 0)
        mujoco.mj_fwdPosition(model, data)
        self._reference = data.qpos.copy()
        self._centres = data.xipos.copy()
        self._moving = moving_bodies(model, parts)
        self._size = self._span([self._reference])
        self._allowed_depth = self._depth() + 1e-3 * self._size

        floor_sides = model.geom_size[parts.geoms == "floor", :2].min(axis=1)
        self._agent_roams = min([self._size, *(0.5 * floor_sides[floor_sides > 0])])
        self._of_agent = parts.bodies[model.dof_bodyid] == "agent"
        self._roaming: dict[int, int] = {}  # for each body that nothing holds in place, the geom beneath it
        self._offsets = np.zeros((2, model.nv))
        held = self._held_dofs()
        for joint in range(model.njnt):
            if not held[model.dof_jntid == joint].any():
                self._free_up(joint)
        self._shorten_long_slides()

    @cached_property
    def samples(self) -> np.ndarray:
        """Some poses, always the same."""
        return self.draw(Streams(np.arange(_SAMPLES), "sample poses"))

    @cached_property
    def scene_size(self) -> float:
        """The longest side of the box within which the moving bodies start."""
        return self._span([self._reference, *self.samples])

    def draw(self, rng: Streams) -> np.ndarray:
        """A qpos for each stream."""
        poses = np.tile(self._reference, (len(rng), 1))
        low, high = self._offsets
        offsets = rng.uniform(low, high, shape=(len(_SHARES), self._model.nv))
        for dofs in (self._of_agent, ~self._of_agent):
            if not self._offsets[:, dofs].any():
                continue
            for pose, attempts in zip(poses, np.where(dofs, offsets, 0), strict=True):
                for offset, share in zip(attempts, _SHARES, strict=True):
                    self._data.qpos[:] = pose
                    mujoco.mj_integratePos(self._model, self._data.qpos, offset, share)
                    if self._is_sound():
                        pose[:] = self._data.qpos
                        break
        return poses

    def _held_dofs(self) -> np.ndarray:
        """Those that an equality constraint involves, that belong to a soft body, or that only a spring moves."""
        model, data = self._model, self._data
        constrained = np.zeros(model.nv)
        weights = np.zeros(data.nefc)
        weights[: data.ne] = np.sqrt(np.arange(data.ne) + 2)  # unequal, so that no two rows cancel
        mujoco.mj_mulJacTVec(model, data, constrained, weights)
        soft = np.isin(model.dof_bodyid, np.concatenate([model.flex_vertbodyid, model.flex_nodebodyid]))
        soft |= model.body_plugin[model.dof_bodyid] >= 0
        actuated = np.isin(np.arange(model.nv), data.moment_colind[: data.moment_rownnz.sum()])
        sprung = (model.jnt_stiffness[model.dof_jntid] > 0) & ~actuated
        return (np.abs(constrained) > 1e-4) | soft | sprung

    def _free_up(self, joint: int) -> None:
        """Set how far a joint's degrees of freedom go from the reference pose."""
        model, data = self._model, self._data
        kind = mjtJoint(model.jnt_type[joint])
        dof = model.jnt_dofadr[joint]
        body = model.jnt_bodyid[joint]
        both_ways = np.array([[-1.0], [1.0]])
        roams = self._agent_roams if self._of_agent[dof] else 0.25 * self._size
        if kind == mjtJoint.mjJNT_BALL:
            angle = model.jnt_range[joint, 1] if model.jnt_limited[joint] else np.pi / 2
            self._offsets[:, dof : dof + 3] = both_ways * angle / np.sqrt(3)
        elif kind == mjtJoint.mjJNT_FREE:
            self._offsets[:, dof : dof + 2] = both_ways * roams
            if data.xmat[body, 8] > 0.9999:  # it turns about its own axes, so only an upright body can
                self._offsets[:, [dof + 5]] = both_ways * np.pi
            self._roaming[body] = self._beneath(body)
        elif model.jnt_limited[joint]:
            middle = model.jnt_range[joint].mean()
            ends = middle + _INSIDE_LIMITS * (model.jnt_range[joint] - middle)
            self._offsets[:, dof] = ends - self._reference[model.jnt_qposadr[joint]]
        elif kind == mjtJoint.mjJNT_HINGE:
            self._offsets[:, [dof]] = both_ways * np.pi
        elif abs(data.xaxis[joint, 2]) < 0.5:
            self._offsets[:, [dof]] = both_ways * roams
            self._roaming[body] = self._beneath(body)

    def _shorten_long_slides(self) -> None:
        """Some limits only stand for "far". An object also starts no further off than the agent can follow."""
        slides = self._model.jnt_type[self._model.dof_jntid] == int(mjtJoint.mjJNT_SLIDE)
        agents = slides & self._of_agent
        self._offsets[:, agents] = self._offsets[:, agents].clip(-_FAR * self._size, _FAR * self._size)
        reach = np.abs(self._offsets[:, agents]).max(initial=0.5 * self._size)
        objects = slides & ~self._of_agent
        self._offsets[:, objects] = self._offsets[:, objects].clip(-reach, reach)

    def _ray(self, start: np.ndarray, direction: np.ndarray) -> tuple[int, float]:
        """The first fixed geom that a ray hits, or -1, and how far away it is in lengths of `direction`."""
        geom = np.zeros(1, np.int32)
        distance = mujoco.mj_ray(self._model, self._data, start, direction, _FIXED_GROUP, True, -1, geom)
        return int(geom[0]), distance

    def _beneath(self, body: int) -> int:
        return self._ray(self._data.xipos[body], _DOWN)[0]

    def _depth(self) -> float:
        """How far the deepest contact or limit is violated."""
        return -self._data.efc_pos[self._data.ne :].min(initial=0)

    def _is_sound(self) -> bool:
        mujoco.mj_fwdPosition(self._model, self._data)
        if self._depth() > self._allowed_depth:
            return False
        for body, support in self._roaming.items():
            way = self._data.xipos[body] - self._centres[body]
            blocked = np.linalg.norm(way) > 1e-9 and 0 <= self._ray(self._centres[body], way)[1] <= 1
            if blocked or self._beneath(body) != support:
                return False
        return True

    def _span(self, poses: list[np.ndarray]) -> float:
        model = self._model
        moving_geoms = self._moving[model.geom_bodyid] & (model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE))
        points = []
        for pose in poses:
            self._data.qpos[:] = pose
            mujoco.mj_kinematics(model, self._data)
            low, high = geom_boxes(model, self._data)
            points += [low[moving_geoms], high[moving_geoms], self._data.xipos[self._moving]]
        return float(np.ptp(np.concatenate(points), axis=0).max()) or model.stat.extent
