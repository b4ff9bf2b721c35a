"""Ordinary orders of calls, and envs and policies written elsewhere."""

import gymnasium as gym
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import ShiftSpec, spaces
from stable_worldmodel._internal.streams import TEST_BIT
from stable_worldmodel.variation import Constraint, Variation

ENVS = ["swm/PushT-v1", "swm/TwoRoom-v1"]


@pytest.mark.parametrize("name", [*ENVS, "swm/Reacher-v1"])
def test_policies_can_take_over_within_an_episode(name):
    world = swm.World(name, 2, None)
    world.reset(seed=0)
    assert not np.array_equal(world.envs.action_space.sample(), world.envs.action_space.sample())
    world.step(world.envs.action_space.sample())
    world.step()
    world.set_policy(swm.policy.RandomPolicy(seed=0))
    assert world.step()[1]["step_idx"].tolist() == [3, 3]


def test_a_policy_object_is_reset_for_each_batch():
    class Recurrent:
        resets = 0

        def reset(self):
            self.resets += 1

        def get_action(self, info):
            return np.zeros((2, 2))

    world, policy = swm.World(ENVS[1], 2, None, 3), Recurrent()
    world.set_policy(policy)
    world.evaluate(4)
    assert policy.resets == 2


def test_a_model_is_not_scored_on_its_training_episodes(small_model):
    world = swm.World(ENVS[1], 1, (32, 32), 5)
    world.set_policy(swm.policy.WorldModelPolicy(small_model))
    assert (world.evaluate(2)["seeds"] >= TEST_BIT).all()
    with pytest.raises(ValueError, match="trained on episodes of seed 0"):
        world.evaluate(2, seed=0)


class LateSuccess(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, "f4"), {"progress": 0}

    def step(self, action):
        self.t += 1
        info = {"progress": 0.75 if self.t > 1 else 0} | ({"is_success": True} if self.t == 3 else {})
        return np.zeros(1, "f4"), 0.0, self.t == 3, False, info


def test_success_reported_only_at_the_end_counts():
    gym.register("test/LateSuccess-v0", LateSuccess)
    world = swm.World("test/LateSuccess-v0")
    assert world.evaluate(2)["success_rate"] == 100
    assert world.rollout(np.array([0])).columns["progress"][-1] == 0.75


def test_a_nested_space_keeps_its_constraints():
    high = Constraint(("x",), lambda factors: factors["x"] > 0.9, "x must be high")
    space = spaces.Dict({"agent": spaces.Dict({"x": spaces.Box(0, 1, (), 0.5)}, [high], always=["x"])})
    assert (Variation(space).draw(np.arange(20))["agent.x"] > 0.9).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"agent.color": [1.0, 0.0, 0.0]}, "0 to 255"),
        ({"wall.thickness": 60, "target.position": [112, 180], "agent.position": [40, 40]}, "reach the target"),
    ],
)
def test_pins_that_cannot_be_meant_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        swm.World(ENVS[1]).reset(options={"variation_values": values})


def test_shifts_that_would_do_nothing_say_so():
    with pytest.warns(UserWarning, match="rounds away"):
        swm.World(ENVS[0], shifts=[ShiftSpec("observation", "gauss", {"sigma": 0.1, "keys": "pixels"})])
    with pytest.raises(ValueError, match="no multiplier"):
        swm.World(ENVS[0], shifts=[ShiftSpec("dynamics", "scale", {"param": "physics.friction"})]).reset()
    with pytest.raises(ValueError, match="limits"):
        swm.World(ENVS[0], shifts=[ShiftSpec("dynamics", "uniform", {"param": "physics.kp", "low": 80, "high": 120})])


def test_strength_zero_leaves_scenes_and_actions_alone():
    off = {"value": 0}
    shifts = [
        ShiftSpec("dynamics", "scale", {"param": "block.scale", "factor": 1.5}, off),
        ShiftSpec("action", "gauss", {}, off),
        ShiftSpec("latency", "fixed", {"steps": 0}),
    ]
    states = []
    for given in ([], shifts):
        world = swm.World(ENVS[0], 300, None, shifts=given)
        world.reset(seed=0, options={"variation": "all"})
        states.append(world.step(np.full((300, 2), 2.0))[1]["sim_state"])
    assert np.array_equal(*states)
