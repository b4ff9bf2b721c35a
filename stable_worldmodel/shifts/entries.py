"""The entries of an observation: which of them a shift changes, and what values they may take."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.episode import names_goal
from stable_worldmodel.shifts.base import Shift
from stable_worldmodel.shifts.spec import ShiftSpec

Spaces = Mapping[str, Any]
"""The space of each entry of an observation, by dotted key."""


def is_image(space: Any) -> bool:
    """(height, width, 1 or 3), in bytes or in floats with finite bounds."""
    shaped = isinstance(space, gym.spaces.Box) and len(space.shape) == 3 and space.shape[2] in (1, 3)
    return shaped and space.is_bounded()


def space_of(column: Any) -> gym.spaces.Box:
    """The widest space of a recorded column's rows."""
    if column.dtype.kind in "iu":
        limits = np.iinfo(column.dtype)
        return gym.spaces.Box(limits.min, limits.max, column.shape[1:], column.dtype)
    if column.dtype.kind == "b":
        return gym.spaces.Box(0, 1, column.shape[1:], column.dtype)
    return gym.spaces.Box(-np.inf, np.inf, column.shape[1:], column.dtype)


def select_entries(
    spec: ShiftSpec,
    observed: Spaces,
    defaults: Sequence[str] | None = None,
    goal_keys: Collection[str] | None = None,
    with_pixels: bool = True,
) -> list[str]:
    """The entries that an observation shift changes: those in its `keys`, or else the defaults that it fits.

    A goal is one of them only if it is named.

    Args:
        defaults: what counts as the observation, such as the entries that a model reads. Without them it is the
            entry `observation` with the cameras, or if there is none, every entry.
        goal_keys: the entries that state the goal; by default those with `goal` in their name.
        with_pixels: False leaves the cameras beside an entry `observation` alone.
    """
    shift = spec.shift
    numeric = {key: space for key, space in observed.items() if space.shape is not None}
    if goal_keys is None:
        goal_keys = [key for key in numeric if names_goal(key)]
    if spec.keys is None:
        sensors = {key: space for key, space in numeric.items() if key not in goal_keys}
        chosen = _default_entries(shift, sensors, defaults, with_pixels)
    else:
        chosen = _named_entries(shift, numeric, spec.keys, goal_keys)

    shapes = ", ".join(f"{key} {space.shape}" for key, space in numeric.items())
    if shift.images_only and not (chosen and all(is_image(numeric[key]) for key in chosen)):
        raise ValueError(
            f"The {shift.mode} shift needs images of (height, width, 1 or 3). The observation has: {shapes}."
        )
    if not chosen or (shift.needs_actor and len(chosen) > 1):
        raise ValueError(f"Say with `keys` which entry the {shift.mode} shift changes: {shapes}.")
    return chosen


def _members(shift: Shift, observed: Spaces, prefix: str = "") -> list[str]:
    """The entries of a group that are of the kind that a shift changes."""
    members = [key for key in observed if key.startswith(prefix)]
    return [key for key in members if is_image(observed[key])] if shift.images_only else members


def _default_entries(shift: Shift, observed: Spaces, defaults: Sequence[str] | None, with_pixels: bool) -> list[str]:
    candidates = _members(shift, observed)
    if defaults is not None:
        candidates = [key for key in defaults if key in candidates]
    else:
        main = [key for key in candidates if key.partition(".")[0] == "observation"]
        cameras = [key for key in candidates if key.partition(".")[0] == "pixels" and with_pixels]
        if main:
            candidates = [key for key in candidates if key in main or key in cameras]
    # If it fits none, it keeps them all, so that its own check says why.
    candidates = [key for key in candidates if _fits(shift, observed[key])] or candidates
    if shift.main_entry_only:
        images = [key for key in candidates if is_image(observed[key])]
        if "pixels" in candidates:
            return ["pixels"]
        if images or defaults is not None:
            return (images or candidates)[:1]
    return candidates


def _named_entries(shift: Shift, observed: Spaces, keys: list[str], goal_keys: Collection[str]) -> list[str]:
    groups = {key.rsplit(".", up)[0] for key in observed for up in range(key.count(".") + 1)}
    chosen = []
    for key in keys:
        name = checks.choose("observation entry in keys", key, sorted(groups))
        members = [name] if name in observed else _members(shift, observed, prefix=f"{name}.")
        # What holds nothing but goals was named for their sake.
        chosen += [member for member in members if member not in goal_keys] or members
    return list(dict.fromkeys(chosen))


def _fits(shift: Shift, space: Any) -> bool:
    try:
        shift.check(space)
    except ValueError:
        return False
    return True


def bounds_of(space: Any, strict: bool = False) -> tuple[Any, Any]:
    """What shifted values are clipped to. Float vectors may leave their space, unless `strict`."""
    if isinstance(space, gym.spaces.Box):
        clipped = strict or space.dtype.kind != "f" or is_image(space)
        return (space.low, space.high) if clipped else (-np.inf, np.inf)
    if isinstance(space, gym.spaces.MultiBinary):
        return 0, 1
    count = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
    return space.start, space.start + count - 1


def as_floats(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return values
    return values.astype(np.float32 if values.itemsize == 1 else float)


def restorer(space: Any, strict: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    """The function from floats back to values of a space; see `bounds_of` for `strict`."""
    low, high = bounds_of(space, strict)
    dtype = space.dtype
    if dtype == np.uint8 and np.all(low == 0) and np.all(high == 255):
        return to_bytes
    if dtype.kind != "f":
        return lambda values: np.rint(values).clip(low, high).astype(dtype)
    if np.isinf(low).all() and np.isinf(high).all():
        return lambda values: values.astype(dtype, copy=False)
    return lambda values: values.clip(low, high).astype(dtype, copy=False)


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Rounded, and clipped to 0..255."""
    return _flat_to_bytes(np.ravel(values)).reshape(values.shape)


@kernel
def _flat_to_bytes(values: np.ndarray) -> np.ndarray:
    result = np.empty(len(values), np.uint8)
    for i in range(len(values)):
        result[i] = np.int32(np.rint(min(max(values[i], np.float32(0)), np.float32(255))))
    return result
