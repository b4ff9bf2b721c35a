"""Smooth exploration that uses what a model says about itself: where its joints end, and where its objects lie."""

from typing import TYPE_CHECKING

import mujoco
import numpy as np
from mujoco import mjtDyn, mjtGain, mjtJoint, mjtTrn

from stable_worldmodel.envs.mujoco.actions import position_servos
from stable_worldmodel.envs.mujoco.parts import can_collide, moving_bodies
from stable_worldmodel.policy import Info, SmoothPolicy

if TYPE_CHECKING:
    from stable_worldmodel.envs.mujoco.base import ModelEnv

_CHANGE_OF_MIND = 0.08  # per step
_SEEKING_SHARE = 0.6
_STRIDE = 0.04  # of the scene's size, per step


class ExplorePolicy(SmoothPolicy):
    """Smooth noise that turns back from the joints' limits, and now and then reaches for an object.

    Plain noise leaves a motor's joint on its stop for long, and seldom touches anything.
    """

    def set_env(self, env: ModelEnv) -> None:
        super().set_env(env)
        model = env.model
        servos = position_servos(model)
        servos = servos[model.actuator_dyntype[servos] != int(mjtDyn.mjDYN_INTEGRATOR)]
        # The first control of an actuator with one output moves its transmission forwards. A muscle only pulls.
        plain = (model.actuator_ctrlnum > 0) & (model.actuator_outnum == 1)
        self._actuators = np.flatnonzero(plain & (model.actuator_gaintype != int(mjtGain.mjGAIN_MUSCLE)))
        self._controls = model.actuator_ctrladr[self._actuators]
        self._is_servo = np.isin(np.arange(len(self._middle)), model.actuator_ctrladr[servos])

        motors = self._actuators[~self._is_servo[self._controls]]
        motors = motors[model.actuator_trntype[motors] == int(mjtTrn.mjTRN_JOINT)]
        joints = model.actuator_trnid[motors, 0]
        limited = model.jnt_limited[joints].astype(bool) & (model.jnt_type[joints] >= int(mjtJoint.mjJNT_SLIDE))
        self._limited_joints = joints[limited]
        self._limited_controls = model.actuator_ctrladr[motors[limited]]
        self._forwards = np.sign(model.actuator_gear[model.actuator_outadr[motors[limited]], 0])

        solid = np.isin(np.arange(model.nbody), model.geom_bodyid[can_collide(model)]) & moving_bodies(model, env.parts)
        of_agent = env.parts.bodies == "agent"
        self._objects = np.flatnonzero(solid & ~of_agent)
        self._hands = _outermost(model, np.flatnonzero(solid & of_agent))

    def reset(self, seeds: np.ndarray) -> None:
        super().reset(seeds)
        self._intent = self.rng.uniform(shape=(3,))  # whether to reach, with which hand, and for which object
        self._last: np.ndarray | None = None

    def get_action(self, info: Info) -> np.ndarray:
        state = info["sim_state"]
        action = super().get_action(info)
        if len(self._objects) and len(self._hands):
            action = self._reaching(action, state)
        action[:, self._limited_controls] -= self._towards_limits(state) * self._reach[self._limited_controls]
        space = self.env.single_action_space
        self._last = action.clip(space.low, space.high)
        return self._last

    def _towards_limits(self, state: np.ndarray) -> np.ndarray:
        """Near 0 in the middle of each motor's joint range, and 1 or -1 at its ends."""
        model = self.env.model
        low, high = model.jnt_range[self._limited_joints].T
        angles = self.env.qpos(state)[:, model.jnt_qposadr[self._limited_joints]]
        return self._forwards * ((2 * angles - low - high) / (high - low)) ** 5

    def _reaching(self, noise: np.ndarray, state: np.ndarray) -> np.ndarray:
        changes = self.rng.uniform(shape=(1,)) < _CHANGE_OF_MIND
        self._intent = np.where(changes, self.rng.uniform(shape=(3,)), self._intent)
        if self._last is None:
            return noise
        rows = np.flatnonzero(self._intent[:, 0] < _SEEKING_SHARE)
        wanted = self._wanted_changes(state[rows], self._intent[rows])
        wobble = noise[rows] - self._middle
        effort = wanted / np.abs(wanted).max(axis=1, keepdims=True).clip(1e-9)
        by_force = self._middle + 0.6 * self._reach * effort + 0.6 * wobble
        by_setpoint = self._last[rows] + wanted + 0.03 * wobble
        action = noise.copy()
        action[rows] = np.where(self._is_servo, by_setpoint, by_force)
        return action

    def _wanted_changes(self, state: np.ndarray, intent: np.ndarray) -> np.ndarray:
        """How far each transmission, and each mocap body, must move to take a hand one stride towards its object."""
        env = self.env
        model = env.model
        data = env.locator.data
        hands = self._hands[(intent[:, 1] * len(self._hands)).astype(int)]
        objects = self._objects[(intent[:, 2] * len(self._objects)).astype(int)]
        strides = np.zeros((len(state), 3))
        jacobians = np.zeros((len(state), 3, model.nv))
        moments = np.zeros((len(state), model.nout, model.nv))
        for row in range(len(state)):
            data.qpos = env.qpos(state)[row]
            if model.nmocap:
                data.mocap_pos.flat = state[row, env.layout["mocap_pos"]]
            for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
                stage(model, data)
            strides[row] = data.xipos[objects[row]] - data.xipos[hands[row]]
            mujoco.mj_jacBodyCom(model, data, jacobians[row], None, hands[row])
            if model.nout:
                sparse = (data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind)
                mujoco.mju_sparse2dense(moments[row], *sparse)
        strides *= _STRIDE * env.starts.scene_size / np.linalg.norm(strides, axis=1, keepdims=True).clip(1e-9)
        joint_changes = np.linalg.pinv(jacobians, rcond=0.05) @ strides[..., None]

        wanted = np.zeros((len(state), len(self._middle)))
        wanted[:, self._controls] = (moments @ joint_changes)[:, model.actuator_outadr[self._actuators], 0]
        driven_mocap_bodies = (wanted.shape[1] - model.nu) // 3
        wanted[:, model.nu :] = np.tile(strides, driven_mocap_bodies)
        return wanted


def _outermost(model: mujoco.MjModel, bodies: np.ndarray) -> np.ndarray:
    """Those of `bodies` from which none of the others hangs."""
    inner = set()
    for body in bodies:
        while body:
            body = model.body_parentid[body]
            inner.add(body)
    return np.setdiff1d(bodies, list(inner))
