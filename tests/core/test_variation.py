import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stable_worldmodel as swm
from stable_worldmodel import spaces
from stable_worldmodel.episode import factors_of
from stable_worldmodel.variation import Variation, contrast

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


def test_a_leaf_honours_its_constrain_fn():
    odd = spaces.Discrete(20, 1, lambda n: n % 2 == 1)
    odd.seed(0)
    draws = [odd.sample() for _ in range(30)]
    assert all(n % 2 for n in draws) and len(set(draws)) > 5 and odd.value == draws[-1]
    odd.sample(set_value=False)
    assert odd.value == draws[-1] and odd.check() and not odd.contains(4)
    for setter in (odd.set_value, odd.set_init_value):
        with pytest.raises(ValueError, match="constrain_fn"):
            setter(4)
    odd.set_init_value(7)
    odd.reset()
    assert odd.value == 7
    with pytest.raises(RuntimeError, match="after 3 draws"):
        spaces.Box(0, 1, (2,), constrain_fn=lambda x: False).sample(max_tries=3)


def chain():
    """Three numbers that must rise, declared in another order than they are drawn in."""

    def above(key):
        return spaces.Box(0, 1, (), constrain_fn=lambda x: x > space[key].value)

    leaves = {"c": above("b"), "b": above("a"), "a": spaces.Box(0, 0.8, ())}
    space = spaces.Dict(spaces_dict=leaves, init_value={"a": 0.1, "c": 0.9}, sampling_order=["a", "b"])
    return space


def test_constraints_that_read_other_factors_hold_however_values_are_drawn():
    space = chain()
    assert space.sampling_order == ["a", "b", "c"] and space.check() and space.init_value["c"] == np.float32(0.9)
    for seed in range(30):
        for keys in (["all"], ["a"], ["b"]):
            spaces.reset_variation_space(space, seed, {"variation": keys})
            assert space["a"].value < space["b"].value < space["c"].value
        drawn = space.sample()
        assert drawn["a"] < drawn["b"] < drawn["c"] and drawn == space.value


def test_a_refused_value_changes_nothing():
    space = chain()
    with pytest.raises(ValueError, match="constrain_fn"):
        space.set_value({"a": 0.7, "b": 0.6})
    space.sample(set_value=False)
    assert space.value == space.init_value
    space.set_value({"a": 0.7})
    assert not space.check()


def test_a_new_factor_changes_no_other_factors_draws():
    old = WORLDS[ENVS[1]].envs.variation_space
    leaves = {"lamp.color": spaces.RGBBox(init_value="white"), **old.leaves}
    new = spaces.Dict(
        leaves, [*contrast("lamp.color", "background.color"), *old.constraints], old.always, extras=old.extras
    )
    options = {"variation": ["agent", "wall", "background.color"]}
    before = Variation(old, options).draw(np.arange(50))
    after = Variation(new, {"variation": [*options["variation"], "lamp"]}).draw(np.arange(50))
    np.testing.assert_equal({key: after[key] for key in before}, before)


def test_extras_are_drawn_only_when_asked_for():
    leaves = {key: spaces.RGBBox() for key in ("agent.color", "agent.glow", "light.color")}
    space = spaces.Dict(leaves, extras=["agent.glow", "light.color"])
    assert all(space.select(pattern) == ["agent.color"] for pattern in ("all", "appearance", "agent", "*.color"))
    assert space.select("extras") == space.select(["light", "*.glow"]) == ["agent.glow", "light.color"]


def test_a_factor_without_bounds_draws_finite_values():
    space = spaces.Dict(wind=spaces.Box(0, np.inf, (2,)))
    wind = Variation(space, {"variation": ["all"]}).draw(np.arange(20))["wind"]
    assert np.isfinite(wind).all() and wind.min() >= 0 and wind.max() > 0


def test_a_mix_leaves_geometry_and_physics_at_their_defaults_in_half_of_the_episodes():
    world = swm.World("swm/PushT-v1", 2000, image_shape=None)
    keys = ["block.scale", "agent.scale", "physics.kp", "physics.kv"]
    options = {"variation": [*keys, "block.color"], "variation_ranges": {"physics.damping": [0.05, 0.1]}}
    _, info = world.reset(seed=0, options=options | {"variation_mix": True})
    leaves = world.envs.variation_space.leaves
    is_default = np.array([info[f"variation.{key}"] == leaves[key].init_value for key in keys])
    np.testing.assert_allclose(is_default.mean(1), 0.5, atol=0.05)
    np.testing.assert_allclose([is_default.all(0).mean(), 1 - is_default.any(0).mean()], 0.35, atol=0.05)
    assert (info["variation.physics.damping"] >= 0.05).all()
    assert len(np.unique(info["variation.block.color"], axis=0)) > 1990


def test_a_mixed_run_is_not_continued_unmixed(tmp_path):
    arguments = {"env": "swm/TwoRoom-v1", "out": tmp_path / "d.h5", "variation": "all", "image_shape": None}
    swm.collect(**arguments, episodes=2, variation_mix=True)
    with pytest.raises(ValueError, match="variation_mix"):
        swm.collect(**arguments, episodes=4)
