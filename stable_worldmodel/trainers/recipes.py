"""Settings chosen per env on validation episodes. What a user passes overrules them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """`episodes` is what `swm run` collects. `parts`, `heads` and `plan` apply to the default model."""

    episodes: int = 2000
    frameskip: int | None = None
    parts: dict[str, Any] = field(default_factory=dict)
    heads: tuple[str, ...] | None = None
    plan: dict[str, Any] = field(default_factory=dict)


RECIPES = {
    "swm/TwoRoom-v1": Recipe(
        parts={"encoder_steps": 600, "dynamics_steps": 2000, "width": 96, "depth": 2},
        heads=("temporal", "decoder"),
        # The temporal cost already knows the way round; longer plans only find the model's errors at the wall.
        plan={"cost": "temporal", "horizon": 2, "reduce": "mean", "num_samples": 32, "n_steps": 3, "topk": 4},
    ),
    "swm/PushT-v1": Recipe(
        episodes=16_000,
        parts={"encoder_steps": 8000, "dynamics_steps": 25_000},
        heads=("proposal", "decoder"),
        plan={"n_steps": 6, "var_scale": 0.35},
    ),
    "swm/Reacher-v1": Recipe(
        episodes=1000,
        parts={"encoder_steps": 1000, "dynamics_steps": 3000, "width": 128, "depth": 2},
        heads=("proposal", "decoder"),
        plan={"num_samples": 32, "n_steps": 3, "topk": 4, "var_scale": 0.4},
    ),
    "Hopper-v5": Recipe(
        episodes=3000,
        frameskip=2,
        parts={"width": 128, "unroll": 3},
        plan={"horizon": 5, "var_scale": 0.5},
    ),
}


def recipe_for(env_name: str | None) -> Recipe:
    return RECIPES.get(env_name or "", Recipe())
