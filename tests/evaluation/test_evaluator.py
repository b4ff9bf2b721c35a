import csv
import json
import os
import re
import shutil
import subprocess
import warnings

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel.envs.two_room import ExpertPolicy
from stable_worldmodel.evaluation import Suite, TestSet
from stable_worldmodel.evaluation.trial import Trial

ENV, AWKWARD = "swm/TwoRoom-v1", '=<script>document.title="x"</script> | $a_b$ [red]é'


def shift(mode, target="observation", **params):
    return {"target": target, "mode": mode, "params": params}


SUITE = {
    "env": ENV,
    "episodes": 12,
    "budget": 30,
    "scenarios": [
        {"name": "trained", "variation_values": {"background.color": [100, 150, 200]}},
        {"name": "night", "variation_values": {"background.color": [0, 0, 80]}},
        {"name": "fast", "shifts": [shift("scale", "dynamics", param="agent.speed", factor=2)]},
        {"name": AWKWARD, "sweep": {"gauss.sigma": [4, 200]}},
        {"name": "attack", "shifts": [shift("adversarial", eps=8, steps=1), shift("relative", frac=0.01)]},
    ],
}


@pytest.fixture(scope="module")
def model(root):
    return swm.load_model(root / "models" / "tworoom")


@pytest.fixture(scope="module")
def evaluated(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    return folder, swm.OODEvaluator(model, SUITE).run(folder)


def test_results_hold_the_protocol_floors_intervals_and_records(evaluated):
    folder, result = evaluated
    assert json.loads((folder / "results.json").read_text()) == result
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


def test_out_of_distribution_follows_from_what_training_saw(evaluated):
    scenarios = evaluated[1]["scenarios"]
    assert [one["ood"] for one in scenarios] == [False, False, True, True, True, True, True]
    assert scenarios[2]["outside"] == {"background.color": pytest.approx(32 / 191)}
    assert scenarios[3]["outside"] == {"agent.speed": pytest.approx(5 / 8.75)}


@pytest.mark.parametrize("batch_size", [5, 1])
def test_frozen_set_gives_the_same_numbers_for_any_batch_size(batch_size, model, tmp_path):
    suite = Suite.load(SUITE | {"episodes": 6, "budget": 10, "scenarios": SUITE["scenarios"][batch_size % 5 :: 2]})
    TestSet.draw(suite).save(tmp_path / "t.npz")
    assert (
        swm.OODEvaluator(model, tmp_path / "t.npz", batch_size=batch_size).run() == swm.OODEvaluator(model, suite).run()
    )


def test_interrupted_evaluation_resumes(evaluated, model, tmp_path, monkeypatch):
    measure, done = Trial.measure, []

    def interrupt_once(self, index):
        done.append(index)
        if done == [0, 1, 2, 3, 4]:
            raise KeyboardInterrupt
        return measure(self, index)

    monkeypatch.setattr(Trial, "measure", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        swm.OODEvaluator(model, SUITE).run(tmp_path)
    assert swm.OODEvaluator(model, SUITE).run(tmp_path) == evaluated[1]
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
    model = swm.load_model(root / "models" / "tworoom")
    with pytest.raises(ValueError, match="PushT"):
        swm.OODEvaluator(model, {"env": "swm/PushT-v1"})
    model.record["reference"]["factors"]["wall.thickness"] = 20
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
    idle = swm.OODEvaluator(lambda info: np.zeros((len(info["pixels"]), 2)), suite).run()["scenarios"][0]
    assert idle["metrics"]["success"] == idle["floors"]["do_nothing"]["success"]


def test_recorded_episodes_restore_their_factors_take_pins_and_exclude_training(small_data, small_model, tmp_path):
    suite = {
        "episodes": 6,
        "budget": 5,
        "goal_offset": 15,
        "scenarios": [{"name": "pinned", "variation_values": {"agent.color": "black"}}],
    }
    evaluator = swm.OODEvaluator(small_model, suite, data=small_data)
    dataset, scenes = swm.data.load_dataset(small_data), evaluator.testset.scenes
    rows = np.array(
        [np.flatnonzero((dataset.get_col_data("sim_state") == state).all(1))[0] for state in scenes["state"][0]]
    )
    split = evaluator.subject.record["split"]
    assert set(dataset.read("ep_idx", rows)) <= set(split["validation"])
    assert len(set(dataset.read("ep_idx", rows))) == len(rows) == evaluator.testset.suite.episodes
    assert np.array_equal(scenes["goal_state"][0], dataset.read("sim_state", rows + 15))
    replay = evaluator.trial._replay(0, np.arange(len(rows)), 15)
    assert np.array_equal(replay.columns["pixels"][replay.offsets + 10], dataset.read("pixels", rows + 10))
    assert not scenes["variation.agent.color"][1].any()
    assert np.array_equal(*scenes["variation.wall.color"])
    assert evaluator.run()["protocol"]["data"] == "data.h5"

    swm.data.select_episodes(small_data, tmp_path / "seen.h5", episodes=split["train"][:9])
    with pytest.raises(ValueError, match="trained on every episode"):
        swm.OODEvaluator(small_model, suite, data=tmp_path / "seen.h5")


def test_future_actions_do_not_reach_the_planner(model):
    drawn = TestSet.draw(Suite(ENV, episodes=4))
    first = swm.OODEvaluator(model, drawn).run()["scenarios"][0]["records"]
    drawn.actions[:] = 0.7
    second = swm.OODEvaluator(model, drawn).run()["scenarios"][0]["records"]
    assert first["steps_to_goal"] == second["steps_to_goal"] and first["prediction_error"] != second["prediction_error"]


def test_search_finds_and_confirms_a_break_and_writes_a_suite(root, tmp_path):
    (tmp_path / "s.yaml").write_text("episodes: 16\ngoal_offset: 10\nbudget: 15")
    result = swm.evaluate(root / "models" / "tworoom", tmp_path, tmp_path / "s.yaml", search=True, search_budget=36)
    found = result["search"]
    assert found["tried"] <= 36 and found["worst"][0]["retention"]["mean"] < 0.5
    assert any(one["breaks"]["retention"]["mean"] < one["holds"]["retention"]["mean"] for one in found["breaks"])
    assert [one.name for one in Suite.load(tmp_path / "search.yaml").scenarios] == [
        one["name"] for one in result["scenarios"]
    ]


def test_names_stay_text_in_tables(evaluated):
    folder, _ = evaluated
    assert any(row[0].startswith(f"'{AWKWARD}") for row in csv.reader((folder / "episodes.csv").open(encoding="utf-8")))
    assert r"=\<script\>" in (folder / "table.md").read_text("utf-8") and r"\| \$a\_b\$" in (
        folder / "table.md"
    ).read_text("utf-8")
    assert r"\textbar{} \$a\_b\$ {[}red{]}" in (folder / "table.tex").read_text("utf-8")


@pytest.mark.parametrize("width", [1280, 390])
def test_report_is_offline_fits_the_screen_and_runs_no_name(width, evaluated, tmp_path):
    page = (evaluated[0] / "report.html").read_text("utf-8")
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    # The report forbids scripts, so it is measured from a page around it.
    measure = "const d = this.contentDocument; document.title = [d.documentElement.scrollWidth <= this.width, d.images.length, [...d.images].filter(i => i.naturalWidth).length]"  # noqa: E501
    (tmp_path / "report.html").write_text(page, "utf-8")
    (tmp_path / "frame.html").write_text(f'<iframe src="report.html" width="{width}" onload="{measure}"></iframe>')
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"  # noqa: E501
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "frame.html").as_uri(),
    ]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=100).stdout
    fits, images, loaded = re.search("<title>(.*)</title>", dom)[1].split(",")
    assert fits == "true" and int(images) == int(loaded) > 20


