"""What the base class gives a Simulator that writes only a few functions."""

import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import spaces
from stable_worldmodel._internal.streams import Streams, episode_seeds
from stable_worldmodel.envs import WorldSettings
from stable_worldmodel.envs.base import Diverged, Outcome, Simulator
from stable_worldmodel.policy import DoNothingPolicy, RandomPolicy, SmoothPolicy
from stable_worldmodel.world.scoring import score_episodes

SEEDS = episode_seeds(0, range(8))


class Slider(Simulator):
    """A point on a line, with a box that stays where it is. A frame shows the point, the step and the camera."""

    state_sizes = (2,)
    single_action_space = gym.spaces.Box(-1, 1, (1,))
    image_shape = (4, 4)

    def __init__(self, cameras=()):
        self.cameras = tuple(cameras)
        self.variation_space = spaces.Dict(
            speed=spaces.Box(0.5, 2, init_value=1, limits=(0, 100)),
            length=spaces.Box(100, 1000, init_value=1000, kind="geometry"),
        )

    def initial(self, factors, seeds):
        return Streams(seeds, "start").uniform(-20.0, 20.0, (2,))

    def advance(self, state, action, factors, active):
        moved = state + np.column_stack([factors["speed"] * action[:, 0], np.zeros(len(state))])
        return np.where(factors["speed"][:, None] > 50, np.nan, moved)

    def render(self, state, factors, shape):
        frames = np.zeros((len(state), *shape, 3), np.uint8)
        frames[..., 0] = (state[:, :1, None] + 128).clip(0, 255)
        frames[..., 1] = np.reshape(factors.get("step_idx", 0), (-1, 1, 1))
        return frames


class Filmed(Slider):
    def render_view(self, state, factors, shape, view):
        frames = self.render(state, factors, shape)
        frames[..., 2] = self.cameras.index(view.camera)
        return frames if view.kind == "pixels" else frames[..., 0].astype(view.dtype)


class Runner(Slider):
    def score(self, before, action):
        return Outcome(self.state[:, 0] - before[:, 0], np.zeros(len(before), bool))


class Finisher(Slider):
    def score(self, before, action):
        finished = self.state[:, 0] > 25
        return Outcome(np.zeros(len(before)), finished, finished)


class Homing(Slider):
    tolerance = {"point": 1.0, "box": 2.0}  # noqa: RUF012
    objects = ("box",)

    def places(self, state, factors):
        return {"point": state[:, :1], "box": state[:, 1:]}

    def task_goal(self, start, factors, seeds):
        return start * (0, 1)

    def valid(self, state, factors):
        return np.abs(state[:, 0]) < factors["length"]


for kind in (Slider, Filmed, Runner, Finisher, Homing):
    gym.registry.pop(f"test/{kind.__name__}-v0", None)
    swm.envs.register(f"test/{kind.__name__}-v0", kind)


def towards_goal(info):
    return np.clip(info["goal_state"] - info["state"], -1, 1)[:, :1]


def rightwards(info):
    return np.ones((len(info["state"]), 1))


@pytest.mark.parametrize(
    ("name", "reward", "task", "goal", "success"),
    [
        ("Slider", False, False, True, True),
        ("Runner", True, False, False, False),
        ("Finisher", True, False, False, True),
        ("Homing", False, True, True, True),
    ],
)
def test_what_an_env_is_scored_by_follows_from_its_methods(name, reward, task, goal, success):
    world = swm.World(f"test/{name}-v0", 2, max_episode_steps=3)
    env = world.envs
    assert (env.has_reward, env.has_task, env.has_goal, env.has_success) == (reward, task, goal, success)
    assert ("success_rate" in world.evaluate(2)) == success
    assert ("goal_state" in world.rollout(SEEDS).columns) == goal
    assert world.reset(seed=0)[0]["goal"].shape == (2, 4, 4, 3)


@pytest.mark.parametrize("name", ["Slider", "Runner", "Finisher", "Homing"])
def test_every_simulator_takes_a_goal_and_ends_on_reaching_it(name):
    world = swm.World(f"test/{name}-v0", 2, max_episode_steps=60)
    options = {"state": [0, 3], "goal_state": [[12, 3], [-90, 3]]}
    observation, _ = world.reset(seed=0, options=options)
    assert observation["goal"][:, 0, 0, 0].tolist() == [140, 38]
    world.set_policy(rightwards)
    scores = score_episodes(world.rollout(SEEDS[:2], options))
    assert scores.success.tolist() == [True, False]  # passing the Finisher's own line does not count
    assert 9 <= scores.steps_to_goal[0] == scores.lengths[0] <= 12


