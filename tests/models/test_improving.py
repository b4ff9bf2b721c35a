"""Collecting in rounds."""

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel.experiment.improving import collect_in_rounds

TRAIN = {"steps": 300, "frameskip": 2, "model_args": {"width": 32, "depth": 1}}


def test_the_planners_round_outlasts_the_first_policy_and_a_second_run_adds_nothing(tmp_path):
    path = tmp_path / "poles.h5"
    settings = {"rounds": 1, "train": TRAIN, "plan": {"action_noise": 0.05, "n_steps": 2}, "max_episode_steps": 60}
    collect_in_rounds("CartPole-v1", path, 120, **settings, workers=1)
    with swm.data.load_dataset(path) as dataset:
        first, planned = np.split(dataset.lengths, 2)
    assert planned.mean() > 1.5 * first.mean()

    stored = path.read_bytes()
    collect_in_rounds("CartPole-v1", path, 120, **settings, workers=1)
    assert path.read_bytes() == stored


@pytest.mark.parametrize("wrong", [{"plan": {"horizn": 3}}, {"train": {"model": "prts"}}, {"rounds": 60}])
def test_wrong_settings_are_found_before_anything_is_collected(wrong, tmp_path):
    with pytest.raises(ValueError, match=r"horizon|parts|episodes"):
        collect_in_rounds("CartPole-v1", tmp_path / "poles.h5", 100, **wrong)
    assert not list(tmp_path.iterdir())
