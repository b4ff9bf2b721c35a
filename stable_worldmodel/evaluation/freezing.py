"""Writing a test set to its file, and as an ordinary dataset for other frameworks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel.data import write_dataset
from stable_worldmodel.envs import is_mjcf
from stable_worldmodel.evaluation import bench
from stable_worldmodel.evaluation.standard import standard_suite
from stable_worldmodel.evaluation.suite import Suite, blame
from stable_worldmodel.evaluation.testsets import TestSet, load_suite, make_world


def freeze(
    source: Any,
    out: Path,
    episodes: int | None,
    seed: int | None,
    export: Any,
    image_shape: Any,
    overwrite: bool,
) -> Path:
    if out.suffix.casefold() != ".npz":
        raise ValueError(f"A test set's file name ends in .npz; got {out}.")
    if is_mjcf(source) or (
        isinstance(source, str) and not Path(source).expanduser().is_file() and not Path(source).suffix
    ):
        pixels = make_world(Suite(source, source="the test set"), image_shape).image_shape is not None
        source = standard_suite(source, pixels)
    given = load_suite(source)
    if isinstance(given, TestSet) and (episodes, seed) != (None, None):
        raise ValueError("A frozen test set has its own episodes; `episodes` and `seed` do not apply.")
    frozen = given if isinstance(given, TestSet) else TestSet.draw(given.resized(episodes, seed))
    if out.exists() and not overwrite and TestSet.load(out).hash != frozen.hash:
        raise ValueError(f"{out} holds another test set. Choose another name, or pass overwrite to replace it.")
    frozen.save(out)
    if export is not None:
        write_dataset(export, _replays(frozen, image_shape), overwrite)
    return out


def _replays(testset: TestSet, image_shape: Any) -> Iterator[dict[str, Any]]:
    """Every kept episode of every scenario. Adversarial ones are left out, since they need a model."""
    suite, world, names = testset.suite, make_world(testset.suite, image_shape), None
    for index, scenario in enumerate(suite.scenarios):
        if any(shift["mode"] == "adversarial" for shift in scenario.shifts):
            continue
        aim = {"keys": ["pixels"]} if world.image_shape else {}
        with blame(suite.source, f"scenario {scenario.name!r}"):
            world.set_shifts(
                [s | {"params": aim | s["params"]} if s["target"] == "observation" else s for s in scenario.shifts]
            )
        for rows in bench.batches(len(testset.seeds), 32):
            replay = testset.run(world, index, bench.ReplayPolicy(testset.actions[rows]), suite.goal_offset, rows)
            names = names or list(replay.columns)
            goals = world.envs.goal_frames(world.image_shape) if world.image_shape else None
            for i in np.flatnonzero(testset.scenes["keep"][index, rows]):
                first, length = replay.offsets[i], replay.lengths[i]
                episode: dict[str, Any] = {name: replay.columns[name][first : first + length] for name in names}
                if goals is not None:
                    episode["goal"] = np.repeat(goals[i, None], length, axis=0)
                yield episode | {"scenario": scenario.name}
