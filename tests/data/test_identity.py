"""An episode stays itself in any copy, and no other is taken for it."""

import shutil

import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import data
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data.identity import TrainedOn, episode_ids, fingerprint, split_episodes, twin_groups
from stable_worldmodel.data.reader import EpisodeReader

NOISE = [{"target": "observation", "mode": "gauss", "params": {"sigma": 9}}]


def ids(path):
    with EpisodeReader(path) as reader:
        return episode_ids(reader).tolist()


def rewritten(source, path, names):
    """As a user would copy some columns, under other names if `names` maps to them."""
    reader = EpisodeReader(source)
    rows = [first + np.arange(length) for first, length in zip(reader.offsets, reader.lengths, strict=True)]
    return data.write_dataset(path, ({new: reader.read(old, each) for old, new in names.items()} for each in rows))


@pytest.mark.parametrize("kept", [None, ["pixels", "action"], ["pixels", "state", "action"], ["pixels"]])
def test_ids_survive_every_edit(tmp_path, rooms, kept):
    path = rewritten(rooms, tmp_path / "own.h5", dict(zip(kept, kept, strict=True))) if kept else rooms
    own = ids(path)
    assert len(set(own)) == 30
    shifted = data.shift_dataset(path, tmp_path / "noisy.h5", NOISE)
    twice = data.shift_dataset(shifted, tmp_path / "twice.h5", [NOISE[0] | {"seed": 1}])
    assert ids(shifted) == ids(twice) == own
    assert ids(data.select_episodes(twice, tmp_path / "some.h5", episodes=[4, 9])) == [own[4], own[9]]
    trained = TrainedOn.from_json(TrainedOn.of(EpisodeReader(path, episodes=[3, 7])).to_json())
    assert np.flatnonzero(trained.holds(EpisodeReader(twice))).tolist() == [3, 7]
    if kept == ["pixels", "action"]:
        assert ids(data.merge_datasets([path, shifted], tmp_path / "both.h5")) == own * 2


def test_a_copy_without_seeds_is_recognised(tmp_path, rooms):
    copy = rewritten(rooms, tmp_path / "own.h5", {"state": "joints", "action": "action"})
    assert np.flatnonzero(TrainedOn.of(EpisodeReader(rooms, [5])).holds(EpisodeReader(copy))).tolist() == [5]


def test_a_model_knows_a_copy_by_its_actions_unless_other_episodes_have_them(tmp_path, rooms):
    slim = rewritten(rooms, tmp_path / "own.h5", {"pixels": "pixels", "action": "action"})
    long_enough = np.flatnonzero(EpisodeReader(rooms).lengths > 20)[:9].tolist()
    for trained, tested in [(rooms, slim), (slim, rooms)]:
        found = TrainedOn.of(EpisodeReader(trained, long_enough)).holds(EpisodeReader(tested))
        assert np.flatnonzero(found).tolist() == long_enough

    states = np.random.default_rng(0).random((4, 31, 2))
    path = data.write_dataset(tmp_path / "a.h5", ({"state": each, "action": np.sin(np.arange(30))} for each in states))
    assert not TrainedOn.of(EpisodeReader(path, [0, 1])).holds(EpisodeReader(path, [2])).any()
    assert not TrainedOn.of(EpisodeReader(path, [0])).holds(EpisodeReader(path, [2, 3])).any()


def test_a_shorter_run_of_the_same_episodes_is_recognised_and_another_seed_is_not(tmp_path, rooms, collect):
    trained = TrainedOn.of(EpisodeReader(rooms))
    assert trained.holds(EpisodeReader(collect(tmp_path / "a.h5", max_episode_steps=12))).all()
    assert not trained.holds(EpisodeReader(collect(tmp_path / "b.h5", seed=1))).any()


