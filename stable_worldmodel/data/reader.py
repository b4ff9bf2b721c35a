"""Any rows of some or all episodes of a dataset, as NumPy arrays."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.data.provenance import Provenance, Recording, ShiftRecord, joined
from stable_worldmodel.data.rows import episode_of, indices
from stable_worldmodel.episode import LABEL
from stable_worldmodel.variation import Factors


class EpisodeReader:
    """Threads may share a reader, and other processes may inherit or unpickle it.

    Args:
        path: the dataset.
        episodes: the episodes to use; all by default. Episodes and rows are then numbered as if the file
            held only these.
        keys_to_cache: columns to hold in memory.

    Attributes:
        lengths, offsets: each episode's number of rows, and its first row.
        episodes: each episode's number in the file.
        columns: name to something with the `dtype` and, past the first axis, the `shape` of that column.
    """

    def __init__(
        self, path: str | Path | Store, episodes: ArrayLike | None = None, keys_to_cache: Sequence[str] = ()
    ) -> None:
        self.store = path if isinstance(path, Store) else Store(path)
        self.path = self.store.path
        if episodes is None:
            self.episodes = np.arange(len(self.store))
        else:
            self.episodes = indices("episode", episodes, len(self.store)).ravel()
        self.lengths = self.store.lengths[self.episodes]
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self._rows = int(self.lengths.sum())
        moves = self.store.offsets[self.episodes] - self.offsets
        self._moves = moves if moves.any() else None
        self._cache: dict[str, np.ndarray] = {}
        self._cache = {name: self.get_col_data(name) for name in self.store.need(keys_to_cache)}

    @property
    def columns(self) -> dict[str, Any]:
        return self.store.columns

    @cached_property
    def origin(self) -> Provenance | None:
        """How these episodes were collected. None unless a World collected them."""
        return joined([(self.store.header.provenance, self.episodes)])

    @property
    def provenance(self) -> dict[str, Any]:
        """`origin` as the plain data that the file holds; empty where there is none."""
        return self.origin.to_json() if self.origin else {}

    @property
    def recording(self) -> Recording | None:
        """What an import found out about the columns."""
        return self.store.header.recording

    @property
    def observations(self) -> tuple[str, ...] | None:
        """The columns that make up the observation, if the file says so."""
        return self.store.header.observations

    @property
    def shifts(self) -> list[ShiftRecord]:
        """The shifts that episodes of the file were collected under or were given afterwards."""
        return self.store.header.shifts()

    def subset(self, episodes: ArrayLike, keys_to_cache: Sequence[str] = ()) -> EpisodeReader:
        """A reader of some of these episodes. It shares the open file, so closing one closes both."""
        chosen = indices("episode", episodes, len(self.lengths))
        return EpisodeReader(self.store, self.episodes[chosen], keys_to_cache)

    def read(self, column: str, rows: ArrayLike) -> np.ndarray:
        """Any rows of any column, as (*rows.shape, *row shape) in the stored dtype."""
        rows = indices("row", rows, self._rows)
        if column in self._cache:
            return self._cache[column].take(rows, axis=0)
        if self._moves is not None:
            rows = rows + self._moves[episode_of(self.offsets, rows)]
        return self.store.read(column, rows)

    def at_start(self, column: str) -> np.ndarray:
        """Each episode's first row."""
        return self.read(column, self.offsets)

    def get_col_data(self, column: str) -> np.ndarray:
        return self.read(column, np.arange(self._rows))

    def factors(self) -> Factors:
        """Each labelled factor's value at the start of each episode."""
        labels = [name for name in self.columns if name.startswith(LABEL) and self.columns[name].dtype.kind in "fiub"]
        return {name.removeprefix(LABEL): self.at_start(name) for name in labels}

    def close(self) -> None:
        """Let go of the file, as Windows needs before it can be replaced. A `with` block does the same."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