def test_compare_pairs_models_pools_seeds_and_refuses_other_test_sets(evaluated, root, tmp_path):
    worse = swm.load_model(root / "models" / "tworoom")
    torch.nn.init.zeros_(worse.dynamics.last.weight)
    swm.OODEvaluator(worse, SUITE, plan={"n_steps": 1}).run(tmp_path / "worse")
    folders = [evaluated[0], evaluated[0], tmp_path / "worse"]
    report = swm.evaluation.compare(folders, tmp_path / "out", ["good", "good", "<bad>"])
    assert "2 training seeds" in report.read_text("utf-8") and "&lt;bad&gt;" in report.read_text("utf-8")
    assert re.search(r"nominal .*\| -\d+ \[-\d+, -\d+\] \|", (tmp_path / "out" / "table.md").read_text("utf-8"))
    swm.OODEvaluator(worse, {"episodes": 2, "budget": 5}).run(tmp_path / "other")
    with pytest.raises(ValueError, match="different test sets"):
        swm.evaluation.compare([evaluated[0], tmp_path / "other"], tmp_path / "out")


def test_labels_cover_late_shifts_starts_contrast_and_env_arguments(model):
    late = shift("scale", "dynamics", param="agent.speed", factor=2) | {"schedule": {"type": "step", "t1": 7}}
    alike = {"agent.color": [100] * 3, "background.color": [100] * 3}
    scenarios = [{"name": "late", "shifts": [late]}, {"name": "alike", "variation_values": alike}]
    suite = {"episodes": 3, "goal_offset": 5, "budget": 10, "scenarios": scenarios}
    assert [one["ood"] for one in swm.OODEvaluator(model, suite).run()["scenarios"]] == [False, True, True]
    other = {"episodes": 2, "budget": 5, "env_kwargs": {"render_target": False}}
    assert swm.OODEvaluator(model, other).run()["scenarios"][0]["ood"] is True


