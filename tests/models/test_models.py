"""The contract of a model."""

import csv
import importlib.util
import json
import shutil

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel.models import MODELS, Spec, losses, model_class
from stable_worldmodel.models.part_finder import PartFinder, background_of
from stable_worldmodel.models.running import encode_arrays
from stable_worldmodel.models.transformer import _attend

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")
SUITE = {"episodes": 3, "budget": 10, "goal_offset": 10}
PLAN = {"num_samples": 200, "n_steps": 1, "topk": 2, "horizon": 2}
OWN = "trainers.my_model.LinearDynamics"
MAIN_TERM = {"parts": "features", "lewm": "sigreg", "pldm": "variance", "rssm": "image", "tdmpc2": "reward"}


def arguments(name, root, monkeypatch):
    monkeypatch.syspath_prepend(root)
    if name == "dinowm" and not importlib.util.find_spec("transformers"):
        pytest.skip("needs the dino extra")
    return {"dinowm": {"model_args": {"patches": 2}}}.get(name, {})


@pytest.mark.parametrize("name", [*MODELS, OWN])
def test_model_learns_reloads_and_plans_without_its_data(name, small_data, tmp_path, root, monkeypatch):
    data = shutil.copy(small_data, tmp_path / "data.h5")
    own = arguments(name, root, monkeypatch)
    model = swm.train(data, tmp_path / "m", name, steps=50, batch_size=32, heads=[], **own)
    lines = list(csv.DictReader((tmp_path / "m" / "metrics.csv").open()))
    curve = [float(line["value"]) for line in lines if line["name"] == MAIN_TERM.get(name, lines[0]["name"])]
    assert curve[-1] < curve[0]

    data.unlink()
    loaded = swm.load_model(tmp_path / "m")
    first, second = (swm.OODEvaluator(each, SUITE, plan=PLAN).run()["scenarios"] for each in (model, loaded))
    assert first == second
    assert ("prediction_error" in first[0]["metrics"]) == model.predicts


@pytest.mark.parametrize("name", ["parts", "lewm", "rssm", "gcbc"])
def test_model_reads_pixels_and_vectors_together(name, small_data, tmp_path):
    model = swm.train(small_data, tmp_path, name, observations=["pixels", "proprio"], steps=2, heads=[])
    _, info = swm.World("swm/TwoRoom-v1", 2, (32, 32)).reset(seed=0)
    latents = encode_arrays(model, info)
    for key in ("pixels", "proprio"):
        assert not torch.equal(latents, encode_arrays(model, info | {key: info[key][::-1]}))


@pytest.mark.parametrize("name", ["parts", "rssm", "tdmpc2", "ensemble"])
def test_model_plans_discrete_actions_for_reward(name, tmp_path):
    data = swm.collect("CartPole-v1", tmp_path / "d.h5", 20)
    model = swm.train(data, tmp_path / "m", name, steps=5)
    world = swm.World("CartPole-v1", 2, max_episode_steps=5)
    world.set_policy(swm.WorldModelPolicy(model, num_samples=400, n_steps=1))
    assert type(world.policy.solver).__name__ == "CategoricalCEMSolver"
    assert world.evaluate(2)["mean_return"] == 5


def test_default_model_learns_to_balance_a_pole(tmp_path):
    data = swm.collect("CartPole-v1", tmp_path / "d.h5", 200)
    model = swm.train(data, tmp_path / "m", steps=400, frameskip=2, model_args={"width": 32, "depth": 1})
    nominal = swm.OODEvaluator(model, {"episodes": 12, "goal_offset": 6}).run()["scenarios"][0]
    assert nominal["metrics"]["return"]["low"] > nominal["floors"]["random"]["return"]["high"]


def test_parts_are_found_and_give_the_pose_of_the_block():
    world = swm.World("swm/PushT-v1", 300)
    observation, info = world.reset(seed=0)
    frames = torch.as_tensor(observation["pixels"])
    found = PartFinder.survey(frames)
    assert found["palette"] == [[119, 136, 153], [65, 105, 225]]
    finder = PartFinder((64, 64, 3), **found)
    finder.background = background_of(frames)
    features = np.c_[finder(frames)[0].numpy(), np.ones(300)]
    truth = world.envs.positions(info["sim_state"])
    assert np.abs(features @ np.linalg.lstsq(features, truth)[0] - truth).mean() < 1


def test_sigreg_is_near_one_for_gaussians_and_float32_under_autocast():
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        value = losses.sigreg(torch.randn(256, 4, 32).bfloat16())
    assert value.dtype == torch.float32
    assert value == pytest.approx(1.05, abs=0.15)
    assert losses.sigreg(torch.zeros(256, 4, 32)) > 50


def test_two_hot_round_trip():
    target, logits = torch.tensor([-30.0, 0.0, 2.5]), torch.zeros(3, 101, requires_grad=True)
    losses.two_hot_loss(logits, target).sum().backward()
    weights = (1 / 101 - logits.grad).clamp(min=1e-12)
    assert losses.two_hot_value(weights.log()).tolist() == pytest.approx(target.tolist(), abs=1e-2)


def test_attention_agrees_on_either_side_of_its_switches():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 5, 2, 8)
    causal = torch.ones(5, 5, dtype=torch.bool).tril()
    short = _attend(query[:, :4], key[:, :4], value[:, :4], causal[:4, :4], 0.0)
    fused = _attend(query, key, value, causal, 0.0)
    torch.testing.assert_close(short, fused[:, :4])
    halved = _attend(query.bfloat16().requires_grad_(), key.bfloat16(), value.bfloat16(), causal, 0.0)
    torch.testing.assert_close(halved.float(), fused, atol=0.03, rtol=0)


def test_window_model_predicts_as_it_was_trained():
    torch.manual_seed(0)
    model = model_class("lewm")(Spec(vectors={"x": 3}, action_size=2)).eval()
    for weights in model.parameters():
        weights.data.normal_(0, 0.2)
    latents, actions = torch.randn(5, 3, 8), torch.randn(5, 3, 2)
    taught = model.following(latents, actions)
    for t in range(3):
        state = model.begin(latents[:, : t + 1], actions[:, :t])
        torch.testing.assert_close(model.predict(state, actions[:, t])[:, :8], taught[:, t])
        plan = torch.randn(5, 4, 2)
        torch.testing.assert_close(model.rollout(state, plan), swm.models.WorldModel.rollout(model, state, plan))


@pytest.mark.parametrize("name", ["tworoom", "pusht"])
def test_released_checkpoint_gives_its_recorded_outputs(name, root):
    expected = json.loads((root / "tests" / "models" / "released.json").read_text())[name]
    model = swm.load_model(root / "models" / name)
    observation, _ = swm.World(model.record["world"]["env_name"]).reset(seed=0)
    with torch.no_grad():
        latent = model.encode({"pixels": torch.as_tensor(observation["pixels"])})
        actions = torch.full((1, 2, model.spec.block_size), 0.3)
        predicted = model.rollout(model.begin(latent[:, None], actions[:, :0]), actions)
    np.testing.assert_allclose(model.read_state(predicted)[0], expected, atol=0.05)
    assert sum(path.stat().st_size for path in (root / "models" / name).iterdir()) <= 3_000_000


def test_damaged_or_foreign_folder_is_refused(small_model, tmp_path):
    folder = shutil.copytree(small_model, tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    for change, message in (({"format": 99}, "format is 99"), ({"model": "subprocess.Popen"}, "subclass")):
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ValueError, match=message):
            swm.load_model(folder)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(ValueError, match="Cannot load"):
        swm.load_model(folder)
