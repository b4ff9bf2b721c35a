"""What a scenario changes: in words, as a group, and as a place on its curve."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.evaluation.suite import Scenario
from stable_worldmodel.shifts import ShiftSpec
from stable_worldmodel.spaces import show_range
from stable_worldmodel.variation import Factors, Variation

_NAMED = 6


def describe(scenario: Scenario, space: spaces.Dict) -> str:
    """Each factor against its default and its declared range, then each shift."""
    variation = Variation(space, scenario.options(), always=())
    sentences = []
    for key, value in variation.pinned.items():
        leaf = space.leaves[key]
        usual = "usually drawn" if key in space.always else f"by default {_shown(leaf.init_value)}"
        sentences.append(f"{key} is {_shown(value)} ({usual}; declared range {show_range(leaf.range)}).")

    held_out = space.select(scenario.variation_held_out or [])
    drawn: dict[str, list[str]] = {}
    for key, bounds in variation.ranges.items():
        declared = f"the declared range {show_range(space.leaves[key].range)}"
        if key in held_out:
            origin = f"outside {declared}"
        else:
            origin = declared if np.array_equal(bounds, space.leaves[key].range) else show_range(bounds)
        drawn.setdefault(origin, []).append(key)
    for origin, keys in drawn.items():
        more = f" and {len(keys) - _NAMED} more" if len(keys) > _NAMED else ""
        sentences.append(f"Each episode draws {', '.join(keys[:_NAMED])}{more} from {origin}.")

    sentences += [_shift_in_words(shift) for shift in scenario.shifts]
    return " ".join(sentences) or "Nothing is changed."


def values_in_words(boxes: Sequence[Sequence[Any]]) -> str:
    """Boxes of (low, high), as `Seen` has them for a factor."""
    words = [_shown(low) if low == high else show_range((np.array(low), np.array(high))) for low, high in boxes[:3]]
    return ", ".join(words) + (" and more" if len(boxes) > 3 else "")


def _shown(value: np.ndarray) -> str:
    numbers = [f"{number:.4g}" for number in np.ravel(value).tolist()]
    return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"


def _shift_in_words(shift: ShiftSpec) -> str:
    target = ", ".join(shift.keys or []) or f"the {shift.target}"
    settings = [f"{name} {value!s:.40}" for name, value in shift.to_dict()["params"].items() if name != "keys"]
    if shift.schedule:
        settings.append(f"on a {shift.schedule.get('type', 'constant')} schedule")
    about = " ".join(inspect.cleandoc(shift.shift_class.__doc__ or "").partition("\n\n")[0].split()).replace("`", "")
    details = f" ({', '.join(settings)})" if settings else ""
    return f"Shift {shift.mode} of {target}{details}: {about}"


def group_of(scenario: Scenario, space: spaces.Dict) -> str:
    kinds = {"physics" if shift.target == "dynamics" else shift.target for shift in scenario.shifts}
    kinds |= {space.leaves[key].kind for key in scenario.changed_factors(space)}
    return scenario.group or ("compound" if len(kinds) > 1 else next(iter(kinds), "nominal"))


def nominal_severity(scenario: Scenario, space: spaces.Dict, nominal_factors: Factors) -> float | None:
    """Where the nominal scenario lies on a curve, if the swept number is all that the scenario changes."""
    if scenario.curve is None or scenario.nominal_severity is not None:
        return scenario.nominal_severity
    variation = Variation(space, scenario.options(), always=())
    if variation.ranges or len(variation.pinned) + len(scenario.shifts) != 1:
        return None
    for key, value in variation.pinned.items():
        usual = np.unique(nominal_factors.get(key, space.leaves[key].init_value))
        is_swept = np.allclose(value, scenario.severity or 0)
        return float(usual[0]) if len(usual) == 1 and is_swept else None
    shift = scenario.shifts[0]
    for name, value in shift.to_dict()["params"].items():
        if value == scenario.severity and name in scenario.curve:
            return shift.neutral(name)
    return None
