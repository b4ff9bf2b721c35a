"""The record of where a dataset's episodes came from, kept true as they are added, chosen and joined."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import metadata
from typing import Any

import numpy as np

from stable_worldmodel._internal.records import from_json, plain, to_json
from stable_worldmodel.envs.settings import StoredScene, WorldSettings

Json = dict[str, Any]
ShiftRecord = Json
"""A shift's spec as files hold it."""

Region = dict[str, list[Any]]
"""Factor to [low, high]."""

_BESIDE_THE_WORLD = ("renderer", "origin", "scene")
_LIBRARIES = ("stable-worldmodel", "numpy", "numba", "gymnasium", "pymunk", "mujoco", "mujoco-warp", "h5py")


@cache
def versions() -> dict[str, str]:
    return {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}


@dataclass(frozen=True)
class RunVariation:
    """The factor values that a run's episodes hold.

    Attributes:
        ranges: the drawn factors. Selecting by one narrows its range to the values that are left.
        pinned: factor to value.
        excluded: regions that were split off.
        drawn_from: for a narrowed factor, the range that its values are a fair sample of.
    """

    ranges: Region = field(default_factory=dict)
    pinned: Json = field(default_factory=dict)
    excluded: tuple[Region, ...] = ()
    drawn_from: Region = field(default_factory=dict)

    def to_json(self) -> Json:
        return {name: entry for name, entry in to_json(self).items() if entry or name in ("ranges", "pinned")}


@dataclass(frozen=True)
class Run:
    """The episodes of one seed that were collected in one way.

    Attributes:
        episodes: their numbers in the file, as [first, stop) spans.
        diverged: the seeds of the episodes that were left out because their simulation diverged.
    """

    seed: int
    options: Json = field(default_factory=dict)
    variation: RunVariation = field(default_factory=RunVariation)
    policy: Json = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    episodes: tuple[tuple[int, int], ...] = ()
    diverged: tuple[int, ...] = ()

    def episode_numbers(self) -> np.ndarray:
        return np.concatenate([np.arange(0), *(np.arange(first, stop) for first, stop in self.episodes)])

    def without_episodes(self) -> Run:
        return replace(self, episodes=(), diverged=())

    def extended(self, episodes: np.ndarray, diverged: Sequence[int] = ()) -> Run:
        """With these rising episode numbers, which follow those that it has."""
        spans = list(self.episodes)
        for numbers in np.split(episodes, np.flatnonzero(np.diff(episodes) > 1) + 1) if len(episodes) else ():
            first = int(numbers[0])
            if spans and spans[-1][1] == first:
                first = spans.pop()[0]
            spans.append((first, int(numbers[-1]) + 1))
        return replace(self, episodes=tuple(spans), diverged=tuple(dict.fromkeys([*self.diverged, *diverged])))

    def to_json(self) -> Json:
        stored = plain(vars(self) | {"variation": self.variation.to_json()})
        if not self.diverged:
            del stored["diverged"]
        return stored


@dataclass(frozen=True)
class Provenance:
    """How a World collected a file's episodes.

    Attributes:
        stored_world: the World's arguments as the file holds them; `world` reads them.
        observations: the columns that make up the observation.
        renderer: what drew the frames.
        origin: the module that registers the env, if it is the user's own. It is never imported.
        scene: the digest of the scene, if the env is an MJCF or URDF file.
        packed_scene: that scene with its assets, unless it is too large. It lies beside the JSON.
    """

    stored_world: Json = field(default_factory=dict)
    observations: tuple[str, ...] = ()
    renderer: str = "env"
    runs: tuple[Run, ...] = ()
    origin: str | None = None
    scene: str | None = None
    packed_scene: bytes | None = field(default=None, repr=False)

    @cached_property
    def world(self) -> WorldSettings:
        """Its `make_env()` gives the env, with the recorded scene and renderer."""
        settings = WorldSettings.from_json(self.stored_world)
        packed = base64.b64encode(self.packed_scene).decode() if self.packed_scene else None
        scene = StoredScene(self.scene, packed) if self.scene else None
        return replace(settings, renderer=self.renderer, origin=self.origin or settings.origin, scene=scene)

    def with_world(self, settings: WorldSettings) -> Provenance:
        arguments = {name: entry for name, entry in settings.to_json().items() if name not in _BESIDE_THE_WORLD}
        scene = settings.scene
        return replace(
            self,
            stored_world=arguments,
            renderer=settings.renderer or self.renderer,
            origin=settings.origin,
            scene=scene.digest if scene else None,
            packed_scene=base64.b64decode(scene.packed) if scene and scene.packed else None,
        )

    @property
    def is_of_version_0_2(self) -> bool:
        return "env_kwargs" not in self.stored_world

    @classmethod
    def from_json(cls, data: Json, packed_scene: bytes | None = None) -> Provenance:
        return from_json(cls, data | {"stored_world": data.get("world"), "packed_scene": packed_scene})

    def to_json(self) -> Json:
        known = {name: entry for name, entry in {"origin": self.origin, "scene": self.scene}.items() if entry}
        return {
            "world": plain(self.stored_world),
            "observations": list(self.observations),
            "renderer": self.renderer,
            **known,
            "runs": [run.to_json() for run in self.runs],
        }

    @property
    def seeds(self) -> list[int]:
        return sorted({run.seed for run in self.runs})

    @property
    def shifts(self) -> list[ShiftRecord]:
        return list(self.stored_world.get("shifts") or [])

    def shared(self) -> Json:
        """What must agree for episodes to lie in one file."""
        return self.world.identity() | {"observations": sorted(self.observations), "renderer": self.renderer}

    def extended(self, run: Run, episodes: np.ndarray, diverged: Sequence[int] = ()) -> Provenance:
        """With more episodes of a run, which may be one that it has."""
        runs = list(self.runs)
        empty = run.without_episodes()
        place = next((place for place, known in enumerate(runs) if known.without_episodes() == empty), len(runs))
        if place == len(runs):
            runs.append(empty)
        runs[place] = runs[place].extended(episodes, diverged)
        return replace(self, runs=tuple(runs))


