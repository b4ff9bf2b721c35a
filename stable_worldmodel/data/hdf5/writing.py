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
from stable_worldmodel.data.hdf5.chunks import Packed, Shaped, Spool, is_wide
from stable_worldmodel.data.hdf5.columns import Column, create_column
from stable_worldmodel.data.hdf5.file import FORMAT_VERSION, INDEX, SCENE, VERSION
from stable_worldmodel.data.provenance import Header
from stable_worldmodel.episode import Episodes

EPISODE_NUMBERS = ("ep_idx", "episode_idx")
_BUFFERED_BYTES = 2**25


def pack(episodes: Episodes) -> Episodes:
    """`episodes` with their wide columns compressed, which is most of the work of writing them."""
    columns: dict[str, Any] = dict(episodes.columns)
    for name, values in columns.items():
        if not isinstance(values, Packed | Spool):
            columns[name] = Packed.of(values) if is_wide(values) else values[:]
    return Episodes(episodes.lengths, columns)


def numbered(episodes: Episodes, first: int) -> Episodes:
    """`episodes` as episodes `first`, `first` + 1, ... of a file."""
    numbers = np.repeat(np.arange(first, first + len(episodes.lengths), dtype=np.int32), episodes.lengths)
    names = [name for name in EPISODE_NUMBERS if name == "ep_idx" or name in episodes.columns]
    return Episodes(episodes.lengths, episodes.columns | dict.fromkeys(names, numbers))


def schema(columns: Mapping[str, Shaped]) -> dict[str, str]:
    """What must agree for columns to go into one file."""
    return {
        f"column {name!r}": f"{column.dtype} {column.shape[1:]}".replace("object", "text")
        for name, column in columns.items()
        if name != "ep_idx"
    }


class Draft:
    """A new file, or a private copy of a finished one that can grow. It is worthless until `finish` has returned.

    Attributes:
        episodes: how many it holds.
    """

    @uninterrupted()
    def __init__(self, path: Path, chunk_scale: int = 1) -> None:
        self.path = path
        self._chunk_scale = chunk_scale
        # Version 1.10's metadata carries checksums. Without a chunk cache, a full disk is reported by
        # the write that meets it; HDF5 does not survive meeting it while closing a dataset.
        self._file = h5py.File(path, "a", libver=("v110", "v110"), locking=False, rdcc_nbytes=0)
        self._datasets = {name: each for name, each in self._file.items() if getattr(each, "shape", None)}
        self._waiting: list[Episodes] = []
        self._waiting_bytes = 0
        lengths = self._file["ep_len"][:] if self._datasets else np.arange(0)
        self.episodes = len(lengths)
        self._rows = int(lengths.sum(dtype=np.int64))
        self._tails = self._unfinished_chunks()

    def _unfinished_chunks(self) -> dict[str, Packed]:
        tails = {}
        with self.path.open("rb", buffering=0) as raw:
            for name, dataset in self._datasets.items():
                left = self._rows % dataset.chunks[0]
                if is_wide(dataset) and left:
                    tails[name] = Column(dataset, raw, self._file).packed(np.arange(self._rows - left, self._rows))
        return tails

    def add(self, episodes: Episodes) -> None:
        """Takes packed and numbered episodes."""
        columns: dict[str, Any] = episodes.columns
        self._waiting.append(episodes)
        self._waiting_bytes += sum(values.nbytes for values in columns.values())
        self.episodes += len(episodes.lengths)
        if self._waiting_bytes >= _BUFFERED_BYTES:
            self._flush()

    @uninterrupted()
    def _flush(self) -> None:
        waiting = self._waiting
        self._waiting = []
        self._waiting_bytes = 0
        if not waiting:
            return
        lengths = np.concatenate([episodes.lengths for episodes in waiting]).astype(np.int32)
        offsets = self._rows + np.cumsum(lengths, dtype=np.int64) - lengths
        rows = int(lengths.sum())
        for name, values in zip(INDEX, (lengths, offsets), strict=True):
            self._extend(name, values, len(values))[-len(values) :] = values
        for name in sorted(waiting[0].columns):
            parts: list[Any] = [episodes.columns[name] for episodes in waiting]
            dataset = self._extend(name, parts[0], rows)
            if isinstance(parts[0], np.ndarray):
                dataset[self._rows :] = np.concatenate(parts) if len(parts) > 1 else parts[0]
                continue
            row = self._rows
            for piece in (piece for part in parts for piece in part.pieces()):
                self._write_chunks(name, piece, row)
                row += len(piece)
        self._rows += rows

    def _extend(self, name: str, like: Shaped, rows: int) -> h5py.Dataset:
        if name not in self._datasets:
            self._datasets[name] = create_column(self._file, name, like, self._chunk_scale)
        dataset = self._datasets[name]
        dataset.resize(len(dataset) + rows, axis=0)
        return dataset

    def _write_chunks(self, name: str, piece: Packed, row: int) -> None:
        """Write the whole chunks that `piece`, which starts at `row`, completes. The rest waits as the tail."""
        dataset = self._datasets[name]
        packed = Packed.join([self._tails.pop(name), piece]) if name in self._tails else piece
        chunk_rows = dataset.chunks[0]
        corner = (0,) * (dataset.ndim - 1)
        for number, chunk in enumerate(packed.chunks(chunk_rows), start=row // chunk_rows):
            dataset.id.write_direct_chunk((number * chunk_rows, *corner), chunk)
        if len(packed) % chunk_rows:
            self._tails[name] = packed.last(len(packed) % chunk_rows)

    @uninterrupted()
    def finish(self, header: Header, with_scene: bool = True) -> Path:
        """Complete the file and wait until it is on the disk."""
        self._flush()
        for name, tail in list(self._tails.items()):
            blank = Packed.of(np.zeros((1, *tail.shape[1:]), tail.dtype))
            self._write_chunks(name, Packed.join([blank] * (self._datasets[name].chunks[0] - len(tail))), self._rows)
        attributes = self._file.attrs
        attributes[VERSION] = FORMAT_VERSION
        for name, value in header.to_json().items():
            attributes[name] = np.bytes_(json.dumps(value))  # fixed-length text is under the checksums
        scene = header.provenance.packed_scene if header.provenance else None
        if scene and with_scene and SCENE not in attributes:
            attributes[SCENE] = np.frombuffer(scene, np.uint8)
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
