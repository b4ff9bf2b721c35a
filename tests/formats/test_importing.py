import json
import shutil

import gymnasium as gym
import h5py
import numpy as np
import pytest

from stable_worldmodel import data
from stable_worldmodel.cli import main
from stable_worldmodel.data.identity import episode_ids

COLUMNS = {
    "lerobot v2": ("observation.images.top", "observation.state"),
    "lerobot images": ("observation.images.top", "observation.state"),
    "lerobot v3": ("observation.images.top", "observation.state"),
    "robomimic": ("agentview_rgb", "joints"),
    "robomimic next_obs": ("agentview_rgb", "joints"),
    "d4rl": (None, "observations"),
    "ogbench": ("observations", "qpos"),
    "videos": ("pixels", "state"),
    "galilai images": ("pixels", "state"),
    "galilai videos": ("pixels", "state"),
    "galilai lance": ("pixels", "state"),
}
CODEC_ERROR = 6  # levels; two frames of the recording differ by 80 or more


def imported(source, **more):
    return data.load_dataset(data.import_dataset(source, source.parent / "out.h5", overwrite=True, **more))


def column(dataset, name, episode):
    return dataset.read(name, dataset.offsets[episode] + np.arange(dataset.lengths[episode]))


def assert_refused(source, message, **more):
    before = set(source.parent.iterdir())
    with pytest.raises(ValueError, match=message):
        imported(source, **more)
    assert set(source.parent.iterdir()) == before


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("image_shape", [None, (8, 12)])
@pytest.mark.parametrize("layout", COLUMNS)
def test_every_format_gives_the_recording_back(layout, image_shape, written, episodes):
    camera, state = COLUMNS[layout]
    dataset = imported(written(layout), image_shape=image_shape)
    assert dataset.lengths.tolist() == [len(episode.frames) for episode in episodes]
    for number, episode in enumerate(episodes):
        assert np.array_equal(column(dataset, "action", number)[:-1], episode.actions[:-1])
        assert np.array_equal(column(dataset, state, number), episode.states)
        if "reward" in dataset.columns:
            assert np.array_equal(column(dataset, "reward", number)[1:], episode.rewards[:-1])
        if camera:
            frames = column(dataset, camera, number)
            assert frames.shape[1:] == (*(image_shape or (32, 48)), 3)
            assert np.abs(frames - episode.frames[:, :1, :1].astype(int)).max() <= CODEC_ERROR
    assert data.inspect_dataset(dataset.path, verify=True)["history"][0]["step"] == "import"


@pytest.mark.parametrize("layout", ["lerobot v2", "lerobot v3"])
def test_lerobot_keeps_its_tasks_its_last_step_and_what_was_observed(layout, written, episodes):
    dataset = imported(written(layout))
    assert dataset.at_start("task").tolist() == ["wipe", "pour the café", "wipe"]
    assert np.array_equal(column(dataset, "action", 1), episodes[1].actions)
    assert np.array_equal(column(dataset, "next.reward", 1), episodes[1].rewards)
    assert list(dataset.observations) == ["observation.images.top", "observation.state"]


def test_a_partial_download_with_stale_totals_is_imported_and_described(written, episodes):
    source = written("lerobot v2")
    (source / "data/chunk-000/episode_000001.parquet").unlink()
    (source / "videos/chunk-000/observation.images.top/episode_000001.mp4").unlink()
    with pytest.warns(UserWarning) as told:
        dataset = imported(source)
    assert "not been downloaded: 1." in str(told[0].message) and "hold 2 and 11" in str(told[1].message)
    assert np.array_equal(column(dataset, "action", 1), episodes[2].actions)


@pytest.mark.parametrize("layout", ["lerobot v2", "lerobot v3", "videos", "galilai videos"])
@pytest.mark.parametrize("damage", ["missing", "no end", "no header", "short"])
def test_a_missing_or_cut_off_video_is_named_and_nothing_is_written(layout, damage, written, episodes, write_video):
    source = written(layout)
    video = sorted(source.rglob("*.mp4"))[-1]
    if damage == "missing":
        video.unlink()
    elif damage == "short":
        write_video(video, episodes[0].frames[:2])
    else:
        video.write_bytes(video.read_bytes()[: -60 if damage == "no end" else 100])
    assert_refused(source, video.stem)


