import json

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.drawing import BOX, DISC, Scene
from stable_worldmodel.envs.pusht import shapes
from stable_worldmodel.episode import factors_of


def pusht(state, goal=None, **values):
    world = swm.World("swm/PushT-v1", 1, (512, 512))
    return world, *world.reset(seed=0, options={"state": state, "goal_state": goal, "variation_values": values})


@pytest.mark.parametrize("name", ["swm/PushT-v1", "swm/TwoRoom-v1"])
def test_single_env_passes_gymnasiums_check(name):
    env = gym.make(name, render_mode="rgb_array").unwrapped
    check_env(env)
    assert env.render().shape == (224, 224, 3)


def test_pusht_follows_the_peers_pushes(shared_data):
    pushes = json.loads((shared_data / "peer-pushes.json").read_text())["pushes"]
    states, actions = (np.array([push[key] for push in pushes]) for key in ("states", "actions"))
    world = swm.World("swm/PushT-v1", len(pushes), None)
    world.reset(seed=0, options={"state": states[:, 0]})
    for t in range(actions.shape[1]):
        np.testing.assert_allclose(world.step(actions[:, t])[1]["state"], states[:, t + 1], atol=1e-3)


def test_full_action_from_rest_moves_the_agent_as_documented():
    world, *_ = pusht([100, 100, 300, 300, 0, 0, 0])
    assert world.step([1, 0])[1]["state"][0, :5] == pytest.approx([129.57, 100, 300, 300, 0], abs=0.005)


def test_neither_agent_nor_block_leaves_the_arena():
    world, *_ = pusht([256, 250, 256, 300, 0, 0, 0])
    for _ in range(60):
        state = world.step([0, 1])[1]["state"][0]
        corners = np.empty((2, 4, 2))
        assert min(shapes.room(corners, shapes.place(np.array([shapes.TEE, 30, *state[2:5]]), corners))) > -15
    for _ in range(30):
        state = world.step([-1, -1])[1]["state"][0]
    assert state[:2] == pytest.approx([22, 22])


def test_the_marker_is_the_goal_of_an_ordinary_episode():
    world, _, info = pusht([40, 40, 100, 400, 0, 0, 0], **{"goal.position": [300, 200], "goal.angle": 1.0})
    assert info["goal_state"][0, 2:5].tolist() == [300, 200, 1] and not world.step([0, 0])[1]["success"][0]
    world, *_ = pusht([40, 40, 300, 200, 1, 0, 0], **{"goal.position": [300, 200], "goal.angle": 1.0})
    assert world.step([0, 0])[1]["success"][0]


@pytest.mark.parametrize(
    ("shape", "turn", "agent", "success"),
    [
        (2, -0.1, 0, True),
        (2, np.pi, 0, False),
        (4, np.pi / 2, 0, True),
        (5, np.pi, 0, True),
        (5, np.pi / 2, 0, False),
        (2, 0, 21, False),
    ],
)
def test_success_respects_symmetry_and_angle_wrap(shape, turn, agent, success):
    world, *_ = pusht([40 + agent, 40, 256, 256, turn, 0, 0], [40, 40, 256, 256, 0, 0, 0], **{"block.shape": shape})
    assert world.step([0, 0])[1]["success"][0] == success


def test_interiors_have_the_labelled_colour():
    _, observation, info = pusht(
        [40, 40, 256, 200, 0, 0, 0], **{"agent.color": [100, 7, 9], "block.color": [1, 2, 100]}
    )
    frame = observation["pixels"][0]
    assert frame[40, 40].tolist() == [100, 7, 9] and frame[100, 450].tolist() == [255] * 3
    assert (frame[202:318, 243:269] == info["variation.block.color"][0]).all()  # across the seam of bar and stem

    world = swm.World("swm/TwoRoom-v1", 8, (224, 224))
    observation, info = world.reset(seed=0, options={"variation": ["*color"]})
    x, y = info["state"].astype(int).T
    for key, at in {"agent": (y, x), "door": (49, 112), "wall": (150, 112), "background": (2, 2)}.items():
        assert np.array_equal(observation["pixels"][np.arange(8), *at], info[f"variation.{key}.color"]), key


@pytest.mark.parametrize("shape", [(64, 64), (30, 90)])
def test_renderer_covers_exact_areas_at_any_size(shape):
    for outline, area, centre in (
        (BOX, 4 * 11**2, 40.3),
        (DISC, np.pi * 11**2, 40.3),
        (DISC, np.pi * 11**2 / 4, 0),
    ):
        scene = Scene(np.zeros((1, 3)), (0, 0, 100, 100))
        scene.add(outline, (255, 255, 255), (centre, centre), 11, angle=0.4)
        assert scene.draw(shape).mean() / 255 * 100**2 == pytest.approx(area, rel=0.01)


def test_two_room_wall_stops_and_door_lets_through():
    world = swm.World("swm/TwoRoom-v1", 3, None)
    world.reset(seed=0, options={"state": [[90, 150], [90, 64], [90, 66]], "target_state": [30, 200]})
    for _ in range(30):
        _, info = world.step(np.tile([2.0, 0.0], (3, 1)))
    assert info["state"][:, 0].tolist() == [99.5, 203, 99.5]


