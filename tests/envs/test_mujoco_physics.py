"""Factors derived from a model, dynamics shifts on them, and divergence."""

import json
import subprocess
import sys

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import envs
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.mujoco import Diverged
from stable_worldmodel.envs.mujoco.reacher import ExpertPolicy
from stable_worldmodel.envs.settings import WorldSettings


def states(world, options=None, steps=40, seed=0):
    """(steps + 1, envs, entries) under one fixed series of actions."""
    space = world.envs.single_action_space
    space.seed(0)
    rows = [world.reset(seed=seed, options=options)[1]["state"]]
    rows += [world.step([space.sample()] * world.num_envs)[1]["state"] for _ in range(steps)]
    return np.array(rows)


def dynamics(mode, **params):
    return {"target": "dynamics", "mode": mode, "params": params}


@pytest.mark.parametrize(
    ("pins", "source"),
    [
        ({"body.pole.mass": 1.5}, {"mass": 1.5}),
        ({"geom.pole.size": 0.2}, {"radius": 0.2}),
        ({"geom.pole.size": 0.03, "body.pole.mass": 0.2}, {"radius": 0.03, "mass": 0.2}),
        ({"body.bob.pos": [0.1, 0, 0.25]}, {"height": 0.25}),
        ({"joint.slide.damping": 8, "gravity.z": -3}, {"damping": 8, "gravity": -3}),
        ({"actuator.drive.gear": 60}, {"gear": 60}),
        ({"agent.strength": 1.5}, {"gear": 60}),
        # The contact has the sled's friction, the larger; either factor must scale it all the same.
        ({"floor.friction": 0.075}, {"floor": 0.15, "sled": 0.15}),
        ({"floor.friction": 0.45}, {"floor": 0.9, "sled": 0.9}),
        ({"geom.sled.friction": 0.1}, {"floor": 0.1, "sled": 0.1}),
    ],
)
def test_pins_after_100_random_resets_equal_a_freshly_compiled_model(write_cart, pins, source):
    # Starts would otherwise spread by the scene's size, which the two files do not share.
    world = swm.World(write_cart(), image_shape=None, reset_noise=0.1)
    for seed in range(100):
        world.reset(seed=seed, options={"variation": ["body", "geom", "joint", "all"]})
        world.step()
    pinned = states(world, {"variation_values": pins}, 12)
    fresh = swm.World(write_cart("fresh.xml", **source), image_shape=None, reset_noise=0.1)
    np.testing.assert_allclose(pinned, states(fresh, None, 12), rtol=0, atol=1e-7)
    assert np.abs(pinned - states(world, None, 12)).max() > 1e-3


@pytest.mark.parametrize("env_id", ["Hopper-v5", "swm/Reacher-v1"])
def test_every_derived_physics_factor_changes_the_trajectory(env_id):
    arguments = {"terminate_when_unhealthy": False} if env_id == "Hopper-v5" else {"terminate_on_success": False}
    leaves = envs.make_batch(env_id).variation_space.leaves
    keys = [key for key, leaf in leaves.items() if leaf.kind in ("physics", "geometry")]
    world = swm.World(env_id, len(keys) + 1, image_shape=None, max_episode_steps=400, **arguments)
    options = [{"variation_values": {key: leaves[key].range[1]}} for key in keys]
    runs = states(world, [None, *options], 300, [5] * world.num_envs)
    idle = [key for i, key in enumerate(keys, 1) if np.abs(runs[:, i] - runs[:, 0]).max() < 1e-9]
    assert not idle


def test_hopper_holds_out_mass_friction_and_gravity():
    space = envs.make_batch("Hopper-v5").variation_space
    for key in ("agent.mass", "floor.friction", "gravity.z"):
        assert key in space.select("all")
        assert space[key].limits[0] < space[key].range[0] < space[key].range[1] < space[key].limits[1]


