"""From factor values to a model's fields, and from those into a model that another library steps."""

import mujoco
import numpy as np
from mujoco import mjtGeom

from stable_worldmodel.envs.mujoco.factors.space import Fields, ModelSpace
from stable_worldmodel.variation import Factors

PHYSICAL = ("geometry", "physics")
ROUND = (int(mjtGeom.mjGEOM_SPHERE), int(mjtGeom.mjGEOM_CAPSULE), int(mjtGeom.mjGEOM_CYLINDER))
SOLID = (*ROUND, int(mjtGeom.mjGEOM_ELLIPSOID), int(mjtGeom.mjGEOM_BOX))


def _solid(model: mujoco.MjModel, body: int, sizes: np.ndarray) -> mujoco.MjModel:
    """A model whose one body has the geoms of `body`, at one density."""
    spec = mujoco.MjSpec()
    add_geom = spec.worldbody.add_body().add_geom
    for i in np.flatnonzero(model.geom_bodyid == body):
        add_geom(type=int(model.geom_type[i]), size=sizes[i], pos=model.geom_pos[i], quat=model.geom_quat[i])
    return spec.compile()


def inertia_is_from_geoms(model: mujoco.MjModel, body: int) -> bool:
    types = model.geom_type[model.geom_bodyid == body]
    if not len(types) or not np.isin(types, SOLID).all():
        return False
    solid = _solid(model, body, model.geom_size)
    inertia = solid.body_inertia[1] / solid.body_mass[1] * model.body_mass[body]
    return np.allclose(np.sort(inertia), np.sort(model.body_inertia[body]), rtol=1e-4, atol=0)


def physics_fields(space: ModelSpace, model: mujoco.MjModel, factors: Factors) -> Fields:
    """The model's fields under each row's physics and geometry factors.

    A resized body gets the inertia of its new shape. Its mass is a factor of its own, and stays.
    """
    count = len(next(iter(factors.values())))
    fields = space.apply(Fields(model, count), factors, PHYSICAL)
    if "geom_size" not in fields:
        return fields
    rows, geoms = np.nonzero((fields["geom_size"] != model.geom_size).any(axis=-1))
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
        self._model = model
        self._pristine = pristine
        self._defaults = Fields(pristine, 1)
        self._scratch = mujoco.MjData(model)  # mj_setConst overwrites the data that it is given
        self._touched: set[str] = set()

    def tune(self, fields: Fields, row: int) -> None:
        values = {name: rows[row] for name, rows in fields.items()} if fields.changed[row] else {}
        if not values and not self._touched:
            return
        for name in self._touched | values.keys():
            owner = self._model.opt if name.startswith("opt.") else self._model
            setattr(owner, name.removeprefix("opt."), values[name] if name in values else self._defaults[name][0])
        self._touched = set(values)
        mujoco.mj_setConst(self._model, self._scratch)
        welds = self._model.eq_type == int(mujoco.mjtEq.mjEQ_WELD)
        self._model.eq_data[welds] = self._pristine.eq_data[welds]  # a suite may set its own after compiling
        for name in ("extent", "center", "meansize"):  # a model may set these, which frame its pictures
            setattr(self._model.stat, name, getattr(self._pristine.stat, name))
