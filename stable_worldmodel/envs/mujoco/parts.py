"""The parts of a scene, such as `agent` and `floor`, which name the short groups of factors."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import mujoco
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.envs.mujoco.dynamics import floor_of
from stable_worldmodel.envs.mujoco.space import word


class Parts(NamedTuple):
    """The name of the part, or '', that each body, geom and site belongs to."""

    bodies: np.ndarray
    geoms: np.ndarray
    sites: np.ndarray

    def body_groups(self) -> dict[str, np.ndarray]:
        return {part: np.flatnonzero(self.bodies == part) for part in dict.fromkeys(self.bodies) if part}


def find_parts(model: mujoco.MjModel, named: Mapping[str, str | Sequence[str]]) -> Parts:
    """Trees of bodies with an actuated joint are the `agent`, and each other tree is a part by its own name.

    `named` overrules that. Its globs match bodies (with all that hangs from them), geoms and sites.
    """
    if not isinstance(named, Mapping):
        raise ValueError(f"parts maps a part's name to names in the model; got {named!r}.")
    joints = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), 0]
    driven = model.body_rootid[model.jnt_bodyid[joints if len(joints) else slice(1)]]
    bodies = np.array(
        ["agent" if root in driven else word(model.body(root).name) for root in model.body_rootid], object
    )
    bodies[model.body_rootid == 0] = ""
    names = {
        "body": [model.body(i).name for i in range(model.nbody)],
        "geom": [model.geom(i).name for i in range(model.ngeom)],
        "site": [model.site(i).name for i in range(model.nsite)],
    }
    chosen = {kind: np.full(len(listed), None) for kind, listed in names.items()}
    for part, patterns in named.items():
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            found = {kind: [fnmatchcase(name, str(pattern)) for name in names[kind]] for kind in names}
            if not any(map(any, found.values())):
                raise checks.unknown("body, geom or site", pattern, filter(None, sum(names.values(), [])))  # noqa: RUF017
            for kind, matches in found.items():
                chosen[kind][np.array(matches, bool)] = word(part)
    for i in range(1, model.nbody):  # a parent precedes its children
        if chosen["body"][i] is None:
            chosen["body"][i] = chosen["body"][model.body_parentid[i]]

    def overruled(parts: np.ndarray, kind: str) -> np.ndarray:
        return np.array(
            [own if own is not None else part for part, own in zip(parts, chosen[kind], strict=True)], object
        )

    bodies = overruled(bodies, "body")
    geoms = bodies[model.geom_bodyid]
    if (floor := floor_of(model)) is not None:
        geoms[floor] = "floor"
    return Parts(bodies, overruled(geoms, "geom"), overruled(bodies[model.site_bodyid], "site"))


def pushable(model: mujoco.MjModel) -> tuple[str, ...]:
    """The named bodies that a force can move."""
    return tuple(filter(None, (model.body(i).name for i in np.flatnonzero(model.body_treeid >= 0))))
