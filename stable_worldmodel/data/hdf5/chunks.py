"""Chunks as HDF5's LZ4 and Fletcher-32 filters lay them out, built and read without HDF5.

A chunk is: its raw size (8 bytes), the raw size of a block (4), each block behind its own size (4), and
a checksum (4). A block that compression would not shrink is stored raw. Blocks are independent, so with
one block to a frame, a frame is decoded alone, and moves to any place in any file as a plain copy.
"""

import ctypes
import math
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import Any, Protocol

import numpy as np
from llvmlite.binding import add_symbol
from numba import njit, types

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.data.hdf5 import lz4
from stable_worldmodel.episode import LazyColumn

_HEADER = 12
_SIZE = 4
_CHECKSUM = 4
_WIDE_BYTES = 2048
_SLICE_BYTES = 2**24
_SPOOLED_BYTES = 2**25
_NO_SIZES = np.empty(0, np.int64)
_seeking = threading.Lock()


@ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64)
def _seek_and_read(file: int, target: int, size: int, start: int) -> int:
    """`pread` for systems that have none."""
    with _seeking:
        os.lseek(file, start, os.SEEK_SET)
        data = os.read(file, size)
    ctypes.memmove(target, data, len(data))
    return len(data)


_function = ctypes.CDLL(None).pread if hasattr(os, "pread") else _seek_and_read
add_symbol("swm_pread", ctypes.cast(_function, ctypes.c_void_p).value)
_pread: Any = types.ExternalFunction("swm_pread", types.intp(types.intc, types.intp, types.intp, types.int64))


