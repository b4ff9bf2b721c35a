"""Sound HDF5 that other tools have written or rewritten."""

import shutil

import h5py
import numpy as np
import pytest

from stable_worldmodel import data


def read(path, column):
    with data.load_dataset(path) as dataset:
        return dataset.get_col_data(column)


@pytest.mark.parametrize("layout", [{"compression": "gzip"}, {}, {"chunks": None, "maxshape": None}])
def test_a_repacked_file_is_continued_without_harm(tmp_path, collect, repack, rooms, assert_same, layout):
    path = repack(collect(tmp_path / "a.h5", 7), tmp_path / "repacked.h5", **layout)
    assert_same(collect(path, 30), rooms)


def test_a_repacked_file_with_notes_is_refused_rather_than_stripped(tmp_path, collect, repack):
    ours = collect(tmp_path / "a.h5", 3)
    with h5py.File(ours, "r+") as file:
        file["notes/first"] = 1
    with pytest.raises(ValueError, match="also holds notes"):
        collect(repack(ours, tmp_path / "repacked.h5"), 5)
    with h5py.File(collect(ours, 5)) as file:
        assert file["notes/first"][()] == 1 and len(file["ep_len"]) == 5


def test_a_chunk_that_skipped_its_filters_is_read_and_continued(tmp_path, collect, rooms, content, assert_same):
    path = collect(tmp_path / "a.h5", 7)
    pixels = content(path)["pixels"]
    with h5py.File(path, "r+") as file:
        file["pixels"].id.write_direct_chunk((16, 0, 0, 0), pixels[16:32].tobytes(), filter_mask=0b11)
    assert np.array_equal(read(path, "pixels"), pixels)
    assert_same(collect(path, 30), rooms)


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_a_column_may_lie_in_another_file_but_not_be_missing(tmp_path, rooms, content, collect, kind):
    frames, path = (shutil.copy(rooms, tmp_path / name) for name in ("frames.h5", "a.h5"))
    pixels = content(rooms)["pixels"]
    with h5py.File(path, "r+") as file:
        del file["pixels"]
        if kind == "link":
            file["pixels"] = h5py.ExternalLink("frames.h5", "pixels")
        else:
            layout = h5py.VirtualLayout(pixels.shape, pixels.dtype)
            layout[:] = h5py.VirtualSource("frames.h5", "pixels", pixels.shape)
            file.create_virtual_dataset("pixels", layout)
    data.inspect_dataset(path, verify=True)
    assert np.array_equal(read(path, "pixels"), pixels)
    grown = collect(shutil.copy(path, tmp_path / "grown.h5"), 32)
    assert frames.read_bytes() == rooms.read_bytes()
    frames.unlink()
    assert np.array_equal(read(grown, "pixels")[: len(pixels)], pixels)
    with pytest.raises(ValueError, match=r"'pixels' stands for .*frames\.h5, which cannot be found"):
        data.load_dataset(path)


def test_big_endian_numbers_a_user_block_and_external_storage(tmp_path):
    state = np.arange(12.0).reshape(6, 2)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.update({"ep_len": [6], "ep_offset": [0], "state": state.astype(">f8")})
        file.create_dataset("proprio", data=state, external=[(tmp_path / "raw.bin", 0, state.nbytes)])
    sample = data.load_dataset(tmp_path / "a.h5", num_steps=6)[0]
    assert np.array_equal(sample["state"], state) and np.array_equal(sample["proprio"], state)


def test_a_name_is_found_in_a_cache_folder(tmp_path, rooms, monkeypatch):
    (tmp_path / "datasets").mkdir()
    path = shutil.copy(rooms, tmp_path / "datasets" / "mine.h5")
    monkeypatch.setenv("STABLEWM_HOME", str(tmp_path))
    for found in (data.HDF5Dataset("mine", cache_dir=tmp_path), data.load_dataset(name="mine", format="hdf5")):
        assert found.path == path
    with pytest.raises(ValueError, match="swm import"):
        data.load_dataset("mine", format="lance")
