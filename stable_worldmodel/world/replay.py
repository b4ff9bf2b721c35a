"""A check for anything that brings recorded episodes and a live env together."""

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
