"""Any MJCF or URDF file gives sane actions, starts, factors and goals, and is known by its content."""

import io
import shutil
import zipfile
from hashlib import sha256

import mujoco
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.mujoco.scene import MAX_SCENE_BYTES, Scene
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.policy import DoNothingPolicy

FLOOR = '<geom name="floor" type="plane" size="1 1 .1"/>'
LINK = """<body name="link" pos="0 0 1"><joint name="j" axis="0 1 0" range="1.5 3" ref="2" damping="{damping}"/>
<geom type="capsule" size=".03" fromto="0 0 0 .3 0 0" mass="{mass}"/></body>"""
PUSHER = """<body name="pusher" pos="0 0 .06">
<joint name="x" type="slide" axis="1 0 0" range="-.3 .3" damping="20"/>
<joint name="y" type="slide" axis="0 1 0" range="-.3 .3" damping="20"/><geom size=".05"/></body>"""
MOTORS = (
    '<actuator><motor joint="x" gear="15" ctrlrange="-1 1"/><motor joint="y" gear="15" ctrlrange="-1 1"/></actuator>'
)
BOX = '<body name="box" pos="{} 0 {}"><freejoint/><geom type="box" size=".05 .05 .05" mass=".2"/></body>'
TETRAHEDRON = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


@pytest.fixture
def make(tmp_path):
    """A World of one scene, from the inside of its worldbody and whatever follows that."""

    def make(bodies, rest="", num_envs=1, **arguments):
        path = tmp_path / "scene.xml"
        options = '<compiler angle="radian"/><option integrator="implicitfast"/>'
        path.write_text(f"<mujoco>{options}<worldbody>{bodies}</worldbody>{rest}</mujoco>")
        return swm.World(path, num_envs, image_shape=None, **arguments)

    return make


def hold(world, action, steps=40, options=None):
    world.reset(seed=0, options=options)
    for _ in range(steps):
        info = world.step(np.broadcast_to(action, (world.num_envs, len(action))))[1]
    return info["sim_state"]


PID_PLUGIN = """<extension><plugin plugin="mujoco.pid"><instance name="servo"><config key="kp" value="200"/></instance>
</plugin></extension>"""


@pytest.mark.parametrize(
    ("actuator", "mass"),
    [
        ('<position joint="j" kp="200"/>', 1),
        ('<position joint="j" kp="50" gear="-3"/>', 1),
        ('<position tendon="t" kp="200"/>', 1),
        ('<general joint="j" gainprm="10" biastype="affine" biasprm="0 -200 -1"/>', 1),
        ('<pid joint="j" kp="200" kv="1"/>', 1),
        ('<plugin joint="j" plugin="mujoco.pid" instance="servo"/>', 1),
        ('<velocity joint="j" kv="50"/>', 1),
        ('<intvelocity joint="j" kp="200" actrange="1.5 3"/>', 1),
        ('<motor joint="j"/>', 50),
        ('<motor joint="j"/>', 0.001),
        ('<cylinder joint="j" area="1e-3" timeconst=".01"/>', 1),
        ('<dcmotor joint="j" resistance="2" motorconst=".05"/>', 1),
    ],
)
def test_the_ends_of_an_unbounded_actuator_reach_both_ends_of_its_joint_and_no_faster_than_is_sane(
    make, actuator, mass
):
    tendon = '<tendon><fixed name="t"><joint joint="j" coef="2"/></fixed></tendon>'
    rest = f"{PID_PLUGIN if 'plugin' in actuator else ''}{tendon}<actuator>{actuator}</actuator>"
    world = make(LINK.format(mass=mass, damping=mass), rest)
    space = world.envs.single_action_space
    ends = sorted(hold(world, end, steps=60)[0, 0] for end in (space.low, space.high))
    np.testing.assert_allclose(ends, [1.5, 3], atol=0.15)
    angles = world.rollout(episode_seeds(0, range(8))).columns["state"][:][:, 0]
    assert ((angles > 1.6) & (angles < 2.9)).mean() > 0.2


def test_bounds_follow_force_limits_and_muscles_only_pull(make):
    actuators = """<actuator><motor joint="j" forcerange="-7 9"/><muscle joint="j" lengthrange="1.5 3"/>
    <motor joint="j" gear="80"/><position joint="j" ctrlrange="2 2.5"/></actuator>"""
    space = make(LINK.format(mass=1, damping=1), actuators).envs.single_action_space
    assert space.low.tolist() == [-7, 0, -1, 2]
    assert space.high.tolist() == [9, 1, 1, 2.5]


