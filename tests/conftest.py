import os
from pathlib import Path

import pytest
from hypothesis import settings

import stable_worldmodel as swm

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared_data(root):
    folder = root.parent / "shared" / "data"
    if not folder.exists():
        pytest.skip("the peer's sample files are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """TwoRoom at 32 px with its colours drawn."""
    path = tmp_path_factory.mktemp("small") / "data.h5"
    return swm.collect("swm/TwoRoom-v1", path, 60, "*color", image_shape=32, max_episode_steps=40)


@pytest.fixture(scope="session")
def small_model(small_data):
    """The folder of a default model that has barely been trained on `small_data`."""
    swm.train(small_data, small_data.parent / "model", steps=120, batch_size=32)
    return small_data.parent / "model"
