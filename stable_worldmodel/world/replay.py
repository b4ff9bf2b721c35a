"""Checks for anything that brings recorded episodes and a live env together."""

from hashlib import blake2b
from typing import Any

import numpy as np

from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.variation import Factors

# Renderers may flip a few edge pixels from one machine to the next.
_LEVELS = 8
_SHARE = 0.002


def require_same_picture(env: Simulator, state: np.ndarray, factors: Factors, frames: np.ndarray, source: str) -> None:
    drawn = env.render(state, env.variation_space.defaults(len(state)) | factors, frames.shape[1:3])
    share = (np.abs(drawn.astype(int) - frames) > _LEVELS).any(axis=-1).mean()
    if share > _SHARE:
        raise ValueError(
            f"The env draws a frame of {source} differently: {share:.1%} of its pixels differ. "
            "It was made with another renderer or edited since; collect or re-render the data with this one."
        )


def fingerprints(dataset: Any) -> np.ndarray:
    """A number per episode that identifies it in any file: a hash of its seed or first rows, and first actions."""
    lengths, names = dataset.lengths, ("seed", "state", "observation", "proprio")
    rows = dataset.offsets[:, None] + np.minimum(np.arange(8), np.maximum(lengths - 2, 0)[:, None])
    parts = [dataset.read("action", rows)]
    parts += [dataset.read(name, dataset.offsets) for name in names if name in dataset.column_names][:1]
    digests = (blake2b(b"".join(part[i].tobytes() for part in parts), digest_size=5) for i in range(len(lengths)))
    return np.array([int.from_bytes(digest.digest(), "little") % 10**9 for digest in digests], np.int64)