def test_doing_nothing_holds_a_servo_where_it_starts(make):
    world = make(LINK.format(mass=0.1, damping=1), '<actuator><position joint="j" kp="200"/></actuator>')
    episodes = world.rollout(episode_seeds(0, range(4)), policy=DoNothingPolicy(), max_steps=10)
    assert np.ptp(episodes.columns["state"][:][:, 0].reshape(4, -1), axis=1).max() < 0.01


def test_actions_carry_a_hand_that_is_welded_to_a_mocap_body_but_not_a_marker(make):
    bodies = """<body name="marker" mocap="true" pos="1 1 1"><geom size=".05"/></body>
    <body name="handle" mocap="true" pos="0 0 1"/><body name="hand" pos="0 0 1"><freejoint/><geom size=".1"/></body>"""
    world = make(bodies, '<equality><weld body1="handle" body2="hand"/></equality>')
    assert world.envs.single_action_space.shape == (3,)
    moved = world.envs.locate("hand", hold(world, [1, 0, -1], steps=15))[0] - (0, 0, 1)
    assert moved[0] > 0.1 and abs(moved[1]) < 0.01 and moved[2] < -0.1
    assert "agent.mass" in world.envs.variation_space.select("all")


def test_a_mocap_paddle_pushes_a_box_without_flinging_it(make):
    paddle = '<body name="paddle" mocap="true" pos="-.2 0 .05"><geom type="box" size=".02 .2 .04"/></body>'
    world = make(FLOOR + paddle + BOX.format(0, 0.05), reset_noise=0)
    state = hold(world, [1, 0, 0], steps=40)
    assert world.envs.locate("box", state)[0, 0] > 0.1
    np.testing.assert_allclose(
        world.envs.locate("box", state) - world.envs.locate("paddle", state), [[0.07, 0, 0]], atol=0.03
    )


def test_settings_stored_by_version_0_2_keep_their_actions_starts_and_factors(make, tmp_path):
    bodies = f'<geom name="ground" type="box" size="2 2 .1"/>{LINK.format(mass=1, damping=1)}'
    make(bodies, '<actuator><position joint="j" kp="20"/></actuator>')
    stored = {"env_name": str(tmp_path / "scene.xml"), "image_shape": None, "max_episode_steps": 100, "shifts": []}
    env = WorldSettings.from_json(stored).make_env()
    env.reset(episode_seeds(0, range(20)))
    assert (env.single_action_space.low[0], env.single_action_space.high[0]) == (-1, 1)
    assert np.abs(env.qpos(env.state) - 2).max() <= 0.1
    assert "geom.ground.friction" in env.variation_space.leaves
    assert not env.has_goal


GROUNDS = {
    "height field": (
        '<geom type="hfield" hfield="flat"/>',
        '<asset><hfield name="flat" nrow="4" ncol="4" size="2 2 .01 .1"/></asset>',
    ),
    "slab": ('<geom type="box" size="2 2 .1" pos="0 0 -.1"/>', ""),
    "plane behind a wall": (f'<geom type="plane" size="1 1 .1" pos="0 3 0" zaxis="0 -1 0"/>{FLOOR}', ""),
}


@pytest.mark.parametrize("ground", GROUNDS)
def test_any_ground_is_the_floor_and_its_friction_brakes_a_box(make, ground):
    geoms, assets = GROUNDS[ground]
    world = make(geoms + PUSHER + BOX.format(0.4, 0.05), assets + MOTORS, reset_noise=0)
    assert {"floor.color", "floor.friction"} <= set(world.envs.variation_space.select("all"))
    sliding = hold(world, [0, 0], steps=5)[0]
    sliding[world.envs.layout["qvel"].start + 2] = 1.0

    def travel(friction):
        state = hold(world, [0, 0], options={"state": sliding, "variation_values": {"floor.friction": friction}})
        return world.envs.locate("box", state)[0, 0] - 0.4

    assert travel(0.1) > 2 * travel(0.5) > 0


@pytest.mark.parametrize("friction", [0.05, 3.0])
def test_the_floors_friction_leaves_a_box_on_a_table_alone(make, friction):
    table = '<geom type="box" size="1 1 .1" pos="0 0 .1" friction=".2"/>'
    box = BOX.format(0.11, 0.25).replace("mass", 'friction="1.5" mass')
    world = make(FLOOR + table + PUSHER.replace(".06", ".26") + box, MOTORS, reset_noise=0)
    nominal = hold(world, [1, 0])
    assert world.envs.locate("box", nominal)[0, 0] > 0.2
    np.testing.assert_array_equal(
        hold(world, [1, 0], options={"variation_values": {"floor.friction": friction}}), nominal
    )


