"""The one way in which datasets are written, such that no failure loses what was committed.

Each batch goes to two drafts. The small one is renamed into `NAME.parts/` now and then, which commits it.
The other began as a raw copy of the stored dataset, and takes its place at the end. No file that a
reader can see is ever modified.
"""

import shutil
import stat
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import publish, sync
from stable_worldmodel._internal.records import require_same
from stable_worldmodel.data import store as stores
from stable_worldmodel.data.store import Header, Store
from stable_worldmodel.data.writing import Draft, numbered, pack, schema
from stable_worldmodel.episode import Episodes

MODES = ("append", "overwrite", "error")
_AT_RISK = 0.05  # of a run's time may be uncommitted; as a share, it keeps a long run's parts few
_PATIENCE = 5  # times as long as a commit took passes before the next


class Journal:
    """A context manager that holds a dataset's write lock.

    Args:
        mode: what to do about a stored dataset. `overwrite` keeps it until something new is committed.
        atomic: commit nothing along the way, so that the result appears whole or not at all.

    Attributes:
        stored: the dataset that is being continued, if any.
        count: the number of episodes, stored and added.
        header: that of the dataset so far.
    """

    def __init__(self, path: str | Path, mode: str, atomic: bool = False) -> None:
        self.path, self._atomic = Path(path).expanduser().resolve(), atomic
        self._mode = checks.choose("mode", mode, MODES)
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
            if stores.exists(self.path) and self._mode != "overwrite":
                if self._mode == "error":
                    raise ValueError(f"{self.path} exists. Choose another name, or pass overwrite.")
                self.stored = cleanup.enter_context(Store(self.path))
                if not self.stored.version:
                    raise ValueError(f"Another program wrote {self.path}. Choose another name, or pass overwrite.")
                self.count, self.header = len(self.stored), self.stored.header
                self._schema = schema(self.stored.columns)
            self._cleanup = cleanup.pop_all()
        self._next = stores.next_part(self.path, self.count, self.header)
        self._began = self._due = time.monotonic()
        return self

    def add(self, episodes: Episodes, header: Header) -> None:
        """`header` describes the dataset with these episodes in it."""
        self._schema = self._schema or schema(episodes.columns)
        require_same(f"These episodes do not fit {self.path}", self._schema, schema(episodes.columns))
        episodes = numbered(pack(episodes), self.count)
        self._torn = True
        whole = self._whole or self._start()
        self.count, self.header = self.count + len(episodes.lengths), header
        if not self._atomic:
            self._part = self._part or Draft(self._folder / "part.draft", chunk_scale=8)
            self._part.add(episodes)
            if time.monotonic() >= self._due:
                self._commit()
        whole.add(episodes)
        self._torn = False

    def _start(self) -> Draft:
        """Clear away what a killed writer left half done, and draft the dataset as it is stored."""
        self._folder.mkdir(exist_ok=True)
        sync(self.path.parent)
        for leftover in self._folder.glob("*.draft"):
            leftover.unlink()
        path, stored = self._folder / "whole.draft", self.stored
        if stored and self.path.exists():
            shutil.copy(self.path, path)
        self._whole = draft = Draft(path)
        if stored:
            for group in stored.groups(np.arange(draft.episodes, len(stored)), stored.columns):
                draft.add(stored.episodes(group, stored.columns))
        return draft

    def _commit(self) -> None:
        assert self._part and self._whole
        start = time.monotonic()
        finished = self._part.finish(self.header)  # this can fail, so nothing is removed before it
        if self._mode == "overwrite":
            for part in sorted(self._folder.glob("*.h5"), reverse=True):
                part.unlink()
            if self.path.exists():
                self._whole.path.chmod(self.path.stat().st_mode | stat.S_IWUSR)
                self.path.unlink()
            self._mode = "append"
        publish(finished, self._next)
        sync(self._folder)
        self._part, self._next = None, stores.next_part(self.path, self.count, self.header)
        sync(self._whole.path)  # or all of it would be waited for at the end
        now = time.monotonic()
        self._due = now + max(_AT_RISK * (now - self._began), _PATIENCE * (now - start))

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        with self._cleanup:
            try:
                if error is None or (self._whole and not self._atomic and not self._torn):
                    self._finish()
            finally:
                for draft in filter(None, (self._whole, self._part)):
                    draft.discard()
                _remove(self._folder / "whole.draft")  # a copy that failed
                with suppress(OSError):
                    self._folder.rmdir()

    def _finish(self) -> None:
        if self._whole is None and self.stored and self.stored.parts:
            self._start()
        if self.stored is not None:
            self.stored.close()
        if self._whole:
            publish(self._whole.finish(self.header), self.path)
            sync(self.path.parent)
        if self._whole or self.stored:
            for leftover in [*self._folder.glob("*.h5"), *self._folder.glob("*.draft")]:
                _remove(leftover)


def whole_file(path: str | Path, overwrite: bool) -> Journal:
    return Journal(path, "overwrite" if overwrite else "error", atomic=True)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is open
        path.unlink()
