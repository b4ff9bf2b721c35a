"""All of a model's stages as one, for a Trainer that is to train the whole model in a single fit."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from stable_worldmodel.models import Batch, Losses, Stage, WorldModel

JOINT = "all stages"
_TRANSITIONS = ("action", "reward", "terminated")


def joint_stage(model: WorldModel, prepared: Collection[str]) -> Stage:
    """Sums the stages' losses on the same clips, at the lowest of their rates.

    A cached stage gets latents that are computed from those clips, without a gradient.

    Args:
        prepared: the stages whose `prepare` has been called before.
    """
    stages = model.stages()
    if any(stage.optimizer for stage in stages):
        names = ", ".join(stage.name for stage in stages)
        raise ValueError(f"The stages {names} bring their own optimizers. Pass `stage`, and fit each in turn.")
    padding = max(stage.padding for stage in stages)

    def loss(batch: Batch) -> Losses:
        terms: Losses = {}
        for stage in stages:
            own_terms = stage.loss(_batch_for(stage, model, batch, padding))
            terms |= {f"{stage.name}_{name}": term for name, term in own_terms.items()}
        return terms

    def prepare(batch: Batch) -> None:
        for stage in stages:
            if stage.prepare and stage.name not in prepared:
                stage.prepare(_batch_for(stage, model, batch, padding))

    return Stage(
        JOINT,
        loss,
        trained=[module for stage in stages for module in stage.trained],
        steps=max(stage.steps for stage in stages),
        frames=padding + max(stage.frames - stage.padding for stage in stages),
        batch_size=min(stage.batch_size for stage in stages),
        learning_rate=min(stage.learning_rate for stage in stages),
        weight_decay=stages[0].weight_decay,
        padding=padding,
        canonical=model.caches_canonical or any(stage.canonical for stage in stages),
        masks=any(stage.masks for stage in stages),
        segments=any(stage.segments for stage in stages),
        orthogonal=[weights for stage in stages for weights in stage.orthogonal],
        goal_reach=max(stage.goal_reach for stage in stages),
        restyle_per="clip" if any(stage.restyle_per == "clip" for stage in stages) else "frame",
        prepare=prepare,
    )


def _batch_for(stage: Stage, model: WorldModel, batch: Batch, padding: int) -> dict[str, Tensor]:
    """The part of the joint clips that one stage asks for. Their first real frame is its own first real frame."""
    first = padding - stage.padding
    end = min(first + stage.frames, batch["action"].shape[1] + 1)
    own = {}
    for key, values in batch.items():
        if key == "goal_steps":
            own[key] = values
        elif key in _TRANSITIONS:
            own[key] = values[:, first : end - 1]
        elif stage.goal_reach:
            own[key] = torch.cat([values[:, first:end], values[:, -1:]], dim=1)
        else:
            own[key] = values[:, first:end]
    if stage.cached:
        own["latent"] = _latents(model, own, keys=[key for key in own if key not in (*_TRANSITIONS, "goal_steps")])
    return own


@torch.no_grad()
def _latents(model: WorldModel, clips: Batch, keys: Sequence[str]) -> Tensor:
    latents = model.cache({key: clips[key].flatten(0, 1) for key in keys})
    return latents.float().unflatten(0, clips["rows"].shape)
