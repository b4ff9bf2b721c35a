"""The files that an evaluation or a comparison leaves in its folder."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel.evaluation import tables
from stable_worldmodel.evaluation.report import report_page
from stable_worldmodel.files import write_text

Result = Mapping[str, Any]


def write_tables(folder: Path, rows: tables.Rows) -> None:
    write_text(folder / "table.md", tables.markdown(rows))
    write_text(folder / "table.tex", tables.latex(rows))


def write_outputs(folder: Path, result: Result, media: Sequence[Mapping[str, np.ndarray]]) -> None:
    text = json.dumps(result, indent=1, allow_nan=False)
    # Lists of numbers go on one line. A line break cannot be part of a JSON string, so no name is touched.
    write_text(folder / "results.json", re.sub(r"\n +(?=[-\d]|null\b)", " ", text) + "\n")
    write_text(folder / "episodes.csv", tables.episodes_csv(result))
    write_tables(folder, tables.scenario_rows(result))
    write_text(folder / "report.html", report_page({result["model"]["name"]: [result]}, media))
