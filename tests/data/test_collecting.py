import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import TEST_BIT, episode_seeds
from stable_worldmodel.data.hdf5.journal import Journal
from stable_worldmodel.world import World

ALL = {"variation": ["all"]}


class Unportable(swm.policy.RandomPolicy):
    portable = False


def small_world(env="swm/TwoRoom-v1", **more):
    return World(env, image_shape=(32, 32), max_episode_steps=24, **more)


@pytest.mark.parametrize("env", ["swm/PushT-v1", "swm/TwoRoom-v1"])
@pytest.mark.parametrize("portable", [True, False])
def test_files_are_identical_for_any_number_of_envs_and_workers(tmp_path, assert_same, env, portable):
    for count, workers in [(1, 1), (3, 2), (64, 3)]:
        world = small_world(env, num_envs=count)
        world.envs.batch_size = count
        if not portable:
            world.set_policy(Unportable())
        world.collect(tmp_path / f"{count}.h5", 10, seed=5, options=ALL, workers=workers)
        assert_same(tmp_path / "1.h5", tmp_path / f"{count}.h5")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.h5", "3.h5", "64.h5"]


def test_a_stored_episode_replays_in_a_world(rooms, content):
    file, world = content(rooms), small_world()
    first, length = file["ep_offset"][7], file["ep_len"][7]
    assert set(file["ep_idx"][first : first + length]) == {7}
    observation, info = world.reset(int(file["seed"][first]), ALL)
    for row in range(first, first + length):
        assert np.array_equal(observation["pixels"][0], file["pixels"][row])
        for name in ["state", "step_idx", *(f"variation.{key}" for key in world.envs.factors)]:
            assert np.array_equal(info[name][0], file[name][row]) and info[name].dtype == file[name].dtype
        if row < first + length - 1:
            observation, info = world.step(file["action"][row][None])
    assert np.isnan(file["action"][first + length - 1]).all()


def test_collecting_ignores_earlier_calls(tmp_path, rooms, assert_same):
    world = small_world(num_envs=2)
    world.reset(seed=9)
    world.step()
    world.collect(tmp_path / "a.h5", 30, options={"variation": "all"})
    assert_same(tmp_path / "a.h5", rooms)


def test_provenance_records_the_run(rooms):
    with h5py.File(rooms) as file:
        record = json.loads(file.attrs["provenance"])
    world, (run,) = small_world(), record["runs"]
    assert record == swm.data.load_dataset(rooms).provenance
    assert World(**record["world"]).to_settings() == world.to_settings()
    assert record["observations"] == ["observation", "pixels"] and record["renderer"] == "swm-2d"
    assert run["variation"] == world.envs.split_options(ALL)[0].options()
    assert run["policy"] == world.policy.settings() and run["versions"]["numpy"] == np.__version__
    assert (run["seed"], run["episodes"]) == (0, [[0, 30]])


def test_asking_again_does_nothing_and_asking_for_more_adds_only_those(
    tmp_path, collect, rooms, assert_same, monkeypatch
):
    path, simulated, rollout = collect(tmp_path / "a.h5", 11), [], World.rollout
    monkeypatch.setattr(
        World, "rollout", lambda w, seeds, *a, **k: simulated.extend(seeds) or rollout(w, seeds, *a, **k)
    )
    before = path.stat()
    collect(path, 11, variation=["all"])
    collect(path, 4)
    assert (path.stat().st_mtime_ns, path.stat().st_ino) == (before.st_mtime_ns, before.st_ino)
    collect(path, 30)
    assert simulated == episode_seeds(0, range(11, 30)).tolist()
    assert_same(path, rooms)


def test_another_seed_appends_other_episodes(tmp_path, collect, content):
    path = collect(tmp_path / "a.h5", 10)
    reader = swm.data.load_dataset(path)
    old = reader.get_col_data("pixels")
    collect(path, 10, seed=1, variation="agent.color")
    collect(path, 12)
    file = content(path)
    assert len(np.unique(file["state"][file["ep_offset"]], axis=0)) == 22
    assert np.array_equal(file["pixels"][: len(old)], old)
    assert np.array_equal(reader.get_col_data("pixels"), old)
    runs = swm.data.load_dataset(path).provenance["runs"]
    assert [run["episodes"] for run in runs] == [[[0, 10], [20, 22]], [[10, 20]]]


@pytest.mark.parametrize(
    "change, named",
    [
        ({"image_shape": 48}, r"image_shape is \[32, 32\] there and \[48, 48\] here"),
        ({"env": "swm/PushT-v1"}, "env_name"),
        ({"max_episode_steps": 9, "seed": 1}, "max_episode_steps"),
        ({"shifts": [{"target": "observation", "mode": "gauss"}]}, "shifts"),
        ({"variation_values": {"agent.color": "red"}}, "agent.color"),
        ({"variation_held_out": "wall.color"}, "wall.color"),
        ({"policy": "expert"}, "ExpertPolicy"),
        ({"policy_kwargs": {"action_noise": 0.1}}, "action_noise"),
    ],
)
def test_an_incompatible_append_is_refused_by_name(tmp_path, collect, change, named):
    path = collect(tmp_path / "a.h5", 3)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=named):
        collect(path, 6, **change)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    assert len(swm.data.load_dataset(collect(path, 2, overwrite=True, **change)).lengths) == 2


@pytest.mark.parametrize(
    "bad, named",
    [
        ({"seed": TEST_BIT}, "seed"),
        ({"episodes": 0}, "episodes"),
        ({"workers": 0}, "workers"),
        ({"variation": "agent.colour"}, "agent.color"),
        ({"policy": "exprt"}, "expert"),
        ({"policy": "no.such.Policy"}, "Cannot import"),
        ({"policy_kwargs": {"noise": 1}}, "action_noise"),
        ({"variation_values": {"agent.position": [112, 150], "wall.axis": 1}, "variation": None}, "wall"),
    ],
)
def test_bad_input_leaves_the_file_alone_even_with_overwrite(tmp_path, collect, bad, named):
    path = collect(tmp_path / "a.h5", 2)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=named):
        collect(path, overwrite=True, **bad)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_file_that_is_not_ours_is_never_appended_to(tmp_path, collect):
    (path := tmp_path / "notes.h5").write_text("notes")
    with pytest.raises(ValueError, match="not HDF5"):
        collect(path)
    assert path.read_text() == "notes"


def test_a_second_writer_is_refused(tmp_path, collect):
    with Journal(tmp_path / "a.h5", "append"):
        for _ in range(2):
            with pytest.raises(ValueError, match="Another writer"):
                collect(tmp_path / "a.h5", overwrite=True)
    assert collect(tmp_path / "a.h5").exists()


def test_a_gymnasium_env_with_discrete_actions_and_no_pixels(tmp_path, collect):
    path = collect(tmp_path / "a b" / "cart.h5", 5, "CartPole-v1", variation=None, image_shape=None, workers=2)
    dataset = swm.data.load_dataset(path, num_steps=2, frameskip=2)
    assert "pixels" not in dataset.column_names and dataset[0]["action"].shape == (2, 2)
    assert swm.data.column_statistics(dataset, "action").min == 0


def test_collecting_imports_neither_torch_nor_lightning(tmp_path):
    script = (
        "import sys, stable_worldmodel as swm; swm.collect('swm/PushT-v1', sys.argv[1], 2);"
        "assert not {'torch', 'lightning'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a.h5"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
