import json
import re
import warnings

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel.cli import main
from stable_worldmodel.envs.two_room import ExpertPolicy
from stable_worldmodel.evaluation import Metric, Results, Suite, TestSet
from stable_worldmodel.evaluation.commands import check_evaluation
from stable_worldmodel.evaluation.measuring import Measurer

ENV = "swm/TwoRoom-v1"
TINY = {"episodes": 2, "budget": 5}


def shift(mode, target="observation", **params):
    return {"target": target, "mode": mode, "params": params}


def test_results_hold_the_protocol_floors_intervals_and_records(evaluated):
    folder, result = evaluated
    assert json.loads((folder / "results.json").read_text()) == result
    assert Results.load(folder).to_json() == result
    assert (result["format"], result["protocol"]["goal_offset"], result["protocol"]["budget"]) == (1, 25, 30)
    nominal, *_, loud, _ = result["scenarios"]
    assert nominal["metrics"]["success"]["low"] > nominal["floors"]["do_nothing"]["success"]["high"]
    assert nominal["floors"]["do_nothing"]["success"]["mean"] == 0
    assert (
        nominal["metrics"]["prediction_error"]["high"] < nominal["floors"]["nothing_moves"]["prediction_error"]["low"]
    )
    assert len(nominal["records"]["success"]) == 12 and len(nominal["by_horizon"]["prediction_error"]) == 5
    assert loud["difference"]["success"]["high"] < 0 and loud["metrics"]["surprise_auroc"]["mean"] > 0.9
    assert loud["metrics"]["latent_shift"]["low"] > result["scenarios"][1]["metrics"]["latent_shift"]["high"]
    assert result["summary"]["worst_scenario"] == loud["name"]
    assert [x for x, _ in result["summary"]["curves"][loud["curve"]]["points"]] == [0, 4, 200]


@pytest.mark.parametrize("batch_size", [5, 1])
def test_frozen_set_gives_the_same_numbers_for_any_batch_size(batch_size, model, suite, tmp_path):
    suite = Suite.load(suite | {"episodes": 6, "budget": 10, "scenarios": suite["scenarios"][batch_size % 5 :: 2]})
    TestSet.draw(suite).save(tmp_path / "t.npz")
    assert (
        swm.OODEvaluator(model, tmp_path / "t.npz", batch_size=batch_size).run() == swm.OODEvaluator(model, suite).run()
    )


