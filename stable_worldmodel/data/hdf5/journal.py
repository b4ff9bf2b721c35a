"""The one way in which datasets are written, such that no failure loses what was committed.

Each batch goes to two drafts. The small one is renamed into `NAME.parts/` now and then, which commits it.
The other began as a copy of the stored dataset, and takes its place at the end. No file that a
reader can see is ever modified.
"""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

import numpy as np

from stable_worldmodel._internal.files import publish, sync
from stable_worldmodel._internal.outputs import claimed, output_path, replacing_together
from stable_worldmodel._internal.records import require_same
from stable_worldmodel.data.finite import require_finite_episodes
from stable_worldmodel.data.hdf5 import store as stores
from stable_worldmodel.data.hdf5.file import is_ours
from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.data.hdf5.writing import Draft, numbered, pack, schema
from stable_worldmodel.data.identity import EPISODE_ID, with_ids
from stable_worldmodel.data.provenance import Header
from stable_worldmodel.episode import Episodes

Mode = Literal["append", "overwrite", "error"]

_AT_RISK = 0.05  # of a run's time may be uncommitted; as a share, it keeps a long run's parts few
_PATIENCE = 5  # times as long as a commit took passes before the next
_WHOLE = "whole.draft"
_PART = "part.draft"


class Journal:
    """A context manager that holds a dataset's write lock.

    Args:
        mode: what to do about a stored dataset. `overwrite` keeps it until the new one is whole.
        atomic: commit nothing along the way, so that the result appears whole or not at all.
        finite: refuse NaN and infinity, padding aside.
        sources: the files that it is made of. One of them may be replaced, whoever wrote it.

    Attributes:
        stored: the dataset that is being continued, if any.
        count: the number of episodes, stored and added.
        header: that of the dataset so far.
    """

    def __init__(
        self,
        path: str | Path,
        mode: Mode,
        atomic: bool = False,
        finite: bool = True,
        sources: Sequence[str | Path] = (),
    ) -> None:
        self.path = output_path(path)
        self.stored: Store | None = None
        self.count = 0
        self.header = Header()
        self._mode = mode
        self._atomic = atomic
        self._finite = finite
        self._is_a_source = any(output_path(source) == self.path for source in sources)
        self._folder = stores.parts_folder(self.path)
        self._next_part = stores.first_part(self.path)
        self._whole: Draft | None = None
        self._part: Draft | None = None
        self._schema: dict[str, str] = {}
        self._is_torn = False

    def __enter__(self) -> Self:
        if self.path.is_dir():
            raise ValueError(f"{self.path} is a folder; name a file, such as {self.path / 'data.h5'}.")
        if self._folder.exists() and not self._folder.is_dir():
            raise ValueError(f"{self._folder} is in the way; move it, or choose another output.")
        with ExitStack() as cleanup:
            cleanup.enter_context(claimed([self.path], self._may_write))
            if self._mode == "append" and self._holds_something():
                self._continue(cleanup.enter_context(Store(self.path)))
            elif self._mode == "error" and self._holds_something():
                raise ValueError(f"{self.path} exists. Choose another name, or pass overwrite.")
            elif stores.exists(self.path):
                self._atomic = True
            self._cleanup = cleanup.pop_all()
        self._began = time.monotonic()
        self._commit_due = self._began
        return self

    def _holds_something(self) -> bool:
        return self.path.stat().st_size > 0 if self.path.exists() else stores.exists(self.path)

    def _may_write(self, path: Path) -> bool:
        """Other modes than `overwrite` have their own words for a file that they refuse."""
        return self._mode != "overwrite" or self._is_a_source or is_ours(path)

    def _continue(self, stored: Store) -> None:
        if not stored.version:
            raise ValueError(f"Another program wrote {self.path}. Choose another name.")
        if not stored.can_grow():  # it will be written anew
            stored.require_no_loss(self.path)
        self.stored = stored
        self.count = len(stored)
        self.header = stored.header
        self._schema = schema(stored.columns)
        self._next_part = stored.next_part

    def add(self, episodes: Episodes, header: Header, is_last: bool = False) -> None:
        """`header` describes the dataset with these episodes in it. The last need no commit of their own."""
        if self.stored is not None and EPISODE_ID in self.stored.columns:
            episodes = with_ids(episodes)
        self._schema = self._schema or schema(episodes.columns)
        require_same(f"These episodes do not fit {self.path}", self._schema, schema(episodes.columns))
        if self._finite:
            require_finite_episodes(episodes, header, self.count, self.path)
        episodes = numbered(pack(episodes), self.count)
        self._is_torn = True
        whole = self._whole or self._start()
        self.count += len(episodes.lengths)
        self.header = header
        if not self._atomic and not is_last:
            self._part = self._part or Draft(self._folder / _PART, chunk_scale=8)
            self._part.add(episodes)
            if time.monotonic() >= self._commit_due:
                self._commit()
        whole.add(episodes)
        self._is_torn = False

    def note(self, header: Header) -> None:
        """Change the header without adding episodes. It is stored with the next ones, or at the end."""
        if self.count and self._whole is None:
            self._start()
        self.header = header

    def _start(self) -> Draft:
        """Clear away what a killed writer left half done, and draft the dataset as it is stored."""
        self._folder.mkdir(exist_ok=True)
        sync(self.path.parent)
        self._remove_drafts()
        path = self._folder / _WHOLE
        stored = self.stored
        if stored is not None and stored.can_grow():
            shutil.copyfile(self.path, path)
        draft = Draft(path)
        self._whole = draft
        if stored is not None:
            for group in stored.groups(np.arange(draft.episodes, len(stored)), stored.columns):
                draft.add(stored.episodes(group, stored.columns))
        return draft

    def _commit(self) -> None:
        assert self._part and self._whole
        start = time.monotonic()
        is_first = self._next_part == stores.first_part(self.path)
        publish(self._part.finish(self.header, with_scene=is_first), self._next_part)
        sync(self._folder)
        self._part = None
        self._next_part = stores.next_part(self.path, self.count, self.header.to_json())
        sync(self._whole.path)  # or all of it would be waited for at the end
        now = time.monotonic()
        self._commit_due = now + max(_AT_RISK * (now - self._began), _PATIENCE * (now - start))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        can_keep = self._whole is not None and not self._atomic and not self._is_torn
        with self._cleanup:
            try:
                if error is None or can_keep:
                    self._finish()
            finally:
                for draft in filter(None, (self._whole, self._part)):
                    draft.discard()
                self._remove_drafts()
                with suppress(OSError):
                    self._folder.rmdir()

    def _finish(self) -> None:
        if self._whole is None and self.stored is not None and self.stored.parts:
            self._start()
        if self.stored is not None:
            self.stored.close()
        if self._whole is not None:
            publish(self._whole.finish(self.header), self.path)
            sync(self.path.parent)
        if self.count:
            for part in self._folder.glob(stores.PART_NAMES):
                _remove(part)

    def hand_over(self, target: Path) -> None:
        """Finish the file under another name, for the caller to put it in place."""
        assert self._whole is not None and self._atomic
        self._whole.finish(self.header).replace(target)
        self._whole = None

    def _remove_drafts(self) -> None:
        _remove(self._folder / _WHOLE)
        _remove(self._folder / _PART)


def whole_file(path: str | Path, overwrite: bool, sources: Sequence[str | Path] = ()) -> Journal:
    """A file that appears whole or not at all. Episodes of its `sources` are taken as they are, NaN included."""
    return Journal(path, "overwrite" if overwrite else "error", atomic=True, finite=not sources, sources=sources)


@contextmanager
def whole_files(paths: Sequence[str | Path], overwrite: bool, sources: Sequence[str | Path]) -> Iterator[list[Journal]]:
    """Files that all appear, or none of them."""
    journals = [whole_file(path, overwrite, sources) for path in paths]
    if len({journal.path for journal in journals}) < len(journals):
        raise ValueError(f"Two outputs are one file, {journals[-1].path}; give each its own name.")
    with ExitStack() as stack:
        for journal in journals:
            stack.enter_context(journal)
        yield journals
        with replacing_together([journal.path for journal in journals]) as targets:
            for journal, target in zip(journals, targets, strict=True):
                journal.hand_over(target)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is open
        path.unlink()
