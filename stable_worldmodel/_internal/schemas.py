"""Annotations as pydantic validators that read values as users write them, and as words for messages."""

from collections import abc
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cache, partial
from numbers import Real
from os import PathLike, fspath
from pathlib import Path
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    BeforeValidator,
    Field,
    FiniteFloat,
    InstanceOf,
    StrictStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.markers import Bounds, NoMeansNone

_LARGEST_INT = 2**63 - 1


@dataclass(frozen=True)
class Schema:
    """Attributes: `type` is what pydantic validates, and `words` completes "it must be ..."."""

    type: Any
    words: str


class _FieldError(ValueError):
    """A nested record has said itself what is wrong with it."""


def validate(name: str, value: Any, annotation: Any, build: abc.Callable[..., Any] | None = None) -> Any:
    """Args:
    build: makes a dataclass from a mapping, given the class, the mapping and what to call its keys.
    """
    if annotation is Any:
        return value
    adapter, words = _adapter(annotation)
    try:
        return adapter.validate_python(value, context=build)
    except ValidationError as error:
        for problem in error.errors():
            cause = problem.get("ctx", {}).get("error")
            if isinstance(cause, _FieldError):
                raise ValueError(f"In {name}: {cause}") from None
        raise ValueError(f"{name} must be {words}, not {value!r:.200}.{_hint(value, annotation)}") from None


@cache
def _adapter(annotation: Any) -> tuple[TypeAdapter, str]:
    schema = _schema(annotation)
    return TypeAdapter(schema.type), schema.words


def _hint(value: Any, annotation: Any) -> str:
    members = (annotation, *get_args(annotation))
    words = [str(word) for member in members if get_origin(member) is Literal for word in get_args(member)]
    guess = checks.nearest(value, words)
    return f" Did you mean {guess!r}?" if guess else ""


def _schema(annotation: Any) -> Schema:
    kind = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if kind is Annotated:
        return _annotated(arguments[0], arguments[1:])
    if kind in (Union, UnionType):
        return _union(arguments)
    if kind is Literal:
        reader = BeforeValidator(partial(_word, arguments))
        return Schema(Annotated[annotation, reader], " or ".join(map(repr, arguments)))
    if kind in (list, abc.Sequence):
        item = _schema(arguments[0] if arguments else Any)
        return Schema(Annotated[list[item.type], BeforeValidator(_listed)], f"a list{_each(item)}")  # type: ignore[name-defined]
    if kind is tuple:
        return _tuple(arguments or (Any, ...))
    if kind in (dict, abc.Mapping):
        key, entry = map(_schema, arguments or (Any, Any))
        return Schema(dict[key.type, entry.type], f"a mapping such as '{{key: value}}'{_each(entry)}")  # type: ignore[name-defined]
    if kind is abc.Callable:
        return Schema(abc.Callable, "a function")
    if isinstance(kind, type) and kind is not Any:
        return _SCALARS.get(kind) or _instance(kind)
    return Schema(Any, "anything")


def _each(item: Schema) -> str:
    return "" if item.type is Any else f" (each {item.words})"


def _annotated(base: Any, marks: tuple[Any, ...]) -> Schema:
    schema = _schema(base)
    for mark in marks:
        if isinstance(mark, Bounds):
            schema = _bounded(schema, mark)
        elif mark is NoMeansNone:
            schema = Schema(Annotated[schema.type, BeforeValidator(_none_for_no)], "a name, or no")
    return schema


def _bounded(number: Schema, bounds: Bounds) -> Schema:
    low = None if bounds.low == float("-inf") else bounds.low
    high = None if bounds.high == float("inf") else bounds.high
    if low is not None and high is not None:
        words = f" from {low:,} to {high:,}"
    elif low is not None:
        words = f", at least {low:,}"
    else:
        words = f", at most {high:,}" if high is not None else ""
    return Schema(Annotated[number.type, Field(ge=low, le=high)], number.words + words)


