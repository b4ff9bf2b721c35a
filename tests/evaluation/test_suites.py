import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import TEST_BIT
from stable_worldmodel.evaluation import Suite, TestSet, standard_suite
from stable_worldmodel.evaluation.bench import ReplayPolicy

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
    assert last.variation_values == {"agent.speed": 3} and last.shifts[0]["params"] == {"sigma": 9}


@pytest.mark.parametrize("env", ["swm/TwoRoom-v1", "swm/PushT-v1"])
def test_standard_suite_covers_every_kind_of_change(env):
    suite, leaves = standard_suite(env), swm.World(env).envs.variation_space.leaves
    kinds = {leaves[key].kind for one in suite.scenarios for key in one.variation_values or ()}
    shifts = [shift for one in suite.scenarios for shift in one.shifts]
    assert len(suite.scenarios) >= 30 and kinds == {"appearance", "geometry", "physics"}
    assert {shift["mode"] for shift in shifts} == {
        "gauss",
        "uniform",
        "relative",
        "bias",
        "shift",
        "adversarial",
    }
    assert any(shift["schedule"] for shift in shifts) and any(len(one.shifts) > 1 for one in suite.scenarios)


def test_pairs_are_unsolved_paired_and_reachable_in_the_changed_env():
    scenarios = [
        {"name": "look", "variation": ["*.color"]},
        {"name": "slow", "variation_values": {"physics.kp": 40}},
    ]
    drawn = TestSet.draw(Suite("swm/PushT-v1", scenarios, 20))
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


@pytest.mark.parametrize("name", ["tworoom", "pusht", "reacher"])
def test_shipped_test_sets_open_and_replay_to_their_goals(name, root):
    frozen = TestSet.load(root / "data" / f"{name}.npz")
    world = swm.World(frozen.suite.env, image_shape=None, terminate_on_success=False)
    rows, index = np.arange(8), len(frozen.suite.scenarios) - 1
    replay = frozen.run(world, index, ReplayPolicy(frozen.actions[rows]), 25, rows)
    assert len(frozen.seeds) == 100 and index >= 25
    assert replay.columns["success"][replay.offsets + 25].mean() >= 7 / 8
