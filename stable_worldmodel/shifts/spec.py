"""The record that users write to ask for a shift, and that files keep of one."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import Seed, annotations_of, call, convert, required_arguments
from stable_worldmodel.shifts.base import MODES, TARGETS, Shift, shift_class
from stable_worldmodel.shifts.schedules import Schedule, without_unread_keys


@dataclass
class ShiftSpec:
    """A request for a shift. In YAML it is a mapping with the same keys.

    Attributes:
        target: `observation`, `action`, `latency`, `reward` or `dynamics`.
        mode: the kind of perturbation.
        params: the mode's parameters. For observations, `keys` lists the entries to change.
        schedule: how the strength varies within an episode.
        seed: selects another random stream for the same episode.
        origin: the module that defines a mode of the user's own. It is filled in, and is never imported.
    """

    target: str
    mode: str
    params: dict[str, Any] = field(default_factory=dict)
    schedule: dict[str, Any] | None = None
    seed: int | None = None
    origin: str | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.target = checks.choose("shift target", self.target, TARGETS)
        self.mode = MODES[self.target].resolve(self.mode, convert("A shift's origin", self.origin, str | None))
        self.origin = MODES[self.target].origin(self.mode)
        self.seed = convert("A shift's seed", self.seed, Seed | None)
        self.schedule = None if self.schedule is None else Schedule.checked_keys(self.schedule)
        self._check_params()

    def _check_params(self) -> None:
        allowed = [parameter.name for parameter in fields(self.shift_class)]
        if self.target == "observation":
            allowed.append("keys")
        self.params = checks.entries(f"parameter of the {self.mode} shift", self.params, allowed)
        if self.keys == []:
            raise ValueError("keys must list at least one entry of the observation.")
        shift = self.shift
        for name in self.params.keys() - {"keys"}:
            typed_value = getattr(shift, name)
            if isinstance(typed_value, int | float | str):
                self.params[name] = typed_value
        unread = [name for name in shift.overruled() if name in self.params]
        if unread:
            warnings.warn(f"With its other parameters, this {self.mode} shift does not read {unread}.", stacklevel=4)

    @property
    def shift_class(self) -> type[Shift]:
        return shift_class(self.target, self.mode)

    @property
    def shift(self) -> Shift:
        params = {name: value for name, value in self.params.items() if name != "keys"}
        for name in required_arguments(self.shift_class):
            if name not in params:
                raise ValueError(f"The {self.mode} shift's parameter {name!r} is required.")
        return self.shift_class(**params)

    @property
    def keys(self) -> list[str] | None:
        """The entries of the observation that the user has named."""
        keys = self.params.get("keys")
        return None if keys is None else convert("keys", keys, list[str])

    def with_params(self, **changes: Any) -> ShiftSpec:
        return replace(self, params=self.params | changes)

    def neutral(self, parameter: str) -> float | None:
        """The value of one parameter at which this spec, with its others as they are, changes nothing."""
        others = self.params.keys() - {parameter, "keys", *self.shift_class.modifiers}
        return None if others else self.shift_class.neutral(parameter)

    def to_dict(self) -> dict[str, Any]:
        """The spec as JSON-ready data; an actor stands there by its name."""
        record = {
            "target": self.target,
            "mode": self.mode,
            "params": {name: _json_ready(value) for name, value in self.params.items()},
            "schedule": None if self.schedule is None else dict(self.schedule),
            "seed": self.seed,
        }
        return record if self.origin is None else record | {"origin": self.origin}


def _json_ready(value: Any) -> Any:
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return str(value) if isinstance(value, PathLike) else np.asarray(value).tolist()


def as_specs(shifts: Any) -> list[ShiftSpec]:
    """Checked specs of one's own, from one or several specs, mappings or Shift instances."""
    if shifts is None:
        return []
    if isinstance(shifts, Mapping | ShiftSpec | Shift):
        shifts = [shifts]
    if isinstance(shifts, str) or not isinstance(shifts, Iterable):
        raise ValueError(f"shifts must be a list of shift specs, not {shifts!r}.")
    return [_as_spec(shift) for shift in shifts]


def _as_spec(shift: Any) -> ShiftSpec:
    if isinstance(shift, ShiftSpec):
        return replace(shift)  # it is mutable, so it is checked again as it now stands
    if isinstance(shift, Shift):
        params = {each.name: getattr(shift, each.name) for each in fields(shift) if each.name not in shift.overruled()}
        return ShiftSpec(shift.targets[0], shift.mode, params)
    given = checks.entries("shift key", shift, annotations_of(ShiftSpec))
    return call(ShiftSpec, given | {"params": given.get("params") or {}}, "shift key")


def stored_specs(records: Iterable[Mapping[str, Any]]) -> list[ShiftSpec]:
    """The specs that a dataset, model or test set recorded.

    An actor, of which a file keeps only the name, is left out. So are schedule keys that were never read,
    which release 0.2.0 accepted.
    """
    specs = []
    for record in records:
        params = dict(record.get("params") or {})
        if isinstance(params.get("actor"), str):
            del params["actor"]
        schedule = record.get("schedule") and without_unread_keys(record["schedule"])
        with warnings.catch_warnings(action="ignore"):
            specs.append(_as_spec({**record, "params": params, "schedule": schedule}))
    return specs