def test_parameters_take_numbers_names_and_all():
    space = envs.make_batch("Hopper-v5").variation_space
    assert space.parameter("gravity") == space.parameter("gravity", 2) == ["gravity.z"]
    assert space.parameter("wind") == ["wind.x"]
    assert space.parameter("body_mass", 1) == space.parameter("body_mass", "torso") == ["body.torso.mass"]
    assert space.parameter("geom_friction") == space.parameter("geom_friction", "floor") == ["floor.friction"]
    assert space.parameter("dof_damping", 3) == ["joint.thigh_joint.damping"]
    assert len(space.parameter("actuator_gear", "all")) == 3
    assert space.parameter("agent.mass") == ["agent.mass"]
    for param, index, hint in [
        ("body_mass", "tors", "torso"),
        ("body_mas", 1, "body_mass"),
        ("body_mas", None, "body_mass"),
    ]:
        with pytest.raises(ValueError, match=f"Did you mean '{hint}'"):
            space.parameter(param, index)


SHIFTS = {
    "mass": dynamics("scale", param="body_mass", index="all", factor=1.5),
    "friction": dynamics("scale", param="geom_friction", index="floor", factor=0.1),
    "limbs": dynamics("scale", param="body_pos_xyz", index="all", factor=1.1),
    "wind": dynamics("set", param="wind", value=20),
    "push": dynamics("push", force=200, interval=4, duration=2),
    "scheduled": {
        **dynamics("scale", param="gravity", factor=2),
        "schedule": {"type": "linear", "start": 0, "end": 1, "t1": 10},
    },
}


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_a_shift_acts_on_gymnasiums_env_as_on_the_batch(env_id, shift):
    def single(shifts):
        env = swm.make_robust(env_id, shifts, terminate_when_unhealthy=False)
        for _ in range(2):  # the second episode must not feel the first
            env.action_space.seed(0)
            env.reset(seed=0)
            for _ in range(30):
                observation = env.step(env.action_space.sample())[0]
        np.testing.assert_array_equal(observation, env.unwrapped._get_obs())
        return env.unwrapped.state_vector()

    world = swm.World(env_id, 2, shifts=[SHIFTS[shift]], terminate_when_unhealthy=False)
    shifted = single([SHIFTS[shift]])
    np.testing.assert_array_equal(states(world, steps=30)[-1, 0], shifted)
    assert np.abs(shifted - single([])).max() > 1e-4


