import gymnasium as gym
import h5py
import numpy as np
import pytest

from stable_worldmodel import data


def episode(steps=4, **changes):
    rng = np.random.default_rng(steps)
    columns = {
        "pixels": rng.integers(256, size=(steps + 1, 30, 30, 3), dtype=np.uint8),
        "action": rng.random((steps, 2), np.float32),
        "reward": list(range(steps)),
        "task": "push the café",
    }
    return {name: values for name, values in (columns | changes).items() if values is not None}


def test_a_users_arrays_become_a_dataset(tmp_path):
    dataset = data.load_dataset(data.write_dataset(tmp_path / "a.h5", map(episode, [4, 2])))
    stored = dataset.load_episode(1)
    assert dataset.lengths.tolist() == [5, 3] and dataset.provenance == {}
    assert np.array_equal(stored["pixels"].permute(0, 2, 3, 1), episode(2)["pixels"])
    np.testing.assert_equal(stored["action"].numpy(), [*episode(2)["action"], [np.nan] * 2])
    np.testing.assert_equal(stored["reward"].numpy(), [np.nan, 0, 1])
    assert stored["task"] == "push the café" and stored["step_idx"].tolist() == [0, 1, 2]


def test_the_writer_keeps_what_came_before_an_error_and_appends_on_request(tmp_path, rooms):
    path, buffer = tmp_path / "a.h5", np.zeros((5, 2))
    with pytest.raises(ValueError, match="'task'"), data.HDF5Writer(path) as writer:
        for _ in range(3):
            buffer += 1
            writer.write_episode(episode(state=buffer))
        writer.write_episode(episode(state=buffer, task=None))
    with pytest.raises(ValueError, match="exists"), data.HDF5Writer(path):
        pass
    with data.HDF5Writer(path, "append") as writer:
        writer.write_episodes([episode(state=buffer + 1)])
    assert data.load_dataset(path).get_col_data("state")[::5, 0].tolist() == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="A World collected"), data.HDF5Writer(rooms, "append"):
        pass


@pytest.mark.parametrize(
    "change, named",
    [
        ({"action": np.ones((2, 2))}, "'action' has 2 rows and 'pixels' has 5"),
        (
            {"action": np.ones((4, 3), np.float32)},
            r"'action' is float32 \(2,\) there and float32 \(3,\) here",
        ),
        ({"action": np.ones((4, 2), int)}, "'action' is float32.*int64"),
        ({"extra": np.ones(5)}, "'extra' is absent there"),
        ({"pixels": np.ones((5, 3, 30, 30), np.uint8)}, "height, width, channels"),
        ({"reward": [[1], [1, 2]]}, "'reward' of episode 1"),
        ({"a/b": 1}, "'a/b'"),
    ],
)
def test_inconsistent_episodes_are_named_and_nothing_is_written(tmp_path, change, named):
    with pytest.raises(ValueError, match=named):
        data.write_dataset(tmp_path / "a.h5", [episode(), episode(**change)])
    assert not list(tmp_path.iterdir())


def test_a_foreign_file_is_compressed_and_shifted_by_episode_number(tmp_path, content):
    frames = np.full((10, 30, 30, 3), 100, np.uint8)
    with h5py.File(tmp_path / "peer.h5", "w") as file:
        file.update({"ep_len": [5, 5], "ep_offset": [0, 5], "pixels": frames})
    out = data.import_dataset(tmp_path / "peer.h5", tmp_path / "ours.h5")
    assert np.array_equal(content(out)["pixels"], frames)
    noise = [{"target": "observation", "mode": "gauss", "params": {"sigma": 9}}]
    noisy = data.shift_dataset(tmp_path / "peer.h5", tmp_path / "noisy.h5", noise)
    pixels = content(noisy)["pixels"]
    assert abs(pixels.std() - 9) < 0.5 and not np.array_equal(pixels[:5], pixels[5:])
    assert data.inspect_dataset(noisy)["history"][0]["shifts"][0]["params"] == {"sigma": 9}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_comes_in_with_one_call(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector.episode_buffer import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    given = episode()
    observed = {"image": given["pixels"], "joints": np.arange(5.0)[:, None]}
    spaces = {
        "image": gym.spaces.Box(0, 255, (30, 30, 3), np.uint8),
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
