"""What an action is for any model: its controls within bounds that suit them, then its mocap bodies' motion."""

from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain, mjtJoint, mjtTrn

from stable_worldmodel._internal import checks
from stable_worldmodel.envs.mujoco.parts import can_collide, welded_bodies

_ON_JOINT = (int(mjtTrn.mjTRN_JOINT), int(mjtTrn.mjTRN_JOINTINPARENT))
_CROSSING_TIME = 1.0
"""The seconds in which a full action takes an actuator through its range, where the model sets no bounds."""


def unit_bounds(model: mujoco.MjModel) -> np.ndarray:
    """(controls, 2): each control's `ctrlrange`, or -1 to 1."""
    return np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, (-1.0, 1.0))


def control_bounds(model: mujoco.MjModel, poses: np.ndarray) -> np.ndarray:
    """(controls, 2): each control's `ctrlrange`, or what suits its actuator over `poses`."""
    bounds = model.actuator_ctrlrange.astype(np.float32)
    for index in range(model.nactuator):
        first = model.actuator_ctrladr[index]
        unbounded = [i for i in range(model.actuator_ctrlnum[index]) if np.ptp(bounds[first + i]) <= 0]
        for i in unbounded:
            exact = np.sort(_Actuator(model, index, poses).bounds(i))
            bounds[first + i] = exact
            # Rounding must not leave a joint's limit out of reach.
            if bounds[first + i, 0] > exact[0] or bounds[first + i, 1] < exact[1]:
                bounds[first + i] = np.nextafter(bounds[first + i], np.array([-np.inf, np.inf], np.float32))
    return bounds


def _either_way(size: float) -> np.ndarray:
    return np.array([-size, size])


class _Actuator:
    """One actuator, with the lengths, load, damping and inertia that it meets in some poses."""

    def __init__(self, model: mujoco.MjModel, index: int, poses: np.ndarray) -> None:
        self._model = model
        self._index = index
        self._output = output = model.actuator_outadr[index]
        self._gain = model.actuator_gainprm[index, 0] or 1.0
        self._gear = np.linalg.norm(model.actuator_gear[output]) or 1.0
        self._target = model.actuator_trnid[index, 0]
        self._on_joint = model.actuator_trntype[index] in _ON_JOINT
        self._lengths = np.zeros(len(poses))
        moments = np.zeros((len(poses), model.nv))
        resistances = np.zeros_like(moments)
        accelerations = np.zeros_like(moments)  # under a force of 1
        data = mujoco.MjData(model)
        for i, pose in enumerate(poses):
            data.qpos[:] = pose
            mujoco.mj_fwdPosition(model, data)
            mujoco.mj_fwdVelocity(model, data)
            entries = data.moment_rowadr[output] + np.arange(data.moment_rownnz[output])
            moments[i, data.moment_colind[entries]] = data.actuator_moment[entries]
            mujoco.mj_solveM(model, data, accelerations[i : i + 1], moments[i : i + 1])
            resistances[i] = np.abs(data.qfrc_bias - data.qfrc_passive) + model.dof_frictionloss
            self._lengths[i] = data.actuator_length[output]
        # A tendon has no leverage in some poses, where no force would be enough, so its best pose counts.
        leverage = np.square(moments).sum(axis=1).max() or 1.0
        self._load = np.vecdot(np.abs(moments), resistances).max() / leverage
        self._damping = (np.square(moments) @ model.dof_damping).max() / leverage**2
        self._inertia = 1 / (np.vecdot(moments, accelerations).max() or 1.0)

    def bounds(self, control: int) -> np.ndarray:
        model, index = self._model, self._index
        gain_type = mjtGain(model.actuator_gaintype[index])
        meaning = mujoco.mj_actuatorInputName(model, index, control)
        bias = model.actuator_biasprm[index] * (model.actuator_biastype[index] == int(mjtBias.mjBIAS_AFFINE))
        speed = np.ptp(self._range()) / _CROSSING_TIME
        if gain_type == mjtGain.mjGAIN_MUSCLE or model.actuator_trntype[index] == int(mjtTrn.mjTRN_BODY):
            return np.array([0.0, 1.0])
        if gain_type == mjtGain.mjGAIN_SO3:
            is_quaternion = model.actuator_ctrlnum[index] == 4
            return _either_way(1 if is_quaternion else np.pi / 2)
        if gain_type in (mjtGain.mjGAIN_PID, mjtGain.mjGAIN_DCMOTOR):
            return self._setpoint(meaning, speed)
        if model.actuator_plugin[index] >= 0:  # MuJoCo's one actuator plugin is a position controller
            return self._range()
        if gain_type != mjtGain.mjGAIN_FIXED:
            return _either_way(1)
        if model.actuator_dyntype[index] == int(mjtDyn.mjDYN_INTEGRATOR):
            limited = model.actuator_actlimited[index]
            return _either_way(np.ptp(model.actuator_actrange[index]) / _CROSSING_TIME if limited else speed)
        if bias[1] < 0:  # a position servo rests where its gain and bias cancel
            return -(bias[0] + bias[1] * self._range()) / self._gain
        if bias[2] < 0:
            return _either_way(speed * bias[2] / self._gain)
        return self._force(scaled_by_author=meaning is None and self._gain * self._gear != 1) / self._gain

    def _setpoint(self, meaning: str, speed: float) -> np.ndarray:
        if meaning == "pos":
            return self._range()
        if meaning == "vel":
            return _either_way(speed)
        force = self._force(scaled_by_author=False)
        if meaning == "voltage":
            resistance, motor_constant = self._model.actuator_gainprm[self._index, :2]
            return force * resistance / (motor_constant or 1) + _either_way(speed * motor_constant)
        return force

    def _range(self) -> np.ndarray:
        """The lengths that the transmission can take."""
        model, target = self._model, self._target
        gear = model.actuator_gear[self._output, 0]
        if self._on_joint and model.jnt_type[target] == int(mjtJoint.mjJNT_BALL):
            return _either_way(self._gear * (model.jnt_range[target, 1] or np.pi / 2))
        if self._on_joint and model.jnt_limited[target]:
            return gear * model.jnt_range[target]
        if self._on_joint and model.jnt_type[target] == int(mjtJoint.mjJNT_HINGE):
            return gear * (model.qpos0[model.jnt_qposadr[target]] + _either_way(np.pi))
        if model.actuator_trntype[self._index] == int(mjtTrn.mjTRN_TENDON) and model.tendon_limited[target]:
            return gear * model.tendon_range[target]
        if np.ptp(self._lengths) > 1e-6:
            return np.array([self._lengths.min(), self._lengths.max()])
        return self._lengths[0] + _either_way(0.5 * self._gear * model.stat.extent)

    def _force(self, scaled_by_author: bool) -> np.ndarray:
        """The model's force limits, or enough to carry the load and cross the range."""
        model = self._model
        if model.actuator_forcelimited[self._index]:
            return model.actuator_forcerange[self._index]
        if self._on_joint and model.jnt_actfrclimited[self._target]:
            return model.jnt_actfrcrange[self._target] / self._gear
        if scaled_by_author:  # a gear or gain says what a control of 1 should mean
            return _either_way(self._gain)
        speed = np.ptp(self._range()) / _CROSSING_TIME
        force = 1.5 * self._load + self._damping * speed + 2 * self._inertia * speed / _CROSSING_TIME
        return _either_way(float(f"{force:.2g}"))


