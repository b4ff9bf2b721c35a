"""Where the clips of some episodes lie. Every loader and sampler numbers them this way."""

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel.data.rows import indices


class Clips:
    """Every run of `span` rows that lies within one episode, numbered by episode and then by start.

    Args:
        lengths: each episode's number of rows. An episode of length 0 has no clips.
        span: the rows in a clip.
        lead: how many rows before its episode a clip may start.
        offsets: each episode's first row; by default the episodes lie end to end.
    """

    def __init__(self, lengths: np.ndarray, span: int, lead: int = 0, offsets: np.ndarray | None = None) -> None:
        self.span = span
        self.lead = lead
        self._offsets = np.cumsum(lengths) - lengths if offsets is None else offsets
        counts = np.where(lengths > 0, np.maximum(lengths + lead - span + 1, 0), 0)
        self._first_clips = np.cumsum(counts) - counts
        self._count = int(counts.sum())
        self._steps = np.arange(span if self._count else 0)

    def __len__(self) -> int:
        return self._count

    def locate(self, numbers: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The episode of each clip, and the step at which it starts, which is negative before the episode."""
        numbers = indices("window", numbers, len(self))
        episodes = self._first_clips.searchsorted(numbers, side="right") - 1
        return episodes, numbers - self._first_clips[episodes] - self.lead

    def rows(self, numbers: ArrayLike) -> np.ndarray:
        """(clips, span). An episode's first row stands in for the rows before it."""
        episodes, starts = self.locate(numbers)
        steps = starts[:, None] + self._steps
        return self._offsets[episodes, None] + np.maximum(steps, 0)
