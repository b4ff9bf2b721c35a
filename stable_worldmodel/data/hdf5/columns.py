"""One HDF5 dataset as a column: its layout when we write it, and its rows in any order when we read it."""

import zlib
from functools import cached_property
from itertools import pairwise
from typing import BinaryIO

import h5py
import hdf5plugin
import numpy as np

from stable_worldmodel._internal.interrupts import uninterrupted
from stable_worldmodel.data.hdf5.chunks import ChunkTable, Packed, Shaped, is_wide, row_bytes

_NARROW_CHUNK_BYTES = 4096
_WIDE_CHUNK_BYTES = 2**20
_MAX_BLOCKS = 16
_SLICE_BYTES = 2**14
_MAX_GAP = 32
_HASHED_AT_ONCE = 2**24


class DamagedRowError(Exception):
    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


def is_text(column: Shaped) -> bool:
    """Text is held as Python objects, and so are the variable-length arrays that other programs may store."""
    return column.dtype.kind == "O" and h5py.check_vlen_dtype(column.dtype) in (None, str, bytes)


def create_column(file: h5py.File, name: str, like: Shaped, scale: int) -> h5py.Dataset:
    """Chunks `scale` times the usual size are quicker to write and slower to read from at random."""
    width = row_bytes(like)
    shape = like.shape[1:]
    rows = min(_WIDE_CHUNK_BYTES // width, _MAX_BLOCKS) if is_wide(like) else _NARROW_CHUNK_BYTES // width
    layout = {"shape": (0, *shape), "maxshape": (None, *shape), "chunks": (max(rows, 1) * scale, *shape)}
    if like.dtype.kind == "O":
        return file.create_dataset(name, dtype=h5py.string_dtype() if is_text(like) else like.dtype, **layout)
    codec = hdf5plugin.LZ4(nbytes=width if is_wide(like) else 0)
    return file.create_dataset(name, dtype=like.dtype, fletcher32=True, **layout, **codec)


class Column:
    """Reads rows in compiled code where the layout is ours, and through h5py in anyone else's.

    Args:
        raw: the file, opened once more: where reads must seek, HDF5 trusts its own descriptor to stay put.
        file: the same in h5py. A link may have led to a dataset in another.
    """

    def __init__(self, dataset: h5py.Dataset, raw: BinaryIO, file: h5py.File) -> None:
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype = dataset.dtype if dataset.dtype.isnative else dataset.dtype.newbyteorder("=")
        self._dataset = dataset
        self._raw = raw
        self._is_in_file = dataset.id.fileno == file.id.fileno and not file.userblock_size
        self._chunk_rows = dataset.chunks[0] if dataset.chunks else 0
        properties = dataset.id.get_create_plist()
        self._filters = [properties.get_filter(i) for i in range(properties.get_nfilters())]

    def release(self) -> None:
        """Free h5py's objects now: that runs its callbacks, which would swallow a Ctrl-C at any later time."""
        del self._dataset

    def can_grow(self) -> bool:
        """Whether our writer can add rows to it. It hands HDF5 a wide column's chunks ready made."""
        if not self._is_in_file or not self._chunk_rows or self._dataset.maxshape[0] is not None:
            return False
        return not is_wide(self) or self._table is not None

    @cached_property
    @uninterrupted()
    def _table(self) -> ChunkTable | None:
        """None unless every chunk is stored as we store them."""
        if not self._has_our_layout():
            return None
        places = np.zeros((-(-self.shape[0] // self._chunk_rows), 2), np.int64)
        cells = places.ravel().data
        chunk_rows = self._chunk_rows

        def note(chunk: h5py.h5d.StoreInfo) -> bool | None:
            corner, skipped_filters, start, size = chunk
            cell = corner[0] // chunk_rows * 2
            cells[cell] = start
            cells[cell + 1] = size
            return True if skipped_filters else None  # any other value than None ends the walk, and is its result

        if self._dataset.id.chunk_iter(note):
            return None
        block_rows = 1 if is_wide(self) else chunk_rows
        return ChunkTable(places, row_bytes(self), block_rows, blocks_per_chunk=chunk_rows // block_rows)

    def _has_our_layout(self) -> bool:
        if not self._is_in_file or not self._dataset.dtype.isnative or self.dtype.kind == "O":
            return False
        if [entry[0] for entry in self._filters] != [hdf5plugin.LZ4_ID, h5py.h5z.FILTER_FLETCHER32]:
            return False
        block_bytes = row_bytes(self) if is_wide(self) else 0
        return self._filters[0][2][:1] == (block_bytes,) and self._dataset.chunks[1:] == self.shape[1:]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """`rows` is a flat int64 array whose entries are in range."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        if not out.size:
            return out
        if self._table is None:
            self._read_slices(rows, out)
        else:
            _require_whole(self._table.decode(self._raw.fileno(), rows, out))
        return out

    def packed(self, rows: np.ndarray) -> Packed:
        """Rows of a wide column, which are not decoded if they are stored as we would store them."""
        if self._table is None:
            return Packed.of(self.read(rows))
        data, sizes, damaged_row = self._table.copy_blocks(self._raw.fileno(), rows)
        _require_whole(damaged_row)
        return Packed((len(rows), *self.shape[1:]), self.dtype, data, sizes)

    def checksums(self, rows: int) -> bytes:
        """Those of our chunks, which need not be read for it; else those of slices of the first `rows` rows."""
        if self._table is not None:
            return self._table.checksums(self._raw.fileno()).tobytes()
        step = max(1, _HASHED_AT_ONCE // max(row_bytes(self), 1))
        slices = (self.read(np.arange(first, min(first + step, rows))) for first in range(0, rows, step))
        return np.array([zlib.crc32(content_bytes(values)) for values in slices], np.uint32).tobytes()

    @cached_property
    def _unwritten(self) -> np.ndarray:
        """The numbers, along the rows, of chunks that were never written. HDF5 would read them as zeros."""
        dataset = self._dataset
        if dataset.is_virtual or dataset.external:
            return np.arange(0)
        if not dataset.chunks:
            return np.arange(0 if dataset.id.get_storage_size() else 1)
        grid = -(-np.array(self.shape) // dataset.chunks)
        if dataset.id.get_num_chunks() == grid.prod():
            return np.arange(0)
        found: list[int] = []
        dataset.id.chunk_iter(lambda chunk: found.append(chunk[0][0] // self._chunk_rows))
        return np.flatnonzero(np.bincount(found, minlength=grid[0]) < grid[1:].prod())

    def _read_slices(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Strided and indexed reads are a hundred times slower in h5py than plain slices."""
        if len(self._unwritten):
            lost = np.isin(rows // (self._chunk_rows or self.shape[0]), self._unwritten)
            if lost.any():
                raise DamagedRowError(rows[lost][0])
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        if self._filters:
            apart = np.diff(rows // self._chunk_rows) > 0
        else:
            slice_rows = max(1, _SLICE_BYTES // row_bytes(self))
            apart = (np.diff(rows // slice_rows) > 0) | (np.diff(rows) > _MAX_GAP)
        source = self._dataset.asstr("utf-8", "replace") if is_text(self) else self._dataset
        for start, stop in pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(rows)]):
            first = int(rows[start])
            last = int(rows[stop - 1])
            try:
                values = source[first : last + 1]
            except OSError as error:
                raise DamagedRowError(first) from error
            out[order[start:stop]] = values if first == last else values[rows[start:stop] - first]


def content_bytes(values: np.ndarray) -> bytes:
    """An array's content, also where it holds text or arrays of any length."""
    if values.dtype.kind != "O":
        return values.tobytes()
    return repr([each if isinstance(each, str) else np.asarray(each).tobytes() for each in values.flat]).encode()


def _require_whole(damaged_row: int) -> None:
    if damaged_row >= 0:
        raise DamagedRowError(damaged_row)