def test_default_physics_is_that_of_the_file(make, tmp_path):
    soft = '<geom type="plane" size="1 1 .1" solref=".05 .7" friction=".4" margin=".002" condim="4"/>'
    world = make(soft + PUSHER + BOX.format(0.11, 0.06), MOTORS, reset_noise=0)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml"))
    data = mujoco.MjData(model)
    data.ctrl = (1, 0.1)
    mujoco.mj_step(model, data, 10 * world.envs.frame_skip)
    np.testing.assert_allclose(world.envs.qpos(hold(world, [1, 0.1], steps=10))[0], data.qpos, atol=1e-6)


def test_every_offered_physics_factor_changes_the_trajectory(make):
    arm = """<body name="upper" pos="0 0 1" gravcomp="1"><joint name="a" axis="0 1 0" damping=".1"/>
    <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/><body name="lower" pos=".3 0 0" gravcomp="1">
    <joint name="b" axis="0 1 0"/><geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/></body></body>"""
    world = make(arm, '<actuator><muscle joint="a" lengthrange="-4 4"/><pid joint="b" kp="3" kv=".1"/></actuator>')
    leaves = world.envs.variation_space.leaves
    keys = [key for key, leaf in leaves.items() if leaf.kind == "physics"]
    assert "agent.strength" in keys
    nominal = hold(world, [0.5, 1, 0], steps=5)
    for key in keys:
        changed = hold(world, [0.5, 1, 0], steps=5, options={"variation_values": {key: leaves[key].range[1]}})
        assert np.abs(changed - nominal).max() > 1e-6, key


def test_starts_spread_over_the_ranges_without_overlap_and_stay_on_the_table(make):
    table = '<geom type="box" size=".35 .35 .1" pos="0 0 .1"/>'
    world = make(FLOOR + table + PUSHER.replace(".06", ".26") + BOX.format(0.28, 0.25), MOTORS, num_envs=200)
    state = world.reset(seed=0)[1]["sim_state"]
    pusher, box = (world.envs.locate(name, state)[:, :2] for name in ("pusher", "box"))
    assert np.histogram2d(*pusher.T, 3, [(-0.3, 0.3)] * 2)[0].min() >= 8
    assert np.linalg.norm(pusher - box, axis=1).min() > 0.098
    assert np.abs(box).max() <= 0.35 and box.std(0).min() > 0.03


def test_the_default_goal_rule_counts_every_body_and_tests_need_the_object_to_move(make):
    env = make(FLOOR + PUSHER + BOX.format(0.15, 0.05), MOTORS).envs
    start = env.rest(3)
    goal = start.copy()
    goal[0, [0, 2]] += 0.5 * env.tolerance
    goal[1, 0] -= 2 * env.tolerance  # the pusher
    goal[2, 2] += 2 * env.tolerance  # the box
    assert 0.03 < env.tolerance < 0.06
    assert env.reached(start, goal, {}).tolist() == [True, False, False]
    assert env.worth_planning(start, goal, {}).tolist() == [False, False, True]

    narrowed = make(FLOOR + PUSHER + BOX.format(0.15, 0.05), MOTORS, tolerance={"box": 0.05}).envs
    assert narrowed.reached(start, goal, {}).tolist() == [True, True, False]
    with pytest.raises(ValueError, match="Did you mean 'box'"):
        make(FLOOR + PUSHER + BOX.format(0.15, 0.05), MOTORS, tolerance={"bxo": 0.05})


def test_a_scene_whose_object_is_out_of_reach_is_tested_on_its_agent(make):
    shelf = '<geom type="box" size=".1 .1 .01" pos="0 0 .5"/>'
    assert "pusher" in make(FLOOR + shelf + PUSHER + BOX.format(0, 0.56), MOTORS).envs.objects


def test_a_rotor_that_keeps_its_centre_is_judged_by_its_angle(make):
    rotor = '<body name="rotor"><joint name="rotor" damping=".1"/><geom type="box" size=".3 .02 .02"/></body>'
    env = make(rotor, '<actuator><motor joint="rotor"/></actuator>').envs
    turned = env.rest(2)
    turned[:, 0] = (1, 2 * np.pi)
    assert env.reached(env.rest(2), turned, {}).tolist() == [False, True]


