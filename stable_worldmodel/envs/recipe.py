"""The settings that suit an env. What a user passes overrules them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ModelRecipe:
    """The settings of one kind of model.

    Attributes:
        arguments: of the model's class.
        heads: the heads to train; None leaves the choice to the model.
        plan: planner settings.
        steps: by a stage's name, its training steps in place of the usual ones.
        frameskip: in place of the env's.
    """

    arguments: Mapping[str, Any] = field(default_factory=dict)
    heads: tuple[str, ...] | None = None
    plan: Mapping[str, Any] = field(default_factory=dict)
    steps: Mapping[str, int] = field(default_factory=dict)
    frameskip: int | None = None


@dataclass(frozen=True)
class Recipe:
    """How to collect, train and evaluate in an env. None leaves a choice to the trainer or the suite.

    Attributes:
        episodes: how many `swm run` collects.
        episode_length: their length in steps.
        frameskip: env steps per model step.
        goal_offset: how many steps ahead of its start a test's goal lies.
        budget: the steps allowed for reaching such a goal.
        task_budget: the steps allowed for the env's own task.
        warmup: a test's start follows up to this many steps of the collection policy.
        models: by the model's name.
        variation: the factors that `swm run` draws for episodes with pixels.
        variation_mix: whether it leaves each one of geometry or physics at its default in half of the episodes.
    """

    episodes: int = 2000
    episode_length: int = 100
    frameskip: int | None = None
    goal_offset: int | None = None
    budget: int | None = None
    task_budget: int = 200
    warmup: int = 0
    models: Mapping[str, ModelRecipe] = field(default_factory=dict)
    variation: tuple[str, ...] = ("all",)
    variation_mix: bool = False

    def for_model(self, name: str) -> ModelRecipe:
        return self.models.get(name, ModelRecipe())
