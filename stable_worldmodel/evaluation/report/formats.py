"""Tables as Markdown, LaTeX and CSV. Names stay text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from stable_worldmodel.evaluation.report.tables import Table
from stable_worldmodel.evaluation.results import Results

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def markdown(table: Table, title: str = "") -> str:
    header, *rows = ([_markdown_text(text) for text in row] for row in table.texts())
    rule = ["---"] * len(header)
    heading = f"## {_markdown_text(title)}\n\n" if title else ""
    return heading + "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *rows])


def _markdown_text(text: str) -> str:
    is_figure = re.fullmatch(r"[-+\d.e ,\[\]]*", text)
    return text if is_figure else re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def latex(table: Table, title: str = "") -> str:
    """A `tabular` for the booktabs package."""
    escapes = str.maketrans(_LATEX)
    lines = [" & ".join(" ".join(text.split()).translate(escapes) for text in row) + r" \\" for row in table.texts()]
    alignment = "".join("r" if column.is_numeric else "l" for column in table.columns)
    opening = rf"\begin{{tabular}}{{{alignment}}}"
    comment = f"% {' '.join(title.split())}\n" if title else ""
    return "\n".join(
        [comment + opening, r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule", r"\end{tabular}", ""]
    )


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        writer.writerow([f"'{value}" if _is_formula(value) else value for value in row])
    return text.getvalue()


def _is_formula(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("=", "+", "-", "@"))


def episodes_csv(results: Results) -> str:
    """One line per scenario and episode."""
    names = list(dict.fromkeys(name for scenario in results.scenarios for name in scenario.records))
    missing = [None] * len(results.seeds)
    rows: list[list[object]] = [["scenario", "episode", "seed", *names]]
    for scenario in results.scenarios:
        for episode, seed in enumerate(results.seeds):
            values = [scenario.records.get(name, missing)[episode] for name in names]
            if any(value is not None for value in values):
                rows.append([scenario.name, episode, seed, *values])
    return csv_text(rows)
