"""A plain Gymnasium env gives sane data: a seed fixes its episodes, and nothing that it reports is lost."""

import random
import warnings

import gymnasium as gym
import h5py
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import spaces
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs import WorldSettings
from stable_worldmodel.episode import image_layout

SEEDS = episode_seeds(0, range(5))
NUMBER = gym.spaces.Box(-np.inf, np.inf, (1,))


def world_of(observation_space, observe, info=lambda env: {}, checked=False, **settings):
    """A World whose env reports what two functions of it say."""

    class Scripted(gym.Env):
        action_space = gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.episode_seed = seed
            self.t = 0
            return observe(self), info(self)

        def step(self, action):
            self.t += 1
            return observe(self), 0.0, False, False, info(self)

    Scripted.observation_space = observation_space
    gym.registry.pop("test/Scripted-v0", None)
    gym.register("test/Scripted-v0", Scripted, disable_env_checker=not checked)
    return swm.World("test/Scripted-v0", max_episode_steps=4, **settings)


def from_torch():
    return pytest.importorskip("torch").rand(1).item()


@pytest.mark.parametrize("draw", [np.random.normal, random.random, from_torch])
def test_a_seed_fixes_an_env_that_draws_from_a_global_generator(draw, tmp_path):
    draw()
    world = world_of(NUMBER, lambda env: np.float32([draw()]))
    together = world.rollout(SEEDS).columns["observation"]
    alone = np.concatenate([world.rollout(SEEDS[[i]]).columns["observation"] for i in range(5)])
    np.testing.assert_array_equal(alone, together)
    assert len(np.unique(together)) == len(together)
    world.collect(tmp_path / "d.h5", 5, workers=3)
    with h5py.File(tmp_path / "d.h5") as file:
        np.testing.assert_array_equal(file["observation"], together)


def test_the_users_own_global_draws_are_undisturbed():
    world = world_of(NUMBER, lambda env: np.float32([np.random.rand() + random.random()]))
    np.random.seed(1)
    random.seed(1)
    world.rollout(SEEDS)
    assert (np.random.rand(), random.random()) == (np.random.RandomState(1).rand(), random.Random(1).random())


def test_an_env_that_no_seed_can_fix_is_reported():
    with pytest.warns(UserWarning, match="starts differently under one seed"):
        world_of(NUMBER, lambda env: np.float32([np.random.default_rng().random()]))


def test_an_env_that_takes_only_32_bit_seeds_runs():
    world = world_of(NUMBER, lambda env: np.float32([np.random.RandomState(env.episode_seed).rand()]), checked=True)
    episodes = world.rollout(SEEDS)
    assert len(np.unique(episodes.columns["observation"][episodes.offsets])) == 5


def test_text_and_entries_with_taken_names_are_stored(tmp_path):
    space = gym.spaces.Dict(action=NUMBER, reward=NUMBER, task=gym.spaces.Text(8))
    world = world_of(space, lambda env: {"action": np.float32([env.t]), "reward": np.float32([7]), "task": "left"})
    world.collect(tmp_path / "d.h5", 1)
    with h5py.File(tmp_path / "d.h5") as file:
        assert file["observation.action"][:, 0].tolist() == [0, 1, 2, 3, 4]
        assert file["observation.reward"][:, 0].tolist() == [7] * 5
        assert file["task"].asstr()[:].tolist() == ["left"] * 5
        assert set(file["action"][:4].tolist()) <= {0, 1, 2}


def test_a_sequence_is_stored_as_json_and_any_rendering_as_colour_bytes():
    space = gym.spaces.Dict(visited=gym.spaces.Sequence(gym.spaces.Discrete(9)), place=NUMBER)
    world = world_of(space, lambda env: {"visited": tuple(range(env.t)), "place": (1.0,)}, image_shape=2)
    world.envs.envs[0].unwrapped.render = lambda: np.full((5, 5, 4), (0, 0.2, 1, 1))
    columns = world.rollout(SEEDS[:1]).columns
    assert columns["visited"][:3].tolist() == ["[]", "[0]", "[0, 1]"] and columns["place"].shape == (5, 1)
    assert columns["pixels"].shape == (5, 2, 2, 3) and (columns["pixels"] == (0, 51, 255)).all()


