import shutil

import h5py
import numpy as np
import pytest

from stable_worldmodel import data
from stable_worldmodel.data.hdf5 import chunks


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


@pytest.mark.parametrize("column", ["action", "reward", "state"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_is_named_when_written_and_when_verified(tmp_path, column, value):
    good = episode(state=np.zeros((5, 2)), reward=np.zeros(5))
    bad = good | {column: good[column].copy()}
    bad[column][2] = value
    named = f"'{column}' is NaN or infinite at step 2 of episode 1"
    with pytest.raises(ValueError, match=named):
        data.write_dataset(tmp_path / "a.h5", [good, bad])
    assert not list(tmp_path.iterdir())

    path = data.write_dataset(tmp_path / "a.h5", [good, good])
    data.inspect_dataset(path, verify=True)
    with h5py.File(path, "r+") as file:
        file[column][7] = value
    with pytest.raises(ValueError, match=named):
        data.inspect_dataset(path, verify=True)
    data.inspect_dataset(data.delete_episodes(path, tmp_path / "b.h5", [1]), verify=True)


def test_nan_in_a_label_fails_verification(tmp_path, rooms):
    path = shutil.copy(rooms, tmp_path / "a.h5")
    with h5py.File(path, "r+") as file:
        file["variation.agent.radius"][3] = np.nan
    with pytest.raises(ValueError, match=r"agent\.radius' is NaN"):
        data.inspect_dataset(path, verify=True)


def test_beside_named_observations_an_info_may_be_absent(tmp_path):
    episodes = [episode(joints=np.zeros((5, 2)), contact=np.full(5, np.nan))]
    path = data.write_dataset(tmp_path / "a.h5", episodes, observations=["pixels", "joints"])
    assert data.inspect_dataset(path, verify=True)["recording"]["observations"] == ["pixels", "joints"]
    for observations, named in [("contact", "'contact' is NaN"), ("joint", "Did you mean 'joints'")]:
        with pytest.raises(ValueError, match=named):
            data.write_dataset(tmp_path / "b.h5", episodes, observations=observations)


@pytest.mark.parametrize("side", [4, 30])
def test_a_long_column_streams_through_a_spool(tmp_path, monkeypatch, content, side):
    monkeypatch.setattr(chunks, "_SPOOLED_BYTES", 10_000)
    frames = np.random.default_rng(0).integers(256, size=(50, side, side, 3), dtype=np.uint8)
    episodes = ({"pixels": chunks.Spool.of(np.array_split(frames, pieces))} for pieces in (7, 1, 60))
    assert np.array_equal(
        content(data.write_dataset(tmp_path / "a.h5", episodes))["pixels"], np.tile(frames, (3, 1, 1, 1))
    )
