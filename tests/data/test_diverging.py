"""Episodes whose simulation becomes unstable."""

import gymnasium as gym
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs.base import Simulator


class Fragile(Simulator):
    """Diverges in the second step of each episode whose seed is a multiple of `every`."""

    state_sizes = (2,)
    single_action_space = single_observation_space = gym.spaces.Box(-1, 1, (1,))
    batch_size = 3
    has_goal = False

    def __init__(self, every: int = 13):
        self.every = every

    def initial(self, factors, seeds):
        return np.column_stack([np.zeros(len(seeds)), seeds % self.every])

    def advance(self, state, action, factors, active):
        return np.where((state == [1, 0]).all(axis=1, keepdims=True), np.nan, state + np.array([1, 0]))

    def observe(self, state, factors):
        return {"observation": state[:, :1].astype(np.float32)}

    def render(self, state, factors, shape):
        return np.zeros((len(state), *shape, 3), np.uint8)


swm.envs.register("test/Fragile-v0", Fragile)


def collect(path, episodes, **more):
    return swm.collect("test/Fragile-v0", path, episodes, max_episode_steps=3, image_shape=32, **more)


def test_they_are_skipped_counted_and_not_tried_again(tmp_path, assert_same, recwarn):
    seeds = episode_seeds(0, range(60))
    lost = seeds[seeds % 13 == 0]
    with pytest.warns(UserWarning, match=f"{len(lost)} of 60 episodes diverged.*seed 0"):
        whole = collect(tmp_path / "whole.h5", 60, workers=2)
    with EpisodeReader(whole) as reader:
        assert np.array_equal(reader.at_start("seed"), seeds[seeds % 13 != 0]) and (reader.lengths == 4).all()
        assert reader.origin.runs[0].diverged == tuple(lost)

    last_lost = int(np.flatnonzero(seeds % 13 == 0)[-1])
    for episodes in (last_lost, last_lost + 1, 60):  # the second call adds nothing but a loss
        collect(tmp_path / "resumed.h5", episodes, workers=1, max_diverged=0.2)
    assert_same(tmp_path / "resumed.h5", whole)
    before = whole.stat().st_mtime_ns
    assert collect(whole, 60).stat().st_mtime_ns == before


@pytest.mark.filterwarnings("ignore:.*diverged")
def test_too_many_end_the_run_and_keep_what_was_collected(tmp_path):
    path, often = tmp_path / "a.h5", {"env_kwargs": {"every": 3}, "workers": 1}
    with pytest.raises(ValueError, match=r"of 60 episodes have diverged.*max_diverged"):
        collect(path, 60, **often)
    kept = swm.data.inspect_dataset(path, verify=True)["episodes"]
    assert 0 < kept < swm.data.inspect_dataset(collect(path, 60, max_diverged=0.6, **often))["episodes"]
    with pytest.raises(ValueError, match="2 of 2 episodes have diverged"):
        collect(tmp_path / "none.h5", 2, env_kwargs={"every": 1})
    assert list(tmp_path.iterdir()) == [path]
