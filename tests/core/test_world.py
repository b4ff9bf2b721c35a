import subprocess
import sys

import gymnasium as gym
import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import TEST_BIT, Streams, episode_seeds
from stable_worldmodel.envs.two_room import ExpertPolicy
from stable_worldmodel.episode import factors_of
from stable_worldmodel.world import films

ENVS = ["swm/PushT-v1", "swm/TwoRoom-v1"]
ALL = {"variation": ["all"]}


def content(path):
    with h5py.File(path) as file:
        return {name: file[name][:] for name in file}


def towards_goal(info):
    return np.clip((info["goal_state"][:, :2] - info["state"][:, :2]) / 20, -1, 1)


@pytest.mark.parametrize("name", ENVS)
@pytest.mark.parametrize("policy", [None, towards_goal])
def test_files_are_identical_for_any_number_of_envs_and_any_earlier_calls(name, policy, tmp_path):
    for count in (1, 3, 64):
        world = swm.World(name, count, (16, 16), 12)
        if policy:
            world.set_policy(policy)
        if count == 3:
            world.reset(seed=5)
            world.step()
        world.collect(tmp_path / f"{count}.h5", 7, seed=0, options=ALL)
        np.testing.assert_equal(content(tmp_path / f"{count}.h5"), content(tmp_path / "1.h5"))


def test_score_is_the_same_for_any_number_of_envs():
    results = []
    for count in (1, 7, 50):
        world = swm.World("swm/TwoRoom-v1", count, None, 30)
        world.set_policy(towards_goal)
        results.append(world.evaluate(20, seed=1))
        np.testing.assert_equal(results[-1], results[0])
    assert 0 < results[0]["success_rate"] < 100


@pytest.mark.parametrize("name", ENVS)
def test_rows_replay_from_the_reset_on(name):
    world, seeds = swm.World(name, 6, (24, 24), 40), episode_seeds(0, range(6))
    episodes = world.rollout(seeds, ALL)
    columns, first = episodes.columns, episodes.offsets
    observation, info = world.reset(seed=0, options=ALL)
    assert np.array_equal(observation["pixels"], columns["pixels"][first])
    for key, values in factors_of(columns).items():
        assert np.array_equal(values, np.repeat(info[f"variation.{key}"], episodes.lengths, axis=0))
    for t in range(0, episodes.lengths.min() - 1, 3):
        world.reset(seed=list(seeds), options=ALL | {"state": columns["sim_state"][first + t]})
        observation, info = world.step(columns["action"][first + t])
        assert np.array_equal(info["sim_state"], columns["sim_state"][first + t + 1])
        assert np.array_equal(observation["pixels"], columns["pixels"][first + t + 1])
    assert np.isnan(columns["action"][first + episodes.lengths - 1]).all()


@pytest.mark.parametrize("name", ENVS)
def test_a_stored_seed_replays_in_the_single_env(name):
    _, info = swm.World(name, 3).reset(seed=4, options=ALL)
    _, single = gym.make(name).reset(seed=int(info["seed"][2]), options=ALL)
    assert np.array_equal(single["state"], info["state"][2])


def test_termination_is_not_success():
    results = swm.World("CartPole-v1", 4).evaluate(8)
    assert "success_rate" not in results
    assert np.array_equal(results["episode_returns"], results["episode_lengths"])


def test_an_ended_episode_stays_as_it_ended():
    world = swm.World("swm/TwoRoom-v1", 2, max_episode_steps=4)
    world.reset(seed=0, options={"state": [[60, 100], [60, 180]], "target_state": [78, 100]})
    steps = [world.step([[1, 0], [1, 0]])[1] for _ in range(5)]
    assert [info["success"].tolist() for info in steps] == [[True, False]] * 5
    assert steps[-1]["state"].tolist() == [[65, 100], [80, 180]]
    assert steps[-1]["step_idx"].tolist() == [1, 4] and steps[-1]["truncated"].tolist() == [False, True]


@pytest.mark.parametrize("name", ENVS)
def test_arrays_handed_out_are_the_users(name):
    spoiled, clean = swm.World(name, 2), swm.World(name, 2)
    clean.reset(seed=0)
    for arrays in spoiled.reset(seed=0):
        for values in arrays.values():
            values[...] = 1
    kept = spoiled.step(np.ones((2, 2)))
    spoiled.step(np.ones((2, 2)))
    np.testing.assert_equal(kept, clean.step(np.ones((2, 2))))


def test_run_seeds_share_no_episode_and_tests_none_with_any():
    zero, one, test = (
        episode_seeds(0, range(5000)),
        episode_seeds(1, range(5000)),
        episode_seeds(0, range(5000), True),
    )
    assert len({*zero, *one, *test}) == 15000
    assert max(zero.max(), one.max()) < TEST_BIT <= test.min()


