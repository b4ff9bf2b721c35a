"""A suite with its episodes drawn: starts, goals, actions and factor values, in one small file."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.outputs import claimed, output_path, recover, replacing_together
from stable_worldmodel.envs import registry
from stable_worldmodel.envs.settings import StoredScene, WorldSettings
from stable_worldmodel.episode import Arrays, factors_of
from stable_worldmodel.evaluation.staging import Pairs, Staged, Stager, Starts, batch_size, batches, completed
from stable_worldmodel.evaluation.suite import FROM_PYTHON, Suite, located
from stable_worldmodel.shifts import stored_specs
from stable_worldmodel.spaces import Dict
from stable_worldmodel.world import World
from stable_worldmodel.wrapper.default import labels

FORMAT = 2
_MAX_BYTES = 2**32
_ARRAYS_OF_EVERY_FILE = {"hash.npy", "header.npy", "seeds.npy", "actions.npy", "keep.npy"}


def world_settings(suite: Suite) -> WorldSettings:
    """Of the env that a suite names. Only a name given from Python may import its module."""
    with located(suite.source):
        if suite.env is None:
            raise ValueError("name the `env` to test in.")
        name = registry.resolve_typed(suite.env) if suite.source == FROM_PYTHON else registry.resolve(suite.env)
        scene = StoredScene.read(name) if registry.is_scene_file(name) else None
    return WorldSettings(name, suite.env_kwargs or {}, origin=registry.origin_of(name), scene=scene)


def open_world(settings: WorldSettings, image_shape: Any = None) -> World:
    """A World as evaluation needs it, without the shifts that its settings may hold."""
    world = World.from_settings(replace(settings, image_shape=image_shape, shifts=()))
    # Reaching a goal must not end its episode, or staying there could not be scored. Other tasks end as they do.
    world.terminate_on_success = not world.envs.has_goal
    return world


@dataclass(frozen=True)
class TestSet:
    """Attributes:
    suite: with nothing left to the env.
    seeds: per episode; they seed shifts and planners.
    actions: (episodes, goal_offset, ...), the same in every scenario.
    scenes: each (scenarios, episodes, ...): `keep`, and for a simulator `state`, `goal_state` and every
        `variation.<key>`. `keep` is false where the scenario has made the pair trivial or impossible.
    skipped: the scenarios of a lenient suite that turned out impossible, with the reason.
    world: the env, with its scene. None for clips of a recording.
    stored_header: that of the file it was read from, so that saving it again keeps its hash.
    """

    __test__ = False  # not one of pytest's

    suite: Suite
    seeds: np.ndarray
    actions: np.ndarray
    scenes: Arrays
    skipped: dict[str, str]
    world: WorldSettings | None = None
    stored_header: bytes | None = field(default=None, repr=False)

    @property
    def goal_offset(self) -> int:
        return self.actions.shape[1]

    @property
    def budget(self) -> int:
        assert self.suite.budget is not None
        return self.suite.budget

    @classmethod
    def draw(cls, suite: Suite, world: World | None = None) -> TestSet:
        """Fresh episodes, in the suite's env or in `world`."""
        if world is None:
            with open_world(world_settings(suite)) as own:
                return cls.draw(suite, own)
        stager = Stager(completed(suite, world.envs), world)
        with located(suite.source):
            pairs = stager.draw()
        return cls.stage(stager, pairs)

    @classmethod
    def stage(cls, stager: Stager, pairs: Pairs) -> TestSet:
        """Set the pairs up in every scenario."""
        suite = stager.suite
        parts = [pairs.take(rows) for rows in batches(len(pairs.seeds), batch_size(suite))]
        nominal: list[Staged | None] = [None] * len(parts)
        scenarios = []
        scenes: list[Arrays] = []
        skipped: dict[str, str] = {}
        for scenario in suite.scenarios:
            with suite.trying(scenario, skipped):
                staged = [stager.stage(scenario, *each) for each in zip(parts, nominal, strict=True)]
                nominal = nominal if scenes else list(staged)
                arrays = [_as_arrays(part) for part in staged]
                scenes.append({name: np.concatenate([part[name] for part in arrays]) for name in arrays[0]})
                scenarios.append(scenario)
        stacked = {name: np.stack([scene[name] for scene in scenes]) for name in scenes[0]}
        world = _env_alone(stager.world.to_settings())
        suite = replace(
            suite,
            env=world.env_name,
            env_kwargs=dict(world.env_kwargs) or None,
            scenarios=scenarios,
            episodes=len(pairs.seeds),
        )
        return cls(suite, pairs.seeds, pairs.actions, stacked, skipped, world)

    def starts(self, index: int, space: Dict) -> Starts:
        """Of the scenario with this index. A factor that the env has gained since is at its default."""
        if "state" not in self.scenes:
            return Starts(self.seeds, self.suite.options(self.suite.scenarios[index], space))
        scene = {name: values[index] for name, values in self.scenes.items()}
        stored = factors_of(scene)
        for key, values in factors_of(self.scenes).items():
            if key not in space.leaves and not np.array_equal(values[index], values[0]):
                raise ValueError(f"it changes {key}, which is no factor of this env.")
        factors = {key: stored.get(key, default) for key, default in space.defaults(len(self.seeds)).items()}
        return Starts(self.seeds, factors=factors, state=scene["state"], goal=scene.get("goal_state"))

    def _content(self) -> Arrays:
        world = self.world and self.world.to_json()
        header = {"format": FORMAT, "suite": self.suite.to_json(), "skipped": self.skipped, "world": world}
        text = np.frombuffer(self.stored_header or json.dumps(header).encode(), np.uint8)
        return {"header": text, "seeds": self.seeds, "actions": self.actions, **self.scenes}

    @cached_property
    def hash(self) -> str:
        return _hash(self._content())

    def save(self, path: str | Path) -> None:
        """It replaces another test set, but no other file."""
        target = output_path(path)
        with claimed([target], is_test_set), replacing_together([target]) as (draft,):
            self.write(draft)

    def write(self, path: Path) -> None:
        # Most scenarios share most values. In column order those lie side by side, where they compress.
        arrays: dict[str, Any] = {name: np.asfortranarray(values) for name, values in self._content().items()}
        with path.open("wb") as file:
            np.savez_compressed(file, hash=np.array(_hash(arrays)), **arrays)

    @classmethod
    def load(cls, path: str | Path) -> TestSet:
        try:
            arrays = _read_arrays(Path(path).expanduser())
            text = arrays.pop("header").tobytes()
            header = json.loads(text)
            checks.readable(header["format"], FORMAT)
            settings = _suite_settings(header)
            world = _stored_world(header)
            seeds = arrays.pop("seeds")
            actions = arrays.pop("actions")
            skipped = dict(header["skipped"])
        except (ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a usable test set: {str(error).rstrip('.')}.") from error
        return cls(Suite(**settings, source=str(path)), seeds, actions, arrays, skipped, world, stored_header=text)


def is_test_set(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist()) >= _ARRAYS_OF_EVERY_FILE
    except zipfile.BadZipFile:
        return False


def load_suite(source: Any) -> Suite | TestSet:
    """A suite or a frozen test set, from itself, its file or its mapping."""
    if isinstance(source, str | Path) and Path(source).suffix.casefold() == ".npz":
        return TestSet.load(source)
    if not isinstance(source, Suite | TestSet | Mapping | str | Path):
        raise ValueError(f"A suite is a file, a mapping, a Suite or a TestSet, not {source!r:.100}.")
    return source if isinstance(source, TestSet) else Suite.load(source)


def _as_arrays(staged: Staged) -> Arrays:
    starts = staged.starts
    arrays = {"keep": staged.keep, "state": starts.state, "goal_state": starts.goal, **labels(starts.factors)}
    return {name: values for name, values in arrays.items() if values is not None}


def _env_alone(settings: WorldSettings) -> WorldSettings:
    """Without what depends on the model, or on where a scene file lay, so that neither changes the hash."""
    carries_scene = settings.scene is not None and settings.scene.packed is not None
    name = Path(settings.env_name).name if carries_scene else settings.env_name
    return WorldSettings(name, settings.env_kwargs, origin=settings.origin, scene=settings.scene)


def _read_arrays(path: Path) -> Arrays:
    recover(path)
    if not is_test_set(path):
        raise ValueError("it is no archive of a test set's arrays")
    with np.load(path) as file:
        if sum(entry.file_size for entry in file.zip.infolist()) > _MAX_BYTES:
            raise ValueError(f"it unpacks to more than {_MAX_BYTES:,} bytes")
        arrays = {name: np.asarray(values, order="C") for name, values in file.items()}
    arrays.pop("allow_pickle", None)  # NumPy before 2.2 stored this keyword of release 0.2.0 as an array
    if str(arrays.pop("hash")) != _hash(arrays):
        raise ValueError("its content does not match its hash")
    return arrays


def _suite_settings(header: Mapping[str, Any]) -> dict[str, Any]:
    """In format 1, goals were always replayed."""
    stored = checks.entries("suite key", header["suite"], Suite.__dataclass_fields__.keys() - {"source"})
    scenarios = [each | {"shifts": stored_specs(each.get("shifts", ()))} for each in stored["scenarios"]]
    return {"goals": "replayed", "warmup": 0, **stored, "scenarios": scenarios}


def _stored_world(header: Mapping[str, Any]) -> WorldSettings | None:
    if header["format"] == 1:
        suite = header["suite"]
        return WorldSettings.from_json({"env_name": suite["env"], **suite.get("env_kwargs", {})})
    return header["world"] and WorldSettings.from_json(header["world"])


def _hash(arrays: Arrays) -> str:
    digest = sha256()
    for name, values in sorted(arrays.items()):
        digest.update(f"{name} {values.dtype.str} {values.shape}".encode() + values.tobytes())
    return digest.hexdigest()[:16]
