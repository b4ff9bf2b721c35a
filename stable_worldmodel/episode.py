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


def padding(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """What stands where there is no action: NaN, or the smallest integer."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else np.iinfo(dtype).min, dtype)


def holds_images(column: Any) -> bool:
    """Whether its rows are (height, width, 1 or 3) bytes."""
    return len(column.shape) == 4 and column.shape[3] in (1, 3) and column.dtype == np.uint8


def factors_of(columns: Mapping[str, Any]) -> dict[str, Any]:
    """The factors among an info's entries or a dataset's columns, under their own keys."""
    return {name.removeprefix(LABEL): values for name, values in columns.items() if name.startswith(LABEL)}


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


def _gathered(steps: Sequence[np.ndarray], times: np.ndarray, envs: np.ndarray) -> LazyColumn:
    """Row i is `steps[times[i]][envs[i]]`."""
    shape, dtype = steps[0].shape[1:], steps[0].dtype

    def gather(rows: Any) -> np.ndarray:
        when, where = times[rows], envs[rows]
        result = np.empty((when.size, *shape), dtype)
        for i, (time, env) in enumerate(zip(when.ravel().tolist(), where.ravel().tolist(), strict=True)):
            result[i] = steps[time][env]
        return result.reshape(*when.shape, *shape)

    return LazyColumn((len(times), *shape), dtype, gather)


@dataclass(frozen=True)
class Episodes:
    """Episodes laid end to end: one of T steps has T + 1 rows, and `action[t]` leads from row t to t + 1."""

    lengths: np.ndarray
    columns: dict[str, np.ndarray | LazyColumn]

    @property
    def offsets(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @classmethod
    def from_steps(
        cls, steps: Sequence[Mapping[str, np.ndarray]], lengths: np.ndarray, lazy: Container[str]
    ) -> "Episodes":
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
