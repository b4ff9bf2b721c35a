"""The one way in which datasets are written, such that no failure loses what was committed.

Each batch goes to two drafts. The small one is renamed into `NAME.parts/` now and then, which commits it.
The other began as a raw copy of the stored dataset, and takes its place at the end. No file that a
reader can see is ever modified.
"""

import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from stable_worldmodel.data import store as stores
from stable_worldmodel.data.provenance import require_same
from stable_worldmodel.data.store import Header, Store
from stable_worldmodel.data.writing import Draft, numbered, pack, schema, sync
from stable_worldmodel.episode import Episodes

_AT_RISK = 0.05
"""The share of a run's time that may be uncommitted. As a share, it keeps a long run's parts few."""


class Journal:
    """A context manager that holds a dataset's write lock.

    Args:
        overwrite: replace what is stored, though not before something new is committed.
        append: add to what is stored, and commit along the way. If False, the result appears whole or
            not at all.

    Attributes:
        stored: the dataset that is being continued, if any.
        count: the number of episodes, stored and added.
        header: that of the dataset so far.
    """

    def __init__(self, path: str | Path, overwrite: bool = False, append: bool = True) -> None:
        self.path, self._overwrite, self._append = Path(path).expanduser().resolve(), overwrite, append
        self._folder = stores.parts_folder(self.path)
        self.stored: Store | None = None
        self._whole: Draft | None = None
        self._part: Draft | None = None
        self._schema: dict[str, str] = {}
        self._torn, self.count, self.header = False, 0, stores.empty_header()

    def __enter__(self) -> "Journal":
        if self.path.is_dir():
            raise ValueError(f"{self.path} is a folder; name a file, such as {self.path / 'data.h5'}.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            lock = self.path.with_name(f".{self.path.name}.lock")
            try:
                cleanup.enter_context(FileLock(lock, timeout=0, thread_local=False))
            except Timeout:
                raise ValueError(f"Another writer is at work on {self.path}; wait for it to end.") from None
            cleanup.callback(_remove, lock)
            if stores.exists(self.path) and not self._overwrite:
                if not self._append:
                    raise ValueError(f"{self.path} exists. Choose another name, or pass overwrite.")
                self.stored = cleanup.enter_context(Store(self.path))
                if not self.stored.version:
                    raise ValueError(
                        f"Another program wrote {self.path}. Choose another name, or pass overwrite."
                    )
                self.count, self.header = len(self.stored), self.stored.header
                self._schema = schema(self.stored.columns)
            self._cleanup = cleanup.pop_all()
        self._next = stores.next_part(self.path, self.count, self.header)
        self._began = self._committed = time.monotonic()
        return self

    def add(self, episodes: Episodes, header: Header) -> None:
        """`header` describes the dataset with these episodes in it."""
        self._schema = self._schema or schema(episodes.columns)
        require_same(f"These episodes do not fit {self.path}", self._schema, schema(episodes.columns))
        episodes = numbered(pack(episodes), self.count)
        self._torn = True
        self._whole = self._whole or self._start()
        self.count, self.header = self.count + len(episodes.lengths), header
        if self._append:
            self._part = self._part or Draft(self._folder / "part.draft")
            self._part.add(episodes)
            if (now := time.monotonic()) - self._committed >= _AT_RISK * (now - self._began):
                self._commit()
                sync(self._whole.path)  # or all of it would be waited for at the end
        self._whole.add(episodes)
        self._torn = False

    def _start(self) -> Draft:
        """Clear away what a killed writer left half done, and draft the dataset as it is stored."""
        self._folder.mkdir(exist_ok=True)
        sync(self.path.parent)
        for leftover in self._folder.glob("*.draft"):
            leftover.unlink()
        path, stored = self._folder / "whole.draft", self.stored
        if stored is None:
            return Draft(path)
        source = self.path if self.path.exists() else stored.parts[0]
        shutil.copy(source, path)
        self._whole = draft = Draft(path)
        for group in stored.groups(np.arange(draft.episodes, len(stored)), stored.columns):
            draft.add(stored.episodes(group, stored.columns))
        return draft

    def _commit(self) -> None:
        assert self._part is not None
        if self._overwrite:
            for part in sorted(self._folder.glob("*.h5"), reverse=True):
                part.unlink()
            self.path.unlink(missing_ok=True)
            self._overwrite = False
        self._part.publish(self.header, self._next)
        self._part, self._next = None, stores.next_part(self.path, self.count, self.header)
        self._committed = time.monotonic()

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        with self._cleanup:
            try:
                if error is None or (self._append and not self._torn and self._whole):
                    self._finish()
            finally:
                for draft in filter(None, (self._whole, self._part)):
                    draft.discard()
                with suppress(OSError):
                    self._folder.rmdir()

    def _finish(self) -> None:
        if self._whole is None and self.stored and self.stored.parts:
            self._whole = self._start()
        if self.stored:
            self.stored.close()
        if self._whole:
            self._whole.publish(self.header, self.path)
        if self._whole or self.stored:
            for leftover in [*self._folder.glob("*.h5"), *self._folder.glob("*.draft")]:
                _remove(leftover)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is open
        path.unlink()
