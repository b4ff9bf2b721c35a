"""Records as the plain data that files hold, and how two of them differ."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache
from os import PathLike
from typing import Any

import numpy as np

_ABSENT = "absent"


def plain(value: Any) -> Any:
    """`value` as JSON would give it back. Any other object stands as its qualified name."""
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(entry) for entry in value]
    if isinstance(value, set | frozenset):
        return sorted(plain(list(value)), key=str)
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, PathLike) or (isinstance(value, float) and not np.isfinite(value)):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"


def to_json(record: Any) -> dict[str, Any]:
    """A dataclass, with those nested in it, as plain data."""
    return plain(asdict(record))


def from_json[T](kind: type[T], data: Any) -> T:
    """A dataclass, with those nested in it, from stored data. Keys that it has no field for are passed over."""
    from pydantic import ValidationError

    try:
        return _reader(kind).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "its content"
        raise ValueError(f"{place}: {problem['msg']}") from None


@cache
def _reader(kind: type) -> Any:
    from pydantic import TypeAdapter  # loaded at the first record, not at import

    return TypeAdapter(kind)


def differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{name} {key}".strip())
    elif old != new:
        yield f"{name} is {old!s:.200} there and {new!s:.200} here"


def require_same(problem: str, old: Any, new: Any, advice: str = "") -> None:
    if found := list(differences(old, new)):
        more = f"; and {len(found) - 5} more" if len(found) > 5 else ""
        raise ValueError(f"{problem}: {'; '.join(found[:5])}{more}. {advice}".strip())
