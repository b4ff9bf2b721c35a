"""A function's signature and docstring as command-line flags and help. The settings gate types the values."""

import argparse
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

import docstring_parser

from stable_worldmodel._internal import checks, registry, settings
from stable_worldmodel._internal.files import parse_yaml, read_yaml
from stable_worldmodel._internal.settings import signature_of


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def _members(annotation: Any) -> list[Any]:
    """The types that an annotation allows, None aside."""
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for each in get_args(annotation) for member in _members(each)]
    return [] if annotation is NoneType else [annotation]


def _is_mapping(member: Any) -> bool:
    return (get_origin(member) or member) in (dict, Mapping) or is_dataclass(member)


def _is_list(member: Any) -> bool:
    return (get_origin(member) or member) in (list, tuple, Sequence)


def _is_text(member: Any) -> bool:
    """Whether a typed word should stay as it is. The other objects that Python may pass have names as text."""
    is_number = member in (int, float, bool, Any) or get_origin(member) is Literal
    return not (is_number or _is_mapping(member) or _is_list(member))


@dataclass(frozen=True)
class _Option:
    """One parameter of a command."""

    name: str
    annotation: Any
    default: Any
    help: str

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def is_switch(self) -> bool:
        return _members(self.annotation) == [bool]

    @property
    def takes_list(self) -> bool:
        return any(map(_is_list, _members(self.annotation)))

    @property
    def takes_mapping(self) -> bool:
        return any(map(_is_mapping, _members(self.annotation)))

    @property
    def adds_up(self) -> bool:
        """Whether a repeated flag adds to the earlier one. For any other, such as a shape, the last one counts."""
        is_shape = any(get_origin(member) is tuple for member in _members(self.annotation))
        return (self.takes_list and not is_shape) or self.takes_mapping

    def add_to(self, parser: argparse.ArgumentParser) -> None:
        text = self.help if self.is_required or self.default in (None, ()) else f"{self.help} (default: {self.default})"
        text = text.replace("%", "%%")
        if self.is_switch:
            parser.add_argument(self.flag, nargs="?", const="true", metavar="BOOL", help=text)
            negation = f"--no-{self.flag[2:]}"
            parser.add_argument(negation, dest=self.name, action="store_const", const="false", help=argparse.SUPPRESS)
        else:
            action = "extend" if self.adds_up else "store"
            parser.add_argument(self.flag, nargs="+" if self.takes_list else 1, action=action, metavar="X", help=text)

    def read(self, words: Sequence[str]) -> Any:
        """Values are YAML, but names and paths stay as typed. A list may be several words, or have commas."""
        members = _members(self.annotation)
        is_name_or_object = str in members and Any in members
        if is_name_or_object or all(map(_is_text, members)):
            return words[0]
        items = [item for member in filter(_is_list, members) for each in get_args(member) for item in _members(each)]
        if Path in items:
            return list(words)
        holds_names = bool(items) and all(map(_is_text, items))
        is_yaml = words[0].startswith(("[", "{"))
        if self.takes_list and not is_yaml and (holds_names or len(words) > 1 or "," in words[0]):
            parts = [part.strip() for word in words for part in word.split(",") if part.strip()]
            return parts if holds_names else [parse_yaml(part, self.flag) for part in parts]
        values = [parse_yaml(word, self.flag) for word in words]
        if self.takes_mapping and all(isinstance(value, dict) for value in values):
            return {key: entry for value in values for key, entry in value.items()}
        return values[0] if len(values) == 1 else values


def parse(prog: str, function: Callable[..., Any], words: Sequence[str]) -> dict[str, Any]:
    """The function's arguments, once the modules of `--import` are loaded.

    Flags overrule the config file, and the leading arguments may go without their flag.
    """
    doc = docstring_parser.parse(function.__doc__ or "", docstring_parser.Style.GOOGLE)
    options = _options(function, {entry.arg_name: entry.description or "" for entry in doc.params})
    parser = _parser(prog, doc.short_description, options)
    given = _words_by_name(parser, options, words)

    for modules in given.pop("imports", []):
        for module in modules.split(","):
            registry.import_from_here(module.strip())
    config = given.pop("config", None)
    arguments = _from_config(config, options) if config else {}
    for name, typed in given.items():
        option = options[name]
        value = typed if option.is_switch else option.read(typed)
        if isinstance(value, dict) and isinstance(arguments.get(name), dict):
            value = arguments[name] | value
        arguments[name] = _typed(option.flag, value, option)
    for option in options.values():
        if option.is_required and option.name not in arguments:
            parser.error(f"Missing {option.flag}")
    return arguments


def _typed(label: str, value: Any, option: _Option) -> Any:
    """Mappings are left to the function: a flag may yet add to one, and one may name what the env's module defines."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict) and (option.takes_mapping or option.takes_list):
        return value
    return settings.convert(label, value, option.annotation)


def _options(function: Callable[..., Any], helps: Mapping[str, str]) -> dict[str, _Option]:
    annotations = settings.annotations_of(function)
    return {
        name: _Option(name, annotations[name], parameter.default, helps.get(name, ""))
        for name, parameter in signature_of(function).parameters.items()
        if name in annotations and name not in getattr(function, "python_only", ())
    }


def _leading(options: Mapping[str, _Option]) -> list[_Option]:
    """Those that may go without their flag."""
    return [option for option in options.values() if option.is_required] or list(options.values())[:1]


def _parser(prog: str, description: str | None, options: Mapping[str, _Option]) -> _Parser:
    leading = _leading(options)
    shown = [option.name.upper() if option.is_required else f"[{option.name.upper()}]" for option in leading]
    if leading and leading[0].takes_list:  # it takes every bare word
        shown = [f"{shown[0]}...", *(f"{option.flag} {option.name.upper()}" for option in leading[1:])]
    usage = " ".join([prog, *shown, "[options]"])
    parser = _Parser(prog, usage, description, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("--config", metavar="FILE", help="a YAML file that holds any of the command's own arguments")
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        metavar="MODULE",
        help="first import a module, or a .py file, with your own env, model, policy, shift or metric",
    )
    for option in options.values():
        option.add_to(parser)
    return parser


def _words_by_name(parser: _Parser, options: Mapping[str, _Option], words: Sequence[str]) -> dict[str, Any]:
    namespace, bare = parser.parse_known_args([_usual_spelling(word) for word in words])
    given = vars(namespace)
    for word in bare:
        if word.startswith("--"):
            flags = ["--config", "--import", *(option.flag for option in options.values())]
            raise checks.unknown("option", word.partition("=")[0], flags)
    for option in _leading(options):
        if bare and option.name not in given:
            count = len(bare) if option.takes_list else 1
            given[option.name] = bare[:count]
            bare = bare[count:]
    if bare:
        parser.error(f"Unexpected argument {bare[0]!r}")
    return given


def _usual_spelling(word: str) -> str:
    """`--Batch_Size=8` as `--batch-size=8`."""
    if not word.startswith("--"):
        return word
    flag, sign, value = word.partition("=")
    return flag.replace("_", "-").lower() + sign + value


def _from_config(path: str, options: Mapping[str, _Option]) -> dict[str, Any]:
    content = read_yaml(path)
    try:
        if isinstance(content, dict) and checks.find("import", content):
            raise ValueError("no file can make swm run code. Pass `--import MODULE` on the command line instead.")
        entries = checks.entries("argument", content, options)
        return {name: _typed(name, value, options[name]) for name, value in entries.items()}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
