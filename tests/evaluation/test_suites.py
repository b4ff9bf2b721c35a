import zipfile
from dataclasses import replace

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import TEST_BIT
from stable_worldmodel.envs.two_room import ExpertPolicy
from stable_worldmodel.evaluation import Suite, TestSet, standard_suite
from stable_worldmodel.evaluation.testsets import open_world
from stable_worldmodel.policy import DoNothingPolicy, ReplayPolicy

TEXT = """\
env: swm/TwoRoom-v1
episodes: 4
scenarios:
  - name: soirée
    variation_values: {background.color: [0, 0, 0], agent.color: yellow}
  - name: noisy
    shifts: [{target: observation, mode: gauss, params: {sigma: 12}}]
"""


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("12", "1.2e1").replace("é", "e\u0301").encode(),
        TEXT.title().replace("Soirée", "soirée").replace("Noisy", "noisy").encode(),
    ],
)
def test_suite_as_people_save_it_gives_the_same_episodes(saved, tmp_path):
    drawn = []
    for text in (TEXT.encode(), saved):
        (tmp_path / "s.yaml").write_bytes(text)
        drawn.append(TestSet.draw(Suite.load(tmp_path / "s.yaml")))
    np.testing.assert_equal(drawn[0].scenes, drawn[1].scenes)
    assert [(one.name, one.shifts) for one in drawn[0].suite.scenarios] == [
        (one.name, one.shifts) for one in drawn[1].suite.scenarios
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("noisy", "Soirée", "'Soirée'.*taken"),
        ("noisy", "nominal", "taken"),
        ("sigma", "sigam", "'noisy'.*'sigma'"),
        ("agent.color", "agent.colour", "'soirée'.*'agent.color'"),
        ("[0, 0, 0]", "[0, 0, 300]", "'soirée'.*background.color"),
        ("episodes", "episods", "'episodes'"),
        ("    shifts", "    shift", "'noisy'.*'shifts'"),
        (
            "name: noisy",
            "name: big\n    sweep: {a: &n [1,2,3,4,5,6,7,8,9,10], b: *n, c: *n, d: *n}",
            "'big'.*limit",
        ),
        ("TwoRoom-v1", "TwoRooms-v1", "'swm/TwoRoom-v1'"),
    ],
)
def test_bad_suite_names_the_file_and_the_scenario(old, new, message, tmp_path):
    (tmp_path / "s.yaml").write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(ValueError, match=rf"s\.yaml.*{message}"):
        TestSet.draw(Suite.load(tmp_path / "s.yaml"))


def test_other_encodings_are_refused_by_name(tmp_path):
    (tmp_path / "s.yaml").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(ValueError, match="UTF-8"):
        Suite.load(tmp_path / "s.yaml")


def test_sweeps_multiply_and_form_curves():
    suite = Suite(scenarios=[{"name": "x", "sweep": {"agent.speed": [2, 3], "gauss.sigma": [1, 5, 9]}}])
    last = suite.scenarios[-1]
    assert len(suite.scenarios) == 7 and len({one.curve for one in suite.scenarios[1:]}) == 2
    assert (last.name, last.severity) == ("x agent.speed=3 gauss.sigma=9", 9)
    assert last.variation_values == {"agent.speed": 3} and last.shifts[0].params == {"sigma": 9}


@pytest.mark.parametrize("env", ["swm/TwoRoom-v1", "swm/PushT-v1"])
def test_standard_suite_covers_every_kind_of_change(env):
    suite, leaves = standard_suite(env), swm.World(env).envs.variation_space.leaves
    kinds = {leaves[key].kind for one in suite.scenarios for key in one.variation_values or ()}
    shifts = [shift for one in suite.scenarios for shift in one.shifts]
    assert len(suite.scenarios) >= 30 and kinds == {"appearance", "geometry", "physics"}
    assert {shift.mode for shift in shifts} == {
        "gauss",
        "uniform",
        "relative",
        "bias",
        "shift",
        "adversarial",
        "motion_blur",
        "fog",
        "jpeg",
    }
    assert any(shift.schedule for shift in shifts) and any(len(one.shifts) > 1 for one in suite.scenarios)
    assert suite.scenarios[-1].name == "compound" and not TestSet.draw(suite.resized(2)).skipped
    changed = {key for one in suite.scenarios for key in one.changed_factors(swm.World(env).envs.variation_space)}
    assert {"background.image", "agent.texture", "light.color", "camera.roll", "distractor.speed"} <= changed


