"""The default model, and the trained ones that are shipped."""

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.models.goal_distance import GoalDistance
from stable_worldmodel.models.landmarks import Landmarks
from stable_worldmodel.models.running import encode_arrays
from stable_worldmodel.models.spec import segment_keys
from stable_worldmodel.trainers import WorldDataModule
from stable_worldmodel.trainers.assembly import new_model
from stable_worldmodel.trainers.muon import Muon, orthogonalized
from stable_worldmodel.trainers.sampler import ClipLayout

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


def untrained(env, folder, **collecting):
    data = WorldDataModule(swm.collect(env, folder / "d.h5", 100, max_episode_steps=30, **collecting))
    model = new_model("keypoints", data, None, heads=(), seed=0)
    return model, model.cameras[0].landmarks, data.source.env.mask_names


def test_a_wall_that_differs_between_episodes_is_layout_and_no_piece(tmp_path):
    model, found, names = untrained("swm/TwoRoom-v1", tmp_path, variation="all")
    assert [names[piece] for piece in found.pieces] == ["agent"]
    assert [names[segment] for segment in found.scenery] == ["wall"]
    state = model.begin(torch.randn(3, 1, model.latent_size), torch.zeros(3, 0, 10))
    layout = slice(model.moving_size, model.latent_size)
    assert found.layout_size and torch.equal(model.predict(state, torch.randn(3, 10))[:, layout], state[:, layout])


def test_neither_a_changing_marker_nor_a_wall_that_the_block_hides_is_a_piece(tmp_path):
    _, found, names = untrained("swm/PushT-v1", tmp_path, variation="all")
    assert [names[piece] for piece in found.pieces] == ["block", "agent"]
    assert (found.is_object, found.scenery) == ((True, False), ())


def test_the_encoder_is_shown_the_block_on_the_marker_which_play_hardly_reaches(tmp_path):
    data = WorldDataModule(swm.collect("swm/PushT-v1", tmp_path / "d.h5", 30, "*color", max_episode_steps=30))
    model = new_model("keypoints", data, None, heads=(), seed=0)
    batch = data.sampler.sample(ClipLayout.of(model.stages()[0]), 400)
    world = swm.World("swm/PushT-v1")
    world.reset(seed=0)
    env = world.envs
    block = env.mask_names.index("block")
    at_goal = env.segments(env.goal, env.factors, (64, 64), env.views["pixels"], cell=4).geometry[0, block]
    is_at_goal = (batch[segment_keys("pixels").geometry][:, 0, block].numpy() == at_goal).all(1)
    assert 0.01 < is_at_goal.mean() < 0.1
    # The block's stem, in the middle of the frame, is then not in the background's colour.
    frames = batch["pixels"][is_at_goal, 0]
    assert (frames[:, 36, 28] != frames[:, 3:-3, 3:-3].flatten(1, 2).median(1).values).any(1).all()


def test_the_agents_place_counts_only_once_the_object_is_near_its_goal():
    place_and_heading = (1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0)
    place = (1, 1, *[0] * 11)
    distance = GoalDistance([Landmarks((0, 1), (True, False), (place_and_heading, place))], [0], vector_size=0)
    goal = torch.tensor([0, 0, 0.2, 0, 0, 0])

    def of(way=0.0, turn=0.0, agent=0.0):
        return float(distance(torch.tensor([way, 0, 0.2 * np.cos(turn), 0.2 * np.sin(turn), agent, 0]).float(), goal))

    assert of() < of(agent=0.1) < of(agent=0.5)
    assert of(way=0.3, agent=1) == pytest.approx(of(way=0.3))
    assert of(way=0.2, agent=1) < of(way=0.3)
    assert of(turn=0.2) < of(turn=1) < of(turn=3)
    ways = np.linspace(0, 1, 50)
    assert (np.diff([of(way, agent=2) for way in ways]) > 0).all()


def test_the_encoder_finds_the_agent_in_colours_that_it_never_saw(small_data, tmp_path):
    arguments = {"encoder_steps": 250, "dynamics_steps": 5, "policy_steps": 0, "encoder_width": 16}
    model = swm.train(small_data, tmp_path, model_args=arguments, batch_size=32, heads=[])
    _, info = swm.World("swm/TwoRoom-v1", 100, 32).reset(seed=5, options={"variation_held_out": ["agent.color"]})
    misses = model.read_state(encode_arrays(model, info)).numpy() - info["state"]
    assert np.median(np.linalg.norm(misses, axis=1)) < 7  # a pixel
    assert model.card.learned_from == ("observations", "actions", "restyled frames", "masks and depth")


