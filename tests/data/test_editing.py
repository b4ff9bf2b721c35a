import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

import stable_worldmodel as swm
from stable_worldmodel import cli, data
from stable_worldmodel.data.hdf5 import chunks, store

NOISE = {"target": "observation", "mode": "gauss", "params": {"sigma": 9}}


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(store, "BATCH_BYTES", 500_000)


def starts(path, column):
    dataset = data.load_dataset(path)
    return dataset.read(column, dataset.offsets)


def variation(path):
    return data.load_dataset(path).provenance["runs"][0]["variation"]


def test_select_copies_matching_episodes_without_compressing_frames(tmp_path, rooms, content, monkeypatch):
    compressed, pack = [], chunks._pack
    monkeypatch.setattr(chunks, "_pack", lambda rows, *rest: compressed.append(rows.any()) or pack(rows, *rest))
    out = data.select_episodes(rooms, tmp_path / "a.h5", values={"wall.axis": 1}, ranges={"agent.speed": [3, 8]})
    old, new = content(rooms), content(out)
    speed = old["variation.agent.speed"][:, 0]
    rows = (old["variation.wall.axis"] == 1) & (speed >= 3) & (speed <= 8)
    assert 0 < rows.sum() < len(rows) and not any(compressed)
    for name in old.keys() - {"ep_len", "ep_offset", "ep_idx"}:
        np.testing.assert_equal(new[name], old[name][rows])
    assert np.array_equal(new["ep_idx"], np.repeat(np.arange(len(new["ep_len"])), new["ep_len"]))
    assert variation(out)["ranges"]["agent.speed"] == [[speed[rows].min()], [speed[rows].max()]]
    assert variation(out)["ranges"]["wall.axis"] == [1, 1]


def test_select_takes_values_as_they_were_pinned(tmp_path, collect):
    pins = {"agent.color": "yellow", "agent.speed": 3.3}
    path = collect(collect(tmp_path / "a.h5", 3), 2, seed=1, variation_values=pins)
    out = data.select_episodes(path, tmp_path / "b.h5", pins)
    assert [(run["seed"], run["episodes"]) for run in data.load_dataset(out).provenance["runs"]] == [(1, [[0, 2]])]


def test_splits_share_no_episode_and_merge_back(tmp_path, rooms):
    train, test = data.split_dataset(rooms, tmp_path / "train.h5", tmp_path / "test.h5", fraction=0.2)
    assert len(starts(test, "seed")) == 6
    assert sorted([*starts(train, "seed"), *starts(test, "seed")]) == sorted(starts(rooms, "seed"))
    merged = data.merge_datasets([test, rooms, train], tmp_path / "all.h5")
    assert sorted(starts(merged, "seed")) == sorted(starts(rooms, "seed"))
    assert data.load_dataset(merged).provenance == data.load_dataset(rooms).provenance


def test_a_split_by_range_records_what_training_lacks(tmp_path, rooms):
    train, test = data.split_dataset(rooms, tmp_path / "a.h5", tmp_path / "b.h5", ranges={"agent.radius": [11, 14]})
    assert starts(train, "variation.agent.radius").max() < 11 <= starts(test, "variation.agent.radius").min()
    assert variation(train)["ranges"]["agent.radius"][1][0] < 11
    assert variation(train)["excluded"] == [{"agent.radius": [[11], [14]]}]


def test_merging_two_seeds_equals_appending(tmp_path, collect, assert_same):
    one, two = collect(tmp_path / "0.h5", 5), collect(tmp_path / "1.h5", 4, seed=1)
    merged = data.merge_datasets([one, two], tmp_path / "both.h5")
    assert_same(merged, collect(one, 4, seed=1), attributes=False)
    assert data.load_dataset(merged).provenance == data.load_dataset(one).provenance
    with pytest.raises(ValueError, match="image_shape"):
        data.merge_datasets([one, collect(tmp_path / "big.h5", 1, image_shape=40)], tmp_path / "no.h5")


def test_delete_in_place_takes_the_flag(tmp_path, rooms):
    path = shutil.copy(rooms, tmp_path / "a.h5")
    with pytest.raises(ValueError, match="overwrite"):
        data.delete_episodes(path, path, [0, 7])
    data.delete_episodes(path, path, [0, 7], overwrite=True)
    assert np.array_equal(starts(path, "pixels"), np.delete(starts(rooms, "pixels"), [0, 7], axis=0))


