"""Test episodes taken from a dataset's held-out episodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.episode import LABEL, Episodes, factors_of
from stable_worldmodel.evaluation.suite import Suite, blame
from stable_worldmodel.evaluation.testsets import TestSet, worth_keeping
from stable_worldmodel.variation import take
from stable_worldmodel.world import World
from stable_worldmodel.world.replay import fingerprints, require_same_picture
from stable_worldmodel.wrapper.default import labels


def clips(dataset: Any, starts: np.ndarray, steps: int, names: Sequence[str]) -> Episodes:
    rows = (starts[:, None] + np.arange(steps + 1)).ravel()
    return Episodes(np.full(len(starts), steps + 1), {name: dataset.read(name, rows) for name in names})


def _candidates(suite: Suite, dataset: Any, trained_on: Sequence[int]) -> np.ndarray:
    """Start rows in random order, taking turns among the episodes that the model never saw."""
    unseen = ~np.isin(fingerprints(dataset), trained_on)
    if not unseen.any():
        raise ValueError(f"The model was trained on every episode of {dataset.path}; test on other episodes.")
    rng, room = np.random.default_rng(suite.seed), (dataset.lengths - suite.goal_offset).clip(0) * unseen
    episodes = rng.permutation(np.flatnonzero(room))[: 20 * suite.episodes]
    if not len(episodes):
        raise ValueError(f"No held-out episode of {dataset.path} has the {suite.goal_offset} steps of goal_offset.")
    each = max(-(-20 * suite.episodes // len(episodes)), 4)
    starts = [dataset.offsets[e] + rng.choice(room[e], min(each, room[e]), replace=False) for e in episodes]
    return np.concatenate(starts)[np.argsort(np.concatenate([np.arange(len(part)) for part in starts]), kind="stable")]


def from_dataset(suite: Suite, dataset: Any, trained_on: Sequence[int], world: World | None) -> TestSet:
    """With a world, starts and factors are restored in it. Without, `scenes['row']` says where clips start."""
    starts, steps = _candidates(suite, dataset, trained_on), suite.goal_offset
    factors = [name for name in dataset.column_names if name.startswith(LABEL)]
    if world is not None:
        with blame(suite.source):
            starts = starts[worth_keeping(suite, world.envs, clips(dataset, starts, steps, ["sim_state", *factors]))]
    # One start an episode, since two from the same one would not be independent.
    firsts = np.unique(np.searchsorted(dataset.offsets, starts, "right"), return_index=True)[1]
    starts = starts[np.sort(firsts)[: suite.episodes]]
    if len(starts) < 2:
        raise ValueError(f"{dataset.path} has fewer than two held-out episodes with an unsolved start.")
    suite, seeds = (
        replace(suite, episodes=len(starts)),
        episode_seeds(suite.seed, range(len(starts)), test=True),
    )
    actions = dataset.read("action", starts[:, None] + np.arange(steps))
    if world is None:
        for scenario in suite.scenarios:
            if scenario.options(suite.variation_values) or any(
                shift["target"] != "observation" for shift in scenario.shifts
            ):
                raise ValueError(
                    f"{suite.source}, scenario {scenario.name!r}: {dataset.path} holds no simulator state, "
                    "so only observation shifts can be applied to it."
                )
        scenes = {"keep": np.ones(len(starts), bool), "row": starts}
        return TestSet(suite, seeds, actions, {k: np.tile(v, (len(suite.scenarios), 1)) for k, v in scenes.items()}, {})

    env: Any = world.envs
    recorded = labels(env.variation_space.defaults(len(starts))) | {
        name: dataset.read(name, starts) for name in factors
    }
    recorded["state"] = dataset.read("sim_state", starts)
    if "pixels" in dataset.column_names and dataset.provenance and not dataset.provenance["world"]["shifts"]:
        first = take(factors_of(recorded), [0])
        require_same_picture(env, recorded["state"][:1], first, dataset.read("pixels", starts[:1]), str(dataset.path))
    return TestSet.stage(suite, world, seeds, actions, recorded)
