"""The contract of a model."""

import importlib
import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel.models import Spec, WorldModel, build_model, canonical_key, model_class
from stable_worldmodel.models.implicit import ImplicitLearner
from stable_worldmodel.models.part_finder import PartFinder, find_parts
from stable_worldmodel.models.running import encode_arrays

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")

OWN = "trainers.my_model.LinearDynamics"
IMAGE_MODELS = ["keypoints", "parts", "lewm", "pldm", "dinowm", "rssm", "tdmpc2", "gcbc", "gciql", "gcivl"]
SMALL = {
    "keypoints": {"width": 32, "depth": 1, "encoder_width": 16, "dynamics_steps": 3000, "policy_steps": 10},
    "parts": {"width": 32, "depth": 1},
    "lewm": {"latent_size": 2, "width": 16, "depth": 1, "hidden": 32, "history": 1},
    "pldm": {"latent_size": 2, "width": 16, "depth": 1, "hidden": 32, "history": 1},
    "rssm": {"recurrent": 32, "hidden": 32, "latent_size": 8, "frames": 2},
    "tdmpc2": {"latent_size": 16, "hidden": 32, "horizon": 1},
    "gcbc": {"latent_size": 8, "hidden": 32},
    "gciql": {"latent_size": 8, "hidden": 32},
    "gcivl": {"latent_size": 8, "hidden": 32},
}


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A tiny DINOv2 with registers and random weights."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 8, "image_size": 32}
    config = transformers.Dinov2WithRegistersConfig(num_register_tokens=3, **sizes)
    folder = tmp_path_factory.mktemp("backbone")
    transformers.Dinov2WithRegistersModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def small(request, root, monkeypatch):
    """From a model's name to arguments that make it small."""
    monkeypatch.syspath_prepend(root)
    importlib.import_module("trainers.my_model")

    def arguments(name):
        if name == "dinowm":
            return {"backbone": request.getfixturevalue("backbone"), "patches": 2, "hidden": 32}
        return SMALL.get(name, {})

    return arguments


