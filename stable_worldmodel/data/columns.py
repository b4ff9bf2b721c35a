"""One HDF5 dataset as a column: its layout when we write it, and its rows in any order when we read it."""

from functools import cached_property
from itertools import pairwise
from typing import Any, BinaryIO

import h5py
import hdf5plugin
import numpy as np

from stable_worldmodel._internal.interrupts import uninterrupted
from stable_worldmodel.data.chunks import Packed, read_rows, row_bytes

_WIDE_BYTES = 2048
_NARROW_CHUNK_BYTES, _WIDE_CHUNK_BYTES, _MAX_BLOCKS = 4096, 2**20, 16
_SLICE_BYTES, _MAX_GAP = 2**14, 32
_NO_SIZES = np.empty(0, np.int64)


class DamagedRowError(Exception):
    """The argument is the row."""


def is_wide(column: Any) -> bool:
    """Whether rows are large enough, as frames are, to be compressed one by one."""
    return len(column.shape) > 1 and column.dtype.kind != "O" and row_bytes(column) > _WIDE_BYTES


def is_text(column: Any) -> bool:
    """Text is held as Python objects, and so are the variable-length arrays that other programs may store."""
    return column.dtype.kind == "O" and h5py.check_vlen_dtype(column.dtype) in (None, str, bytes)


def create_column(file: h5py.File, name: str, like: Any, scale: int) -> h5py.Dataset:
    """Chunks `scale` times the usual size are quicker to write and slower to read from at random."""
    width, shape = row_bytes(like), like.shape[1:]
    rows = min(_WIDE_CHUNK_BYTES // width, _MAX_BLOCKS) if is_wide(like) else _NARROW_CHUNK_BYTES // width
    layout = {"shape": (0, *shape), "maxshape": (None, *shape), "chunks": (max(rows, 1) * scale, *shape)}
    if like.dtype.kind == "O":
        return file.create_dataset(name, dtype=h5py.string_dtype() if is_text(like) else like.dtype, **layout)
    codec = hdf5plugin.LZ4(nbytes=width if is_wide(like) else 0)
    return file.create_dataset(name, dtype=like.dtype, fletcher32=True, **layout, **codec)


class Column:
    """Reads rows in compiled code where the layout is ours, and through h5py in anyone else's.

    `raw` is the file, opened once more: where reads must seek, HDF5 trusts its own descriptor to stay put.
    """

    def __init__(self, dataset: h5py.Dataset, raw: BinaryIO) -> None:
        self._raw = raw
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype
        self._chunk_rows = dataset.chunks[0] if dataset.chunks else 0
        properties = dataset.id.get_create_plist()
        self._filters = [properties.get_filter(i) for i in range(properties.get_nfilters())]
        self._block_rows = 1 if is_wide(self) else self._chunk_rows

    @cached_property
    @uninterrupted()
    def _direct(self) -> tuple[np.ndarray, tuple[int, int, int, int]] | None:
        """What `read_rows` needs, if it can read this column. A missing chunk has size 0."""
        dataset, width = self._dataset, row_bytes(self)
        if [entry[0] for entry in self._filters] != [hdf5plugin.LZ4_ID, h5py.h5z.FILTER_FLETCHER32]:
            return None
        if self._filters[0][2][:1] != (width * is_wide(self),) or dataset.chunks[1:] != self.shape[1:]:
            return None
        index = np.zeros((-(-self.shape[0] // self._chunk_rows), 2), np.int64)
        cells, step = index.ravel().data, self._chunk_rows

        def note(chunk: Any) -> None:
            at = chunk[0][0] // step * 2
            cells[at], cells[at + 1] = chunk[2], chunk[3]

        dataset.id.chunk_iter(note)
        layout = width, self._block_rows, step // self._block_rows, int(index[:, 1].max(initial=0))
        return index, layout

    def read(self, rows: np.ndarray) -> np.ndarray:
        """`rows` is a flat int64 array whose entries are in range."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        if len(rows) == 0:
            return out
        if self._direct:
            self._run(rows, out.reshape(-1).view(np.uint8), _NO_SIZES)
        else:
            self._read_slices(rows, out)
        return out

    def packed(self, rows: np.ndarray) -> Packed:
        """Rows of a wide column, which are not decoded if they are stored as we would store them."""
        if not self._direct:
            return Packed.of(self.read(rows))
        data, sizes = np.empty(len(rows) * (row_bytes(self) + 4), np.uint8), np.empty(len(rows), np.int64)
        self._run(rows, data, sizes)
        return Packed((len(rows), *self.shape[1:]), self.dtype, data[: sizes.sum()].copy(), sizes)

    def _run(self, rows: np.ndarray, out: np.ndarray, sizes: np.ndarray) -> None:
        assert self._direct is not None
        if (row := read_rows(self._raw.fileno(), *self._direct, rows, out, sizes)) >= 0:
            raise DamagedRowError(row)

    @cached_property
    def _unwritten(self) -> np.ndarray:
        """The numbers, along the rows, of chunks that were never written. HDF5 would read them as zeros."""
        dataset = self._dataset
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
            apart = (np.diff(rows // max(1, _SLICE_BYTES // row_bytes(self))) > 0) | (np.diff(rows) > _MAX_GAP)
        source = self._dataset.asstr() if is_text(self) else self._dataset
        cuts = [0, *(np.flatnonzero(apart) + 1).tolist(), len(rows)]
        for a, b in pairwise(cuts):
            first, last = int(rows[a]), int(rows[b - 1])
            try:
                values = source[first : last + 1]
            except OSError as error:
                raise DamagedRowError(first) from error
            out[order[a:b]] = values if first == last else values[rows[a:b] - first]
