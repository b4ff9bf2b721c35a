"""The physics and geometry factors of any MuJoCo model, under the model's own names."""

from collections.abc import Iterable, Mapping

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint, mjtTrn

from stable_worldmodel import spaces
from stable_worldmodel.envs.mujoco.space import (
    Effect,
    Fields,
    ModelSpace,
    Parameters,
    assign,
    multiply,
    number,
    word,
)
from stable_worldmodel.variation import Factors

PHYSICAL = ("geometry", "physics")

_PARAMETERS = (
    "gravity",
    "wind",
    "body_mass",
    "body_pos_xyz",
    "geom_friction",
    "geom_size",
    "dof_damping",
    "dof_frictionloss",
    "actuator_gear",
)
_INERTIAL = ("body_mass", "body_inertia")
_ROUND = (int(mjtGeom.mjGEOM_SPHERE), int(mjtGeom.mjGEOM_CAPSULE), int(mjtGeom.mjGEOM_CYLINDER))
_SOLID = (*_ROUND, int(mjtGeom.mjGEOM_ELLIPSOID), int(mjtGeom.mjGEOM_BOX))
_AIR = {"opt.density": 1.2, "opt.viscosity": 1.8e-5}


def floor_of(model: mujoco.MjModel) -> int | None:
    """The first plane fixed to the world."""
    planes = (model.geom_type == int(mjtGeom.mjGEOM_PLANE)) & (model.body_weldid[model.geom_bodyid] == 0)
    return int(planes.argmax()) if planes.any() else None


def physics_factors(
    model: mujoco.MjModel, parts: Mapping[str, np.ndarray]
) -> tuple[dict[str, spaces.Factor], Parameters]:
    """Factors in the model's own units for each entity, then multipliers for each part (a set of bodies)."""
    leaves: dict[str, spaces.Factor] = {}
    parameters: Parameters = {param: [] for param in _PARAMETERS}
    taken: dict[str, int] = {}

    def add(param: str, entities: Iterable[int], name: str, key: str, leaf: spaces.Factor) -> None:
        taken[key] = taken.get(key, 0) + 1
        if taken[key] > 1:
            key = f"_{taken[key]}.".join(key.rsplit(".", 1))
        leaves[key] = leaf
        parameters[param] += [(int(entity), name, key) for entity in entities]

    def positive(value: float, apply: Effect, lowest: float = 0.0, spread: float = 0.2) -> spaces.Box:
        return number(value, spread * value or 0.1, (lowest * value, 1000 * (value or 1)), apply)

    for i in _free_axes(model):
        axis, gravity = "xyz"[i], model.opt.gravity[i]
        add("wind", [i], axis, f"wind.{axis}", number(model.opt.wind[i], 3, (-1000, 1000), _wind(i)))
        if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY:
            leaf = number(gravity, max(0.2 * abs(gravity), 1), (-1000, 1000), assign("opt.gravity", i))
            add("gravity", [i], axis, f"gravity.{axis}", leaf)

    for i in np.flatnonzero(model.body_weldid).tolist():
        body = model.body(i)
        name, mass, reach = body.name or f"body{i}", body.mass[0], np.abs(body.pos).max()
        if mass:
            leaf = positive(mass, multiply(_INERTIAL, i, nominal=mass), lowest=1e-3)
            add("body_mass", [i], name, f"body.{word(name)}.mass", leaf)
        free = body.jntnum[0] and model.jnt_type[body.jntadr[0]] == int(mjtJoint.mjJNT_FREE)
        if reach and not free and body.mocapid[0] < 0:
            limits = (body.pos - 2 * reach, body.pos + 2 * reach)
            leaf = number(body.pos.copy(), 0.05 * np.abs(body.pos), limits, assign("body_pos", i), "geometry")
            add("body_pos_xyz", [i], name, f"body.{word(name)}.pos", leaf)

    floor = floor_of(model)
    refittable = {i for i in range(model.nbody) if not model.body_weldid[i] or _inertia_is_from_geoms(model, i)}
    for i in range(model.ngeom):
        geom = model.geom(i)
        name = geom.name or model.body(geom.bodyid[0]).name or f"geom{i}"
        if len(partners := _friction_partners(model, i)) and geom.friction[0]:
            leaf = positive(geom.friction[0], _friction(model, i, partners), spread=0.3)
            add(
                "geom_friction",
                [i],
                name,
                "floor.friction" if i == floor else f"geom.{word(name)}.friction",
                leaf,
            )
        if geom.type[0] in _SOLID and geom.bodyid[0] in refittable:
            size = geom.size[0]
            scale = multiply(["geom_size"], i, slice(1 if geom.type[0] in _ROUND else 3), nominal=size)
            leaf = number(size, 0.1 * size, (0.1 * size, 5 * size), scale, "geometry")
            add("geom_size", [i], name, f"geom.{word(name)}.size", leaf)

    for i in range(model.njnt):
        name, dofs = model.joint(i).name or f"joint{i}", np.flatnonzero(model.dof_jntid == i)
        for quantity in ("damping", "frictionloss"):
            field = f"dof_{quantity}"
            leaf = positive(getattr(model, field)[dofs[0]], assign(field, dofs))
            add(field, dofs, name, f"joint.{word(name)}.{quantity}", leaf)

    for i in range(model.nactuator):
        on_joint = model.actuator_trntype[i] == int(mjtTrn.mjTRN_JOINT)
        joint = model.joint(model.actuator_trnid[i, 0]).name if on_joint else ""
        name, row = model.actuator(i).name or joint or f"actuator{i}", model.actuator_outadr[i]
        if gear := model.actuator_gear[row, 0]:
            limits = (min(0, 1000 * gear), max(0, 1000 * gear))
            leaf = number(gear, 0.2 * abs(gear), limits, assign("actuator_gear", row, 0))
            add("actuator_gear", [i], name, f"actuator.{word(name)}.gear", leaf)

    for part, bodies in parts.items():
        moving = bodies[model.body_weldid[bodies] > 0]
        dofs = np.flatnonzero(np.isin(model.dof_bodyid, moving))
        if model.body_mass[moving].any():
            leaves[f"{part}.mass"] = positive(1.0, multiply(_INERTIAL, moving), lowest=1e-3)
        if part == "agent" and model.dof_damping[dofs].any():
            leaves["agent.damping"] = positive(1.0, multiply(["dof_damping"], dofs))
    linear = np.flatnonzero(model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_FIXED))
    if len(linear):
        forces = multiply(["actuator_gainprm", "actuator_biasprm"], linear, slice(3))
        leaves["agent.strength"] = positive(1.0, forces)
    return leaves, parameters


