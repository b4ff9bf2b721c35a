"""A suite with its episodes drawn: starts, goals, actions and factor values, in one small file."""

import json
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import write_arrays
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.base import Simulator
from stable_worldmodel.episode import Arrays, Episodes, factors_of
from stable_worldmodel.evaluation import bench
from stable_worldmodel.evaluation.suite import Scenario, Suite, blame
from stable_worldmodel.policy import BasePolicy
from stable_worldmodel.variation import Factors, Variation, take
from stable_worldmodel.world import World
from stable_worldmodel.wrapper.default import labels

FORMAT = 1
_MAX_BYTES = 2**32


def make_world(suite: Suite, image_shape: Any = None) -> World:
    with blame(suite.source):
        if suite.env is None:
            raise ValueError("name the `env` to test in.")
        world = World(suite.env, image_shape=image_shape, **suite.env_kwargs or {})
    # Reaching a goal must not end its episode, or staying there could not be scored. Other tasks end as they do.
    world.terminate_on_success = not getattr(world.envs, "has_goal", False)
    return world


@dataclass(frozen=True)
class TestSet:
    """Attributes:
    seeds: per episode; they seed shifts and planners.
    actions: (episodes, goal_offset, ...), the same in every scenario.
    scenes: each (scenarios, episodes, ...): `keep`, and for a simulator `state`, `goal_state` and every
        `variation.<key>`. `keep` is false where the scenario has made the pair trivial.
    skipped: the scenarios of a lenient suite that turned out impossible, with the reason.
    """

    __test__ = False  # not one of pytest's

    suite: Suite
    seeds: np.ndarray
    actions: np.ndarray
    scenes: Arrays
    skipped: dict[str, str]

    @classmethod
    def draw(cls, suite: Suite, world: World | None = None) -> "TestSet":
        """Fresh episodes from the test stream, which shares no seed with any dataset."""
        world = world or make_world(suite)
        env, policy = world.envs, world.envs.collection_policy()
        world.set_shifts([])
        seeds: list[np.ndarray] = []
        actions: list[np.ndarray] = []
        tried, size = 0, max(suite.episodes, 16)
        while sum(map(len, seeds)) < suite.episodes:
            if tried > 200 * size:
                raise ValueError(
                    f"{suite.source}: after {tried:,} tries, too few pairs are worth planning; raise goal_offset."
                )
            batch = episode_seeds(suite.seed, range(tried, tried := tried + size), test=True)
            with blame(suite.source):
                episodes = bench.run(
                    world,
                    policy,
                    suite.goal_offset,
                    batch,
                    suite.scenarios[0].options(suite.variation_values),
                )
                keep = worth_keeping(suite, env, episodes)
            rows, real = bench.grid(episodes, np.arange(1, suite.goal_offset + 1))
            taken = bench.read(episodes, "action", np.where(real, rows - 1, episodes.offsets[:, None]))
            seeds, actions = [*seeds, batch[keep]], [*actions, taken[keep]]
        return cls.stage(
            suite, world, np.concatenate(seeds)[: suite.episodes], np.concatenate(actions)[: suite.episodes]
        )

    @classmethod
    def stage(
        cls,
        suite: Suite,
        world: World,
        seeds: np.ndarray,
        actions: np.ndarray,
        recorded: Arrays | None = None,
    ) -> "TestSet":
        """Set up each scenario. Goals come from replaying the actions in it, so they can be reached in it."""
        scenes, scenarios, skipped = [], [], dict[str, str]()
        for scenario in suite.scenarios:
            with suite.trying(scenario, skipped):
                scenes.append(_scene(suite, scenario, world, seeds, actions, recorded))
                scenarios.append(scenario)
        stacked = {name: np.stack([scene[name] for scene in scenes]) for name in scenes[0]}
        return cls(replace(suite, scenarios=scenarios, env=world.env_name), seeds, actions, stacked, skipped)

    def run(
        self, world: World, index: int, policy: BasePolicy, steps: int, rows: np.ndarray, stride: int = 1
    ) -> Episodes:
        """Some of a scenario's episodes, under the world's current shifts."""
        scene = {name: values[index] for name, values in self.scenes.items()}
        if "state" not in scene:
            options = self.suite.scenarios[index].options(self.suite.variation_values, world.envs.variation_space)
            return bench.run(world, policy, steps, self.seeds[rows], options, stride=stride)
        return bench.run(
            world, policy, steps, self.seeds[rows], *bench.given_scene(scene, factors_of(scene), rows), stride
        )

    def _content(self) -> Arrays:
        header = {"format": FORMAT, "suite": self.suite.plain(), "skipped": self.skipped}
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        return {"header": text, "seeds": self.seeds, "actions": self.actions, **self.scenes}

    @cached_property
    def hash(self) -> str:
        return _hash(self._content())

    def save(self, path: str | Path) -> None:
        content = self._content()
        write_arrays(Path(path).expanduser(), {"hash": np.array(_hash(content)), **content})

    @classmethod
    def load(cls, path: str | Path) -> "TestSet":
        try:
            with np.load(Path(path).expanduser()) as file:
                if sum(entry.file_size for entry in file.zip.infolist()) > _MAX_BYTES:
                    raise ValueError(f"it unpacks to more than {_MAX_BYTES:,} bytes")
                arrays = dict(file)
            stored = str(arrays.pop("hash"))
            header = json.loads(arrays["header"].tobytes())
            checks.readable(header["format"], FORMAT)
            if _hash(arrays) != stored:
                raise ValueError("its content does not match its hash")
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a usable test set: {error}.") from error
        del arrays["header"]
        suite = Suite(**header["suite"], source=str(path))
        result = cls(suite, arrays.pop("seeds"), arrays.pop("actions"), arrays, header["skipped"])
        vars(result)["hash"] = stored
        return result


