"""Datasets from a user's arrays, from Minari, and from the peer's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.data.editing import merge_datasets
from stable_worldmodel.data.hdf5.journal import whole_file
from stable_worldmodel.data.provenance import Header
from stable_worldmodel.data.writer import episodes_from
from stable_worldmodel.episode import holds_images
from stable_worldmodel.variation import dotted

_ARRIVALS = ("reward", "terminated", "truncated", "success")


def import_dataset(source: str | Path, out: str | Path, infos: bool = True, overwrite: bool = False) -> Path:
    """Convert a Minari dataset, or compress an HDF5 file in the flat layout.

    Args:
        source: the id or folder of a local Minari dataset, or an HDF5 file.
        out: the new dataset.
        infos: keep those of Minari's infos that have a value for every row.
        overwrite: replace `out`.
    """
    path = Path(source).expanduser()
    if path.is_file() or path.suffix in (".h5", ".hdf5"):
        return merge_datasets([path], out, overwrite)
    minari = checks.require("minari", "minari")
    folder = path / "data" if (path / "data").is_dir() else path
    dataset = minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(str(source))
    env = dataset.env_spec and dataset.env_spec.id
    header = Header().after("import", minari=dataset.id, env=env)
    with progress_bar("Importing", len(dataset)) as advance, whole_file(out, overwrite) as journal:
        for episode in dataset:
            journal.add(episodes_from(_from_minari(episode, infos), journal.count), header)
            advance(1)
    return journal.path


def _from_minari(episode: Any, infos: bool) -> dict[str, Any]:
    """Observations are named as a World names them; the only image among them becomes `pixels`."""
    if isinstance(episode.actions, Mapping | tuple):
        raise ValueError("This dataset's actions are a dict or tuple; join them and use write_dataset.")
    observed = episode.observations
    if not isinstance(observed, Mapping):
        observed = {"observation": dict(enumerate(observed)) if isinstance(observed, tuple) else observed}
    columns = {name: np.asarray(values) for name, values in dotted(observed)}
    images = [name for name, v in columns.items() if holds_images(v)]
    if len(images) == 1 and "pixels" not in columns:
        columns["pixels"] = columns.pop(images[0])
    extras = {
        name.replace("/", "."): values
        for name, values in dotted(episode.infos or {} if infos else {})
        if isinstance(values, np.ndarray) and values.shape[:1] == (len(episode) + 1,)
    }
    steps = (episode.actions, episode.rewards, episode.terminations, episode.truncations)
    return extras | columns | dict(zip(("action", *_ARRIVALS[:3]), steps, strict=True))
