"""Finding NaN and infinity where a dataset should hold numbers."""

from collections.abc import Iterable

import numpy as np

from stable_worldmodel.data.provenance import Header
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.rows import episode_of, in_groups, rows_of
from stable_worldmodel.episode import ACTIONS, CLEAN, LABEL, Episodes

_VALUES_AT_ONCE = 2**22


def checked_columns(header: Header, names: Iterable[str]) -> list[str]:
    """The columns that must be finite. Where a file names its observations, NaN in an info may mean "absent"."""
    if header.observations is None:
        return list(names)
    essential = {*header.observations, *ACTIONS, "reward", "state", "sim_state"}
    return [name for name in names if name.removeprefix(CLEAN) in essential or name.startswith(LABEL)]


def bad_rows(name: str, values: np.ndarray, lengths: np.ndarray, header: Header) -> np.ndarray:
    """The rows of whole episodes that are not finite and are no padding."""
    if values.dtype.kind != "f":
        return np.arange(0)
    is_bad = ~np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    ends = np.cumsum(lengths)
    if name in ACTIONS or (header.recording and name.removeprefix(CLEAN) in header.recording.padded):
        is_bad[ends - 1] = False
    if name == "reward":
        is_bad[ends - lengths] = False
    return np.flatnonzero(is_bad)


def require_finite_episodes(episodes: Episodes, header: Header, first_episode: int, source: object) -> None:
    """Columns that are not in memory, as frames are, go unchecked."""
    for name in checked_columns(header, episodes.columns):
        values = episodes.columns[name]
        rows = bad_rows(name, values, episodes.lengths, header) if isinstance(values, np.ndarray) else np.arange(0)
        if len(rows):
            episode = episode_of(episodes.offsets, rows[0])
            raise _not_finite(source, name, first_episode + int(episode), rows[0] - episodes.offsets[episode])


def require_finite(reader: EpisodeReader, columns: Iterable[str]) -> None:
    """Raise a ValueError that names the first NaN or infinity in these columns, padding aside."""
    for name in reader.store.need(columns):
        column = reader.columns[name]
        if column.dtype.kind != "f":
            continue
        sizes = reader.lengths * int(np.prod(column.shape[1:]))
        for group in in_groups(np.arange(len(sizes)), sizes, _VALUES_AT_ONCE):
            rows = rows_of(reader.offsets[group], reader.lengths[group])
            bad = rows[bad_rows(name, reader.read(name, rows), reader.lengths[group], reader.store.header)]
            if len(bad):
                episode = episode_of(reader.offsets, bad[0])
                raise _not_finite(reader.path, name, int(reader.episodes[episode]), bad[0] - reader.offsets[episode])


def _not_finite(source: object, name: str, episode: int, step: int) -> ValueError:
    return ValueError(
        f"In {source}, the column {name!r} is NaN or infinite at step {step} of episode {episode}. "
        "Mend the value, or leave that episode or column out."
    )