def _free_axes(model: mujoco.MjModel) -> np.ndarray:
    """The world's axes along which some mass can move, at a pose where no link lines up with them."""
    data, jacobians = mujoco.MjData(model), np.zeros((model.nbody, 3, model.nv))
    mujoco.mj_integratePos(model, data.qpos, np.ones(model.nv), 0.3)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    for body, jacobian in enumerate(jacobians):
        mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
    return np.flatnonzero(np.abs(jacobians).max((0, 2)) > 1e-9)


def _wind(axis: int) -> Effect:
    def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
        fields["opt.wind"][rows, axis] = values
        # Most models move in a vacuum, where wind would do nothing.
        if not (fields.model.opt.density or fields.model.opt.viscosity):
            for name, value in _AIR.items():
                fields[name][rows] = value

    return apply


def _friction_partners(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """The geoms with which `geom` can make a contact that has friction."""
    if model.opt.disableflags & (mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT):
        return np.zeros(0, int)
    kinds, affinities, welds = (
        model.geom_contype,
        model.geom_conaffinity,
        model.body_weldid[model.geom_bodyid],
    )
    collide = ((kinds[geom] & affinities) | (affinities[geom] & kinds)) > 0
    rough = np.maximum(model.geom_condim, model.geom_condim[geom]) > 1
    return np.flatnonzero(collide & rough & (welds != welds[geom]))


def _friction(model: mujoco.MjModel, geom: int, partners: np.ndarray) -> Effect:
    """A contact takes the larger friction of its two geoms, so a rougher partner would mask the change.

    Partners follow just far enough that each of this geom's contacts scales with the factor.
    """
    own, theirs = model.geom_friction[geom, 0], model.geom_friction[partners, 0]
    decide = (theirs > own) | (model.geom_priority[partners] > model.geom_priority[geom])
    pairs = np.flatnonzero((model.pair_geom1 == geom) | (model.pair_geom2 == geom))  # these have frictions of their own

    def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
        if len(pairs):
            fields["pair_friction"][rows[:, None], pairs, :2] *= (values / own)[:, None, None]
        sliding, value = fields["geom_friction"][..., 0], values[:, None]
        followed = np.where(decide, theirs * (value / own), np.minimum(theirs, value))
        now = sliding[np.ix_(rows, partners)]
        sliding[np.ix_(rows, partners)] = np.where(now == theirs, followed, now)
        sliding[rows, geom] = values

    return apply


def _solid(model: mujoco.MjModel, body: int, sizes: np.ndarray) -> mujoco.MjModel:
    """A model whose one body has the geoms of `body`, at one density."""
    spec = mujoco.MjSpec()
    add_geom = spec.worldbody.add_body().add_geom
    for i in np.flatnonzero(model.geom_bodyid == body):
        add_geom(type=int(model.geom_type[i]), size=sizes[i], pos=model.geom_pos[i], quat=model.geom_quat[i])
    return spec.compile()


def _inertia_is_from_geoms(model: mujoco.MjModel, body: int) -> bool:
    types = model.geom_type[model.geom_bodyid == body]
    if not len(types) or not np.isin(types, _SOLID).all():
        return False
    solid = _solid(model, body, model.geom_size)
    inertia = solid.body_inertia[1] / solid.body_mass[1] * model.body_mass[body]
    return np.allclose(np.sort(inertia), np.sort(model.body_inertia[body]), rtol=1e-4, atol=0)


def physics_fields(space: ModelSpace, model: mujoco.MjModel, factors: Factors) -> Fields:
    """The model's fields under each row's physics and geometry factors.

    A resized body gets the inertia of its new shape. Its mass is a factor of its own, and stays.
    """
    fields = space.apply(Fields(model, len(next(iter(factors.values())))), factors, PHYSICAL)
    if "geom_size" in fields:
        rows, geoms = np.nonzero((fields["geom_size"] != model.geom_size).any(-1))
        for row, body in set(zip(rows, model.geom_bodyid[geoms], strict=True)):
            if model.body_weldid[body]:
                solid = _solid(model, body, fields["geom_size"][row])
                per_kilogram = solid.body_inertia[1] / solid.body_mass[1]
                fields["body_inertia"][row, body] = per_kilogram * fields["body_mass"][row, body]
                fields["body_ipos"][row, body] = solid.body_ipos[1]
                fields["body_iquat"][row, body] = solid.body_iquat[1]
    return fields


class Tuner:
    """Gives a model that another library steps the fields of one row at a time."""

    def __init__(self, model: mujoco.MjModel, pristine: mujoco.MjModel) -> None:
        self._model, self._pristine = model, pristine
        self._scratch = mujoco.MjData(model)  # mj_setConst overwrites the data that it is given
        self._touched: set[str] = set()

    def tune(self, fields: Fields, row: int) -> None:
        values = {name: rows[row] for name, rows in fields.items()} if fields.changed[row] else {}
        if not values and not self._touched:
            return
        pristine = Fields(self._pristine, 1)
        for name in self._touched | values.keys():
            owner = self._model.opt if name.startswith("opt.") else self._model
            setattr(owner, name.removeprefix("opt."), values[name] if name in values else pristine[name][0])
        self._touched = set(values)
        mujoco.mj_setConst(self._model, self._scratch)
        welds = self._model.eq_type == int(mujoco.mjtEq.mjEQ_WELD)
        self._model.eq_data[welds] = self._pristine.eq_data[welds]  # Fetch sets its own after compiling
        for name in ("extent", "center", "meansize"):  # a model may set these, which frame its pictures
            setattr(self._model.stat, name, getattr(self._pristine.stat, name))
