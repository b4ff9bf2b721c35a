"""The LZ4 block format and HDF5's Fletcher-32 checksum, callable from compiled loops.

Any LZ4 decoder reads these blocks. The stock encoder does not look at the image row above, so its frames
are larger and slower to decode; and no binding of it can be called per frame without taking the GIL.
`benchmarks/codec.py` times the two side by side.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

_LANES = 32
_VECTOR = ir.VectorType(ir.IntType(8), _LANES)
_WORD = ir.IntType(32)
_MIN_MATCH = 4
_MAX_OFFSET = 65535
_LAST_LITERALS = 5  # the format has a match end at least this far from its block's end
_LAST_MATCH = 12  # and start at least this far
_HASH_BITS = 12
_MIN_TRIAL_BYTES = 1024
_POOR_RATIO = 0.75
TABLE_SIZE = 1 << _HASH_BITS

# These loops allocate nothing, so they can do without the atomic reference counting of their arrays.
_OPTIONS: dict[str, Any] = {"_nrt": False}
_uncounted = njit(**_OPTIONS)
inlined = njit(forceinline=True, **_OPTIONS)
_intrinsic: Any = intrinsic  # numba's own annotation counts the typing context as an argument


def _pointer(context: Any, builder: Any, signature: Any, values: Any, first: int, kind: Any) -> Any:
    """A pointer to `kind` at the (byte array, index) that arguments `first` and `first + 1` give."""
    array = context.make_array(signature.args[first])(context, builder, values[first])
    return builder.bitcast(builder.gep(array.data, [values[first + 1]]), kind.as_pointer())


@_intrinsic
def _word(typing: Any, data: Any, at: Any) -> Any:
    """Four bytes as one number."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, 0, _WORD), align=1)

    return types.uint32(data, types.intp), build