class Choice(gym.Env):
    """Pays 1 for the action that the observation names, so that a blind policy earns a third."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(0, 1, (3,), np.float32)

    def look(self):
        return np.eye(3, dtype=np.float32)[self.wanted]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(3)
        return self.look(), {}

    def step(self, action):
        reward = float(action == self.wanted)
        self.wanted = (self.wanted + 1) % 3
        return self.look(), reward, False, False, {}


class Codes(Choice):
    """A 7 x 7 grid of small codes, in which the actions move an 8."""

    observation_space = gym.spaces.Box(0, 255, (7, 7, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.column = 0
        return super().reset(seed=seed)

    def look(self):
        grid = np.ones((7, 7, 3), np.uint8)
        grid[3, self.column] = 8
        return grid

    def step(self, action):
        self.column = (self.column + int(action)) % 7
        return self.look(), 0.0, False, False, {}


gym.register("models/Choice-v0", Choice)
gym.register("models/Codes-v0", Codes)


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """TwoRoom under random actions, so that only the action tells where the agent goes."""
    path = tmp_path_factory.mktemp("walks") / "data.h5"
    return swm.collect("swm/TwoRoom-v1", path, 150, policy="smooth", image_shape=16, max_episode_steps=40)


def fresh_steps(count):
    """Infos of unseen episodes before and after one block of a constant action, and those blocks."""
    world = swm.World("swm/TwoRoom-v1", count, (16, 16), terminate_on_success=False)
    _, before = world.reset(seed=99)
    actions = np.random.default_rng(0).uniform(-1, 1, (count, 2)).astype(np.float32)
    for _ in range(5):
        *_, after = world.step(actions)
    return before, after, torch.as_tensor(np.tile(actions, 5))


# TD-MPC2's latent is shaped by reward, which TwoRoom lacks; it is tested on an env with one.
@pytest.mark.parametrize("name", [name for name in (*IMAGE_MODELS, "ensemble", OWN) if name != "tdmpc2"])
@torch.no_grad()
def test_model_learns_what_its_actions_do(name, walks, small, tmp_path):
    """From a start and where it led, a model must pick the true action over its opposite. Chance is a half."""
    arguments = small(name)
    observations = ["pixels", "state"] if name == "dinowm" else ["state"]
    steps = 400 if name in ("gciql", "gcivl") else 150
    with torch.enable_grad():
        model = swm.train(walks, tmp_path, name, arguments, observations, 5, steps=steps, batch_size=64, heads=[])
    before, after, actions = fresh_steps(200)
    here = encode_arrays(model, before)
    there = encode_arrays(model, after)
    if model.predicts:
        state = model.begin(here[:, None], actions[:, None][:, :0])
        right, wrong = (model.distance(model.rollout(state, sign * actions[:, None])[:, 0], there) for sign in (1, -1))
        picks_right = right < wrong
    else:
        picks_right = (model.propose(here, there).flatten(1) * actions).sum(1) > 0
    assert picks_right.float().mean() > 0.8
    if isinstance(model, ImplicitLearner):
        assert (model.goal_value(here, there) > model.goal_value(here.roll(1, 0), there)).float().mean() > 0.8


@pytest.mark.parametrize("name", [*IMAGE_MODELS, OWN])
def test_model_reloads_and_plans_without_its_data(name, small_data, small, tmp_path):
    data = shutil.copy(small_data, tmp_path / "data.h5")
    model = swm.train(data, tmp_path / "m", name, small(name), steps=4, batch_size=8, heads=[])
    data.unlink()
    loaded = swm.load_model(tmp_path / "m")
    assert loaded.card == model.card

    def actions(model):
        world = swm.World("swm/TwoRoom-v1", 2, (32, 32))
        world.set_policy(swm.WorldModelPolicy(model, num_samples=8, n_steps=1, topk=2, horizon=2))
        return world.policy.get_action(world.reset(seed=9)[1])

    assert np.array_equal(actions(loaded), actions(model))


def moving_squares(rng, count, side):
    frames = np.zeros((count, side, side, 3), np.uint8)
    for frame, (row, column) in zip(frames, rng.integers(0, side - 4, (count, 2)), strict=True):
        frame[row : row + 4, column : column + 4] = 200
    return torch.as_tensor(frames)


@pytest.mark.parametrize("name", [*IMAGE_MODELS, OWN])
def test_model_reads_every_camera_and_vector_at_any_size(name, small):
    arguments = small(name)
    rng = np.random.default_rng(0)
    cameras = {"front": (16, 16, 3), "wrist": (12, 12, 3)}
    spec = Spec.reading(cameras, {"joints": 3, "grip": 1}, action_size=2, has_reward=True, has_goal=True)
    clips = {key: moving_squares(rng, 8 * 7, 24).unflatten(0, (8, 7)) for key in cameras}
    clips |= {canonical_key(key): clips[key] for key in cameras}
    clips |= {key: torch.randn(8, 7, size) for key, size in spec.vectors.items()}
    torch.manual_seed(0)
    kind = model_class(name)
    model = build_model(kind, spec, arguments | kind.arguments_from_data(spec, lambda **_: clips)).eval()

    observation = {key: clips[key][:, 0] for key in spec.keys}
    latents = model.encode(observation)
    assert latents.shape == (8, model.latent_size)
    for key in spec.keys:
        assert not torch.equal(latents, model.encode(observation | {key: observation[key].flip(0)})), key

    for stage in (stage for stage in model.stages() if not stage.goal_reach):
        batch = {key: values[:, : stage.frames] for key, values in clips.items()}
        steps = (8, stage.frames - 1)
        batch |= {"action": torch.randn(*steps, 2), "reward": torch.randn(steps), "terminated": torch.zeros(steps)}
        assert all(term.isfinite() for term in stage.loss(batch).values())


@pytest.mark.parametrize("name", ["keypoints", "parts", "rssm", "tdmpc2", "ensemble"])
def test_model_earns_the_reward_of_discrete_actions(name, small, tmp_path):
    data = swm.collect("models/Choice-v0", tmp_path / "d.h5", 20, max_episode_steps=20, image_shape=None)
    arguments = small(name) | ({"groups": 2, "classes": 4} if name == "rssm" else {})
    steps = 300 if name == "rssm" else 120
    model = swm.train(data, tmp_path / "m", name, arguments, steps=steps, batch_size=64, learning_rate=0.01)
    world = swm.World("models/Choice-v0", 4, None, max_episode_steps=10)
    for solver in ("categorical_cem", "pgd"):
        world.set_policy(swm.WorldModelPolicy(model, solver, horizon=1, n_steps=3, num_samples=32))
        assert world.evaluate(4, seed=9)["mean_return"] >= 9, solver


def test_parts_model_sees_a_grid_of_small_codes(tmp_path):
    data = swm.collect("models/Codes-v0", tmp_path / "d.h5", 5, max_episode_steps=30)
    model = swm.train(
        data, tmp_path / "m", "parts", steps=120, batch_size=16, heads=[], model_args={"dynamics_steps": 100}
    )
    grids = np.ones((7, 7, 7, 3), np.uint8)
    grids[np.arange(7), 3, np.arange(7)] = 8
    columns = encode_arrays(model, {model.spec.image: grids})[:, 0]
    np.testing.assert_allclose(3.5 * (columns + 1) - 0.5, np.arange(7), atol=0.5)


def test_frames_in_which_nothing_moves_are_refused_with_a_way_out():
    still = {canonical_key("pixels"): torch.full((4, 1, 8, 8, 3), 9, dtype=torch.uint8)}
    with pytest.raises(ValueError, match="another model"):
        model_class("parts").arguments_from_data(Spec("pixels", (8, 8, 3)), lambda: still)


def test_parts_are_found_and_give_the_pose_of_the_block():
    world = swm.World("swm/PushT-v1", 300)
    observation, info = world.reset(seed=0)
    frames = torch.as_tensor(observation["pixels"])
    found = find_parts(frames)
    assert found["palette"] == [[119, 136, 153], [65, 105, 225]]
    finder = PartFinder((64, 64, 3), found)
    finder.fit_background(frames)
    features = np.c_[finder(frames)[0].numpy(), np.ones(300)]
    truth = world.envs.positions(info["sim_state"])
    assert np.abs(features @ np.linalg.lstsq(features, truth)[0] - truth).mean() < 1


def test_window_model_predicts_as_it_was_trained():
    torch.manual_seed(0)
    model = build_model("lewm", Spec(vectors={"x": 3}, action_size=2)).eval()
    for weights in model.parameters():
        weights.data.normal_(0, 0.2)
    latents = torch.randn(5, 3, 8)
    actions = torch.randn(5, 3, 2)
    taught = model.following(latents, actions)
    for t in range(3):
        state = model.begin(latents[:, : t + 1], actions[:, :t])
        torch.testing.assert_close(model.predict(state, actions[:, t])[:, :8], taught[:, t])
        plan = torch.randn(5, 4, 2)
        torch.testing.assert_close(model.rollout(state, plan), WorldModel.rollout(model, state, plan))


def test_rssm_reconstructs_canonical_frames_and_plans_from_as_many_as_it_trained_on():
    model = build_model("rssm", Spec("pixels", (8, 8, 3), action_size=2), {"frames": 6}).eval()
    assert model.history == 5
    assert model.stages()[0].canonical
    batch = {"pixels": torch.zeros(2, 2, 8, 8, 3, dtype=torch.uint8), "action": torch.zeros(2, 1, 2)}
    grey, white = (model.loss(batch | {canonical_key("pixels"): batch["pixels"] + level}) for level in (128, 255))
    assert white["image"] > grey["image"]


def test_rssm_pulls_its_prior_and_its_posterior_together_beyond_one_free_nat():
    torch.manual_seed(0)
    model = build_model("rssm", Spec(vectors={"x": 3}), {"groups": 4, "classes": 2}).eval()
    for network, logits in ((model.prior, [0.0, 0.0]), (model.posterior, [20.0, -20.0])):
        network[-1].weight.data.zero_()
        network[-1].bias.data = torch.tensor(logits).repeat(4)
    terms = model.loss({"x": torch.randn(2, 3, 3), "action": torch.zeros(2, 2, 1)})
    divergence = 4 * (0.995 * np.log(0.995 / 0.5) + 0.005 * np.log(0.005 / 0.5))
    assert terms["dynamics"].item() == pytest.approx(divergence, rel=1e-3)
    assert terms["representation"].item() == pytest.approx(0.1 * divergence, rel=1e-3)


def test_tdmpc2_plans_with_the_horizon_and_discount_of_its_training():
    model = build_model("tdmpc2", Spec(vectors={"x": 3}, has_reward=True), {"horizon": 7, "discount": 0.5})
    policy = swm.WorldModelPolicy(model)
    assert (policy.config.horizon, policy.objective.discount, policy.solver.refit_std) == (7, 0.5, True)


def test_dinowm_keeps_its_registers_and_scales_its_cache_and_planner(backbone):
    import transformers

    spec = Spec("pixels", (32, 32, 3), action_size=2, has_goal=True)
    small, large = (build_model("dinowm", spec, {"backbone": backbone, "patches": side}) for side in (4, 32))
    mean_colour = 255 * torch.tensor([0.485, 0.456, 0.406]).expand(1, 32, 32, 3)
    tokens = transformers.Dinov2WithRegistersModel.from_pretrained(backbone)(torch.zeros(1, 3, 32, 32))[0]
    torch.testing.assert_close(small.encode({"pixels": mean_colour}), tokens[:, 4:].flatten(1), atol=1e-4, rtol=0)
    assert [model.stages()[0].cached for model in (small, large)] == [True, False]
    assert [swm.WorldModelPolicy(model).solver.num_samples for model in (small, large)] == [32, 300]
    assert small.stages()[0].restyle_per == "clip"


def test_a_dinowm_folder_from_before_residual_predictions_still_predicts_the_features_themselves(backbone, tmp_path):
    spec = Spec("pixels", (32, 32, 3), action_size=2, has_goal=True)
    stored = build_model("dinowm", spec, {"backbone": backbone, "residual": False}).eval()
    swm.models.save_model(stored, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["arguments"]["residual"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    latents, actions = torch.randn(2, 1, stored.latent_size), torch.randn(2, 1, spec.block_size)
    assert torch.equal(swm.load_model(tmp_path).following(latents, actions), stored.following(latents, actions))
    assert torch.equal(build_model("dinowm", spec, {"backbone": backbone}).following(latents, actions), latents)


def test_tdmpc2_counts_an_episodes_end_as_often_as_it_happens():
    """With untrained critics every step has the same loss, so the value term shows the steps' weights."""
    model = build_model("tdmpc2", Spec(vectors={"x": 3}, action_size=1, frameskip=2, has_reward=True), {})
    clip = {"x": torch.zeros(1, 4, 3), "action": torch.zeros(1, 3, 2), "reward": torch.zeros(1, 3)}
    going, ending = (model.loss(clip | {"terminated": torch.tensor([[0, 0, end]])})["value"] for end in (0.0, 1.0))
    # The one clip that holds an end stands for both steps of each of the three blocks.
    assert (ending / going).item() == pytest.approx((1 + 0.5 + 2 * 1.75) / 1.75, rel=1e-4)