@pytest.mark.parametrize(
    "edit, arguments, named",
    [
        (data.select_episodes, {}, "Say which"),
        (data.select_episodes, {"values": {"agent.sped": 1}}, "agent.speed"),
        (data.select_episodes, {"values": {"agent.speed": "fast"}}, "fast"),
        (data.select_episodes, {"values": {"agent.speed": 99}}, "No episode"),
        (data.select_episodes, {"ranges": {"agent.speed": [5, 2]}}, "low end"),
        (data.delete_episodes, {"episodes": [30]}, "no episode 30"),
        (data.rerender_dataset, {"variation_values": {"agent.radius": 9}}, "geometry"),
        (data.rerender_dataset, {"variation": "agent.speed"}, "physics"),
        (data.shift_dataset, {"shifts": [{"target": "action", "mode": "gauss"}]}, "recording"),
    ],
)
def test_a_refused_edit_leaves_nothing(tmp_path, rooms, edit, arguments, named):
    with pytest.raises(ValueError, match=named):
        edit(rooms, tmp_path / "a.h5", **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("env, shifts", [("swm/TwoRoom-v1", None), ("swm/PushT-v1", [NOISE])])
def test_rerendering_equals_collecting_in_that_look(tmp_path, collect, assert_same, env, shifts):
    look = {
        "image_shape": (40, 48),
        "variation_values": {"background.color": "black"},
        "variation": "agent.color",
    }
    plain = collect(tmp_path / "a.h5", 6, env, variation=None, shifts=shifts)
    out, direct = (
        data.rerender_dataset(plain, tmp_path / "b.h5", **look),
        collect(tmp_path / "c.h5", 6, env, shifts=shifts, **look),
    )
    assert_same(out, direct, attributes=False)
    assert variation(out) == variation(direct)
    assert data.load_dataset(out).provenance["world"] == data.load_dataset(direct).provenance["world"]


@pytest.mark.parametrize(
    "env, pictures, columns",
    [
        ("swm/TwoRoom-v1", {"depth": True, "masks": True}, {"pixels", "depth", "mask"}),
        ("Hopper-v5", {"camera": ["track", {"distance": 3}], "masks": True}, {"pixels.track", "mask.camera1"}),
    ],
)
def test_rerendering_adds_cameras_depth_and_masks_as_collecting_would(
    tmp_path, collect, content, assert_same, env, pictures, columns
):
    if env == "Hopper-v5":
        pytest.importorskip("mujoco")
    small = {"episodes": 2, "env": env, "variation": None, "max_episode_steps": 4}
    out = data.rerender_dataset(collect(tmp_path / "a.h5", **small), tmp_path / "b.h5", env_kwargs=pictures)
    direct = collect(tmp_path / "c.h5", env_kwargs=pictures, **small)
    assert_same(out, direct, attributes=False)
    assert all(len(np.unique(content(out)[name])) > 1 for name in columns)
    assert data.load_dataset(out).provenance == data.load_dataset(direct).provenance
    with pytest.raises(ValueError, match="picture argument"):
        data.rerender_dataset(out, tmp_path / "d.h5", env_kwargs={"task": "other"})


def test_shifting_a_file_equals_collecting_under_the_shifts(tmp_path, collect, rooms, assert_same):
    shifts = [NOISE, {"target": "reward", "mode": "gauss", "params": {"sigma": 1}}]
    out, direct = (
        data.shift_dataset(rooms, tmp_path / "a.h5", shifts),
        collect(tmp_path / "b.h5", 30, shifts=shifts),
    )
    assert_same(out, direct, attributes=False)
    assert data.load_dataset(out).provenance == data.load_dataset(direct).provenance
    with pytest.raises(ValueError, match="another `seed`"):
        data.shift_dataset(out, tmp_path / "twice.h5", [NOISE])


def test_previews_show_the_stored_frames(tmp_path, rooms):
    dataset = data.load_dataset(rooms)
    sheet = np.array(Image.open(data.preview_dataset(rooms, tmp_path / "a.png", episodes=[3, 5], frames=4)))
    assert sheet.shape == (2 * 132 + 4, 4 * 132 + 4, 3)
    assert np.array_equal(sheet[-132:-4:4, -132:-4:4], dataset.read("pixels", dataset.offsets[6] - 1))
    with Image.open(data.preview_dataset(rooms, tmp_path / "a.gif")) as film:
        assert film.n_frames == 25
    with pytest.raises(ValueError, match="picture type"):
        data.preview_dataset(rooms, rooms)


def test_commands_print_users_text_as_it_is(tmp_path, rooms, capsys):
    path = tmp_path / "[bold]:smile:.h5"
    cli.main(["select", str(rooms), str(path), "--episodes", "1", "2"])
    cli.main(["inspect", str(path), "--verify"])
    printed = capsys.readouterr().out
    assert printed.count(f"{path}: 2 episodes") == 2
    for text in ("swm/TwoRoom-v1", "WanderPolicy", "select", "sim_state", "door.number", "Verified"):
        assert text in printed
    spread = swm.data.inspect_dataset(rooms)["factors"]["agent.speed"]
    assert spread["max"] == starts(rooms, "variation.agent.speed").max(0).tolist() and spread["distinct"] == 30


def test_episodes_that_were_split_off_do_not_come_back(tmp_path, collect):
    whole, train, test, joined = (tmp_path / f"{name}.h5" for name in ("whole", "train", "test", "joined"))
    data.split_dataset(collect(whole), train, test, fraction=0.25)
    data.merge_datasets([train], joined)
    data.select_episodes(whole, whole, episodes=[0, 1, 2], overwrite=True)
    for path in (train, test, joined, whole):
        with pytest.raises(ValueError, match="would come back"):
            collect(path, 14)
    for episodes in (2, 4):
        collect(train, episodes, seed=1)
    assert len(starts(train, "seed")) == 13 and not np.isin(starts(test, "seed"), starts(train, "seed")).any()


def test_deleted_episodes_do_not_come_back_and_their_run_can_grow(tmp_path, collect, rooms):
    path = collect(tmp_path / "a.h5")
    data.delete_episodes(path, path, [3, 11], overwrite=True)
    merged = data.merge_datasets([path], tmp_path / "b.h5")
    for each in (collect(collect(path), 30), collect(merged, 30)):
        assert np.array_equal(starts(each, "seed"), np.delete(starts(rooms, "seed"), [3, 11]))


def test_a_run_that_a_selection_left_whole_can_grow_and_a_shuffled_view_knows_its_runs(tmp_path, collect):
    both = collect(collect(tmp_path / "both.h5", 3), 3, seed=1)
    assert len(starts(collect(data.select_episodes(both, tmp_path / "first.h5", episodes=[0, 1, 2]), 5), "seed")) == 5
    runs = data.load_dataset(both, episodes=[4, 0, 1, 5]).provenance["runs"]
    assert [(run["seed"], run["episodes"]) for run in runs] == [(0, [[1, 3]]), (1, [[0, 1], [3, 4]])]


def test_an_edit_in_place_keeps_permissions_and_refuses_to_drop_anything(tmp_path, rooms, collect):
    path = shutil.copy(rooms, tmp_path / "own.h5")
    path.chmod(0o600)
    mode = path.stat().st_mode
    assert data.delete_episodes(path, path, [0], overwrite=True).stat().st_mode == mode
    assert collect(path, 3, overwrite=True).stat().st_mode == mode
    with h5py.File(path, "a") as file:
        file.attrs["licence"], file["notes/first"] = "CC0", 1
    for edit in (data.import_dataset, data.rerender_dataset):
        with pytest.raises(ValueError, match="also holds licence, notes"):
            edit(path, path, overwrite=True)


def test_a_users_episodes_get_noise_of_their_own_and_fractional_rewards(tmp_path, content):
    episode = {"state": np.zeros((4, 2)), "action": np.zeros((3, 1)), "reward": np.ones(4, int), "seed": 7}
    own = data.write_dataset(tmp_path / "own.h5", [episode, episode])
    shifted = content(data.shift_dataset(own, tmp_path / "noisy.h5", [NOISE, {"target": "reward", "mode": "gauss"}]))
    assert (shifted["state"][:4] != shifted["state"][4:]).all()
    assert 0 < np.abs(shifted["reward"] - 1).max() < 0.5


def test_another_programs_ragged_column_is_copied(tmp_path, content):
    with h5py.File(tmp_path / "ragged.h5", "w") as file:
        file["ep_len"], file["ep_offset"] = [2], [0]
        column = file.create_dataset("jpeg", (2,), h5py.vlen_dtype(np.uint8))
        column[0], column[1] = [1, 2, 3], [4]
    copied = content(data.import_dataset(tmp_path / "ragged.h5", tmp_path / "copy.h5"))
    assert [row.tolist() for row in copied["jpeg"]] == [[1, 2, 3], [4]]
