"""New datasets made of stored episodes, whose frames are copied as they are compressed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import require_same
from stable_worldmodel._internal.settings import Seed, Share, typed
from stable_worldmodel.data.conditions import conditions_on, meets, narrowed
from stable_worldmodel.data.hdf5.chunks import is_wide
from stable_worldmodel.data.hdf5.columns import content_bytes
from stable_worldmodel.data.hdf5.journal import Journal, whole_file, whole_files
from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.data.hdf5.writing import EPISODE_NUMBERS, schema
from stable_worldmodel.data.identity import EPISODE_ID, split_episodes, twin_groups
from stable_worldmodel.data.provenance import Header, joined
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.rows import indices
from stable_worldmodel.episode import LABEL, Episodes

_USUAL_FRACTION = 0.1


@dataclass(frozen=True)
class _Source:
    """Some episodes of a dataset.

    Attributes:
        fills: the one value of each column that it lacks and the new file has.
    """

    store: Store
    episodes: np.ndarray
    fills: Mapping[str, np.ndarray] = field(default_factory=dict)

    def batches(self, decoded: Sequence[str] | None = None) -> Iterator[Episodes]:
        """All columns with the frames still compressed, or only the `decoded` ones."""
        names = self.store.columns if decoded is None else decoded
        for group in self.store.groups(self.episodes, names):
            batch = self.store.episodes(group, names, decoded or ())
            rows = batch.lengths.sum()
            filled = {name: np.repeat(value[None], rows, axis=0) for name, value in self.fills.items()}
            yield Episodes(batch.lengths, {**batch.columns, **filled})


@typed
def select_episodes(
    source: str | Path,
    out: str | Path,
    values: dict[str, Any] | None = None,
    ranges: dict[str, Any] | None = None,
    episodes: list[int] | None = None,
    overwrite: bool = False,
) -> Path:
    """Copy the episodes that meet every condition. A condition reads an episode's first row.

    Args:
        source: the dataset.
        out: the new dataset.
        values: factor or column to the value that it must have.
        ranges: factor or column to the [low, high] that it must lie in, ends included.
        episodes: the episode numbers to choose among.
        overwrite: replace `out`.
    """
    if not values and not ranges and episodes is None:
        raise ValueError("Say which episodes to select, with values, ranges or episodes.")
    with whole_file(out, overwrite, [source]) as journal, Store(source) as store:
        conditions = conditions_on(store, values, ranges)
        chosen = meets(store, conditions)
        if episodes is not None:
            chosen &= _listed(store, episodes)
        header = narrowed(store, chosen, conditions).after(
            "select", values=values, ranges=ranges, kept=chosen.sum(), run_seeds=_thinned_runs(store, chosen)
        )
        _copy(journal, header, [_Source(store, np.flatnonzero(chosen))])
    return journal.path


@typed
def delete_episodes(source: str | Path, out: str | Path, episodes: list[int], overwrite: bool = False) -> Path:
    """Copy a dataset without some of its episodes. Collecting into the copy does not bring them back.

    Args:
        source: the dataset.
        out: the new dataset; with `overwrite`, it may be `source`.
        episodes: the numbers of the episodes to leave out.
        overwrite: replace `out`.
    """
    with whole_file(out, overwrite, [source]) as journal, Store(source) as store:
        deleted = _listed(store, episodes)
        seeds = store.at_start("seed")[deleted] if store.header.provenance else []
        header = narrowed(store, ~deleted, conditions=[]).after("delete", episodes=episodes, seeds=seeds)
        _copy(journal, header, [_Source(store, np.flatnonzero(~deleted))])
    return journal.path


@typed
def split_dataset(
    source: str | Path,
    train: str | Path,
    test: str | Path,
    fraction: Share | None = None,
    ranges: dict[str, Any] | None = None,
    seed: Seed = 0,
    overwrite: bool = False,
) -> tuple[Path, Path]:
    """Deal a dataset's episodes into two files, at random or by factor range. Copies of one episode stay together.

    Args:
        source: the dataset.
        train: the file for the episodes that do not go to `test`.
        test: the file for the held-out episodes.
        fraction: the share of episodes to hold out at random; 0.1 unless `ranges` is given.
        ranges: factor to [low, high]. Episodes that lie in all these ranges are held out.
        seed: decides the random split.
        overwrite: replace `train` and `test`.
    """
    if ranges and fraction is not None:
        raise ValueError("Split by fraction or by ranges, not both.")
    if fraction in (0, 1):
        raise ValueError(f"A fraction of {fraction:g} would leave one file empty.")
    with whole_files([train, test], overwrite, [source]) as journals, EpisodeReader(source) as reader:
        store = reader.store
        conditions = conditions_on(store, None, ranges)
        if conditions:
            held_out = _with_twins(reader, meets(store, conditions))
            how: dict[str, Any] = {"ranges": ranges}
        else:
            how = {"fraction": fraction or _USUAL_FRACTION, "seed": seed}
            held_out = _listed(store, split_episodes(reader, **how)[1])
        for journal, side, chosen in zip(journals, ("train", "test"), (~held_out, held_out), strict=True):
            header = narrowed(store, chosen, conditions, outside=side == "train")
            header = header.after("split", side=side, **how, run_seeds=_thinned_runs(store, chosen))
            _copy(journal, header, [_Source(store, np.flatnonzero(chosen))])
    return journals[0].path, journals[1].path


def _with_twins(reader: EpisodeReader, in_range: np.ndarray) -> np.ndarray:
    groups = twin_groups(reader)
    held_out = np.isin(groups, groups[in_range])
    if held_out.all() or not held_out.any():
        twins = held_out.sum() - in_range.sum()
        because = f" ({twins} of them as copies of episodes in the ranges)" if twins else ""
        raise ValueError(
            f"This split holds out {held_out.sum()} of {len(held_out)} episodes{because}, so one file would be empty."
        )
    return held_out


@typed
def merge_datasets(sources: list[str | Path], out: str | Path, overwrite: bool = False) -> Path:
    """Join datasets of one World. An episode that an earlier source already holds is left out.

    Args:
        sources: the datasets, in order.
        out: the new dataset.
        overwrite: replace `out`.
    """
    if not sources:
        raise ValueError("sources must list at least one dataset.")
    with whole_file(out, overwrite, sources) as journal, ExitStack() as stack:
        stores = [stack.enter_context(Store(source)) for source in sources]
        whole = [_Source(store, np.arange(len(store)), _fills(store, stores)) for store in stores]
        for source in whole[1:]:
            problem = f"Cannot add {source.store.path} (here) to {stores[0].path} (there)"
            require_same(problem, _must_agree(whole[0]), _must_agree(source))
        picks = list(_without_repeats(whole)) if len(whole) > 1 else whole
        header = Header(
            provenance=joined([(pick.store.header.provenance, pick.episodes) for pick in picks]),
            recording=stores[0].header.recording,
        )
        origins = [
            {"name": pick.store.path.name, "episodes": len(pick.episodes), "history": pick.store.header.history}
            for pick in picks
        ]
        _copy(journal, header.after("merge", sources=origins), picks)
    return journal.path


def _fills(store: Store, stores: Sequence[Store]) -> dict[str, np.ndarray]:
    """Values for the columns that only others have, where their absence has a meaning."""
    missing = {name for other in stores for name in other.columns} - store.columns.keys()
    fills = {EPISODE_ID: np.array(0, np.int64)} if EPISODE_ID in missing else {}
    provenance = store.header.provenance
    if provenance and any(name.startswith(LABEL) for name in missing):  # factors that the env has gained since
        with closing(provenance.world.make_env()) as env:
            defaults = {LABEL + key: np.asarray(leaf.init_value) for key, leaf in env.variation_space.leaves.items()}
        fills |= {name: value for name, value in defaults.items() if name in missing}
    return fills


def _must_agree(source: _Source) -> dict[str, Any]:
    header = source.store.header
    facts = header.provenance.shared() if header.provenance else {}
    if header.recording:
        facts |= {"padded columns": sorted(header.recording.padded), "fps": header.recording.fps}
    return facts | schema(source.store.columns | {name: value[None] for name, value in source.fills.items()})


def _without_repeats(sources: Sequence[_Source]) -> Iterator[_Source]:
    """A copy in another look is no repeat. Frames are compared only where all else is equal."""
    outlines = [list(_digests(source, with_frames=False)) for source in sources]
    holders = Counter(digest for digests in outlines for digest in set(digests))
    earlier: set[bytes] = set()
    for source, digests in zip(sources, outlines, strict=True):
        suspects = source.episodes[np.flatnonzero([holders[digest] > 1 for digest in digests])]
        contents = list(_digests(replace(source, episodes=suspects), with_frames=True))
        repeats = [episode for episode, digest in zip(suspects, contents, strict=True) if digest in earlier]
        earlier.update(contents)
        yield replace(source, episodes=np.setdiff1d(source.episodes, repeats))


def _digests(source: _Source, with_frames: bool) -> Iterator[bytes]:
    """A hash of each episode's content."""
    names = [name for name, column in source.store.columns.items() if with_frames or not is_wide(column)]
    for batch in source.batches(decoded=names):
        hashes = [blake2b(digest_size=16) for _ in batch.lengths]
        for name in sorted(batch.columns.keys() - {*EPISODE_NUMBERS, EPISODE_ID}):
            for digest, values in zip(hashes, np.split(batch.columns[name][:], batch.offsets[1:]), strict=True):
                digest.update(content_bytes(values))
        yield from (digest.digest() for digest in hashes)


def _copy(journal: Journal, header: Header, sources: Sequence[_Source]) -> None:
    total = sum(len(source.episodes) for source in sources)
    if not total:
        raise ValueError(f"No episode of {sources[0].store.path} would be left.")
    for source in sources:
        source.store.require_no_loss(journal.path)
    with progress_bar("Copying", total) as advance:
        for source in sources:
            for batch in source.batches():
                journal.add(batch, header)
                advance(len(batch.lengths))


def _thinned_runs(store: Store, chosen: np.ndarray) -> list[int]:
    """The seeds of the runs that lose episodes."""
    left_out = joined([(store.header.provenance, np.flatnonzero(~chosen))])
    return left_out.seeds if left_out else []


def _listed(store: Store, episodes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(store)), indices("episode", episodes, len(store)))
