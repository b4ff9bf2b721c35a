"""A dataset on disk: its file, followed by any parts that an unfinished writer has committed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.interrupts import uninterrupted
from stable_worldmodel._internal.outputs import recover
from stable_worldmodel.data.hdf5.chunks import Packed, is_wide, row_bytes
from stable_worldmodel.data.hdf5.columns import DamagedRowError
from stable_worldmodel.data.hdf5.file import DatasetFile
from stable_worldmodel.data.provenance import Header, Json
from stable_worldmodel.data.rows import episode_of, in_groups, indices, rows_of
from stable_worldmodel.episode import Episodes

BATCH_BYTES = 2**26
PART_NAMES = "[0-9]" * 9 + "-" + "[0-9a-f]" * 12 + ".h5"


def parts_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.parts")


def next_part(path: Path, episodes: int, stored_header: Json) -> Path:
    """A part is named after the dataset that it continues, so a stale one is never picked up."""
    digest = blake2b(json.dumps(stored_header, sort_keys=True).encode(), digest_size=6).hexdigest()
    return parts_folder(path) / f"{episodes:09}-{digest}.h5"


def first_part(path: Path) -> Path:
    return next_part(path, 0, Header().to_json())


def exists(path: Path) -> bool:
    return path.exists() or first_part(path).exists()


class Store:
    """Read access, shared by threads and inherited or reopened by processes.

    Attributes:
        columns: name to something with the `dtype` and, past the first axis, the `shape` of that column.
        parts: the files that hold episodes beyond those in `path`.
        next_part: the name of the part that would continue it.
    """

    def __init__(self, path: str | Path) -> None:
        try:
            self.path = Path(path).expanduser().resolve()
        except RuntimeError:
            raise ValueError(f"Cannot read {path}: its links form a loop.") from None
        if self.path.is_dir():
            raise ValueError(f"{self.path} is a folder, not a dataset; `swm import` converts other formats.")
        recover(self.path)
        try:
            self._open()
        except FileNotFoundError:  # a writer that has just finished has put its file in the place of its parts
            self._open()

    def _open(self) -> None:
        self._files = [DatasetFile(self.path)] if self.path.exists() else []
        self.parts: list[Path] = []
        self.next_part = self._continuation()
        while self.next_part.exists():
            self._files.append(DatasetFile(self.next_part))
            self.parts.append(self.next_part)
            self.next_part = self._continuation()
        if not self._files:
            raise FileNotFoundError(f"There is no dataset at {self.path}.")
        first = self._files[0]
        self.version = first.version
        self.columns = first.columns
        try:
            self.header = Header.from_json(self._files[-1].stored_header, first.packed_scene())
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.path} is damaged: its attributes cannot be read ({error}).") from error
        self._starts = np.cumsum([0, *(file.rows for file in self._files)])
        self.rows = int(self._starts[-1])
        self.lengths = np.concatenate([file.lengths for file in self._files])
        self.offsets = np.concatenate([file.offsets + self._starts[i] for i, file in enumerate(self._files)])

    def _continuation(self) -> Path:
        if not self._files:
            return first_part(self.path)
        episodes = sum(len(file.lengths) for file in self._files)
        return next_part(self.path, episodes, self._files[-1].stored_header)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getstate__(self) -> tuple[Path, Path, np.ndarray]:
        return self.path, self.next_part, self.lengths

    def __setstate__(self, state: tuple[Path, Path, np.ndarray]) -> None:
        path, continuation, lengths = state
        Store.__init__(self, path)
        if self.next_part != continuation or not np.array_equal(self.lengths, lengths):
            raise ValueError(f"{self.path} has changed since it was opened; load it again.")

    @uninterrupted()
    def close(self) -> None:
        for file in self._files:
            file.close()
        self._files = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def can_grow(self) -> bool:
        """Whether there is a file, and a copy of it can take further episodes."""
        return self._files[0].path == self.path and self._files[0].can_grow()

    def require_no_loss(self, out: Path) -> None:
        """Refuse a copy that would take this file's place and lack some of its content."""
        extras = self._files[0].extras() if out == self.path else []
        if extras:
            raise ValueError(f"{out} also holds {', '.join(extras[:9])}, which a copy would lack; choose another name.")

    def need(self, names: Iterable[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        missing = [name for name in names if name not in self.columns]
        if missing:
            hint = checks.unknown("column", missing[0], self.columns)
            raise ValueError(f"{self.path} lacks {', '.join(map(repr, missing))}. {hint}")
        return names

    def read(self, name: str, rows: ArrayLike) -> np.ndarray:
        """(*rows.shape, *row shape), in the stored dtype."""
        self.need([name])
        rows = indices("row", rows, self.rows)
        flat = rows.flatten()
        column = self.columns[name]
        if len(self._files) == 1:
            with self._naming_damage(name, file_number=0):
                return column.read(flat).reshape(rows.shape + column.shape[1:])
        out = np.empty((len(flat), *column.shape[1:]), column.dtype)
        file_numbers = episode_of(self._starts, flat)
        for number in np.unique(file_numbers):
            here = file_numbers == number
            with self._naming_damage(name, number):
                out[here] = self._files[number].columns[name].read(flat[here] - self._starts[number])
        return out.reshape(rows.shape + column.shape[1:])

    def at_start(self, name: str) -> np.ndarray:
        """Each episode's first row."""
        return self.read(name, self.offsets)

    def checksums(self, name: str) -> Iterator[bytes]:
        """A few bytes for each part of a column, which change with any of its rows."""
        for number, file in enumerate(self._files):
            with self._naming_damage(name, number):
                yield file.columns[name].checksums(file.rows)

    def groups(self, episodes: np.ndarray, names: Iterable[str], more_bytes: int = 8) -> list[np.ndarray]:
        """`episodes` in groups whose columns, with `more_bytes` a row, take a bounded amount of memory."""
        width = more_bytes + sum(row_bytes(self.columns[name]) for name in names)
        return in_groups(episodes, self.lengths[episodes] * width, BATCH_BYTES)

    def episodes(self, episodes: np.ndarray, names: Iterable[str], decoded: Iterable[str] = ()) -> Episodes:
        """Whole episodes, to be written elsewhere: wide columns stay Packed unless named in `decoded`."""
        lengths = self.lengths[episodes]
        rows = rows_of(self.offsets[episodes], lengths)
        columns: dict[str, Any] = {}
        for name in names:
            stays_packed = is_wide(self.columns[name]) and name not in decoded
            columns[name] = self._packed(name, rows) if stays_packed else self.read(name, rows)
        return Episodes(lengths, columns)

    def _packed(self, name: str, rows: np.ndarray) -> Packed:
        file_numbers = episode_of(self._starts, rows)
        pieces = []
        for places in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(file_numbers)) + 1):
            number = file_numbers[places[0]]
            with self._naming_damage(name, number):
                pieces.append(self._files[number].columns[name].packed(rows[places] - self._starts[number]))
        return Packed.join(pieces)

    @contextmanager
    def _naming_damage(self, name: str, file_number: int) -> Iterator[None]:
        if not self._files:
            raise ValueError(f"{self.path} has been closed; load it again.")
        try:
            yield
        except DamagedRowError as error:
            row = error.row + self._starts[file_number]
            place = f"episode {episode_of(self.offsets, row)} (row {row})"
            path = self._files[file_number].path
            raise ValueError(f"{path} is damaged: {name!r} cannot be read in {place}.") from error
        except (OSError, RuntimeError) as error:
            raise ValueError(f"{self.path} is damaged: {name!r} cannot be read in any episode ({error}).") from error