def test_equal_actions_or_placeholders_do_not_make_twins(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(6, 4, 8, 8, 3), dtype=np.uint8)
    blank = {"action": np.zeros((3, 2)), "state": np.zeros((4, 2)), "seed": 7}
    path = data.write_dataset(tmp_path / "a.h5", [blank | {"pixels": each} for each in [*frames, frames[2]]])
    assert twin_groups(EpisodeReader(path)).tolist() == [0, 1, 2, 3, 4, 5, 2]


def test_all_replays_of_a_test_episode_are_one(tmp_path):
    seeds, rng = episode_seeds(0, range(4), test=True), np.random.default_rng(0)
    replays = [{"seed": seed, "state": rng.random((4, 2)), "action": rng.random((3, 2))} for seed in seeds[[0, 2, 0]]]
    reader = EpisodeReader(data.write_dataset(tmp_path / "a.h5", replays))
    assert twin_groups(reader).tolist() == [0, 1, 0]
    assert TrainedOn.of(reader).holds_test_episodes(seeds, np.zeros((4, 3, 2))).tolist() == [True, False, True, False]


def test_a_split_keeps_copies_in_other_looks_together(tmp_path, rooms):
    night = data.rerender_dataset(rooms, tmp_path / "night.h5", variation_values={"background.color": "black"})
    both = data.merge_datasets([rooms, night], tmp_path / "both.h5")
    train, test = data.split_dataset(both, tmp_path / "train.h5", tmp_path / "test.h5", fraction=0.2)
    assert len(ids(test)) == 12 and len(ids(train)) == 48 and not set(ids(train)) & set(ids(test))
    data.split_dataset(both, train, test, ranges={"wall.axis": [1, 1], "background.color": [0, 0]}, overwrite=True)
    assert len(ids(train) + ids(test)) == 60 and not set(ids(train)) & set(ids(test))
    with pytest.raises(ValueError, match="30 of them as copies"):
        data.split_dataset(both, train, test, ranges={"background.color": [0, 0]}, overwrite=True)
    with pytest.raises(ValueError, match="2 copies of one episode"):
        split_episodes(EpisodeReader(both, episodes=[1, 31]), fraction=0.5, seed=0)


@pytest.mark.parametrize("filters", ["ours", "gzip"])
@pytest.mark.parametrize("column", ["reward", "pixels", "variation.agent.speed", "action"])
def test_the_fingerprint_follows_any_row_and_nothing_else(tmp_path, rooms, repack, column, filters):
    def found(path, columns=None):
        with EpisodeReader(path) as reader:
            return fingerprint(reader, columns)

    source = rooms if filters == "ours" else repack(rooms, tmp_path / "gzip.h5", compression="gzip")
    path = shutil.copy(source, tmp_path / "moved.h5")
    assert found(path) == found(source)
    with h5py.File(path, "r+") as file:
        file[column][333] = file[column][333] + 1
    assert found(path) != found(source) and found(path, ["state"]) == found(source, ["state"])


def test_a_scene_travels_with_its_dataset_and_an_edited_one_is_refused(tmp_path):
    pytest.importorskip("mujoco")
    text = """<mujoco><worldbody><body><joint name="x" type="slide" axis="1 0 0"/><geom size=".1"/></body></worldbody>
    <actuator><motor joint="x" gear="5" ctrlrange="-1 1"/></actuator></mujoco>"""
    scene, settings = tmp_path / "scene.xml", {"image_shape": None, "max_episode_steps": 3, "workers": 1}
    scene.write_text(text)
    path = swm.collect(scene, tmp_path / "a.h5", 2, **settings)
    swm.collect(scene.rename(tmp_path / "moved.xml"), path, 3, **settings)
    scene.write_text(text.replace('gear="5"', 'gear="50"'))
    with pytest.raises(ValueError, match="a scene with the content"):
        swm.collect(scene, path, 4, **settings)
    (tmp_path / "moved.xml").unlink()
    reader = EpisodeReader(data.select_episodes(path, tmp_path / "b.h5", episodes=[2]))
    replayed = swm.World.from_settings(reader.origin.world).rollout(reader.at_start("seed"))
    assert np.array_equal(replayed.columns["sim_state"], reader.get_col_data("sim_state"))
