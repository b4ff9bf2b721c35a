"""The physics and geometry factors of any MuJoCo model, under the model's own names."""

from collections import Counter
from collections.abc import Iterable

import mujoco
import numpy as np
from mujoco import mjtDisableBit, mjtGain, mjtJoint, mjtTrn

from stable_worldmodel import spaces
from stable_worldmodel.envs.mujoco.factors.friction import friction_effect, pairs_of, partners_of, unfiltered_partners
from stable_worldmodel.envs.mujoco.factors.space import (
    Effect,
    Entity,
    Fields,
    Parameters,
    assign,
    multiply,
    number,
    own_name,
    word,
)
from stable_worldmodel.envs.mujoco.factors.tuning import ROUND, SOLID, inertia_is_from_geoms
from stable_worldmodel.envs.mujoco.parts import Parts, is_fixed

CURATED = ("agent.mass", "agent.damping", "agent.strength", "floor.friction", "gravity.z")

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
_FORCES = ("actuator_gainprm", "actuator_biasprm")
_LINEAR_GAINS = [int(gain) for gain in (mjtGain.mjGAIN_FIXED, mjtGain.mjGAIN_PID, mjtGain.mjGAIN_SO3)]
_AIR = {"opt.density": 1.2, "opt.viscosity": 1.8e-5}


