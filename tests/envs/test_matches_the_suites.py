"""With no variation, our envs do what the libraries that define them do."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import stable_worldmodel as swm
from stable_worldmodel import envs
from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel.wrapper.default import flatten

SEEDS = [11, 2**40]
V5 = [name for name in envs.registered() if name.endswith("-v5")]


def compare(ours, theirs, steps=30, arguments=None):
    """Two episodes at once in our env, against each alone in `theirs()`."""
    world = swm.World(ours, 2, image_shape=None, **arguments or {})
    others, space = [theirs(), theirs()], world.envs.single_action_space
    space.seed(0)
    observation, _ = world.reset(seed=SEEDS)
    expected = [(other.reset(seed=seed)[0], np.nan, False) for other, seed in zip(others, SEEDS, strict=True)]
    live, info = [0, 1], world.infos
    for _ in range(steps):
        for row in live:
            seen, reward, terminated = expected[row][:3]
            for key, value in flatten(seen).items():
                np.testing.assert_array_equal(observation[key][row], value)
            np.testing.assert_allclose(info["reward"][row], reward, rtol=1e-12, atol=1e-12)
            assert info["terminated"][row] == terminated
        live = [row for row in live if not info["terminated"][row]]
        actions = np.array([space.sample(), space.sample()])
        observation, info = world.step(actions)
        expected = {row: others[row].step(actions[row]) for row in live}


@pytest.mark.parametrize("env_id", [*V5, "FetchPush-v4", "FetchPickAndPlace-v4", "PointMaze_UMaze-v3"])
def test_gymnasium_episodes_are_equal(env_id):
    with quiet():
        compare(env_id, lambda: envs.make_single(env_id))


def test_gymnasium_arguments_are_honoured():
    arguments = {
        "terminate_when_unhealthy": False,
        "exclude_current_positions_from_observation": False,
        "ctrl_cost_weight": 0.5,
        "healthy_z_range": (1.2, 2),
        "frame_skip": 6,
    }
    compare("Hopper-v5", lambda: gym.make("Hopper-v5", **arguments), arguments=arguments)


@pytest.mark.parametrize(("env_id", "task"), [("swm/OGBCube-v0", "cube-single-v0"), ("swm/OGBScene-v0", "scene-v0")])
def test_ogbench_play_is_equal_through_grasps_and_button_presses(env_id, task):
    world = swm.World(env_id, image_shape=None)
    columns = world.rollout(np.array([0]), max_steps=200).columns
    with quiet():
        theirs = gym.make(f"ogbench:{task}", mode="data_collection").unwrapped
    np.testing.assert_array_equal(columns["observation"][:][0], theirs.reset(seed=0)[0])
    steps = [theirs.step(action) for action in columns["action"][:][:-1]]
    np.testing.assert_array_equal(columns["observation"][:][1:], [step[0] for step in steps])
    np.testing.assert_array_equal(columns["reward"][:][1:], [step[1] for step in steps])
    np.testing.assert_array_equal(columns["success"][:][1:], [step[4]["success"] for step in steps])
    if task == "cube-single-v0":
        assert max(step[4]["proprio/gripper_contact"] for step in steps) > 0.5
    else:
        assert len({tuple(step[4]["button_states"]) for step in steps}) > 1


@pytest.mark.parametrize(("env_id", "task"), [("swm/OGBPointMaze-v0", "pointmaze"), ("swm/OGBAntMaze-v0", "antmaze")])
def test_ogbench_maze_steps_are_equal(env_id, task):
    world = swm.World(env_id, image_shape=None)
    columns = world.rollout(np.array([3]), max_steps=8).columns
    with quiet():
        theirs = gym.make(f"ogbench:{task}-medium-v0").unwrapped
    theirs.set_state(*np.split(columns["state"][:][0], [theirs.model.nq]))
    observations = [theirs.step(action)[0] for action in columns["action"][:][:-1]]
    np.testing.assert_allclose(columns["observation"][:][1:], observations, atol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "domain", "task"),
    [
        ("swm/WalkerDMControl-v0", "walker", "walk"),
        ("swm/FingerDMControl-v0", "finger", "turn_hard"),
        ("swm/QuadrupedDMControl-v0", "quadruped", "walk"),
        ("swm/CartpoleDMControl-v0", "cartpole", "swingup"),
        ("swm/ManipulatorDMControl-v0", "manipulator", "bring_ball"),
    ],
)
def test_dm_control_episodes_are_equal(env_id, domain, task):
    world = swm.World(env_id, 2, image_shape=None)
    from dm_control import suite

    theirs = suite.load(domain, task, task_kwargs={"random": 7})
    steps = [theirs.reset()]
    observation, info = world.reset(seed=[3, 7])
    for _ in range(15):
        expected = np.concatenate([np.ravel(part) for part in steps[-1].observation.values()])
        np.testing.assert_array_equal(observation["observation"][1], expected)
        observation, info = world.step()
        steps = [theirs.step(info["action"][1]) for _ in range(2)]
        assert info["reward"][1] == steps[0].reward + steps[1].reward


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
)
def test_classic_control_steps_are_equal(name):
    ours, theirs = gym.make(f"swm/{name.replace('-', 'Control-')}"), gym.make(name).unwrapped
    ours.action_space.seed(0)
    reach = {"CartPole": (2.5, 2, 0.25, 2), "Pendulum": (3, 8), "Acrobot": (3, 3, 5, 9)}.get(name[:-3], (0.9, 0.07))
    ends = []
    for state in np.random.default_rng(0).uniform(-1, 1, (100, len(reach))) * reach:
        state[0] -= 0.3 * name.startswith("Mountain")
        ours.reset(seed=0, options={"state": state})
        theirs.reset(seed=0)
        theirs.state, action = state.copy(), ours.action_space.sample()
        got, expected = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(np.hstack(got[:3]), np.hstack(expected[:3]), rtol=1e-5, atol=1e-6)
        ends.append(got[2])
    assert any(ends) != name.startswith("Pendulum")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "env_id",
    [
        "swm/Reacher-v1",
        "swm/AcrobotControl-v1",
        "swm/PendulumControl-v1",
        "swm/CartpoleDMControl-v0",
        "swm/FetchReachDict-v3",
    ],
)
def test_gym_make_passes_check_env(env_id):
    check_env(gym.make(env_id).unwrapped, skip_render_check=True)
