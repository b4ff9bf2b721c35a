"""Writing a test set to its file, and as an ordinary dataset for other frameworks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal.outputs import claimed, output_path, replacing_together
from stable_worldmodel.data import write_dataset
from stable_worldmodel.data.hdf5.file import is_ours as is_dataset
from stable_worldmodel.envs import registry
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.evaluation.arguments import Goals
from stable_worldmodel.evaluation.staging import batches
from stable_worldmodel.evaluation.standard import standard_suite
from stable_worldmodel.evaluation.suite import located
from stable_worldmodel.evaluation.testsets import TestSet, is_test_set, load_suite, open_world
from stable_worldmodel.policy import ReplayPolicy
from stable_worldmodel.shifts import ShiftSpec
from stable_worldmodel.world import World

_EPISODES_AT_ONCE = 32


def freeze(
    source: Any,
    out: Path,
    episodes: int | None,
    seed: int | None,
    goals: Goals | None,
    export: Path | None,
    image_shape: Any,
    overwrite: bool,
) -> None:
    if out.suffix.casefold() != ".npz":
        raise ValueError(f"A test set's file name ends in .npz; got {out}.")
    targets = [output_path(path) for path in (out, export) if path is not None]

    def is_ours(path: Path) -> bool:
        return is_test_set(path) if path == targets[0] else is_dataset(path)

    with claimed(targets, is_ours):
        if export is not None and _holds_something(targets[1]) and not overwrite:
            raise ValueError(f"{export} exists. Choose another name, or pass overwrite to replace it.")
        testset = _test_set(source, episodes, seed, goals, image_shape)
        if _holds_something(targets[0]) and not overwrite and TestSet.load(targets[0]).hash != testset.hash:
            raise ValueError(f"{out} holds another test set. Choose another name, or pass overwrite to replace it.")
        with replacing_together(targets) as drafts:
            testset.write(drafts[0])
            if export is not None:
                _export(testset, drafts[1], image_shape)


def _holds_something(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _test_set(source: Any, episodes: int | None, seed: int | None, goals: Goals | None, image_shape: Any) -> TestSet:
    if _names_an_env(source):
        source = standard_suite(str(source), image_shape)
    given = load_suite(source)
    if not isinstance(given, TestSet):
        return TestSet.draw(given.resized(episodes, seed, goals))
    if (episodes, seed, goals) != (None, None, None):
        raise ValueError("A frozen test set has its own episodes; `episodes`, `seed` and `goals` do not apply.")
    return given


def _names_an_env(source: Any) -> bool:
    if registry.is_scene_file(source):
        return True
    if not isinstance(source, str) or Path(source).expanduser().is_file():
        return False
    return Path(source).suffix.casefold() not in (".yaml", ".yml", ".json", ".npz")


def _export(testset: TestSet, path: Path, image_shape: Any) -> None:
    assert testset.world is not None
    with open_world(testset.world, image_shape) as world:
        observations = [key for key in world.single_observation_space if key not in world.envs.goal_images.values()]
        write_dataset(path, _replays(testset, world), observations=observations)


def _replays(testset: TestSet, world: World) -> Iterator[dict[str, Any]]:
    """Every kept episode of every scenario, but for the scenarios that attack a model."""
    suite = testset.suite
    names: list[str] = []
    for index, scenario in enumerate(suite.scenarios):
        shifts = [*suite.shifts, *scenario.shifts]
        if any(shift.shift_class.needs_actor for shift in shifts):
            continue
        with located(suite.source, f"scenario {scenario.name!r}"):
            world.set_shifts([_on_pixels(shift) if world.image_shape else shift for shift in shifts])
        starts = testset.starts(index, world.envs.variation_space)
        kept = np.flatnonzero(testset.scenes["keep"][index])
        for some in batches(len(kept), _EPISODES_AT_ONCE):
            policy = ReplayPolicy(testset.actions[kept[some]])
            replay = starts.take(kept[some]).play(world, policy, testset.goal_offset, stride=1).episodes
            names = names or list(replay.columns)
            goals = _goal_images(world)
            for number, (first, length) in enumerate(zip(replay.offsets, replay.lengths, strict=True)):
                episode = {name: replay.columns[name][first : first + length] for name in names}
                episode |= {name: np.repeat(frames[[number]], length, axis=0) for name, frames in goals.items()}
                yield {**episode, "scenario": scenario.name}


def _on_pixels(shift: ShiftSpec) -> ShiftSpec:
    return shift.with_params(keys=["pixels"]) if shift.target == "observation" and not shift.keys else shift


def _goal_images(world: World) -> dict[str, np.ndarray]:
    """Of the episodes that were run last, by column."""
    env = world.envs
    if not isinstance(env, Simulator) or world.image_shape is None:
        return {}
    images = {name: env.goal_frames(world.image_shape, env.views[column]) for column, name in env.goal_images.items()}
    return {name: frames for name, frames in images.items() if frames is not None}
