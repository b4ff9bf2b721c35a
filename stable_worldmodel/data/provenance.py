"""The record of where a dataset's episodes came from, kept true as they are added, chosen and joined."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from stable_worldmodel._internal.records import plain

Provenance = dict[str, Any]
_LIBRARIES = ("stable-worldmodel", "numpy", "numba", "gymnasium", "pymunk", "mujoco", "mujoco-warp", "h5py")
_WORLD_ARGUMENTS = ("env_name", "image_shape", "max_episode_steps", "shifts", "terminate_on_success")


@cache
def versions() -> dict[str, str]:
    return {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}


def env_arguments(world: Mapping[str, Any]) -> dict[str, Any]:
    """The env's own among a World's settings."""
    return {name: value for name, value in world.items() if name not in _WORLD_ARGUMENTS}


def shared(provenance: Provenance) -> dict[str, Any]:
    """What holds for every episode of a file."""
    return {key: value for key, value in provenance.items() if key != "runs"}


def episodes_of(run: Mapping[str, Any]) -> np.ndarray:
    return np.concatenate([np.arange(*span) for span in run["episodes"]])


def seeds(provenance: Provenance) -> list[int]:
    return sorted({run["seed"] for run in provenance.get("runs", [])})


def set_aside(header: Mapping[str, Any], seed: int) -> bool:
    """Whether a split or a selection has left out episodes of a run. One that names no runs thinned the first."""
    return any(
        seed in step.get("run_seeds", [header["provenance"]["runs"][0]["seed"]])
        if step["step"] in ("split", "select")
        else any(set_aside({**header, "history": source["history"]}, seed) for source in step.get("sources", ()))
        for step in header["history"]
    )


def noted(header: Mapping[str, Any], provenance: Provenance, step: str, **details: Any) -> dict[str, Any]:
    """The header of a file that `step` has made from one with `header`."""
    return {"provenance": provenance, "history": [*header["history"], plain({"step": step, **details})]}


def extended(provenance: Provenance, run: Mapping[str, Any], episodes: np.ndarray) -> Provenance:
    """`provenance` with these rising episode numbers, which follow any that `run` has there, added to it."""
    runs = list(provenance.get("runs", []))
    same = (i for i, known in enumerate(runs) if known | {"episodes": None} == {**run, "episodes": None})
    at = next(same, len(runs))
    spans = runs[at]["episodes"] if at < len(runs) else []
    gaps = np.diff(episodes) > 1
    added = np.column_stack([episodes[np.r_[True, gaps]], episodes[np.r_[gaps, True]] + 1]).tolist()
    if spans and spans[-1][1] == added[0][0]:
        spans, added[0][0] = spans[:-1], spans[-1][0]
    runs[at : at + 1] = [{**run, "episodes": spans + added}]
    return provenance | {"runs": runs}


def joined(sources: Sequence[tuple[Provenance, np.ndarray]]) -> Provenance:
    """The provenance of a file made of the given episodes of each source. Runs keep their order in the sources."""
    result, first = shared(sources[0][0]), 0
    for provenance, episodes in sources if result else ():
        places = [(run, np.flatnonzero(np.isin(episodes, episodes_of(run)))) for run in provenance["runs"]]
        for run, own in sorted((each for each in places if len(each[1])), key=lambda each: episodes[each[1]].min()):
            result = extended(result, run, first + own)
        first += len(episodes)
    return result
