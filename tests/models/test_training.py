import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel.models import Spec, Stage, WorldModel
from stable_worldmodel.trainers.data import WorldData
from stable_worldmodel.trainers.looks import Looks
from stable_worldmodel.trainers.source import Source

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")


def clips(path, restyle=True, frames=3, lead=0, size=200):
    source = Source(path, 0.1, 0)
    spec = replace(source.spec(None), frameskip=5)
    data = WorldData(source, spec, Looks(source, spec, restyle), 0)
    return data, data.batch(Stage("test", dict, [], frames=frames, lead=lead, plain=True), 0, size)


def test_clips_stay_in_their_episode_and_hold_no_padding(small_data):
    data, batch = clips(small_data, frames=4, lead=1)
    episodes = data.source.train.read("seed", batch["rows"].numpy())
    assert (episodes == episodes[:, :1]).all()
    assert batch["action"].isfinite().all()
    at_start = data.source.train.read("step_idx", batch["rows"][:, 1].numpy()) == 0
    assert at_start.any() and not batch["action"][at_start, 0].any()


def test_restyling_draws_each_frame_from_the_datasets_own_ranges(tmp_path):
    ranges = {"background.color": [[40, 40, 150], [80, 80, 200]]}
    path = swm.collect("swm/TwoRoom-v1", tmp_path / "d.h5", 40, variation_ranges=ranges, image_shape=32)
    data, batch = clips(path)
    corner = batch["pixels"][:, :, 0, 0].numpy()
    default = (corner == 255).all(-1)
    assert default.mean() == pytest.approx(0.1 + 0.9 * 0.2, abs=0.05)
    assert ((corner[~default] >= [40, 40, 150]) & (corner[~default] <= [80, 80, 200])).all()
    assert (corner[:, 0] != corner[:, 1]).any(-1).mean() > 0.85
    assert (batch["pixels"][:, :, 20, 16] < 128).all()  # the wall, which the dataset did not vary
    assert (batch["plain"][:, :, 0, 0] == 255).all()
    assert data.looks.seen()["restyled"] == ["background.color"]

    data, batch = clips(path, restyle=False)
    assert np.array_equal(batch["pixels"], data.source.train.read("pixels", batch["rows"].numpy()))


def test_restyling_keeps_out_of_a_range_that_was_split_off(tmp_path):
    path = swm.collect("swm/TwoRoom-v1", tmp_path / "d.h5", 200, "background.color", image_shape=16)
    whole = swm.data.load_dataset(path)
    dark = np.flatnonzero(whole.read("variation.background.color", whole.offsets)[:, 0] < 128)
    swm.data.select_episodes(path, tmp_path / "dark.h5", episodes=dark.tolist())
    data, _ = clips(tmp_path / "dark.h5")
    (_, high), _ = data.looks.seen()["factors"]["background.color"]
    assert high[0] < 128 and high[1:] == [223, 223]


def test_folder_records_a_split_by_episode_and_what_training_saw(small_model):
    record = swm.load_model(small_model).record
    assert sorted(record["split"]["train"] + record["split"]["validation"]) == list(range(60))
    assert record["seen"]["factors"]["agent.color"] == [[[32] * 3, [223] * 3], [[255, 0, 0]] * 2]
    assert record["seen"]["factors"]["agent.speed"] == [[[5.0], [5.0]]]
    assert {path.name for path in small_model.iterdir()} == {
        "config.json",
        "model.safetensors",
        "split.json",
        "metrics.csv",
    }


@pytest.mark.parametrize(("model", "stops"), [("parts", (2, 9, 16)), ("lewm", (10,))])
def test_resuming_is_exact(model, stops, small_data, tmp_path):
    settings = {"model": model, "steps": 20, "batch_size": 8}
    whole = swm.train(small_data, tmp_path / "whole", **settings)
    for stop in stops:
        swm.train(small_data, tmp_path / "parts", **settings, stop_after=stop)
        assert not (tmp_path / "parts" / "config.json").exists()
    assert swm.train(small_data, tmp_path / "parts", **settings).fingerprint() == whole.fingerprint()