def test_interrupted_evaluation_resumes(evaluated, model, suite, tmp_path, monkeypatch):
    measure, done = Measurer.measure, []

    def interrupt_once(self, index):
        done.append(index)
        if done == [0, 1, 2, 3, 4]:
            raise KeyboardInterrupt
        return measure(self, index)

    monkeypatch.setattr(Measurer, "measure", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        swm.OODEvaluator(model, suite).run(tmp_path)
    assert swm.OODEvaluator(model, suite).run(tmp_path) == evaluated[1]
    assert done == [0, 1, 2, 3, 4, 4, 5, 6] and not list(tmp_path.glob(".partial*"))


@pytest.mark.parametrize(
    "scenario",
    [
        {"variation_values": {"target.color": "blue"}},
        {"variation_values": {"agent.speed": 5}},
        {"shifts": [shift("gauss", sigma=0.05)]},
        {"shifts": [shift("gauss", sigma=9, keys=["observation"])]},
    ],
)
@pytest.mark.filterwarnings("ignore:.*rounds away")
def test_scenario_that_changes_nothing_is_an_error(scenario, model):
    with pytest.raises(ValueError, match=r"'idle'.*changes nothing"):
        swm.OODEvaluator(model, {"episodes": 3, "scenarios": [{"name": "idle", **scenario}]})


def test_changed_renderer_or_env_is_an_error(root):
    model = swm.load_model(root / "tests/models/released/tworoom")
    with pytest.raises(ValueError, match="PushT"):
        swm.OODEvaluator(model, {"env": "swm/PushT-v1"})
    model.card.reference.factors["wall.thickness"] = 20
    with pytest.raises(ValueError, match="draws a frame"):
        swm.OODEvaluator(model, {"episodes": 2})


def test_plain_policies_go_through_the_same_code():
    suite = {
        "env": ENV,
        "episodes": 20,
        "scenarios": [{"name": "turned", "shifts": [shift("rotate", "action", degrees=180)]}],
    }
    nominal, turned = swm.OODEvaluator(ExpertPolicy(), suite).run()["scenarios"]
    assert nominal["metrics"]["success"]["mean"] == 1 and turned["metrics"]["success"]["mean"] < 0.2
    assert nominal["ood"] is None and turned["ood"] is None
    idle = swm.OODEvaluator(lambda info: np.zeros((len(info["pixels"]), 2)), suite).run()["scenarios"][0]
    assert idle["metrics"]["success"] == idle["floors"]["do_nothing"]["success"]


def test_future_actions_do_not_reach_the_planner(model):
    drawn = TestSet.draw(Suite(ENV, episodes=4))
    first = swm.OODEvaluator(model, drawn).run()["scenarios"][0]["records"]
    drawn.actions[:] = 0.7
    second = swm.OODEvaluator(model, drawn).run()["scenarios"][0]["records"]
    assert first["steps_to_goal"] == second["steps_to_goal"] and first["prediction_error"] != second["prediction_error"]


def test_search_finds_and_confirms_a_break_and_writes_a_suite(root, tmp_path):
    (tmp_path / "s.yaml").write_text("episodes: 16\ngoal_offset: 10\nbudget: 15")
    result = swm.evaluate(
        root / "tests/models/released/tworoom", tmp_path, tmp_path / "s.yaml", search=True, search_budget=36
    )
    found = result["search"]
    assert found["tried"] <= 36 and found["worst"][0]["retention"]["mean"] < 0.5
    assert any(one["breaks"]["retention"]["mean"] < one["holds"]["retention"]["mean"] for one in found["breaks"])
    assert [one.name for one in Suite.load(tmp_path / "search.yaml").scenarios] == [
        one["name"] for one in result["scenarios"]
    ]


def test_vector_model_ignores_colours_and_one_without_rewards_is_scored_on_prediction(tmp_path):
    noise = [shift("gauss", sigma=0.01)]
    data = swm.collect("swm/CartPoleControl-v1", tmp_path / "d.h5", 30, "appearance", image_shape=None, shifts=noise)
    with warnings.catch_warnings(action="ignore"):
        model = swm.train(data, tmp_path / "m", "lewm", steps=2)
    result = swm.OODEvaluator(
        model, {"episodes": 3, "goal_offset": 5, "scenarios": [{"name": "n", "shifts": noise}]}
    ).run()
    assert result["score"] == "prediction_error" and [one["ood"] for one in result["scenarios"]] == [True, False]

    rising = noise[0] | {"schedule": {"type": "linear", "start": 0, "end": 1, "t1": 5}}
    with pytest.raises(ValueError, match="nothing that a prediction depends on"):
        swm.OODEvaluator(model, {"episodes": 3, "scenarios": [{"name": "rising", "shifts": [rising]}]})


def test_a_task_that_ends_at_success_pays_once():
    def swing(info):
        return np.where(info["observation"][:, 1:] < 0, -1.0, 1.0)

    suite = {"env": "swm/MountainCarContinuousControl-v0", "episodes": 3, "budget": 200}
    assert 80 < swm.OODEvaluator(swing, suite).run()["scenarios"][0]["metrics"]["return"]["mean"] < 100


def test_a_curve_starts_at_nominal_only_where_its_shift_would_do_nothing(model):
    sweeps = {"gauss.sigma": [9], "brightness.factor": [0.5], "moving_occlusion.speed": [1], "dropout.fill": [9]}
    suite = {"episodes": 2, "budget": 5, "scenarios": [{"name": key, "sweep": {key: sweeps[key]}} for key in sweeps]}
    scenarios = swm.OODEvaluator(model, suite).run()["scenarios"][1:]
    assert [one["nominal_severity"] for one in scenarios] == [0, 1, None, None]


def test_noise_that_rises_from_zero_is_not_reported_as_a_test_of_prediction(model, tmp_path):
    rising = shift("gauss", sigma=50) | {"schedule": {"type": "linear", "start": 0, "end": 1, "t1": 5}}
    scenarios = [{"name": "rising", "shifts": [rising]}, {"name": "steady", "shifts": [shift("gauss", sigma=50)]}]
    result = swm.OODEvaluator(model, TINY | {"budget": 10, "scenarios": scenarios}).run(tmp_path)
    assert [one["tests_prediction"] for one in result["scenarios"]] == [True, False, True]
    assert re.search(r"rising .*not tested", (tmp_path / "table.md").read_text())


def test_a_prediction_that_blows_up_is_counted_and_as_bad_as_the_arena_allows(root, tmp_path):
    model = swm.load_model(root / "tests/models/released/tworoom")
    predict = model.predict
    for factor, diverged in [(1e3, 0), (float("nan"), 4)]:
        model.predict = lambda state, action, factor=factor: factor + predict(state, action)
        nominal = swm.OODEvaluator(model, {"episodes": 4, "budget": 5}).run(tmp_path)["scenarios"][0]
        assert nominal["diverged"] == diverged
        errors = nominal["records"]["prediction_error"]
        assert np.mean(errors) > 30 and max(errors) < 1.2 * np.hypot(224, 224)
    assert "4 diverged" in (tmp_path / "table.md").read_text()


def test_an_episode_that_diverges_neither_ends_the_evaluation_nor_hides(tmp_path):
    def upwards(info):
        return np.tile([0.0, -1.0], (len(info["seed"]), 1))

    evaluator = swm.OODEvaluator(upwards, {"env": ENV, "episodes": 12, "budget": 10})
    env = evaluator.source.world.envs
    advance = env.advance
    env.advance = lambda state, *more: np.where(state[:, 1:] < 60, np.nan, advance(state, *more))
    nominal = evaluator.run(tmp_path)["scenarios"][0]
    assert 0 < nominal["diverged"] < 12 and None not in nominal["records"]["success"]
    assert "episodes diverged" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_standard_shifts_reach_every_entry_that_a_model_reads_at_its_own_size(small_data, tmp_path):
    model = swm.train(small_data, tmp_path, "lewm", steps=2, observations=["pixels", "state"], progress=False)
    evaluator = swm.OODEvaluator(model, episodes=2)
    tested = [evaluator.testset.suite.scenarios[index] for index in evaluator.indices]
    sigmas = {"pixels": set(), "state": set()}
    for each in (each for scenario in tested for each in scenario.shifts if each.mode == "gauss"):
        (key,) = each.keys
        sigmas[key].add(each.params["sigma"])
    std = swm.data.load_dataset(small_data).get_col_data("state").std(0).mean()
    assert sigmas["pixels"] == {6, 12, 24}
    assert sorted(sigmas["state"]) == pytest.approx([0.03 * std, 0.06 * std, 0.12 * std], rel=0.3)
    assert not [name for name in evaluator.skipped if "std" in name]
    assert "blank pixels" in [scenario.name for scenario in tested]


@pytest.fixture
def documented_metric(root, tmp_path, monkeypatch):
    """The manual's example, as a module in the working folder."""
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs" / "evaluation.md").read_text("utf-8"), re.DOTALL)
    (code,) = [block for block in blocks if "class ActionEffort" in block]
    assert len(code.splitlines()) <= 20
    (tmp_path / "my_metrics.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_documented_metric_reaches_results_tables_and_reports_from_swm_and_python(documented_metric, root, tmp_path):
    folder = str(root / "tests/models/released/tworoom")
    (tmp_path / "s.yaml").write_text("episodes: 3\nbudget: 5\nscenarios: [{name: n, sweep: {gauss.sigma: [90]}}]")
    words = ["evaluate", "--import", "my_metrics", "--metrics", "action_effort", "--model", folder, "--suite", "s.yaml"]
    assert main([*words, "--out", "cli"]) == 0
    from my_metrics import ActionEffort

    result = swm.OODEvaluator(folder, "s.yaml", metrics=[ActionEffort()]).run("python")
    assert result == json.loads((tmp_path / "cli" / "results.json").read_text())
    assert result["scenarios"][1]["difference"]["action_effort"]
    swm.evaluation.compare(["cli", "python"], "both")
    for name in ("cli/table.md", "cli/table.tex", "cli/episodes.csv", "cli/report.html", "both/report.html"):
        assert "action_effort" in (tmp_path / name).read_text("utf-8").replace("\\_", "_")
    assert "mean squared size" in (tmp_path / "cli" / "report.html").read_text("utf-8")

    steady = swm.OODEvaluator(lambda info: np.full((3, 2), 0.5), {"env": ENV, "episodes": 3}, metrics=[ActionEffort])
    assert steady.run()["scenarios"][0]["records"]["action_effort"] == [0.5] * 3


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ({"name": "surprise"}, None, "Two metrics"),
        ({"name": "a.b"}, None, "a `name` of its own"),
        ({"direction": "up"}, None, "direction must be"),
        ({"needs": "prediction"}, None, "needs prediction"),
        ({}, 1.0, "one row for each episode"),
        ({}, [np.inf, 0], "infinite"),
        ({"interval": "proportion"}, [0, 2], "outside 0 to 1"),
    ],
)
def test_a_faulty_metric_is_named(declared, value, message):
    faulty = type("Faulty", (Metric,), {"name": "faulty", "compute": lambda self, rollout: value, **declared})
    with pytest.raises(ValueError, match=message):
        swm.OODEvaluator(ExpertPolicy(), TINY | {"env": ENV}, metrics=[faulty()]).run()


