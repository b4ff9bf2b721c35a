"""D4RL: flat HDF5 with a row per step, in which flags mark where episodes end."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from stable_worldmodel.data.formats import hdf5_groups, steps
from stable_worldmodel.data.formats.base import Episode, Format

_OUTCOMES = {"rewards": "reward", "terminals": "terminated", "timeouts": "truncated"}


class D4RL(Format):
    name = "D4RL"

    @staticmethod
    def recognises(path: Path) -> bool:
        names = hdf5_groups.top_level(path)
        return names >= {"observations", "actions", "terminals"} and "ep_len" not in names

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        file = self.open_files.enter_context(hdf5_groups.open_hdf5(path))
        columns = {name: each for name, each in hdf5_groups.columns(file).items() if not name.startswith("metadata.")}
        total = len(file["actions"])
        for name, column in columns.items():
            if len(column) != total:
                raise ValueError(f"In {path}, {name} has {len(column):,} rows and actions has {total:,}.")
        self._observations = columns.pop("observations")
        self._following = columns.pop("next_observations", None)
        self._actions = columns.pop("actions")
        self._outcomes = {name: columns.pop(name)[()] for name in _OUTCOMES if name in columns}
        self._further = columns

        flags = [self._outcomes[name].ravel() for name in ("terminals", "timeouts") if name in self._outcomes]
        ends = np.flatnonzero(np.any(flags, axis=0)) + 1
        self._bounds = np.unique([0, *ends, total]).tolist()
        self.count = len(self._bounds) - 1
        self.observations = ["observations"]
        if self._following is not None:
            self.padded = list(columns)
        if "timeouts" not in self._outcomes:
            self.notes.append("The file has no timeouts, so only its terminals end episodes.")

    def episodes(self) -> Iterator[Episode]:
        has_last = self._following is not None
        for first, stop in pairwise(self._bounds):
            rows = slice(first, stop)
            yield {
                "observations": hdf5_groups.observation(self._observations, self._following, range(first, stop)),
                "action": self._actions[rows],
                **steps.outcomes({name: each[rows] for name, each in self._outcomes.items()}, _OUTCOMES, has_last),
                **steps.others({name: each[rows] for name, each in self._further.items()}, has_last),
            }
