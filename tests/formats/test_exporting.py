import json

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import data
from stable_worldmodel.cli import main
from stable_worldmodel.data.identity import episode_ids

pytest.importorskip("pyarrow")


@pytest.fixture(scope="module")
def pushes(tmp_path_factory):
    path = tmp_path_factory.mktemp("pushes") / "data.h5"
    return data.load_dataset(swm.collect("swm/PushT-v1", path, 5, "*color", image_shape=32, max_episode_steps=7))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("video", [False, True])
def test_an_export_comes_back_with_every_step_and_its_identity(video, pushes, tmp_path):
    folder = data.export_dataset(pushes.path, tmp_path / "lerobot", video=video)
    back = data.load_dataset(data.import_dataset(folder, tmp_path / "back.h5"))
    steps = np.flatnonzero(pushes.get_col_data("step_idx") < 7)
    assert back.lengths.tolist() == [7] * 5
    assert np.array_equal(back.get_col_data("action"), pushes.read("action", steps))
    assert np.array_equal(back.get_col_data("next.reward"), pushes.read("reward", steps + 1))
    assert np.array_equal(back.get_col_data("observation.state"), pushes.read("state", steps))
    assert np.array_equal(back.factors()["agent.color"], pushes.factors()["agent.color"])
    assert np.array_equal(episode_ids(back), episode_ids(pushes))
    error = np.abs(back.get_col_data("observation.images.pixels") - pushes.read("pixels", steps).astype(int))
    assert error.mean() < 5 if video else not error.any()

    statistics = json.loads((folder / "meta/stats.json").read_text())["action"]
    assert statistics["mean"] == pytest.approx(pushes.read("action", steps).mean(0), abs=1e-6)
    assert statistics["std"] == pytest.approx(pushes.read("action", steps).std(0), abs=1e-6)


def test_shifted_episodes_come_back_as_shifted(pushes, tmp_path):
    noise = {"target": "observation", "mode": "gauss", "params": {"sigma": 200}}
    noisy = data.shift_dataset(pushes.path, tmp_path / "noisy.h5", [noise])
    back = data.import_dataset(data.export_dataset(noisy, tmp_path / "lerobot"), tmp_path / "back.h5")
    (shift,) = data.load_dataset(back).shifts
    assert (shift["mode"], shift["params"]) == ("gauss", {"sigma": 200})


def test_a_recordings_last_action_and_tasks_survive(written, episodes, tmp_path):
    first = data.import_dataset(written("lerobot images"), tmp_path / "first.h5")
    folder = data.export_dataset(first, tmp_path / "lerobot")
    back = data.load_dataset(data.import_dataset(folder, tmp_path / "back.h5"))
    assert np.array_equal(back.get_col_data("action"), np.concatenate([episode.actions for episode in episodes]))
    assert back.at_start("task").tolist() == ["wipe", "pour the café", "wipe"]


def test_only_an_earlier_export_is_replaced_and_none_of_it_stays(pushes, written, tmp_path):
    with pytest.raises(ValueError, match="in the way"):
        data.export_dataset(pushes.path, written("lerobot v3"), overwrite=True)
    words = ["export", str(pushes.path), str(tmp_path / "out")]
    assert main([*words, "--video"]) == 0 and main(words) == 2
    assert main([*words, "--overwrite"]) == 0
    assert not list((tmp_path / "out").rglob("*.mp4"))