def test_vector_model_ignores_colours_and_one_without_rewards_is_scored_on_prediction(tmp_path):
    noise = [shift("gauss", sigma=0.01)]
    data = swm.collect("swm/CartPoleControl-v1", tmp_path / "d.h5", 30, "appearance", image_shape=None, shifts=noise)
    with warnings.catch_warnings(action="ignore"):
        model = swm.train(data, tmp_path / "m", "lewm", steps=2)
    result = swm.OODEvaluator(
        model, {"episodes": 3, "goal_offset": 5, "scenarios": [{"name": "n", "shifts": noise}]}
    ).run()
    assert result["score"] == "prediction_error" and [one["ood"] for one in result["scenarios"]] == [False, False]


def test_a_task_that_ends_at_success_pays_once():
    def swing(info):
        return np.where(info["observation"][:, 1:] < 0, -1.0, 1.0)

    suite = {"env": "swm/MountainCarContinuousControl-v0", "episodes": 3, "budget": 200}
    assert 80 < swm.OODEvaluator(swing, suite).run()["scenarios"][0]["metrics"]["return"]["mean"] < 100


def test_a_scenario_overrules_the_suites_pins():
    scenarios = [{"name": "held out", "variation_held_out": "background.color"}]
    drawn = TestSet.draw(Suite(ENV, scenarios, 4, variation_values={"background.color": "navy"}))
    assert [len(np.unique(colors, axis=0)) for colors in drawn.scenes["variation.background.color"]] == [1, 4]


def test_another_evaluation_in_the_folder_is_set_aside(model, tmp_path):
    for seed in (0, 0, 1):
        swm.OODEvaluator(model, {"episodes": 2, "budget": 5, "seed": seed}).run(tmp_path)
    (earlier,) = tmp_path.glob("earlier/*/results.json")
    assert json.loads(earlier.read_text())["protocol"]["seed"] == 0


def test_a_curve_starts_at_nominal_only_where_its_shift_would_do_nothing(model):
    sweeps = {"gauss.sigma": [9], "brightness.factor": [0.5], "moving_occlusion.speed": [1], "dropout.fill": [9]}
    suite = {"episodes": 2, "budget": 5, "scenarios": [{"name": key, "sweep": {key: sweeps[key]}} for key in sweeps]}
    scenarios = swm.OODEvaluator(model, suite).run()["scenarios"][1:]
    assert [one["nominal_severity"] for one in scenarios] == [0, 1, None, None]


def test_an_exported_test_set_serves_as_data(model, tmp_path):
    suite = {"env": "swm/TwoRoom-v1", "episodes": 4}
    swm.evaluation.testset(suite, tmp_path / "set.npz", export=tmp_path / "set.h5")
    result = swm.OODEvaluator(model, {"episodes": 4}, data=tmp_path / "set.h5").run()
    assert result["env"] == "swm/TwoRoom-v1" and result["scenarios"][0]["metrics"]["success"]["mean"] >= 0.75


def test_a_colour_that_is_not_drawn_adds_no_distance(model):
    held_out = {"variation_held_out": ["agent.color", "target.color"]}
    shown = {"name": "shown", "variation_values": {"rendering.render_target": 1}, **held_out}
    suite = {"episodes": 4, "budget": 5, "scenarios": [{"name": "hidden", **held_out}, shown]}
    hidden, shown = swm.OODEvaluator(model, suite).run()["scenarios"][1:]
    assert "target.color" not in hidden["outside"] and "target.color" in shown["outside"]


def test_recorded_starts_inside_a_thicker_wall_are_left_out(small_data):
    suite = {"episodes": 40, "scenarios": [{"name": "thick", "variation_values": {"wall.thickness": 50}}]}
    scenes = swm.OODEvaluator(ExpertPolicy(), suite, data=small_data).testset.scenes
    x, y = scenes["state"][1].T
    in_wall = (np.abs(x - 112) < 32) & (np.abs(y - 49) > 15.75)
    assert in_wall.any() and not scenes["keep"][1, in_wall].any() and scenes["keep"][1].sum() > 10
