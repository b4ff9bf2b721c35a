"""Appending episodes to one HDF5 file that nobody else can see yet."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stable_worldmodel._internal.files import sync
from stable_worldmodel._internal.interrupts import uninterrupted
from stable_worldmodel.data.chunks import Packed
from stable_worldmodel.data.columns import Column, create_column, is_wide
from stable_worldmodel.data.store import FORMAT_VERSION, INDEX, Header
from stable_worldmodel.episode import Episodes

_BUFFERED_BYTES = 2**22
EPISODE_NUMBERS = ("ep_idx", "episode_idx")


def pack(episodes: Episodes) -> Episodes:
    """`episodes` with their wide columns compressed, which is most of the work of writing them."""
    columns: dict[str, Any] = {
        name: values if isinstance(values, Packed) else Packed.of(values) if is_wide(values) else values[:]
        for name, values in episodes.columns.items()
    }
    return Episodes(episodes.lengths, columns)


def numbered(episodes: Episodes, first: int) -> Episodes:
    """`episodes` as episodes `first`, `first` + 1, ... of a file."""
    numbers = np.repeat(np.arange(first, first + len(episodes.lengths), dtype=np.int32), episodes.lengths)
    names = [name for name in EPISODE_NUMBERS if name == "ep_idx" or name in episodes.columns]
    return Episodes(episodes.lengths, episodes.columns | dict.fromkeys(names, numbers))


def schema(columns: Mapping[str, Any]) -> dict[str, str]:
    """What must agree for columns to go into one file."""
    return {
        f"column {name!r}": f"{column.dtype} {column.shape[1:]}".replace("object", "text")
        for name, column in columns.items()
        if name != "ep_idx"
    }


class Draft:
    """A new file, or a private copy of a finished one. It is worthless until `finish` has returned."""

    @uninterrupted()
    def __init__(self, path: Path, chunk_scale: int = 1) -> None:
        self.path, self._chunk_scale = path, chunk_scale
        # Version 1.10's metadata carries checksums. Without a chunk cache, a full disk is reported by
        # the write that meets it; HDF5 does not survive meeting it while closing a dataset.
        self._file = h5py.File(path, "a", libver=("v110", "v110"), locking=False, rdcc_nbytes=0)
        self._datasets: dict[str, h5py.Dataset] = dict(self._file)
        self._waiting: list[Episodes] = []
        self._bytes = 0
        lengths = self._file["ep_len"][:] if self._datasets else np.arange(0)
        self.episodes, self._rows = len(lengths), int(lengths.sum(dtype=np.int64))
        with path.open("rb", buffering=0) as raw:
            self._tails = {
                name: [Column(dataset, raw).packed(np.arange(self._rows - left, self._rows))]
                for name, dataset in self._datasets.items()
                if is_wide(dataset) and (left := self._rows % dataset.chunks[0])
            }

    def add(self, episodes: Episodes) -> None:
        """Takes packed and numbered episodes."""
        self._waiting.append(episodes)
        self.episodes += len(episodes.lengths)
        self._bytes += sum(values.data.nbytes for values in dict[str, Any](episodes.columns).values())
        if self._bytes >= _BUFFERED_BYTES:
            self._flush()

    @uninterrupted()
    def _flush(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        if not waiting:
            return
        lengths = np.concatenate([episodes.lengths for episodes in waiting]).astype(np.int32)
        offsets = self._rows + np.cumsum(lengths, dtype=np.int64) - lengths
        for name, values in zip(INDEX, (lengths, offsets), strict=True):
            self._extend(name, values)[-len(values) :] = values
        for name in sorted(waiting[0].columns):
            parts: list[Any] = [episodes.columns[name] for episodes in waiting]
            if isinstance(parts[0], Packed):
                for part in parts:
                    self._extend(name, part)
                self._write_chunks(name, parts, self._rows)
            else:
                values = np.concatenate(parts) if len(parts) > 1 else parts[0]
                self._extend(name, values)[self._rows :] = values
        self._rows += int(lengths.sum())

    def _extend(self, name: str, values: Any) -> h5py.Dataset:
        if name not in self._datasets:
            self._datasets[name] = create_column(self._file, name, values, self._chunk_scale)
        dataset = self._datasets[name]
        dataset.resize(len(dataset) + len(values), 0)
        return dataset

    def _write_chunks(self, name: str, parts: list[Packed], row: int) -> None:
        """Write the whole chunks that `parts`, which start at `row`, complete. The rest waits as the tail."""
        dataset, packed = self._datasets[name], Packed.join([*self._tails.pop(name, []), *parts])
        step, corner = dataset.chunks[0], (0,) * (dataset.ndim - 1)
        for number, chunk in enumerate(packed.chunks(step), row // step):
            dataset.id.write_direct_chunk((number * step, *corner), chunk)
        if left := len(packed) % step:
            self._tails[name] = [packed.last(left)]

    @uninterrupted()
    def finish(self, header: Header) -> Path:
        """Complete the file and wait until it is on the disk."""
        self._flush()
        for name, (tail,) in list(self._tails.items()):
            blank = Packed.of(np.zeros((1, *tail.shape[1:]), tail.dtype))
            self._write_chunks(name, [blank] * (self._datasets[name].chunks[0] - len(tail)), self._rows)
        self._file.attrs["swm_format"] = FORMAT_VERSION
        for name, value in header.items():
            self._file.attrs[name] = np.bytes_(json.dumps(value))  # fixed-length text is under the checksums
        self._file.flush()
        self._close()
        sync(self.path)
        return self.path

    @uninterrupted()
    def discard(self) -> None:
        with suppress(OSError, RuntimeError):
            self._close()
        self.path.unlink(missing_ok=True)

    def _close(self) -> None:
        self._file.close()
        self._datasets.clear()  # freeing them runs h5py's callbacks too