@_intrinsic
def _equal_lanes(typing: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """How many of 32 bytes agree before the first that differs."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = [builder.load(_pointer(context, builder, signature, values, k, _VECTOR), align=1) for k in (0, 2)]
        return builder.cttz(builder.bitcast(builder.icmp_unsigned("!=", *pair), _WORD), ir.IntType(1)(0))

    return types.int32(a, types.intp, b, types.intp), build


@_intrinsic
def _copy_lanes(typing: Any, target: Any, i: Any, source: Any, j: Any) -> Any:
    """Load 32 bytes, then store them."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, origin = (_pointer(context, builder, signature, values, k, _VECTOR) for k in (0, 2))
        builder.store(builder.load(origin, align=1), to, align=1)

    return types.void(target, types.intp, source, types.intp), build


@inlined
def copy(target: np.ndarray, to: int, source: np.ndarray, origin: int, count: int) -> None:
    """Copy `count` bytes. Up to 31 further bytes of `target` may be overwritten."""
    done = 0
    safe = min(count, len(target) - to - _LANES + 1, len(source) - origin - _LANES + 1)
    while done < safe:
        _copy_lanes(target, to + done, source, origin + done)
        done += _LANES
    while done < count:
        target[to + done] = source[origin + done]
        done += 1


@inlined
def _match(data: np.ndarray, at: int, earlier: int) -> int:
    length = 0
    most = len(data) - _LAST_LITERALS - at
    while length + _LANES <= most:
        equal = _equal_lanes(data, at + length, data, earlier + length)
        if equal < _LANES:
            return length + equal
        length += _LANES
    while length < most and data[at + length] == data[earlier + length]:
        length += 1
    return length


@inlined
def _put_length(out: np.ndarray, end: int, length: int) -> int:
    """Write what a token's four bits cannot hold of `length`."""
    length -= 15
    while length >= 0:
        out[end] = min(length, 255)
        end += 1
        length -= 255
    return end


@inlined
def _get_length(block: np.ndarray, at: int, length: int) -> tuple[int, int]:
    more = length == 15
    while more and at < len(block):
        more = block[at] == 255
        length += block[at]
        at += 1
    return at, length


@inlined
def _put_literals(out: np.ndarray, end: int, data: np.ndarray, first: int, count: int, match: int) -> int:
    out[end] = min(count, 15) << 4 | min(match, 15)
    end = _put_length(out, end + 1, count)
    copy(out, end, data, first, count)
    return end + count


def spare_bytes(size: int) -> int:
    """How much longer than its input a block may become."""
    return size // 100 + 16


@_uncounted
def encode(data: np.ndarray, stride: int, table: np.ndarray, out: np.ndarray) -> int:
    """Compress `data`, whose lines are `stride` bytes long. `out` needs `spare_bytes` more room than it.

    Returns the block's size. Once noise has hardly shrunk for a while, the rest is copied as it is,
    which is many times quicker to write and to read.
    """
    trial = max(_MIN_TRIAL_BYTES, len(data) // 12)
    for i in range(len(table)):
        table[i] = 0
    at = 1
    anchor = 0  # the first byte that is not yet encoded
    end = 0
    while at < len(data) - _LAST_MATCH:
        slot = np.uint32(_word(data, at) * np.uint32(2654435761)) >> np.uint32(32 - _HASH_BITS)
        offset = at - table[slot]
        table[slot] = at
        length = _match(data, at, at - offset) if offset <= _MAX_OFFSET else 0
        above = _match(data, at, at - stride) if stride <= min(at, _MAX_OFFSET) else 0
        if above >= length:
            offset = stride
            length = above
        if length < _MIN_MATCH:
            at += 1 + ((at - anchor) >> 6)  # hurry through noise
            continue
        while at > max(anchor, offset) and data[at - 1] == data[at - 1 - offset]:
            at -= 1
            length += 1
        end = _put_literals(out, end, data, anchor, at - anchor, length - _MIN_MATCH)
        out[end] = offset & 255
        out[end + 1] = offset >> 8
        end = _put_length(out, end + 2, length - _MIN_MATCH)
        at += length
        anchor = at
        if at > trial and end > _POOR_RATIO * at:
            break
    return _put_literals(out, end, data, anchor, len(data) - anchor, 0)


@_uncounted
def decode(block: np.ndarray, out: np.ndarray) -> bool:
    """Whether `block` is valid and fills `out` exactly. No input makes it reach outside either array."""
    at = 0
    end = 0
    while at < len(block):
        token = np.int64(block[at])
        at, count = _get_length(block, at + 1, token >> 4)
        if count > min(len(block) - at, len(out) - end):
            return False
        copy(out, end, block, at, count)
        at += count
        end += count
        if at + 2 > len(block):
            break
        offset = np.int64(block[at]) | np.int64(block[at + 1]) << 8
        at, count = _get_length(block, at + 2, token & 15)
        origin = end - offset
        stop = end + count + _MIN_MATCH
        if offset == 0 or origin < 0 or stop > len(out):
            return False
        safe = min(stop, len(out) - _LANES)
        while end < safe and end - origin < _LANES:  # a short pattern doubles until it fills the lanes
            _copy_lanes(out, end, out, origin)
            end += end - origin
        while end < safe:
            _copy_lanes(out, end, out, origin)
            end += _LANES
            origin += _LANES
        while end < stop:
            out[end] = out[end - offset]
            end += 1
        end = stop
    return at == len(block) and end == len(out)


@njit
def fletcher32(data: np.ndarray) -> int:
    """HDF5's checksum, summed in spans short enough for 32-bit lanes."""
    words = data[: len(data) // 2 * 2].view(np.uint16)
    low = np.int64(0)
    high = np.int64(0)
    for first in range(0, len(words), 256):
        span = words[first : first + 256]
        total = np.uint32(0)
        weighted = np.uint32(0)
        for i in range(len(span)):
            total = np.uint32(total + span[i])
            weighted = np.uint32(weighted + np.uint32(i) * span[i])
        low += np.int64(total)
        high = (high + len(span) * low - np.int64(weighted)) % 65535
    if len(data) % 2:
        low += data[-1]
        high += low
    if low == 0:
        return 0
    # HDF5 reads words big-endian, which modulo 65535 is a factor of 256; and it writes 0 as 65535.
    high = (high * 256 + 65534) % 65535 + 1
    low = (low * 256 + 65534) % 65535 + 1
    return int(high << 16 | low)