def test_wandb_gets_the_table_only_if_a_project_is_named(model, tmp_path, monkeypatch):
    import wandb

    logged = []
    monkeypatch.setattr(wandb, "init", lambda project, **more: Run(project))

    class Run:
        def __init__(self, project):
            self.log = lambda entries: logged.append((project, entries["ood"].columns[0]))
            self.finish = lambda: None

    for project in ("no", "Off", False, "mine"):
        swm.evaluate(model, tmp_path, TINY, wandb=project, progress=False)
    assert logged == [("mine", "Scenario")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "cdua"}, "cdua"),
        ({"plan": {"horizn": 3}}, "horizon"),
        ({"metrics": ["nothing"]}, "metric"),
        ({"goals": "fixd"}, "fixed"),
        ({"suite": {"env": "swm/PushT-v1"}}, "PushT"),
        ({"suite": {"scenarios": [{"name": "a", "variation": "agent.colour"}]}}, "agent.color"),
        ({"episodes": 100_000, "suite": {"goal_offset": 10_000}}, "at most"),
    ],
)
def test_arguments_can_be_checked_before_there_is_a_model(arguments, message, tmp_path):
    world = swm.World(ENV)
    check_evaluation(world, model=tmp_path / "model", out=tmp_path / "out")
    with pytest.raises(ValueError, match=message):
        check_evaluation(world, model=tmp_path / "model", out=tmp_path / "out", **arguments)
    assert not list(tmp_path.iterdir())
