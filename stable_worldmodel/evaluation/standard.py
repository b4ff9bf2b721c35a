"""An env's standard suite, built from its factors' held-out ranges."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stable_worldmodel import spaces
from stable_worldmodel.envs import make_batch, resolve
from stable_worldmodel.evaluation.suite import Suite

# Per observation mode: its parameter, and the mildest severity for pixels (in levels) and for vectors (in
# units of the observation's typical standard deviation).
NOISES = {
    "gauss": ("sigma", 6, 0.03),
    "uniform": ("range", 20, 0.1),
    "bias": ("sigma", 10, 0.05),
    "shift": ("shift", 30, 0.05),
}


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def scalar_factors(space: spaces.Dict) -> Iterator[tuple[str, spaces.Factor]]:
    """The curated factors that one number can set and that show in the default scene."""
    for key in space.curated:
        leaf = space.leaves[key]
        alike = all(np.ptp(np.ravel(values)) == 0 for values in (*leaf.range, leaf.init_value))
        if alike and leaf.kind != "start" and not leaf.needs and not isinstance(leaf, spaces.RGBBox):
            yield key, leaf


def color_factors(space: spaces.Dict) -> list[str]:
    return [
        key for key in space.curated if isinstance(space.leaves[key], spaces.RGBBox) and not space.leaves[key].needs
    ]


def ends(leaf: spaces.Factor, widths: float) -> tuple[float, float]:
    """The training range, widened each way by `widths` of itself, or of the way to its limits if that is less."""
    (low, high), (least, most) = ([float(end.flat[0]) for end in pair] for pair in (leaf.range, leaf.limits))
    reach, share = widths * (high - low), min(widths, 1)
    return low - min(reach, share * (low - least)), high + min(reach, share * (most - high))


def filled(leaf: spaces.Factor, value: float) -> Any:
    value = round(value) if leaf.whole else rounded(value)
    value = np.clip(value, leaf.limits[0].flat[0].item(), leaf.limits[1].flat[0].item()).item()
    return value if np.prod(leaf.shape) == 1 else np.full(leaf.shape, value).tolist()


def shift(mode: str, schedule: Any = None, **params: Any) -> dict[str, Any]:
    return {"target": "observation", "mode": mode, "params": params, "schedule": schedule}


def standard_suite(env: str | None, pixels: bool = True, scale: float = 1.0, **protocol: Any) -> Suite:
    """Appearance, geometry, physics, observation shifts and a compound case, at graded severity.

    Args:
        env: None gives the observation shifts alone.
        pixels: whether the model reads pixels; otherwise the shifts are sized for vectors.
        scale: the typical standard deviation of a vector observation.
        protocol: further fields of the Suite.
    """
    batch = make_batch(env, **protocol.get("env_kwargs") or {}) if env else None
    space = batch.variation_space if batch else spaces.Dict()
    if batch and batch.has_success and not getattr(batch, "has_goal", False):
        protocol = {"budget": 200} | protocol  # the env's own task takes longer than a goal 25 steps away
    colors = color_factors(space) if pixels else []
    scenarios: list[dict[str, Any]] = []
    if colors:
        scenarios.append({"name": "training colours", "variation": colors})
        scenarios.append({"name": "held-out colours", "variation_held_out": colors})
        scenarios += [
            {"name": f"held-out {key}", "variation_held_out": [key]}
            for key in colors[: len(colors) * (len(colors) > 1)]
        ]

    compound: dict[str, tuple[str, Any]] = {}
    for key, leaf in scalar_factors(space):
        bounded = np.array_equal(leaf.range, leaf.limits)
        if (leaf.kind == "appearance" and not pixels) or (bounded and (not leaf.whole or leaf.shape)):
            continue
        default, (inner, outer) = float(np.ravel(leaf.init_value)[0]), (ends(leaf, 0), ends(leaf, 0.5))
        grades = {
            repr(filled(leaf, value)): value
            for value in sorted({*inner, *outer})
            if filled(leaf, value) != filled(leaf, default)
        }
        for value in grades.values():
            setting = filled(leaf, value)
            severity = np.ravel(setting)[0].item()
            curve = {} if bounded else {"curve": key, "severity": severity}
            scenarios.append({"name": f"{key}={severity:g}", "variation_values": {key: setting}, **curve})
        if outer[1] > inner[1]:
            compound.setdefault(leaf.kind, (key, filled(leaf, outer[1])))

    mild = {mode: level if pixels else rounded(share * scale) for mode, (_, level, share) in NOISES.items()}
    for mode, (parameter, _, _) in NOISES.items():
        levels = [rounded(grade * mild[mode]) for grade in ((1, 2, 4) if mode == "gauss" else (1, 2))]
        scenarios.append({"name": f"{mode}.{parameter}", "sweep": {f"{mode}.{parameter}": levels}})
    noise, rising = (
        shift("gauss", sigma=2 * mild["gauss"]),
        {"type": "linear", "start": 0, "end": 2, "t1": 25},
    )
    attack = 2 if pixels else mild["gauss"]
    scenarios += [
        {"name": "relative.frac", "sweep": {"relative.frac": [0.1, 0.3]}},
        {
            "name": "adversarial.eps",
            "shifts": [shift("adversarial", steps=2)],
            "sweep": {"adversarial.eps": [attack, 4 * attack]},
        },
        {"name": "rising noise", "shifts": [noise | {"schedule": rising}]},
        {"name": "bias and noise", "shifts": [shift("bias", sigma=mild["bias"]), noise]},
    ]
    if colors or compound:
        values = dict(compound.values())
        scenarios.append(
            {"name": "compound", "variation_held_out": colors, "variation_values": values, "shifts": [noise]}
        )
    return Suite(env and resolve(env), scenarios, **protocol, lenient=True, source="the standard suite")
