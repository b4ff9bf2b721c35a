"""Keywords of galilai-group's stable-worldmodel: each works here, or its error says what to write instead."""

from collections.abc import Container, Mapping
from typing import Any

from stable_worldmodel._internal.settings import convert

_WRAPPERS = "Register the wrapped env with gym.register, or use `shifts` for changes to the pixels."
_TRANSFORM = "Models resize and normalize their images themselves; use `shifts` to change the pixels."
_DATASET = "Write swm.evaluate(model_or_policy, data='file.h5', out='results'), which plans towards recorded goals."

_INSTEAD = {
    "pre_wrappers": _WRAPPERS,
    "extra_wrappers": _WRAPPERS,
    "image_transform": _TRANSFORM,
    "goal_transform": _TRANSFORM,
    "image_resample": "Simulators draw at `image_shape`, and other envs' frames are resized bilinearly. Remove it.",
    "writer": "Give `collect` a path; swm.data.write_dataset stores episodes of your own.",
    "reset_mode": "Episodes 0 to n - 1 are always scored to their ends. Remove it.",
    "dataset": _DATASET,
    "episodes_idx": _DATASET,
    "start_steps": _DATASET,
    "goal_offset": f"{_DATASET} `goal_offset` is a key of its suite.",
    "eval_budget": f"{_DATASET} The budget is its suite's `budget`.",
    "callables": f"{_DATASET} It restores states from the file's `sim_state` column.",
}
_WORLD_KEYWORDS = ("pre_wrappers", "extra_wrappers", "image_transform", "goal_transform", "image_resample")


def _without_refused(keywords: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    """Such a keyword is harmless while it is empty."""
    for name, value in keywords.items():
        is_empty = value is None or (isinstance(value, list | tuple) and not value)
        if name in names and not is_empty:
            raise ValueError(f"`{name}` is not an argument here. {_INSTEAD[name]}")
    return {name: value for name, value in keywords.items() if name not in names}


def world_keywords(keywords: Mapping[str, Any], image_shape: Any, is_gymnasium: bool) -> tuple[dict[str, Any], Any]:
    """The env's own among a World's further keywords, and the image shape that results."""
    own = _without_refused(keywords, _WORLD_KEYWORDS)
    own.pop("goal_conditioned", None)  # it has no effect there either
    if not convert("add_pixels", own.pop("add_pixels", True), bool):
        image_shape = None
    if not is_gymnasium and own.get("render_mode") == "rgb_array":
        del own["render_mode"]
    return own, image_shape


def call_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The further keywords of `collect` or `evaluate`, without those that need no passing on."""
    return _without_refused(keywords, _INSTEAD.keys() - _WORLD_KEYWORDS)
