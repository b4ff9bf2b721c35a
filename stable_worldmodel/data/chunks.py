"""Chunks as HDF5's LZ4 and Fletcher-32 filters lay them out, built and read without HDF5.

A chunk is: its raw size (8 bytes), the raw size of a block (4), each block behind its own size (4), and
a checksum (4). A block that compression would not shrink is stored raw. Blocks are independent, so with
one block to a frame, a frame is decoded alone, and moves to any place in any file as a plain copy.
"""

import ctypes
import math
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import njit, types

from stable_worldmodel._internal.compiled import kernel
from stable_worldmodel.data import lz4

_HEADER, _SIZE, _CHECKSUM = 12, 4, 4
_SLICE_BYTES = 2**24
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


def row_bytes(column: Any) -> int:
    return math.prod(column.shape[1:]) * column.dtype.itemsize


def as_bytes(rows: np.ndarray) -> np.ndarray:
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

    @classmethod
    def of(cls, column: Any) -> "Packed":
        """Compress an array or a LazyColumn, a cache-sized slice at a time."""
        width = row_bytes(column)
        step, parts = max(1, _SLICE_BYTES // width), []
        scratch = np.empty(min(step, len(column)) * (width + _SIZE) + width // 100 + 16, np.uint8)
        for first in range(0, len(column), step):
            rows = column[first : first + step]
            sizes = _pack(as_bytes(rows), width // column.shape[1], scratch)
            parts.append(cls(rows.shape, rows.dtype, scratch[: sizes.sum()].copy(), sizes))
        return cls.join(parts)

    @classmethod
    def join(cls, parts: Sequence["Packed"]) -> "Packed":
        if len(parts) == 1:
            return parts[0]
        sizes, data = (np.concatenate([getattr(part, name) for part in parts]) for name in ("sizes", "data"))
        return cls((len(sizes), *parts[0].shape[1:]), parts[0].dtype, data, sizes)

    def last(self, count: int) -> "Packed":
        sizes = self.sizes[len(self) - count :].copy()
        return Packed((count, *self.shape[1:]), self.dtype, self.data[len(self.data) - sizes.sum() :].copy(), sizes)

    def chunks(self, rows: int) -> list[np.ndarray]:
        """The whole chunks of `rows` rows that this column holds."""
        sizes = self.sizes[: len(self) // rows * rows].reshape(-1, rows).sum(1)
        ends = np.cumsum(sizes + _HEADER + _CHECKSUM)
        out = np.empty(ends.max(initial=0), np.uint8)
        _frame(self.data, sizes, rows, row_bytes(self), out)
        return [out[start:end] for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)]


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
    sizes, table = np.empty(len(rows), np.int64), np.empty(lz4.TABLE_SIZE, np.int32)
    end, width = 0, rows.shape[1]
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
    at = start = 0
    for size in sizes:
        end = start + _HEADER + size
        _put(out, start, 8, rows * width)
        _put(out, start + 8, _SIZE, width)
        lz4.copy(out, start + _HEADER, blocks, at, size)
        checksum = lz4.fletcher32(out[start:end])
        for i in range(_CHECKSUM):
            out[end + i] = checksum >> 8 * i & 255
        at, start = at + size, end + _CHECKSUM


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
def read_rows(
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
    buffer, bounds = np.empty(largest, np.uint8), np.empty(blocks + 1, np.int64)
    decoded = np.empty(width * block_rows, np.uint8)
    loaded, first, end = -1, -block_rows, 0
    for k in range(len(rows)):
        row = rows[k]
        if block_rows == 1 or not first <= row < first + block_rows:
            chunk, block = divmod(row // block_rows, blocks)
            if chunk != loaded and not _load(file, index[chunk, 0], buffer[: index[chunk, 1]], len(decoded), bounds):
                return row
            loaded, first = chunk, row - row % block_rows
            if len(sizes):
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
