"""The MuJoCo tasks with goals: their rules, their policies, their pictures, and the tutorial's own task."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.cli import main
from stable_worldmodel.envs.base import View
from stable_worldmodel.policy import DoNothingPolicy
from stable_worldmodel.world.scoring import score_episodes

TUTORIAL = (Path(__file__).parents[2] / "docs" / "mujoco-task.md").read_text("utf-8")
SEEDS = episode_seeds(0, range(4))
RULES = {  # the distance for each place that counts, and the part that must be seen
    "swm/OGBCube-v0": ({"cube": 0.04, "gripper": 0.04}, "cube"),
    "swm/OGBScene-v0": ({"cube": 0.04, "drawer": 0.04, "window": 0.04, "buttons": 0.5}, "cube"),
    "swm/FetchReach-v3": ({"gripper": 0.05}, "agent"),
    "swm/FetchPush-v3": ({"object": 0.05}, "object"),
    "swm/FetchPickAndPlace-v3": ({"object": 0.05}, "object"),
    "swm/FetchSlide-v3": ({"object": 0.05}, "object"),
    "PointMaze_Large-v3": ({"ball": 0.45}, "agent"),
    "swm/OGBPointMaze-v0": ({"agent": 1.0}, "agent"),
    "swm/OGBAntMaze-v0": ({"agent": 0.5}, "agent"),
    "swm/ReacherDMControl-v0": ({"shoulder": 0.05, "wrist": 0.05}, "agent"),
}


@pytest.fixture(scope="module", params=RULES)
def env_id(request):
    return request.param


@pytest.fixture(scope="module")
def world(env_id):
    with swm.World(env_id, image_shape=None) as world:
        yield world


@pytest.fixture(scope="module")
def played(world):
    """(steps, episodes, entries) of the collection policy."""
    states = world.rollout(SEEDS, max_steps=80).columns["sim_state"][:]
    return states.reshape(len(SEEDS), 81, -1).swapaxes(0, 1)


def test_play_moves_the_object_to_goals_that_doing_nothing_misses(world, played, env_id):
    env = world.envs
    factors = env.variation_space.defaults(len(SEEDS))
    assert env.tolerance == pytest.approx(RULES[env_id][0], rel=1e-3)
    moved = np.array([env.worth_planning(played[0], later, factors) for later in played])
    assert moved.any(axis=0).all()
    last_moved = len(played) - 1 - moved[::-1].argmax(axis=0)
    pairs = {"state": played[0], "goal_state": played[last_moved, range(len(SEEDS))]}
    assert not score_episodes(world.rollout(SEEDS, pairs, policy=DoNothingPolicy(), max_steps=15)).success.any()


def test_the_expert_does_the_task_that_the_goal_state_shows(world, env_id):
    env = world.envs
    episodes = world.rollout(SEEDS, policy=env.policies["expert"](), max_steps=min(env.recipe.task_budget, 450))
    scores = score_episodes(episodes)
    assert scores.success.sum() >= (2 if "Slide" in env_id else 4)
    at_success = episodes.offsets + np.nan_to_num(scores.steps_to_goal).astype(int)
    places = env.places(episodes.columns["sim_state"][:][at_success], env.factors)
    goal_places = env.places(env.goal, env.factors)
    for name in env.objects:
        distances = np.linalg.norm(places[name] - goal_places[name], axis=1)
        assert (distances[scores.success] <= 1.05 * env.tolerance[name]).all()


def test_the_object_spans_four_pixels_and_no_marker_gives_the_goal_away(world, played, env_id):
    env = world.envs
    states = played[::10].reshape(-1, played.shape[2])
    masks = env.render_view(states, env.variation_space.defaults(len(states)), (64, 64), View("mask"))
    shown = masks == env.mask_names.index(RULES[env_id][1]) + 1
    assert np.median(np.maximum(shown.any(axis=1).sum(axis=1), shown.any(axis=2).sum(axis=1))) >= 4

    # The same pose in episodes whose own targets differ.
    env.reset(SEEDS, {"state": played[0, 0, : env.state_sizes[0]]})
    frames = env.frames((64, 64))
    if "Scene" not in env_id:  # whose buttons are no part of a pose
        assert (frames == frames[0]).all()


@pytest.mark.parametrize("env_id", ["swm/FetchPush-v3", "PointMaze_UMaze-v3"], scope="module")
def test_show_target_draws_the_marker(env_id):
    hidden, shown = (swm.World(env_id, 4, (64, 64), show_target=show).reset(seed=0)[0] for show in (False, True))
    assert (hidden["pixels"] != shown["pixels"]).any()


@pytest.fixture
def tutorial_folder(tmp_path, monkeypatch):
    (scene,) = re.findall(r"```xml\n(.*?)```", TUTORIAL, re.DOTALL)
    (tmp_path / "push.xml").write_text(scene)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_exploring_a_file_moves_its_object_and_keeps_off_the_joints_limits(tutorial_folder):
    world = swm.World("push.xml", image_shape=None)
    assert world.envs.tolerance == pytest.approx(0.04, abs=0.003)
    states = world.rollout(episode_seeds(0, range(30))).columns["state"][:].reshape(30, 101, -1)
    assert (np.ptp(states[..., 2:4], axis=1).max(axis=1) > 0.06).mean() >= 0.8
    assert (np.abs(states[..., 1]) > 0.31).mean() < 0.05


def test_a_marker_is_neither_drawn_nor_judged(tutorial_folder):
    env = swm.World("push.xml", markers="puck").envs
    states = env.rest(2)
    states[1, 2] = 0.15
    frames = env.render(states, env.variation_space.defaults(2), (64, 64))
    np.testing.assert_array_equal(frames[0], frames[1])
    assert env.reached(states[:1], states[1:], {}).all()


def test_the_tutorials_task_runs_and_is_short(tutorial_folder):
    task, use = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
    assert len([line for line in task.splitlines() if line]) <= 25
    exec(compile(task + use, "mujoco-task.md", "exec"), {"__name__": "__main__"})


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_run_takes_a_file_to_a_model_and_a_success_rate(tutorial_folder):
    Path("short.yaml").write_text("budget: 10")
    smaller = ["--episodes", "20", "--steps", "8", "--test-episodes", "4", "--suite", "short.yaml"]
    assert main(["run", "push.xml", "--out", "runs/push", *smaller]) == 0
    assert swm.load_model("runs/push/model").spec.has_goal
    nominal = json.loads(Path("runs/push/results.json").read_text())["scenarios"][0]
    assert 0 <= nominal["metrics"]["success"]["mean"] <= 1


@pytest.mark.parametrize("env_id", ["swm/OGBCube-v0"])
def test_a_cubes_predictions_are_scored_on_the_cube_and_the_gripper(env_id):
    world = swm.World(env_id, image_shape=None)
    state = world.reset(seed=0)[1]["sim_state"]
    assert np.array_equal(world.envs.positions(state), np.hstack([world.envs.cube(state), world.envs.gripper(state)]))
