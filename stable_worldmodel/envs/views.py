"""The pictures that an env can draw of a state, and the names of their columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

GOAL = "goal"
"""The name of the goal's picture; with several cameras, its prefix."""


@dataclass(frozen=True)
class View:
    """One picture of a state.

    Attributes:
        kind: `pixels` is (height, width, 3) uint8, `depth` (height, width) float32, and `mask` (height, width) uint8.
        camera: its name, in an env that has several.
    """

    kind: str = "pixels"
    camera: str | None = None

    @property
    def column(self) -> str:
        return self._named(self.kind)

    @property
    def goal_column(self) -> str:
        return self._named(GOAL)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.kind == "depth" else np.uint8)

    def frame_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (*shape, 3) if self.kind == "pixels" else tuple(shape)

    def _named(self, prefix: str) -> str:
        return prefix if self.camera is None else f"{prefix}.{self.camera}"


MAIN_VIEW = View()
"""The colour picture of the first camera."""
