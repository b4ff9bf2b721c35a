"""Which columns of a dataset a model reads, and the Spec that follows from them."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal import checks, settings
from stable_worldmodel.envs.recipe import Recipe
from stable_worldmodel.episode import CLEAN, LABEL, holds_images, image_layout, names_goal
from stable_worldmodel.models import Spec
from stable_worldmodel.trainers.source import SIM_STATE, Source

_NOT_OBSERVED = re.compile(
    r"(^|[._/])(actions?|rewards?|returns?|terminated|truncated|terminals?|timeouts?|dones?|success|next|infos?)([._/]|$)"
    r"|(^|[._/])(id|idx|index|seed|time|timestamps?|step|episode|discount)$",
    re.IGNORECASE,
)
"""Columns that say what was done, what came of it, or where a row belongs."""

_SIMULATOR_COLUMNS = (SIM_STATE, "states")
_MOST_CHOICES = 2**16
_LARGEST_SIDE = 256
_REDUCED_SIDE = 128
_USUAL_FRAMESKIP = 5


def recipe_of(source: Source) -> Recipe:
    return source.env.recipe if source.env else Recipe()


def reading_of(model: object) -> dict[str, Any]:
    """The arguments of a data module that suit a network which has a `spec`; none for any other."""
    spec = getattr(model, "spec", None)
    if not isinstance(spec, Spec):
        return {}
    reading: dict[str, Any] = {"observations": spec.keys, "frameskip": spec.frameskip}
    sizes = {tuple(shape[:2]) for shape in spec.images.values()}
    if len(sizes) == 1:
        reading["image_shape"] = sizes.pop()
    return reading


def spec_for(
    source: Source,
    observations: Sequence[str] | None,
    frameskip: int | None,
    image_shape: int | tuple[int, int] | None,
    prefer_images: bool,
    model: str = "",
) -> Spec:
    """Arguments that are None follow from the data, and from its env's recipe for the model of this name."""
    columns = source.columns
    if observations is None:
        observations = _world_observations(source, prefer_images) or _recorded_observations(source, prefer_images)
    names = [checks.choose("observation column", name, columns) for name in observations]
    if not names:
        raise ValueError(f"Name the images and vectors to read in `observations`. Columns: {', '.join(columns)}.")
    images = {name: _shape_read(source, name, image_shape) for name in names if holds_images(columns[name])}
    vectors = {name: _vector_size(source, name) for name in names if name not in images}

    is_discrete = columns["action"].dtype.kind != "f"
    action_numbers = math.prod(columns["action"].shape[1:])
    choices = _action_choices(source) if is_discrete else range(1)
    has_goal = _has_goal(source)
    recipe = recipe_of(source)
    usual_frameskip = _USUAL_FRAMESKIP if images or has_goal else 1
    return Spec.reading(
        images=images,
        vectors=vectors,
        action_size=action_numbers * len(choices),
        lowest_choice=choices.start,
        action_groups=action_numbers if is_discrete else 1,
        discrete=is_discrete,
        frameskip=frameskip or recipe.for_model(model).frameskip or recipe.frameskip or usual_frameskip,
        has_reward="reward" in columns and (has_goal or _reward_says_something(source)),
        has_goal=has_goal,
    )


def _has_goal(source: Source) -> bool:
    if source.simulator:
        return source.simulator.has_goal
    return source.env is None and "goal_state" in source.columns


def _reward_says_something(source: Source) -> bool:
    """False if all steps earn the same and none ends an episode, as in an env that has no task."""
    episodes = source.whole
    arrivals = np.delete(np.arange(episodes.lengths.sum()), episodes.offsets)
    rewards = episodes.read("reward", arrivals)
    can_end = "terminated" in source.columns and episodes.read("terminated", arrivals).any()
    can_succeed = "success" in source.columns
    return bool(can_end or can_succeed or (rewards != rewards[:1]).any())


