"""A function's signature and docstring as command-line flags, help and the schema of `--config`."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NoReturn, Union, get_args, get_origin

import docstring_parser

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import parse_yaml, read_yaml

_A_MAPPING = "a mapping such as '{key: value}'"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def _kinds(annotation: Any) -> set[Any]:
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kinds = {get_origin(member) or member for member in members}
    return {str if kind is Path else list if kind in (tuple, Sequence) else kind for kind in kinds}


def _from_words(words: Sequence[str], annotation: Any, flag: str) -> Any:
    """Values are YAML, but names and paths stay as typed. A list may be several words, or have commas."""
    kinds = _kinds(annotation)
    if kinds <= {str, NoneType}:
        return words[0]
    element = next(
        (
            get_args(member)[0]
            for member in (annotation, *get_args(annotation))
            if get_origin(member) in (list, Sequence)
        ),
        None,
    )
    if Path in get_args(element):
        return list(words)
    if list in kinds and words[0][:1] not in "[{" and (len(words) > 1 or "," in words[0] or element is str):
        parts = [part.strip() for word in words for part in word.split(",") if part.strip()]
        return parts if element is str else [parse_yaml(part, flag) for part in parts]
    values = [parse_yaml(word, flag) for word in words]
    if dict in kinds and all(isinstance(value, dict) for value in values):
        return {key: entry for value in values for key, entry in value.items()}
    return values[0] if len(values) == 1 else values


def _checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as one of the annotation's kinds. What is inside a list or mapping is the function's to check."""
    kinds = _kinds(annotation)
    if kinds == {bool}:
        return checks.flag(name, value)
    if Any in kinds or type(value) in kinds or (type(value) is int and float in kinds):
        return value
    if type(value) is float and int in kinds:
        return checks.whole(name, value, -(2**63))
    if isinstance(value, dict) and any(inspect.isclass(kind) and issubclass(dict, kind) for kind in kinds):
        return value
    if type(value) in (int, float) and str in kinds:
        return str(value)
    if value is not None and list in kinds:
        return [value]
    words = {str: "text", int: "a whole number", float: "a number", list: "a list", NoneType: "null"}
    raise ValueError(
        f"{name} takes {' or '.join(sorted({words.get(kind, _A_MAPPING) for kind in kinds}))}, not {value!r}."
    )


def parse(prog: str, function: Callable[..., Any], words: Sequence[str]) -> dict[str, Any]:
    """The function's arguments. Flags overrule the config file; the leading arguments may go without their flag."""
    parameters = inspect.signature(function).parameters
    doc = docstring_parser.parse(function.__doc__ or "", docstring_parser.Style.GOOGLE)
    helps = {entry.arg_name: entry.description or "" for entry in doc.params}
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    leading = required or list(parameters)[:1]
    shown = [name.upper() if required else f"[{name.upper()}]" for name in leading]
    if required and list in _kinds(parameters[required[0]].annotation):  # it takes every bare word
        shown = [f"{shown[0]}...", *(f"--{name} {name.upper()}" for name in required[1:])]
    usage = " ".join([prog, *shown, "[options]"])
    parser = _Parser(prog, usage, doc.short_description, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("--config", metavar="FILE", help="a YAML file that holds any of the arguments below")
    for name, parameter in parameters.items():
        flag, kinds, default = f"--{name.replace('_', '-')}", _kinds(parameter.annotation), parameter.default
        text = (helps.get(name, "") + ("" if default in (None, parameter.empty) else f" (default: {default})")).replace(
            "%", "%%"
        )
        if kinds == {bool}:
            parser.add_argument(flag, nargs="?", const="true", metavar="BOOL", help=text)
            parser.add_argument(
                f"--no-{flag[2:]}", dest=name, action="store_const", const="false", help=argparse.SUPPRESS
            )
        else:
            parser.add_argument(
                flag,
                nargs="+" if list in kinds else 1,
                action="extend" if kinds & {list, dict} else "store",
                metavar="X",
                help=text,
            )

    spelled = [word.partition("=") if word.startswith("--") else ("", "", word) for word in words]
    namespace, rest = parser.parse_known_args(
        [flag.replace("_", "-").lower() + sign + value for flag, sign, value in spelled]
    )
    given = vars(namespace)
    if strays := [word for word in rest if word.startswith("--")]:
        raise checks.unknown(
            "option",
            strays[0].partition("=")[0],
            ["--config", *(f"--{n.replace('_', '-')}" for n in parameters)],
        )
    for name in (name for name in leading if name not in given and rest):
        count = len(rest) if list in _kinds(parameters[name].annotation) else 1
        given[name], rest = rest[:count], rest[count:]
    if rest:
        parser.error(f"Unexpected argument {rest[0]!r}")

    arguments: dict[str, Any] = {}
    if path := given.pop("config", None):
        content = read_yaml(path)
        try:
            entries = checks.entries("argument", _underscored(content), parameters)
            arguments = {name: _checked(name, value, parameters[name].annotation) for name, value in entries.items()}
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    for name, typed in given.items():
        flag, annotation = f"--{name.replace('_', '-')}", parameters[name].annotation
        value = _checked(flag, typed if isinstance(typed, str) else _from_words(typed, annotation, flag), annotation)
        both = isinstance(value, dict) and isinstance(arguments.get(name), dict)
        arguments[name] = arguments[name] | value if both else value
    if missing := [name for name in required if name not in arguments]:
        parser.error(f"Missing --{missing[0].replace('_', '-')}")
    return arguments


def _underscored(content: Any) -> Any:
    return (
        {str(key).replace("-", "_"): value for key, value in content.items()} if isinstance(content, dict) else content
    )
