"""Per-episode measures: open-loop prediction, and how a closed-loop episode went."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel.episode import Arrays, Episodes
from stable_worldmodel.evaluation.bench import grid, read
from stable_worldmodel.evaluation.statistics import row_means
from stable_worldmodel.models import WorldModel
from stable_worldmodel.models.running import encode_arrays, fast_math, in_chunks


def control(episodes: Episodes) -> Arrays:
    rows, real = grid(episodes, np.arange(1, episodes.lengths.max()))
    # Summed in order, so that the padding to the batch's longest episode cannot change the rounding.
    found = {"return": (read(episodes, "reward", rows) * real).cumsum(1)[:, -1]}
    if "success" in episodes.columns:
        success = read(episodes, "success", rows)
        found["success"], found["final_success"] = success.any(1).astype(float), success[:, -1].astype(float)
        found["steps_to_goal"] = np.where(success.any(1), success.argmax(1) + 1, np.nan)
    return found


@torch.no_grad()
def prediction(
    model: WorldModel,
    episodes: Episodes,
    actions: np.ndarray,
    positions: Callable[[np.ndarray], np.ndarray] | None,
) -> Arrays:
    """From the first frame alone, with the actions given. The column `truth` holds the true states.

    Arrays are (episodes, horizon) unless noted.

    Returns:
        latents: what the model saw, (episodes, horizon + 1, latent). imagined: what it predicted, likewise.
        surprise: per episode, the mean distance of its one-step predictions from what it then saw.
        errors, unmoved: the distance from the true state of the probed prediction, and of the first state.
        truth, guess: those states, (episodes, horizon + 1, size).
    """
    spec, count = model.spec, len(actions)
    horizon = actions.shape[1] // spec.frameskip
    rows, real = grid(episodes, spec.frameskip * np.arange(horizon + 1))
    latents = encode_arrays(model, {key: episodes.columns[key][rows.ravel()] for key in spec.keys}).unflatten(
        0, rows.shape
    )
    found = {"latents": np.where(real[..., None], latents.cpu().numpy(), np.nan)}
    if not model.predicts:
        return found
    steps = spec.action_vectors(actions[:, : horizon * spec.frameskip])
    blocks = torch.as_tensor(steps.reshape(count, horizon, -1), device=model.device).float()

    def imagine(some: np.ndarray) -> Tensor:
        seen, moves = latents[some], blocks[some]
        ahead = model.rollout(model.begin(seen[:, :1], moves[:, :0]), moves)
        one_step = []
        for t in range(horizon):
            first = max(t + 1 - model.history, 0)
            one_step.append(model.rollout(model.begin(seen[:, first : t + 1], moves[:, first:t]), moves[:, t : t + 1]))
        return torch.cat([seen[:, :1], ahead, *one_step], 1)

    with fast_math(model.device):
        imagined, one_step = in_chunks(imagine, count, 32).split([horizon + 1, horizon], 1)
    masked = np.where(real[:, 1:], 1.0, np.nan)
    found["imagined"] = imagined.cpu().numpy()
    found["surprise"] = row_means(masked * (one_step - latents[:, 1:]).norm(dim=-1).cpu().numpy())
    if positions is not None:
        truth = positions(read(episodes, "truth", rows).reshape(rows.size, -1)).reshape(*rows.shape, -1)
        guess = in_chunks(lambda some: model.read_state(imagined[some]), count, 32).cpu().numpy()
        found |= {"truth": truth, "guess": guess}
        for name, estimate in (("errors", guess), ("unmoved", truth[:, :1])):
            # A model that has diverged is as wrong as can be; it must not pass for a left-out episode.
            found[name] = masked * np.nan_to_num(
                np.linalg.norm(truth - estimate, axis=-1)[:, 1:], nan=1e12, posinf=1e12
            )
    return found
