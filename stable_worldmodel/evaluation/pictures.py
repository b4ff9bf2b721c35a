"""The frames that the report shows of a scenario."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

_MAX_SIDE = 128


@dataclass(frozen=True)
class Pictures:
    """Frames are (..., height, width, channels) bytes. All but the failure show the first test episode.

    Attributes:
        shown: its replay as the agent saw it, at every `frameskip`-th step.
        goal: its goal image.
        imagined: the decoder's picture of each predicted latent.
        true_states, predicted_states: as in Prediction.
        failure: the frames of an episode that the agent failed, or of its lowest return.
        failure_goal: that episode's goal image.
    """

    shown: np.ndarray | None = None
    goal: np.ndarray | None = None
    imagined: np.ndarray | None = None
    true_states: np.ndarray | None = None
    predicted_states: np.ndarray | None = None
    failure: np.ndarray | None = None
    failure_goal: np.ndarray | None = None

    def filled_from(self, other: Pictures) -> Pictures:
        own = {name: frames for name, frames in vars(self).items() if frames is not None}
        return Pictures(**vars(other) | own)


def thumbnails(frames: np.ndarray) -> np.ndarray:
    """(frames, height, width, channels), small enough for a page that holds hundreds."""
    factor = -(-max(frames.shape[1:3]) // _MAX_SIDE)
    if factor == 1:
        return frames
    colored = np.broadcast_to(frames, (*frames.shape[:3], 3))
    return np.stack([np.asarray(Image.fromarray(frame.copy()).reduce(factor)) for frame in colored])