@pytest.mark.parametrize(
    ("env_id", "body"),
    [
        ("swm/Reacher-v1", "finger"),
        ("swm/WalkerDMControl-v0", "torso"),
        ("swm/FetchPush-v3", "object0"),
        ("PointMaze_UMaze-v3", "particle"),
        ("swm/OGBCube-v0", "object_0"),
        ("Hopper-v4", "torso"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pushes_and_mass_shifts_reach_every_suite(env_id, body):
    def last(*shifts):
        world = swm.World(env_id, 2, image_shape=None, shifts=list(shifts))
        world.reset(seed=0)
        return [world.step()[0]["observation"] for _ in range(4)][-1]

    plain = last()
    for shift in (dynamics("push", body=body, force=20, interval=1, duration=1), SHIFTS["mass"]):
        assert (last(shift) != plain).any(1).all()


@pytest.mark.parametrize("env_id", ["swm/FetchPush-v3"])
def test_a_tiny_change_of_mass_leaves_the_gripper_on_its_path(env_id):
    world = swm.World(env_id, image_shape=None)
    nudged = states(world, {"variation_values": {"agent.mass": 1.0001}}, 5)
    np.testing.assert_allclose(nudged, states(world, None, 5), atol=0.01)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "swm/WalkerDMControl-v0"])
def test_divergence_is_reported_with_the_episode_and_its_values(env_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = {"terminate_when_unhealthy": False} if env_id.endswith("v5") else {}
    world = swm.World(env_id, 2, image_shape=None, **arguments)
    gears = world.envs.variation_space.parameter("actuator_gear", "all")
    pins = {key: world.envs.variation_space[key].limits[1] for key in [*gears, "agent.strength"]}
    with pytest.raises(Diverged, match=r"seed 77, under .*'agent.strength': 1000"):
        states(world, [None, {"variation_values": pins}], seed=[5, 77])
    assert np.isfinite(states(world, steps=3)).all()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("env_id", ["Hopper-v5", "swm/WalkerDMControl-v0"])
def test_one_diverged_episode_leaves_its_neighbour_as_it_is_alone(env_id):
    world = swm.World(env_id, image_shape=None, max_episode_steps=15)
    gears = world.envs.variation_space.parameter("actuator_gear", "all")
    pins = {key: world.envs.variation_space[key].limits[1] for key in [*gears, "agent.strength"]}
    both = world.rollout(np.array([5, 77]), [None, {"variation_values": pins}], allow_divergence=True)
    assert both.diverged.tolist() == [False, True]
    alone = world.rollout(np.array([5])).columns["sim_state"][:]
    np.testing.assert_array_equal(both.columns["sim_state"][: len(alone)], alone)


def test_divergence_is_reported_on_a_single_env():
    shifts = [dynamics("scale", param=name, factor=1000) for name in ("agent.strength", "actuator")]
    env = swm.make_robust("Hopper-v5", shifts)
    env.reset(seed=3)
    with pytest.raises(Diverged, match="seed 3"):
        for _ in range(20):
            env.step(np.ones(3))


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "Reacher-v5"])
def test_positions_and_velocities_alone_set_the_state(env_id):
    world, theirs = swm.World(env_id), gym.make(env_id).unwrapped
    state = states(world, steps=5)[-1, 0]
    observation, _ = world.reset(seed=9, options={"state": state})
    theirs.reset(seed=1)
    theirs.set_state(state[: theirs.model.nq], state[theirs.model.nq :])
    np.testing.assert_array_equal(observation["observation"][0], theirs._get_obs())
    for _ in range(5):
        observation, info = world.step()
        np.testing.assert_array_equal(observation["observation"][0], theirs.step(info["action"][0])[0])


def test_hopper_positions_follow_from_its_observation():
    world = swm.World("Hopper-v5", 3)
    states(world, steps=5)
    height, *angles = world.infos["observation"].T[:5]
    expected = [height, *(turn(angle) for angle in angles for turn in (np.cos, np.sin))]
    np.testing.assert_array_equal(world.envs.positions(world.envs.state).T, expected)


def test_reacher_is_solvable_and_judged_by_what_an_image_shows():
    world = swm.World("swm/Reacher-v1", image_shape=None)
    env, pose = world.envs, np.array([[1.0, 0.5, 0, 0, 0, 0]])
    assert env.reached(pose, pose + np.array([2 * np.pi, 0, 3, -3, 0, 0]), {})[0]
    assert not env.reached(pose, pose + np.array([0.5, -1, 0, 0, 0, 0]), {})[0]  # the same fingertip
    data = mujoco.MjData(env.model)
    data.qpos = pose[0, :2]
    mujoco.mj_kinematics(env.model, data)
    np.testing.assert_allclose(env.positions(pose)[0], data.xpos[2:, :2].ravel())

    visited = world.rollout(episode_seeds(0, range(100))).columns["state"]
    counts = np.histogram2d(visited[:, 0] % (2 * np.pi), visited[:, 1], 6, [(0, 2 * np.pi), (-2.3, 2.3)])[0]
    assert counts.min() > counts.mean() / 5
    world.set_policy(ExpertPolicy())
    assert world.evaluate(50, options={"variation": ["all"]})["success_rate"] == 100
    world.set_policy(swm.policy.RandomPolicy())
    assert world.evaluate(100)["success_rate"] < 10


def test_settings_rebuild_an_mjcf_env_from_another_folder(write_cart, monkeypatch):
    monkeypatch.chdir(write_cart().parent)
    world = swm.World("cart.xml", image_shape=None, frame_skip=2, parts={"mast": "pole"})
    assert {"mast.color", "mast.mass", "agent.color", "floor.friction"} <= set(world.envs.variation_space.leaves)
    monkeypatch.chdir("..")
    again = swm.World.from_settings(WorldSettings.from_json(json.loads(json.dumps(world.to_settings().to_json()))))
    np.testing.assert_array_equal(states(again, {"variation": ["all"]}), states(world, {"variation": ["all"]}))


