"""Test episodes that come from a file."""

import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs.two_room import ExpertPolicy
from stable_worldmodel.evaluation import statistics
from stable_worldmodel.evaluation.sources.restoring import Restorer

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


def shift(mode, target="observation", **params):
    return {"target": target, "mode": mode, "params": params}


def test_recorded_episodes_restore_their_factors_take_pins_and_exclude_training(small_data, small_model, tmp_path):
    suite = {
        "episodes": 6,
        "budget": 5,
        "goal_offset": 15,
        "scenarios": [{"name": "pinned", "variation_values": {"agent.color": "black"}}],
    }
    evaluator = swm.OODEvaluator(small_model, suite, data=small_data)
    dataset, scenes = swm.data.load_dataset(small_data), evaluator.testset.scenes
    rows = np.array(
        [np.flatnonzero((dataset.get_col_data("sim_state") == state).all(1))[0] for state in scenes["state"][0]]
    )
    split = vars(evaluator.agent.model.card.split)
    assert set(dataset.read("ep_idx", rows)) <= set(split["validation"])
    assert len(set(dataset.read("ep_idx", rows))) == len(rows) == evaluator.testset.suite.episodes
    assert np.array_equal(scenes["goal_state"][0], dataset.read("sim_state", rows + 15))
    replay = evaluator.source.replay(0, np.arange(len(rows))).episodes
    assert np.array_equal(replay.columns["pixels"][replay.offsets + 10], dataset.read("pixels", rows + 10))
    assert not scenes["variation.agent.color"][1].any()
    assert np.array_equal(*scenes["variation.wall.color"])
    assert evaluator.run()["protocol"]["data"] == "data.h5"

    swm.data.select_episodes(small_data, tmp_path / "seen.h5", episodes=split["train"][:9])
    with pytest.raises(ValueError, match="trained on every episode"):
        swm.OODEvaluator(small_model, suite, data=tmp_path / "seen.h5")


def test_recorded_starts_inside_a_thicker_wall_are_left_out(small_data):
    suite = {"episodes": 40, "scenarios": [{"name": "thick", "variation_values": {"wall.thickness": 50}}]}
    scenes = swm.OODEvaluator(ExpertPolicy(), suite, data=small_data).testset.scenes
    x, y = scenes["state"][1].T
    in_wall = (np.abs(x - 112) < 32) & (np.abs(y - 49) > 15.75)
    assert in_wall.any() and not scenes["keep"][1, in_wall].any() and scenes["keep"][1].sum() > 10


def test_an_exported_test_set_serves_as_data(model, tmp_path):
    suite = {"env": "swm/TwoRoom-v1", "episodes": 4}
    swm.evaluation.testset(suite, tmp_path / "set.npz", export=tmp_path / "set.h5")
    result = swm.OODEvaluator(model, {"episodes": 4}, data=tmp_path / "set.h5").run()
    assert result["env"] == "swm/TwoRoom-v1" and result["scenarios"][0]["metrics"]["success"]["mean"] >= 0.75


def test_a_model_trained_on_an_export_is_not_tested_on_it(tmp_path):
    suite = {"env": "swm/TwoRoom-v1", "episodes": 6, "budget": 5}
    frozen = swm.evaluation.testset(suite, tmp_path / "set.npz", export=tmp_path / "set.h5", image_shape=None)
    model = swm.train(tmp_path / "set.h5", tmp_path / "m", "lewm", steps=2, progress=False)
    for same_episodes in (frozen, suite):
        with pytest.raises(ValueError, match="trained on 5 of the 6 test episodes"):
            swm.OODEvaluator(model, same_episodes)
    assert swm.OODEvaluator(model, suite, seed=1).run()["score"] == "success"


@pytest.mark.parametrize("recorded_under", [shift("gauss", sigma=200), shift("rotate", "action", degrees=180)])
def test_the_shifts_of_a_file_hold_in_its_evaluation(recorded_under, model, tmp_path):
    data = swm.collect("swm/TwoRoom-v1", tmp_path / "d.h5", 8, seed=5, max_episode_steps=30, shifts=[recorded_under])
    result = swm.OODEvaluator(model, {"episodes": 8, "budget": 30}, data=data).run()
    nominal = result["scenarios"][0]
    assert nominal["ood"] is True and nominal["metrics"]["success"]["mean"] < 0.5
    assert result["protocol"]["shifts"][0]["mode"] == recorded_under["mode"]


def copied(source, path, names):
    """Some columns under other names, in a file that says nothing of an env."""
    data = swm.data.load_dataset(source)
    spans = [np.arange(first, first + length) for first, length in zip(data.offsets, data.lengths, strict=True)]
    return swm.data.write_dataset(path, ({new: data.read(old, rows) for new, old in names.items()} for rows in spans))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    collected = swm.collect("swm/TwoRoom-v1", folder / "collected.h5", 12, seed=7, max_episode_steps=60)
    return copied(collected, folder / "d.h5", {"pixels": "pixels", "action": "action", "place": "state"})