def test_a_urdf_file_gets_servos_and_finds_its_packages_meshes(tmp_path):
    (tmp_path / "arm/meshes").mkdir(parents=True)
    (tmp_path / "arm/urdf").mkdir()
    (tmp_path / "arm/meshes/tip.obj").write_text(TETRAHEDRON)
    (tmp_path / "arm/urdf/arm.urdf").write_text("""<?xml version="1.0"?><robot name="arm" xmlns="http://www.ros.org">
    <link name="base"><collision><geometry><sphere radius=".05"/></geometry></collision></link>
    <link name="tip"><visual><geometry><mesh filename="package://arm/meshes/tip.dae"/></geometry></visual>
    <collision><geometry><mesh filename="package://arm/meshes/tip.obj"/></geometry></collision></link>
    <joint name="j" type="revolute"><parent link="base"/><child link="tip"/><axis xyz="0 0 1"/>
    <limit lower="-1" upper="2" effort="10"/></joint><gazebo><plugin filename="libcontrol.so"/></gazebo></robot>""")
    world = swm.World(tmp_path / "arm/urdf/arm.urdf", image_shape=None)
    space = world.envs.single_action_space
    assert (space.low[0], space.high[0]) == (-1, 2)
    assert hold(world, [1.3])[0, 0] == pytest.approx(1.3, abs=0.01)


@pytest.fixture
def project(tmp_path):
    """A scene with an include, an attached model, and a mesh outside its folder."""
    files = {
        "assets/tip.obj": TETRAHEDRON,
        "scenes/parts/robot.xml": f"<mujoco><worldbody>{PUSHER}</worldbody>{MOTORS}</mujoco>",
        "scenes/parts/prop.xml": """<mujoco><asset><mesh file="../../assets/tip.obj"/></asset>
            <worldbody><body name="prop"><geom type="mesh" mesh="tip"/></body></worldbody></mujoco>""",
        "scenes/main.xml": """<mujoco><!-- a -- comment -->\n<compiler meshdir="../assets"/>
            <include file="parts/robot.xml"/>
            <asset><mesh file="tip.obj"/><model name="prop" file="parts/prop.xml"/></asset>
            <worldbody><geom type="mesh"mesh="tip"/>
            <attach model="prop" body="prop" prefix="a"/></worldbody></mujoco>""",
    }
    for name, text in files.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    return tmp_path / "project"


def test_a_packed_scene_is_the_same_model_once_its_folder_is_gone(project, tmp_path):
    scene = Scene.read(project / "scenes/main.xml")
    original = mujoco.MjModel.from_xml_path(str(project / "scenes/main.xml"))
    shutil.rmtree(project)
    path = Scene.unpack(scene.pack()).write(tmp_path / "elsewhere")
    restored = mujoco.MjModel.from_xml_path(str(path))
    for field in ("names", "mesh_vert", "geom_pos", "actuator_gear", "body_mass"):
        np.testing.assert_array_equal(getattr(restored, field), getattr(original, field))
    assert Scene.read(path).digest == scene.digest


@pytest.mark.parametrize("name", ["main.mjcf", "MAIN.XML"])
def test_a_file_loads_under_any_of_its_suffixes_and_with_a_byte_order_mark(project, name):
    (project / "scenes" / name).write_bytes(b"\xef\xbb\xbf" + (project / "scenes/main.xml").read_bytes())
    assert swm.World(project / "scenes" / name, image_shape=None).envs.model.nmesh == 2


@pytest.mark.parametrize(
    ("name", "old", "new", "same"),
    [
        ("scenes/main.xml", "\n", "\r\n<!-- note -->", True),
        ("scenes/parts/robot.xml", 'gear="15"', 'gear="16"', False),
        ("assets/tip.obj", "v .1", "v .2", False),
    ],
)
def test_a_digest_follows_content_and_not_place(project, tmp_path, name, old, new, same):
    moved = shutil.copytree(project, tmp_path / "moved")
    (moved / name).write_bytes((moved / name).read_text().replace(old, new).encode())
    assert (Scene.read(moved / "scenes/main.xml").digest == Scene.read(project / "scenes/main.xml").digest) == same


def archive(*entries):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in entries:
            file.writestr(name, content)
    return packed.getvalue()


EMPTY = b"<mujoco></mujoco>"


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([("../a.xml", EMPTY)], "not the name"),
        ([("a.xml", EMPTY), (f"{sha256(b'x').hexdigest()[:32]}/../../b", b"x")], "not named after"),
        ([("a.xml", b'<mujoco><mesh file="/outside.obj"></mesh></mujoco>')], "does not hold"),
        ([("a.xml", b'<mujoco><compiler meshdir="/outside"></compiler></mujoco>')], "folder"),
        ([("a.xml", b'<mujoco><include file="b.xml"></include></mujoco>')], "not as it was stored"),
        ([("a.xml", b'<!DOCTYPE a [<!ENTITY b "c">]><mujoco></mujoco>')], "entities"),
        ([("a.xml", MAX_SCENE_BYTES + 1)], "bytes at most"),
    ],
)
def test_an_archive_that_reaches_outside_itself_is_refused(entries, cause):
    with pytest.raises(ValueError, match=cause):
        Scene.unpack(archive(*((name, bytes(content)) for name, content in entries)))
