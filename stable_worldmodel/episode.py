"""Whole episodes in the flat layout that datasets use."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
"""Named arrays with one row per env, episode or step."""

LABEL = "variation."
"""The prefix of a factor's key in infos and files."""

CLEAN = "clean."
"""The prefix of the true values of a shifted observation column, images excepted."""

ACTIONS = ("action", "executed_action")
"""The columns whose row t leads to row t + 1, so that an episode's last row holds padding."""


STEP = "step_idx"
"""The column of each row's step in its episode. A renderer finds it under this key among the factors."""

_EARLIER_FRAME = ".previous_"
_MIN_IMAGE_SIDE = 8
_MIN_GREY_SIDE = 16


def padding(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """What stands where there is no action: NaN, or the smallest integer."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else np.iinfo(dtype).min, dtype)


def holds_images(column: Any) -> bool:
    """Whether its rows are (height, width, 1 or 3) bytes."""
    return len(column.shape) == 4 and column.shape[3] in (1, 3) and column.dtype == np.uint8


def factors_of(columns: Mapping[str, Any]) -> dict[str, Any]:
    """The factors among an info's entries or a dataset's columns, under their own keys."""
    return {name.removeprefix(LABEL): values for name, values in columns.items() if name.startswith(LABEL)}


def scene_of(columns: Mapping[str, Any]) -> dict[str, Any]:
    """What a renderer needs of these rows besides their states: the factors, and the step if they have one."""
    step = {STEP: columns[STEP]} if STEP in columns else {}
    return factors_of(columns) | step


def names_goal(key: str) -> bool:
    """Whether an observation entry is about the goal, as `desired_goal` is, by its name alone."""
    return "goal" in key.casefold()


def frame_names(column: str, count: int) -> list[str]:
    """The columns of a stack of frames, oldest first. The newest keeps the stack's name."""
    return [*(f"{column}{_EARLIER_FRAME}{age}" for age in range(count - 1, 0, -1)), column]


def is_earlier_frame(column: str) -> bool:
    return _EARLIER_FRAME in column and column.rpartition(_EARLIER_FRAME)[2].isdigit()


@dataclass(frozen=True)
class ImageLayout:
    """How one value holds an image, or a stack of them.

    Attributes:
        shape: the value's, with an axis of 1 added wherever it lacks one of `axes`.
        axes: their order: `n` counts frames, and `h`, `w` and `c` are height, width and channels.
        is_usual: whether the value is (height, width, 1 or 3) bytes already.
    """

    shape: tuple[int, ...]
    axes: str
    is_usual: bool

    @property
    def count(self) -> int:
        return self.shape[self.axes.index("n")]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[self.axes.index(axis)] for axis in "hwc")

    def frames(self, rows: np.ndarray) -> list[np.ndarray]:
        """The frames of these values, oldest first, each (rows, height, width, channels) uint8."""
        if rows.dtype.kind == "f":
            rows = np.rint(255 * rows.clip(0, 1)).astype(np.uint8)
        ordered = np.einsum(f"r{self.axes}->nrhwc", rows.reshape(len(rows), *self.shape))
        return list(np.ascontiguousarray(ordered))


def image_layout(shape: Sequence[int], dtype: Any) -> ImageLayout | None:
    """How a value of bytes, or of floats from 0 to 1, holds images. None if it does not look like any."""
    shape = tuple(shape)
    is_bytes = np.dtype(dtype) == np.uint8
    if is_bytes and len(shape) == 3 and shape[2] in (1, 3):
        return ImageLayout((1, *shape), "nhwc", is_usual=True)
    if not is_bytes and np.dtype(dtype).kind != "f":
        return None

    candidates: list[tuple[tuple[int, ...], str]] = []
    if len(shape) == 2:
        candidates = [((1, *shape, 1), "nhwc")]
    elif len(shape) == 3:
        first, second, third = shape
        candidates = [((1, *shape), "nhwc"), ((1, *shape), "nchw")]
        if first < third:
            channels = 3 if first % 3 == 0 else 1
            candidates.append(((first // channels, channels, second, third), "nchw"))
        else:
            channels = 3 if third % 3 == 0 else 1
            candidates.append(((first, second, third // channels, channels), "hwnc"))
    elif len(shape) == 4:
        candidates = [(shape, "nhwc"), (shape, "nchw")]

    for full_shape, axes in candidates:
        layout = ImageLayout(full_shape, axes, is_usual=False)
        height, width, channels = layout.frame_shape
        smallest_side = _MIN_IMAGE_SIDE if channels == 3 else _MIN_GREY_SIDE
        if channels in (1, 3) and min(height, width) >= smallest_side and layout.count < min(height, width):
            return layout
    return None


@dataclass(frozen=True)
class LazyColumn:
    """A column whose rows are computed when indexed, so that a batch's frames are never all in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype
    compute: Callable[[Any], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.compute(rows)

    def select(self, kept: np.ndarray) -> LazyColumn:
        """The rows with these numbers, still uncomputed."""
        return LazyColumn((len(kept), *self.shape[1:]), self.dtype, lambda rows: self.compute(kept[rows]))


def _gathered(steps: Sequence[np.ndarray], times: np.ndarray, envs: np.ndarray) -> LazyColumn:
    """Row i is `steps[times[i]][envs[i]]`."""
    shape = steps[0].shape[1:]
    dtype = steps[0].dtype

    def gather(rows: Any) -> np.ndarray:
        when = times[rows]
        where = envs[rows]
        result = np.empty((when.size, *shape), dtype)
        for i, (time, env) in enumerate(zip(when.ravel().tolist(), where.ravel().tolist(), strict=True)):
            result[i] = steps[time][env]
        return result.reshape(*when.shape, *shape)

    return LazyColumn((len(times), *shape), dtype, gather)


@dataclass(frozen=True)
class Episodes:
    """Episodes laid end to end: one of T steps has T + 1 rows, and `action[t]` leads from row t to t + 1.

    Attributes:
        diverged: which episodes were cut short because their simulation became unstable.
    """

    lengths: np.ndarray
    columns: dict[str, np.ndarray | LazyColumn]
    diverged: np.ndarray = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.diverged is None:
            object.__setattr__(self, "diverged", np.zeros(len(self.lengths), bool))

    def select(self, keep: np.ndarray) -> Episodes:
        """The episodes where `keep` is true."""
        if keep.all():
            return self
        rows = np.flatnonzero(np.repeat(keep, self.lengths))
        columns = {
            name: column.select(rows) if isinstance(column, LazyColumn) else column[rows]
            for name, column in self.columns.items()
        }
        return Episodes(self.lengths[keep], columns, self.diverged[keep])

    @property
    def offsets(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @classmethod
    def from_steps(
        cls, steps: Sequence[Mapping[str, np.ndarray]], lengths: np.ndarray, lazy: Container[str]
    ) -> Episodes:
        """Join the rows of a batch that ran in lockstep. Envs past `len(lengths)` are dropped.

        The `lazy` columns are copied only as they are read.
        """
        envs, times = np.nonzero(np.arange(len(steps)) < lengths[:, None])
        columns: dict[str, np.ndarray | LazyColumn] = {}
        for name, first in steps[0].items():
            if all(step[name] is first for step in steps):
                columns[name] = np.repeat(first[: len(lengths)], lengths, axis=0)
            elif name in lazy:
                columns[name] = _gathered([step[name] for step in steps], times, envs)
            else:
                joined = np.concatenate([step[name] for step in steps])
                columns[name] = joined.take(times * len(first) + envs, axis=0)
        return cls(lengths, columns)
