"""Settings chosen per env on validation episodes. What a user passes overrules them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Attributes: `episodes` is what `swm run` collects; `parts` and `plan` apply to the default model."""

    episodes: int = 2000
    frameskip: int | None = None
    parts: dict[str, Any] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)


RECIPES = {
    "swm/TwoRoom-v1": Recipe(
        episodes=2000,
        parts={"encoder_steps": 600, "dynamics_steps": 2000, "width": 128, "depth": 2},
        plan={"cost": "temporal", "num_samples": 32, "n_steps": 2, "topk": 4},
    ),
    "swm/PushT-v1": Recipe(episodes=12_000, parts={"encoder_steps": 6000, "dynamics_steps": 20_000}),
}


def recipe_for(env_name: str | None) -> Recipe:
    return RECIPES.get(env_name or "", Recipe())
