"""What a dataset command may replace, and what it leaves when it fails."""

import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import h5py
import pytest
from PIL import Image

import stable_worldmodel as swm
from stable_worldmodel import data
from stable_worldmodel.data.hdf5.writing import Draft

NOISE = [{"target": "observation", "mode": "gauss", "params": {"sigma": 9}}]
WRITERS = {
    "collect": lambda source, out, flag: swm.collect("CartPole-v1", out, 1, overwrite=flag),
    "select": lambda source, out, flag: data.select_episodes(source, out, episodes=[0], overwrite=flag),
    "delete": lambda source, out, flag: data.delete_episodes(source, out, [0], overwrite=flag),
    "split": lambda source, out, flag: data.split_dataset(source, out.with_name("train.h5"), out, overwrite=flag),
    "merge": lambda source, out, flag: data.merge_datasets([source], out, overwrite=flag),
    "rerender": lambda source, out, flag: data.rerender_dataset(source, out, overwrite=flag),
    "shift": lambda source, out, flag: data.shift_dataset(source, out, NOISE, overwrite=flag),
    "write": lambda source, out, flag: data.write_dataset(out, [{"state": [1, 2]}], overwrite=flag),
}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_only_our_own_files_are_replaced_and_only_when_asked(tmp_path, rooms, write):
    ours = shutil.copy(rooms, tmp_path / "ours.h5")
    (tmp_path / "thesis.h5").write_text("years of work")
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file.update({"ep_len": [1], "ep_offset": [0], "state": [1.0]})
    (tmp_path / "loop.h5").symlink_to("loop.h5")
    before = files(tmp_path)
    for name, flag, named in [
        ("ours.h5", "No", "overwrite"),
        ("ours.h5", "maybe", "overwrite"),
        ("thesis.h5", True, "did not write it"),
        ("theirs.h5", True, "did not write it"),
        ("loop.h5", True, "loop"),
    ]:
        with pytest.raises(ValueError, match=named):
            write(rooms, tmp_path / name, flag)
    assert files(tmp_path) == before
    with data.load_dataset(ours) if os.name == "posix" else nullcontext():  # a reader keeps the old one
        write(rooms, ours, "yes")
    assert ours.read_bytes() != before[ours]


def test_a_folder_that_has_the_name_of_our_parts_keeps_its_files(tmp_path, collect):
    (tmp_path / "a.h5.parts").mkdir()
    theirs = [tmp_path / "a.h5.parts" / name for name in ("arm.h5", "paper.draft")]
    for path in theirs:
        path.write_text("mine")
    collect(collect(tmp_path / "a.h5", 2), 3, overwrite=True)
    assert sorted((tmp_path / "a.h5.parts").iterdir()) == theirs


@pytest.mark.parametrize("failing", [1, 2])
def test_a_split_that_fails_leaves_the_old_pair(tmp_path, rooms, monkeypatch, failing):
    pair = data.split_dataset(rooms, tmp_path / "train.h5", tmp_path / "test.h5", seed=0)
    before, finish, calls = files(tmp_path), Draft.finish, []

    def fill_the_disk(draft, *arguments):
        calls.append(draft)
        if len(calls) == failing:
            raise OSError("No space left on device")
        return finish(draft, *arguments)

    monkeypatch.setattr(Draft, "finish", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        data.split_dataset(rooms, *pair, seed=1, overwrite=True)
    assert files(tmp_path) == before


def test_an_overwriting_collection_that_fails_late_leaves_the_old_dataset(tmp_path, collect):
    path = collect(tmp_path / "a.h5")
    before = files(tmp_path)
    world = swm.World("swm/TwoRoom-v1", num_envs=1, image_shape=None, max_episode_steps=2)
    world.set_policy(lambda info: 0 * info["state"] if info["seed"][0] == 0 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        world.collect(path, 5, overwrite=True)
    assert files(tmp_path) == before


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.gif"])
def test_a_preview_replaces_only_a_preview(tmp_path, rooms, name):
    out = data.preview_dataset(rooms, tmp_path / name, episodes=[0])
    first = out.read_bytes()
    assert data.preview_dataset(rooms, out, episodes=[1]).read_bytes() != first
    Image.new("RGB", (4, 4)).save(out)
    before = files(tmp_path)
    with pytest.raises(ValueError, match="did not write it"):
        data.preview_dataset(rooms, out)
    assert files(tmp_path) == before


def test_no_command_imports_what_a_dataset_names(tmp_path, rooms, monkeypatch, collect):
    (tmp_path / "theirs.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    path = Path(shutil.copy(rooms, "a.h5"))
    with h5py.File(path, "r+") as file:
        file.attrs["provenance"] = file.attrs["provenance"].decode().replace("swm/TwoRoom-v1", "theirs:Theirs-v0")
    data.inspect_dataset(data.merge_datasets([path, path], "b.h5"), verify=True)
    with pytest.raises(ValueError, match="--import theirs"):
        data.rerender_dataset(path, "c.h5")
    with pytest.raises(ValueError, match="env_name"):
        collect(path, 31)
    assert not Path("ran").exists()
