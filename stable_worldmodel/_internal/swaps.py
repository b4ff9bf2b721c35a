"""Replacing several files together: a reader never finds old ones beside new ones, even after a kill.

The drafts are written and synced first. A note beside each file then says which drafts belong together.
Once all notes exist the swap is decided, and whoever next touches one of the files completes it.
"""

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stable_worldmodel._internal.files import sync, write_json
from stable_worldmodel._internal.interrupts import uninterrupted


@dataclass(frozen=True)
class _Swap:
    """Attributes: `token` keeps its drafts apart from those of any other swap."""

    paths: Sequence[Path]
    token: str

    def draft(self, path: Path) -> Path:
        return path.with_name(f".{path.name}.{self.token}.new")

    def old(self, path: Path) -> Path:
        return path.with_name(f".{path.name}.{self.token}.old")

    def decide(self) -> None:
        for path in self.paths:
            if path.exists():
                shutil.copymode(path, self.draft(path))
            sync(self.draft(path))
        for path in self.paths:
            others = [os.path.relpath(other, path.parent) for other in self.paths]
            write_json(_note(path), {"token": self.token, "paths": others})
        self._sync_folders()

    def carry_out(self) -> None:
        """All old files go before any new one comes. The last path goes first and comes last."""
        waiting = [path for path in self.paths if self.draft(path).exists()]
        for path in reversed(waiting):
            if path.exists():
                path.replace(self.old(path))
        for path in waiting:
            self.draft(path).replace(path)
        self._sync_folders()

    def undo(self) -> None:
        for path in reversed(self.paths):
            if not self.draft(path).exists():
                path.replace(self.draft(path))
        for path in self.paths:
            if self.old(path).exists():
                self.old(path).replace(path)

    def clear_away(self) -> None:
        for path in self.paths:
            if _noted_swap(path) == self:
                _note(path).unlink()
        for path in self.paths:
            self.draft(path).unlink(missing_ok=True)
            self.old(path).unlink(missing_ok=True)

    def _sync_folders(self) -> None:
        for folder in {path.parent for path in self.paths}:
            sync(folder)


def _note(path: Path) -> Path:
    return path.with_name(f".{path.name}.swap")


def _noted_swap(path: Path) -> _Swap | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads(_note(path).read_bytes())
        if str(note["token"]).isalnum():
            return _Swap([Path(os.path.normpath(path.parent / other)) for other in note["paths"]], note["token"])
    return None


def _absolute(path: Path) -> Path:
    return path.parent.resolve() / path.name


@contextmanager
def replacing_together(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yields a name to write to for each path. They all take their places once the block has succeeded, or none."""
    swap = _Swap([_absolute(path) for path in paths], secrets.token_hex(4))
    for path in swap.paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield [swap.draft(path) for path in swap.paths]
        swap.decide()
    except BaseException:
        swap.clear_away()
        raise
    with uninterrupted():
        try:
            swap.carry_out()
        except BaseException:
            swap.undo()  # if this fails too, the notes stay, and the swap is completed later
            swap.clear_away()
            raise
        swap.clear_away()


def is_being_swapped(path: Path) -> bool:
    return _note(path).exists()


def finish_swap(path: Path) -> None:
    """Complete a swap of this file that was killed after it had been decided. The caller holds its lock."""
    swap = _noted_swap(_absolute(path))
    if swap is None:
        return
    if all(_noted_swap(each) == swap for each in swap.paths):
        swap.carry_out()
    swap.clear_away()


def remove_drafts(path: Path) -> None:
    """Remove what a killed writer left half written. The caller holds the file's lock."""
    for leftover in path.parent.glob(".*.new"):
        if leftover.name.rsplit(".", 2)[0] == f".{path.name}":
            leftover.unlink(missing_ok=True)