@pytest.mark.filterwarnings("ignore:.*are left out")
def test_every_info_entry_is_stored_or_named(tmp_path):
    def info(env):
        after_reset = {"speed": 2.5 * env.t} if env.t else {}
        return {
            "arm": {"grip": env.t > 2},
            "phase": "go",
            "seed": 9,
            "thing": object(),
            "_own": object(),
            **after_reset,
        }

    with pytest.warns(UserWarning, match=r"\['thing'\] are left out"):
        world = world_of(NUMBER, lambda env: np.float32([0]), info)
    world.collect(tmp_path / "d.h5", 1)
    with h5py.File(tmp_path / "d.h5") as file:
        assert file["speed"][1:].tolist() == [2.5, 5, 7.5, 10]
        assert file["arm.grip"][:].tolist() == [False, False, False, True, True]
        assert file["phase"].asstr()[0] == "go"
        assert (file["info.seed"][0], file["seed"][0]) == (9, 0)


def test_an_info_entry_that_only_later_episodes_have_is_named():
    world = world_of(NUMBER, lambda env: np.float32([0]), lambda env: {"bonus": 1.0} if env.episode_seed else {})
    with pytest.warns(UserWarning, match="bonus"):
        world.rollout(SEEDS)


def test_an_info_entry_that_changes_its_shape_is_named_and_ends_nothing():
    world = world_of(NUMBER, lambda env: np.float32([0]), lambda env: {"hits": [1.0] * (2 if env.episode_seed else 1)})
    with pytest.warns(UserWarning, match="hits"):
        hits = world.rollout(SEEDS[:2]).columns["hits"]
    assert (hits[:5] == 1).all() and np.isnan(hits[5:]).all()


def test_nan_ends_only_its_own_episode():
    world = world_of(NUMBER, lambda env: np.float32([np.nan if env.episode_seed == SEEDS[1] and env.t == 2 else 1]))
    episodes = world.rollout(SEEDS, allow_divergence=True)
    assert episodes.diverged.tolist() == [False, True, False, False, False]
    assert np.isfinite(episodes.columns["observation"]).all()


def test_evaluate_scores_a_diverged_episode_as_far_as_it_got():
    world = world_of(NUMBER, lambda env: np.float32([np.nan if env.episode_seed == SEEDS[1] and env.t == 2 else 1]))
    with pytest.warns(UserWarning, match=f"1 of 3 episodes diverged, the first with seed {SEEDS[1]}"):
        results = world.evaluate(episodes=3, seed=0)
    assert results["episode_diverged"].tolist() == [False, True, False]
    assert results["episode_lengths"].tolist() == [4, 2, 4]


@pytest.mark.parametrize(("env", "flag"), [("CartPole-v1", "sutton_barto_reward"), ("swm/TwoRoom-v1", "render_target")])
def test_every_spelling_of_a_flag_is_the_same_env(env, flag):
    spelled = swm.World(env, env_kwargs={flag: "No"}).to_settings()
    assert spelled.same_env(swm.World(env, env_kwargs={flag: False}).to_settings())


