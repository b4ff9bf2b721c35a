"""Windows of a dataset, as a torch dataset."""

import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, Dataset, Sampler, default_collate, get_worker_info

from stable_worldmodel._internal.settings import Count, Seed, convert
from stable_worldmodel.data.clips import Clips
from stable_worldmodel.data.locations import locate_dataset
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.rows import indices
from stable_worldmodel.episode import ACTIONS

Sample = dict[str, Any]
"""Column to tensor, or to text."""


class HDF5Dataset(EpisodeReader, Dataset):
    """Every window of `num_steps * frameskip` rows that lies within an episode, by episode and then start.

    A sample maps each column to a tensor in the stored dtype: (num_steps, ...) for every `frameskip`-th row,
    with images as (num_steps, channels, height, width), and for actions all rows of the window as
    (num_steps, frameskip * action size). A text column gives one string.

    Args:
        path: the file, or the name of one in `cache_dir`, with or without `.h5`.
        keys_to_load: the columns of a sample; all by default.
        episodes: the episodes to use; all by default. Episodes and rows are then numbered as if the file
            held only these.
        transform: applied to each sample.
        keys_to_cache: columns to hold in memory.
        keys_to_merge: new column to the columns that `merge_col` joins for it.
        name: another word for `path`.
        cache_dir: a folder that holds the dataset, itself or in `datasets/`.
        format: `hdf5`, the one format that loads directly.

    Attributes:
        lengths, offsets: each episode's number of rows, and its first row.
        episodes: each episode's number in the file.
        provenance: how the episodes were collected; empty unless a World collected them.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        num_steps: int = 1,
        frameskip: int = 1,
        keys_to_load: Sequence[str] | None = None,
        episodes: ArrayLike | None = None,
        transform: Callable[[Sample], Sample] | None = None,
        keys_to_cache: Sequence[str] | None = None,
        keys_to_merge: dict[str, Sequence[str]] | None = None,
        *,
        name: str | Path | None = None,
        cache_dir: str | Path | None = None,
        format: str | None = None,
    ) -> None:
        self.num_steps: int = convert("num_steps", num_steps, Count)
        self.frameskip: int = convert("frameskip", frameskip, Count)
        self.span = self.num_steps * self.frameskip
        self.transform = transform
        if (path is None) == (name is None):
            raise ValueError("Give the dataset once, as `path` or as `name`.")
        super().__init__(locate_dataset(path or name or "", cache_dir, format), episodes, keys_to_cache or ())
        self.clips = Clips(self.lengths, self.span)

        merged = dict(keys_to_merge or {})
        wanted = [keys_to_load] if isinstance(keys_to_load, str) else keys_to_load or self.columns
        self.column_names = self.store.need(column for column in wanted if column not in merged)
        for target, sources in merged.items():
            self.merge_col(sources, target)

    def __len__(self) -> int:
        return len(self.clips)

    def locate(self, windows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The episode of each window, and the step at which it starts."""
        return self.clips.locate(windows)

    @property
    def clip_indices(self) -> list[tuple[int, int]]:
        """(episode, start) of every window."""
        episodes, starts = self.locate(np.arange(len(self)))
        return list(zip(episodes.tolist(), starts.tolist(), strict=True))

    def __getitem__(self, index: Any) -> Sample:
        """One sample; for an array of indices, a batch."""
        if np.ndim(index):
            return default_collate(self.__getitems__(index)) if self.transform else self._windows(index)
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no window {index} among {len(self)}.")
        return self._only_sample(self._windows([index % len(self)]))

    def __getitems__(self, windows: Sequence[int]) -> list[Sample]:
        batch = self._windows(windows)
        samples = _unbatched(batch)
        if samples and not get_worker_info():  # a worker copies its batch into shared memory in any case
            tensors = {name: values for name, values in batch.items() if isinstance(values, torch.Tensor)}
            samples[0] |= {name: _FirstRow.of(values) for name, values in tensors.items() if values.ndim > 4}
        return list(map(self.transform, samples)) if self.transform else samples

    def _only_sample(self, batch: Sample) -> Sample:
        (sample,) = _unbatched(batch)
        return self.transform(sample) if self.transform else sample

    def _windows(self, windows: ArrayLike) -> Sample:
        return self._batch(self.clips.rows(windows), action_rows=self.num_steps)

    def _batch(self, rows: np.ndarray, action_rows: int) -> Sample:
        """`rows` is (samples, span). Each sample's actions are laid out in `action_rows` rows."""
        batch: Sample = {}
        for name in self.column_names:
            values = self.read(name, rows if name in ACTIONS else rows[:, :: self.frameskip])
            if values.dtype.kind in "OS":
                batch[name] = [text.decode() if isinstance(text, bytes) else text for text in values[:, 0].tolist()]
            elif name in ACTIONS:
                batch[name] = torch.from_numpy(values.reshape(len(rows), action_rows, -1))
            elif values.ndim == 5 and values.shape[-1] in (1, 3):
                batch[name] = torch.from_numpy(values.transpose(0, 1, 4, 2, 3))
            else:
                batch[name] = torch.from_numpy(values)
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
        batches = _Batches(
            count=len(self),
            size=convert("batch_size", batch_size, Count),
            shuffle=convert("shuffle", shuffle, bool),
            drop_last=convert("drop_last", drop_last, bool),
            seed=convert("seed", seed, Seed | None),
        )
        return DataLoader(self, batch_size=None, sampler=batches, **more)

    def load_chunk(self, episodes: ArrayLike, starts: Sequence[int], ends: Sequence[int]) -> list[Sample]:
        """Steps `start` to `end` - 1 of each episode, shaped as windows are."""
        samples = []
        for episode, start, end in zip(indices("episode", episodes, len(self.lengths)), starts, ends, strict=True):
            if not 0 <= start < end <= self.lengths[episode]:
                raise ValueError(f"Episode {episode} has {self.lengths[episode]} rows, so no rows {start} to {end}.")
            rows = self.offsets[episode] + np.arange(int(start), int(end))
            if len(rows) % self.frameskip:
                raise ValueError(f"A chunk of {len(rows)} rows is no multiple of the frameskip, {self.frameskip}.")
            samples.append(self._only_sample(self._batch(rows[None], action_rows=len(rows) // self.frameskip)))
        return samples

    def load_episode(self, episode: int) -> Sample:
        """Every `frameskip`-th row of an episode, and all of its actions, one to a row."""
        number = int(indices("episode", episode, len(self.lengths)))
        rows = self.offsets[number] + np.arange(self.lengths[number])
        return self._only_sample(self._batch(rows[None], action_rows=len(rows)))

    def get_row_data(self, rows: ArrayLike) -> dict[str, np.ndarray]:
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


def _unbatched(batch: Sample) -> list[Sample]:
    return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]


class _FirstRow(torch.Tensor):
    """The first of a batch's clips. Stacking it with the others, as a DataLoader does, gives the batch back.

    A copy would take three times as long as reading the batch. Any other operation returns a plain tensor.
    """

    batch: torch.Tensor

    @classmethod
    def of(cls, batch: torch.Tensor) -> _FirstRow:
        row = batch[0].as_subclass(cls)
        row.batch = batch
        return row

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.stack and arguments[1:] in ((), (0,)) and (keywords or {}) in ({}, {"out": None}):
            rows = arguments[0]
            batch = getattr(rows[0], "batch", ())
            if len(rows) == len(batch) and all(map(torch.Tensor.is_set_to, rows, batch, strict=True)):
                return batch
        return torch.Tensor.__torch_function__(function, (), arguments, keywords)

    def __deepcopy__(self, memo: dict) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)


class _Batches(Sampler):
    def __init__(self, count: int, size: int, shuffle: bool, drop_last: bool, seed: int | None) -> None:
        self._count = count
        self._size = size
        self._shuffle = shuffle
        self._starts = range(0, count - size + 1 if drop_last else count, size)
        self._rng = None if seed is None else np.random.default_rng(seed)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[np.ndarray]:
        order = np.arange(self._count, dtype=np.min_scalar_type(self._count))
        if self._shuffle:
            rng = self._rng or np.random.default_rng(int(torch.randint(2**62, ())))
            rng.shuffle(order)
        for start in self._starts:
            yield order[start : start + self._size]