def _union(members: tuple[Any, ...]) -> Schema:
    """Text stays text, and a number becomes text, or a list of one, only where no other member takes it."""
    schemas = {member: _schema(member) for member in members}
    lists = [member for member in members if (get_origin(member) or member) in (list, abc.Sequence)]
    exact = [schemas[member].type for member in members if member is not str and member not in lists]
    choices = [StrictStr] if str in members else []
    if Path in members and str in members:
        choices.append(InstanceOf[Path])  # type: ignore[arg-type]
        exact.remove(schemas[Path].type)
    if exact:
        choices.append(Annotated[Union[tuple(exact)], "whichever fits best"])  # type: ignore[arg-type]  # noqa: UP007
    if str in members:
        choices.append(Annotated[str, BeforeValidator(_text_but_no_flag)])  # type: ignore[arg-type]
    choices += [schemas[member].type for member in lists]
    words = " or ".join(dict.fromkeys(schema.words for schema in schemas.values()))
    if len(choices) == 1:
        return Schema(choices[0], words)
    return Schema(Annotated[Union[tuple(choices)], Field(union_mode="left_to_right")], words)  # noqa: UP007


def _tuple(arguments: tuple[Any, ...]) -> Schema:
    if arguments[-1] is ...:
        item = _schema(arguments[0])
        return Schema(Annotated[tuple[item.type, ...], BeforeValidator(_listed)], f"a list{_each(item)}")  # type: ignore[name-defined]
    items = [_schema(argument) for argument in arguments]
    fixed: Any = GenericAlias(tuple, tuple(item.type for item in items))
    each = _each(items[0]) if len(set(arguments)) == 1 else ""
    return Schema(Annotated[fixed, BeforeValidator(_builtin)], f"a list of {len(items)}{each}")


def _instance(kind: type) -> Schema:
    if not is_dataclass(kind):
        return Schema(InstanceOf[kind], f"a {kind.__name__}")  # type: ignore[misc, valid-type]
    reader = BeforeValidator(partial(_record, kind))
    return Schema(Annotated[Any, reader], f"a {kind.__name__} or a mapping of its fields")


def _record(kind: type, value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, kind):
        return value
    if not isinstance(value, abc.Mapping):
        raise ValueError("neither the record nor a mapping")
    build: Any = info.context
    try:
        return build(kind, value, f"{kind.__name__} key")
    except ValueError as error:
        raise _FieldError(str(error)) from error


def _builtin(value: Any) -> Any:
    """NumPy's and torch's numbers and arrays as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _number(value: Any) -> Any:
    value = _builtin(value)
    if isinstance(value, bool):
        raise ValueError("a flag is no number")
    return value


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, PathLike):
        return fspath(value)
    return str(value) if isinstance(value, Real) else value


def _text_but_no_flag(value: Any) -> Any:
    return value if isinstance(value, bool) else _text(value)


def _word(words: tuple[Any, ...], value: Any) -> Any:
    by_text = {str(word): word for word in words}
    found = checks.find(str(value), by_text)
    return value if found is None else by_text[found]


def _listed(value: Any) -> Any:
    value = _builtin(value)
    is_one = isinstance(value, str | abc.Mapping) or not isinstance(value, abc.Iterable)
    return [value] if is_one and value is not None else value


def _none_for_no(value: Any) -> Any:
    with suppress(ValueError):
        if value is False or (isinstance(value, str) and len(value) > 1 and not validate("", value, bool)):
            return None
    return value


_SCALARS = {
    bool: Schema(Annotated[bool, BeforeValidator(_builtin)], "true or false"),
    int: Schema(Annotated[int, Field(ge=-_LARGEST_INT, le=_LARGEST_INT), BeforeValidator(_number)], "a whole number"),
    float: Schema(Annotated[FiniteFloat, BeforeValidator(_number)], "a finite number"),
    str: Schema(Annotated[str, BeforeValidator(_text)], "text"),
    Path: Schema(Annotated[Path, BeforeValidator(_text_but_no_flag)], "a path"),
    NoneType: Schema(None, "null"),
}
