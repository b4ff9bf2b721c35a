"""Results as tables: for the terminal, Markdown, LaTeX and CSV. Names stay text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Rows = list[list[str]]
TITLES = {"success": "Success %", "return": "Return", "prediction_error": "Prediction error"}
_LEGEND = {
    "Dist.": "in or out of distribution, and by how many training ranges",
    "Idle": "doing nothing",
    "Kept %": "of the nominal score",
    "Still": "the error of predicting that nothing moves",
}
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
}


def number(value: float, percent: bool = False) -> str:
    text = f"{100 * value:.0f}" if percent else f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
    return "0" if text == "-0" else text


def cell(estimate: Mapping[str, float] | None, percent: bool = False, interval: bool = True) -> str:
    if not estimate:
        return "n/a"
    mean, low, high = (number(estimate[key], percent) for key in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]" if interval else mean


def distribution(scenario: Mapping[str, Any]) -> str:
    if not scenario["ood"]:
        return "unsure" if scenario["ood"] is None else "in"
    return f"out {scenario['distance']:.2g}" if scenario["distance"] else "out"


def scenario_rows(result: Mapping[str, Any]) -> Rows:
    """A header, then a row per scenario."""
    score, first = result["score"], result["scenarios"][0]
    control, predicts = score != "prediction_error", "prediction_error" in first["metrics"]
    rows = [
        [
            "Scenario",
            "Dist.",
            "n",
            *[TITLES[score], "Random", "Idle"] * control,
            "Kept %",
            *["Pred. error", "Still"] * predicts,
        ]
    ]
    for one in result["scenarios"]:
        metrics, floors, percent = one["metrics"], one["floors"], score == "success"
        row = [one["name"], distribution(one), str(one["episodes"])]
        if control:
            row += [
                cell(metrics.get(score), percent),
                *(cell(floors[name][score], percent, False) for name in ("random", "do_nothing")),
            ]
        row.append("" if one is first else cell(metrics.get("retention"), True, False))
        if predicts:
            row += [
                cell(metrics.get("prediction_error")),
                cell(floors["nothing_moves"]["prediction_error"], interval=False),
            ]
        rows.append(row)
    return rows


def legend(rows: Rows) -> str:
    return " ".join(f"{title}: {meaning}." for title, meaning in _LEGEND.items() if title in rows[0])


def print_rows(rows: Sequence[Sequence[str]], numbers_from: int | None = None, caption: str = "") -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 200
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(rows[0]):
        numeric = numbers_from is not None and index >= numbers_from
        table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    console.print(table)
    if caption:
        console.print(Text(caption))


def markdown(rows: Rows) -> str:
    def escaped(text: str) -> str:
        return text if re.fullmatch(r"[-+\d.e ,\[\]]*", text) else re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    lines = [list(map(escaped, row)) for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in [lines[0], ["---"] * len(rows[0]), *lines[1:]])


def latex(rows: Rows) -> str:
    """A `tabular` for the booktabs package."""
    lines = [
        " & ".join(re.sub(r"[\\~^<>|\[\]*&%$#_{}]", lambda m: _LATEX.get(m[0], f"\\{m[0]}"), text) for text in row)
        + r" \\"
        for row in rows
    ]
    columns = "l" + "r" * (len(rows[0]) - 1)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            lines[0],
            r"\midrule",
            *lines[1:],
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def episodes_csv(result: Mapping[str, Any]) -> str:
    """One line per scenario and episode. A name that a spreadsheet would run as a formula gets a leading quote."""
    names = list(dict.fromkeys(name for one in result["scenarios"] for name in one["records"]))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["scenario", "episode", "seed", *names])
    for one in result["scenarios"]:
        label = re.sub(r"^(?=[=+\-@])", "'", one["name"])
        for episode, seed in enumerate(result["seeds"]):
            values = [one["records"][name][episode] if name in one["records"] else None for name in names]
            if any(value is not None for value in values):
                writer.writerow([label, episode, seed, *values])
    return text.getvalue()
