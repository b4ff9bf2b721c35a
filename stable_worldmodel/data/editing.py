"""New datasets made of stored episodes, whose frames are copied as they are compressed."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.records import plain, require_same
from stable_worldmodel.data import provenance
from stable_worldmodel.data.chunks import Packed
from stable_worldmodel.data.journal import Journal, whole_file
from stable_worldmodel.data.store import Header, Store, indices
from stable_worldmodel.data.writing import EPISODE_NUMBERS, schema
from stable_worldmodel.episode import LABEL
from stable_worldmodel.spaces import Factor, RGBBox
from stable_worldmodel.variation import dotted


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
    with whole_file(out, overwrite) as journal, Store(source) as store:
        bounds = [*_bounds(store, values, single=True), *_bounds(store, ranges)]
        chosen = _within(store, bounds) & (episodes is None or _listed(store, episodes))
        record = _narrowed(store, chosen, bounds)
        how = {
            "values": values,
            "ranges": ranges,
            "kept": chosen.sum(),
            "run_seeds": _thinned(store, chosen),
        }
        header = provenance.noted(store.header, record, "select", **how)
        _copy(journal, header, [(store, np.flatnonzero(chosen))])
    return journal.path


def delete_episodes(source: str | Path, out: str | Path, episodes: list[int], overwrite: bool = False) -> Path:
    """Copy a dataset without some of its episodes.

    Args:
        source: the dataset.
        out: the new dataset; with `overwrite`, it may be `source`.
        episodes: the numbers of the episodes to leave out.
        overwrite: replace `out`.
    """
    with whole_file(out, overwrite) as journal, Store(source) as store:
        kept = ~_listed(store, episodes)
        header = provenance.noted(store.header, _narrowed(store, kept, []), "delete", episodes=episodes)
        _copy(journal, header, [(store, np.flatnonzero(kept))])
    return journal.path


def split_dataset(
    source: str | Path,
    train: str | Path,
    test: str | Path,
    fraction: float | None = None,
    ranges: dict[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> tuple[Path, Path]:
    """Deal a dataset's episodes into two files, at random or by factor range.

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
    first, second = whole_file(train, overwrite), whole_file(test, overwrite)
    if first.path == second.path:
        raise ValueError(f"train and test must be two files, but both are {first.path}.")
    with ExitStack() as stack:
        # The first one entered is published last, as it must be if it replaces the source.
        for journal in sorted((first, second), key=lambda each: each.path != Path(source).expanduser().resolve()):
            stack.enter_context(journal)
        store = stack.enter_context(Store(source))
        if bounds := _bounds(store, ranges):
            held = _within(store, bounds)
        else:
            share = checks.number("fraction", 0.1 if fraction is None else fraction, 0, 1)
            order = np.random.default_rng(checks.whole("seed", seed)).permutation(len(store))
            held = order < max(round(share * len(store)), share > 0)
        if held.all() or not held.any():
            raise ValueError(f"This split holds out {held.sum()} of {len(store)} episodes, so one file would be empty.")
        for journal, side, chosen in ((first, "train", ~held), (second, "test", held)):
            record = _narrowed(store, chosen, bounds, outside=side == "train")
            how = {"ranges": ranges} if bounds else {"fraction": share, "seed": seed}
            header = provenance.noted(
                store.header, record, "split", side=side, **how, run_seeds=_thinned(store, chosen)
            )
            _copy(journal, header, [(store, np.flatnonzero(chosen))])
    return first.path, second.path


def merge_datasets(sources: list[str | Path], out: str | Path, overwrite: bool = False) -> Path:
    """Join datasets of one World. An episode that an earlier source already holds is left out.

    Args:
        sources: the datasets, in order.
        out: the new dataset.
        overwrite: replace `out`.
    """
    if isinstance(sources, str | Path) or not len(sources):
        raise ValueError(f"sources must be a list of datasets, not {sources!r}.")
    with whole_file(out, overwrite) as journal, ExitStack() as stack:
        stores = [stack.enter_context(Store(source)) for source in sources]
        for store in stores[1:]:
            old, new = (provenance.shared(each.provenance) | schema(each.columns) for each in (stores[0], store))
            require_same(f"Cannot add {store.path} (here) to {stores[0].path} (there)", old, new)
        picks, seen = [], set[bytes]()
        for store in stores:
            digests = list(_digests(store))
            picks.append((store, np.flatnonzero([digest not in seen for digest in digests])))
            seen.update(digests)
        record = provenance.joined([(store.provenance, episodes) for store, episodes in picks])
        origins = [{"name": s.path.name, "episodes": len(e), "history": s.header["history"]} for s, e in picks]
        _copy(journal, provenance.noted({"history": []}, record, "merge", sources=origins), picks)
    return journal.path