def test_a_camera_can_be_left_out_and_a_typo_is_named(written):
    source = written("lerobot v3")
    next(source.rglob("*.mp4")).unlink()
    assert_refused(source, "Did you mean 'next.reward'", without=["observation.images.top", "next.rewrad"])
    dataset = imported(source, without=["observation.images.top"], infos=False)
    assert set(dataset.columns) == {"observation.state", "action", "reward", "task", "step_idx", "ep_idx"}


def test_robomimic_keeps_masks_and_the_instruction_and_invents_no_last_state(written, episodes):
    dataset = imported(written("robomimic next_obs"))
    assert dataset.at_start("mask.valid").tolist() == [False, True, False]
    assert set(dataset.at_start("task")) == {"open the drawer"}
    np.testing.assert_equal(column(dataset, "states", 2), [*episodes[2].states[:-1], [np.nan] * 3])


def test_d4rl_with_next_observations_ends_each_episode_as_its_flags_say(written, episodes):
    source = written("d4rl")
    with h5py.File(source, "a") as file:
        file["next_observations"] = file["observations"][()] + 1
    dataset = imported(source)
    last = dataset.get_row_data(dataset.offsets + dataset.lengths - 1)
    assert dataset.lengths.tolist() == [7, 5, 6]
    assert last["terminated"].tolist() == [True, False, False] and last["truncated"].tolist() == [False, True, True]
    assert np.array_equal(last["observations"], [episode.states[-1] + 1 for episode in episodes])
    assert np.array_equal(last["reward"], [episode.rewards[-1] for episode in episodes])


def test_lance_labels_get_their_dots_back(written):
    assert list(imported(written("galilai lance")).factors()) == ["agent.start_position"]


TABLE = "timestamp,action_0,action_1,task\n0,0.5,1,wipe\n0.2,-1.5,2,wipe\n0.4,0.001,3,wipe\n"


@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace("0.001", "1e-3"),
        TABLE.replace(",", ", ").replace("timestamp", "Time").replace("action_", "Action ") + ",,,\n\n",
        TABLE.replace("action_0,action_1", "dx,dy"),
    ],
    ids=range(6),
)
def test_a_table_as_people_save_it_picks_frames_by_time(saved, tmp_path, episodes, write_video):
    for camera in ("front", "wrist"):
        write_video(tmp_path / "source" / "take" / f"{camera}.MP4", episodes[0].frames)
    (tmp_path / "source" / "take" / "actions.csv").write_bytes(saved.encode())
    dataset = imported(tmp_path / "source")
    assert np.array_equal(dataset.get_col_data("action"), np.float32([[0.5, 1], [-1.5, 2], [0.001, 3]]))
    assert np.abs(dataset.get_col_data("wrist") - episodes[0].frames[::2].astype(int)).max() <= CODEC_ERROR
    assert list(dataset.observations) == ["front", "wrist"] and set(dataset.get_col_data("task")) == {"wipe"}


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (TABLE.replace("-1.5", "n/a"), "line 3: 'n/a'"),
        (TABLE.partition("\n")[2], "must name its columns"),
        (TABLE.replace("0.2,", "200,").replace("0.4,", "400,"), "not seconds"),
        (TABLE + "0.5,1\n", "line 5"),
        ("action_0\n1\n2\n", "6 frames for 2 rows"),
    ],
    ids=range(5),
)
def test_an_unclear_table_is_refused_with_its_cause(saved, message, tmp_path, episodes, write_video):
    write_video(tmp_path / "source" / "take.mp4", episodes[0].frames)
    (tmp_path / "source" / "take.csv").write_text(saved)
    assert_refused(tmp_path / "source", message)


def test_a_video_with_a_frame_after_the_last_action_keeps_it(tmp_path, episodes, write_video):
    write_video(tmp_path / "source" / "take.mp4", episodes[1].frames)
    (tmp_path / "source" / "take.csv").write_text("action,reward\n1,10\n2,20\n3,30\n")
    dataset = imported(tmp_path / "source")
    np.testing.assert_equal(dataset.get_col_data("action").ravel(), [1, 2, 3, np.nan])
    np.testing.assert_equal(dataset.get_col_data("reward"), [np.nan, 10, 20, 30])


def test_other_arrays_are_pointed_to_write_dataset_and_no_source_is_replaced(tmp_path, written):
    np.savez(tmp_path / "other.npz", x=np.zeros(3))
    assert_refused(tmp_path / "other.npz", "write_dataset")
    source = written("d4rl")
    with pytest.raises(ValueError, match="another name"):
        data.import_dataset(source, source, overwrite=True)


