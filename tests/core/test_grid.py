import csv
import json
import subprocess
import sys

import pytest

import stable_worldmodel as swm
from stable_worldmodel.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")

SUITE = "episodes: 3\nbudget: 5\nscenarios: [{name: dark, variation_values: {background.color: navy}}]"


@pytest.fixture
def base(tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE)
    small = {"episodes": 12, "image_shape": 32, "steps": 4, "train": {"heads": [], "batch_size": 8}}
    return small | {"suite": str(tmp_path / "suite.yaml"), "evaluate": {"plan": {"cost": "latent"}}}


def rows(folder):
    with (folder / "summary.csv").open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if (row["scenario"], row["metric"]) == ("dark", "prediction_error")]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/**/*") if path.suffix in (".h5", ".json", ".npz")}


def test_a_grid_shares_its_files_lists_each_runs_figures_and_does_only_what_is_missing(base, tmp_path):
    out = tmp_path / "my grid"
    config = {"base": base, "grid": {"restyle": ["yes", "no"], "evaluate.plan.horizon": [1, 2]}}
    (tmp_path / "grid.yaml").write_text(json.dumps(config))
    assert main(["grid", "--config", str(tmp_path / "grid.yaml"), "--out", str(out), "--workers", "2"]) == 0
    assert [len(list(out.glob(f"{kind}/[!.]*"))) for kind in ("data", "testsets", "models", "runs")] == [1, 1, 2, 4]
    assert [(row["restyle"], row["evaluate.plan.horizon"]) for row in rows(out)] == [
        *(("true", "1"), ("true", "2"), ("false", "1"), ("false", "2"))
    ]
    for row in rows(out):
        results = json.loads((out / row["folder"] / "results.json").read_text())
        assert float(row["mean"]) == results["scenarios"][1]["metrics"]["prediction_error"]["mean"]
        assert results["model"]["policy"]["config"]["horizon"] == int(row["evaluate.plan.horizon"])
    assert "restyle=false" in (out / "report.html").read_text("utf-8") and list(out.glob("figures/*.pdf"))

    before = stamps(out)
    swm.grid(out, config["grid"] | {"seed": [0]} | {"restyle": [False]}, base, workers=1)
    swm.grid(out, config["grid"], base)
    assert before.items() <= stamps(out).items() and len(rows(out)) == 4
    assert len(list(out.glob("runs/*"))) == 4


def test_a_failed_run_leaves_the_others_reported(base, tmp_path):
    with pytest.raises(ValueError, match=r"(?s)1 of the grid's jobs failed.*train\.frameskip=500"):
        swm.grid(tmp_path / "out", {"train.frameskip": [500, 5], "episodes": [12]}, base, workers=1)
    (row,) = rows(tmp_path / "out")
    assert (row["train.frameskip"], row["run.episodes"]) == ("5", "12") and int(row["episodes"]) <= 3


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"model": ["parts", "lewn"]}, "With model=lewn.*'lewm'"),
        ({"modle": ["parts"]}, "'model'"),
        ({"seed": [0, 0]}, "the same run"),
        ({"seed": []}, "list of values"),
        ({"seed": list(range(100)), "steps": list(range(1, 100))}, "limit"),
        ({"variation": ["agent.colour"]}, "'agent.color'"),
    ],
)
def test_any_bad_combination_is_refused_before_any_work(grid, message, base, tmp_path):
    with pytest.raises(ValueError, match=message):
        swm.grid(tmp_path / "out", grid, base)
    assert not (tmp_path / "out").exists()


def test_a_grid_runs_on_a_cluster(base, tmp_path):
    pytest.importorskip("distributed")
    program = f"""
import distributed, stable_worldmodel as swm
if __name__ == "__main__":
    where = dict(host="127.0.0.1", protocol="tcp://", dashboard_address=None)
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=True, **where) as cluster:
        swm.grid("out", {{"seed": [0, 1]}}, {base!r}, scheduler=cluster.scheduler_address)
"""
    (tmp_path / "program.py").write_text(program)
    subprocess.run([sys.executable, "program.py"], cwd=tmp_path, check=True)
    swm.grid(tmp_path / "here", {"seed": [1]}, base)
    assert [row["seed"] for row in rows(tmp_path / "out")] == ["0", "1"]
    assert rows(tmp_path / "out")[1]["mean"] == rows(tmp_path / "here")[0]["mean"]