def _copy(journal: Journal, header: Header, picks: Sequence[tuple[Store, np.ndarray]]) -> None:
    if not (total := sum(len(episodes) for _, episodes in picks)):
        raise ValueError(f"No episode of {picks[0][0].path} would be left.")
    for store, _ in picks:
        store.require_no_loss(journal.path)
    with progress_bar("Copying", total) as advance:
        for store, episodes in picks:
            for group in store.groups(episodes, store.columns):
                journal.add(store.episodes(group, store.columns), header)
                advance(len(group))


def _digests(store: Store) -> Iterator[bytes]:
    """A hash of each episode's content."""
    names = sorted(store.columns.keys() - set(EPISODE_NUMBERS))
    for group in store.groups(np.arange(len(store)), names):
        batch = store.episodes(group, names)
        hashes, cuts = [blake2b(digest_size=16) for _ in group], batch.offsets[1:]
        for values in dict[str, Any](batch.columns).values():
            packed = isinstance(values, Packed)
            pieces = np.split(values.data, values.sizes.cumsum()[cuts - 1]) if packed else np.split(values, cuts)
            for digest, piece in zip(hashes, pieces, strict=True):
                digest.update(repr(piece.tolist()).encode() if piece.dtype.kind == "O" else piece.tobytes())
        yield from (digest.digest() for digest in hashes)


def _thinned(store: Store, chosen: np.ndarray) -> list[int]:
    """The seeds of the runs that lose episodes."""
    return provenance.seeds(provenance.joined([(store.provenance, np.flatnonzero(~chosen))]))


def _listed(store: Store, episodes: Any) -> np.ndarray:
    return np.isin(np.arange(len(store)), indices("episode", episodes, len(store)))


Bounds = list[tuple[str, np.ndarray, np.ndarray]]
"""(column, low, high)."""


def _bounds(store: Store, conditions: Any, single: bool = False) -> Bounds:
    if not isinstance(conditions, Mapping | None):
        raise ValueError(f"Expected a mapping from factor to {'value' if single else 'range'}, not {conditions!r}.")
    names = {name.removeprefix(LABEL): name for name in store.columns}
    bounds = []
    for key, given in dotted(conditions or {}):
        name = names[checks.choose("factor or column", key.removeprefix(LABEL), names)]
        if not single and not (isinstance(given, list | tuple | np.ndarray) and len(given) == 2):
            raise ValueError(f"The range of {key} must be [low, high], not {given!r}.")
        low, high = (_comparable(store.columns[name], key, end) for end in ([given] * 2 if single else given))
        if (low > high).any():
            raise ValueError(f"The range of {key} has its low end above its high end: {given!r}.")
        bounds.append((name, low, high))
    return bounds


def _comparable(column: Any, key: str, value: Any) -> np.ndarray:
    """`value` as the column would have stored it, where that is a matter of rounding."""
    if isinstance(value, str) and column.shape[1:] == (3,):
        value = RGBBox().convert(value, key)
    with suppress(ValueError):
        given = np.broadcast_to(value, column.shape[1:])
        if given.dtype.kind in ("U" if column.dtype.kind == "O" else "fiub"):
            return given.astype(column.dtype) if column.dtype.kind in "fO" else given
    raise ValueError(f"{key} holds {column.dtype} of shape {column.shape[1:]}, unlike {value!r}.")


def _within(store: Store, bounds: Bounds) -> np.ndarray:
    chosen = np.ones(len(store), bool)
    for name, low, high in bounds:
        chosen &= Factor.within(store.at_start(name), (low, high))
    return chosen


def _narrowed(store: Store, chosen: np.ndarray, bounds: Bounds, outside: bool = False) -> provenance.Provenance:
    """The provenance of the chosen episodes: a factor that chose them now ranges over what they hold."""
    episodes = np.flatnonzero(chosen)
    record = copy.deepcopy(provenance.joined([(store.provenance, episodes)]))
    for run in record.get("runs", []):
        variation, starts = run["variation"], store.offsets[episodes[provenance.episodes_of(run)]]
        for name, _, _ in bounds:
            if (key := name.removeprefix(LABEL)) in variation["ranges"]:
                held = store.read(name, starts)
                variation["ranges"][key] = [held.min(0).tolist(), held.max(0).tolist()]
        if outside and bounds:
            gap = {name.removeprefix(LABEL): [low, high] for name, low, high in bounds}
            variation["excluded"] = [*variation.get("excluded", []), plain(gap)]
    return record
