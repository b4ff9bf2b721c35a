"""Whether a scenario lies outside what training saw, and how far."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.evaluation.suite import Scenario
from stable_worldmodel.variation import Factors, Variation, depth_in


def distances(
    space: spaces.Dict, seen: Mapping[str, Any] | None, factors: Factors, scenario: Scenario, sees: bool
) -> dict[str, float]:
    """For each factor with unseen values, how far the furthest is out, in widths of its declared training range.

    A factor that training never labelled had its default. Without a record, the declared ranges count as seen.
    Start states count only where the scenario sets them, and appearance only where a subject `sees` it.
    """
    variation = Variation(space, scenario.options(), always=())
    changed, found = {*variation.pinned, *variation.ranges}, {}
    for constraint in space.constraints if sees else ():
        # Colours too alike to be drawn together were never seen together, though each is in range.
        looks = all(space.leaves[key].kind == "appearance" and not space.leaves[key].needs for key in constraint.keys)
        if looks and changed & set(constraint.keys) and not constraint.holds(factors).all():
            found[" with ".join(constraint.keys)] = 0.0
    for key, values in factors.items():
        leaf = space.leaves[key]
        if (leaf.kind == "start" and key not in changed) or (
            leaf.kind == "appearance" and not (sees and _may_show(space, leaf, factors))
        ):
            continue
        default = [(leaf.init_value, leaf.init_value)]
        boxes = [*default, leaf.range] if seen is None else seen["factors"].get(key, default)
        width, values = np.subtract(*leaf.range[::-1], dtype=float), values.astype(float)
        outside = []
        for low, high in (np.array(box, leaf.dtype).astype(float) for box in boxes):
            excess = np.maximum(low - values, values - high) / np.where(width > 0, width, 1)
            outside.append(excess.reshape(len(values), -1).max(1))
        if (furthest := np.min(outside, axis=0).max()) > 0:
            found[key] = float(furthest)
    for hole in (seen or {}).get("excluded", ()):
        for key in hole if (depth := depth_in(hole, factors).max()) >= 0 else ():
            width = np.subtract(*space.leaves[key].range[::-1], dtype=float).max() or 1
            found[key] = max(found.get(key, 0.0), float(depth / width))
    return found


def _may_show(space: spaces.Dict, leaf: spaces.Factor, factors: Factors) -> bool:
    """False if a factor that it needs is left at a default which hides it."""
    return all(
        (factors[key] != space.leaves[key].init_value).any() or (factors[key] == needed).all()
        for key, needed in leaf.needs.items()
    )


def verdict(
    scenario: Scenario, outside: dict[str, float], seen: Mapping[str, Any] | None, familiar: bool | None
) -> dict[str, Any]:
    """`ood` is None where it cannot be told: for an unfamiliar file, or where colour augmentation may cover it."""

    def essence(shift: Mapping[str, Any]) -> list[Any]:
        return [shift["target"], shift["mode"], shift["params"] | {"keys": None}, shift["schedule"]]

    known = [essence(shift) for shift in (seen or {}).get("shifts", ())]
    # Dynamics shifts other than pushes have shown up among the factors.
    signals = [shift for shift in scenario.shifts if shift["target"] != "dynamics" or shift["mode"] == "push"]
    unseen = [f"{shift['target']} {shift['mode']}" for shift in signals if essence(shift) not in known]
    ood = bool(outside or unseen) or (None if familiar is None else not familiar)
    if seen and seen["looks"] == "augmented" and outside and not unseen and all("color" in key for key in outside):
        ood = None
    return {
        "ood": ood,
        "distance": max(outside.values(), default=0.0),
        "outside": outside,
        "unseen_shifts": unseen,
    }


def group_of(scenario: Scenario, space: spaces.Dict | None) -> str:
    kinds = {"physics" if shift["target"] == "dynamics" else shift["target"] for shift in scenario.shifts}
    if space is not None:
        variation = Variation(space, scenario.options(), always=())
        kinds |= {space.leaves[key].kind for key in (*variation.ranges, *variation.pinned)}
    return scenario.group or ("compound" if len(kinds) > 1 else next(iter(kinds), "nominal"))
