"""What holds for every observation shift, the user's own included."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.shifts import Shift, shift_episodes, shift_modes


@dataclass(frozen=True)
class Flicker(Shift):
    mode = "flicker"
    amount: float = 40.0

    def start(self, space, rng):
        return lambda value, strength: value - strength * rng.uniform(0.0, self.amount, (1,) * len(space.shape))


def actor(flat):
    return (flat / 255).sin().mean(1, keepdim=True)


PARAMS = {
    "gauss": {"sigma": 9},
    "uniform": {"range": 9},
    "relative": {"frac": 0.5},
    "bias": {"sigma": 9},
    "shift": {"shift": -9},
    "adversarial": {"eps": 4, "steps": 2, "actor": actor},
    "quantize": {"step": 48},
    "freeze": {"rate": 0.6},
}
ENV, SEEDS, STEPS = "swm/TwoRoom-v1", episode_seeds(0, range(3)), 8
pytestmark = pytest.mark.parametrize("mode", shift_modes("observation"))


def spec(mode, schedule=None, keys=("pixels",)):
    return swm.ShiftSpec("observation", mode, PARAMS.get(mode, {}) | ({"keys": keys} if keys else {}), schedule)


def rollout(shifts, seeds=SEEDS):
    return swm.World(ENV, 1, (32, 32), STEPS, shifts, terminate_on_success=False).rollout(seeds)


def test_shift_changes_pixels_and_leaves_the_simulator_alone(mode):
    clean, shifted = rollout([]).columns, rollout([spec(mode)]).columns
    assert shifted["pixels"].dtype == np.uint8 and not np.array_equal(shifted["pixels"], clean["pixels"][:])
    for name in clean.keys() - {"pixels"}:
        np.testing.assert_array_equal(shifted[name], clean[name])


def test_strength_zero_is_nominal(mode):
    clean = rollout([]).columns["pixels"][:].reshape(3, STEPS + 1, -1)
    late = rollout([spec(mode, {"type": "step", "t1": 4})]).columns["pixels"].reshape(3, STEPS + 1, -1)
    assert np.array_equal(late[:, :4], clean[:, :4]) and not np.array_equal(late[:, 4:], clean[:, 4:])


def test_batch_single_env_and_recording_get_the_same_perturbation(mode):
    batch, clean = rollout([spec(mode)]).columns, rollout([])
    assert np.array_equal(shift_episodes(clean, [spec(mode)], ["pixels"], SEEDS).columns["pixels"], batch["pixels"])

    rows = slice(2 * (STEPS + 1), None)
    env = gym.wrappers.AddRenderObservation(gym.make(ENV, render_mode="rgb_array", resolution=32))
    env = swm.build_pipeline(env, [spec(mode, keys=None)])
    frames = [env.reset(seed=int(SEEDS[2]))[0]] + [env.step(action)[0] for action in batch["action"][rows][:-1]]
    assert np.array_equal(frames, batch["pixels"][rows])
    assert all(env.observation_space.contains(frame) for frame in frames)


def test_frames_that_nobody_reads_change_nothing(mode):
    world = swm.World(ENV, 1, (32, 32), STEPS, [spec(mode)], terminate_on_success=False)
    every, some = (world.rollout(SEEDS, stride=n).columns["pixels"][:].reshape(3, STEPS + 1, -1) for n in (1, 4))
    assert np.array_equal(every[:, ::4], some[:, ::4])


def test_goal_and_clean_observation_stay_intact(mode):
    clean, _ = swm.World(ENV, 2, (32, 32)).reset(seed=0)
    world = swm.World(ENV, 2, (32, 32), shifts=[spec(mode, keys=None)])
    observation, info = world.reset(seed=0)
    assert np.array_equal(observation["goal"], clean["goal"])
    np.testing.assert_equal({key: info[key] for key in clean}, clean)
    assert world.single_observation_space.contains({key: values[0] for key, values in observation.items()})


def test_a_recording_read_at_a_stride_is_the_same_there(mode):
    every, some = (shift_episodes(rollout([]), [spec(mode)], ["pixels"], SEEDS, stride=n) for n in (1, 4))
    read = every.columns["step_idx"] % 4 == 0
    assert np.array_equal(every.columns["pixels"][read], some.columns["pixels"][read])
