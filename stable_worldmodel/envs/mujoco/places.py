"""Where the bodies, sites and joints of a model are in a batch of states."""

from collections.abc import Iterable, Sequence

import mujoco
import numpy as np
from mujoco import mjtJoint

from stable_worldmodel._internal import checks
from stable_worldmodel.episode import Arrays


class Places:
    """A name means a body's centre of mass, else a site, else a joint. The model's geometry factors play no part.

    A joint that shares its name with a body or a site is `joint.<name>`.
    A hinge's place is a point on the unit circle, so that distances are radians and a full turn is none.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self.data = mujoco.MjData(model)
        self.bodies = {model.body(i).name or f"body{i}": i for i in range(1, model.nbody)}
        self._sites = {model.site(i).name: i for i in range(model.nsite) if model.site(i).name}
        self.joints: dict[str, int] = {}
        for i in np.flatnonzero(model.jnt_type >= int(mjtJoint.mjJNT_SLIDE)).tolist():
            name = model.joint(i).name or f"joint{i}"
            taken = name in self.bodies or name in self._sites
            self.joints[f"joint.{name}" if taken else name] = i

    def checked(self, name: str) -> str:
        return checks.choose("body, site or joint", name, self.bodies | self._sites | self.joints)

    def body_of(self, name: str) -> int:
        if name in self.bodies:
            return self.bodies[name]
        if name in self._sites:
            return self._model.site_bodyid[self._sites[name]]
        return self._model.jnt_bodyid[self.joints[self.checked(name)]]

    def find(self, names: Iterable[str], qpos: np.ndarray, mocap_pos: np.ndarray | None = None) -> Arrays:
        """Each name's place, (rows, 3) for a body or site."""
        names = list(names)
        needed = {"xipos": self.bodies, "site_xpos": self._sites}
        fields = [field for field, known in needed.items() if not known.keys().isdisjoint(names)]
        posed = self.kinematics(fields, qpos, mocap_pos)
        places = {}
        for name in names:
            if name in self.bodies:
                places[name] = posed["xipos"][:, self.bodies[name]]
            elif name in self._sites:
                places[name] = posed["site_xpos"][:, self._sites[name]]
            else:
                places[name] = self.of_joint(self.joints[self.checked(name)], qpos)
        return places

    def of_joint(self, joint: int, qpos: np.ndarray) -> np.ndarray:
        value = qpos[:, [self._model.jnt_qposadr[joint]]]
        if self._model.jnt_type[joint] == int(mjtJoint.mjJNT_HINGE):
            return np.hstack([np.cos(value), np.sin(value)])
        return value

    def kinematics(self, fields: Sequence[str], qpos: np.ndarray, mocap_pos: np.ndarray | None = None) -> Arrays:
        """Fields of MjData that follow from the pose alone, for each row."""
        data = self.data
        live = [getattr(data, field) for field in fields]
        found = [np.empty((len(qpos), *values.shape)) for values in live]
        for row in range(len(qpos) if fields else 0):
            data.qpos = qpos[row]
            if mocap_pos is not None:
                data.mocap_pos.flat = mocap_pos[row]
            mujoco.mj_kinematics(self._model, data)
            for values, rows in zip(live, found, strict=True):
                rows[row] = values
        return dict(zip(fields, found, strict=True))


def joint_positions(model: mujoco.MjModel, qpos: np.ndarray, leaving_out: Sequence[int]) -> np.ndarray:
    """Translations in metres, hinges as (cos, sin), and free rotations as the body's view of up.

    Args:
        leaving_out: entries of qpos, among the translations.
    """
    translations = {int(mjtJoint.mjJNT_FREE): 3, int(mjtJoint.mjJNT_SLIDE): 1}
    columns = []
    for kind, first in zip(model.jnt_type, model.jnt_qposadr, strict=True):
        rotation = first + translations.get(kind, 0)
        columns += [qpos[:, i] for i in range(first, rotation) if i not in leaving_out]
        if kind == int(mjtJoint.mjJNT_HINGE):
            columns += [np.cos(qpos[:, rotation]), np.sin(qpos[:, rotation])]
        elif kind != int(mjtJoint.mjJNT_SLIDE):
            w, x, y, z = qpos[:, rotation : rotation + 4].T
            columns += [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)]
    return np.column_stack(columns)
