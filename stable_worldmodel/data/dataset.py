"""Windows of a dataset, as a torch dataset."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler, default_collate, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from stable_worldmodel._internal import checks
from stable_worldmodel.data import provenance
from stable_worldmodel.data.store import Store, indices
from stable_worldmodel.episode import ACTIONS

Sample = dict[str, Any]


class _Rows(dict[str, Any]):
    """A sample whose tensors are rows of a batch. A plain DataLoader gets that batch back without a copy."""


def _stacked(values: list[Any]) -> Any:
    batch = getattr(values[0], "_base", None)
    intact = batch is not None and batch.shape[:1] == (len(values),) and all(map(torch.Tensor.is_set_to, values, batch))
    return batch if intact else default_collate(values)


default_collate_fn_map[_Rows] = lambda rows, **_: {key: _stacked([row[key] for row in rows]) for key in rows[0]}


class HDF5Dataset(Dataset):
    """Every window of `num_steps * frameskip` rows that lies within an episode, by episode and then start.

    A sample maps each column to a tensor in the stored dtype: (num_steps, ...) for every `frameskip`-th row,
    with images as (num_steps, channels, height, width), and for actions all rows of the window as
    (num_steps, frameskip * action size). A text column gives one string.

    Args:
        keys_to_load: the columns of a sample; all by default.
        episodes: the episodes to use; all by default. Episodes and rows are then numbered as if the file
            held only these.
        transform: applied to each sample.
        keys_to_cache: columns to hold in memory.
        keys_to_merge: new column to the columns that `merge_col` joins for it.

    Attributes:
        lengths, offsets: each episode's number of rows, and its first row.
        episodes: each episode's number in the file.
        provenance: how the episodes were collected; empty unless a World collected them.
    """

    def __init__(
        self,
        path: str | Path,
        num_steps: int = 1,
        frameskip: int = 1,
        keys_to_load: Sequence[str] | None = None,
        episodes: Sequence[int] | np.ndarray | None = None,
        transform: Callable[[Sample], Sample] | None = None,
        keys_to_cache: Sequence[str] | None = None,
        keys_to_merge: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.num_steps = checks.whole("num_steps", num_steps, 1)
        self.frameskip = checks.whole("frameskip", frameskip, 1)
        self.span, self.transform = self.num_steps * self.frameskip, transform
        self.store = store = Store(path)
        self.path, merged = store.path, dict(keys_to_merge or {})
        self.episodes = np.arange(len(store)) if episodes is None else indices("episode", episodes, len(store)).ravel()
        self.provenance = provenance.joined([(store.provenance, self.episodes)])
        self.lengths = store.lengths[self.episodes]
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self._rows = int(self.lengths.sum())
        self._moves = store.offsets[self.episodes] - self.offsets
        self._moved = bool(self._moves.any())
        windows = np.maximum(self.lengths - self.span + 1, 0)
        self._firsts, self._windows = np.cumsum(windows) - windows, int(windows.sum())

        names = [keys_to_load] if isinstance(keys_to_load, str) else keys_to_load
        self.column_names = store.need(name for name in names or store.columns if name not in merged)
        self._cache: dict[str, np.ndarray] = {}
        self._cache = {name: self.get_col_data(name) for name in store.need(keys_to_cache or ())}
        for target, sources in merged.items():
            self.merge_col(sources, target)

    def __len__(self) -> int:
        return self._windows

    def close(self) -> None:
        """Let go of the file, as Windows needs before it can be replaced. A `with` block does the same."""
        self.store.close()

    def __enter__(self) -> "HDF5Dataset":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def read(self, column: str, rows: Any) -> np.ndarray:
        """Any rows of any column, as (*rows.shape, *row shape) in the stored dtype. Threads may share it."""
        rows = indices("row", rows, self._rows)
        if column in self._cache:
            return self._cache[column].take(rows, axis=0)
        if self._moved:
            rows = rows + self._moves[np.searchsorted(self.offsets, rows, "right") - 1]
        return self.store.read(column, rows)

    def locate(self, windows: Any) -> tuple[np.ndarray, np.ndarray]:
        """The episode of each window, and the step at which it starts."""
        windows = indices("window", windows, len(self))
        episodes = np.searchsorted(self._firsts, windows, "right") - 1
        return episodes, windows - self._firsts[episodes]

    @property
    def clip_indices(self) -> list[tuple[int, int]]:
        """(episode, start) of every window."""
        return list(zip(*(part.tolist() for part in self.locate(np.arange(len(self)))), strict=True))

    def __getitem__(self, index: Any) -> Sample:
        """One sample; for an array of indices, a batch."""
        if np.ndim(index):
            return default_collate(self.__getitems__(index)) if self.transform else self._windows_at(index)
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"There is no window {index} among {len(self)}.")
        return self._samples(self._windows_at([index % len(self)]))[0]

    def __getitems__(self, windows: Sequence[int]) -> list[Sample]:
        # A worker copies its batch into shared memory in any case.
        return self._samples(self._windows_at(windows), dict if get_worker_info() else _Rows)

    def _samples(self, batch: Sample, kind: type[Sample] = dict) -> list[Sample]:
        samples = [kind(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
        return list(map(self.transform, samples)) if self.transform else samples

    def _windows_at(self, windows: Any) -> Sample:
        episodes, starts = self.locate(windows)
        return self._batch(self.offsets[episodes] + starts, self.span, self.num_steps)

    def _batch(self, firsts: np.ndarray, span: int, action_rows: int) -> Sample:
        rows, batch = firsts[:, None] + np.arange(span), Sample()
        for name in self.column_names:
            values = self.read(name, rows if name in ACTIONS else rows[:, :: self.frameskip])
            if values.dtype.kind in "OS":
                batch[name] = [text.decode() if isinstance(text, bytes) else text for text in values[:, 0].tolist()]
            elif name in ACTIONS:
                batch[name] = torch.from_numpy(values.reshape(len(rows), action_rows, -1))
            else:
                image = values.ndim == 5 and values.shape[-1] in (1, 3)
                batch[name] = torch.from_numpy(values.transpose(0, 1, 4, 2, 3) if image else values)
        return batch

    def loader(
        self,
        batch_size: int = 64,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        **more: Any,
    ) -> DataLoader:
        """A DataLoader that reads each batch in one call. Further keywords go to DataLoader.

        Each pass has a new order, drawn from `seed`, or from torch's global generator if that is None.
        """
        if not len(self):
            raise ValueError(
                f"A window takes {self.span} rows (num_steps * frameskip), and the longest episode in "
                f"{self.path} has {self.lengths.max(initial=0)}."
            )
        batches = _Batches(len(self), checks.whole("batch_size", batch_size, 1), shuffle, drop_last, seed)
        return DataLoader(self, batch_size=None, sampler=batches, **more)

    def load_chunk(self, episodes: Any, starts: Any, ends: Any) -> list[Sample]:
        """Steps `start` to `end` - 1 of each episode, shaped as windows are."""
        samples = []
        for episode, start, end in zip(indices("episode", episodes, len(self.lengths)), starts, ends, strict=True):
            start, span = int(start), int(end - start)
            if not 0 <= start < start + span <= self.lengths[episode]:
                raise ValueError(f"Episode {episode} has {self.lengths[episode]} rows, so no rows {start} to {end}.")
            if span % self.frameskip:
                raise ValueError(f"A chunk of {span} rows is no multiple of the frameskip, {self.frameskip}.")
            samples += self._samples(self._batch(self.offsets[[episode]] + start, span, span // self.frameskip))
        return samples

    def load_episode(self, episode: int) -> Sample:
        """Every `frameskip`-th row of an episode, and all of its actions, one to a row."""
        chosen = indices("episode", [episode], len(self.lengths))
        length = int(self.lengths[episode])
        return self._samples(self._batch(self.offsets[chosen], length, length))[0]

    def get_col_data(self, column: str) -> np.ndarray:
        return self.read(column, np.arange(self._rows))

    def get_row_data(self, rows: Any) -> dict[str, np.ndarray]:
        return {name: self.read(name, rows) for name in self.column_names}

    def get_dim(self, column: str) -> int:
        """How many numbers a row of the column holds."""
        return int(np.prod(self.read(column, []).shape[1:]))

    def merge_col(self, source: Sequence[str], target: str, dim: int = -1) -> None:
        """Add a column, in memory, that joins the `source` columns along `dim`."""
        parts = [self.get_col_data(name) for name in self.store.need(source)]
        self._cache[target] = np.concatenate([part[:, None] if part.ndim == 1 else part for part in parts], dim)
        self.column_names = list(dict.fromkeys([*self.column_names, target]))


load_dataset = HDF5Dataset


class _Batches(Sampler):
    def __init__(self, count: int, size: int, shuffle: bool, drop_last: bool, seed: int | None) -> None:
        self._count, self._size, self._shuffle = count, size, shuffle
        self._starts = range(0, count - size + 1 if drop_last else count, size)
        self._rng = None if seed is None else np.random.default_rng(checks.whole("seed", seed))

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[np.ndarray]:
        order = np.arange(self._count, dtype=np.min_scalar_type(self._count))
        if self._shuffle:
            (self._rng or np.random.default_rng(int(torch.randint(2**62, ())))).shuffle(order)
        for start in self._starts:
            yield order[start : start + self._size]