def _is_affine_servo(model: mujoco.MjModel) -> np.ndarray:
    pulls_back = (model.actuator_biastype == int(mjtBias.mjBIAS_AFFINE)) & (model.actuator_biasprm[:, 1] < 0)
    return pulls_back & (model.actuator_gaintype == int(mjtGain.mjGAIN_FIXED)) & (model.actuator_gainprm[:, 0] != 0)


def position_servos(model: mujoco.MjModel) -> np.ndarray:
    """The actuators that drive their transmission to a setpoint."""
    declared = [
        count > 0 and mujoco.mj_actuatorInputName(model, index, 0) == "pos"
        for index, count in enumerate(model.actuator_ctrlnum)
    ]
    return np.flatnonzero(_is_affine_servo(model) | np.array(declared, bool) | (model.actuator_plugin >= 0))


def holding_setpoints(model: mujoco.MjModel, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position servos, and the (poses, servos) setpoints at which they exert no force."""
    servos = position_servos(model)
    setpoints = np.zeros((len(poses), len(servos)))
    if not len(servos):
        return servos, setpoints
    data = mujoco.MjData(model)
    for pose, lengths in zip(poses, setpoints, strict=True):
        data.qpos = pose
        mujoco.mj_fwdPosition(model, data)
        lengths[:] = data.actuator_length[model.actuator_outadr[servos]]
    affine = _is_affine_servo(model)[servos]
    offset, stiffness = model.actuator_biasprm[servos[affine], :2].T
    setpoints[:, affine] = -(offset + stiffness * setpoints[:, affine]) / model.actuator_gainprm[servos[affine], 0]
    return servos, setpoints


def driven_mocap_bodies(model: mujoco.MjModel, names: Sequence[str] | None) -> np.ndarray:
    """The mocap bodies that actions move: those named, or else those that carry part of the model.

    One that only collides is taken for a target's marker, unless nothing else could be driven.
    """
    bodies = np.flatnonzero(model.body_mocapid >= 0)
    if names is not None:
        known = [model.body(body).name for body in bodies]
        return np.unique([model.body(checks.choose("mocap body", name, known)).id for name in names]).astype(int)
    carrying = np.concatenate([welded_bodies(model).ravel(), model.jnt_bodyid])
    driven = np.intersect1d(bodies, model.body_rootid[carrying])
    if len(driven) or model.nu:
        return driven
    return np.intersect1d(bodies, model.body_rootid[model.geom_bodyid[can_collide(model)]])


class MocapDrive:
    """Three actions for each body: its velocity along the world's axes, within a box round its start."""

    def __init__(
        self, model: mujoco.MjModel, bodies: np.ndarray, start: np.ndarray, scene_size: float, floor: np.ndarray
    ) -> None:
        self._ids = model.body_mocapid[bodies]
        self._speed = scene_size / _CROSSING_TIME
        self.bounds = np.tile([-1.0, 1.0], (3 * len(bodies), 1))
        start = start.reshape(-1, 3)[self._ids]
        self._low = start - scene_size
        self._high = start + scene_size
        if len(floor):
            level = model.geom_pos[floor[0], 2]
            self._low[:, 2] = np.maximum(self._low[:, 2], np.minimum(level, start[:, 2]))

    def moved(self, mocap_pos: np.ndarray, action: np.ndarray, seconds: float) -> np.ndarray:
        """`mocap_pos`, (rows, 3 * bodies), after a step."""
        places = mocap_pos.reshape(len(mocap_pos), -1, 3).copy()
        velocities = self._speed * action.clip(-1, 1).reshape(len(action), -1, 3)
        now = places[:, self._ids]
        # A given state may lie outside the box, and must not jump into it.
        places[:, self._ids] = (now + seconds * velocities).clip(
            np.minimum(self._low, now), np.maximum(self._high, now)
        )
        return places.reshape(len(places), -1)
