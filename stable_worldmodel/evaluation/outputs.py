"""The files that an evaluation or a comparison leaves in its folder."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from stable_worldmodel._internal.files import write_text
from stable_worldmodel.evaluation import tables
from stable_worldmodel.evaluation.comparison import Result
from stable_worldmodel.evaluation.report import report_page


def write_tables(folder: Path, rows: tables.Rows) -> None:
    write_text(folder / "table.md", tables.markdown(rows))
    write_text(folder / "table.tex", tables.latex(rows))


def _set_aside(folder: Path, result: Result) -> None:
    """Move the files of another model's or test set's evaluation into `earlier/`, rather than replace them."""
    if not (folder / "results.json").exists():
        return
    stored = (folder / "results.json").read_bytes()
    with suppress(ValueError, KeyError, TypeError):
        old = json.loads(stored)
        if (old["protocol"], old["model"]["policy"]) == (result["protocol"], result["model"]["policy"]):
            return
    target = folder / "earlier" / f"{zlib.crc32(stored):08x}"
    target.mkdir(parents=True, exist_ok=True)
    for name in ("report.html", "episodes.csv", "table.md", "table.tex", "results.json"):
        if (folder / name).exists():
            (folder / name).replace(target / name)


def write_outputs(folder: Path, result: Result, media: Sequence[Mapping[str, np.ndarray]]) -> None:
    _set_aside(folder, result)
    text = json.dumps(result, indent=1, allow_nan=False)
    # Lists of numbers go on one line. A line break cannot be part of a JSON string, so no name is touched.
    write_text(folder / "results.json", re.sub(r"\n +(?=[-\d]|null\b)", " ", text) + "\n")
    write_text(folder / "episodes.csv", tables.episodes_csv(result))
    write_tables(folder, tables.scenario_rows(result))
    write_text(folder / "report.html", report_page({result["model"]["name"]: [result]}, media))