class Shaped(Protocol):
    """A column, in memory or not."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


def row_bytes(column: Shaped) -> int:
    return math.prod(column.shape[1:]) * column.dtype.itemsize


def is_wide(column: Shaped) -> bool:
    """Whether rows are large enough, as frames are, to be compressed one by one."""
    return len(column.shape) > 1 and column.dtype.kind != "O" and row_bytes(column) > _WIDE_BYTES


def _as_bytes(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows).reshape(len(rows), math.prod(rows.shape[1:])).view(np.uint8)


@dataclass(frozen=True)
class Packed:
    """A column compressed row by row. Row i takes `sizes[i]` bytes of `data`: its block behind its size."""

    shape: tuple[int, ...]
    dtype: np.dtype
    data: np.ndarray
    sizes: np.ndarray

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @classmethod
    def of(cls, column: np.ndarray | LazyColumn) -> Packed:
        """Compress a cache-sized slice at a time."""
        width = row_bytes(column)
        line_bytes = width // column.shape[1]
        step = max(1, _SLICE_BYTES // width)
        scratch = np.empty(min(step, len(column)) * (width + _SIZE) + lz4.spare_bytes(width), np.uint8)
        pieces = []
        for first in range(0, len(column), step):
            rows = column[first : first + step]
            sizes = _pack(_as_bytes(rows), line_bytes, scratch)
            pieces.append(cls(rows.shape, rows.dtype, scratch[: sizes.sum()].copy(), sizes))
        return cls.join(pieces)

    @classmethod
    def join(cls, pieces: Sequence[Packed]) -> Packed:
        if len(pieces) == 1:
            return pieces[0]
        sizes = np.concatenate([piece.sizes for piece in pieces])
        data = np.concatenate([piece.data for piece in pieces])
        return cls((len(sizes), *pieces[0].shape[1:]), pieces[0].dtype, data, sizes)

    def pieces(self) -> Iterator[Packed]:
        yield self

    def last(self, count: int) -> Packed:
        sizes = self.sizes[len(self) - count :].copy()
        data = self.data[len(self.data) - sizes.sum() :].copy()
        return Packed((count, *self.shape[1:]), self.dtype, data, sizes)

    def chunks(self, rows: int) -> list[np.ndarray]:
        """The whole chunks of `rows` rows that this column holds."""
        sizes = self.sizes[: len(self) // rows * rows].reshape(-1, rows).sum(axis=1)
        ends = np.cumsum(sizes + _HEADER + _CHECKSUM)
        out = np.empty(ends.max(initial=0), np.uint8)
        _frame(self.data, sizes, rows, row_bytes(self), out)
        return [out[start:end] for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)]


class Spool:
    """A Packed column of any length, of which all but the first megabytes lie in a temporary file."""

    def __init__(self, row_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = (0, *row_shape)
        self.dtype = dtype
        self.nbytes = 0
        self._sizes: list[np.ndarray] = []
        self._file = SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray]) -> Spool | np.ndarray:
        """Join blocks of rows as they come. Rows that are too small to be packed give a plain array."""
        blocks = (block for block in blocks if len(block))
        first = next(blocks, None)
        if first is None:
            raise ValueError("There are no rows to store.")
        if not is_wide(first):
            return np.concatenate([first.copy(), *(block.copy() for block in blocks)])
        spool = cls(first.shape[1:], first.dtype)
        spool._add(first)
        for block in blocks:
            spool._add(block)
        return spool

    def _add(self, block: np.ndarray) -> None:
        if block.shape[1:] != self.shape[1:] or block.dtype != self.dtype:
            raise ValueError(f"Rows of {block.dtype} {block.shape[1:]} follow rows of {self.dtype} {self.shape[1:]}.")
        packed = Packed.of(block)
        self._file.write(packed.data.data)
        self._sizes.append(packed.sizes)
        self.shape = (len(self) + len(block), *self.shape[1:])
        self.nbytes += packed.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def pieces(self) -> Iterator[Packed]:
        self._file.seek(0)
        for sizes in self._sizes:
            data = np.empty(sizes.sum(), np.uint8)
            self._file.readinto(data.data)
            yield Packed((len(sizes), *self.shape[1:]), self.dtype, data, sizes)


@dataclass(frozen=True)
class ChunkTable:
    """Where a column's chunks lie in its file. Reading methods return the first damaged row, or -1.

    Attributes:
        places: each chunk's (start, size). A chunk that is missing has size 0.
    """

    places: np.ndarray
    row_bytes: int
    block_rows: int
    blocks_per_chunk: int

    @cached_property
    def _layout(self) -> tuple[int, int, int, int]:
        return self.row_bytes, self.block_rows, self.blocks_per_chunk, int(self.places[:, 1].max(initial=0))

    def decode(self, file: int, rows: np.ndarray, out: np.ndarray) -> int:
        return _read_rows(file, self.places, self._layout, rows, out.reshape(-1).view(np.uint8), _NO_SIZES)

    def copy_blocks(self, file: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """A Packed's `data` and `sizes`, and the damaged row."""
        data = np.empty(len(rows) * (self.row_bytes + _SIZE), np.uint8)
        sizes = np.zeros(len(rows), np.int64)
        damaged_row = _read_rows(file, self.places, self._layout, rows, data, sizes)
        return data[: sizes.sum()].copy(), sizes, damaged_row

    def checksums(self, file: int) -> np.ndarray:
        """Each chunk's size and stored checksum."""
        return np.column_stack([self.places[:, 1], _read_checksums(file, self.places)])


@lz4.inlined
def _put(out: np.ndarray, at: int, size: int, value: int) -> None:
    for i in range(size):
        out[at + i] = value >> 8 * (size - 1 - i) & 255


@lz4.inlined
def _get(data: np.ndarray, at: int) -> int:
    value = 0
    for i in range(_SIZE):
        value = value << 8 | data[at + i]
    return value


@kernel
def _pack(rows: np.ndarray, stride: int, out: np.ndarray) -> np.ndarray:
    sizes = np.empty(len(rows), np.int64)
    table = np.empty(lz4.TABLE_SIZE, np.int32)
    width = rows.shape[1]
    end = 0
    for i in range(len(rows)):
        size = min(lz4.encode(rows[i], stride, table, out[end + _SIZE :]), width)
        if size == width:
            lz4.copy(out, end + _SIZE, rows[i], 0, width)
        _put(out, end, _SIZE, size)
        sizes[i] = _SIZE + size
        end += sizes[i]
    return sizes


