"""A dataset on disk: its file, followed by any parts that an unfinished writer has committed."""

import json
import os
import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.interrupts import uninterrupted
from stable_worldmodel.data.chunks import Packed, row_bytes
from stable_worldmodel.data.columns import Column, DamagedRowError, is_wide
from stable_worldmodel.episode import Episodes

FORMAT_VERSION = 1
INDEX = ("ep_len", "ep_offset")
BATCH_BYTES = 2**26

Header = dict[str, Any]
"""What a file says of itself, as plain data: `provenance` and `history`."""


def empty_header() -> Header:
    return {"provenance": {}, "history": []}


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


def next_part(path: Path, episodes: int, header: Header) -> Path:
    """A part is named after the dataset that it continues, so a stale one is never picked up."""
    digest = blake2b(json.dumps(header, sort_keys=True).encode(), digest_size=6).hexdigest()
    return parts_folder(path) / f"{episodes:09}-{digest}.h5"


def exists(path: Path) -> bool:
    return path.exists() or next_part(path, 0, empty_header()).exists()


def rows_of(offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every row of the episodes that start at `offsets`."""
    return np.repeat(offsets - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def indices(what: str, given: Any, count: int) -> np.ndarray:
    """`given` as an int64 array of the same shape, with entries from 0 to `count` - 1."""
    given = np.asarray(given)
    if given.size and given.dtype.kind not in "iu":
        raise ValueError(f"Each {what} must be a whole number, not {given.ravel()[:1].tolist()[0]!r}.")
    if given.size and not 0 <= given.min() <= given.max() < count:
        wrong = given.min() if given.min() < 0 else given.max()
        raise ValueError(f"There is no {what} {wrong}: they run from 0 to {count - 1}.")
    return given.astype(np.int64, copy=False)


class _File:
    @uninterrupted()
    def __init__(self, path: Path) -> None:
        self._raw = path.open("rb", buffering=0)
        self._close_raw = weakref.finalize(self, self._raw.close)
        try:
            try:
                self.h5 = h5py.File(path)
            except OSError as error:
                # The peer's writer leaves a mark that only this mode overlooks. It is no cure for other
                # errors: on a bad checksum it waits for a writer to mend it, without end.
                if "SWMR" not in str(error) and "open for write" not in str(error):
                    raise
                self.h5 = h5py.File(path, swmr=True)
            if not os.path.samestat(os.fstat(self._raw.fileno()), path.stat()):
                raise FileNotFoundError(f"{path} was replaced while it was being opened.")
            self._scan(path)
        except (FileNotFoundError, PermissionError, BlockingIOError, IsADirectoryError):
            raise
        except (OSError, KeyError, RuntimeError) as error:
            cut = re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", str(error))
            cause = f"is truncated to {cut[1]} of its {cut[2]} bytes" if cut else f"is damaged or not HDF5 ({error})"
            raise ValueError(f"{path} {cause}, so no episode of it can be read.") from error

    def close(self) -> None:
        self._close_raw()
        self.h5.close()

    def extras(self) -> list[str]:
        """The names of what the file holds besides a dataset."""
        attributes = self.h5.attrs.keys() - {"swm_format", *(self.header if self.version else ())}
        attributes |= {f"{name}'s {key}" for name in self.columns for key in self.h5[name].attrs}
        return sorted({*attributes, *self.h5.keys() - {*INDEX, *self.columns}})

    def _scan(self, path: Path) -> None:
        self.version = self.h5.attrs.get("swm_format")
        if self.version not in (None, FORMAT_VERSION):
            raise ValueError(f"{path} has format {self.version}; upgrade stable_worldmodel to read it.")
        self.header = (
            {name: json.loads(self.h5.attrs[name]) for name in empty_header()} if self.version else empty_header()
        )
        datasets = {name: entry for name in self.h5 if isinstance(entry := self.h5[name], h5py.Dataset)}
        if missing := [name for name in INDEX if name not in datasets]:
            raise ValueError(f"{path} is no dataset: it lacks {' and '.join(missing)}.")
        lengths, offsets = (np.asarray(datasets.pop(name)[()]) for name in INDEX)
        whole = all(part.ndim == 1 and part.dtype.kind in "iu" for part in (lengths, offsets))
        if not whole or len(lengths) != len(offsets) or (lengths < 1).any() or (offsets < 0).any():
            raise ValueError(f"In {path}, ep_len and ep_offset must give each episode a length and a first row.")
        self.lengths, self.offsets = lengths.astype(np.int64), offsets.astype(np.int64)
        ends = self.offsets + self.lengths
        if len(overlaps := np.flatnonzero(self.offsets[1:] < ends[:-1])):
            raise ValueError(f"In {path}, ep_len and ep_offset make episode {overlaps[0]} run into the next.")
        self.rows = int(ends.max(initial=0))
        self.columns = {name: Column(dataset, self._raw) for name, dataset in datasets.items() if dataset.shape}
        for name, column in self.columns.items():
            if column.shape[0] < self.rows:
                raise ValueError(
                    f"In {path}, the column {name!r} has {column.shape[0]} rows where ep_len needs "
                    f"{self.rows}: episode {np.argmax(ends > column.shape[0])} is cut short."
                )


class Store:
    """Read access, shared by threads and inherited or reopened by processes.

    Attributes:
        columns: name to something with the `dtype` and, past the first axis, the `shape` of that column.
        parts: the files that hold episodes beyond those in `path`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        try:
            self._open()
        except FileNotFoundError:  # a writer that has just finished has put its file in the place of its parts
            self._open()

    def _open(self) -> None:
        self._files = [_File(self.path)] if self.path.exists() else []
        self.header = self._files[0].header if self._files else empty_header()
        self.parts: list[Path] = []
        count = sum(len(file.lengths) for file in self._files)
        while (part := next_part(self.path, count, self.header)).exists():
            self._files.append(file := _File(part))
            self.parts.append(part)
            count, self.header = count + len(file.lengths), file.header
        if not self._files:
            raise FileNotFoundError(f"There is no dataset at {self.path}.")
        self.version, self.columns = self._files[0].version, self._files[0].columns
        self.provenance: dict[str, Any] = self.header["provenance"]
        self._starts = np.cumsum([0, *(file.rows for file in self._files)])
        self.rows = int(self._starts[-1])
        self.lengths = np.concatenate([file.lengths for file in self._files])
        self.offsets = np.concatenate([file.offsets + self._starts[i] for i, file in enumerate(self._files)])

    def __len__(self) -> int:
        return len(self.lengths)

    def __getstate__(self) -> tuple[Path, Header, np.ndarray]:
        return self.path, self.header, self.lengths

    def __setstate__(self, state: tuple[Path, Header, np.ndarray]) -> None:
        Store.__init__(self, state[0])
        if self.header != state[1] or not np.array_equal(self.lengths, state[2]):
            raise ValueError(f"{self.path} has changed since it was opened; load it again.")

    @uninterrupted()
    def close(self) -> None:
        for file in self._files:
            file.close()
        self._files = []

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def require_no_loss(self, out: Path) -> None:
        """Refuse a copy that would take this file's place and lack some of its content."""
        if out == self.path and (extras := self._files[0].extras()):
            raise ValueError(f"{out} also holds {', '.join(extras[:9])}, which a copy would lack; choose another name.")

    def need(self, names: Iterable[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        if missing := [name for name in names if name not in self.columns]:
            hint = checks.unknown("column", missing[0], self.columns)
            raise ValueError(f"{self.path} lacks {', '.join(map(repr, missing))}. {hint}")
        return names

    def read(self, name: str, rows: Any) -> np.ndarray:
        """(*rows.shape, *row shape), in the stored dtype."""
        self.need([name])
        rows = indices("row", rows, self.rows)
        flat, column = rows.flatten(), self.columns[name]
        if len(self._files) == 1:
            with self._naming(name, 0):
                return column.read(flat).reshape(rows.shape + column.shape[1:])
        out = np.empty((len(flat), *column.shape[1:]), column.dtype)
        homes = np.searchsorted(self._starts, flat, "right") - 1
        for home in np.unique(homes):
            with self._naming(name, home):
                out[homes == home] = self._files[home].columns[name].read(flat[homes == home] - self._starts[home])
        return out.reshape(rows.shape + column.shape[1:])

    def at_start(self, name: str) -> np.ndarray:
        """Each episode's first row."""
        return self.read(name, self.offsets)

    def _packed(self, name: str, rows: np.ndarray) -> Packed:
        homes, parts = np.searchsorted(self._starts, rows, "right") - 1, []
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(homes)) + 1):
            with self._naming(name, home := homes[run[0]]):
                parts.append(self._files[home].columns[name].packed(rows[run] - self._starts[home]))
        return Packed.join(parts)

    @contextmanager
    def _naming(self, name: str, home: int) -> Iterator[None]:
        try:
            yield
        except DamagedRowError as error:
            row = error.args[0] + self._starts[home]
            episode = np.searchsorted(self.offsets, row, "right") - 1
            raise ValueError(
                f"{self._files[home].h5.filename} is damaged: {name!r} cannot be read in episode {episode} (row {row})."
            ) from error
        except (OSError, RuntimeError) as error:
            raise ValueError(f"{self.path} is damaged: {name!r} cannot be read in any episode ({error}).") from error

    def groups(self, episodes: np.ndarray, names: Iterable[str], more: int = 8) -> list[np.ndarray]:
        """`episodes` in groups whose columns, with `more` bytes a row, take a bounded amount of memory."""
        width = more + sum(row_bytes(self.columns[name]) for name in names)
        filled = np.cumsum(self.lengths[episodes]) * width // BATCH_BYTES
        return np.split(episodes, np.flatnonzero(np.diff(filled)) + 1) if len(episodes) else []

    def episodes(self, episodes: np.ndarray, names: Iterable[str], decoded: Iterable[str] = ()) -> Episodes:
        """Whole episodes, to be written elsewhere: wide columns stay Packed unless named in `decoded`."""
        lengths, columns = self.lengths[episodes], dict[str, Any]()
        rows = rows_of(self.offsets[episodes], lengths)
        for name in names:
            packed = is_wide(self.columns[name]) and name not in decoded
            columns[name] = self._packed(name, rows) if packed else self.read(name, rows)
        return Episodes(lengths, columns)
