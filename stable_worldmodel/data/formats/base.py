"""What a format's reader gives the importer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from stable_worldmodel.episode import holds_images


@dataclass(frozen=True)
class Frames:
    """One camera's pictures in one episode. A worker thread calls `decode`, which gives them one at a time."""

    count: int
    decode: Callable[[], Iterable[np.ndarray]]

    def __len__(self) -> int:
        return self.count


Episode = dict[str, np.ndarray | Frames | str | bool]
"""Columns as `HDF5Writer` takes them: a row per observation, with one fewer allowed for actions and outcomes."""


class Format(ABC):
    """Reads one dataset. To add a format, subclass this and list it in `importing.FORMATS`.

    `__init__` checks what is cheap to check, so that a missing file is named before anything is decoded.

    Args:
        without: columns that the importer will leave out, so their files need not be there.

    Attributes:
        count: the number of episodes.
        observations: the columns that the agent observed.
        padded: the columns whose last row is NaN, since the source has no value for it.
        fps: steps a second, if the source says.
        unread: the columns of `without` that it has, and does not even read.
        about: what the source says of itself, for the dataset's history.
        notes: what was found missing or stale, for the user.
        open_files: closed when the import has ended.
    """

    name: ClassVar[str]
    count: int
    observations: Sequence[str] = ()
    padded: Sequence[str] = ()
    fps: float | None = None

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        self.path = path
        self.without = without
        self.unread: list[str] = []
        self.about: dict[str, Any] = {}
        self.notes: list[str] = []
        self.open_files = ExitStack()

    @staticmethod
    @abstractmethod
    def recognises(path: Path) -> bool:
        """Whether the file or folder is laid out in this format."""

    @abstractmethod
    def episodes(self) -> Iterator[Episode]:
        """The episodes in order. Each is read only when it is asked for."""


def observed(columns: Mapping[str, Any]) -> list[str]:
    """Those of the columns that a model can read: images and vectors of numbers."""
    return [
        name
        for name, column in columns.items()
        if holds_images(column) or (len(column.shape) <= 2 and column.dtype.kind in "fiub")
    ]


def with_blank_row(values: np.ndarray) -> np.ndarray:
    """A column of one row per step, with a row of NaN for the observation that follows the last step."""
    floats = values.astype(np.result_type(values.dtype, np.float32))
    return np.concatenate([floats, np.full((1, *values.shape[1:]), np.nan, floats.dtype)])


def listed(items: Sequence[object], most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