FRAMES = np.random.default_rng(0).integers(0, 256, (2, 20, 24, 3), np.uint8)
GREY = FRAMES[..., :1]
LAYOUTS = {
    "channels first": (FRAMES, lambda old, new: new.transpose(2, 0, 1)),
    "grey": (GREY, lambda old, new: new[..., 0]),
    "grey, channel first": (GREY, lambda old, new: new[None, ..., 0]),
    "floats to 1": (FRAMES, lambda old, new: np.float32(new / 255)),
    "floats to 255": (FRAMES, lambda old, new: np.float32(new)),
    "stack": (FRAMES, lambda old, new: np.stack([old, new])),
    "stack, channels first": (FRAMES, lambda old, new: np.stack([old, new]).transpose(0, 3, 1, 2)),
    "stack, grey": (GREY, lambda old, new: np.stack([old, new])[..., 0]),
    "stack, grey along the channels": (GREY, lambda old, new: np.concatenate([old, new], -1)),
    "stack along the channels": (FRAMES, lambda old, new: np.concatenate([old, new], -1)),
    "stack along the channels, first": (FRAMES, lambda old, new: np.concatenate([old, new], -1).transpose(2, 0, 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_images_arrive_channels_last_whatever_their_layout(layout):
    (first, second), arrange = LAYOUTS[layout]
    value = arrange(first, second)
    space = gym.spaces.Box(0, 255 if value.max() > 1 else 1, value.shape, value.dtype)
    world = world_of(space, lambda env: arrange(first, second if env.t else first))
    world.reset(seed=0)
    observation, _ = world.step()
    np.testing.assert_array_equal(observation.pop("observation")[0], second)
    np.testing.assert_equal(observation, {"observation.previous_1": first[None]} if "stack" in layout else {})
    assert world.envs.default_observations == ("observation",)

    of_release_0_2 = recorded_world({"env_name": world.env_name})
    of_release_0_2.reset(seed=0)
    np.testing.assert_array_equal(of_release_0_2.step()[0]["observation"][0], value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (FRAMES, {"observation.0": FRAMES[0], "observation.1": FRAMES[1]}),
        (np.concatenate([FRAMES[0], GREY[1]], -1), {"observation": FRAMES[0], "observation.channel_3": GREY[1]}),
    ],
    ids=["two cameras", "colour and depth"],
)
def test_pictures_that_are_no_history_are_all_read(value, expected):
    world = world_of(gym.spaces.Box(0, 255, value.shape, np.uint8), lambda env: value)
    np.testing.assert_equal({key: rows[0] for key, rows in world.reset(seed=0)[0].items()}, expected)
    assert world.envs.default_observations == tuple(expected)


def test_an_observed_picture_is_kept_beside_the_rendered_one():
    space = gym.spaces.Dict(pixels=gym.spaces.Box(0, 255, FRAMES[0].shape, np.uint8))
    world = world_of(space, lambda env: {"pixels": FRAMES[0]}, image_shape=FRAMES.shape[1:3])
    world.envs.envs[0].unwrapped.render_at = lambda shape: FRAMES[1]
    np.testing.assert_equal(world.reset(seed=0)[0], {"observation.pixels": FRAMES[:1], "pixels": FRAMES[1:]})


def recorded_world(record):
    return swm.World.from_settings(WorldSettings.from_json(record))


@pytest.mark.parametrize("shape", [(128,), (4, 17), (8, 8), (3, 4, 4), (20, 20, 20)])
def test_small_tables_are_no_images(shape):
    assert image_layout(shape, np.uint8) is None


class Chooser(gym.Env):
    action_space = gym.spaces.Discrete(2)
    observation_space = NUMBER

    def __init__(self, env_name="push", num_envs=0, slippery=True):
        self.given = (env_name, num_envs, slippery)

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), 0.0, False, False, {}


gym.register("test/Chooser-v0", Chooser)


def test_env_kwargs_are_kept_apart_from_the_worlds_and_no_is_false():
    world = swm.World("test/Chooser-v0", 2, env_kwargs={"env_name": "reach", "num_envs": 7}, slippery="no")
    again = recorded_world(world.to_settings().to_json())
    assert world.envs.envs[0].unwrapped.given == again.envs.envs[0].unwrapped.given == ("reach", 7, False)


class WrittenForGalilai(gym.Env):
    """It resets its variation space by hand, draws its goal from it, and orders its draws."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Box(-99, 99, (3,))

    def __init__(self, render_mode=None):
        wall = spaces.Dict({"x": spaces.Box(0, 4, (1,), np.float32([2]), limits=(0, 8))})
        agent = spaces.Dict({"x": spaces.Box(0, 10, (1,), np.float32([9]), self.is_right_of_wall)})
        self.variation_space = spaces.Dict({"agent": agent, "wall": wall}, sampling_order=["wall", "agent"])

    def is_right_of_wall(self, x):
        return x[0] > self.variation_space["wall"]["x"].value[0]

    def reset(self, seed=None, options=None):
        space = self.variation_space
        options = options or {}
        space.seed(seed)
        space.reset()
        space.update(set(options.get("variation", ["agent.x"])))
        goal = space.sample(set_value=False)["agent"]["x"]
        if "variation_values" in options:
            space.set_value(options["variation_values"])
        self.observation = np.concatenate([space["agent"]["x"].value, space["wall"]["x"].value, goal])
        return self.observation, {}

    def step(self, action):
        return self.observation.copy(), 0.0, False, False, {}


def test_an_env_written_for_galilais_library_runs_unchanged():
    swm.envs.register(id="test/Galilai-v0", entry_point=WrittenForGalilai)
    with warnings.catch_warnings(action="error"):
        world = swm.World("test/Galilai-v0", num_envs=32, add_pixels=False, goal_conditioned=True)
    observation, info = world.reset(seed=0, options={"variation": ["all"]})
    agent, wall, _ = observation["observation"].T
    assert (agent > wall).all() and len(np.unique(wall)) == 32
    np.testing.assert_array_equal(info["variation.wall.x"][:, 0], wall)
    np.testing.assert_equal(world.reset(seed=0, options={"variation": ["all"]})[0], observation)

    observation, _ = world.reset(seed=0, options={"variation_held_out": ["wall.x"]})
    assert (observation["observation"][:, 1] > 4).all()
