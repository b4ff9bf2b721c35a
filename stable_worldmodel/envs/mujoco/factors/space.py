"""A variation space whose factors write into a MuJoCo model."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel.variation import Constraint, Factors

MADE_UP = "swm:geom"
"""The start of the names that unnamed geoms are given."""

Index = int | slice | np.ndarray


class Entity(NamedTuple):
    """A body, geom, joint or axis, and the key of the factor that sets one of its parameters."""

    number: int
    name: str
    key: str


Parameters = dict[str, list[Entity]]
"""The entities of each of RobustRLlib's parameters."""


class Fields(dict[str, np.ndarray]):
    """Per-row values of a model's fields, such as `body_mass` or `opt.gravity`.

    A field starts from the pristine model when it is first read, so nothing compounds across resets.

    Attributes:
        changed: the rows that differ from the pristine model.
    """

    def __init__(self, model: mujoco.MjModel, count: int) -> None:
        super().__init__()
        self.model = model
        self.changed = np.zeros(count, bool)

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = np.repeat(np.asarray(attrgetter(name)(self.model))[None], len(self.changed), axis=0)
        return self[name]


Effect = Callable[[Fields, np.ndarray, np.ndarray], None]
"""A leaf's `apply`: takes the fields, the rows where the factor is off its default, and its values there."""


def assign(field: str, *index: Index) -> Effect:
    """The factor is the value of `field` at `index`."""

    def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
        part = fields[field][rows]
        where = (slice(None), *index)
        part[where] = values.reshape(values.shape + (1,) * (part[where].ndim - values.ndim))
        fields[field][rows] = part

    return apply


def multiply(names: Iterable[str], *index: Index, nominal: float = 1.0) -> Effect:
    """The factor, over `nominal`, multiplies each named field at `index`."""

    def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
        for name in names:
            part = fields[name][rows]
            where = (slice(None), *index)
            part[where] *= (values / nominal).reshape(-1, *[1] * (part[where].ndim - 1))
            fields[name][rows] = part

    return apply


def number(
    default: ArrayLike, *, spread: ArrayLike, limits: tuple[ArrayLike, ArrayLike], apply: Effect, kind: str = "physics"
) -> spaces.Box:
    """A factor that trains within `spread` of its default."""
    low = np.maximum(np.subtract(default, spread), limits[0])
    high = np.add(default, spread)
    return spaces.Box(low, high, init_value=default, dtype=np.float64, limits=limits, kind=kind, apply=apply)


def own_name(name: str) -> str:
    """An element's name in the user's file, which is empty where we had to make one up."""
    return "" if name.startswith(MADE_UP) else name


def word(name: str) -> str:
    """A name from a model as one part of a dotted key."""
    return re.sub(r"\W+", "_", name).strip("_")


class ModelSpace(spaces.Dict):
    """Factors take effect in the order in which `leaves` lists them."""

    def __init__(
        self,
        leaves: Mapping[str, spaces.Factor],
        parameters: Parameters,
        curated: Iterable[str],
        constraints: Iterable[Constraint] = (),
        extras: Iterable[str] = (),
    ) -> None:
        super().__init__(
            leaves,
            constraints=[constraint for constraint in constraints if leaves.keys() >= set(constraint.keys)],
            always=[key for key, leaf in leaves.items() if leaf.kind == "start"],
            curated=[key for key in curated if key in leaves],
            extras=[key for key in extras if key in leaves],
        )
        self._effects = {key: leaf for key, leaf in leaves.items() if leaf.apply}
        self._parameters = {
            param: [entity for entity in entities if entity.key in leaves] for param, entities in parameters.items()
        }

    def apply(self, fields: Fields, factors: Factors, kinds: Container[str]) -> Fields:
        for key, leaf in self._effects.items():
            if leaf.kind not in kinds:
                continue
            differs = factors[key] != leaf.init_value
            if differs.any():
                rows = np.flatnonzero(differs.reshape(len(differs), -1).any(1))
                leaf.apply(fields, rows, factors[key][rows])
                fields.changed[rows] = True
        return fields

    def parameter(self, param: str, index: int | str | None = None) -> list[str]:
        """Also takes RobustRLlib's parameters, with an entity's number, its name or `all` as `index`."""
        name = str(param).strip().casefold()
        if name not in self._parameters:
            if index is not None:
                raise checks.unknown("parameter with an index", param, self._parameters)
            if checks.nearest(param, self._parameters, 0.8) and "." not in name:
                raise checks.unknown("parameter", param, self._parameters)
            return self.select(param)
        entities = self._parameters[name]
        if not entities:
            raise ValueError(f"No {name} could affect this model, so it has no such factor.")
        if index is None:
            index = "z" if name == "gravity" else 0
        keys = [entity.key for entity in entities if index in (entity.number, entity.name, "all")]
        if not keys:
            allowed = dict.fromkeys(entity.name for entity in entities)
            raise checks.unknown(f"index of {name}", index, [*allowed, "all"])
        return list(dict.fromkeys(keys))
