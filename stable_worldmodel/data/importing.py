"""Datasets from a user's arrays, from Minari, and from the peer's files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.data import provenance
from stable_worldmodel.data.editing import merge_datasets
from stable_worldmodel.data.journal import Journal, whole_file
from stable_worldmodel.data.store import INDEX, empty_header
from stable_worldmodel.episode import ACTIONS, Episodes, holds_images, padding
from stable_worldmodel.variation import dotted

_ARRIVALS = ("reward", "terminated", "truncated", "success")


class HDF5Writer:
    """A context manager that writes episodes as they come, as safely as `collect` does.

    An episode maps column names to arrays of T + 1 rows, with images channels last. `action`, `reward`,
    `terminated`, `truncated` and `success` may have T rows, as a Gymnasium loop gives them. A single number
    or string stands for every row.

    Args:
        mode: `error`, `append` or `overwrite`, for a dataset that exists.
    """

    def __init__(self, path: str | Path, mode: str = "error") -> None:
        self._journal, self._open = Journal(path, mode), False

    def __enter__(self) -> "HDF5Writer":
        journal = self._journal.__enter__()
        if journal.header["provenance"]:
            error = ValueError(f"A World collected {journal.path}, so other episodes would falsify its record.")
            journal.__exit__(ValueError, error, None)
            raise error
        self._open = True
        return self

    def __exit__(self, *error: Any) -> None:
        self._open = False
        self._journal.__exit__(*error)

    def write_episode(self, episode: Mapping[str, Any]) -> None:
        if not self._open:
            raise RuntimeError("Use the writer in a `with` block.")
        self._journal.add(_checked(episode, self._journal.count), self._journal.header)

    def write_episodes(self, episodes: Iterable[Mapping[str, Any]]) -> None:
        for episode in episodes:
            self.write_episode(episode)


def write_dataset(path: str | Path, episodes: Iterable[Mapping[str, Any]], overwrite: bool = False) -> Path:
    """Write episodes, as `HDF5Writer` takes them, to a file that appears whole or not at all."""
    return _write(path, episodes, overwrite, empty_header())


def _write(path: str | Path, episodes: Iterable[Any], overwrite: bool, header: dict[str, Any]) -> Path:
    with whole_file(path, overwrite) as journal:
        for episode in episodes:
            journal.add(_checked(episode, journal.count), header)
        if not journal.count:
            raise ValueError(f"There are no episodes to write to {journal.path}.")
    return journal.path


def _checked(episode: Any, number: int) -> Episodes:
    if not isinstance(episode, Mapping):
        raise ValueError(f"Episode {number} must map column names to arrays, not be {episode!r:.80}.")
    columns = {name: _as_array(name, values, number) for name, values in dotted(episode)}
    counts = {name: len(values) for name, values in columns.items() if values.ndim}
    if not (rows := max(counts.values(), default=0)):
        raise ValueError(f"Episode {number} has no rows.")
    for name, values in columns.items():
        if not values.ndim:
            columns[name] = np.repeat(values, rows)
        elif len(values) == rows - 1 and name in (*ACTIONS, *_ARRIVALS):
            values = values.astype(float) if name == "reward" else values
            shape, blank = (1, *values.shape[1:]), name in _ARRIVALS[1:] or values.dtype == bool
            pad = np.zeros(shape, values.dtype) if blank else padding(shape, values.dtype)
            columns[name] = np.concatenate([values, pad] if name in ACTIONS else [pad, values])
        elif len(values) != rows:
            longest = max(counts, key=counts.__getitem__)
            raise ValueError(f"In episode {number}, {name!r} has {len(values)} rows and {longest!r} has {rows}.")
    return Episodes(np.array([rows]), {"step_idx": np.arange(rows), **columns})


def _as_array(name: str, values: Any, number: int) -> np.ndarray:
    where = f"The column {name!r} of episode {number}"
    if name in (*INDEX, "", ".") or "/" in name:
        raise ValueError(f"{where} needs another name: one without '/' that is not {' or '.join(INDEX)}.")
    try:
        array = np.asarray(values).copy()  # the caller may reuse its buffer before this one is written
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where} is no regular array: {error}") from None
    if array.dtype.kind in "UO" and all(isinstance(text, str) for text in array.flat):
        return array.astype(object)
    if array.dtype.kind not in "fiubS" or 0 in array.shape[1:]:
        raise ValueError(f"{where} must hold numbers or text, not {array.dtype} of shape {array.shape}.")
    if name == "pixels" and array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] > 4:
        raise ValueError(f"{where} has shape {array.shape}; give it as (rows, height, width, channels).")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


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
    header = provenance.noted(empty_header(), {}, "import", minari=dataset.id, env=env)
    with progress_bar("Importing", len(dataset)) as advance:

        def episodes() -> Iterable[dict[str, Any]]:
            for episode in dataset:
                yield _from_minari(episode, infos)
                advance(1)

        return _write(out, episodes(), overwrite, header)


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
