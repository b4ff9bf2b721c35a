"""robomimic, robosuite and LIBERO: one HDF5 group per demonstration."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py

from stable_worldmodel.data.formats import hdf5_groups, steps
from stable_worldmodel.data.formats.base import Episode, Format, observed

_OUTCOMES = {"rewards": "reward", "dones": "terminated"}


class Robomimic(Format):
    name = "robomimic"

    @staticmethod
    def recognises(path: Path) -> bool:
        names = hdf5_groups.top_level(path)
        return "data" in names and "ep_len" not in names

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        file = self.open_files.enter_context(hdf5_groups.open_hdf5(path))
        self._data = file["data"]
        names = self._data if isinstance(self._data, h5py.Group) else ()
        demos = [name for name in names if re.fullmatch(r"\D*\d+", name)]
        if not demos:
            raise ValueError(f"{path} has no demonstrations such as data/demo_0.")
        self._demos = sorted(demos, key=lambda name: int(re.sub(r"\D", "", name)))
        self.count = len(demos)
        self._masks = {name: set(demos.asstr()[()]) for name, demos in file.get("mask", {}).items()}

        env = _json_attribute(self._data, "env_args") or _json_attribute(self._data, "env_info")
        self.about = {"env": env.get("env_name")}
        self.fps = env.get("env_kwargs", env).get("control_freq")
        self._task = _json_attribute(self._data, "problem_info").get("language_instruction")

        first = self._data[self._demos[0]]
        seen = hdf5_groups.columns(first["obs"]) if "obs" in first else {}
        following = hdf5_groups.columns(first["next_obs"]) if "next_obs" in first else {}
        self._has_last_observation = bool(seen) and following.keys() >= seen.keys()
        self.observations = observed(seen) or [name for name in ["states"] if name in first]
        if self._has_last_observation:
            self.padded = list(self._further(first))

    def _further(self, demo: h5py.Group) -> dict[str, h5py.Dataset]:
        """The columns with a row per step that are no observation, action or outcome."""
        return {
            name: column
            for name, column in hdf5_groups.columns(demo).items()
            if name.partition(".")[0] not in ("obs", "next_obs", "actions", *_OUTCOMES)
            if len(column) == len(demo["actions"])
        }

    def episodes(self) -> Iterator[Episode]:
        for name in self._demos:
            try:
                yield self._episode(name)
            except KeyError as error:
                raise ValueError(f"In {self.path}, {name} lacks what the first demonstration has: {error}") from None

    def _episode(self, name: str) -> Episode:
        demo = self._data[name]
        has_last = self._has_last_observation
        episode: Episode = {"action": demo["actions"][()], "demo": name}
        following = hdf5_groups.columns(demo["next_obs"]) if has_last else {}
        for key, column in hdf5_groups.columns(demo.get("obs", {})).items():
            episode[key] = hdf5_groups.observation(column, following.get(key), range(len(column)))
        episode |= steps.outcomes({key: demo[key][()] for key in _OUTCOMES if key in demo}, _OUTCOMES, has_last)
        episode |= steps.others({key: column[()] for key, column in self._further(demo).items()}, has_last)
        episode |= {f"mask.{mask}": name in demos for mask, demos in self._masks.items()}
        task = _json_attribute(demo, "ep_meta").get("lang") or self._task
        if task:
            episode["task"] = "".join(task).strip('"')
        return episode


def _json_attribute(group: h5py.Group, name: str) -> dict:
    return json.loads(group.attrs.get(name, "{}"))
