"""A user's table of one episode's steps, as CSV, TSV or Parquet."""

import csv
import re
from pathlib import Path

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.data.formats import arrays

SUFFIXES = (".csv", ".tsv", ".parquet")
TIME = "timestamp"

_DELIMITERS = ",;\t"
_SYNONYMS = {"time": TIME, "t": TIME, "time_s": TIME, "timestamps": TIME, "actions": "action", "rewards": "reward"}
_NO_ACTION = (TIME, "reward", "terminated", "truncated", "success", "done", "frame", "frame_index", "step", "index")
_FLAGS = {"true": 1.0, "false": 0.0}


def read_table(path: Path) -> dict[str, np.ndarray]:
    """Its columns, with numbered ones such as `state_0` and `state_1` joined, and one called `action`."""
    if path.suffix.casefold() == ".parquet":
        table = arrays.parquet_table(path)
        columns = {name: arrays.as_array(table[name], f"{name} in {path}") for name in table.column_names}
    else:
        columns = _read_csv(path)
    columns = _joined(columns)
    if "action" not in columns:
        parts = [name for name, values in columns.items() if name not in _NO_ACTION and values.dtype.kind != "O"]
        if not parts or any(columns[name].ndim > 1 for name in parts):
            raise ValueError(f"{path} has no actions: name their columns action_0, action_1 and so on.")
        columns["action"] = np.column_stack([columns.pop(name) for name in parts])
    if columns["action"].dtype.kind == "O":
        raise ValueError(f"The actions in {path} must be numbers, one to a column.")
    columns["action"] = columns["action"].reshape(len(columns["action"]), -1).astype(np.float32)
    return columns


def _joined(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    groups: dict[str, list[tuple[int, np.ndarray]]] = {}
    joined = {}
    for place, (name, values) in enumerate(columns.items()):
        numbered = re.fullmatch(r"(.*?\D)[ _.\[]*(\d+)\]?", name)
        if numbered:
            groups.setdefault(_usual_name(numbered[1]), []).append((int(numbered[2]), values))
        elif re.match(r"actions?[ _./]", name, re.IGNORECASE):
            groups.setdefault("action", []).append((place, values))
        else:
            joined[_usual_name(name)] = values
    for name, parts in groups.items():
        joined[name] = np.column_stack([values for _, values in sorted(parts, key=lambda part: part[0])])
    return joined


def _usual_name(name: str) -> str:
    name = name.strip(" _.[")
    known = checks.find(name, [*_SYNONYMS, *_NO_ACTION, "action", "task"])
    return name if known is None else _SYNONYMS.get(known, known)


def _read_csv(path: Path) -> dict[str, np.ndarray]:
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8.") from None
    first = next((line for line in lines if line.strip()), "")
    delimiter = max(_DELIMITERS, key=first.count)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        if any(map(str.strip, row)):
            rows[reader.line_num] = [cell.strip() for cell in row]
    if len(rows) < 2:
        raise ValueError(f"{path} needs a row of column names, and a row for each step.")
    header = rows.pop(min(rows))
    if any(_number(name) is not None for name in header):
        raise ValueError(f"The first row of {path} must name its columns, such as action_0 and action_1.")
    for line, row in rows.items():
        if len(row) != len(header):
            raise ValueError(f"{path}, line {line}: {len(row)} cells, where the first row names {len(header)} columns.")
    columns = {}
    for place, name in enumerate(header):
        if name in columns:
            raise ValueError(f"{path} has two columns called {name!r}.")
        if name:  # pandas saves its index without a name
            cells = {line: row[place] for line, row in rows.items()}
            columns[name] = _column(cells, decimal_comma=delimiter != ",", where=f"{path}, column {name!r}")
    return columns


def _column(cells: dict[int, str], decimal_comma: bool, where: str) -> np.ndarray:
    """Numbers, or text if most cells are no number. `cells` has them by line."""
    numbers = {line: _number(cell.replace(",", ".") if decimal_comma else cell) for line, cell in cells.items()}
    unread = [line for line, number in numbers.items() if number is None]
    if len(unread) > len(cells) / 2:
        return np.array(list(cells.values()), object)
    if unread:
        raise ValueError(f"{where}, line {unread[0]}: {cells[unread[0]]!r} is not a number.")
    return np.array(list(numbers.values()), float)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return _FLAGS.get(cell.casefold())
