import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stable_worldmodel as swm
from stable_worldmodel import spaces
from stable_worldmodel.episode import factors_of

ENVS = ["swm/PushT-v1", "swm/TwoRoom-v1"]
WORLDS = {name: swm.World(name, 16, None) for name in ENVS}
KEYS = [(name, key) for name in ENVS for key in WORLDS[name].envs.variation_space.names()]


def factors(name, seed=0, **options):
    return factors_of(WORLDS[name].reset(seed=seed, options=options)[1])


def valid(space, drawn):
    return np.all([constraint.holds(drawn) for constraint in space.constraints], axis=0)


def test_examples_of_the_variation_page():
    world = swm.World("swm/PushT-v1", num_envs=4, image_shape=(84, 84))
    world.reset(seed=42, options={"variation": ["agent.color", "block.color"]})
    world.reset(seed=0, options={"variation": ["all"]})
    values = {
        "agent.color": np.array([255, 0, 0], np.uint8),
        "background.color": np.array([0, 0, 0], np.uint8),
    }
    world.reset(seed=0, options={"variation": ["agent.color", "background.color"], "variation_values": values})
    observation, info = world.step(world.envs.action_space.sample())
    assert observation["pixels"].shape == (4, 84, 84, 3) and info["state"].shape == (4, 7)
    assert info["variation.agent.color"].tolist() == [[255, 0, 0]] * 4
    assert "block.scale" in world.envs.single_variation_space.to_str()
    assert world.envs.unwrapped.variation_space["agent"]["color"].value.tolist() == [255, 0, 0]


@pytest.mark.parametrize(("name", "key"), KEYS)
def test_listing_a_key_changes_it_and_only_start_states_made_invalid(name, key):
    space = WORLDS[name].envs.variation_space
    plain, listed = factors(name, 42), factors(name, 42, variation=[key])
    assert valid(space, listed).all()
    assert np.array_equal(plain[key], listed[key]) == (key in space.always)
    still_valid = valid(space, plain | {key: listed[key]})
    for other in plain.keys() - {key}:
        rows = still_valid if other in space.always else slice(None)
        assert np.array_equal(plain[other][rows], listed[other][rows]), other


@pytest.mark.parametrize("name", ENVS)
@given(st.data(), st.integers(0, 2**63 - 1))
def test_any_subset_and_seed_gives_a_valid_scene_in_range(name, data, seed):
    space = WORLDS[name].envs.variation_space
    keys = data.draw(st.lists(st.sampled_from([*space.names(), "all"]), max_size=8))
    drawn = factors(name, seed, variation=keys)
    assert valid(space, drawn).all()
    for key in space.select(keys):
        assert space[key].within(drawn[key], space[key].range).all()
    assert all(drawn[key].dtype == space[key].dtype for key in space.names())


def test_reset_ignores_history():
    first = factors(ENVS[0], 3)
    factors(ENVS[0], 9, variation=["all"], variation_values={"block.scale": 50})
    np.testing.assert_equal(factors(ENVS[0], 3), first)


def test_groups_globs_and_kinds():
    space = WORLDS[ENVS[1]].envs.variation_space
    assert space.select("wall") == ["wall.color", "wall.border_color", "wall.thickness", "wall.axis"]
    assert space.select(["*.radius", "Physics"]) == ["agent.radius", "agent.speed", "target.radius"]


@pytest.mark.parametrize("value", ["yellow", " Yellow", "#FFFF00", (255, 255, 0), np.array([255.0, 255, 0])])
def test_colours_are_taken_in_any_form(value):
    drawn = factors(ENVS[0], variation_values={"Agent": {"color": value}})
    assert drawn["agent.color"].dtype == np.uint8 and (drawn["agent.color"] == (255, 255, 0)).all()


def test_pins_keep_their_spaces_dtype_and_may_leave_the_training_range():
    for value in (45, 33.7, [70]):
        scale = factors(ENVS[0], variation_values={"block.scale": value})["block.scale"]
        assert scale.dtype == np.float32 and (scale == np.float32(value)).all()