def joined(sources: Sequence[tuple[Provenance | None, np.ndarray]]) -> Provenance | None:
    """The provenance of a file made of the given episodes of each source. Runs keep their order in the sources."""
    if sources[0][0] is None:
        return None
    result = replace(sources[0][0], runs=())
    first = 0
    for provenance, episodes in sources:
        assert provenance is not None
        found = [(run, np.flatnonzero(np.isin(episodes, run.episode_numbers()))) for run in provenance.runs]
        found = [(run, places) for run, places in found if len(places)]
        for run, places in sorted(found, key=lambda pair: episodes[pair[1]].min()):
            result = result.extended(run, first + places, run.diverged)
        first += len(episodes)
    return result


@dataclass(frozen=True)
class Recording:
    """What an import found out about a file's columns.

    Attributes:
        observations: the columns that make up the observation.
        padded: columns whose last row in an episode is NaN, since the source has no value there.
        fps: rows a second.
    """

    observations: tuple[str, ...] = ()
    padded: tuple[str, ...] = ()
    fps: float | None = None


@dataclass(frozen=True)
class Header:
    """What a file says of itself.

    Attributes:
        history: each step that has made a file from another, with its arguments.
    """

    provenance: Provenance | None = None
    history: tuple[Json, ...] = ()
    recording: Recording | None = None

    @classmethod
    def from_json(cls, data: Json, packed_scene: bytes | None = None) -> Header:
        provenance = Provenance.from_json(data["provenance"], packed_scene) if data["provenance"] else None
        header = from_json(cls, data | {"provenance": provenance})
        run_seeds = provenance.seeds if provenance else []
        for step in header.steps():
            if step.get("step") == "delete" and "seeds" not in step:
                # Version 0.2.0 did not note what it deleted, so any run up to now may lack episodes.
                step.setdefault("run_seeds", run_seeds)
        return header

    def to_json(self) -> Json:
        stored = {"provenance": self.provenance.to_json() if self.provenance else {}, "history": plain(self.history)}
        return stored | ({"recording": to_json(self.recording)} if self.recording else {})

    def after(self, step: str, **details: Any) -> Header:
        """The header of a file that `step` has made from this one."""
        return replace(self, history=(*self.history, plain({"step": step, **details})))

    @property
    def observations(self) -> tuple[str, ...] | None:
        record = self.provenance or self.recording
        return record.observations if record and record.observations else None

    def steps(self) -> Iterator[Json]:
        """Every step of the history, with those that made the sources of a merge."""
        for step in self.history:
            for source in _sources(step):
                yield from source.steps()
            yield step

    def shifts(self, of_every_episode: bool = False) -> list[ShiftRecord]:
        """The shifts that some episodes are under, or that all are. The two differ only after a merge."""
        if self.provenance:
            return self.provenance.shifts
        found: list[ShiftRecord] = []
        for step in self.history:
            inherited = [source.shifts(of_every_episode) for source in _sources(step)]
            candidates = [shift for shifts in inherited for shift in shifts]
            if of_every_episode:
                candidates = [shift for shift in candidates if all(shift in shifts for shifts in inherited)]
            for shift in [*candidates, *step.get("shifts", [])]:
                if shift not in found:
                    found.append(shift)
        return found

    def deleted_seeds(self) -> set[int]:
        """The seeds of the episodes that `delete` has removed."""
        return {seed for step in self.steps() if step.get("step") == "delete" for seed in step.get("seeds", [])}

    def is_thinned(self, run_seed: int) -> bool:
        """Whether episodes of a run were left out by a step that does not say which."""
        assert self.provenance is not None
        for step in self.steps():
            chooses = step.get("step") in ("split", "select")
            unnamed = [run.seed for run in self.provenance.runs[:1]] if chooses else []
            if run_seed in step.get("run_seeds", unnamed):
                return True
        return False

    def meaning(self) -> str:
        """All of it that bears on training, as text."""
        stored = self.to_json()
        for run in stored["provenance"].get("runs", []):
            del run["versions"]
        return json.dumps(stored | {"history": self.shifts()}, sort_keys=True)


def _sources(step: Json) -> list[Header]:
    """The histories of the files that a merge took episodes from."""
    sources = step.get("sources", []) if step.get("step") == "merge" else []
    return [Header(history=tuple(source.get("history", ()))) for source in sources]
