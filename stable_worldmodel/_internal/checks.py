"""Checks of names, whose messages say what is allowed and what was probably meant."""

import difflib
from collections.abc import Iterable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

_MAX_LISTED = 60


def nearest(name: object, allowed: Iterable[str], cutoff: float = 0.4) -> str | None:
    folded = {option.casefold(): option for option in allowed}
    close = difflib.get_close_matches(str(name)[:200].casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def unknown(what: str, name: object, allowed: Iterable[str]) -> ValueError:
    allowed = list(allowed)
    guess = nearest(name, allowed)
    hint = f" Did you mean {guess!r}?" if guess else ""
    listed = ", ".join(allowed[:_MAX_LISTED]) + (", ..." if len(allowed) > _MAX_LISTED else "")
    return ValueError(f"Unknown {what} {name!r}.{hint} Allowed: {listed or 'none'}.")


def find(name: object, allowed: Iterable[str]) -> str | None:
    """The one entry of `allowed` that `name` spells, in any letter case and with dashes for underscores."""
    if not isinstance(name, str):
        return None
    allowed = list(allowed)
    if name in allowed:
        return name
    same = [option for option in allowed if _folded(option) == _folded(name)]
    return same[0] if len(same) == 1 else None


def _folded(name: object) -> str:
    return str(name).strip().casefold().replace("-", "_")


def choose(what: str, name: object, allowed: Iterable[str]) -> str:
    """What `find` gives, or a ValueError with the nearest name."""
    allowed = list(allowed)
    found = find(name, allowed)
    if found is None:
        raise unknown(what, name, allowed)
    return found


def entries(what: str, mapping: object, allowed: Iterable[str]) -> dict[str, Any]:
    """`mapping` under the names in `allowed`; None counts as empty."""
    if mapping is None:
        return {}
    allowed = list(allowed)
    if not isinstance(mapping, Mapping):
        raise ValueError(f"Expected a mapping from {what} to value, not {mapping!r}.")
    result = {}
    for name, value in mapping.items():
        key = choose(what, name, allowed)
        if key in result:
            raise ValueError(f"The {what} {key!r} is given twice.")
        result[key] = value
    return result


def readable(version: int, latest: int) -> None:
    if version > latest:
        raise ValueError(f"its format is {version}, and this release reads up to {latest}")


_WITHOUT_DEPENDENCIES = {"dmc": '"dm-control~=1.0.54"', "ogbench": '"dm-control~=1.0.54" "ogbench~=1.2.2"'}
"""What an extra cannot list, since one of its requirements has no build for this Python."""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        if extra in _WITHOUT_DEPENDENCIES:
            command += f" && pip install --no-deps {_WITHOUT_DEPENDENCIES[extra]}"
        raise ImportError(
            f"This needs the {extra!r} extra ({error}). In the stable_worldmodel clone, run: {command}"
        ) from error
