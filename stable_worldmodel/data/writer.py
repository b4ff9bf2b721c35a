"""Datasets from a user's own arrays."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.settings import convert, typed
from stable_worldmodel.data.hdf5.chunks import Spool
from stable_worldmodel.data.hdf5.file import INDEX
from stable_worldmodel.data.hdf5.journal import Journal, Mode, whole_file
from stable_worldmodel.data.provenance import Header, Recording
from stable_worldmodel.episode import ACTIONS, Episodes, padding
from stable_worldmodel.variation import dotted

_FLAGS = ("terminated", "truncated", "success")
_PER_STEP = (*ACTIONS, "reward", *_FLAGS)


class HDF5Writer:
    """A context manager that writes episodes as they come, as safely as `collect` does.

    An episode maps column names to arrays of T + 1 rows, with images channels last. `action`, `reward`,
    `terminated`, `truncated` and `success` may have T rows, as a Gymnasium loop gives them. A single number
    or string stands for every row. NaN and infinity are refused, except as the last action and the first reward.

    Args:
        mode: `error`, `append` or `overwrite`, for a dataset that exists.
    """

    @typed
    def __init__(self, path: str | Path, mode: Mode = "error") -> None:
        self._journal = Journal(path, mode)
        self._is_open = False

    def __enter__(self) -> Self:
        journal = self._journal.__enter__()
        if journal.header.provenance:
            error = ValueError(f"A World collected {journal.path}, so other episodes would falsify its record.")
            journal.__exit__(ValueError, error, None)
            raise error
        self._is_open = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._is_open = False
        self._journal.__exit__(kind, error, trace)

    def write_episode(self, episode: Mapping[str, Any]) -> None:
        if not self._is_open:
            raise RuntimeError("Use the writer in a `with` block.")
        self._journal.add(episodes_from(episode, self._journal.count), self._journal.header)

    def write_episodes(self, episodes: Iterable[Mapping[str, Any]]) -> None:
        for episode in episodes:
            self.write_episode(episode)


def write_dataset(
    path: str | Path,
    episodes: Iterable[Mapping[str, Any]],
    overwrite: bool = False,
    observations: Sequence[str] | None = None,
) -> Path:
    """Write episodes, as `HDF5Writer` takes them, to a file that appears whole or not at all.

    Args:
        observations: the columns that make up the observation, which models then read by default. With them
            named, further columns are infos, which may hold NaN.
    """
    observed = convert("observations", observations, list[str] | None)
    header = Header(recording=Recording(observations=tuple(observed)) if observed else None)
    with whole_file(convert("path", path, str | Path), convert("overwrite", overwrite, bool)) as journal:
        for episode in episodes:
            checked = episodes_from(episode, journal.count)
            for name in set(observed or ()) - checked.columns.keys():
                raise checks.unknown("observation column", name, checked.columns)
            journal.add(checked, header)
        if not journal.count:
            raise ValueError(f"There are no episodes to write to {journal.path}.")
    return journal.path


def episodes_from(episode: Mapping[str, Any], number: int) -> Episodes:
    """One episode as `HDF5Writer` takes it, checked and padded. A column may be a Spool; `number` is for messages."""
    if not isinstance(episode, Mapping):
        raise ValueError(f"Episode {number} must map column names to arrays, not be {episode!r:.80}.")
    columns: dict[str, Any] = {name: _as_column(name, values, number) for name, values in dotted(episode)}
    counts = {name: len(values) for name, values in columns.items() if values.shape}
    rows = max(counts.values(), default=0)
    if not rows:
        raise ValueError(f"Episode {number} has no rows.")
    for name, values in columns.items():
        if not values.shape:
            columns[name] = np.repeat(values, rows)
        elif len(values) == rows - 1 and name in _PER_STEP:
            columns[name] = _padded(name, values)
        elif len(values) != rows:
            longest = max(counts, key=counts.__getitem__)
            raise ValueError(f"In episode {number}, {name!r} has {len(values)} rows and {longest!r} has {rows}.")
    return Episodes(np.array([rows]), {"step_idx": np.arange(rows), **columns})


def _padded(name: str, values: np.ndarray) -> np.ndarray:
    """No action leaves the last row, and no step arrives at the first."""
    if name == "reward":
        values = values.astype(float)
    shape = (1, *values.shape[1:])
    is_flag = name in _FLAGS or values.dtype == bool
    pad = np.zeros(shape, values.dtype) if is_flag else padding(shape, values.dtype)
    return np.concatenate([values, pad] if name in ACTIONS else [pad, values])


def _as_column(name: str, values: Any, number: int) -> np.ndarray | Spool:
    where = f"The column {name!r} of episode {number}"
    if name in (*INDEX, "", ".") or "/" in name:
        raise ValueError(f"{where} needs another name: one without '/' that is not {' or '.join(INDEX)}.")
    if isinstance(values, Spool):
        return values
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
