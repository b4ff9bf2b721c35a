"""Our LZ4 blocks and checksums, judged by HDF5's own filters."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stable_worldmodel as swm
from stable_worldmodel.data.hdf5 import lz4
from stable_worldmodel.data.hdf5.store import Store

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
patterns = st.lists(st.tuples(st.binary(min_size=1, max_size=40), st.integers(1, 120)), min_size=1, max_size=8)


def encoded(data, stride):
    out = np.empty(len(data) + len(data) // 100 + 16, np.uint8)
    return out[: lz4.encode(data, stride, np.empty(lz4.TABLE_SIZE, np.int32), out)].copy()


@quick
@given(patterns, st.integers(1, 300))
def test_decoding_undoes_encoding(pieces, stride):
    data = np.frombuffer(bytearray(b"".join(piece * times for piece, times in pieces)), np.uint8)
    out = np.empty_like(data)
    assert lz4.decode(encoded(data, stride), out)
    assert np.array_equal(out, data)


@quick
@given(patterns, st.integers(0, 10**6), st.integers(0, 255), st.integers(0, 5))
def test_a_damaged_block_never_writes_outside_its_frame(pieces, at, byte, cut):
    data = np.frombuffer(bytearray(b"".join(piece * times for piece, times in pieces)), np.uint8)
    block, arena = encoded(data, 48), np.full(len(data) + 200, 7, np.uint8)
    block[at % len(block)] = byte
    lz4.decode(block[: max(len(block) - cut, 0)], arena[100:-100])
    assert (arena[:100] == 7).all() and (arena[-100:] == 7).all()


@pytest.mark.parametrize("size", [1, 2, 511, 512, 513, 70_001])
@pytest.mark.parametrize("high", [1, 256, None])
def test_checksum_is_hdf5s(tmp_path, size, high):
    data = (
        np.random.default_rng(size).integers(high, size=size, dtype=np.uint8) if high else np.full(size, 255, np.uint8)
    )
    with h5py.File(tmp_path / "sum.h5", "w") as file:
        chunk = file.create_dataset("x", data=data, chunks=(size,), fletcher32=True).id.read_direct_chunk((0,))[1]
    assert lz4.fletcher32(data) == int.from_bytes(chunk[-4:], "little")


@pytest.mark.parametrize(
    "shape, dtype",
    [((27, 31, 3), "u1"), ((224, 224, 3), "u1"), ((40, 40), "f4"), ((70_000,), "u1"), ((5,), "f8")],
)
def test_any_column_round_trips_through_both_readers(tmp_path, content, shape, dtype):
    rng = np.random.default_rng(0)
    noise = rng.integers(256, size=(37, *shape)).astype(dtype)
    sparse = noise * (rng.random(noise.shape) < 0.01).astype(dtype)
    columns = {
        "noise": noise,
        "sparse": sparse,
        "blank": 0 * noise,
        "banded": noise[:, np.arange(shape[0]) // 9],
    }
    cuts = [slice(0, 1), slice(1, 20), slice(20, 37)]
    path = swm.data.write_dataset(tmp_path / "a.h5", [{k: v[cut] for k, v in columns.items()} for cut in cuts])
    stock, rows = content(path), rng.integers(37, size=(5, 4))
    with Store(path) as store:
        for name, values in columns.items():
            assert np.array_equal(stock[name], values)
            assert np.array_equal(store.read(name, rows), values[rows])


def test_reading_works_without_pread(rooms, content):
    script = (
        "import os, sys; del os.pread; from stable_worldmodel.data.hdf5.store import Store;"
        "print(Store(sys.argv[1]).read('pixels', range(40)).sum())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, rooms], text=True)
    assert int(printed) == content(rooms)["pixels"][:40].sum()


def test_reads_that_must_seek_leave_hdf5s_descriptor_where_it_was(rooms):
    script = """
import os, sys; del os.pread
from stable_worldmodel.data.hdf5.store import Store
store = Store(sys.argv[1])
store.read("pixels", [0])
handle = store._files[0].h5.id.get_vfd_handle()
before = os.lseek(handle, 0, os.SEEK_CUR)
store.read("pixels", [400])
assert os.lseek(handle, 0, os.SEEK_CUR) == before
"""
    assert subprocess.run([sys.executable, "-c", script, rooms]).returncode == 0