def test_finished_model_is_returned_and_never_replaced_unasked(small_data, tmp_path):
    settings = {"model": "ensemble", "observations": ["state"], "steps": 2}
    first = swm.train(small_data, tmp_path, **settings).fingerprint()
    stamp = (tmp_path / "model.safetensors").stat().st_mtime_ns
    assert swm.train(small_data, tmp_path, **settings).fingerprint() == first
    with pytest.raises(ValueError, match=r"another model.*seed"):
        swm.train(small_data, tmp_path, **settings, seed=1)
    assert (tmp_path / "model.safetensors").stat().st_mtime_ns == stamp
    assert swm.train(small_data, tmp_path, **settings, seed=1, overwrite=True).fingerprint() != first


class Constant(WorldModel):
    latent_size, poisoned = 2, False

    def __init__(self, spec: Spec):
        super().__init__(spec)
        self.code = torch.nn.Parameter(torch.ones(2))

    def encode(self, observation):
        return self.code.expand(len(observation[self.spec.keys[0]]), 2)

    def predict(self, state, action):
        return state

    def loss(self, batch):
        return {"size": self.code.square().sum() * (np.nan if self.poisoned else 1)}


@pytest.fixture
def constant(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_models", type(sys)("own_models"))
    sys.modules["own_models"].Constant = Constant
    return "own_models.Constant"


def test_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(constant, small_data, tmp_path, monkeypatch):
    settings = {"model": constant, "observations": ["state"], "steps": 10}
    swm.train(small_data, tmp_path, **settings, stop_after=5)
    monkeypatch.setattr(Constant, "poisoned", True)
    with pytest.raises(FloatingPointError, match="step 5"):
        swm.train(small_data, tmp_path, **settings)
    kept = torch.load(tmp_path / "checkpoints" / "model.ckpt", weights_only=True)
    assert kept["global_step"] == 5 and kept["state_dict"]["model.code"].isfinite().all()


def test_constant_encoder_is_called_out_and_beats_no_floor(constant, small_data, tmp_path):
    with pytest.warns(UserWarning, match="collapsed.*constant"):
        model = swm.train(small_data, tmp_path, constant, steps=2)
    nominal = swm.OODEvaluator(model, {"episodes": 40}, plan={"n_steps": 1}).run()["scenarios"][0]
    metrics, floors = nominal["metrics"], nominal["floors"]
    assert metrics["success"]["mean"] <= floors["random"]["success"]["high"]
    assert metrics["prediction_error"]["mean"] >= floors["nothing_moves"]["prediction_error"]["low"]


def test_file_without_an_env_trains_with_augmentation_and_is_scored_on_prediction(small_data, tmp_path):
    ours = swm.data.load_dataset(small_data)
    names = ("pixels", "action", "state", "variation.agent.color")
    spans = [np.arange(first, first + length) for first, length in zip(ours.offsets, ours.lengths, strict=True)]
    path = swm.data.write_dataset(
        tmp_path / "d.h5", ({name: ours.read(name, rows) for name in names} for rows in spans)
    )
    model = swm.train(path, tmp_path / "m", steps=6)
    assert model.record["seen"]["looks"] == "augmented"
    suite = {"episodes": 4, "scenarios": [{"name": "noise", "sweep": {"gauss.sigma": [20]}}]}
    result = swm.OODEvaluator(model, suite, data=path).run(tmp_path / "out")
    assert result["score"] == "prediction_error" and result["scenarios"][1]["metrics"]["retention"]
    with pytest.raises(ValueError, match="only observation shifts"):
        swm.OODEvaluator(model, {"scenarios": [{"name": "x", "variation": ["all"]}]}, data=path)


def test_peer_file_trains_as_it_is(shared_data, tmp_path):
    model = swm.train(shared_data / "peer-pusht.h5", tmp_path, steps=10, frameskip=2)
    assert all(weights.isfinite().all() for weights in model.state_dict().values())
    assert model.record["state_column"] == "state"


@pytest.mark.parametrize("model", ["lewm", "parts"])
def test_two_ranks_train_as_one_process_does(model, small_data, tmp_path):
    words = [sys.executable, "-m", "stable_worldmodel", "train", str(small_data), str(tmp_path / "two")]
    flags = f"--model {model} --steps 3 --batch-size 16 --precision 32 --learning-rate 1e-5 --heads decoder --devices 2"
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    local = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    subprocess.run([*words, *flags.split()], check=True, env=os.environ | local, timeout=200)
    settings = {"steps": 3, "batch_size": 16, "precision": "32", "learning_rate": 1e-5, "heads": ["decoder"]}
    one = swm.train(small_data, tmp_path / "one", model, **settings).state_dict()
    for name, weights in swm.load_model(tmp_path / "two").state_dict().items():
        if not name.startswith(("heads", "dynamics")):  # whose input noise each rank draws for itself
            torch.testing.assert_close(weights, one[name], atol=5e-5, rtol=1e-3, msg=name)


RANK = """
import sys, torch, torch.distributed as dist
from stable_worldmodel.models import Spec, model_class

def gradients(name, rows, wrap):
    torch.manual_seed(0)
    model = model_class(name)(Spec("pixels", (16, 16, 3), action_size=2))
    batch = {"pixels": torch.randint(256, (8, 4, 16, 16, 3))[rows], "action": torch.randn(8, 3, 2)[rows]}
    model.forward = model.loss
    wrapped = wrap(model)
    loss = sum(wrapped(batch).values())
    loss.backward()
    return loss.detach(), torch.cat([weights.grad.flatten() for weights in model.parameters()])

rank, names = int(sys.argv[1]), ("lewm", "pldm")
alone = [gradients(name, slice(None), lambda model: model) for name in names]
dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=rank, world_size=2)
wrap = torch.nn.parallel.DistributedDataParallel
for name, (loss, expected) in zip(names, alone):
    own, found = gradients(name, slice(4 * rank, 4 * rank + 4), wrap)
    dist.all_reduce(own)
    torch.testing.assert_close(own / 2, loss, rtol=1e-4, atol=1e-5)
    assert (found - expected).norm() < 1e-3 * expected.norm()
"""


def test_two_ranks_give_one_process_s_loss_and_gradients(tmp_path):
    env = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, str(i), str(tmp_path / "store")], env=env) for i in (0, 1)]
    assert [rank.wait(120) for rank in ranks] == [0, 0]


