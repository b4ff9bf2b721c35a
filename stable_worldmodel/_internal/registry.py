"""Names for envs, models, shifts, solvers, policies and metrics, and where each came from.

Looking a name up never imports what it spells, so a name from a file is harmless. Users' code loads when
Python has imported it, through an entry point, or because the user has typed its module.
"""

import pkgutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from stable_worldmodel._internal import checks

ENTRY_POINTS = "stable_worldmodel.plugins"
"""The group under which an installed package names its modules that register something."""

_PACKAGE = __name__.partition(".")[0]
_command_line: list[str] | None = None
_origins: dict[str, None] = {}


@dataclass(frozen=True)
class _Entry:
    target: Any
    origin: str


class Registry[T](Mapping[str, T]):
    """A mapping from name to object. Names are found in any letter case.

    Args:
        kind: what it holds, for messages.
        base: a class. Its subclasses can then also be named as `module.Class`, once their module is imported.
    """

    def __init__(self, kind: str, base: type | None = None) -> None:
        self.kind = kind
        self.base = base
        self._entries: dict[str, _Entry] = {}

    def add(self, name: str, target: T | str, origin: str | None = None) -> None:
        """Register an object, or a `module:attribute` that is imported when it is first needed.

        Args:
            origin: the module whose import registers the name; by default the one that defines the target.
        """
        if origin is None:
            origin = target.partition(":")[0] if isinstance(target, str) else getattr(target, "__module__", "")
        self._entries[name] = _Entry(target, origin)
        _origins[origin] = None

    def resolve(self, name: str, origin: str | None = None) -> str:
        """The name as it is registered, or else a ValueError.

        Args:
            origin: the module that a file says the name came from, for the message.
        """
        found = self._known(name)
        if found is None:
            load_plugins()
            found = self._known(name)
        if found is not None:
            return found
        module = origin or (module_of(name) if self.base else None)
        if module and module not in sys.modules:
            raise not_imported(f"The {self.kind} {name!r}", module)
        raise checks.unknown(self.kind, name, self._entries)

    def find(self, name: str, origin: str | None = None) -> T:
        """The object of that name; see `resolve`."""
        return self[self.resolve(name, origin)]

    def origin(self, name: str) -> str | None:
        """The module that a user must import to have this name. None for the package's own."""
        name = self.resolve(name)
        module = self._entries[name].origin if name in self._entries else module_of(name)
        return None if not module or module.partition(".")[0] == _PACKAGE else module

    def name_of(self, target: T) -> str:
        """The name under which `find` gives a class back."""
        path = f"{target.__module__}:{target.__qualname__}"  # type: ignore[attr-defined]
        names = (name for name, entry in self._entries.items() if entry.target is target or entry.target == path)
        return next(names, path.replace(":", "."))

    def _known(self, name: str) -> str | None:
        registered = checks.find(name, self._entries)
        if registered is not None or self.base is None:
            return registered
        found = already_imported(name)
        return name if isinstance(found, type) and issubclass(found, self.base) else None

    def __getitem__(self, name: str) -> T:
        if name not in self._entries and self._known(name) == name:
            return already_imported(name)
        target = self._entries[name].target
        return pkgutil.resolve_name(target) if isinstance(target, str) else target

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def module_of(name: object) -> str | None:
    """The module in `module:name` or `module.Name`, if the text has such a form."""
    if not isinstance(name, str):
        return None
    module = name.partition(":")[0] if ":" in name else name.rpartition(".")[0]
    return module if all(part.isidentifier() for part in module.split(".")) else None


def already_imported(name: str) -> Any:
    """What `module.Name` or `module:Name` stands for. None unless Python has imported that module."""
    module = module_of(name)
    if module is None or module not in sys.modules:
        return None
    return vars(sys.modules[module]).get(name[len(module) + 1 :])


def not_imported(what: str, module: str) -> ValueError:
    if module == "__main__":
        return ValueError(f"{what} was defined in a script. Define it here too, or move it to a module.")
    return ValueError(
        f"{what} comes from the module {module!r}, and no file can make swm run code. "
        f"If you trust that module, pass `--import {module}`, or import it first in Python."
    )


@cache
def load_plugins() -> None:
    """Import the modules that installed packages declare."""
    from importlib.metadata import entry_points  # slow to import

    for entry_point in entry_points(group=ENTRY_POINTS):
        entry_point.load()


def import_named(name: object) -> None:
    """Import the module of a `module:id` or `module.Class` that the user has passed as an argument.

    Never call this with a name from a dataset, model, suite or result. Under `swm`, a name that only
    a config file holds is passed over, so that looking it up says which flag is missing.
    """
    module = module_of(name)
    if module is None:
        return
    if _command_line is None:
        _import(module)
    elif any(str(name) in word for word in _command_line):
        import_from_here(module)


def import_from_here(name: str) -> None:
    """Import a `.py` file, or a module that is installed or in the working folder, as `--import` does."""
    if not name.endswith(".py"):
        _import(name, also_in=Path.cwd())
        return
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"Cannot import {path}: there is no such file.")
    _import(path.stem, also_in=path.parent)
    found = getattr(sys.modules[path.stem], "__file__", None)
    if found is None or not path.samefile(found):
        raise ValueError(f"Cannot import {path}: another module is called {path.stem!r}. Rename the file.")


def _import(module: str, also_in: Path | None = None) -> None:
    if also_in is not None and str(also_in) not in sys.path:
        sys.path.append(str(also_in))
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import {module!r}: {error}.") from error
    _origins[module] = None


def users_modules() -> list[str]:
    """What another process must import to know the names that this one knows."""
    return [module for module in _origins if module in sys.modules and module.partition(".")[0] != _PACKAGE]


@contextmanager
def command_line(words: Iterable[str]) -> Iterator[None]:
    """Within the block, `import_named` imports only for names that stand in these words."""
    global _command_line
    _command_line = list(words)
    try:
        yield
    finally:
        _command_line = None
