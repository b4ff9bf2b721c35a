"""What every registered env promises."""

import gymnasium as gym
import numpy as np
import pytest

from stable_worldmodel import World, envs
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.variation import take

# These differ from a listed env only in their reward, their observation's form or their map.
VARIANTS = ("Dense-v3", "Dict-v3", "-v4", "Open-v3", "Medium-v3", "Large-v3")
BUILT_IN = [name for name in envs.registered() if not name.startswith("test/")]
IDS = [name for name in BUILT_IN if not name.endswith(VARIANTS)] + ["FetchPush-v4"]
# Random actions never bring this car near its speed limit.
STARTS = {"swm/MountainCarControl-v0": (-0.5, 0.07)}
SHAPE = (40, 48)
ALL = {"variation": ["all"]}
SEEDS = episode_seeds(0, range(3))


@pytest.fixture(scope="module", params=IDS)
def env_id(request):
    return request.param


@pytest.fixture(scope="module")
def world(env_id):
    with World(env_id, image_shape=None, max_episode_steps=3) as made:
        yield made


@pytest.fixture(scope="module")
def env(world):
    return world.envs


def actions(env, steps, count):
    """(steps, count, ...), each held for a few steps so that things move."""
    space = env.single_action_space
    space.seed(0)
    held = np.array([[space.sample() for _ in range(count)] for _ in range(steps // 4 + 1)])
    return held.repeat(4, axis=0)[:steps]


def run(env, seeds, options, moves, pins=None):
    env.reset(seeds, options, pins)
    states = [env.state]
    for move in moves:
        env.step(move, np.ones(len(seeds), bool))
        states.append(env.state)
    return np.array(states)


def test_an_episode_repeats_alone_and_after_other_episodes(env):
    moves = actions(env, 5, 3)
    together = run(env, SEEDS, ALL, moves)
    frames = env.frames(SHAPE)
    assert frames.shape == (3, *SHAPE, 3) and frames.dtype == np.uint8
    assert not np.array_equal(together[-1, 0], together[-1, 1])
    for row in (2, 0):
        alone = run(env, SEEDS[[row]], ALL, moves[:, [row]])
        np.testing.assert_array_equal(alone[:, 0], together[:, row])
        np.testing.assert_array_equal(env.frames(SHAPE)[0], frames[row])


def test_a_state_restores(env):
    moves = actions(env, 8, 3)
    states = run(env, SEEDS, ALL, moves)
    observation, frames, factors = env.observation(), env.frames(SHAPE), env.factors
    kept = {key: values for key, values in factors.items() if env.variation_space[key].kind != "start"}
    restored = run(env, SEEDS, {"state": states[3]}, moves[3:], kept)
    np.testing.assert_array_equal(restored, states[3:])
    np.testing.assert_array_equal(env.frames(SHAPE), frames)
    env.reset(SEEDS + 1)
    np.testing.assert_equal(env.observe(states[-1], factors), observation)
    np.testing.assert_array_equal(env.render(states[-1, ::-1], take(factors, [2, 1, 0]), SHAPE), frames[::-1])


def test_default_physics_is_untouched_by_a_varied_neighbour_and_by_appearance(env):
    moves = actions(env, 5, 3)
    plain = run(env, SEEDS, None, moves)
    mixed = run(env, SEEDS, [ALL, None, {"variation": ["appearance"]}], moves)
    np.testing.assert_array_equal(mixed[:, 1:], plain[:, 1:])


def test_spaces_and_labels_hold(env):
    run(env, SEEDS, ALL, actions(env, 2, 3))
    for key, values in env.factors.items():
        assert values.dtype == env.variation_space[key].dtype
    space = env.single_observation_space
    for key, values in env.observation().items():
        assert (space[key] if isinstance(space, gym.spaces.Dict) else space).contains(values[0])
    positions = env.positions(env.state)
    assert positions.ndim == 2 and len(positions) == 3 and np.isfinite(positions).all()


def test_each_curated_factor_takes_effect(env, env_id):
    space, seeds = env.variation_space, episode_seeds(1, range(6))
    moves, plain = actions(env, 300, 6), {}

    def differs(key, row, steps, shape):
        """Whether the factor, at either end of its range, changes the frames or else the states."""
        leaf, rows = space[key], [row, row]
        options = {"variation_values": leaf.needs, "state": STARTS.get(env_id)}
        if (name := (repr(leaf.needs), row, steps)) not in plain:
            plain[name] = run(env, seeds[rows], options, moves[:steps, rows]), env.factors, env.goal
        states, factors, goal = plain[name]
        ends = {key: np.array(leaf.range)}
        if leaf.kind == "appearance":
            return (env.render(states[-1], factors | ends, shape) != env.render(states[-1], factors, shape)).any()
        if leaf.kind == "physics":
            return (run(env, seeds[rows], options, moves[:steps, rows], ends) != states).any()
        changed = run(env, seeds[rows], options | {"variation": [key]}, moves[:steps, rows])
        if leaf.kind == "start":
            return (changed != states).any() or np.any(env.goal != goal)
        # From the very same start, or a start that gave way would pass for an effect.
        redrawn = factors | {key: env.factors[key]}
        changed = run(env, seeds[rows], {"state": states[0]}, moves[:steps, rows], redrawn)
        looks = env.render(states[-1], redrawn, shape) != env.render(states[-1], factors, shape)
        return (changed != states).any() or looks.any()

    # Contacts and speed limits take time to be met, and small things take pixels to be seen.
    tries = [(0, 4, SHAPE), *((row, 300, (96, 96)) for row in range(6))]
    for key in set(space.curated) - set(space.always):
        assert any(differs(key, *attempt) for attempt in tries), key


def test_held_out_values_simulate_stably(env):
    """Up to half a range's width beyond it, all at once."""
    space = env.variation_space
    ranges = {}
    for key in (key for key in space.curated if space[key].kind == "physics"):
        (low, high), limits = space[key].range, space[key].limits
        ranges[key] = [
            np.maximum(1.5 * low - high / 2, limits[0]),
            np.minimum(1.5 * high - low / 2, limits[1]),
        ]
    assert np.isfinite(run(env, SEEDS, {"variation_ranges": ranges}, actions(env, 20, 3))).all()


def test_the_end_of_an_episode_is_a_goal_that_its_actions_reach(env):
    moves = actions(env, 6, 3)
    states = run(env, SEEDS, None, moves)
    last_frames = env.render(states[-1], env.factors, SHAPE)
    assert all(env.valid(state, env.factors).all() for state in states)

    env.reset(SEEDS, {"goal_state": states[-1]})
    outcomes = [env.step(move, np.ones(3, bool)) for move in moves]
    assert outcomes[-1].success.all() and outcomes[-1].terminated.all()
    assert not env.worth_planning(env.goal, env.goal, env.factors).any()
    np.testing.assert_array_equal(env.goal_frames(SHAPE), last_frames)


def test_each_policy_acts_within_the_bounds(world):
    for name in {"default", *world.envs.policies}:
        world.set_policy(name)
        episodes = world.rollout(SEEDS)
        first_actions = episodes.columns["action"][episodes.offsets]
        assert all(map(world.envs.single_action_space.contains, first_actions)), name