def test_replayed_pairs_are_unsolved_paired_and_reachable_in_the_changed_env():
    scenarios = [
        {"name": "look", "variation": ["*.color"]},
        {"name": "slow", "variation_values": {"physics.kp": 40}},
    ]
    drawn = TestSet.draw(Suite("swm/PushT-v1", scenarios, 20, goals="replayed"))
    start, goal, keep = (drawn.scenes[name] for name in ("state", "goal_state", "keep"))
    assert (drawn.seeds >= TEST_BIT).all() and keep[:2].all() and (start == start[0]).all()
    assert np.array_equal(keep, np.linalg.norm((goal - start)[..., 2:4], axis=-1) >= 25)
    assert np.array_equal(goal[1], goal[0]) and not np.array_equal(goal[2], goal[0])

    world = swm.World("swm/PushT-v1", 20, None, terminate_on_success=False)
    world.reset(seed=list(drawn.seeds), options={"variation_values": {"physics.kp": 40}})
    for actions in drawn.actions.swapaxes(0, 1):
        _, info = world.step(actions)
    assert np.array_equal(info["sim_state"], goal[2])


def test_frozen_set_keeps_its_hash_refuses_damage_and_exports(tmp_path):
    (tmp_path / "s.yaml").write_text(TEXT, encoding="utf-8")
    path = swm.evaluation.testset(tmp_path / "s.yaml", tmp_path / "t.npz", export=tmp_path / "t.h5")
    frozen = TestSet.load(path)
    assert frozen.hash == TestSet.draw(Suite.load(tmp_path / "s.yaml")).hash
    with pytest.raises(ValueError, match="another test set"):
        swm.evaluation.testset(tmp_path / "s.yaml", path, seed=1)

    exported = swm.data.load_dataset(tmp_path / "t.h5")
    assert list(exported.read("scenario", exported.offsets)) == [
        n for n in ("nominal", "soirée", "noisy") for _ in range(4)
    ]
    assert np.array_equal(exported.read("sim_state", exported.offsets + 25), frozen.scenes["goal_state"].reshape(12, 2))

    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {"actions": -arrays["actions"]})
    with pytest.raises(ValueError, match="does not match its hash"):
        TestSet.load(path)


SHIPPED = ["tworoom", "pusht", "reacher", "tworoom-v2", "pusht-v2", "reacher-v2"]
SHIPPED += ["cube", "scene", "fetch-push", "maze-medium", "maze-medium-pixels"]


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_test_sets_replay_to_their_goals_which_doing_nothing_never_reaches(name, root):
    frozen = TestSet.load(root / "data" / f"{name}.npz")
    assert len(frozen.seeds) == 100 and len(frozen.suite.scenarios) >= 25
    world = open_world(replace(frozen.world, renderer=None))
    rows = np.arange(8)
    starts = frozen.starts(0, world.envs.variation_space).take(rows)
    assert starts.play(world, ReplayPolicy(frozen.actions[rows]), frozen.goal_offset).scores.final_success.all()
    assert not starts.play(world, DoNothingPolicy(), frozen.budget).scores.success.any()


def test_every_stored_goal_of_a_replayed_scenario_is_reached_exactly(root):
    frozen = TestSet.load(root / "tests" / "evaluation" / "released" / "testset.npz")
    world = open_world(frozen.world)
    for index in range(len(frozen.suite.scenarios)):
        replay = frozen.starts(index, world.envs.variation_space).play(world, ReplayPolicy(frozen.actions), 10)
        assert np.array_equal(replay.read("sim_state")[:, -1], frozen.scenes["goal_state"][index])


def test_a_stored_set_keeps_its_hash_when_copied_or_written_by_an_older_numpy(root, tmp_path):
    stored = root / "tests" / "evaluation" / "released" / "testset.npz"
    with np.load(stored) as file:
        original = str(file["hash"])
    copy = swm.evaluation.testset(stored, tmp_path / "copy.npz")
    with zipfile.ZipFile(copy, "a") as archive, archive.open("allow_pickle.npy", "w") as entry:
        np.save(entry, False)
    assert TestSet.load(copy).hash == original


def test_fixed_goals_stay_unless_a_wall_grows_over_them():
    scenarios = [
        {"name": "slow", "variation_values": {"agent.speed": 2}},
        {"name": "thick", "variation_values": {"wall.thickness": 60}},
    ]
    drawn = TestSet.draw(Suite("swm/TwoRoom-v1", scenarios, 60))
    nominal, slow, thick = drawn.scenes["goal_state"]
    assert np.array_equal(slow, nominal) and drawn.scenes["keep"][:2].all()
    near_the_wall = np.abs(nominal[:, 0] - 112) < 30 + 7
    in_the_wall = (np.abs(nominal[:, 0] - 112) < 30) & (np.abs(nominal[:, 1] - 49) > 16)
    moved = (thick != nominal).any(1)
    assert in_the_wall.any() and moved[in_the_wall].all() and not moved[~near_the_wall].any()


