"""Output folders, tables, verdicts and the page."""

import base64
import csv
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel.evaluation import Results
from stable_worldmodel.evaluation.comparison import Method
from stable_worldmodel.evaluation.report.tables import number
from stable_worldmodel.evaluation.report.verdict import verdict, who_wins
from stable_worldmodel.evaluation.statistics import proportion

TINY = {"episodes": 2, "budget": 5}


def test_names_stay_text_in_tables(evaluated, suite):
    folder, _ = evaluated
    assert any(
        row[0].startswith("'" + suite["scenarios"][3]["name"])
        for row in csv.reader((folder / "episodes.csv").open(encoding="utf-8"))
    )
    assert r"=\<script\>" in (folder / "table.md").read_text("utf-8") and r"\| \$a\_b\$" in (
        folder / "table.md"
    ).read_text("utf-8")
    assert r"\textbar{} \$a\_b\$ {[}red{]}" in (folder / "table.tex").read_text("utf-8")


INSPECT = """
function inspect(frame) {
  const page = frame.contentDocument;
  const rows = () => [...page.querySelector('.sortable tbody').rows].filter(row => !row.hidden);
  page.querySelectorAll('details').forEach(each => { each.open = true; });
  const found = {
    fits: page.documentElement.scrollWidth <= frame.width,
    clipped: [...page.querySelectorAll('.scroll')].some(each => each.scrollWidth > each.clientWidth + 1),
    images: [...page.images].map(image => image.naturalWidth),
    broken: [...page.querySelectorAll('a')].filter(link => link.hash && !page.querySelector(link.hash)).length,
    background: frame.contentWindow.getComputedStyle(page.body).backgroundColor,
    title: page.title,
  };
  page.querySelectorAll('.sortable th')[3].click();
  found.weakest = rows()[0].cells[0].textContent;
  const filter = page.querySelector('input[type=search]');
  filter.value = 'night';
  filter.dispatchEvent(new Event('input'));
  found.filtered = rows().map(row => row.cells[0].textContent);
  const film = page.querySelector('.film img');
  if (film) {
    film.closest('.failure').querySelector('input').click();
    found.film = frame.contentWindow.getComputedStyle(film).animationPlayState;
  }
  return [frame.id, found];
}
onload = () => {
  const found = Object.fromEntries([...document.querySelectorAll('iframe')].map(inspect));
  document.title = encodeURIComponent(JSON.stringify(found));
};
"""
VIEWS = {"desktop": 1280, "phone": 390, "dark": 1280, "print": 718}


@pytest.fixture(scope="module")
def in_browser(evaluated, tmp_path_factory):
    """What Chromium finds in each view of an evaluation's report, and of one that compares eight models."""
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    folder = tmp_path_factory.mktemp("browser")
    labels = [f"method number {number}" for number in range(8)]
    compared = swm.evaluation.compare([evaluated[0]] * 8, folder / "compared", labels, progress=False)
    frames = []
    for kind, path in {"evaluation": evaluated[0] / "report.html", "comparison": compared}.items():
        page = path.read_text("utf-8")
        assert page.count("<script") == 1 and not re.search(r'(src|href)="(?!data:|#)', page)
        for view, width in VIEWS.items():
            shown = page.replace("@media print", "@media all") if view == "print" else page
            (folder / f"{kind}-{view}.html").write_text(shown, "utf-8")
            scheme = "dark" if view == "dark" else "light"
            frames.append(f'<iframe id="{kind} {view}" src="{kind}-{view}.html" width="{width}" ')
            frames.append(f'style="color-scheme: {scheme}"></iframe>')
    # A report allows no script but its own, so it is inspected from a page around it.
    (folder / "frames.html").write_text(f"<script>{INSPECT}</script>{''.join(frames)}")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    words = [browser, *flags.split(), f"--user-data-dir={folder / 'profile'}", (folder / "frames.html").as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=200).stdout
    return json.loads(unquote(re.search("<title>(.*)</title>", dom)[1]))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("kind", ["evaluation", "comparison"])
