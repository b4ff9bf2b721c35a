"""`make_robust`, the rules for keys and order, and what is refused."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel import ShiftSpec, make_robust

HOPPER_STD = [0.16224, 0.06263, 0.20793, 0.28864, 0.61124, 0.81605, 1.43574, 1.15449, 2.2949, 3.3575, 6.1127]
WEIGHTS = torch.linspace(-1, 1, 33).view(3, 11)
SIX = {
    "gauss": {"sigma": 0.05},
    "uniform": {"low": -0.1, "high": 0.1},
    "relative": {"frac": 0.05, "ref_std": HOPPER_STD},
    "bias": {"low": -0.05, "high": 0.05},
    "shift": {"shift": 0.01},
    "adversarial": {"eps": 0.05, "steps": 10, "actor": lambda obs: torch.tanh(obs @ WEIGHTS.T)},
}
GAUSS = ShiftSpec("observation", "gauss")


def noise(env, seed=0):
    observation, info = env.reset(seed=seed)
    return observation - info["clean_observation"]


@pytest.mark.parametrize("schedule", [None, {"type": "linear", "start": 0.0, "end": 1.0, "t0": 0, "t1": 500}])
@pytest.mark.parametrize("mode", SIX)
def test_hopper_is_shown_something_else_and_moves_the_same(mode, schedule):
    env = make_robust("Hopper-v5", shifts=[ShiftSpec("observation", mode, SIX[mode], schedule)], seed=0)
    plain = gym.make("Hopper-v5")
    env.reset(seed=0), plain.reset(seed=0)
    for _ in range(5):
        (shown, reward, *_, info), (clean, same, *_) = env.step(np.full(3, 0.1)), plain.step(np.full(3, 0.1))
    assert np.array_equal(env.unwrapped.state_vector(), plain.unwrapped.state_vector()) and reward == same
    assert np.array_equal(info["clean_observation"], clean) and (shown != clean).any()


def test_bias_holds_for_an_episode_and_is_drawn_again():
    env = make_robust("Hopper-v5", shifts=[ShiftSpec("observation", "bias")], seed=0)
    offset = env.reset(seed=0)[0] - env.unwrapped._get_obs()
    assert np.allclose(env.step(np.zeros(3))[0] - env.unwrapped._get_obs(), offset)
    assert not np.allclose(noise(env, None), offset) and np.allclose(noise(env, 0), offset)


@pytest.mark.parametrize("params", [{}, {"keys": ["observation"]}])
def test_goal_task_keeps_its_goal_entries(params):
    pytest.importorskip("gymnasium_robotics")
    shown, info = make_robust("PointMaze_UMaze-v3", [ShiftSpec("observation", "gauss", params)], 0).reset(seed=0)
    assert sorted(shown) == ["achieved_goal", "desired_goal", "observation"]
    assert [key for key in shown if (shown[key] != info["clean_observation"][key]).any()] == ["observation"]


class Nested(gym.Env):
    action_space = gym.spaces.Discrete(2)
    box = gym.spaces.Box(0, 1, (3,), np.float32)
    observation_space = gym.spaces.Dict({"arm": gym.spaces.Dict({"angle": box, "goal": box}), "base": box})

    def reset(self, *, seed=None, options=None):
        return {"arm": {"angle": np.zeros(3, "f4"), "goal": np.zeros(3, "f4")}, "base": np.zeros(3, "f4")}, {}


@pytest.mark.parametrize(
    ("keys", "changed"),
    [(None, [True, False, True]), (["arm"], [True, False, False]), ("Arm.Goal", [False, True, False])],
)
def test_nested_keys_dtype_and_space(keys, changed):
    env = swm.build_pipeline(Nested(), [ShiftSpec("observation", "gauss", {"keys": keys})])
    shown, _ = env.reset(seed=0)
    entries = [shown["arm"]["angle"], shown["arm"]["goal"], shown["base"]]
    assert [entry.any() for entry in entries] == changed
    assert all(entry.dtype == np.float32 for entry in entries) and env.observation_space.contains(shown)


def test_streams_are_independent_between_shifts_and_stable_under_additions():
    one, two = (noise(make_robust("Hopper-v5", [GAUSS] * count)) for count in (1, 2))
    assert not np.allclose(two, 2 * one)
    assert not np.allclose(one, noise(make_robust("Hopper-v5", [ShiftSpec("observation", "gauss", seed=1)])))
    offset = ShiftSpec("observation", "shift", {"shift": 1})
    assert np.allclose(noise(make_robust("Hopper-v5", [offset, GAUSS])), one + 1)


def test_a_later_shift_sees_the_earlier_ones_output():
    offset, coarse = (
        ShiftSpec("observation", "shift", {"shift": 0.6}),
        ShiftSpec("observation", "quantize", {"step": 1}),
    )
    assert swm.build_pipeline(Nested(), [offset, coarse]).reset()[0]["base"][0] == 1
    assert swm.build_pipeline(Nested(), [coarse, offset]).reset()[0]["base"][0] == pytest.approx(0.6)


def test_running_scale_carries_over_resets_in_a_single_env_only():
    running = [ShiftSpec("observation", "relative")]
    env, world = make_robust("Hopper-v5", running), swm.World("CartPole-v1", shifts=running)
    assert not noise(env).any()
    env.step(np.ones(3))
    assert noise(env).all()
    world.reset(seed=0), world.step()
    observation, info = world.reset(seed=0)
    assert np.array_equal(observation["observation"], info["observation"])


def test_adversarial_rules():
    env = make_robust("Hopper-v5", [ShiftSpec("observation", "adversarial")])
    with pytest.raises(ValueError, match="actor"):
        env.reset(seed=0)
    assert swm.bind_actor(gym.wrappers.TimeLimit(env, 5), SIX["adversarial"]["actor"]) == 1
    assert 0 < np.abs(noise(env)).max() <= 0.05 + 1e-12
    with pytest.raises(NotImplementedError):
        swm.build_pipeline(Nested(), [ShiftSpec("observation", "adversarial", SIX["adversarial"])]).reset()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("name", "param"), [("swm/TwoRoom-v1", "agent.speed"), ("Hopper-v5", "gravity")])
def test_dynamics_shift_does_not_erase_an_observation_shift(name, param, order):
    shifts = [GAUSS, ShiftSpec("dynamics", "scale", {"param": param, "factor": 2})][::order]
    assert np.allclose(noise(make_robust(name, shifts)), noise(make_robust(name, [GAUSS])), atol=1e-4)


def test_dynamics_go_through_the_factors_from_the_episodes_own_value():
    faster = ShiftSpec("dynamics", "scale", {"param": "agent.speed", "factor": 3}, {"type": "linear", "t1": 2})
    options = {"state": [30, 180], "goal_state": [200, 30], "variation_values": {"agent.speed": 2}}
    world, env = (
        swm.World("swm/TwoRoom-v1", 1, None, shifts=[faster]),
        make_robust("swm/TwoRoom-v1", [faster]),
    )
    for _ in range(2):
        world.reset(seed=0, options=options), env.reset(seed=0, options=options)
        for speed, x in ((2, 32), (4, 36), (6, 42), (6, 48)):
            for info in (world.step([1, 0])[1], env.step([1, 0])[-1]):
                assert (info["variation.agent.speed"].item(), info["state"].ravel()[0]) == (speed, x)


def test_start_states_give_way_to_a_dynamics_shift():
    world = swm.World(
        "swm/TwoRoom-v1",
        200,
        None,
        shifts=[ShiftSpec("dynamics", "set", {"param": "wall.thickness", "value": 60})],
    )
    assert (np.abs(world.reset(seed=0)[1]["state"][:, 0] - 112) >= 37).all()


def test_pushes_come_in_bursts_of_the_given_force():
    push = ShiftSpec("dynamics", "push", {"force": 7, "interval": 5, "duration": 2, "direction": "random_x"})
    env, forces = make_robust("Hopper-v5", [push]), []
    env.reset(seed=0)
    for _ in range(25):
        env.step(np.zeros(3))
        forces.append(np.abs(env.unwrapped.data.xfrc_applied).sum())
    assert sorted(forces[5:10]) == [0, 0, 0, 7, 7] and forces[5:15] == forces[15:]


def test_info_and_file_hold_the_executed_action(tmp_path):
    turn = [ShiftSpec("action", "rotate", {"degrees": 180})]
    env = make_robust("swm/TwoRoom-v1", turn)
    env.reset(seed=0)
    assert env.step([1, 0])[-1]["executed_action"] == pytest.approx([-1, 0], abs=1e-6)
    data = swm.data.load_dataset(swm.collect("swm/TwoRoom-v1", tmp_path / "d.h5", 2, shifts=turn))
    np.testing.assert_allclose(data.get_col_data("executed_action"), -data.get_col_data("action"), atol=1e-6)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (("observaton", "gauss"), "'observation'"),
        (("observation", "gaus"), "'gauss'"),
        (("reward", "blur"), "reward shift mode"),
        (("observation", "gauss", {"sigam": 0.5}), "'sigma'"),
        (("observation", "gauss", {"sigma": -1}), "sigma"),
        (("observation", "gauss", {"mu": float("nan")}), "finite"),
        (("observation", "uniform", {"low": 1}), "above high"),
        (("observation", "bias", {"low": 1, "high": 0}), "above high"),
        (("observation", "adversarial", {"steps": 0}), "steps"),
        (("observation", "relative", {"ref_std": [1, 2]}), "ref_std"),
        (("observation", "relative", {"ref_std": [float("nan")] * 10}), "ref_std"),
        (("observation", "gauss", {"keys": ["observaton"]}), "'observation'"),
        (("observation", "gauss", {}, {"typ": "sine"}), "'type'"),
        (("observation", "gauss", {}, {"type": "cosine"}), "'sine'"),
        (("observation", "gauss", {}, {"type": "step", "t0": 9}), "t1"),
        (("observation", "blur"), "needs images"),
        (("observation", "gauss", {}, {"type": "step", "t0": 2, "t1": 9}), "not `t0`"),
        (("observation", "gauss", {}, {"type": "linear", "period": 9}), "not `period`"),
        (("observation", "gauss", {}, {"type": "sine", "t1": 9}), "not `t1`"),
        (("observation", "gauss", {}, {"end": 2}), "not `end`"),
        (("observation", "gauss", {"sigma": True}), "sigma"),
        (("observation", "gauss", {"sigma": 1e300}), "sigma"),
        (("observation", "gauss", {"keys": []}), "keys"),
        (("observation", "occlusion", {"color": None}), "quote a colour"),
        (("dynamics", "set", {"param": "agent.speed"}), "'value' is required"),
        (("latency", "fixed"), "steps"),
        (("dynamics", "scale"), "'param' is required"),
        (("dynamics", "scale", {"param": "agent.sped"}), "'agent.speed'"),
        (("dynamics", "scale", {"param": "agent.speed", "factor": 99}), "limits"),
        (("dynamics", "set", {"param": "agent.position", "value": [50, 50]}), "start state"),
        (("dynamics", "push"), "MuJoCo"),
    ],
)
def test_bad_shift_is_refused_when_built(spec, message):
    for build in (make_robust, lambda name, shifts: swm.World(name, image_shape=None, shifts=shifts)):
        with pytest.raises(ValueError, match=message):
            build("swm/TwoRoom-v1", [ShiftSpec(*spec)])