def _world_observations(source: Source, prefer_images: bool) -> list[str]:
    """The frames that a World drew, which show the whole scene; without them, all that its env observes."""
    if source.env is None or source.world is None:
        return []
    drawn = [name for name, view in source.env.views.items() if view.kind == "pixels" and name in source.columns]
    own = [name for name in source.env.default_observations if name in source.columns]
    own_images = [name for name in own if holds_images(source.columns[name])]
    if not prefer_images:
        return [name for name in own if name not in own_images]
    if not (source.world.image_shape and drawn):
        return own
    # An env with a camera of its own observes its vectors because that camera does not show them.
    has_own_camera = any(name not in drawn for name in own_images)
    return list(dict.fromkeys([*drawn, *own])) if has_own_camera else drawn


def _recorded_observations(source: Source, prefer_images: bool) -> list[str]:
    """Every image and vector of a file from elsewhere, and a warning that names any which is left out."""
    columns = source.columns
    observed = source.whole.observations or [
        name for name in columns if not (_NOT_OBSERVED.search(name) or name.startswith((LABEL, CLEAN)))
    ]
    candidates = [name for name in observed if columns[name].dtype.kind in "fiub" and not names_goal(name)]
    images = [name for name in candidates if holds_images(columns[name])] if prefer_images else []
    images.sort(key=lambda name: name != "pixels")  # the first is the one that a decoder draws
    vectors = [name for name in candidates if len(columns[name].shape) <= 2]
    hidden = [*_SIMULATOR_COLUMNS]
    if images and "proprio" in vectors:
        hidden.append("state")  # beside a camera and the robot's own sensors, it is what they are to reveal
    chosen = images + [name for name in vectors if name not in hidden]
    if not chosen:
        chosen = [name for name in candidates if not holds_images(columns[name])]
    left_out = [name for name in candidates if name not in chosen]
    if chosen and left_out:
        warnings.warn(
            f"The model reads {', '.join(chosen)}, and not {', '.join(left_out)}. Pass `observations` to choose.",
            stacklevel=2,
        )
    return chosen


def _shape_read(source: Source, name: str, asked: int | tuple[int, int] | None) -> tuple[int, int, int]:
    """An image's own shape, unless another is asked for or it is a large recording."""
    height, width, channels = source.columns[name].shape[1:]
    if asked is not None:
        height, width = settings.image_shape(asked)
    elif source.world is None and max(height, width) > _LARGEST_SIDE:
        scale = _REDUCED_SIDE / max(height, width)
        height = max(round(scale * height), 1)
        width = max(round(scale * width), 1)
    return height, width, channels


def _vector_size(source: Source, name: str) -> int:
    column = source.columns[name]
    if column.dtype.kind not in "fiub":
        raise ValueError(f"The column {name!r} holds text, which no model reads.")
    if column.dtype == np.uint8 and len(column.shape) > 3 and image_layout(column.shape[1:], column.dtype) is not None:
        raise ValueError(
            f"The column {name!r} holds images of {column.shape[1:]}. Models read them channels last, as "
            "(height, width, 1 or 3); store them so."
        )
    return math.prod(column.shape[1:])


def _action_choices(source: Source) -> range:
    """The values of a discrete action, from 0 or below. Several such actions share the range that spans them all."""
    space = source.env.single_action_space if source.env else None
    if isinstance(space, gym.spaces.Discrete):
        ends: list[Any] = [space.start, space.start + space.n - 1]
    elif isinstance(space, gym.spaces.MultiDiscrete):
        ends = [space.start, space.start + space.nvec - 1]
    elif isinstance(space, gym.spaces.MultiBinary):
        ends = [0, 1]
    elif isinstance(space, gym.spaces.Box):
        ends = [space.low, space.high]
    else:
        episodes = source.whole
        padding_rows = episodes.offsets + episodes.lengths - 1
        ends = [episodes.read("action", np.delete(np.arange(episodes.lengths.sum()), padding_rows))]
    lowest = min(int(np.min(ends)), 0)
    highest = int(np.max(ends))
    if highest - lowest >= _MOST_CHOICES:
        raise ValueError(
            f"The actions are whole numbers from {lowest} to {highest}, and a discrete action may have up to "
            f"{_MOST_CHOICES:,} values. If they are quantities, store them as floats."
        )
    return range(lowest, highest + 1)
