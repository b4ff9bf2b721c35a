"""WorldModelModule and WorldDataModule under a stock Trainer."""

import csv

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch import nn

import stable_worldmodel as swm
from stable_worldmodel.models import WorldModel
from stable_worldmodel.trainers import WorldDataModule, WorldModelModule

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed", "ignore:::lightning")


class Linear(WorldModel):
    """Plain gradient descent, so that a wrong gradient gives wrong weights."""

    latent_size = 4

    def __init__(self, spec):
        super().__init__(spec)
        self.encoder = nn.Linear(3, 4)
        self.effect = nn.Linear(spec.block_size, 4)
        self.steps_taken = 0

    def encode(self, observation):
        return self.encoder(observation["pixels"].float().mean((1, 2)) / 255)

    def predict(self, state, action):
        return state + self.effect(action)

    def loss(self, batch):
        latents = self.encode_clips(batch)
        return {"error": (self.rollout(latents[:, 0], batch["action"]) - latents[:, 1:]).square().mean()}

    def after_step(self):
        self.steps_taken += 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class TwoOptimizers(Linear):
    def configure_optimizers(self):
        encoder = torch.optim.SGD(self.encoder.parameters(), lr=0.1, momentum=0.9)
        effect = torch.optim.Adam(self.effect.parameters(), lr=0.01)
        halving = torch.optim.lr_scheduler.ExponentialLR(effect, gamma=0.5)
        return [encoder, effect], [{"scheduler": halving, "interval": "step"}]


def fit(module, data, ckpt_path=None, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    checkpoints = any(isinstance(each, ModelCheckpoint) for each in settings.get("callbacks", ()))
    trainer = L.Trainer(**quiet | {"enable_checkpointing": checkpoints} | settings)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return trainer


def test_loggers_checkpoints_and_epochs_work_and_the_best_checkpoint_loads_without_data(small_data, tmp_path):
    data = WorldDataModule(small_data, batch_size=8, batches_per_epoch=5)
    best = ModelCheckpoint(tmp_path, monitor="val_loss")
    loggers = [CSVLogger(tmp_path, name="csv"), TensorBoardLogger(tmp_path, name="board")]
    module = WorldModelModule("lewm", model_args={"width": 16})
    trainer = fit(module, data, max_epochs=3, callbacks=[best], logger=loggers, log_every_n_steps=5)

    assert trainer.global_step == 15
    assert trainer.optimizers[0].param_groups[0]["lr"] == 0  # the schedule has fitted itself to the epochs
    with open(f"{loggers[0].log_dir}/metrics.csv") as file:
        rows = list(csv.DictReader(file))
    losses = {name: [float(row[name]) for row in rows if row[name]] for name in ("train_prediction", "val_loss")}
    assert [len(values) for values in losses.values()] == [3, 3]
    assert b"train_sigreg" in next(tmp_path.glob("board/*/events.*")).read_bytes()

    loaded = WorldModelModule.load_from_checkpoint(best.best_model_path)
    (scores,) = trainer.validate(loaded, data, verbose=False)
    assert scores["val_loss"] == pytest.approx(min(losses["val_loss"]), rel=1e-5)
    for model in (module.model, loaded.model):
        assert model.card.trained_on.holds(data.source.whole).sum() == 57 and model.card.seen.looks == "restyled"
    swm.models.save_model(swm.adopt(loaded, data), tmp_path / "model")
    assert swm.load_model(tmp_path / "model").card.seen.looks == "restyled"


def test_early_stopping_stops(small_data):
    stopping = EarlyStopping("val_loss", min_delta=1e6, patience=2)
    data = WorldDataModule(small_data, batch_size=4, batches_per_epoch=2)
    assert fit(WorldModelModule(Linear), data, max_epochs=50, callbacks=[stopping]).global_step == 6


def test_two_accumulated_batches_are_one_of_twice_the_size(small_data):
    weights = []
    for batch_size, accumulated in [(16, 1), (8, 2), (8, 1)]:
        module = WorldModelModule(Linear)
        data = WorldDataModule(small_data, batch_size=batch_size)
        fit(module, data, max_steps=3, accumulate_grad_batches=accumulated, gradient_clip_val=0)
        assert module.model.steps_taken == 3
        weights.append(nn.utils.parameters_to_vector(module.parameters()))
    torch.testing.assert_close(weights[1], weights[0], atol=1e-6, rtol=0)
    assert (weights[2] - weights[0]).abs().max() > 1e-4


@pytest.mark.parametrize(("model", "stop"), [("lewm", 3), ("lewm", 4), (TwoOptimizers, 6)])
def test_a_checkpoint_from_within_or_the_end_of_an_epoch_resumes_exactly(model, stop, small_data, tmp_path):
    def data():
        return WorldDataModule(small_data, batch_size=4, batches_per_epoch=4)

    whole = WorldModelModule(model)
    every_step = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    fit(whole, data(), max_steps=10, callbacks=[every_step])
    resumed = WorldModelModule(model)
    fit(resumed, data(), ckpt_path=tmp_path / f"step={stop}.ckpt", max_steps=10)
    assert resumed.model.fingerprint() == whole.model.fingerprint()


def test_each_of_a_models_own_optimizers_steps_once_a_step(small_data):
    data = WorldDataModule(small_data, batch_size=4)
    model = TwoOptimizers(data.spec)
    trainer = fit(WorldModelModule(model), data, max_steps=3, accumulate_grad_batches=2)
    encoder, effect = trainer.optimizers[0].members
    assert encoder.state[model.encoder.weight]["momentum_buffer"].any()
    assert effect.state[model.effect.weight]["step"] == 3
    assert effect.param_groups[0]["lr"] == 0.01 / 8
    assert model.action_normalizer.std.ne(1).all()  # fitted to the data, since it never had been


def test_stages_are_fitted_in_turn_and_each_leaves_the_others_weights_alone(small_data):
    data = WorldDataModule(small_data, batch_size=8)
    first = WorldModelModule("parts", stage="encoder")
    fit(first, data, max_steps=2)
    model = first.model
    before = {name: weights.clone() for name, weights in model.state_dict().items()}
    keys = []
    watch = LambdaCallback(on_train_batch_start=lambda trainer, module, batch, index: keys.extend(batch))
    fit(WorldModelModule(model, stage="dynamics"), data, max_epochs=1, limit_train_batches=2, callbacks=[watch])
    changed = {name.split(".")[0] for name, weights in model.state_dict().items() if not weights.equal(before[name])}
    assert "dynamics" in changed and "encoder" not in changed and "latent" in keys
    assert all(weights.requires_grad for weights in model.parameters())


def test_without_a_stage_all_stages_learn_in_one_fit_and_a_second_fit_builds_on_it(small_data):
    data = WorldDataModule(small_data, num_steps=4, frameskip=5, batch_size=16)
    module = WorldModelModule("parts", model_args={"width": 32, "depth": 1})
    checks = {"num_sanity_val_steps": 0, "limit_val_batches": 1}
    (before,) = fit(module, data, max_steps=1, **checks).validate(module, data, verbose=False)
    whitening = module.model.whiten.axes.clone()
    (after,) = fit(module, data, max_steps=30, **checks).validate(module, data, verbose=False)
    for name in ("val_encoder_features", "val_dynamics_prediction"):
        assert after[name] < 0.8 * before[name], name
    assert whitening.any() and module.model.whiten.axes.equal(whitening)
