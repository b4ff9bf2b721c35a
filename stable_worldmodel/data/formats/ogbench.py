"""OGBench: an `.npz` file with a row per observation, in which `terminals` marks each episode's last row."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stable_worldmodel.data.formats.arrays import NpzArray, npz_names
from stable_worldmodel.data.formats.base import Episode, Format

_NEEDED = ("observations", "actions", "terminals")


class OGBench(Format):
    name = "OGBench"

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_file() and path.suffix.casefold() == ".npz"

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        names = npz_names(path)
        if not set(names) >= set(_NEEDED):
            raise ValueError(
                f"{path} holds {', '.join(names)}, where OGBench's files have {', '.join(_NEEDED)}. "
                "Give other arrays to swm.data.write_dataset."
            )
        self._arrays = {name: NpzArray(path, name, self.open_files) for name in names}
        terminals = self._arrays.pop("terminals")
        total = terminals.shape[0]
        for name, array in self._arrays.items():
            if array.shape[:1] != (total,):
                raise ValueError(f"In {path}, {name} has the shape {array.shape} and terminals has {total:,} rows.")
        ends = np.flatnonzero(terminals.take(total)) + 1
        self._lengths = np.diff(np.unique([0, *ends, total])).tolist()
        self.count = len(self._lengths)
        self.observations = ["observations"]

    def episodes(self) -> Iterator[Episode]:
        for length in self._lengths:
            rows = {name: array.take(length) for name, array in self._arrays.items()}
            actions = rows.pop("actions")
            yield {**rows, "action": actions[:-1]}  # the last one leads to no stored observation