@kernel
def _frame(blocks: np.ndarray, sizes: np.ndarray, rows: int, width: int, out: np.ndarray) -> None:
    at = 0
    start = 0
    for size in sizes:
        end = start + _HEADER + size
        _put(out, start, 8, rows * width)
        _put(out, start + 8, _SIZE, width)
        lz4.copy(out, start + _HEADER, blocks, at, size)
        checksum = lz4.fletcher32(out[start:end])
        for i in range(_CHECKSUM):
            out[end + i] = checksum >> 8 * i & 255
        at += size
        start = end + _CHECKSUM


@njit
def _load(file: int, start: int, chunk: np.ndarray, block_bytes: int, bounds: np.ndarray) -> bool:
    """Read and check a chunk, and note where its blocks begin and end."""
    end = len(chunk) - _CHECKSUM
    if end < _HEADER or _pread(file, chunk.ctypes.data, len(chunk), start) != len(chunk):
        return False
    checksum = np.int64(0)
    for i in range(_CHECKSUM):
        checksum |= np.int64(chunk[end + i]) << 8 * i
    if checksum != lz4.fletcher32(chunk[:end]) or _get(chunk, 8) != block_bytes:
        return False
    bounds[0] = _HEADER
    for i in range(1, len(bounds)):
        bounds[i] = bounds[i - 1] + _SIZE + _get(chunk, bounds[i - 1])
        if bounds[i] > end:
            return False
    return True


@kernel
def _read_rows(
    file: int,
    index: np.ndarray,
    layout: tuple[int, int, int, int],
    rows: np.ndarray,
    out: np.ndarray,
    sizes: np.ndarray,
) -> int:
    """Fill `out` with the bytes of `rows`; or, given room in `sizes`, with their blocks as stored.

    `index` holds each chunk's (start, size) in the file, and `layout` is (bytes a row, rows a block,
    blocks a chunk, the largest chunk's size). Returns the first row that is damaged, or -1.
    """
    width, block_rows, blocks, largest = layout
    buffer = np.empty(largest, np.uint8)
    bounds = np.empty(blocks + 1, np.int64)
    decoded = np.empty(width * block_rows, np.uint8)
    loaded = -1  # the chunk in `buffer`
    first = -block_rows  # the first row in `decoded`
    end = 0
    for k in range(len(rows)):
        row = rows[k]
        if block_rows == 1 or not first <= row < first + block_rows:
            chunk, block = divmod(row // block_rows, blocks)
            if chunk != loaded and not _load(file, index[chunk, 0], buffer[: index[chunk, 1]], len(decoded), bounds):
                return row
            loaded = chunk
            first = row - row % block_rows
            if len(sizes):
                if bounds[block + 1] - bounds[block] > width + _SIZE:
                    return row
                sizes[k] = bounds[block + 1] - bounds[block]
                lz4.copy(out, end, buffer, bounds[block], sizes[k])
                end += sizes[k]
                continue
            stored = buffer[bounds[block] + _SIZE : bounds[block + 1]]
            target = out[k * width : (k + 1) * width] if block_rows == 1 else decoded
            if len(stored) == len(target):
                lz4.copy(target, 0, stored, 0, len(stored))
            elif not lz4.decode(stored, target):
                return row
        if block_rows > 1:
            lz4.copy(out, k * width, decoded, (row - first) * width, width)
    return -1


@kernel
def _read_checksums(file: int, places: np.ndarray) -> np.ndarray:
    checksums = np.zeros(len(places), np.uint32)
    for i in range(len(places)):
        if places[i, 1] >= _CHECKSUM:
            _pread(file, checksums[i:].ctypes.data, _CHECKSUM, places[i, 0] + places[i, 1] - _CHECKSUM)
    return checksums