def test_unseeded_resets_go_on_with_the_run():
    world = swm.World(ENVS[1], 2, None)
    world.reset(seed=3)
    assert np.array_equal(world.reset()[1]["seed"], episode_seeds(3, [2, 3]))


def test_streams_are_normal_uniform_and_independent():
    normal, uniform = (
        Streams([0, 1], "a").normal(shape=(500_000,)),
        Streams([0, 1], "b").uniform(shape=(500_000,)),
    )
    assert [normal.mean(), normal.var(), (normal**4).mean()] == pytest.approx([0, 1, 3], abs=0.02)
    assert (np.abs(normal) > 3.7).mean() == pytest.approx(2.156e-4, rel=0.2)
    assert np.histogram(uniform, 10, (0, 1))[0] == pytest.approx(100_000, rel=0.015)
    assert np.abs(np.corrcoef([*normal, *uniform]) - np.eye(4)).max() < 0.005


def test_expert_solves_two_room():
    world = swm.World("swm/TwoRoom-v1")
    world.set_policy(ExpertPolicy())
    assert world.evaluate(100)["success_rate"] == 100


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: swm.World("swm/PushT-v2"), "Did you mean 'swm/PushT-v1'"),
        (lambda: swm.World(ENVS[0], 0), "num_envs"),
        (lambda: swm.World(ENVS[0], image_shape=(64, 64, 3)), "image_shape must be"),
        (lambda: swm.World(ENVS[0], with_targte=True), "'with_target'"),
        (lambda: swm.World(ENVS[0], 2).reset(seed=[1]), "1 seeds for 2"),
        (lambda: swm.World(ENVS[0]).reset(seed=-1), "seed"),
        (lambda: swm.World(ENVS[0], 100_000, 4096).reset(), "Lower num_envs or image_shape"),
        (lambda: swm.World(ENVS[0]).set_policy("exprt"), "Unknown policy"),
        (lambda: swm.World(ENVS[0]).evaluate(vidoe="films"), "Did you mean 'video'"),
        (lambda: swm.World(ENVS[0], extra_wrappers=[print]), "gym.register"),
        (lambda: swm.World(ENVS[0]).collect("d.lance", 1, format="lance"), "HDF5"),
        (lambda: swm.World(ENVS[0]).evaluate(dataset="d.h5", eval_budget=50), "swm.evaluate"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("actions", [np.zeros((2, 3)), np.zeros(2), np.full((2, 2), np.nan)])
def test_bad_actions_are_refused(actions):
    world = swm.World(ENVS[1], 2)
    world.reset(seed=0)
    with pytest.raises(ValueError, match="ctions"):
        world.step(actions)


def test_galilais_pixel_wrappers_name_the_shift_that_replaces_them():
    with pytest.raises(ImportError, match="'moving_occlusion'"):
        from stable_worldmodel.wrapper import MovingPatchWrapper  # noqa: F401


def test_importing_and_collecting_load_no_torch(tmp_path):
    code = (
        "import sys, stable_worldmodel as swm; assert 'numba' not in sys.modules;"
        "swm.World('swm/PushT-v1').collect(sys.argv[1], 2); assert not {'torch', 'lightning'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "d.h5"]).returncode == 0


def test_a_policy_set_within_an_episode_sees_frames_that_the_user_has_not_written_to():
    world, seen = swm.World("swm/TwoRoom-v1", 2), []
    pixels = world.reset(seed=0)[0]["pixels"]
    original, pixels[:] = pixels.copy(), 0
    world.set_policy(lambda info: seen.append(info["pixels"]) or np.zeros((2, 2)))
    world.step()
    assert np.array_equal(seen[0], original)


@pytest.mark.parametrize("with_av", [True, False])
def test_evaluate_films_each_episode_beside_its_goal_and_scores_as_without(with_av, tmp_path, monkeypatch):
    av = pytest.importorskip("av")
    monkeypatch.setattr(films, "find_spec", lambda name: with_av)
    world = swm.World("swm/TwoRoom-v1", image_shape=(33, 32), max_episode_steps=6)
    np.testing.assert_equal(world.evaluate(18, seed=0, video=tmp_path), world.evaluate(18, seed=0))

    last = tmp_path / f"episode_17.{'mp4' if with_av else 'gif'}"
    with av.open(str(last)) as film:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in film.decode()], int)
    observation, _ = world.reset(seed=episode_seeds(0, [17]))
    assert len(frames) == 7
    assert np.abs(frames[0, :33, :32] - observation["pixels"][0]).mean() < 5
    assert np.abs(frames[-1, :33, 34:] - observation["goal"][0]).mean() < 5

    last.write_text("the user's own")
    with pytest.raises(ValueError, match="in the way"):
        world.evaluate(18, video=tmp_path)