def load_suite(source: Any) -> Suite | TestSet:
    """A suite or a frozen test set, from itself, its file or its mapping."""
    if isinstance(source, str | Path) and Path(source).suffix.casefold() == ".npz":
        return TestSet.load(source)
    return source if isinstance(source, TestSet) else Suite.load(source)


def _hash(arrays: Arrays) -> str:
    digest = sha256()
    for name, values in sorted(arrays.items()):
        digest.update(f"{name} {values.dtype.str} {values.shape}".encode() + values.tobytes())
    return digest.hexdigest()[:16]


def _ends(episodes: Episodes) -> tuple[np.ndarray, np.ndarray, Factors]:
    states, first = episodes.columns["sim_state"], episodes.offsets
    return states[first], states[first + episodes.lengths - 1], take(factors_of(episodes.columns), first)


def worth_keeping(suite: Suite, env: Any, episodes: Episodes) -> np.ndarray:
    offered = [name.removeprefix("pairs_") for name in dir(env) if name.startswith("pairs_")]
    conditions = [getattr(env, f"pairs_{checks.choose('kind of pairs', suite.pairs, offered)}")] if suite.pairs else []
    if not getattr(env, "has_goal", False):
        return np.ones(len(episodes.lengths), bool)
    start, goal, factors = _ends(episodes)
    kept = [condition(start, goal, factors) for condition in (env.worth_planning, *conditions)]
    return np.all(kept, axis=0) & ~env.reached(start, goal, factors)


def _over_recorded(env: Any, options: Any, recorded: Arrays, seeds: np.ndarray) -> tuple[Factors, np.ndarray]:
    """A scenario's factors over the recorded ones, and which recorded states its pins leave possible."""
    space, stored = env.variation_space, factors_of(recorded)
    variation = Variation(space, options, always=())
    on_starts = [
        rule
        for rule in variation.constraints
        if rule.refused_pins and any(space.leaves[key].kind == "start" for key in rule.keys)
        if variation.ranges.keys().isdisjoint(rule.keys)
    ]
    variation.constraints = [rule for rule in variation.constraints if rule not in on_starts]
    factors, here = variation.redraw(stored, seeds), env.labels_for("state", recorded["state"])
    # A state that broke a rule already, as bodies in contact do, is not the scenario's doing.
    kept = [rule.holds(factors | here) | ~rule.holds(stored | here) for rule in on_starts]
    return factors, np.all(kept, axis=0)


def _scene(
    suite: Suite,
    scenario: Scenario,
    world: World,
    seeds: np.ndarray,
    actions: np.ndarray,
    recorded: Arrays | None,
) -> Arrays:
    env, options, pins = world.envs, scenario.options(suite.variation_values, world.envs.variation_space), None
    possible: Any = True
    if recorded is not None:
        pins, possible = _over_recorded(env, options, recorded, seeds)
        options = {"state": recorded["state"]}
    dynamics = [shift for shift in scenario.shifts if shift["target"] == "dynamics"]
    world.set_shifts(dynamics)
    episodes = bench.run(world, bench.ReplayPolicy(actions), suite.goal_offset, seeds, options, pins)
    scene = {"keep": worth_keeping(suite, env, episodes) & possible}
    if isinstance(env, Simulator):
        start, goal, factors = _ends(episodes)
        # Factors are stored as they were before the shifts, which are applied again at every run.
        scene |= {"state": start, **labels(factors | world.pipeline.unshifted())}
        if env.has_goal:
            scene["goal_state"] = goal
    return scene