def test_without_a_simulator_it_learns_from_pixels_and_actions_alone(small_data, tmp_path):
    with EpisodeReader(small_data) as stored:
        rows = [np.arange(first, first + length) for first, length in zip(stored.offsets, stored.lengths, strict=True)]
        episodes = [{key: stored.read(key, each) for key in ("pixels", "action", "state")} for each in rows]
    swm.data.write_dataset(tmp_path / "d.h5", episodes)
    arguments = {"encoder_steps": 300, "dynamics_steps": 100, "policy_steps": 0, "encoder_width": 16}
    model = swm.train(tmp_path / "d.h5", tmp_path / "m", model_args=arguments, observations=["pixels"], heads=[])
    assert model.card.learned_from == ("observations", "actions", "augmented frames")
    assert not model.card.health.collapsed
    # Each episode has colours of its own, and yet the distance between latents is that between places.
    _, info = swm.World("swm/TwoRoom-v1", 200, 32).reset(seed=5, options={"variation": "*color"})
    latents = encode_arrays(model, info)
    apart = np.linalg.norm(info["state"] - np.roll(info["state"], 1, 0), axis=1)
    assert np.corrcoef(model.distance(latents, latents.roll(1, 0)), apart)[0, 1] > 0.8


def test_episodes_too_short_for_a_policy_give_a_model_that_searches(tmp_path):
    data = swm.collect("swm/TwoRoom-v1", tmp_path / "d.h5", 20, image_shape=16, max_episode_steps=8)
    model = swm.train(data, tmp_path / "m", steps=4)
    assert model.policy is None and swm.WorldModelPolicy(model).searches


def test_settings_of_a_search_make_a_model_search_that_would_follow_its_policy(small_model):
    assert not swm.WorldModelPolicy(small_model).searches
    assert swm.WorldModelPolicy(small_model, num_samples=20, topk=4).solver.num_samples == 20


def test_run_restyles_with_scenery_unless_the_user_has_chosen_what_varies(tmp_path):
    def restyled(name, **arguments):
        small = {"episodes": 12, "steps": 4, "image_shape": 16, "evaluate": {"suite": {"episodes": 2, "budget": 4}}}
        swm.run(out=tmp_path / name, **small, **arguments, progress=False)
        return set(swm.models.read_card(tmp_path / name / "model").seen.restyled)

    usual = restyled("usual", collect={"variation_values": {"light.color": "pink"}})
    assert {"agent.color", "background.image", "camera.roll"} <= usual and "light.color" not in usual
    assert restyled("chosen", variation="agent.color") == {"agent.color"}
    assert all(key.endswith("color") for key in restyled("parts", model="parts"))
    with EpisodeReader(tmp_path / "parts" / "data.h5") as stored:
        assert len(np.unique(stored.factors()["wall.thickness"])) == 1


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_makes_every_direction_of_a_step_about_equally_long(shape):
    torch.manual_seed(0)
    lopsided = torch.randn(2, *shape) * torch.logspace(0, -1, shape[1])
    lengths = torch.linalg.svdvals(orthogonalized(lopsided))
    assert lengths.min() > 0.6 and lengths.max() < 1.25

    weights = torch.nn.Parameter(torch.zeros(*shape, 1, 1))
    optimizer = Muon([weights], learning_rate=0.1, weight_decay=0)
    for _ in range(100):
        weights.grad = weights.detach() - lopsided[0, ..., None, None]
        optimizer.step()
    assert (weights[..., 0, 0] - lopsided[0]).norm() < 0.2 * lopsided[0].norm()


@pytest.mark.parametrize("name", ["tworoom", "pusht", "cube"])
def test_a_shipped_model_is_small_and_reaches_goals(name, root):
    if name == "cube":
        pytest.importorskip("ogbench")
    folder = root / "models" / name
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 5_000_000
    assert swm.models.read_card(folder).model == "keypoints"
    (nominal,) = swm.OODEvaluator(folder, {"episodes": 12, "seed": 7}, progress=False).run()["scenarios"]
    assert nominal["metrics"]["success"]["mean"] >= 0.6  # what a true rate of 85% misses once in 200 draws of 12
