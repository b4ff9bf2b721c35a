import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import stable_worldmodel as swm
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.envs.drawing import BOX, DISC, Scene
from stable_worldmodel.envs.pusht import shapes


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