def test_a_goal_that_nobody_set_does_not_end_an_episode_but_a_tasks_does():
    task = swm.World("test/Homing-v0", max_episode_steps=50)
    task.set_policy(towards_goal)
    results = task.evaluate(8)
    assert results["success_rate"] == 100 and results["episode_lengths"].max() <= 20

    free = swm.World("test/Slider-v0", max_episode_steps=50)
    free.set_policy(towards_goal)
    results = free.evaluate(100)
    assert 0 < results["success_rate"] < 50 and (results["episode_lengths"] == 50).all()


def test_each_place_has_its_tolerance_and_a_pair_needs_an_object_to_move():
    env = swm.envs.make_batch("test/Homing-v0")
    goals = np.array([[0.9, 1.9], [1.1, 0], [0, 2.1], [50, 0], [0, 4]])
    starts = np.zeros_like(goals)
    assert env.reached(starts, goals, {}).tolist() == [True, False, False, False, False]
    assert env.worth_planning(starts, goals, {}).tolist() == [False, False, False, False, True]


@pytest.mark.parametrize("option", ["state", "goal_state"])
def test_an_impossible_given_state_is_refused(option):
    with pytest.raises(ValueError, match=rf"options\['{option}'\] = \[5000.0, 0.0\] is impossible"):
        swm.World("test/Homing-v0", 2).reset(seed=0, options={option: [[0, 0], [5000, 0]]})


def test_drawn_geometry_gives_way_to_a_given_state_whatever_the_batch():
    world = swm.World("test/Homing-v0", 8, None)
    drawn = world.reset(seed=0, options={"variation": ["all"]})[1]
    options = {"variation": ["all"], "state": [700, 0]}
    info = world.reset(seed=0, options=options)[1]
    had_room = drawn["variation.length"] > 700
    assert (info["variation.length"] > 700).all() and 0 < had_room.sum() < 8
    np.testing.assert_array_equal(info["variation.length"][had_room], drawn["variation.length"][had_room])
    np.testing.assert_array_equal(info["variation.speed"], drawn["variation.speed"])
    alone = [world.rollout(SEEDS[[i]], options, max_steps=1).columns["variation.length"][0] for i in range(8)]
    np.testing.assert_array_equal(alone, info["variation.length"])


def test_a_policy_that_plays_on_is_stopped_only_by_a_given_goal():
    world = swm.World("test/Finisher-v0", max_episode_steps=60)
    world.set_policy(rightwards)
    assert (world.rollout(SEEDS).lengths < 61).all()
    world.policy.plays_on = True
    assert (world.rollout(SEEDS).lengths == 61).all()
    assert (world.rollout(SEEDS, {"state": [0, 0], "goal_state": [9, 0]}).lengths < 11).all()


def test_a_diverged_episode_ends_alone_and_can_be_dropped():
    world = swm.World("test/Slider-v0", max_episode_steps=5)
    unstable = np.arange(8) % 3 == 1
    pins = {"speed": np.where(unstable, 99.0, 1.0)}
    with pytest.raises(Diverged, match=rf"seed {SEEDS[1]}, under .*'speed': 99"):
        world.rollout(SEEDS, pins=pins)
    episodes = world.rollout(SEEDS, pins=pins, allow_divergence=True)
    assert episodes.diverged.tolist() == unstable.tolist()
    sound = episodes.select(~episodes.diverged)
    for name, column in world.rollout(SEEDS[~unstable]).columns.items():
        np.testing.assert_array_equal(sound.columns[name][:], column[:], name)


@pytest.mark.parametrize("policy", ["smooth", rightwards])
def test_cameras_depth_and_masks_are_columns_that_follow_state_and_step(policy):
    world = swm.World("test/Filmed-v0", 8, max_episode_steps=3, cameras=["left", "right"], depth=True, masks="yes")
    world.set_policy(policy)
    episodes = world.rollout(SEEDS)
    world.reset(seed=0)
    world.step()
    observation, info = world.step()
    assert set(observation) == {"observation", "pixels.left", "pixels.right", "goal.left", "goal.right"}
    assert observation["pixels.right"][0, 0, 0, 1:].tolist() == [2, 1]
    for kind in ("pixels", "depth", "mask"):
        for camera in ("left", "right"):
            np.testing.assert_array_equal(
                episodes.columns[f"{kind}.{camera}"][episodes.offsets + 2], info[f"{kind}.{camera}"]
            )
    with pytest.raises(ValueError, match="cannot draw a depth"):
        swm.World("test/Slider-v0", depth=True)