def test_wandb_gets_config_curves_pictures_and_the_table(small_data, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_X_DISABLE_STATS", "true")
    monkeypatch.setenv("WANDB_X_DISABLE_META", "true")
    swm.train(small_data, tmp_path / "m", steps=4, wandb="test")
    (run,) = (tmp_path / "m" / "wandb").glob("offline-run-*")
    log = next(run.glob("*.wandb")).read_bytes()
    assert b"latent_rank" in log and b"encoder_steps" in log and list(run.rglob("*.png"))
    (tmp_path / "s.yaml").write_text("episodes: 2\nbudget: 5")
    swm.evaluate(tmp_path / "m", tmp_path / "e", tmp_path / "s.yaml", wandb="test")
    (table,) = (tmp_path / "e" / "wandb").glob("offline-run-*/**/*.table.json")
    assert json.loads(table.read_text())["data"][0][0] == "nominal"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "lewn"}, "'lewm'"),
        ({"model_args": {"widht": 3}}, "'width'"),
        ({"observations": ["pixel"]}, "'pixels'"),
        ({"frameskip": 30}, "Lower the frameskip"),
        ({"heads": ["decodr"]}, "'decoder'"),
        ({"steps": 0}, "steps"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(settings, message, small_data, tmp_path):
    with pytest.raises(ValueError, match=message):
        swm.train(small_data, tmp_path / "m", **settings)
    assert not (tmp_path / "m").exists()
