"""Kills, full disks, failing policies and damaged files."""

import os
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel.data.hdf5 import journal, store
from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.policy import RandomPolicy

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


class Failing(RandomPolicy):
    portable = False

    def __init__(self, waves, event):
        super().__init__()
        self.waves, self._event = waves, event

    def reset(self, seeds):
        super().reset(seeds)
        self.waves -= 1
        if self.waves < 0:
            self._event()


def collect_with(policy, path, episodes=12):
    world = swm.World("swm/TwoRoom-v1", 3, (32, 32), 10)
    world.set_policy(policy)
    world.collect(path, episodes)
    return path


@posix
def test_kills_at_random_moments_lose_nothing_committed(tmp_path):
    survive = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "kills.py"))["survive"]
    assert len(survive(tmp_path, kills=3, episodes=300)) == 3


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failing_policy_leaves_a_file_that_a_repaired_one_finishes(tmp_path, assert_same, content, error):
    def fail():
        raise error

    with pytest.raises(error):
        collect_with(Failing(2, fail), tmp_path / "a.h5")
    assert len(content(tmp_path / "a.h5")["ep_len"]) == 6
    collect_with(RandomPolicy(), tmp_path / "a.h5")
    assert_same(tmp_path / "a.h5", collect_with(RandomPolicy(), tmp_path / "b.h5"), attributes=False)


@pytest.fixture
def unfinished(tmp_path, monkeypatch):
    """What a kill would leave of an append: a file of 3 episodes, and 6 more in parts."""
    monkeypatch.setattr(journal, "_AT_RISK", 0)
    monkeypatch.setattr(journal, "_PATIENCE", 0)
    path = collect_with(RandomPolicy(), tmp_path / "live" / "a.h5", 3)
    policy = Failing(3, lambda: shutil.copytree(path.parent, tmp_path / "killed"))
    collect_with(policy, path)
    return tmp_path / "killed" / "a.h5"


def test_an_unfinished_dataset_loads_and_is_joined_without_new_episodes(tmp_path, unfinished, content):
    whole = content(tmp_path / "live" / "a.h5")
    dataset = pickle.loads(pickle.dumps(swm.data.load_dataset(unfinished)))
    rows = np.random.default_rng(0).permutation(dataset.lengths.sum())
    assert len(dataset.lengths) == 9 and swm.data.inspect_dataset(unfinished, verify=True)["parts"] == 2
    assert np.array_equal(dataset.read("pixels", rows), whole["pixels"][rows])
    collect_with(RandomPolicy(), unfinished, 9)
    assert list(unfinished.parent.iterdir()) == [unfinished]
    assert np.array_equal(content(unfinished)["pixels"], whole["pixels"][: len(rows)])


def test_parts_never_attach_to_another_file(unfinished, collect, tmp_path):
    collect(tmp_path / "other.h5", 3).replace(unfinished)
    assert len(Store(unfinished)) == 3


@posix
def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path, collect, assert_same):
    script = """
import resource, sys, stable_worldmodel as swm
world = swm.World("swm/TwoRoom-v1", image_shape=32, max_episode_steps=24)
world.envs.batch_size = 50
for limit in (0, 3_000, 100_000, 600_000, 900_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        world.collect(sys.argv[1], 200, options={"variation": "all"}, workers=1)
    except OSError as error:
        print("refused", sys.argv[1] in str(error))
"""
    reference, path = collect(tmp_path / "reference.h5", 200), tmp_path / "a.h5"
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "refused True\n" * 5, "")
    assert swm.data.inspect_dataset(path, verify=True)["episodes"] >= 50
    assert_same(collect(path, 200), reference)


@pytest.mark.parametrize("column", ["pixels", "observation"])
@pytest.mark.parametrize("damage", [b"\x55", bytes(64)])
def test_damage_names_the_file_and_episode(tmp_path, rooms, content, column, damage):
    path = Path(shutil.copy(rooms, tmp_path / "hurt.h5"))
    with h5py.File(path) as file:
        chunk = file[column].id.get_chunk_info(3)
    with path.open("r+b") as raw:
        raw.seek(chunk.byte_offset + chunk.size // 2)
        raw.write(damage)
    episode = content(rooms)["ep_idx"][chunk.chunk_offset[0]]
    message = rf"hurt\.h5.*{column}.*episode {episode} "
    dataset = swm.data.load_dataset(path)
    assert dataset[0]["pixels"].any()
    for use in (
        lambda: dataset[chunk.chunk_offset[0]],
        lambda: swm.data.inspect_dataset(path, verify=True),
        lambda: swm.data.merge_datasets([path], tmp_path / "copy.h5"),
    ):
        with pytest.raises(ValueError, match=message):
            use()
    assert list(tmp_path.iterdir()) == [path]


def test_a_flipped_bit_anywhere_is_an_error_or_harmless(tmp_path, content):
    rng = np.random.default_rng(0)
    episodes = [
        {
            "pixels": rng.integers(2, size=(9, 27, 27, 3), dtype=np.uint8) * (rng.random((27, 1, 1)) < 0.1),
            "action": rng.random((9, 2)),
        }
    ] * 3
    good = swm.data.write_dataset(tmp_path / "good.h5", episodes)
    truth, original, refused = content(good), good.read_bytes(), 0
    for number, at in enumerate(rng.integers(len(original), size=300)):
        hurt = bytearray(original)
        hurt[at] ^= 1 << number % 8
        (path := tmp_path / f"{number}.h5").write_bytes(hurt)
        try:
            with Store(path) as store:
                assert store.lengths.tolist() == [9] * 3 and len(store.columns) == len(truth) - 2
                for name in store.columns:
                    assert np.array_equal(store.read(name, range(27)), truth[name])
        except ValueError as error:
            refused += path.name in str(error)
            assert path.name in str(error)
    assert refused > 150


def test_truncation_is_an_error_before_or_after_opening(tmp_path, rooms):
    path = Path(shutil.copy(rooms, tmp_path / "cut.h5"))
    with Store(path) as store:
        store.read("pixels", [0])
        os.truncate(path, path.stat().st_size // 2)
        with pytest.raises(ValueError, match=r"cut\.h5.*episode \d+"):
            store.read("pixels", range(store.rows))
    with pytest.raises(ValueError, match=r"cut\.h5 is truncated"):
        swm.data.load_dataset(path)


def test_overwriting_keeps_the_old_file_if_the_first_commit_fails(tmp_path, rooms, assert_same):
    path = shutil.copy(rooms, tmp_path / "old.h5")
    with pytest.raises(ValueError, match="NULL"), swm.data.HDF5Writer(path, "overwrite") as writer:
        writer.write_episode({"action": np.zeros((3, 1)), "task": "no\0text"})
    assert_same(path, rooms)


@posix
def test_a_reader_that_meets_the_writers_last_moment_gets_the_finished_file(unfinished, monkeypatch):
    open_file = store.DatasetFile

    def finish_first(path):
        if path.parent.suffix == ".parts":
            monkeypatch.setattr(store, "DatasetFile", open_file)
            collect_with(RandomPolicy(), unfinished)
        return open_file(path)

    monkeypatch.setattr(store, "DatasetFile", finish_first)
    with Store(unfinished) as found:
        assert len(found) == 12 and not found.parts
