"""The one gate through which settings pass, from YAML, flags and Python alike. Annotations are the schema.

| Annotation | Takes |
|---|---|
| `bool` | also `yes`, `no`, `on` and `off`, in any letter case |
| `int`, `float` | finite numbers, `1e3` for a whole one too; `Annotated[int, between(1, 10)]` adds bounds |
| `str`, `Path` | text. What YAML took for a number, such as `007`, is the text that was typed |
| `Literal[...]` | one of its words, in any letter case |
| lists, tuples, dicts, unions | of these. One value counts as a list of one |
| a dataclass | an instance, or a mapping of its fields |
| any other class | an instance |

Whatever does not fit raises a ValueError that names the setting.
"""

import inspect
import math
import sys
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache, wraps
from typing import Annotated, Any, Literal, get_args, get_origin

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.markers import Bounds, NoMeansNone

_FLAG_WORDS = ("yes", "no", "on", "off")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def between(low: float = -math.inf, high: float = math.inf) -> Bounds:
    """Bounds, ends included, for `Annotated[int, ...]` and `Annotated[float, ...]`."""
    return Bounds(low, high)


OptionalName = Annotated[str | None, NoMeansNone]
"""The name of a service or the like, so that `wandb: no` does not log to a project called "no"."""

Count = Annotated[int, between(1)]
Seed = Annotated[int, between(0)]
Share = Annotated[float, between(0, 1)]
Side = Annotated[int, between(1, 4096)]
ImageShape = Side | tuple[Side, Side]
"""One side for both, or (height, width)."""


def convert(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotation's type."""
    from stable_worldmodel._internal.schemas import validate  # pydantic loads at the first setting, not at import

    return validate(name, value, annotation, build=call)


def image_shape(shape: Any) -> tuple[int, int]:
    """(height, width), also from one number for both."""
    sides = convert("image_shape", shape, ImageShape)
    return (sides, sides) if isinstance(sides, int) else sides


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def typed[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function, or an `__init__`, pass its arguments through the gate before it runs."""
    signature = signature_of(function)
    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        annotations = annotations_of(function)
        strays = [name for name in keywords if name not in annotations]
        if strays and not takes_any_keyword:
            owner = function.__qualname__.removesuffix(".__init__")
            raise checks.unknown(f"argument of {owner}", strays[0], [name for name in annotations if name != "self"])
        bound = signature.bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            if name in annotations and value is not signature.parameters[name].default:
                bound.arguments[name] = convert(name, value, annotations[name])
        return function(*bound.args, **bound.kwargs)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


def check_fields(record: Any, of: str | None = None) -> None:
    """Pass a dataclass's fields through the gate; call it from `__post_init__`.

    Args:
        of: whose fields they are, for messages: "sigma of the gauss shift must be ...".
    """
    annotations = _field_annotations(type(record))  # type: ignore[arg-type]
    for field in fields(record):
        value = getattr(record, field.name, field.default)
        if value is not field.default:
            name = f"{field.name} of {of}" if of else field.name
            object.__setattr__(record, field.name, convert(name, value, annotations[field.name]))


def arguments_for(function: Callable[..., Any], given: object, what: str = "argument") -> dict[str, Any]:
    """A user's mapping as typed keyword arguments. Its keys may be in any letter case, with dashes for underscores.

    Args:
        what: what an entry is called in messages, such as "planner setting".
    """
    annotations = annotations_of(function)
    allowed = list(annotations)
    if isinstance(given, Mapping) and _takes_any_keyword(function):
        allowed += [name for name in given if checks.find(name, annotations) is None]
    entries = checks.entries(what, given, allowed)
    return {name: convert(name, value, annotations.get(name, Any)) for name, value in entries.items()}


def call[T](function: Callable[..., T], given: object, what: str = "argument") -> T:
    """Call a function, or build a class, with `arguments_for` it."""
    arguments = arguments_for(function, given, what)
    for name in required_arguments(function):
        if name not in arguments:
            raise ValueError(f"The {what} {name!r} is required.")
    return function(**arguments)


def foreign_arguments(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments for another library's function or class, whose annotations need not be exact.

    Only flags and names are typed, since those are what YAML leaves open. `yes`, `no`, `on` and `off` are flags
    unless the parameter's annotation or default says that it takes text.
    """
    annotations: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    for each in reversed(function.__mro__) if isinstance(function, type) else [function]:
        annotations |= annotations_of(each)
        defaults |= {parameter.name: parameter.default for parameter in _parameters(each)}
    return {
        name: _flag_or_name(name, value, annotations.get(name), defaults.get(name)) for name, value in given.items()
    }


def _flag_or_name(name: str, value: Any, annotation: Any, default: Any) -> Any:
    if annotation in (str, str | None):
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return str(value) if is_number else value
    if not isinstance(value, str) or isinstance(default, str) or get_origin(annotation) is Literal:
        return value
    is_flag = annotation in (bool, bool | None) or value.casefold() in _FLAG_WORDS
    return convert(name, value, bool) if is_flag else value


def required_arguments(function: Callable[..., Any]) -> list[str]:
    return [each.name for each in _parameters(function) if each.default is each.empty and each.kind not in _VARIADIC]


@cache
def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Each named parameter's type. One without an annotation is a flag if its default is, and otherwise anything."""
    annotations = {}
    for parameter in _parameters(function):
        if parameter.kind in _VARIADIC:
            continue
        if parameter.annotation is parameter.empty:
            annotations[parameter.name] = bool if isinstance(parameter.default, bool) else Any
        else:
            annotations[parameter.name] = _evaluated(parameter.annotation, function)
    return annotations


@cache
def _field_annotations(kind: type) -> dict[str, Any]:
    return {field.name: _evaluated(field.type, kind) for field in fields(kind)}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(signature_of(function).parameters.values())
    except ValueError:  # a class that is written in C
        return []


def _takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in _parameters(function))


def _evaluated(annotation: Any, owner: Any) -> Any:
    """A setting whose annotation names what only a type checker imports takes anything."""
    if not isinstance(annotation, str):
        return Any if _names_the_unknown(annotation) else annotation
    module = sys.modules.get(getattr(owner, "__module__", ""))
    try:
        return eval(annotation, dict(vars(module)) if module else {})
    except NameError:
        return Any


def _names_the_unknown(annotation: Any) -> bool:
    return isinstance(annotation, ForwardRef) or any(map(_names_the_unknown, get_args(annotation)))
