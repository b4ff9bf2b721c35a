"""The files that an evaluation or a comparison leaves in its folder."""

import itertools
import json
import re
import shutil
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from stable_worldmodel._internal.files import write_json, write_text
from stable_worldmodel._internal.outputs import OutputFolder
from stable_worldmodel.evaluation.comparison import Method, scenario_names
from stable_worldmodel.evaluation.pictures import Pictures
from stable_worldmodel.evaluation.report import figures, formats, page, tables
from stable_worldmodel.evaluation.report.verdict import who_wins
from stable_worldmodel.evaluation.results import Results

EVALUATION_FILES = ("report.html", "episodes.csv", "table.md", "table.tex", "results.json")
SEARCH_FILES = ("search.yaml", "search.json")
COMPARISON_FILES = ("summary.csv", "comparison.json", "table.md", "table.tex", "report.html")

# Folders of 0.2.0 have no manifest. Their files are known by how they begin, and by the company that they keep.
_BEGINNINGS = {
    "report.html": r"<!doctype html>.*<title>Out-of-distribution report: ",
    "episodes.csv": r"scenario,episode,seed,",
    "table.md": r"\| Scenario \| ",
    "table.tex": r"\\begin\{tabular\}\{lr+\}\n\\toprule\nScenario & ",
    "search.yaml": r"(env|episodes): ",
    "search.json": r'\{\s+"tried": ',
}


def evaluation_folder(out: Path, with_search: bool = False) -> OutputFolder:
    def recognise(path: Path) -> bool:
        beside_results = _stored_results(path.parent) is not None
        return beside_results and (path.name == "results.json" or _begins_as_ours(path))

    return OutputFolder(out, [*(SEARCH_FILES if with_search else ()), *EVALUATION_FILES], recognise)


def comparison_folder(out: Path) -> OutputFolder:
    def recognise(path: Path) -> bool:
        return _begins_as_ours(path.with_name("report.html")) and _begins_as_ours(path)

    if _stored_results(out.expanduser()):
        raise ValueError(f"{out} holds an evaluation, whose report would be replaced; choose another folder.")
    return OutputFolder(out, COMPARISON_FILES, recognise)


def _begins_as_ours(path: Path) -> bool:
    if path.name not in _BEGINNINGS or not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return re.match(_BEGINNINGS[path.name], file.read(1000), re.DOTALL) is not None


def _stored_results(folder: Path) -> Results | None:
    try:
        return Results.load(folder / "results.json")
    except OSError, ValueError:
        return None


def write_evaluation(
    folder: OutputFolder,
    results: Results,
    pictures: Sequence[Pictures],
    command: str | None = None,
    more: Mapping[str, str] | None = None,
) -> None:
    """All the files, with the texts in `more`, take their places together."""
    table = tables.scenario_table(results)
    downloads = {
        "episodes.csv": formats.episodes_csv(results),
        "table.md": formats.markdown(table),
        "table.tex": formats.latex(table),
    }
    report = page.evaluation_page(results, pictures, downloads, command)
    texts = {**downloads, **(more or {}), "report.html": report, "results.json": _results_text(results)}
    with folder.replacing() as draft:
        for name, text in texts.items():
            write_text(draft / name, text)
        _keep_earlier(folder, results, draft)


def _results_text(results: Results) -> str:
    text = json.dumps(results.to_json(), indent=1, allow_nan=False)
    # Lists of numbers go on one line. A line break cannot be part of a JSON string, so no name is touched.
    return re.sub(r"\n +(?=[-\d]|null\b)", " ", text) + "\n"


def _keep_earlier(folder: OutputFolder, results: Results, draft: Path) -> None:
    """Copy the files of another agent's or test set's evaluation into `earlier/`, before they are replaced."""
    old = _stored_results(folder.path)
    if old is None or _is_repeated(old, results):
        return
    name = f"earlier/{zlib.crc32((folder.path / 'results.json').read_bytes()):08x}"
    if (folder.path / name / "results.json").exists():
        return
    (draft / name).mkdir(parents=True)
    for file in folder.names:
        if (folder.path / file).exists():
            shutil.copyfile(folder.path / file, draft / name / file)


def _is_repeated(old: Results, new: Results) -> bool:
    """Whether the new results hold all that the old ones did."""
    same_job = old.protocol == new.protocol and old.model.policy == new.model.policy
    return same_job and old.nominal.records.keys() <= new.nominal.records.keys()


def write_comparison(folder: OutputFolder, methods: Sequence[Method], command: str | None = None) -> None:
    rows = _pooled_rows(methods)
    summary_csv = formats.csv_text([list(rows[0]), *(list(row.values()) for row in rows)] if rows else [])
    claim_old_figures(folder)
    with folder.replacing(remove_others=True) as draft:
        write_comparisons(draft, {"": methods}, summary_csv, command)


def claim_old_figures(folder: OutputFolder) -> None:
    """Add the figures of an earlier comparison to a folder's names, so that `remove_others` removes outdated ones."""
    folder.names[:0] = [name for name in folder.written() if name.startswith("figures/") and name not in folder.names]


def write_comparisons(
    draft: Path, groups: Mapping[str, Sequence[Method]], summary_csv: str, command: str | None = None
) -> None:
    """Write COMPARISON_FILES and `figures/` into a draft folder.

    Args:
        groups: by title, the methods that share a test set and a score. A single group needs no title.
    """
    markdown = []
    latex = []
    described = []
    for title, methods in groups.items():
        first = methods[0].first
        table = tables.comparison_table(methods, first.metric(first.score))
        markdown.append(formats.markdown(table, title))
        latex.append(formats.latex(table, title))
        verdict = [asdict(statement) for statement in who_wins(methods)]
        basis = {"title": title, "score": first.score, "testset": first.protocol.testset}
        described.append({**basis, "verdict": verdict, "rows": _pooled_rows(methods)})
        _write_figures(draft / "figures", title, methods)
    downloads = {"summary.csv": summary_csv, "table.md": "\n".join(markdown), "table.tex": "\n".join(latex)}
    for name, text in downloads.items():
        write_text(draft / name, text)
    write_json(draft / "comparison.json", {"groups": described})
    write_text(draft / "report.html", page.comparison_page(groups, downloads, command))


def _write_figures(folder: Path, title: str, methods: Sequence[Method]) -> None:
    """Each chart as PDF and SVG, named for its group and its x axis."""
    folder.mkdir(exist_ok=True)
    charts = [figures.overview_chart(methods), *figures.severity_charts(methods), figures.horizon_chart(methods)]
    for chart in filter(None, charts):
        stem = re.sub(r"[^a-z0-9.]+", "-", f"{title[:60]} {chart.x_label[:60]}".lower()).strip("-.") or "curve"
        stems = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        free = next(each for each in stems if not (folder / f"{each}.svg").exists())
        for kind in ("pdf", "svg"):
            (folder / f"{free}.{kind}").write_bytes(figures.draw(chart, kind))


def _pooled_rows(methods: Sequence[Method]) -> list[dict[str, object]]:
    """A row for each method, scenario and metric."""
    rows = []
    for method in methods:
        for name in scenario_names([method]):
            scenario = method.first.scenario(name)
            for metric in method.first.measured():
                estimate = method.estimate(name, metric)
                if scenario and estimate:
                    where = {"label": method.label, "scenario": name, "metric": metric.name}
                    rows.append({**where, **asdict(estimate), "episodes": scenario.episodes, "seeds": len(method.runs)})
    return rows
