"""The parts of a scene, such as `agent` and `floor`, which name the short groups of factors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import mujoco
import numpy as np
from mujoco import mjtGeom

from stable_worldmodel._internal import checks
from stable_worldmodel.envs.mujoco.factors.space import own_name, word

PartNames = Mapping[str, str | Sequence[str]]
"""For each part, the names or globs of its bodies, geoms and sites."""

_FLOOR_NAME = re.compile(r"(floor|ground|terrain)([\W_\d].*)?", re.IGNORECASE)
_WELDS = (int(mujoco.mjtEq.mjEQ_WELD), int(mujoco.mjtEq.mjEQ_CONNECT))


@dataclass(frozen=True)
class Parts:
    """The name of the part, or '', that each body, geom and site belongs to."""

    bodies: np.ndarray
    geoms: np.ndarray
    sites: np.ndarray

    def body_groups(self) -> dict[str, np.ndarray]:
        return {part: np.flatnonzero(self.bodies == part) for part in dict.fromkeys(self.bodies) if part}


def find_parts(
    model: mujoco.MjModel, named: PartNames, agent: np.ndarray | None = None, floor: np.ndarray | None = None
) -> Parts:
    """Each tree of bodies is a part by its own name, but for the agent's.

    Args:
        named: overrules all else. A body that it names brings what hangs from it.
        agent: bodies whose trees are the `agent`; by default those with an actuated joint.
        floor: the geoms that are the `floor`; by default the first fixed plane.
    """
    agent = _with_actuated_joints(model) if agent is None else agent
    floor = first_plane(model) if floor is None else floor
    bodies = np.array([word(model.body(root).name) for root in model.body_rootid], object)
    bodies[np.isin(model.body_rootid, model.body_rootid[agent])] = "agent"
    bodies[model.body_rootid == 0] = ""

    chosen = _chosen(model, named)
    for body in range(1, model.nbody):  # a parent precedes its children
        if not chosen["body"][body]:
            chosen["body"][body] = chosen["body"][model.body_parentid[body]]

    def overruled(parts: np.ndarray, kind: str) -> np.ndarray:
        return np.where(chosen[kind] != "", chosen[kind], parts)

    bodies = overruled(bodies, "body")
    geoms = bodies[model.geom_bodyid]
    geoms[floor] = "floor"
    return Parts(bodies, overruled(geoms, "geom"), overruled(bodies[model.site_bodyid], "site"))


def _chosen(model: mujoco.MjModel, named: PartNames) -> dict[str, np.ndarray]:
    """The part that `named` gives each body, geom and site, or ''."""
    names = {
        "body": [model.body(i).name for i in range(model.nbody)],
        "geom": [own_name(model.geom(i).name) for i in range(model.ngeom)],
        "site": [model.site(i).name for i in range(model.nsite)],
    }
    every_name = [name for listed in names.values() for name in listed]
    chosen = {kind: np.full(len(listed), "", object) for kind, listed in names.items()}
    for part, patterns in named.items():
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not any(fnmatchcase(name, pattern) for name in every_name):
                raise checks.unknown("body, geom or site", pattern, filter(None, every_name))
            for kind, listed in names.items():
                matches = np.array([fnmatchcase(name, pattern) for name in listed], bool)
                chosen[kind][matches] = word(part)
    return chosen


def _with_actuated_joints(model: mujoco.MjModel) -> np.ndarray:
    joints = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), 0]
    return model.jnt_bodyid[joints] if len(joints) else model.jnt_bodyid[:1]


def driven_bodies(model: mujoco.MjModel, mocap: np.ndarray) -> np.ndarray:
    """The bodies that any kind of actuator moves, the driven `mocap` bodies, and what is welded to those."""
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    rows = zip(data.moment_rowadr, data.moment_rownnz, strict=True)
    dofs = [dof for start, count in rows for dof in data.moment_colind[start : start + count]]
    adhesive = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_BODY), 0]
    welds = welded_bodies(model)
    to_mocap = np.isin(model.body_rootid[welds], mocap).any(axis=1)
    return np.concatenate([model.dof_bodyid[dofs], adhesive, mocap, welds[to_mocap].ravel()]).astype(int)


def welded_bodies(model: mujoco.MjModel) -> np.ndarray:
    """(constraints, 2): the bodies that each weld or connect constraint joins."""
    welds = np.isin(model.eq_type, _WELDS) & model.eq_active0.astype(bool)
    ends = np.column_stack([model.eq_obj1id[welds], model.eq_obj2id[welds]])
    by_site = model.eq_objtype[welds] == int(mujoco.mjtObj.mjOBJ_SITE)
    ends[by_site] = model.site_bodyid[ends[by_site]]
    return ends


def moving_bodies(model: mujoco.MjModel, parts: Parts) -> np.ndarray:
    """Whether each body has a joint above it, or is part of a mocap body that actions move."""
    on_mocap = model.body_mocapid[model.body_rootid] >= 0
    return (model.body_treeid >= 0) | (on_mocap & (parts.bodies == "agent"))


def is_fixed(model: mujoco.MjModel) -> np.ndarray:
    """Whether each geom is fixed to the world."""
    return model.body_weldid[model.geom_bodyid] == 0


def can_collide(model: mujoco.MjModel) -> np.ndarray:
    return (model.geom_contype | model.geom_conaffinity) != 0


def first_plane(model: mujoco.MjModel) -> np.ndarray:
    planes = is_fixed(model) & (model.geom_type == int(mjtGeom.mjGEOM_PLANE))
    return np.flatnonzero(planes)[:1]


def ground(model: mujoco.MjModel) -> np.ndarray:
    """The fixed geoms that serve as floor: level planes, height fields, and what is named like one.

    A model with none of these may stand on a slab, which is the widest of the world's geoms beneath it.
    """
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    level = data.geom_xmat[:, 8] > 0.7
    planes = (model.geom_type == int(mjtGeom.mjGEOM_PLANE)) & level
    hills = model.geom_type == int(mjtGeom.mjGEOM_HFIELD)
    names = [model.geom(i).name or model.body(body).name for i, body in enumerate(model.geom_bodyid)]
    named = np.array([_FLOOR_NAME.fullmatch(name) is not None for name in names], bool)
    found = np.flatnonzero(is_fixed(model) & (planes | hills | named))
    if len(found):
        return found

    low, high = geom_boxes(model, data)
    centres = data.xipos[model.body_treeid >= 0]
    middle = centres.mean(axis=0)[:2]
    beneath = (high[:, 2] <= centres[:, 2].min()) & ((low[:, :2] < middle) & (middle < high[:, :2])).all(axis=1)
    slabs = np.flatnonzero(beneath & (model.geom_bodyid == 0) & can_collide(model))
    areas = (high - low)[slabs, :2].prod(axis=1)
    return slabs[np.argsort(-areas)[:1]]


def geom_boxes(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest corner of a box round each geom, along the world's axes."""
    rotations = data.geom_xmat.reshape(-1, 3, 3)
    centres = data.geom_xpos + np.einsum("gij,gj->gi", rotations, model.geom_aabb[:, :3])
    halves = np.einsum("gij,gj->gi", np.abs(rotations), model.geom_aabb[:, 3:])
    return centres - halves, centres + halves


def pushable(model: mujoco.MjModel) -> tuple[str, ...]:
    """The named bodies that a force can move."""
    names = [model.body(body).name for body in np.flatnonzero(model.body_treeid >= 0)]
    return tuple(filter(None, names))
