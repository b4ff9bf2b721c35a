"""Envs that step in Python, collected on several cores."""

import subprocess
import sys

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel.world import batches, processes

SCRIPT = """
import os, pathlib, sys, time
import gymnasium as gym, numpy as np, stable_worldmodel as swm
from stable_worldmodel._internal import helpers
from stable_worldmodel.world import processes

print("the script ran")
processes.STARTING_SECONDS, processes._TASK_SECONDS = 1e-6, 1e-6
CALLER, FOLDER, FAULT = os.getpid(), pathlib.Path(sys.argv[1]), sys.argv[2]

class Mine(gym.Env):
    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        observation, info = self.look()
        return observation, float(action[0]), False, False, info

    def look(self):
        is_helper = os.getpid() != CALLER
        self.calls = getattr(self, "calls", 0) + 1
        if is_helper and FAULT == "dies" and self.calls > 40:
            os._exit(1)
        offset = is_helper and FAULT == "differs"
        return np.float32([self.np_random.random() + offset]), {"by_helper": is_helper}

gym.register("Mine-v0", Mine)
swm.collect("Mine-v0", FOLDER / "one.h5", 400, max_episode_steps=3, workers=1)

is_ready = helpers._Helper.is_ready
def wait_until_started(helper):
    while helper.process.poll() is None and not (helper.folder / "ready").exists():
        time.sleep(0.01)
    return is_ready(helper)
helpers._Helper.is_ready = wait_until_started
swm.collect("Mine-v0", FOLDER / "two.h5", 400, max_episode_steps=3, workers=2)
"""


@pytest.mark.parametrize("fault", ["none", "dies", "differs"])
def test_a_script_without_a_main_guard_gets_the_same_episodes(tmp_path, content, monkeypatch, fault):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    done = subprocess.run([sys.executable, tmp_path / "script.py", tmp_path, fault], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "the script ran\n", "")
    one, two = content(tmp_path / "one.h5"), content(tmp_path / "two.h5")
    assert two.pop("by_helper").any() == (fault != "differs")
    assert all(one[name].tobytes() == values.tobytes() for name, values in two.items())
    assert not list((tmp_path / "tmp").iterdir())


def test_threads_that_wait_hand_over_without_changing_the_file(tmp_path, rooms, assert_same, monkeypatch):
    monkeypatch.setattr(batches, "_MEASURED_SECONDS", 0)
    monkeypatch.setattr(batches, "STARTING_SECONDS", -np.inf)
    monkeypatch.setattr(batches, "_BUSY_ENOUGH", np.inf)
    handed_over = []

    def play_alone(world, options, rest, size, workers):
        handed_over.extend(rest)
        return processes.play_with_helpers(world, options, rest, size, workers=1)

    monkeypatch.setattr(batches, "play_with_helpers", play_alone)
    world = swm.World("swm/TwoRoom-v1", image_shape=32, max_episode_steps=24)
    world.envs.batch_size = 2
    world.collect(tmp_path / "a.h5", 30, options={"variation": "all"}, workers=2)
    assert handed_over
    assert_same(tmp_path / "a.h5", rooms)