def test_a_shift_may_name_an_entry_of_the_info():
    noise = {"target": "observation", "mode": "gauss", "params": {"sigma": 1, "keys": ["state"]}}
    columns = swm.World("test/Slider-v0", shifts=[noise]).rollout(SEEDS).columns
    np.testing.assert_array_equal(columns["clean.state"], columns["sim_state"])
    assert np.std(columns["state"] - columns["sim_state"]) == pytest.approx(1, abs=0.1)


def test_smooth_exploration_is_the_default_fills_the_bounds_and_travels_further():
    world = swm.World("test/Slider-v0", image_shape=None)
    assert isinstance(world.policy, SmoothPolicy)

    def travel(policy):
        columns = world.rollout(episode_seeds(0, range(300)), policy=policy).columns
        places = columns["state"][:, 0].reshape(300, 101)
        return columns["action"].reshape(300, 101)[:, :100], np.abs(places[:, -1] - places[:, 0]).mean()

    actions, smooth = travel(SmoothPolicy())
    assert smooth > 3 * travel(RandomPolicy())[1] and travel(DoNothingPolicy())[1] == 0
    assert np.histogram(actions, 5, (-1, 1))[0] == pytest.approx(6000, rel=0.15)
    next_step, much_later = (np.corrcoef(actions[:, lag:].ravel(), actions[:, :-lag].ravel())[0, 1] for lag in (1, 15))
    assert 0.7 < next_step < 0.9 and 0.1 < much_later < 0.3


OWN_MODULE = """
import stable_worldmodel as swm
from stable_worldmodel.envs.two_room import TwoRoom

swm.envs.register("swm/Theirs-v0", type("Theirs", (TwoRoom,), {}))
"""


def test_only_a_name_that_the_user_typed_imports_its_module(tmp_path, monkeypatch):
    (tmp_path / "their_rooms.py").write_text(OWN_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    typed = "their_rooms:swm/Theirs-v0"
    records = [
        {"env_name": typed},
        {"env_name": typed, "env_kwargs": {}},
        {"env_name": "swm/Theirs-v0", "env_kwargs": {}, "origin": "their_rooms"},
        {"env_name": "Hopper-v5", "env_kwargs": {"task": typed}},
    ]
    for record in records:
        with pytest.raises(ValueError, match="--import their_rooms"):
            swm.World.from_settings(WorldSettings.from_json(record))
    assert "their_rooms" not in sys.modules

    world = swm.World(typed)
    assert isinstance(world.envs, Simulator) and world.envs.has_goal
    assert (world.to_settings().env_name, world.to_settings().origin) == ("swm/Theirs-v0", "their_rooms")


def test_settings_carry_a_scene_and_know_it_by_its_content(write_cart):
    path = write_cart()
    world = swm.World(path, image_shape=None, max_episode_steps=5)
    expected = world.rollout(SEEDS).columns["sim_state"]
    settings = WorldSettings.from_json(world.to_settings().to_json())

    moved = swm.World(write_cart("moved.xml"), image_shape=None, max_episode_steps=5).to_settings()
    edited = swm.World(write_cart(gear=80), image_shape=None, max_episode_steps=5).to_settings()
    assert settings.same_env(moved) and settings.identity() == moved.identity()
    assert not settings.same_env(edited) and settings.identity() != edited.identity()
    np.testing.assert_array_equal(swm.World.from_settings(settings).rollout(SEEDS).columns["sim_state"], expected)

    too_large_to_carry = replace(settings, scene=replace(settings.scene, packed=None))
    with pytest.raises(ValueError, match="moved or edited"):
        too_large_to_carry.make_env()


def test_a_record_of_release_0_2_keeps_its_renderer():
    former = WorldSettings.from_json({"env_name": "swm/Reacher-v1", "image_shape": [64, 64], "shifts": []})
    assert former.make_env().renderer == "mujoco-warp"
    assert WorldSettings.from_json(former.to_json()) == former
