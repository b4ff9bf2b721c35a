"""An untrained model that fits a data module: its arguments, heads, normalizers and stages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stable_worldmodel._internal.records import plain
from stable_worldmodel.data import column_statistics
from stable_worldmodel.models import (
    HEADS,
    Batch,
    Stage,
    WorldModel,
    add_heads,
    build_model,
    full_arguments,
    model_class,
    model_name,
)
from stable_worldmodel.models.heads import REACH
from stable_worldmodel.models.nn.normalizers import Normalizer
from stable_worldmodel.trainers.config import TrainConfig
from stable_worldmodel.trainers.datamodule import WorldDataModule
from stable_worldmodel.trainers.observations import recipe_of
from stable_worldmodel.trainers.sampler import ClipLayout

SAMPLE_CLIPS = 512
"""Clips from which a model or a stage takes its statistics."""


def new_model(
    kind: str | type[WorldModel],
    data: WorldDataModule,
    model_args: Mapping[str, Any] | None,
    heads: Sequence[str] | None,
    seed: int,
) -> WorldModel:
    """The user's arguments overrule those found from the data, and those the ones of the env's recipe.

    Args:
        heads: None stands for the usual ones.
    """
    kind = model_class(kind) if isinstance(kind, str) else kind
    recipe = recipe_of(data.source).for_model(model_name(kind))

    def sample(frames: int = 1, masks: bool = False, segments: bool = False, count: int = SAMPLE_CLIPS) -> Batch:
        layout = ClipLayout(frames, canonical=True, masks=masks, segments=segments)
        data.sampler.clips(layout, "validation")  # raises if no episode is long enough
        return data.sampler.sample(layout, count)

    torch.manual_seed(seed)
    found = kind.arguments_from_data(data.spec, sample)
    arguments = plain(full_arguments(kind, recipe.arguments, found, model_args))
    model = build_model(kind, data.spec, arguments, heads=(), probed=0)
    complete_model(model, data, heads, seed)
    return model


def complete_model(model: WorldModel, data: WorldDataModule, heads: Sequence[str] | None, seed: int) -> None:
    """Give a model the heads that it lacks, a probe, its normalization and the planner settings for this env."""
    recipe = recipe_of(data.source).for_model(model_name(type(model)))
    if heads is None:
        heads = [head for head in recipe.heads or model.default_heads if _head_suits(head, data)]
    fit_to_data(model, data)
    torch.manual_seed(seed)
    add_heads(model, [head for head in heads if head not in model.heads], probed=data.source.state_size)
    model.card = replace(model.card, plan=model.card.plan or recipe_plan(model, data))


def recipe_plan(model: WorldModel, data: WorldDataModule) -> dict[str, Any]:
    """The model's planner settings under those of the env's recipe, unless these need a part that it lacks."""
    plan = recipe_of(data.source).for_model(model_name(type(model))).plan
    lacks_head = plan.get("cost") in HEADS and plan["cost"] not in model.heads
    lacks_proposals = plan.get("solver") == "none" and not model.proposes
    return dict(model.plan) if lacks_head or lacks_proposals else {**model.plan, **plan}


def _head_suits(name: str, data: WorldDataModule) -> bool:
    head = HEADS[name]
    longest = min(int(episodes.lengths.max()) for episodes in data.source.splits.values())
    is_long_enough = not head.needs_goal or longest > REACH * data.spec.frameskip
    return head.fits(data.spec) and is_long_enough


def require_same_spec(model: WorldModel, data: WorldDataModule) -> None:
    for name in ("images", "vectors", "action_size", "action_groups", "lowest_choice", "discrete", "frameskip"):
        wanted = plain(getattr(model.spec, name))
        given = plain(getattr(data.spec, name))
        if wanted != given:
            raise ValueError(f"The model was built for {name} {wanted}, and the data has {given}.")


def fit_to_data(model: WorldModel, data: WorldDataModule) -> None:
    """Raise unless the batches are what the model reads. Fit those normalizers that have never been fitted."""
    require_same_spec(model, data)
    spec = model.spec
    episodes = data.source.train
    if spec.vectors and _is_unfitted(model.vector_normalizer):
        statistics = [column_statistics(episodes, key) for key in spec.vectors]
        mean = np.concatenate([each.mean.ravel() for each in statistics])
        std = np.concatenate([each.std.ravel() for each in statistics])
        model.vector_normalizer.set(mean, std)
    if not spec.discrete and _is_unfitted(model.action_normalizer):
        actions = column_statistics(episodes, "action")
        mean = np.tile(actions.mean.ravel(), spec.frameskip)
        std = np.tile(actions.std.ravel(), spec.frameskip)
        model.action_normalizer.set(mean, std)


def _is_unfitted(normalizer: Normalizer) -> bool:
    return bool((normalizer.mean == 0).all() and (normalizer.std == 1).all())


def prepared_stages(model: WorldModel) -> set[str]:
    """The stages whose `prepare` has run, to be added to. A second call would move what trained weights rely on."""
    trained = model.card.training.stages if model.card.training else ()
    return vars(model).setdefault("_prepared_stages", set(trained))


def all_stages(model: WorldModel) -> list[Stage]:
    """The model's own, then one for each head."""
    stages = [*model.stages(), *(model.heads[head].stage(model) for head in model.card.heads)]
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names):
        raise ValueError(f"Each stage needs a name of its own, but they are called {', '.join(names)}.")
    return stages


def configured_stages(model: WorldModel, data: WorldDataModule, config: TrainConfig) -> list[Stage]:
    """`batch_size` and `learning_rate` are the first stage's. `steps` is shared among all."""
    usual_steps = recipe_of(data.source).for_model(model_name(type(model))).steps
    stages = [replace(stage, steps=usual_steps.get(stage.name, stage.steps)) for stage in all_stages(model)]
    if config.batch_size is not None:
        stages[0] = replace(stages[0], batch_size=config.batch_size)
    if config.learning_rate is not None:
        stages[0] = replace(stages[0], learning_rate=config.learning_rate)
    if config.steps is not None:
        scale = config.steps / sum(stage.steps for stage in stages)
        stages = [replace(stage, steps=max(round(scale * stage.steps), 1)) for stage in stages]
    return stages