def test_collection_policies_cover_the_state_space():
    state = swm.World("swm/TwoRoom-v1").rollout(episode_seeds(0, range(200))).columns["state"]
    assert np.histogram2d(*state.T, 6, [(21, 203)] * 2)[0].min() > len(state) / 36 / 10
    state = swm.World("swm/PushT-v1").rollout(episode_seeds(0, range(200))).columns["state"]
    assert np.histogramdd(state[:, 2:5], 4, [(60, 450), (60, 450), (0, 2 * np.pi)])[0].min() > 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("swm/TwoRoom-v1", {"state": [112, 150]}),
        ("swm/TwoRoom-v1", {"state": [5, 150]}),
        ("swm/TwoRoom-v1", {"target_state": [110, 150]}),
        ("swm/PushT-v1", {"goal_state": [40, 40, 700, 256, 0, 0, 0]}),
        ("swm/PushT-v1", {"goal_state": [40, 40, 256, 480, 0, 0, 0]}),
        ("swm/PushT-v1", {"state": [256, 271, 256, 256, 0, 0, 0]}),
        ("swm/PushT-v1", {"state": [-30, 40, 256, 256, 0, 0, 0]}),
        ("swm/PushT-v1", {"variation_values": {"goal.position": [500, 500]}}),
        ("swm/MountainCarControl-v0", {"state": [3, 0]}),
    ],
)
def test_impossible_states_and_goals_are_refused(name, options):
    with pytest.raises(ValueError, match="arena"):
        swm.World(name, image_shape=None).reset(seed=0, options=options)


def test_a_drawn_wall_gives_way_to_a_given_state():
    options = {"state": [95, 150], "variation": ["wall.thickness", "agent.radius"]}
    _, info = swm.World("swm/TwoRoom-v1", 200, None).reset(seed=0, options=options)
    assert (info["variation.wall.thickness"] // 2 + info["variation.agent.radius"][:, 0] <= 112 - 95 + 1e-3).all()


@pytest.mark.parametrize("name", ["swm/PushT-v1", "swm/TwoRoom-v1"])
def test_what_stepping_reaches_is_valid(name):
    world = swm.World(name, image_shape=None, terminate_on_success=False)
    columns = world.rollout(episode_seeds(0, range(100)), {"variation": "all"}).columns
    factors = {key: values[:] for key, values in factors_of(columns).items()}
    assert world.envs.valid(columns["sim_state"][:], factors).all()


@pytest.mark.parametrize("name", ["swm/PushT-v1", "swm/PushT-Discrete-v1"])
def test_the_expert_puts_the_block_on_the_marker(name):
    world = swm.World(name, image_shape=None)
    world.set_policy("expert")
    assert world.evaluate(50, seed=0)["success_rate"] >= 90
    assert world.evaluate(20, seed=0, options={"goal_state": [400, 100, 200, 300, 2, 0, 0]})["success_rate"] >= 80


def test_a_discrete_action_is_a_distance_and_a_direction():
    world = swm.World("swm/PushT-Discrete-v1", 3, None)
    world.reset(seed=0, options={"state": [256, 256, 100, 60, 0, 0, 0]})
    moves = (world.step([[0, 0], [15, 4], [7, 3]])[1]["state"][:, :2] - 256) / 29.57
    # As measured in galilai-group/stable-worldmodel.
    assert moves == pytest.approx(np.array([[0.0306, 0.0061], [-0.189, 0.9501], [0.0914, 0.4597]]), abs=1e-3)


def mean_error_off_the_background(ours, theirs):
    shown = (ours != 255).any(-1) | (theirs != 255).any(-1)
    return np.abs(ours.astype(float) - theirs)[shown].mean()


def test_the_galilai_style_draws_that_librarys_pusht(shared_data):
    env = swm.envs.make_batch("swm/PushT-v1", style="galilai")
    with h5py.File(shared_data / "peer-pusht.h5") as file:
        colors = {key: file[f"variation.{key}"][:].astype(np.uint8) for key in ("agent.color", "block.color")}
        assert mean_error_off_the_background(env.render(file["state"][:], colors, (32, 32)), file["pixels"][:]) < 1


def test_the_galilai_style_draws_that_librarys_two_room():
    expected = np.full((224, 224, 3), 255.0)
    expected[:35, 107:118] = expected[64:, 107:118] = 0
    for line in (slice(10, 14), slice(210, 214)):
        expected[line] = expected[:, line] = 0
    y, x = np.ogrid[:224, :224]
    blob = np.exp(-((x - 98.4) ** 2 + (y - 150) ** 2) / (2 * 7**2))[..., None]
    expected += blob * ((255, 0, 0) - expected)
    world = swm.World("swm/TwoRoom-v1", style="galilai")
    assert np.abs(world.reset(seed=0, options={"state": [98.4, 150]})[0]["pixels"][0] - expected).max() < 1.5
