"""Any Gymnasium env enters a World, and the page on new envs runs."""

import json
import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel.cli import main
from stable_worldmodel.envs.registry import REGISTRY
from stable_worldmodel.wrapper import MegaWrapper

NOISE = {"target": "observation", "mode": "gauss", "params": {"sigma": 5}}


class Lamp(gym.Env):
    """A discrete action dims or brightens a lamp, observed as an image or in a dict."""

    def __init__(self, nested=False):
        image = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
        level = gym.spaces.Box(0, 255, (1,), np.float32)
        self.observation_space = gym.spaces.Dict(camera=image, level=level) if nested else image
        self.action_space, self.nested = gym.spaces.Discrete(3), nested

    def look(self):
        image = np.full((16, 16, 3), self.level, np.uint8)
        return {"camera": image, "level": np.float32([self.level])} if self.nested else image

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level = int(self.np_random.integers(100, 150))
        return self.look(), {}

    def step(self, action):
        self.level += 5 * (int(action) - 1)
        return self.look(), 0.0, False, False, {}


gym.register("test/Lamp-v0", Lamp)


@pytest.mark.parametrize(
    ("env_id", "arguments", "column"),
    [
        ("Pendulum-v1", {}, "observation"),
        ("CartPole-v1", {}, "observation"),
        ("test/Lamp-v0", {}, "observation"),
        ("test/Lamp-v0", {"nested": True}, "camera"),
    ],
)
def test_any_env_collects_under_shifts_whatever_the_batch(tmp_path, env_id, arguments, column):
    def collect(name, num_envs, shifts):
        swm.World(env_id, num_envs, max_episode_steps=6, shifts=shifts, **arguments).collect(tmp_path / name, 5)
        with h5py.File(tmp_path / name) as file:
            return file[column][:], file["action"][:]

    clean, noisy = collect("clean.h5", 2, []), collect("noisy.h5", 2, [NOISE])
    np.testing.assert_equal(collect("again.h5", 5, [NOISE]), noisy)
    np.testing.assert_array_equal(clean[1], noisy[1])
    assert clean[0].dtype == noisy[0].dtype
    assert 3 < np.std(noisy[0].astype(float) - clean[0]) < 7


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1", "test/Lamp-v0", "swm/CartPoleControl-v1"])
def test_stepping_by_hand_ends_episodes_as_a_rollout_does(env_id):
    world = swm.World(env_id, 4, max_episode_steps=25)
    seeds = world.reset(seed=0)[1]["seed"]
    for _ in range(30):
        observation, info = world.step()
    episodes = world.rollout(seeds)
    lasts = np.cumsum(episodes.lengths) - 1
    np.testing.assert_array_equal(info["step_idx"], episodes.lengths - 1)
    np.testing.assert_array_equal(observation["observation"], episodes.columns["observation"][lasts])
    assert (info["terminated"] | info["truncated"]).all()


def test_mega_wrapper_labels_a_single_env():
    env = MegaWrapper(gym.make("swm/Reacher-v1"), (32, 32))
    _, info = env.reset(seed=0, options={"variation_values": {"background.color": "navy"}})
    assert tuple(info["variation.background.color"]) == tuple(info["pixels"][0, 0]) == (0, 0, 128)


PAGE = (Path(__file__).parents[2] / "docs" / "new-env.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def pages_files(tmp_path, monkeypatch):
    """The working folder holds the files that the page says to save, and nothing has imported them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "ball.xml").write_text(blocks("xml")[0])
    (tmp_path / "rover.py").write_text(next(block for block in blocks("python") if "class Rover" in block))
    yield
    sys.modules.pop("rover", None)
    REGISTRY._entries.pop("swm/Rover-v0", None)
    gym.registry.pop("swm/Rover-v0", None)


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_a_simulator_in_one_file_runs_from_the_command_line(pages_files):
    collect, run = (shlex.split(line)[1:] for line in blocks("shell")[0].splitlines())
    Path("suite.yaml").write_text("scenarios: [{name: fast, variation_values: {rover.speed: 0.1}}]")
    briefly = ["--episodes", "12", "--steps", "8", "--suite", "suite.yaml", "--test-episodes", "3", "--no-progress"]
    assert not main(collect)
    assert not main([*run, *briefly])
    with h5py.File("expert.h5") as expert, h5py.File("runs/rover/data.h5") as explored:
        assert explored["ep_len"][:].max() == 51  # the recipe's episode length
        assert expert["success"][:].sum() == 20
    assert json.loads(Path("runs/rover/model/config.json").read_text())["arguments"]["width"] == 64
    scenarios = json.loads(Path("runs/rover/results.json").read_text())["scenarios"]
    assert all("success" in scenario["metrics"] for scenario in scenarios)


def test_the_page_on_new_envs_runs(pages_files, tmp_path):
    sys.path.append(str(tmp_path))
    for block in blocks("python"):
        if "class Rover" not in block:
            exec(block, {"__name__": "page"})
    for name, factor in (("puck.h5", "puck.drag"), ("ball.h5", "agent.mass")):
        with h5py.File(name) as file:
            assert len(np.unique(file[f"variation.{factor}"])) == len(file["ep_len"]) > 1
            assert len({frame.tobytes() for frame in file["pixels"][: file["ep_len"][0]]}) > 1


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize("arguments", [{}, {"nested": True}])
def test_an_env_that_observes_images_trains(tmp_path, arguments):
    swm.World("test/Lamp-v0", max_episode_steps=6, **arguments).collect(tmp_path / "d.h5", 5)
    model = swm.train(tmp_path / "d.h5", tmp_path / "m", steps=3, batch_size=4, frameskip=1)
    assert model.spec.image and all(weights.isfinite().all() for weights in model.state_dict().values())
