"""Networks that were made elsewhere."""

import json
import re

import lightning as L
import pytest
import torch
from torch import nn

import stable_worldmodel as swm
from stable_worldmodel.models import save_model
from stable_worldmodel.trainers import WorldDataModule

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed", "ignore:::lightning")

SUITE = {"episodes": 2, "budget": 5, "scenarios": [{"name": "colour", "variation": ["agent.color"]}]}
QUICK = {"n_steps": 1, "num_samples": 8, "topk": 2}


class Physics(nn.Module):
    """TwoRoom as it is away from walls. Its constructor's argument is kept under another name."""

    def __init__(self, speed):
        super().__init__()
        self.scale = speed / 224
        self.unused = nn.Linear(1, 1)

    def encode(self, observation):
        return observation["state"] / 224

    def predict(self, latent, action):
        return latent + self.scale * action.clamp(-1, 1).unflatten(1, (-1, 2)).sum(1)


class Tokens(nn.Module):
    """A transformer over patches and three frames, which predicts for each frame."""

    history = 3

    def __init__(self, width):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.actions = nn.Linear(10, width)
        self.block = nn.TransformerEncoderLayer(width, 2, 16, batch_first=True)
        self.register_buffer("times", torch.randn(3, 1, width), persistent=False)

    def encode(self, observation):
        return self.patches(observation["pixels"].permute(0, 3, 1, 2) / 255).flatten(2).transpose(1, 2)

    def predict(self, latents, actions):
        tokens = latents + self.times + self.actions(actions)[:, :, None]
        return self.block(tokens.flatten(1, 2)).view(latents.shape)


class Recurrent(L.LightningModule):
    """Reads two latents, but only the latest action."""

    history = 2

    def __init__(self, size):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(32 * 32 * 3, size), nn.Tanh())
        self.memory = nn.GRU(size, size, batch_first=True)
        self.output = nn.Linear(size + 10, size)

    def encode(self, observation):
        return self.encoder(observation["pixels"] / 255)

    def predict(self, latents, action):
        return self.output(torch.cat([self.memory(latents)[0][:, -1], action], 1))


class OwnState(Recurrent):
    """Its state is the latent and its last change, as in a WorldModel."""

    def begin(self, latents, actions):
        return torch.cat([latents[:, -1], latents[:, -1] - latents[:, 0]], 1)

    def predict(self, state, action):
        latent, change = state.chunk(2, 1)
        change = self.output(torch.cat([change, action], 1))
        return torch.cat([latent + change, change], 1)


@pytest.mark.parametrize("make", [lambda: Tokens(8), lambda: Recurrent(6), lambda: OwnState(6)])
def test_a_network_is_saved_reloaded_and_evaluated(make, small_data, tmp_path):
    data = WorldDataModule(small_data)
    model = swm.adopt(make(), data)
    save_model(model, tmp_path / "model")
    loaded = swm.load_model(tmp_path / "model")
    assert loaded.network is not model.network and loaded.card.seen == data.sampler.appearance.seen
    results = [swm.OODEvaluator(each, SUITE, plan=QUICK).run()["scenarios"] for each in (model, loaded)]
    assert results[0][1]["metrics"]["prediction_error"] == results[1][1]["metrics"]["prediction_error"]
    assert results[0][1]["ood"] is False


@torch.no_grad()
def test_a_window_slides_as_the_network_expects(small_data):
    network = Tokens(8)
    model = swm.adopt(network, small_data)
    latents = torch.randn(5, 3, 4, 8)
    actions = torch.randn(5, 4, 10)
    fourth = network.predict(latents, actions[:, :3])[:, -1:]
    fifth = network.predict(torch.cat([latents[:, 1:], fourth], 1), actions[:, 1:])[:, -1:]
    imagined = model.rollout(model.begin(latents.flatten(2), actions[:, :2]), actions[:, 2:])
    torch.testing.assert_close(imagined, torch.cat([fourth, fifth], 1).flatten(2))


def test_right_dynamics_plan_and_predict_well_and_without_data_nothing_counts_as_seen():
    network = Physics(speed=5)
    model = swm.adopt(network, env="swm/TwoRoom-v1")
    assert model.spec.keys == ["state"]
    assert model.card.health.probe_share < 0.05
    suite = {"episodes": 12, "scenarios": [{"name": "slow", "variation_values": {"agent.speed": 4}}]}
    nominal, slow = swm.OODEvaluator(model, suite).run()["scenarios"]
    assert nominal["metrics"]["success"]["mean"] >= 0.6 > nominal["floors"]["random"]["success"]["mean"]
    assert nominal["ood"] is None and slow["ood"] is None
    without_env = swm.OODEvaluator(swm.adopt(network), {"episodes": 2}, env="swm/TwoRoom-v1")
    assert without_env.agent.model.fingerprint() == model.fingerprint()


def test_every_episode_of_a_dataset_counts_as_trained_on(small_data):
    card = swm.adopt(Physics(speed=5), small_data, observations="state").card
    assert card.trained_on.holds(swm.data.load_dataset(small_data)).all() and card.seen.looks == "recorded"


def test_a_network_that_cannot_be_built_again_is_passed_when_loading(small_data, tmp_path):
    def make():
        network = Physics(speed=5)
        network.encode = lambda observation: observation["state"].sqrt()
        return network

    model = swm.adopt(make(), small_data, observations="state")
    save_model(model, tmp_path)
    with pytest.raises(ValueError, match="network=net"):
        swm.load_model(tmp_path)
    assert swm.load_model(tmp_path, network=make()).fingerprint() == model.fingerprint()


def test_a_folder_imports_nothing_and_calls_no_other_constructor(small_data, tmp_path, monkeypatch):
    save_model(swm.adopt(Physics(speed=5), small_data, observations="state"), tmp_path)
    (tmp_path / "theirs.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    for module, name, message in [
        ("theirs", "Net", "--import theirs"),
        (nn.Linear.__module__, "Linear", "no `encode`"),
    ]:
        config["arguments"]["blueprint"] = {"module": module, "class": name, "arguments": {}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(ValueError, match=message):
            swm.load_model(tmp_path)


@pytest.mark.parametrize(
    ("network", "settings", "message"),
    [
        (nn.Linear(1, 1), {}, "no method `encode`"),
        (Physics(speed=5), {"observations": "pixels"}, "observation {'pixels'"),
        (Recurrent(4), {"frameskip": 2}, "check `frameskip`"),
    ],
)
def test_a_misfit_is_explained(network, settings, message, small_data):
    with pytest.raises(ValueError, match=re.escape(message)):
        swm.adopt(network, **{"data": small_data} | settings)


def test_the_manual_goes_from_a_users_module_to_a_report_in_ten_lines(root):
    """tests/core/test_docs.py runs the example."""
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs" / "training.md").read_text("utf-8"), re.DOTALL)
    (example,) = [block for block in blocks if "MyModule()" in block]
    assert "OODEvaluator" in example and len(example.splitlines()) <= 10
