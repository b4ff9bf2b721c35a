"""Random sequences of collect, edit, split and train lose no episode, and never test on one that was trained on.

The judge knows an episode by its actions alone, read with plain h5py, which is not how the package knows it.
"""

import json
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, multiple, precondition, rule

import stable_worldmodel as swm
from stable_worldmodel import data
from stable_worldmodel.data.identity import TrainedOn
from stable_worldmodel.data.reader import EpisodeReader

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")

REFUSALS = ("Cannot add", "in another way", "held out", "would be empty", "would be left", "no env", "already under")


def episodes_in(path, names=("action",)):
    with h5py.File(path) as file:
        spans = zip(file["ep_offset"][:], file["ep_len"][:], strict=True)
        columns = {name: file[name][:] for name in names}
    return [{name: values[first : first + length] for name, values in columns.items()} for first, length in spans]


def keys_in(path):
    return [episode["action"][:-1].tobytes() for episode in episodes_in(path)]


@dataclass
class File:
    """What it must hold, and what was taken out of it or of the files that it was made from."""

    path: Path
    keys: list[bytes]
    removed: set[bytes]


class Workbench(RuleBasedStateMachine):
    files = Bundle("files")

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.known = []
        self.model = None
        self.names = (self.folder / f"{number}.h5" for number in range(1000))

    def teardown(self):
        shutil.rmtree(self.folder)

    def attempt(self, command, *arguments, **keywords):
        """None if the command refuses, as it may."""
        try:
            return command(*arguments, **keywords)
        except ValueError as error:
            assert any(words in str(error) for words in REFUSALS), error
            return None

    def made(self, path, keys, *sources):
        if path is None:
            return multiple()
        removed = {key for source in sources for key in [*source.keys, *source.removed]} - set(keys)
        self.known.append(File(path, keys, removed))
        return self.known[-1]

    def collect_into(self, path, episodes, seed):
        small = {"image_shape": 16, "max_episode_steps": 9, "policy": "random", "workers": 1}
        return self.attempt(swm.collect, "swm/TwoRoom-v1", path, episodes, "agent.speed", seed, **small)

    @initialize(target=files)
    def begin(self):
        path = self.collect_into(next(self.names), 8, seed=0)
        return self.copy_and_merge_back(self.made(path, keys_in(path)), change="rerender", seed=0)

    @rule(file=files, episodes=st.sampled_from([4, 8, 11]), seed=st.integers(0, 1))
    def collect(self, file, episodes, seed):
        self.collect_into(file.path, episodes, seed)
        added = keys_in(file.path)[len(file.keys) :]
        assert len(set(added)) == len(added) and set(added).isdisjoint([*file.keys, *file.removed])
        file.keys += added

    @rule(target=files, file=files, picks=st.sets(st.integers(0, 99), min_size=1, max_size=5), keep=st.booleans())
    def select_or_delete(self, file, picks, keep):
        chosen = sorted({pick % len(file.keys) for pick in picks})
        command = data.select_episodes if keep else data.delete_episodes
        path = self.attempt(command, file.path, next(self.names), episodes=chosen)
        return self.made(path, [key for number, key in enumerate(file.keys) if (number in chosen) == keep], file)

    @rule(target=files, file=files, change=st.sampled_from(["rerender", "shift", "strip"]), seed=st.integers(0, 9))
    def copy_and_merge_back(self, file, change, seed):
        out = next(self.names)
        if change == "rerender":
            path = self.attempt(data.rerender_dataset, file.path, out, variation_values={"door.color": [seed * 9] * 3})
        elif change == "shift":
            noise = {"target": "observation", "mode": "gauss", "params": {"sigma": 9}, "seed": seed}
            path = self.attempt(data.shift_dataset, file.path, out, [noise])
        else:
            with h5py.File(file.path) as stored:
                names = {"pixels", "state", "clean.state", "action"} & stored.keys()
            path = data.write_dataset(out, episodes_in(file.path, names))
        copy = self.made(path, list(file.keys), file)
        return multiple() if path is None else multiple(copy, *self.merged(file, copy))

    @rule(target=files, one=files, other=files)
    def merge(self, one, other):
        return multiple(*self.merged(one, other))

    def merged(self, one, other):
        path = self.attempt(data.merge_datasets, [one.path, other.path], next(self.names))
        if path is None:
            return []
        keys = keys_in(path)
        assert keys[: len(one.keys)] == one.keys and set(keys) == {*one.keys, *other.keys}
        return [self.made(path, keys, one, other)]

    @rule(target=files, file=files, seed=st.integers(0, 9), by_range=st.booleans())
    def split(self, file, seed, by_range):
        has_labels = "variation.agent.speed" in data.inspect_dataset(file.path)["columns"]
        how = {"ranges": {"agent.speed": [7, 11]}} if by_range and has_labels else {"fraction": 0.3, "seed": seed}
        paths = self.attempt(data.split_dataset, file.path, next(self.names), next(self.names), **how)
        if paths is None:
            return multiple()
        train, test = map(keys_in, paths)
        assert Counter(train + test) == Counter(file.keys) and set(train).isdisjoint(test)
        return multiple(self.made(paths[0], train, file), self.made(paths[1], test, file))

    @precondition(lambda self: self.model is None)
    @rule(file=files)
    def train(self, file):
        folder = self.folder / "model"
        tiny = {"observations": ["state"], "frameskip": 1, "steps": 3, "batch_size": 2, "heads": [], "validation": 0.3}
        if len(set(file.keys)) > 1:
            swm.train(file.path, folder, progress=False, **tiny)
            split = json.loads((folder / "split.json").read_text())
            assert sorted(split["train"] + split["validation"]) == list(range(len(file.keys)))
            trained_keys = {file.keys[number] for number in split["train"]}
            assert trained_keys.isdisjoint(file.keys[number] for number in split["validation"])
            self.model = TrainedOn.from_json(split), trained_keys

    @invariant()
    def files_hold_what_they_should_and_the_model_knows_its_own(self):
        for file in self.known:
            assert keys_in(file.path) == file.keys
            if self.model:
                trained_on, trained_keys = self.model
                with EpisodeReader(file.path) as reader:
                    assert np.array_equal(trained_on.holds(reader), [key in trained_keys for key in file.keys])


TestAnySequence = Workbench.TestCase
TestAnySequence.settings = settings(max_examples=6, stateful_step_count=10, suppress_health_check=list(HealthCheck))