def test_report_fits_loads_sorts_filters_and_runs_no_name(kind, view, in_browser):
    found = in_browser[f"{kind} {view}"]
    assert found["fits"] and not found["broken"] and found["title"] != "x"
    assert len(found["images"]) >= 3 and all(found["images"])
    assert found["weakest"].endswith("=200") and found["filtered"] == ["night"]
    assert (found["background"] == "rgb(255, 255, 255)") == (view != "dark")
    if view == "print":
        assert not found["clipped"]
    elif kind == "evaluation":
        assert found["film"] == "paused"


def test_compare_pairs_models_pools_seeds_and_refuses_other_test_sets(evaluated, suite, root, tmp_path):
    worse = swm.load_model(root / "tests/models/released/tworoom")
    torch.nn.init.zeros_(worse.dynamics.last.weight)
    swm.OODEvaluator(worse, suite, plan={"n_steps": 1}).run(tmp_path / "worse")
    folders = [evaluated[0], evaluated[0], tmp_path / "worse"]
    report = swm.evaluation.compare(folders, tmp_path / "out", ["good", "good", "<bad>\nline"])
    assert "2 training seeds" in report.read_text("utf-8") and "&lt;bad&gt;" in report.read_text("utf-8")
    assert re.search(r"nominal .*\| -\d+ \[-\d+, -\d+\] \|", (tmp_path / "out" / "table.md").read_text("utf-8"))
    assert "good beats &lt;bad&gt; line" in report.read_text("utf-8")
    assert len((tmp_path / "out" / "table.md").read_text("utf-8").splitlines()) == 2 + 7
    first = next(csv.DictReader((tmp_path / "out" / "summary.csv").open(encoding="utf-8")))
    assert (first["label"], first["scenario"], first["metric"], first["seeds"]) == ("good", "nominal", "success", "2")
    assert {path.suffix for path in (tmp_path / "out" / "figures").iterdir()} == {".pdf", ".svg"}
    swm.OODEvaluator(worse, {"episodes": 2, "budget": 5}).run(tmp_path / "other")
    with pytest.raises(ValueError, match="different test sets"):
        swm.evaluation.compare([evaluated[0], tmp_path / "other"], tmp_path / "out")
    swm.evaluation.compare([tmp_path / "other"] * 2, tmp_path / "out")
    assert {path.stem for path in (tmp_path / "out" / "figures").iterdir()} == {"overview", "env-steps-ahead"}


def test_another_evaluation_in_the_folder_is_set_aside(model, tmp_path):
    for seed in (0, 0, 1):
        swm.OODEvaluator(model, {"episodes": 2, "budget": 5, "seed": seed}).run(tmp_path)
    (earlier,) = tmp_path.glob("earlier/*/results.json")
    assert json.loads(earlier.read_text())["protocol"]["seed"] == 0


