"""From `train`'s arguments to an untrained model, its data and its stages."""

import json
import zlib
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.records import plain
from stable_worldmodel.data import column_statistics
from stable_worldmodel.models import Stage, WorldModel, model_class
from stable_worldmodel.models.folder import build, full_arguments
from stable_worldmodel.models.heads import HEADS, REACH
from stable_worldmodel.trainers.data import WorldData
from stable_worldmodel.trainers.looks import Looks
from stable_worldmodel.trainers.recipes import Recipe, recipe_for
from stable_worldmodel.trainers.source import Source

SAMPLE = 512
"""Clips from which a model or a stage takes its statistics."""

_SURVEY = Stage("survey", dict, [], frames=1, plain=True)


def assemble(given: SimpleNamespace, seed: int, device: torch.device) -> tuple[WorldModel, WorldData, list[Stage]]:
    """The model's record then holds all that makes this run differ from another."""
    name = given.model if isinstance(given.model, str) else f"{given.model.__module__}.{given.model.__qualname__}"
    kind = model_class(name)
    full_arguments(kind, given.model_args)  # a typo is found before the data is read
    source = Source(given.data, given.validation, seed)
    recipe = recipe_for(source.world.get("env_name"))
    data = _data(given, kind, source, recipe, seed)
    reference = source.reference(data.spec)
    recipe = recipe if kind is model_class("parts") else Recipe()

    torch.manual_seed(seed)
    found = kind.survey(data.spec, lambda: data.batch(_SURVEY, 0, SAMPLE))
    arguments = plain(full_arguments(kind, recipe.parts, found, given.model_args))
    probed = source.positions(source.train, np.zeros(1, int)).shape[-1] if source.state_column else 0
    heads = _heads(given.heads, recipe.heads or kind.default_heads, data)
    model = build(name, data.spec, arguments, heads, probed).to(device)
    scales, stages, split = _normalize(model, data), _stages(given, model, data), source.record()

    lacks_its_head = recipe.plan.get("cost") == "temporal" and "temporal" not in heads
    model.record |= {
        "plan": kind.plan | ({} if lacks_its_head else recipe.plan),
        "world": source.world,
        "state_column": source.state_column,
        "seen": data.looks.seen(),
        "scales": scales,
        "reference": reference,
        "training": {
            "seed": seed,
            "episodes": len(split["train"]),
            "data": f"{zlib.crc32(json.dumps(split).encode()):08x}",
            "stages": {
                s.name: {"steps": s.steps, "batch_size": s.batch_size, "learning_rate": s.learning_rate} for s in stages
            },
        },
        "split": split,
    }
    return model, data, stages


def _data(given: SimpleNamespace, kind: type[WorldModel], source: Source, recipe: Recipe, seed: int) -> WorldData:
    named = [given.observations] if isinstance(given.observations, str) else given.observations
    spec = source.spec(named, kind.reads_images)
    usual = recipe.frameskip or (5 if spec.image or spec.has_goal else 1)
    frameskip = usual if given.frameskip is None else given.frameskip
    spec = replace(spec, frameskip=checks.whole("frameskip", frameskip, 1, 1000))
    source.keep_in_memory(["action", "reward", "terminated", *spec.vectors, *["sim_state"] * source.redraws(spec)])
    return WorldData(source, spec, Looks(source, spec, given.restyle), seed)


def _heads(asked: list[str] | None, usual: tuple[str, ...], data: WorldData) -> list[str]:
    if asked is not None:
        return [checks.choose("head", head, HEADS) for head in asked]
    spec = data.spec
    long_enough = min(part.lengths.max() for part in data.source.parts.values()) > REACH * spec.frameskip
    fits = {"temporal": spec.has_goal and long_enough, "decoder": bool(spec.image)}
    fits["proposal"] = fits["temporal"] and not spec.discrete
    return [head for head in usual if fits[head]]


def _normalize(model: WorldModel, data: WorldData) -> dict[str, Any]:
    """Fit the model's normalizers; returns the standard deviation of each entry that it reads."""
    spec, part = model.spec, data.source.train
    found = {key: column_statistics(part, key) for key in spec.vectors}
    if found:
        model.vector_normalizer.set(*(np.concatenate([np.ravel(one[i]) for one in found.values()]) for i in (0, 1)))
    if not spec.discrete:
        mean, std, _, _ = column_statistics(part, "action")
        model.action_normalizer.set(np.tile(mean.ravel(), spec.frameskip), np.tile(std.ravel(), spec.frameskip))
    scales = {key: (one.std * (one.max > one.min)).tolist() for key, one in found.items()}
    if spec.image:
        levels = data.batch(_SURVEY, 0, 64)[spec.image].flatten(0, -2).float()
        scales[spec.image] = levels.std(0).round(decimals=1).tolist()
    return scales


def _stages(given: SimpleNamespace, model: WorldModel, data: WorldData) -> list[Stage]:
    stages = model.stages() + [model.heads[head].stage(model) for head in model.record["heads"]]
    if given.batch_size is not None:
        stages[0] = replace(stages[0], batch_size=checks.whole("batch_size", given.batch_size, 2, 10**6))
    if given.learning_rate is not None:
        stages[0] = replace(stages[0], learning_rate=checks.number("learning_rate", given.learning_rate, 0))
    if given.steps is not None:
        scale = checks.whole("steps", given.steps, 1) / sum(stage.steps for stage in stages)
        stages = [replace(stage, steps=max(round(scale * stage.steps), 1)) for stage in stages]
    for stage in stages:
        for split in data.source.parts:
            data.window_ends(stage, split)  # raises if no episode is long enough
    return stages
