"""Datasets that version 0.2.0 wrote: four TwoRoom episodes, those without the second, and two of a user's."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from stable_worldmodel import data
from stable_worldmodel.data.identity import TrainedOn, episode_ids
from stable_worldmodel.data.reader import EpisodeReader

FOLDER = Path(__file__).with_name("released")
AS_THEN = {"image_shape": 28, "max_episode_steps": 10}


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copy(FOLDER / "rooms.h5", tmp_path / "old.h5"))


def test_it_is_continued_with_the_episodes_of_today(tmp_path, old, collect, content):
    assert data.inspect_dataset(old, verify=True)["episodes"] == 4
    continued, fresh = content(collect(old, 7, **AS_THEN)), content(collect(tmp_path / "new.h5", 7, **AS_THEN))
    assert continued.keys() == content(FOLDER / "rooms.h5").keys()
    np.testing.assert_equal(continued, {name: fresh[name] for name in continued})


def test_a_glob_stands_for_the_factors_of_then_and_a_newer_factor_is_refused(old, collect):
    assert data.inspect_dataset(collect(old, 2, seed=1, variation="*color", **AS_THEN))["episodes"] == 6
    with pytest.raises(ValueError, match=r"older than the factor light\.color"):
        collect(old, 2, seed=2, variation="light.color", **AS_THEN)


def test_it_merges_with_a_new_file_and_is_rerendered(tmp_path, old, collect, content):
    new = collect(tmp_path / "new.h5", 6, **AS_THEN)
    np.testing.assert_equal(content(data.merge_datasets([old, new], tmp_path / "both.h5")), content(new))
    redrawn = data.rerender_dataset(old, tmp_path / "again.h5")
    assert np.array_equal(content(redrawn)["pixels"], content(old)["pixels"])
    assert np.array_equal(episode_ids(EpisodeReader(redrawn)), episode_ids(EpisodeReader(new))[:4])


def test_what_it_deleted_does_not_come_back(tmp_path, collect):
    path = shutil.copy(FOLDER / "deleted.h5", tmp_path / "a.h5")
    with pytest.raises(ValueError, match="would come back"):
        collect(path, 4, **AS_THEN)
    assert data.inspect_dataset(collect(collect(path, 1, seed=1, **AS_THEN), 2, seed=1, **AS_THEN))["episodes"] == 5


def test_its_models_know_their_training_episodes_in_any_copy(tmp_path, old):
    trained = TrainedOn.from_json(
        {"train": [0, 2], "validation": [1], "fingerprints": [615216398, 248771891, 105418078]}
    )
    noise = [{"target": "observation", "mode": "gauss", "params": {"sigma": 9}}]
    for path, expected in [(old, [True, False, True, False]), (FOLDER / "own.h5", [False, True])]:
        shifted = data.shift_dataset(path, tmp_path / f"noisy-{path.name}", noise)
        assert trained.holds(EpisodeReader(path)).tolist() == trained.holds(EpisodeReader(shifted)).tolist() == expected