def test_model_args_are_typed_and_absurd_ones_refused():
    spec = Spec(vectors={"x": 3})
    assert build_model("lewm", spec, {"residual": "no", "Width": 1e1}).residual is False
    assert model_class("lewm")(spec, residual="Off").residual is False
    for arguments in ({"width": 1_000_000}, {"depth": 10_000_000}, {"dropout": 2}, {"width": "wide"}, {"widht": 8}):
        with pytest.raises(ValueError, match=r"width|depth|dropout"):
            build_model("lewm", spec, arguments)


class Tower(WorldModel):
    def __init__(self, spec, floors=1, rooms=1):
        super().__init__(spec)
        self.latent_size = 1
        self.floors = torch.nn.ModuleList(torch.nn.Linear(rooms, rooms) for _ in range(floors))


@pytest.mark.parametrize("arguments", [{"floors": 10_000_000}, {"rooms": 1_000_000}, {"rooms": 10**12}])
def test_a_users_model_that_cannot_fit_is_refused_before_it_is_built(arguments):
    with pytest.raises(ValueError, match="smaller model_args"):
        build_model(Tower, Spec(vectors={"x": 1}), arguments)


def test_a_batch_that_cannot_fit_is_refused(small_data, tmp_path, monkeypatch):
    monkeypatch.setattr("stable_worldmodel.models.running.memory_limit", lambda: 8 * 2**30)
    with pytest.raises(ValueError, match="smaller batch_size"):
        swm.train(small_data, tmp_path, batch_size=1_000_000)