@pytest.mark.parametrize(
    ("env_id", "arguments", "cause"),
    [
        ("nowhere.xml", {}, "no MJCF file"),
        ("Hopper-v5", {"renderer": "wrap"}, "Did you mean 'warp'"),
        ("Hopper-v5", {"camera": "trak"}, "Did you mean 'track'"),
        ("Hopper-v5", {"camera": {"distanse": 2}}, "Did you mean 'distance'"),
        ("Hopper-v5", {"ctrl_cost": 1}, "ctrl_cost"),
        ("Hopper-v5", {"ctrl_cost_weight": "high"}, "ctrl_cost_weight"),
        ("Hopper-v5", {"healthy_z_range": 1}, "healthy_z_range"),
        ("Hopper-v5", {"frame_skip": 0}, "frame_skip"),
        ("Hopper-v5", {"xml_file": "nowhere.xml"}, "nowhere.xml"),
        ("Ant-v5", {"width": 64}, "image_shape"),
        ("swm/Reacher-v1", {"colour": 1}, "colour"),
    ],
)
def test_bad_arguments_are_named(env_id, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        swm.World(env_id, **arguments)


def test_imports_stay_light_and_libraries_silent():
    script = """
import sys, stable_worldmodel as swm
assert not {"mujoco", "numba", "warp", "torch"} & sys.modules.keys()
swm.World("HalfCheetah-v5").reset()
assert "warp" not in sys.modules
swm.World("swm/Reacher-v1").reset()
assert "torch" not in sys.modules
for name in ("swm/FetchReach-v3", "swm/CheetahDMControl-v0", "swm/OGBCube-v0"):
    try:
        swm.World(name, image_shape=None).reset()
    except ImportError as error:
        assert "pip install" in str(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_world_that_has_stepped_goes_on_in_a_forked_child():
    script = """
import os, signal, stable_worldmodel as swm
world = swm.World("Hopper-v5", 64)
world.reset(seed=0)
world.step()
if not os.fork():
    signal.alarm(30)
    world.step()
    world.close()
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


PUCK = """<mujoco><worldbody><geom name="floor" type="plane" size="9 9 1"/>
<body pos="0 0 .1"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/><geom name="puck" size=".1"/></body>
<body mocap="true" pos="0 1 1"><geom size=".1"/></body></worldbody>
<contact><pair geom1="floor" geom2="puck"/></contact><actuator><motor joint="x"/></actuator>
<keyframe><key qvel="2 0" mpos="0 2 3"/></keyframe></mujoco>"""


def test_friction_reaches_an_explicit_pair_and_a_keyframe_places_mocap_bodies(tmp_path):
    (tmp_path / "puck.xml").write_text(PUCK)
    world = swm.World(tmp_path / "puck.xml", 2, None, reset_noise=0)
    _, info = world.reset(seed=0, options=[None, {"variation_values": {"floor.friction": 0.01}}])
    assert info["sim_state"][0, world.envs.layout["mocap_pos"]].tolist() == [0, 2, 3]
    rough, slippery = [world.step(np.zeros((2, 1)))[1]["state"] for _ in range(20)][-1][:, 0]
    assert slippery > 3 * rough


def test_a_scene_of_many_parts_can_draw_all_its_colours(tmp_path):
    balls = "".join(f'<body name="ball{i}" pos="{i} 3 1"><freejoint/><geom size=".1"/></body>' for i in range(30))
    scene = PUCK[: PUCK.index("<keyframe>")].replace("</worldbody>", f"{balls}</worldbody>")
    (tmp_path / "balls.xml").write_text(f"{scene}</mujoco>")
    _, info = swm.World(tmp_path / "balls.xml", 4, None).reset(seed=0, options={"variation": "all"})
    assert len(np.unique(info["variation.ball29.color"], axis=0)) == 4
