"""Measures that reveal a bad model early, and the probe that scores predictions."""

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel.models import Stage, WorldModel
from stable_worldmodel.models.heads import Probe
from stable_worldmodel.models.running import encode_arrays
from stable_worldmodel.trainers.data import WorldData


def _encoded(
    model: WorldModel, data: WorldData, split: str, frames: int, count: int
) -> tuple[Tensor, dict[str, Tensor]]:
    """The latents, (count, frames, latent), of random clips, with their actions and rows."""
    stage, latents, clips = Stage("health", model.loss, [], frames=frames), [], []
    for first in range(0, count, 256):
        clip = data.batch(stage, first, min(256, count - first), split)
        latents.append(encode_arrays(model, {key: clip[key].flatten(0, 1) for key in model.spec.keys}))
        clips.append({key: clip[key] for key in ("action", "rows")})
    joined = {key: torch.cat([clip[key] for clip in clips]) for key in clips[0]}
    return torch.cat(latents).unflatten(0, (count, frames)), joined


def _positions(data: WorldData, split: str, rows: Tensor, like: Tensor) -> Tensor:
    return torch.as_tensor(data.source.positions(data.source.parts[split], rows.numpy())).to(like)


def _affordable(model: WorldModel, count: int) -> int:
    """Fewer samples of large images and large latents."""
    size = max(model.latent_size, int(np.prod(model.spec.image_shape[:2])) // 4)
    return max(min(count, count * 1024 // size), 32)


def fit_probe(probe: Probe, model: WorldModel, data: WorldData, count: int) -> None:
    count = _affordable(model, min(count, int(data.source.train.lengths.sum())))
    latents, clips = _encoded(model, data, "train", 1, count)
    probe.fit(latents[:, 0], _positions(data, "train", clips["rows"], latents)[:, 0])


@torch.no_grad()
def check(model: WorldModel, data: WorldData, probe: Probe | None) -> dict[str, float]:
    """On validation episodes.

    `latent_rank` is the effective rank of the latents. `probe_error` is the state's distance from the probe's
    reading, and `probe_share` that over its distance from the mean state. `action_sensitivity` is how far
    another clip's action moves a prediction, over how far the latent really moves in a step.
    """
    latents, clips = _encoded(model, data, "validation", 2, _affordable(model, 256))
    before, after = latents.unbind(1)
    spread = torch.linalg.svdvals(before - before.mean(0))
    shares = spread / spread.sum().clamp(min=1e-12)
    alive = spread[0] > 1e-4 * before.norm()
    health = {"latent_rank": float(torch.special.entr(shares).sum().exp() * alive)}
    if probe is not None:
        truth = _positions(data, "validation", clips["rows"], latents)[:, 0]
        error, prior = ((truth - guess).norm(dim=-1).mean() for guess in (probe(before), truth.mean(0)))
        health |= {"probe_error": float(error), "probe_share": float(error / prior.clamp(min=1e-12))}
    if model.predicts:
        actions = clips["action"].to(latents)
        state = model.begin(latents[:, :1], actions[:, :0])
        effect = (model.rollout(state, actions) - model.rollout(state, actions.roll(1, 0))).norm(dim=-1).mean()
        health["action_sensitivity"] = float(effect / (after - before).norm(dim=-1).mean().clamp(min=1e-12))
    return health


@torch.no_grad()
def rollout_picture(model: WorldModel, data: WorldData) -> np.ndarray:
    """A validation clip above what the model imagines from its first frame."""
    part = data.source.parts["validation"]
    latents, clips = _encoded(
        model, data, "validation", min(6, (part.lengths.max() - 1) // model.spec.frameskip + 1), 1
    )
    actions = clips["action"].to(latents)
    imagined = torch.cat([latents[0, :1], model.rollout(model.begin(latents[:, :1], actions[:, :0]), actions)[0]])
    rows = data.looks.plain(part, clips["rows"][0].numpy()), model.heads["decoder"](imagined).cpu().numpy()
    return np.vstack([np.hstack(list(row)) for row in rows])


def symptoms(health: dict[str, float]) -> list[str]:
    """Why a finished model counts as collapsed; empty for a sound one."""
    found = {
        "its latent is constant": health["latent_rank"] < 0.5,
        "the state cannot be read from its latent": health.get("probe_share", 0) > 0.7,
        "its predictions ignore the action": health.get("action_sensitivity", 1) < 0.05,
    }
    return [symptom for symptom, present in found.items() if present]
