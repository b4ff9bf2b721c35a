"""The experts and goals of classic control."""

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds

RETURNS = {
    "swm/CartPoleControl-v1": 200,
    "swm/PendulumControl-v1": -250,
    "swm/AcrobotControl-v1": -110,
    "swm/MountainCarControl-v0": -170,
    "swm/MountainCarContinuousControl-v0": 90,
}
pytestmark = pytest.mark.parametrize("name", RETURNS)


def test_the_expert_solves_the_task(name):
    world = swm.World(name, image_shape=None, max_episode_steps=200)
    world.set_policy("expert")
    assert world.evaluate(30, seed=0)["mean_return"] >= RETURNS[name]


def test_a_given_goal_is_shown_and_reached_by_the_actions_that_led_to_it(name):
    world = swm.World(name, image_shape=(32, 32), max_episode_steps=40)
    world.set_policy("random" if "CartPole" in name else "expert")  # which would not leave its start
    path = world.rollout(episode_seeds(0, [0])).columns
    start, goal = path["sim_state"][[0, -2]]
    observation, _ = world.reset(seed=0, options={"state": start, "goal_state": goal})
    assert np.array_equal(observation["goal"][0], path["pixels"][:][-2])
    successes = [world.step()[1]["success"][0] for _ in range(40)]
    assert not successes[0] and successes[-1]
