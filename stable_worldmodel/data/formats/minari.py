"""Minari: a local dataset, by its id or its folder, read by that library."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.data.formats.base import Episode, Format, observed
from stable_worldmodel.episode import holds_images
from stable_worldmodel.variation import dotted


class Minari(Format):
    name = "Minari"

    @staticmethod
    def recognises(path: Path) -> bool:
        is_id = not path.exists() and path.name.rpartition("-v")[2].isdigit()
        return is_id or (path / "metadata.json").is_file() or (path / "data" / "metadata.json").is_file()

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        minari = checks.require("minari", "minari")
        folder = path / "data" if (path / "data").is_dir() else path
        self._dataset = minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(path.as_posix())
        self.count = len(self._dataset)
        self.about = {"minari": self._dataset.id, "env": self._dataset.env_spec and self._dataset.env_spec.id}
        if self.count:
            self.observations = observed(_observation(self._dataset[0]))

    def episodes(self) -> Iterator[Episode]:
        for episode in self._dataset:
            if isinstance(episode.actions, Mapping | tuple):
                raise ValueError("This dataset's actions are a dict or tuple; join them and use write_dataset.")
            infos = {
                name: values
                for name, values in dotted(episode.infos or {})
                if isinstance(values, np.ndarray) and values.shape[:1] == (len(episode) + 1,)
            }
            yield {
                **infos,
                **_observation(episode),
                "action": episode.actions,
                "reward": episode.rewards,
                "terminated": episode.terminations,
                "truncated": episode.truncations,
            }


def _observation(episode: Any) -> dict[str, np.ndarray]:
    """Named as a World names them; the only image among them becomes `pixels`."""
    given = episode.observations
    if not isinstance(given, Mapping):
        given = {"observation": dict(enumerate(given)) if isinstance(given, tuple) else given}
    columns = {name: np.asarray(values) for name, values in dotted(given)}
    images = [name for name, values in columns.items() if holds_images(values)]
    if len(images) == 1 and "pixels" not in columns:
        columns["pixels"] = columns.pop(images[0])
    return columns
