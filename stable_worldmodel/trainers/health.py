"""The probe that scores predictions, and measures that reveal a bad model early."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel.models import Health, Probe, WorldModel
from stable_worldmodel.models.running import encode_arrays
from stable_worldmodel.trainers.sampler import ClipLayout, ClipSampler
from stable_worldmodel.trainers.source import SplitName

PROBE_FRAMES = 4096
_CHECKED_CLIPS = 256
_CLIPS_AT_ONCE = 256
_TINY = 1e-12

_LEAST_RANK = 0.5
_MOST_PROBE_SHARE = 0.7
_LEAST_ACTION_SENSITIVITY = 0.05


@dataclass(frozen=True)
class _EncodedClips:
    latents: Tensor
    actions: Tensor
    rows: np.ndarray


def _encode_clips(model: WorldModel, sampler: ClipSampler, split: SplitName, frames: int, count: int) -> _EncodedClips:
    """Random clips, with latents as (count, frames, latent)."""
    latents = []
    actions = []
    rows = []
    for first in range(0, count, _CLIPS_AT_ONCE):
        clips = sampler.sample(ClipLayout(frames), min(_CLIPS_AT_ONCE, count - first), split, draw=first)
        latents.append(encode_arrays(model, {key: clips[key].flatten(0, 1) for key in model.spec.keys}))
        actions.append(clips["action"])
        rows.append(clips["rows"])
    joined = torch.cat(latents).unflatten(0, (count, frames))
    return _EncodedClips(joined, torch.cat(actions).to(joined), torch.cat(rows).numpy())


def _first_states(sampler: ClipSampler, split: SplitName, clips: _EncodedClips) -> Tensor:
    return torch.as_tensor(sampler.source.true_states(split, clips.rows[:, 0])).to(clips.latents)


def _affordable(model: WorldModel, count: int) -> int:
    """Fewer samples of images over 64 px, and of latents over 1024 numbers."""
    pixels = sum(math.prod(shape[:2]) for shape in model.spec.images.values())
    times_the_usual = max(model.latent_size / 1024, pixels / 64**2, 1)
    return max(int(count / times_the_usual), 32)


def fit_probe(probe: Probe, model: WorldModel, sampler: ClipSampler, frames: int = PROBE_FRAMES) -> None:
    frames = min(frames, int(sampler.source.train.lengths.sum()))
    clips = _encode_clips(model, sampler, "train", frames=1, count=_affordable(model, frames))
    probe.fit(clips.latents[:, 0], _first_states(sampler, "train", clips))


@torch.no_grad()
def measure_health(model: WorldModel, sampler: ClipSampler, probe: Probe | None) -> dict[str, float]:
    """The numbers of a `Health`, on validation episodes."""
    clips = _encode_clips(model, sampler, "validation", frames=2, count=_affordable(model, _CHECKED_CLIPS))
    if not clips.latents.isfinite().all():
        raise FloatingPointError("The model's latents are not finite on the validation episodes.")
    before = clips.latents[:, 0]
    measures = {"latent_rank": _effective_rank(before.cpu())}
    if probe is not None:
        states = _first_states(sampler, "validation", clips)
        measures["probe_error"] = _mean_distance(states, probe(before))
        measures["probe_share"] = measures["probe_error"] / max(_mean_distance(states, states.mean(0)), _TINY)
    if model.predicts:
        state = model.begin(clips.latents[:, :1], clips.actions[:, :0])
        with_own_action = model.rollout(state, clips.actions)
        with_other_action = model.rollout(state, clips.actions.roll(1, dims=0))
        real_step = max(_mean_distance(clips.latents[:, 1], before), _TINY)
        measures["action_sensitivity"] = _mean_distance(with_own_action, with_other_action) / real_step
    return measures


def _mean_distance(first: Tensor, second: Tensor) -> float:
    return float((first - second).norm(dim=-1).mean())


def _effective_rank(latents: Tensor) -> float:
    """The exponential of the entropy of the singular values (Roy and Vetterli, 2007); 0 for constant latents."""
    spread = torch.linalg.svdvals(latents - latents.mean(0))
    if spread[0] <= 1e-4 * latents.norm():
        return 0.0
    return float(torch.special.entr(spread / spread.sum()).sum().exp())


def diagnosed(measures: dict[str, float]) -> Health:
    """With the reasons, if any, why a finished model counts as collapsed."""
    symptoms = []
    if measures["latent_rank"] < _LEAST_RANK:
        symptoms.append("its latent is constant")
    if measures.get("probe_share", 0) > _MOST_PROBE_SHARE:
        symptoms.append("the state cannot be read from its latent")
    if measures.get("action_sensitivity", 1) < _LEAST_ACTION_SENSITIVITY:
        symptoms.append("its predictions ignore the action")
    return Health(**measures, collapsed=tuple(symptoms))


@torch.no_grad()
def rollout_picture(model: WorldModel, sampler: ClipSampler, most_frames: int = 6) -> np.ndarray:
    """A validation clip above what the model imagines from its first frame."""
    longest = int(sampler.source.splits["validation"].lengths.max())
    frames = min(most_frames, (longest - 1) // model.spec.frameskip + 1)
    clip = _encode_clips(model, sampler, "validation", frames=frames, count=1)
    first = clip.latents[:, :1]
    imagined = torch.cat([first, model.rollout(model.begin(first, clip.actions[:, :0]), clip.actions)], dim=1)
    real_frames, *_ = sampler.appearance.canonical("validation", clip.rows[0]).values()  # of the first camera
    imagined_frames = model.heads["decoder"](imagined[0]).cpu().numpy()
    return np.vstack([np.hstack(list(real_frames)), np.hstack(list(imagined_frames))])