@pytest.mark.parametrize("name", ["table.tex", "table.md", "report.html", "episodes.csv", "results.json"])
def test_a_file_of_the_users_is_never_replaced(name, evaluated, model, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=f"{name} is in the way"):
        swm.evaluate(model, tmp_path, TINY)
    if name.startswith(("table", "report")):
        with pytest.raises(ValueError, match=f"{name} is in the way"):
            swm.evaluation.compare([evaluated[0]] * 2, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_results_of_the_last_release_open_compare_and_make_way(model, root, tmp_path):
    old = shutil.copytree(root / "tests" / "evaluation" / "released", tmp_path / "old")
    stored = json.loads((old / "results.json").read_text())
    new = swm.evaluate(model, tmp_path / "new", old / "testset.npz", progress=False)
    assert (new["protocol"]["goals"], new["protocol"]["testset"]) == ("replayed", stored["protocol"]["testset"])
    for before, now in zip(stored["scenarios"], new["scenarios"], strict=True):
        assert before.keys() <= now.keys() and before["metrics"].keys() <= now["metrics"].keys()
        assert before["episodes"] == now["episodes"]
        for name in ("random.success", "nothing_moves.prediction_error"):
            np.testing.assert_allclose(*(np.array(each["records"][name], float) for each in (now, before)), rtol=1e-5)
    assert swm.evaluation.compare([old, tmp_path / "new"], tmp_path / "both", progress=False).exists()

    swm.evaluate(model, old, TINY, progress=False)
    (earlier,) = old.glob("earlier/*/results.json")
    assert json.loads(earlier.read_text()) == stored


@pytest.mark.parametrize("text", ["[]", "{}", '{"format": 99}', "not json"])
def test_what_is_no_result_is_named(text, tmp_path):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(ValueError, match=r"results\.json is not an evaluation's"):
        Results.load(tmp_path)


def with_successes(evaluated, nominal, shifted, episodes=100):
    """Results with two scenarios, in which the first so many episodes succeed. The floors never do."""
    results = Results.from_json(evaluated[1])
    scenarios = []
    for scenario, count in zip(results.scenarios, (nominal, shifted), strict=False):
        success = (np.arange(episodes) < count).astype(float)
        records = {"success": success.tolist(), "random.success": [0.0] * episodes}
        scenarios.append(
            replace(scenario, records=records, metrics={"success": proportion(success)}, episodes=episodes)
        )
    return replace(results, scenarios=scenarios)


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        ([(90, 88)], "holds up in every scenario"),
        ([(90, 25)], "worse than nominal in 1 of 1"),
        ([(90, 15), (90, 35)], "worse than nominal in 1 of 1"),
        ([(5, 5, 5)], "too few episodes"),
        ([(90, 90), (90, 86)], "too few training seeds"),
        ([(0, 0)], "not measurably better than a random policy"),
    ],
)
def test_verdict_says_no_more_and_no_less_than_the_evidence(runs, said, evaluated):
    lines = " ".join(verdict(Method("m", [with_successes(evaluated, *run) for run in runs])).lines())
    assert said in lines
    assert ("holds up in every" in lines) == (said == "holds up in every scenario")


def test_one_run_each_is_said_to_show_nothing_about_a_method(evaluated):
    methods = [Method(label, [with_successes(evaluated, 90, kept)]) for label, kept in [("weak", 20), ("strong", 80)]]
    _, first, where, caution = map(str, who_wins(methods))
    assert first.startswith("strong beats weak") and where.endswith("in: trained.") and "too few seeds" in caution


def test_one_model_evaluated_twice_is_not_taken_for_two_seeds(evaluated):
    said = " ".join(map(str, who_wins([Method("twice", [with_successes(evaluated, 90, 80)] * 2)])))
    assert "no separate seeds" in said and "too few seeds" in said


def test_a_scenario_that_keeps_few_pairs_is_flagged(model, tmp_path):
    scenarios = [{"name": "crawl", "variation_values": {"agent.speed": 0.8}}]
    suite = {"episodes": 12, "budget": 5, "goals": "replayed", "scenarios": scenarios}
    kept = swm.OODEvaluator(model, suite).run(tmp_path)["scenarios"][1]["episodes"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert kept < 6 and f"{kept} to 12 episodes each" in page and "Too few start/goal pairs" in page
    assert re.search("crawl .* too few episodes", (tmp_path / "table.md").read_text())


def test_rounding_hides_neither_a_loss_nor_a_failure():
    assert [number(share, percent=True) for share in (-0.002, -0.0, 0.996, 1, 0.25)] == [
        "-0.2",
        "0",
        "99.6",
        "100",
        "25",
    ]


def test_equal_methods_share_the_lead_and_keep_their_whole_names_in_figures(evaluated, tmp_path):
    labels = [f"restyle={word} evaluate.plan.horizon=1" for word in ("true", "false")]
    report = swm.evaluation.compare([evaluated[0]] * 2, tmp_path / "out", labels, progress=False)
    page = report.read_text("utf-8")
    assert "share the best mean" in page and "has the best mean" not in page
    figures = [base64.b64decode(text).decode() for text in re.findall(r"svg\+xml;base64,([\w+/=]+)", page)]
    assert any(all(label in figure for label in labels) for figure in figures)
