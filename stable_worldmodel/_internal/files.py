"""Reading the YAML that users write, and writing files whole or not at all."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

MAX_YAML_BYTES = 2**20
_MAX_YAML_VALUES = 200_000


class _Spelled:
    """A number from YAML, such as `007` or `1.10`, whose `str` is the text that was typed, in case it is a name."""

    text: str

    def __str__(self) -> str:
        return self.text


class _SpelledInt(_Spelled, int):
    def __reduce__(self) -> Any:
        return int, (int(self),)


class _SpelledFloat(_Spelled, float):
    def __reduce__(self) -> Any:
        return float, (float(self),)


def _spelled(number: int | float, text: str) -> int | float:
    if str(number) == text:
        return number
    spelled = _SpelledInt(number) if isinstance(number, int) else _SpelledFloat(number)
    spelled.text = text
    return spelled


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars, where `1e-3` is a number, `010` is ten and `no` is a word; and no repeated keys."""

    yaml_implicit_resolvers: Any = {}  # noqa: RUF012

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_int(self, node: Any) -> int | float:
        return _spelled(int(node.value.replace("_", "")), node.value)

    def construct_float(self, node: Any) -> int | float:
        return _spelled(self.construct_yaml_float(node), node.value)


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false",
    "int": r"[-+]?\d[\d_]*",
    "float": r"[-+]?((\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)|\.nan",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$", re.IGNORECASE), None)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_int)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_float)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        tree = yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{source} is not UTF-8 text (at byte {error.position}); save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        detail = re.sub(r'in "<\w+ string>", ', "at ", str(error))
        raise ValueError(f"{source} is not valid YAML: {detail}") from None
    _require_few_values(tree, source)
    return tree


def _require_few_values(tree: Any, source: str) -> None:
    """Aliases can make a short text stand for an endless tree."""
    pending = [tree]
    count = 0
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node
            count += len(node)
        if count > _MAX_YAML_VALUES:
            raise ValueError(f"{source} holds more than {_MAX_YAML_VALUES:,} values.")


def read_yaml(path: str | Path) -> Any:
    with Path(path).expanduser().open("rb") as file:
        text = file.read(MAX_YAML_BYTES + 1)
    if len(text) > MAX_YAML_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_YAML_BYTES:,} bytes that a YAML file may have.")
    return parse_yaml(text, str(path))


def sync(path: Path) -> None:
    """Wait until a file, or where the system allows a folder's listing, is on the disk."""
    if path.is_file() or os.name == "posix":
        handle = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def publish(draft: Path, path: Path) -> None:
    """Rename a file that is on the disk. It takes over the permissions of the one that it replaces."""
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        sync(draft)
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
