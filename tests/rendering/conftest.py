from pathlib import Path

import numpy as np
import pytest

from stable_worldmodel import envs


@pytest.fixture(scope="session")
def everything_file():
    return Path(__file__).with_name("everything.xml")


@pytest.fixture
def scene(tmp_path):
    """Makes an env, at rest, of a world with a body that has the joint `drive`."""

    def make(world, header="", **arguments):
        path = tmp_path / "scene.xml"
        actuator = '<actuator><motor joint="drive" ctrlrange="-1 1"/></actuator>'
        path.write_text(f"<mujoco>{header}<worldbody>{world}</worldbody>{actuator}</mujoco>")
        env = envs.make_batch(str(path), reset_noise=0, **arguments)
        env.reset(np.arange(1))
        return env

    return make
