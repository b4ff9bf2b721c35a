"""Open-loop prediction: what a model expects from a first observation and the actions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel.evaluation.rollouts import FrameDistances, Prediction, Trajectories
from stable_worldmodel.models import WorldModel
from stable_worldmodel.models.running import encode_arrays, fast_math, in_chunks

_EPISODES_AT_ONCE = 32


@dataclass(frozen=True)
class StateReader:
    """How latents are scored against true states.

    Attributes:
        column: where episodes hold the true state.
        positions: from rows of that column to the quantities that are compared.
        read: from latents to the same quantities.
        sample: gives many such quantities from ordinary episodes, to tell what is possible.
        extrapolates: whether `read` may give values far beyond any that it was fitted on.
    """

    column: str
    positions: Callable[[np.ndarray], np.ndarray]
    read: Callable[[Tensor], Tensor]
    sample: Callable[[], np.ndarray]
    extrapolates: bool = False


@torch.no_grad()
def predict(model: WorldModel, replay: Trajectories, actions: np.ndarray) -> Prediction:
    """Args: `actions` is (episodes, steps, ...)."""
    spec = model.spec
    count = len(actions)
    horizon = actions.shape[1] // spec.frameskip
    steps = spec.frameskip * np.arange(horizon + 1)
    rows = replay.rows(steps)
    observations = {key: replay.episodes.columns[key][rows.ravel()] for key in spec.keys}
    latents = encode_arrays(model, observations).unflatten(0, rows.shape)
    real = replay.reaches(steps)[..., None]
    seen = np.where(real, latents.cpu().numpy(), np.nan)
    if not model.predicts:
        return Prediction(seen)

    vectors = spec.action_vectors(actions[:, : horizon * spec.frameskip])
    blocks = torch.as_tensor(vectors.reshape(count, horizon, -1), device=model.device).float()
    with fast_math(model.device):
        open_loop = in_chunks(lambda some: _open_loop(model, latents[some], blocks[some]), count, _EPISODES_AT_ONCE)
        one_step = in_chunks(lambda some: _one_step(model, latents[some], blocks[some]), count, _EPISODES_AT_ONCE)
    predicted = open_loop.cpu().numpy()
    diverged = (real & ~np.isfinite(predicted)).any(axis=(1, 2))
    return Prediction(seen, predicted, one_step.cpu().numpy(), diverged=diverged)


def _open_loop(model: WorldModel, latents: Tensor, blocks: Tensor) -> Tensor:
    state = model.begin(latents[:, :1], blocks[:, :0])
    return torch.cat([latents[:, :1], model.rollout(state, blocks)], dim=1)


def _one_step(model: WorldModel, latents: Tensor, blocks: Tensor) -> Tensor:
    predicted = [latents[:, :1]]
    for t in range(blocks.shape[1]):
        first = max(t + 1 - model.history, 0)
        state = model.begin(latents[:, first : t + 1], blocks[:, first:t])
        predicted.append(model.rollout(state, blocks[:, t : t + 1]))
    return torch.cat(predicted, dim=1)


@torch.no_grad()
def with_states(prediction: Prediction, model: WorldModel, replay: Trajectories, reader: StateReader) -> Prediction:
    """The prediction with the true states, and those that its latents stand for."""
    count, frames = prediction.latents.shape[:2]
    steps = model.spec.frameskip * np.arange(frames)
    states = replay.true_values(reader.column, steps).reshape(count * frames, -1)
    true_states = reader.positions(states).reshape(count, frames, -1)
    prediction = replace(prediction, true_states=np.where(replay.reaches(steps)[..., None], true_states, np.nan))
    if prediction.open_loop is None:
        return prediction

    latents = torch.as_tensor(prediction.open_loop, device=model.device)
    predicted = in_chunks(lambda some: reader.read(latents[some]), count, _EPISODES_AT_ONCE).cpu().numpy()
    broken = ~np.isfinite(predicted) | ~np.isfinite(prediction.open_loop).all(-1, keepdims=True)
    if reader.extrapolates or broken.any():
        sample = reader.sample()
        low = np.minimum(sample.min(0), true_states.min(1, keepdims=True))
        high = np.maximum(sample.max(0), true_states.max(1, keepdims=True))
        furthest = np.where(true_states - low > high - true_states, low, high)
        predicted = np.where(broken, furthest, predicted.clip(low, high) if reader.extrapolates else predicted)
    return replace(prediction, predicted_states=predicted)


@torch.no_grad()
def frame_distances(
    model: WorldModel, predicted: np.ndarray, future: Tensor, others: Tensor, counts: np.ndarray
) -> FrameDistances:
    """Args:
    predicted, future: latents of (episodes, horizon, size).
    others: (episodes, frames, size), the latents of other frames of each episode.
    counts: (episodes, horizon, frames), whether a frame is far enough in time from that future to count.
    """
    latents = torch.as_tensor(predicted, device=model.device)
    to_truth = model.distance(latents.flatten(0, 1), future.flatten(0, 1)).view(latents.shape[:2]).cpu().numpy()
    to_others = np.empty(counts.shape)
    for episode, step in np.ndindex(*counts.shape[:2]):
        candidates = others[episode]
        distances = model.distance(latents[episode, step].expand_as(candidates), candidates)
        to_others[episode, step] = distances.float().cpu().numpy()
    broken = ~np.isfinite(to_truth)
    to_others = np.where(broken[..., None], 0.0, to_others)
    return FrameDistances(np.where(broken, np.inf, to_truth), np.where(counts, to_others, np.nan))