def test_a_recording_without_states_is_scored_by_ranking_the_future(model, recording, tmp_path):
    scenarios = [{"name": "blank", "shifts": [shift("blank")]}]
    result = swm.OODEvaluator(model, {"episodes": 12, "scenarios": scenarios}, data=recording).run(tmp_path)
    nominal, blank = result["scenarios"]
    ranking = nominal["metrics"]["future_ranking"]
    assert result["score"] == "future_ranking" and nominal["ood"] is None
    assert ranking["low"] > 0.9 > nominal["floors"]["nothing_moves"]["future_ranking"]["high"]
    assert blank["difference"]["future_ranking"]["high"] < -0.2

    per_episode = np.array(nominal["records"]["future_ranking"])
    assert result["protocol"]["starts"] == 4 * len(per_episode) == 48
    assert ranking["low"] == statistics.mean(per_episode).low


def test_a_named_state_column_is_probed_on_episodes_that_are_not_tested(model, recording):
    result = swm.OODEvaluator(model, {"episodes": 12}, data=recording, state_column="place").run()
    nominal = result["scenarios"][0]
    assert result["score"] == "prediction_error" and nominal["episodes"] == 9
    assert (
        nominal["metrics"]["prediction_error"]["high"] < nominal["floors"]["nothing_moves"]["prediction_error"]["low"]
    )
    with pytest.raises(ValueError, match="Did you mean 'place'"):
        swm.OODEvaluator(model, data=recording, state_column="plaec")


@pytest.mark.parametrize("change", [lambda pixels: pixels[..., ::-1], lambda pixels: pixels // 16 * 15])
def test_frames_that_the_env_would_not_draw_are_scored_as_they_are(change, model, tmp_path):
    clean = swm.data.load_dataset(swm.collect("swm/TwoRoom-v1", tmp_path / "c.h5", 3, seed=7, max_episode_steps=30))
    spans = [np.arange(first, first + length) for first, length in zip(clean.offsets, clean.lengths, strict=True)]
    episodes = [{name: clean.read(name, rows) for name in ("pixels", "action", "sim_state")} for rows in spans]
    data = swm.data.write_dataset(tmp_path / "d.h5", (each | {"pixels": change(each["pixels"])} for each in episodes))
    result = swm.OODEvaluator(model, {"episodes": 3}, data=data).run()
    assert result["score"] == "prediction_error" and result["scenarios"][0]["ood"] is None
    with pytest.raises(ValueError, match="does not give the file's 'pixels'"):
        swm.OODEvaluator(model, env="swm/TwoRoom-v1", data=data)


def test_the_env_draws_the_peers_file_in_the_peers_style(shared_data):
    reader = EpisodeReader(shared_data / "peer-pusht.h5")
    worlds = {style: swm.World("swm/PushT-v1", style=style) for style in ("swm", "galilai")}
    restorers = {style: Restorer.of(reader, world.envs) for style, world in worlds.items()}
    assert restorers["galilai"].picture_error() < restorers["swm"].picture_error()
    assert restorers["galilai"].differing_entry(["pixels", "proprio"]) is None


def test_nan_in_a_recording_is_named(model, recording, tmp_path):
    data = swm.data.load_dataset(recording)
    with h5py.File(tmp_path / "nan.h5", "w") as file:
        file.update({name: data.get_col_data(name) for name in ("pixels", "action")})
        file.update({"ep_len": data.lengths, "ep_offset": data.offsets})
        file["place"] = np.where(data.get_col_data("step_idx")[:, None] == 20, np.nan, data.get_col_data("place"))
    with pytest.raises(ValueError, match=r"NaN.*'place', episode \d+, step 20"):
        swm.OODEvaluator(model, {"episodes": 12}, data=tmp_path / "nan.h5", state_column="place")


def test_another_programs_file_is_scored_on_control_from_its_state_column(model, tmp_path):
    styled = {"style": "galilai"}
    collected = swm.collect("swm/TwoRoom-v1", tmp_path / "c.h5", 6, seed=7, max_episode_steps=30, env_kwargs=styled)
    data = copied(collected, tmp_path / "d.h5", {name: name for name in ("pixels", "action", "state")})
    result = swm.OODEvaluator(ExpertPolicy(), {"episodes": 6}, env="swm/TwoRoom-v1", data=data).run()
    assert result["protocol"]["env_kwargs"] == styled and result["scenarios"][0]["metrics"]["success"]["mean"] == 1