def test_ranges_and_held_out_draws():
    speed = factors(ENVS[1], variation_ranges={"agent.speed": [12, 13]})["agent.speed"]
    assert ((speed >= 12) & (speed <= 13)).all() and len(np.unique(speed)) == 16
    colors = factors(ENVS[1], variation_held_out=["agent.color"])["agent.color"]
    assert ((colors < 32) | (colors > 223)).any(1).all()


def test_drawn_factors_give_way_and_pinned_colours_are_never_refused():
    drawn = factors(
        ENVS[0],
        variation=["all"],
        variation_values={"block.start_position": [250, 200], "agent.color": "gray"},
    )
    assert valid(WORLDS[ENVS[0]].envs.variation_space, drawn).all()
    same = factors(ENVS[0], variation_values={"agent.color": "white", "block.color": "white"})
    assert (same["agent.color"] == same["background.color"]).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (0, {"variations": ["all"]}, "Did you mean 'variation'"),
        (0, {"variation": ["agent.colour"]}, "Did you mean 'agent.color'"),
        (0, {"variation_values": {"blok.scale": 3}}, "Did you mean 'block.scale'"),
        (0, {"variation_values": {"block.scale": 500}}, r"block.scale takes 1 number within 5\.\.100"),
        (0, {"variation_values": {"block.scale": float("nan")}}, "block.scale"),
        (0, {"variation_values": {"block.scale": "big"}}, "block.scale"),
        (0, {"variation_values": {"block.shape": 2.5}}, "whole number"),
        (0, {"variation_values": {"agent.color": [0, 0, 256]}}, "agent.color"),
        (0, {"variation_values": {"agent.color": [0.5, 0.2, 0.1]}}, "whole numbers"),
        (0, {"variation_values": {"agent.color": "yelow"}}, "Did you mean 'yellow'"),
        (0, {"variation_values": {"agent.color": None}}, "quote"),
        (0, {"variation_ranges": {"block.scale": [40, 30]}}, "low end above"),
        (0, {"variation_ranges": {"block.scale": 40}}, r"\[low, high\]"),
        (0, {"variation_held_out": ["block.shape"]}, "no held-out"),
        (0, {"state": [1, 2, 3]}, "7 or 13"),
        (
            0,
            {
                "variation_values": {
                    "agent.start_position": [250, 210],
                    "block.start_position": [250, 200],
                    "block.angle": 0,
                }
            },
            "agent.start_position.*block.start_position",
        ),
        (
            1,
            {"variation_values": {"agent.position": [112, 150], "wall.thickness": 20}},
            "agent.position.*wall.thickness",
        ),
        (1, {"variation_values": {"agent.radius": 14, "door.size": [2, 2, 2]}}, "door.size.*agent.radius"),
    ],
)
def test_bad_options_name_their_cause(name, options, message):
    with pytest.raises(ValueError, match=message):
        WORLDS[ENVS[name]].reset(seed=0, options=options)


class Declared(gym.Env):
    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self):
        big = spaces.Box(1, 5, (), 4, constrain_fn=lambda size: size > self.variation_space["ball.count"].value)
        self.variation_space = spaces.Dict({"ball": spaces.Dict({"count": spaces.Discrete(3, 0), "size": big})})

    def reset(self, *, seed=None, options=None):
        spaces.reset_variation_space(self.variation_space, seed, options, ["ball.count"])
        return np.array([self.variation_space["ball"]["size"].value]), {}


def test_a_single_env_draws_through_the_helper_and_is_labelled_by_the_wrapper():
    env = swm.wrapper.MegaWrapper(Declared())
    infos = [env.reset(seed=seed, options={"variation": ["ball.size"], "own": 1})[1] for seed in range(20)]
    assert all(info["variation.ball.count"] < info["variation.ball.size"] == info["observation"] for info in infos)
    assert len({info["variation.ball.count"] for info in infos}) == 3
    with pytest.raises(ValueError, match="'variation'"):
        env.reset(options={"variations": ["all"]})


def test_space_methods():
    space = Declared().variation_space
    space.seed(0)
    space.update(["ball.size"])
    assert space.value["ball"]["size"] != 4 and space.value["ball"]["count"] == 0
    space.set_value({"ball.size": 2})
    assert space["ball.size"].value == 2 and space.contains(space.sample())
    space.reset()
    assert space["ball.size"].value == 4