def test_the_command_resizes_a_flat_file_whose_episodes_stay_the_same_ones(written, tmp_path, capsys):
    source = imported(written("ogbench")).path
    assert main(["import", str(source), str(tmp_path / "small.h5"), "--image-shape", "16"]) == 0
    assert "3 episodes" in capsys.readouterr().out
    assert data.load_dataset(tmp_path / "small.h5").get_col_data("observations").shape == (15, 16, 16, 3)
    assert np.array_equal(*(episode_ids(data.load_dataset(path)) for path in (source, tmp_path / "small.h5")))


def test_a_real_lerobot_download_without_its_videos(shared_data, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    source = shutil.copytree(shared_data / "lerobot-v3", tmp_path / "source")
    with pytest.warns(UserWarning) as told:
        dataset = imported(source)
    assert "videos of observation.image are missing" in str(told[0].message)
    table = parquet.read_table(source / "data/chunk-000/file-000.parquet")
    assert np.array_equal(dataset.get_col_data("action"), np.float32(table["action"].to_pylist()))
    assert len(dataset.lengths) == json.loads((source / "meta/info.json").read_text())["total_episodes"]
    assert set(dataset.at_start("task")) == {"place the apple in the plate"}


def test_a_real_robosuite_file(shared_data, tmp_path):
    dataset = data.load_dataset(data.import_dataset(shared_data / "robosuite-demo.hdf5", tmp_path / "out.h5"))
    with h5py.File(shared_data / "robosuite-demo.hdf5") as file:
        assert np.array_equal(dataset.get_col_data("action"), file["data/demo_1/actions"])
        assert np.array_equal(dataset.get_col_data("states"), file["data/demo_1/states"])
    assert list(dataset.observations) == ["states"]


def test_a_foreign_file_is_compressed_and_shifted_by_episode_number(tmp_path):
    frames = np.full((10, 30, 30, 3), 100, np.uint8)
    with h5py.File(tmp_path / "peer.h5", "w") as file:
        file.update({"ep_len": [5, 5], "ep_offset": [0, 5], "pixels": frames})
    out = data.import_dataset(tmp_path / "peer.h5", tmp_path / "ours.h5")
    assert np.array_equal(data.load_dataset(out).get_col_data("pixels"), frames)
    noise = [{"target": "observation", "mode": "gauss", "params": {"sigma": 9}}]
    noisy = data.shift_dataset(tmp_path / "peer.h5", tmp_path / "noisy.h5", noise)
    pixels = data.load_dataset(noisy).get_col_data("pixels")
    assert abs(pixels.std() - 9) < 0.5 and not np.array_equal(pixels[:5], pixels[5:])
    assert data.inspect_dataset(noisy)["history"][0]["shifts"][0]["params"] == {"sigma": 9}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_comes_in_with_one_call(tmp_path, monkeypatch, episodes):
    minari = pytest.importorskip("minari")
    from minari.data_collector.episode_buffer import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    given = {"pixels": episodes[2].frames, "action": episodes[2].actions[:4], "reward": [0, 1, 2, 3]}
    observed = {"image": given["pixels"], "joints": np.arange(5.0)[:, None]}
    spaces = {
        "image": gym.spaces.Box(0, 255, (32, 48, 3), np.uint8),
        "joints": gym.spaces.Box(0, 9, (1,), float),
    }
    buffer = EpisodeBuffer(
        observations=observed,
        actions=given["action"],
        rewards=given["reward"],
        terminations=[False, False, False, True],
        truncations=[False] * 4,
        infos={"height": np.arange(5.0)},
    )
    minari.create_dataset_from_buffers(
        "mine/test-v0",
        [buffer, buffer],
        observation_space=gym.spaces.Dict(spaces),
        action_space=gym.spaces.Box(0, 1, (2,)),
        jpeg_encoding=False,
    )
    for number, source in enumerate(["mine/test-v0", tmp_path / "mine" / "test-v0"]):
        dataset = data.load_dataset(data.import_dataset(source, tmp_path / f"{number}.h5"))
        rows = dataset.get_row_data(range(5, 10))
        assert np.array_equal(rows["pixels"], given["pixels"]) and np.array_equal(rows["action"][:4], given["action"])
        assert rows["terminated"].tolist() == [False] * 4 + [True]
        assert rows["joints"][:, 0].tolist() == rows["height"].tolist() == [0, 1, 2, 3, 4]
