"""OGBench's end-effector controller for its UR5e, on a batch of states.

It does the suite's arithmetic in the suite's order, so that an episode equals the suite's own to the last bit.
"""

from typing import Any

import mujoco
import numpy as np

_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])
_DOWNWARDS = np.array([[0.0, 1.0, 0.0, 0.0]])
_FULLY_CLOSED = 0.8  # radians of the gripper's driver
_IK_ITERATIONS = 20
_IK_ACCURACY = 1e-4
_IK_DAMPING = 1e-12 * np.eye(6)
_IK_LARGEST_STEP = np.radians(45)


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of quaternions, (rows, 4)."""
    w0, x0, y0, z0 = first.T
    w1, x1, y1, z1 = second.T
    return np.column_stack(
        [
            -x0 * x1 - y0 * y1 - z0 * z1 + w0 * w1,
            x0 * w1 + y0 * z1 - z0 * y1 + w0 * x1,
            -x0 * z1 + y0 * w1 + z0 * x1 + w0 * y1,
            x0 * y1 - y0 * x1 + z0 * w1 + w0 * z1,
        ]
    )


def _about_z(angles: np.ndarray) -> np.ndarray:
    squared = angles * angles
    tiny = squared < 1e-10
    size = np.where(tiny, 1.0, np.sqrt(squared))
    quaternions = np.zeros((len(angles), 4))
    quaternions[:, 0] = np.where(tiny, 1.0 - squared / 8.0 + squared * squared / 384.0, np.cos(0.5 * size))
    per_radian = np.where(tiny, 0.5 - squared / 48.0 + squared * squared / 3840.0, np.sin(0.5 * size) / size)
    quaternions[:, 3] = per_radian * angles
    return quaternions


def yaw_of(quaternions: np.ndarray) -> np.ndarray:
    w, x, y, z = quaternions.T
    return np.arctan2(2 * (w * z + x * y), 1 - 2 * (np.float_power(y, 2) + np.float_power(z, 2)))


def yaw_of_matrices(matrices: np.ndarray) -> np.ndarray:
    quaternions = np.empty((len(matrices), 4))
    for quaternion, matrix in zip(quaternions, np.ascontiguousarray(matrices), strict=True):
        mujoco.mju_mat2Quat(quaternion, matrix)
    return yaw_of(quaternions)


class Arm:
    """Turns an action, which moves the pinch point between the fingers, into the servos' setpoints.

    Args:
        env: the suite's env, after a reset.
    """

    def __init__(self, env: Any) -> None:
        self.joints = env._arm_joint_ids
        self.driver = env._gripper_opening_joint_id
        self._unnormalize = env.unnormalize_action
        self._workspace = env._workspace_bounds
        self._flange_offset = np.concatenate([[0.0], env._T_pa.translation()])[None]
        self._flange_turn = env._T_pa.rotation().wxyz[None]
        self._model = env._ik._model
        self._data = mujoco.MjData(self._model)
        self._flange = self._data.site("attachment_site")

    def closure(self, qpos: np.ndarray) -> np.ndarray:
        """0 with the fingers open, 1 with them closed."""
        return (qpos[:, self.driver] / _FULLY_CLOSED).clip(0, 1)

    def controls(self, action: np.ndarray, qpos: np.ndarray, pinch: np.ndarray, yaw: np.ndarray) -> np.ndarray:
        """(rows, 7): the arm's joint angles, then the gripper's closure from 0 to 255."""
        change = self._unnormalize(action)
        place = (pinch + change[:, :3]).clip(*self._workspace)
        turned = _product(_product(_about_z(change[:, 3]), _about_z(yaw)), _DOWNWARDS * _CONJUGATE)
        facing = _product(_about_z(yaw_of(turned)), _DOWNWARDS)
        to_flange = _product(_product(facing, self._flange_offset), facing * _CONJUGATE)[:, 1:]
        angles = self._solve(to_flange + place, _product(facing, self._flange_turn), qpos[:, self.joints])
        closure = (self.closure(qpos) + change[:, 4]).clip(0.0, 1.0)
        return np.column_stack([angles, 255.0 * closure])

    def _solve(self, places: np.ndarray, rotations: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Inverse kinematics by damped least squares, starting from `angles`."""
        angles = angles.copy()
        rows = np.arange(len(angles))
        for _ in range(_IK_ITERATIONS):
            errors, jacobians = self._linearized(places[rows], rotations[rows], angles[rows])
            unsolved = (np.linalg.norm(errors.reshape(-1, 2, 3), axis=2) > _IK_ACCURACY).any(axis=1)
            if not unsolved.any():
                break
            rows = rows[unsolved]
            jacobians = jacobians[unsolved]
            weights = np.linalg.solve(jacobians @ jacobians.mT + _IK_DAMPING, errors[unsolved, :, None])
            steps = (jacobians.mT @ weights)[..., 0]
            largest = np.abs(steps).max(axis=1, keepdims=True)
            angles[rows] += steps * (_IK_LARGEST_STEP / largest.clip(min=_IK_LARGEST_STEP))
        return angles

    def _linearized(self, places: np.ndarray, rotations: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, ...]:
        """How far the flange is from its aim, (rows, 6), and its Jacobian, (rows, 6, 6)."""
        model, data, flange = self._model, self._data, self._flange
        qpos, position, matrix, site = data.qpos, flange.xpos, flange.xmat, flange.id
        errors = np.empty((len(angles), 2, 3))
        jacobians = np.empty((len(angles), 2, 3, 6))
        rotation = np.empty(4)
        remaining = np.empty(4)
        for row in range(len(angles)):
            qpos[:] = angles[row]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSite(model, data, jacobians[row, 0], jacobians[row, 1], site)
            errors[row, 0] = position
            mujoco.mju_mat2Quat(rotation, matrix)
            rotation *= _CONJUGATE
            mujoco.mju_mulQuat(remaining, rotations[row], rotation)
            mujoco.mju_quat2Vel(errors[row, 1], remaining, 1.0)
        errors[:, 0] = places - errors[:, 0]
        return errors.reshape(-1, 6), jacobians.reshape(-1, 6, 6)
