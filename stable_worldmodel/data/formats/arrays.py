"""Arrays in `.npz` files and Arrow tables, read a few rows at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks

_ARROW_ROWS = 256


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in the errors of libraries that do not."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError) as error:
        raise ValueError(f"{path} is cut off or cannot be read: {error}") from error


class NpzArray:
    """An array in an `.npz` file, which is unpacked from its start as rows are taken."""

    def __init__(self, path: Path, name: str, open_files: ExitStack) -> None:
        self.path = path
        with reading(path):
            archive = open_files.enter_context(zipfile.ZipFile(path))
            self._file = open_files.enter_context(archive.open(f"{name}.npy"))
            npy = np.lib.format
            is_first_version = npy.read_magic(self._file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, by_column, self.dtype = read_header(self._file)
            if self.dtype.hasobject:
                raise ValueError(f"{name!r} holds pickled objects, and no file can make swm run code")
            self._whole = np.load(path)[name] if by_column else None
        self._taken = 0

    def take(self, count: int) -> np.ndarray:
        """The next rows."""
        first = self._taken
        self._taken += count
        if self._whole is not None:
            return self._whole[first : self._taken]
        with reading(self.path):
            data = self._file.read(count * math.prod(self.shape[1:]) * self.dtype.itemsize)
            return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


def npz_names(path: Path) -> list[str]:
    with reading(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def parquet_table(path: Path, columns: list[str] | None = None) -> Any:
    parquet = checks.require("pyarrow.parquet", "recordings")
    with reading(path), parquet.ParquetFile(path) as file:
        return file.read(columns)


def parquet_batches(path: Path) -> Iterator[Any]:
    parquet = checks.require("pyarrow.parquet", "recordings")
    with reading(path), parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        yield from file.iter_batches(_ARROW_ROWS)


def by_episode(batches: Iterable[Any], key: str) -> Iterator[tuple[int, Any]]:
    """Each episode's number and table, from record batches in which an episode's rows follow one another."""
    arrow = checks.require("pyarrow", "recordings")
    pieces: list[Any] = []
    current = 0
    finished: set[int] = set()
    for batch in batches:
        numbers = as_array(batch[key]).ravel()
        starts = np.flatnonzero(np.diff(numbers, prepend=np.nan))
        for start, stop in zip(starts, [*starts[1:], len(numbers)], strict=False):
            if pieces and numbers[start] != current:
                yield current, arrow.Table.from_batches(pieces)
                finished.add(current)
                pieces = []
            current = int(numbers[start])
            if current in finished:
                raise ValueError(f"The rows of episode {current} do not follow one another; sort the table by {key}.")
            pieces.append(batch.slice(start, stop - start))
    if pieces:
        yield current, arrow.Table.from_batches(pieces)


def as_array(column: Any, name: str = "a column") -> np.ndarray:
    """An Arrow column of numbers, text, or lists of fixed or variable size, as (rows, ...)."""
    compute = checks.require("pyarrow.compute", "recordings")
    shape = [len(column)]
    column = column.combine_chunks() if hasattr(column, "combine_chunks") else column
    column = getattr(column, "storage", column)
    while hasattr(column, "flatten") and hasattr(column.type, "value_type"):
        sizes = compute.unique(compute.list_value_length(column)).to_pylist()
        if len(sizes) > 1 or None in sizes:
            raise ValueError(f"The rows of {name} differ in length; leave it out with `without`.")
        shape += sizes or [0]
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False).reshape(shape)
