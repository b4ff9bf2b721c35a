"""Outputs are claimed, then replaced whole: check everything, lock, write aside, swap.

A file is replaced only if we can tell that we wrote it, whatever `overwrite` says.
"""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from stable_worldmodel._internal.files import write_json
from stable_worldmodel._internal.swaps import finish_swap, is_being_swapped, remove_drafts, replacing_together

__all__ = ["OutputFolder", "claimed", "locked", "output_path", "recover", "replacing_together"]

MANIFEST = ".swm.json"
"""In an output folder: the hash of each file that we wrote there."""


def output_path(given: str | Path) -> Path:
    """The absolute path that an output's name stands for, with `~` and links followed."""
    if not str(given).strip():
        raise ValueError("The output's name is empty.")
    path = Path(os.path.realpath(Path(given).expanduser()))
    try:
        path.stat()
    except FileNotFoundError:
        pass
    except OSError as error:
        cause = "its links form a loop" if error.errno == errno.ELOOP else error.strerror
        raise ValueError(f"Cannot write to {given}: {cause}.") from None
    return path


@contextmanager
def locked(path: Path, what: object = None) -> Iterator[None]:
    """Be the one writer of a file. A folder that was made only to hold the lock is removed with it."""
    made = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name.lstrip('.')}.lock")
    with ExitStack() as stack:
        for folder in reversed(made):
            stack.callback(_try, folder.rmdir)
        try:
            stack.enter_context(FileLock(lock, timeout=0, thread_local=False))
        except Timeout:
            raise ValueError(f"Another writer is at work on {what or path}; wait for it to end.") from None
        stack.callback(_try, lock.unlink)
        finish_swap(path)
        remove_drafts(path)
        yield


def _try(remove: Callable[[], None]) -> None:
    with suppress(OSError):  # a folder that is in use, or on Windows a file that is open
        remove()


def recover(path: Path) -> None:
    """For a reader: complete a swap of this file, or of this output folder, that a kill has cut short."""
    path = path / MANIFEST if path.is_dir() else path
    if is_being_swapped(path):
        with suppress(OSError, ValueError), locked(path):  # its writer may still be alive, or the folder read-only
            pass


def _foreign(path: Path) -> ValueError:
    return ValueError(
        f"{path} is in the way: swm did not write it, or it has been edited since. Move it, or choose another output."
    )


@contextmanager
def claimed(paths: Sequence[Path], is_ours: Callable[[Path], bool]) -> Iterator[None]:
    """Lock files that say by their content whether we wrote them, and refuse any other that has their name.

    Args:
        paths: from `output_path`.
        is_ours: whether an existing file may be replaced. An empty one always may.
    """
    with ExitStack() as locks:
        for number, path in enumerate(paths):
            if path in paths[:number]:
                raise ValueError(f"Two outputs are one file, {path}; give each its own name.")
            if path.is_dir():
                raise ValueError(f"{path} is a folder; name a file.")
            locks.enter_context(locked(path))
            if path.exists() and not (path.is_file() and (_is_empty(path) or is_ours(path))):
                raise _foreign(path)
        yield


def _is_empty(path: Path) -> bool:
    return path.stat().st_size == 0


def _is_inside(name: Path) -> bool:
    return not name.is_absolute() and ".." not in name.parts


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class OutputFolder:
    """A context manager that claims some names in a folder, which may hold the user's own files too.

    Args:
        names: all the files that the job may write or remove, relative to the folder.
        recognise: tells by its content that a file which the manifest does not list is ours, as those of
            0.2.0 are.
    """

    def __init__(
        self, folder: str | Path, names: Sequence[str], recognise: Callable[[Path], bool] = lambda path: False
    ) -> None:
        self.path = output_path(folder)
        self.names = list(names)
        self._recognise = recognise
        self._lock = ExitStack()

    def __enter__(self) -> OutputFolder:
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file; name a folder.")
        with ExitStack() as stack:
            stack.enter_context(locked(self.path / MANIFEST, what=self.path))
            self.check()
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.close()

    def check(self, names: Sequence[str] | None = None) -> None:
        """Raise if one of the names is taken by a file that we cannot tell we wrote."""
        written = self.written()
        for name in self.names if names is None else names:
            path = self.path / name
            if not os.path.lexists(path):
                continue
            if not path.is_file():
                raise _foreign(path)
            ours = written[name] == _digest(path) if name in written else self._recognise(path)
            if not ours:
                raise _foreign(path)

    @contextmanager
    def replacing(self, remove_others: bool = False) -> Iterator[Path]:
        """Yields an empty folder. Once the block has succeeded, its files all take their places, or none does.

        They arrive in the order of `names`, so the last one can stand for a complete output.

        Args:
            remove_others: also remove the files of `names` that the block has not written.
        """
        drafts = self.path / ".swm-draft"
        shutil.rmtree(drafts, ignore_errors=True)  # a killed writer's
        drafts.mkdir()
        try:
            yield drafts
            new = [path.relative_to(drafts).as_posix() for path in sorted(drafts.rglob("*")) if path.is_file()]
            new = [name for name in new if name not in self.names] + [name for name in self.names if name in new]
            outdated = [name for name in self.names if remove_others and name not in new]
            self.check([*new, *outdated])  # the job may have been long
            manifest = self.written() | {name: _digest(drafts / name) for name in new}
            write_json(drafts / MANIFEST, manifest)
            new.insert(0, MANIFEST)
            with replacing_together([self.path / name for name in new]) as targets:
                for name, target in zip(new, targets, strict=True):
                    remove_drafts(self.path / name)
                    (drafts / name).replace(target)
            for name in outdated:
                (self.path / name).unlink(missing_ok=True)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)

    def written(self) -> dict[str, str]:
        """The hash of each file that we have written into the folder."""
        path = self.path / MANIFEST
        if not path.exists():
            return {}
        try:
            hashes = dict(json.loads(path.read_bytes()))
        except ValueError, TypeError:
            raise _foreign(path) from None
        return {name: digest for name, digest in hashes.items() if _is_inside(Path(name))}