def test_task_goals_are_the_envs_own():
    suite = {"env": "swm/TwoRoom-v1", "episodes": 10, "goals": "task"}
    evaluator = swm.OODEvaluator(ExpertPolicy(), suite)
    scenes = evaluator.testset.scenes
    played = evaluator.source.control(0, np.arange(10))
    assert np.abs(played.read("sim_state")[:, -1] - scenes["variation.target.position"][0]).max() < 16
    assert evaluator.run()["protocol"]["budget"] == 200


def test_pairs_that_momentum_solves_are_left_out():
    coasting = {"physics.damping": 1, "agent.velocity": [500, 0]}
    suite = Suite("swm/PushT-v1", episodes=30, goal_offset=5, variation_values=coasting)
    assert swm.OODEvaluator(DoNothingPolicy(), suite).run()["scenarios"][0]["metrics"]["success"]["mean"] == 0


def test_warmed_up_starts_lie_within_their_episodes_and_are_shared():
    scenarios = [{"name": "slow", "variation_values": {"agent.speed": 2}}]
    drawn = TestSet.draw(Suite("swm/TwoRoom-v1", scenarios, 10, warmup=20))
    world = open_world(drawn.world)
    episodes = world.rollout(drawn.seeds, max_steps=45)
    rows = episodes.offsets + drawn.seeds % 21
    assert np.array_equal(drawn.scenes["state"], [episodes.columns["sim_state"][rows]] * 2)
    assert np.array_equal(drawn.scenes["goal_state"][1], episodes.columns["sim_state"][rows + 25])


def test_the_ceiling_tells_an_impossible_scenario_from_a_brittle_model(model):
    scenarios = [{"name": "blind", "sweep": {"gauss.sigma": [200]}}, {"name": "crawl", "sweep": {"agent.speed": [0.5]}}]
    suite = {"episodes": 8, "goal_offset": 15, "budget": 25, "scenarios": scenarios}
    _, blind, crawl = swm.OODEvaluator(model, suite, ceiling=True).run()["scenarios"]
    assert blind["ceiling"]["success"]["mean"] >= 0.75 and blind["metrics"]["success"]["mean"] <= 0.25
    assert crawl["ceiling"]["success"]["mean"] <= 0.25


def test_words_and_names_in_a_suite_keep_their_meaning(tmp_path):
    scenarios = "[{name: 1.10, variation: agent.color}, {name: 007, variation: %s}]"
    (tmp_path / "s.yaml").write_text(f"env: swm/TwoRoom-v1\nepisodes: 2\nlenient: no\nscenarios: {scenarios % 'typo'}")
    suite = Suite.load(tmp_path / "s.yaml")
    assert [one.name for one in suite.scenarios] == ["nominal", "1.10", "007"]
    with pytest.raises(ValueError, match="typo"):
        TestSet.draw(suite)


def test_neither_a_suite_nor_a_test_set_imports_what_it_names(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "s.yaml").write_text("env: stranger:Theirs-v0")
    drawn = TestSet.draw(Suite("swm/TwoRoom-v1", episodes=2))
    replace(drawn, world=replace(drawn.world, env_name="stranger:Theirs-v0")).save(tmp_path / "t.npz")
    for name in ("s.yaml", "t.npz"):
        with pytest.raises(ValueError, match="--import stranger"):
            swm.OODEvaluator(ExpertPolicy(), tmp_path / name)


def test_a_test_set_replaces_nothing_else_and_changes_with_its_export_or_not_at_all(tmp_path):
    suite = {"env": "swm/TwoRoom-v1", "episodes": 2}
    frozen = swm.evaluation.testset(suite, tmp_path / "t.npz")
    np.savez(tmp_path / "mine.npz", weights=[1])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    unexportable = suite | {"scenarios": [{"name": "a", "sweep": {"blur.sigma": [1]}}]}
    attempts = [
        (suite, frozen, {"export": frozen}),
        (suite, tmp_path / "mine.npz", {}),
        (suite, frozen, {"export": tmp_path / "mine.npz"}),
        (unexportable, frozen, {"export": tmp_path / "t.h5", "image_shape": None}),
    ]
    for given, out, more in attempts:
        with pytest.raises(ValueError, match=r"one file|in the way|needs images"):
            swm.evaluation.testset(given, out, seed=1, overwrite=True, **more)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_scenario_overrules_the_suites_pins():
    scenarios = [{"name": "held out", "variation_held_out": "background.color"}]
    drawn = TestSet.draw(Suite("swm/TwoRoom-v1", scenarios, 4, variation_values={"background.color": "navy"}))
    assert [len(np.unique(colors, axis=0)) for colors in drawn.scenes["variation.background.color"]] == [1, 4]