class PhysicsFactors:
    """Factors in the model's own units for each entity, then multipliers for each part.

    Attributes:
        leaves: the factors by key.
        parameters: their keys by RobustRLlib's names.
        idle: the keys of those that the model's options, filters or gravity compensation leave without effect.
    """

    def __init__(self, model: mujoco.MjModel, parts: Parts) -> None:
        self.leaves: dict[str, spaces.Factor] = {}
        self.parameters: Parameters = {parameter: [] for parameter in _PARAMETERS}
        self.idle: set[str] = set()
        self._model = model
        self._taken: Counter[str] = Counter()
        self._floor = np.flatnonzero((parts.geoms == "floor") & is_fixed(model) & (model.geom_friction[:, 0] > 0))

        self._add_forces_of_nature()
        for body in np.flatnonzero(model.body_weldid).tolist():
            self._add_body(body)
        resizable = [not weld or inertia_is_from_geoms(model, body) for body, weld in enumerate(model.body_weldid)]
        for geom in range(model.ngeom):
            self._add_friction(geom)
            if model.geom_type[geom] in SOLID and resizable[model.geom_bodyid[geom]]:
                self._add_size(geom)
        for joint in range(model.njnt):
            self._add_joint(joint)
        for actuator in range(model.nactuator):
            self._add_gear(actuator)
        for part, bodies in parts.body_groups().items():
            self._add_part(part, bodies[model.body_weldid[bodies] > 0])
        self._add_strength()

    def _add(
        self, key: str, leaf: spaces.Factor, parameter: str, name: str, numbers: Iterable[int], acts: object = True
    ) -> None:
        self._taken[key] += 1
        if self._taken[key] > 1:
            entity, quantity = key.rsplit(".", 1)
            key = f"{entity}_{self._taken[key]}.{quantity}"
        self.leaves[key] = leaf
        self.parameters[parameter] += [Entity(int(each), name, key) for each in numbers]
        if not acts:
            self.idle.add(key)

    def _enabled(self, feature: mjtDisableBit) -> bool:
        return not self._model.opt.disableflags & feature

    def _add_forces_of_nature(self) -> None:
        model = self._model
        jacobians = _centre_jacobians(model)
        weights = model.body_mass * (1 - model.body_gravcomp)
        for i, axis in enumerate("xyz"):
            moves = np.abs(jacobians[:, i]).max(axis=1) > 1e-9
            if not moves.any():
                continue
            wind = number(model.opt.wind[i], spread=3, limits=(-1000, 1000), apply=_wind(i))
            self._add(f"wind.{axis}", wind, "wind", axis, [i])
            if self._enabled(mjtDisableBit.mjDSBL_GRAVITY):
                default = model.opt.gravity[i]
                spread = max(0.2 * abs(default), 1)
                gravity = number(default, spread=spread, limits=(-1000, 1000), apply=assign("opt.gravity", i))
                self._add(f"gravity.{axis}", gravity, "gravity", axis, [i], acts=weights[moves].any())

    def _add_body(self, i: int) -> None:
        model = self._model
        body = model.body(i)
        name = body.name or f"body{i}"
        mass = body.mass[0]
        if mass:
            leaf = _positive(mass, multiply(_INERTIAL, i, nominal=mass), lowest=1e-3)
            self._add(f"body.{word(name)}.mass", leaf, "body_mass", name, [i], acts=model.body_treeid[i] >= 0)
        reach = np.abs(body.pos).max()
        free = body.jntnum[0] and model.jnt_type[body.jntadr[0]] == int(mjtJoint.mjJNT_FREE)
        if reach and not free and body.mocapid[0] < 0:
            leaf = number(
                body.pos.copy(),
                spread=0.05 * np.abs(body.pos),
                limits=(body.pos - 2 * reach, body.pos + 2 * reach),
                apply=assign("body_pos", i),
                kind="geometry",
            )
            self._add(f"body.{word(name)}.pos", leaf, "body_pos_xyz", name, [i])

    def _geom_name(self, geom: int) -> str:
        model = self._model
        return own_name(model.geom(geom).name) or model.body(model.geom_bodyid[geom]).name or f"geom{geom}"

    def _add_friction(self, geom: int) -> None:
        """The floor has one factor, however many geoms make it up."""
        model = self._model
        name = self._geom_name(geom)
        if geom in self._floor[1:] or not model.geom_friction[geom, 0]:
            return
        key = "floor.friction" if geom in self._floor else f"geom.{word(name)}.friction"
        geoms = self._floor if geom in self._floor else np.array([geom])
        paired = any((model.pair_dim[pairs_of(model, each)] > 1).any() for each in geoms.tolist())
        if paired or any(len(partners_of(model, each)) for each in geoms.tolist()):
            leaf = _positive(model.geom_friction[geom, 0], friction_effect(model, geoms), spread=0.3)
            acts = paired or any(len(unfiltered_partners(model, each)) for each in geoms.tolist())
            self._add(key, leaf, "geom_friction", name, geoms, acts=acts)

    def _add_size(self, geom: int) -> None:
        name = self._geom_name(geom)
        size = self._model.geom_size[geom, 0]
        scaled = slice(1) if self._model.geom_type[geom] in ROUND else slice(3)
        scale = multiply(["geom_size"], geom, scaled, nominal=size)
        leaf = number(size, spread=0.1 * size, limits=(0.1 * size, 5 * size), apply=scale, kind="geometry")
        self._add(f"geom.{word(name)}.size", leaf, "geom_size", name, [geom])

    def _add_joint(self, joint: int) -> None:
        model = self._model
        name = model.joint(joint).name or f"joint{joint}"
        dofs = np.flatnonzero(model.dof_jntid == joint)
        features = {
            "damping": mjtDisableBit.mjDSBL_DAMPER,
            "frictionloss": mjtDisableBit.mjDSBL_FRICTIONLOSS | mjtDisableBit.mjDSBL_CONSTRAINT,
        }
        for quantity, feature in features.items():
            field = f"dof_{quantity}"
            leaf = _positive(getattr(model, field)[dofs[0]], assign(field, dofs))
            self._add(f"joint.{word(name)}.{quantity}", leaf, field, name, dofs, acts=self._enabled(feature))

    def _add_gear(self, i: int) -> None:
        model = self._model
        transmission = model.actuator_trntype[i]
        joint = model.joint(model.actuator_trnid[i, 0]).name if transmission == int(mjtTrn.mjTRN_JOINT) else ""
        name = model.actuator(i).name or joint or f"actuator{i}"
        row = model.actuator_outadr[i]
        gear = model.actuator_gear[row, 0]
        if gear:
            limits = (min(0, 1000 * gear), max(0, 1000 * gear))
            leaf = number(gear, spread=0.2 * abs(gear), limits=limits, apply=assign("actuator_gear", row, 0))
            geared = transmission not in (int(mjtTrn.mjTRN_BODY), int(mjtTrn.mjTRN_SO3))
            self._add(f"actuator.{word(name)}.gear", leaf, "actuator_gear", name, [i], acts=geared)

    def _add_part(self, part: str, bodies: np.ndarray) -> None:
        model = self._model
        if model.body_mass[bodies].any():
            self.leaves[f"{part}.mass"] = _positive(1.0, multiply(_INERTIAL, bodies), lowest=1e-3)
            if (model.body_treeid[bodies] < 0).all():
                self.idle.add(f"{part}.mass")
        dofs = np.flatnonzero(np.isin(model.dof_bodyid, bodies))
        if part == "agent" and model.dof_damping[dofs].any():
            self.leaves["agent.damping"] = _positive(1.0, multiply(["dof_damping"], dofs))
            if not self._enabled(mjtDisableBit.mjDSBL_DAMPER):
                self.idle.add("agent.damping")

    def _add_strength(self) -> None:
        model = self._model
        linear = np.flatnonzero(np.isin(model.actuator_gaintype, _LINEAR_GAINS))
        muscles = np.flatnonzero(model.actuator_gaintype == int(mjtGain.mjGAIN_MUSCLE))
        # A muscle's peak force is its third parameter or, where that is negative, follows from its fourth.
        effects = [multiply(_FORCES, linear, slice(3)), multiply(_FORCES, muscles, slice(2, 4))]

        def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
            for effect in effects:
                effect(fields, rows, values)

        if len(linear) or len(muscles):
            self.leaves["agent.strength"] = _positive(1.0, apply)
            if not len(muscles) and (model.actuator_plugin[linear] >= 0).all():
                self.idle.add("agent.strength")


def _positive(default: float, apply: Effect, lowest: float = 0.0, spread: float = 0.2) -> spaces.Box:
    """`lowest` and `spread` are shares of the default. A quantity that the model lacks trains up to 0.1."""
    if not default:
        return number(default, spread=0.1, limits=(0.0, 1000), apply=apply)
    return number(default, spread=spread * default, limits=(lowest * default, 1000 * default), apply=apply)


def _centre_jacobians(model: mujoco.MjModel) -> np.ndarray:
    """(bodies, 3, dofs): how each body's centre can move, at a pose where no link lines up with an axis."""
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, np.ones(model.nv), 0.3)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    jacobians = np.zeros((model.nbody, 3, model.nv))
    for body, jacobian in enumerate(jacobians):
        mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
    return jacobians


def _wind(axis: int) -> Effect:
    def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
        fields["opt.wind"][rows, axis] = values
        # Most models move in a vacuum, where wind would do nothing.
        if not (fields.model.opt.density or fields.model.opt.viscosity):
            for name, value in _AIR.items():
                fields[name][rows] = value

    return apply
