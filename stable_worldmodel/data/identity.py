"""Which episodes are the same one, in whatever file, look or format they lie.

An episode bears up to three marks, and episodes that share one are twins:

1. The number in its `episode_id` column. An edit that would change the other marks stores it there.
2. Its seed with its first actions, if a World made it. A test episode's seed is a mark alone.
3. Its actions, with the first and last of its true observations.

Copies in two files may have no observation in common, as when a user has resized the frames. So a model also
knows its training episodes by their actions alone, where those are varied and no other episode has them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from stable_worldmodel._internal.records import from_json
from stable_worldmodel._internal.streams import TEST_BIT
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.rows import in_groups, rows_of
from stable_worldmodel.episode import ACTIONS, CLEAN, LABEL, Episodes

EPISODE_ID = "episode_id"
"""The column of stored ids. A 0 in it stands for no id."""

_FIRST_ACTIONS = 8
_STATES = ("state", "observation", "proprio")
_SMALLEST_HASHED_SEED = 2**32  # a smaller one in a user's column may name a whole run
_ROWS_AT_ONCE = 2**18
# Actions with this many distinct values, or this many changes, are not repeated by chance.
_MANY_VALUES = 16
_MANY_CHANGES = 40


def episode_ids(reader: EpisodeReader) -> np.ndarray:
    """One number for each episode, which its copies in other files have too."""
    marks = _marks(reader)
    return marks[np.arange(len(marks)), np.argmax(marks != 0, axis=1)]


def with_ids(episodes: Episodes, ids: np.ndarray | int = 0) -> Episodes:
    """`episodes` with a column of these ids, unless they have one."""
    column = np.repeat(np.broadcast_to(ids, episodes.lengths.shape).astype(np.int64), episodes.lengths)
    return Episodes(episodes.lengths, {EPISODE_ID: column, **episodes.columns})


def twin_groups(reader: EpisodeReader) -> np.ndarray:
    """A group number for each episode, the same for twins. Groups are numbered in order of appearance."""
    return _groups(_marks(reader))


def _groups(marks: np.ndarray) -> np.ndarray:
    episodes = np.nonzero(marks)[0]
    _, mark_numbers = np.unique(marks[marks != 0], return_inverse=True)
    first_twin = np.arange(len(marks))
    while True:
        first_with_mark = np.full(len(mark_numbers), len(marks))
        np.minimum.at(first_with_mark, mark_numbers, first_twin[episodes])
        if np.array_equal(first_twin[episodes], first_with_mark[mark_numbers]):
            return np.unique(first_twin, return_inverse=True)[1]
        np.minimum.at(first_twin, episodes, first_with_mark[mark_numbers])


def split_episodes(reader: EpisodeReader, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """(kept, held out): episode numbers in random order, with twins on one side and at least one on each.

    The first episode that is held out has at least the median length, so that even one gives a clip.
    """
    groups = twin_groups(reader)
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        what = f"{len(groups)} copies of one episode" if len(groups) > 1 else "fewer than two episodes"
        raise ValueError(f"{reader.path} has {what}, so none can be held out.")
    longest = np.zeros(len(sizes), np.int64)
    np.maximum.at(longest, groups, reader.lengths)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = np.roll(order, -np.argmax(longest[order] >= np.median(longest)))

    counts = np.cumsum(sizes[order])[:-1]
    held = counts[np.argmin(np.abs(counts - round(fraction * len(groups))))]
    episodes = np.lexsort((-reader.lengths, np.argsort(order)[groups]))
    return episodes[held:], episodes[:held]


@dataclass(frozen=True)
class TrainedOn:
    """The episodes that a model was trained on, as its `split.json` holds them.

    Attributes:
        ids: all their marks.
        fingerprints: what version 0.2.0 stored instead.
    """

    ids: tuple[int, ...] = ()
    fingerprints: tuple[int, ...] = ()

    @classmethod
    def of(cls, reader: EpisodeReader) -> TrainedOn:
        marks = _marks(reader)
        marks = np.column_stack([marks, _action_marks(reader, _groups(marks))])
        return cls(ids=tuple(np.unique(marks[marks != 0]).tolist()))

    @classmethod
    def from_json(cls, data: Mapping[str, Any] | None) -> TrainedOn:
        return from_json(cls, data or {})

    def to_json(self) -> dict[str, list[int]]:
        return {name: list(numbers) for name, numbers in vars(self).items() if numbers}

    def __bool__(self) -> bool:
        return bool(self.ids or self.fingerprints)

    def holds(self, reader: EpisodeReader) -> np.ndarray:
        """Which of the reader's episodes are among these, or are twins of one that is."""
        if not self:
            return np.zeros(len(reader.lengths), bool)
        marks = _marks(reader)
        groups = _groups(marks)
        found = np.isin(marks, self.ids).any(axis=1) | np.isin(_action_marks(reader, groups), self.ids)
        if self.fingerprints and "action" in reader.columns:
            actions = _first_actions(reader)
            name = next((name for name in ("seed", *_STATES) if name in reader.columns), "")
            starts = [reader.at_start(each) for each in (name, CLEAN + name) if each in reader.columns]
            for start in starts or [actions[:, :0]]:
                found |= np.isin(_released_fingerprints(actions, start), self.fingerprints)
        return np.isin(groups, groups[found])

    def holds_test_episodes(self, seeds: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Which episodes of a test set have a replay among these. `actions` is (episodes, steps, ...)."""
        first_steps = np.minimum(np.arange(_FIRST_ACTIONS), actions.shape[1] - 1)
        fingerprints = _released_fingerprints(actions[:, first_steps], seeds)
        return np.isin(seeds, self.ids) | np.isin(fingerprints, self.fingerprints)


def fingerprint(reader: EpisodeReader, columns: Sequence[str] | None = None) -> str:
    """A hash that changes with any row of these columns of the reader's file, or with what it records of them."""
    store = reader.store
    digest = blake2b(store.lengths.tobytes(), digest_size=8)
    digest.update(store.header.meaning().encode())
    for name in sorted(set(store.columns if columns is None else store.need(columns))):
        digest.update(f"{name} {store.columns[name].dtype} {store.columns[name].shape[1:]}".encode())
        for checksums in store.checksums(name):
            digest.update(checksums)
    return digest.hexdigest()


def _marks(reader: EpisodeReader) -> np.ndarray:
    """(episodes, 3), with 0 where an episode lacks a mark."""
    return np.column_stack([_whole_numbers(reader, EPISODE_ID), _seed_marks(reader), _content_marks(reader)])


def _whole_numbers(reader: EpisodeReader, name: str) -> np.ndarray:
    """Each episode's entry in a column of hashes, or 0. A user's column of that name may hold anything."""
    column = reader.columns.get(name)
    if column is None or column.dtype.kind not in "iu" or len(column.shape) > 1:
        return np.zeros(len(reader.lengths), np.int64)
    numbers = reader.at_start(name).astype(np.int64)
    return np.where(numbers >= _SMALLEST_HASHED_SEED, numbers, 0)


def _seed_marks(reader: EpisodeReader) -> np.ndarray:
    collected = reader.store.header.provenance is not None and "seed" in reader.columns
    seeds = reader.at_start("seed") if collected else _whole_numbers(reader, "seed")
    if "action" not in reader.columns or not (collected or seeds.any()):
        return np.zeros(len(seeds), np.int64)
    actions = _comparable(_first_actions(reader))
    marks = np.array([_hash(seed.tobytes(), first.tobytes()) for seed, first in zip(seeds, actions, strict=True)])
    marks = np.where(seeds >= TEST_BIT, seeds, marks.astype(np.int64))
    return marks if collected else np.where(seeds != 0, marks, 0)


def _content_marks(reader: EpisodeReader) -> np.ndarray:
    vectors, images = _observation_columns(reader)
    end_rows = np.column_stack([reader.offsets, reader.offsets + reader.lengths - 1])
    ends = [_comparable(reader.read(name, end_rows)) for name in vectors]
    marks = np.empty(len(reader.lengths), np.int64)
    for episode, actions in enumerate(_all_actions(reader)):
        observed = [values[episode] for values in ends]
        if all(np.array_equal(first, last) for first, last in observed):  # they may be placeholders
            observed += [reader.read(name, end_rows[episode]) for name in images]
        # Sorted, so that renaming columns changes nothing.
        marks[episode] = _hash(actions.tobytes(), *sorted(values.tobytes() for values in observed))
    return marks


def _action_marks(reader: EpisodeReader, groups: np.ndarray) -> np.ndarray:
    """0 where other episodes than twins have the same actions, as under a policy that ignores what it sees."""
    marks = np.array([_hash(each.tobytes()) if _are_varied(each) else 0 for each in _all_actions(reader)], np.int64)
    bearers = np.unique(np.column_stack([marks, groups]), axis=0)
    distinct, counts = np.unique(bearers[:, 0], return_counts=True)
    return np.where(np.isin(marks, distinct[counts == 1]), marks, 0)


def _are_varied(actions: np.ndarray) -> bool:
    if len(np.unique(actions)) >= _MANY_VALUES:
        return True
    return actions.ndim > 0 and int(np.count_nonzero(np.diff(actions, axis=0))) >= _MANY_CHANGES


def _observation_columns(reader: EpisodeReader) -> tuple[list[str], list[str]]:
    """(vectors, images). A shifted vector stands under the name of its true values."""
    names = [
        name
        for name, column in reader.columns.items()
        if column.dtype.kind in "fiub" and name not in ACTIONS and not name.startswith((LABEL, CLEAN))
    ]
    images = [name for name in names if len(reader.columns[name].shape) > 2]
    others = [name for name in names if name not in images]
    states = [name for name in _STATES if name in others]
    vectors = states[:1] or [name for name in others if len(reader.columns[name].shape) > 1]
    return [CLEAN + name if CLEAN + name in reader.columns else name for name in vectors], images


def _all_actions(reader: EpisodeReader) -> Iterator[np.ndarray]:
    """Each episode's actions without their padding; or its length, where there are none."""
    if "action" not in reader.columns or reader.columns["action"].dtype.kind not in "fiub":
        yield from reader.lengths
        return
    for group in in_groups(np.arange(len(reader.lengths)), reader.lengths, _ROWS_AT_ONCE):
        steps = reader.lengths[group] - 1
        actions = _comparable(reader.read("action", rows_of(reader.offsets[group], steps)))
        yield from np.split(actions, np.cumsum(steps)[:-1])


def _first_actions(reader: EpisodeReader) -> np.ndarray:
    """(episodes, 8, ...). A shorter episode repeats its last action."""
    last_step = np.maximum(reader.lengths - 2, 0)
    steps = np.minimum(np.arange(_FIRST_ACTIONS), last_step[:, None])
    return reader.read("action", reader.offsets[:, None] + steps)


def _comparable(values: np.ndarray) -> np.ndarray:
    """In float32, to which other formats round."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _hash(*parts: bytes) -> int:
    """A number between the seeds that users type and those of test episodes."""
    number = int.from_bytes(blake2b(b"".join(parts), digest_size=8).digest(), "little")
    return _SMALLEST_HASHED_SEED + number % (TEST_BIT - _SMALLEST_HASHED_SEED)


def _released_fingerprints(actions: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Version 0.2.0's hash of each episode's first actions and its seed or first state."""
    texts = (first.tobytes() + start.tobytes() for first, start in zip(actions, starts, strict=True))
    digests = (blake2b(text, digest_size=5).digest() for text in texts)
    return np.array([int.from_bytes(digest, "little") % 10**9 for digest in digests], np.int64)
