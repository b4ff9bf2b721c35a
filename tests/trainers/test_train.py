"""`swm.train`, and the folder that it writes."""

import csv
import json
import os
import runpy
import shutil
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import stable_worldmodel as swm
from stable_worldmodel.cli import main
from stable_worldmodel.models import Spec, WorldModel
from stable_worldmodel.trainers import WorldDataModule, check_training

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")

TINY = {"model": "lewm", "observations": ["state"], "steps": 2, "batch_size": 4}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def logged(folder, name):
    with (folder / "metrics.csv").open() as file:
        return [(row["stage"], int(row["step"]), row["value"]) for row in csv.DictReader(file) if row["name"] == name]


def test_folder_records_a_split_by_episode_and_what_training_saw(small_model):
    card = swm.load_model(small_model).card
    assert sorted([*card.split.train, *card.split.validation]) == list(range(60))
    assert sorted(card.seen.factors["agent.color"]) == [[[32] * 3, [223] * 3], [[255, 0, 0]] * 2]
    assert card.seen.factors["agent.speed"] == [[[5.0], [5.0]]]
    files = {path.name for path in small_model.glob("[!.]*")}
    assert files == {"config.json", "model.safetensors", "split.json", "metrics.csv"}
    ends = [(stage, settings.steps) for stage, settings in card.training.stages.items()]
    assert [line[:2] for line in logged(small_model, "val_loss")] == ends


@pytest.mark.parametrize(
    ("settings", "stops"),
    [
        ({"model": "parts"}, (2, 3, 9, 16)),
        ({"model": "lewm", "steps": 10, "trainer_args": {"accumulate_grad_batches": 2}}, (5, 5, 4)),
    ],
)
def test_resuming_is_exact(settings, stops, small_data, tmp_path):
    settings = {"steps": 20, "batch_size": 8} | settings
    whole = swm.train(small_data, tmp_path / "whole", **settings)
    for stop in stops:
        swm.train(small_data, tmp_path / "parts", **settings, stop_after=stop)
        assert not (tmp_path / "parts" / "config.json").exists()
    assert swm.train(small_data, tmp_path / "parts", **settings).fingerprint() == whole.fingerprint()
    assert logged(tmp_path / "parts", "train_loss") == logged(tmp_path / "whole", "train_loss")


def test_finished_model_is_returned_and_never_replaced_unasked(small_data, tmp_path):
    first = swm.train(small_data, tmp_path, **TINY).fingerprint()
    before = contents(tmp_path)
    assert swm.train(small_data, tmp_path, **TINY).fingerprint() == first
    for overwrite in (False, "no"):
        with pytest.raises(ValueError, match=r"another model.*seed"):
            swm.train(small_data, tmp_path, **TINY, seed=1, overwrite=overwrite)
    with pytest.raises(ValueError, match="accumulate_grad_batches"):
        swm.train(small_data, tmp_path, **TINY, trainer_args={"accumulate_grad_batches": 2})
    assert contents(tmp_path) == before


def test_overwrite_keeps_the_old_model_until_the_new_one_is_whole(small_data, tmp_path):
    swm.train(small_data, tmp_path, **TINY)
    before = contents(tmp_path)
    for mistake in ({"stop_after": 0}, {"device": "cdua"}, {"frameskip": 30}):
        with pytest.raises(ValueError, match=r"stop_after|device|frameskip"):
            swm.train(small_data, tmp_path, **TINY, overwrite=True, **mistake)
    assert contents(tmp_path) == before
    swm.train(small_data, tmp_path, **TINY, seed=1, overwrite=True, stop_after=1)
    assert before.items() <= contents(tmp_path).items()
    swm.train(small_data, tmp_path, **TINY, seed=1)
    assert swm.load_model(tmp_path).card.training.seed == 1 and len(logged(tmp_path, "latent_rank")) == 1


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        "split.json",
        "config.json",
        "metrics.csv",
        "checkpoints/model.ckpt",
        "checkpoints/settings.json",
    ],
)
def test_someone_elses_file_is_left_alone(name, overwrite, small_data, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(ValueError, match=Path(name).parts[0]):
        swm.train(small_data, tmp_path, **TINY, overwrite=overwrite)
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_a_second_training_in_the_folder_is_refused(small_data, tmp_path):
    def intrude(*unused):
        with pytest.raises(ValueError, match="Another writer"):
            swm.train(small_data, tmp_path, **TINY, seed=1, overwrite=True)

    first = swm.train(small_data, tmp_path, **TINY, callbacks=LambdaCallback(on_train_start=intrude))
    assert swm.load_model(tmp_path).fingerprint() == first.fingerprint()


def test_corrected_data_is_other_data_and_nan_is_found_before_training(small_data, tmp_path):
    path = shutil.copy(small_data, tmp_path / "data.h5")
    swm.train(path, tmp_path / "model", **TINY)
    for column in ("reward", "variation.agent.color"):
        shutil.copy(small_data, path)
        with h5py.File(path, "r+") as file:
            file[column][30] = file[column][30] + 1
        with pytest.raises(ValueError, match="data's fingerprint"):
            swm.train(path, tmp_path / "model", **TINY)
    with h5py.File(path, "r+") as file:
        file["state"][file["ep_offset"][7] + 3, 1] = np.nan
    with pytest.raises(ValueError, match=r"'state'.*step 3 of episode 7"):
        swm.train(path, tmp_path / "other", **TINY)
    assert not (tmp_path / "other").exists()


def test_a_run_of_the_last_release_is_returned_until_its_settings_or_data_change(tmp_path):
    """The files are those that version 0.2.0 wrote for these settings."""
    settings = {"model": "ensemble", "observations": ["state"], "steps": 2, "model_args": {"members": 2, "hidden": 4}}
    released = Path(__file__).parent / "released"
    data = Path(shutil.copyfile(released / "data.h5", tmp_path / "data.h5"))
    folder = shutil.copytree(released / "model", tmp_path / "model", copy_function=shutil.copyfile)
    assert swm.train(data, folder, **settings).fingerprint() == swm.load_model(released / "model").fingerprint()
    with pytest.raises(ValueError, match=r"another model.*steps"):
        swm.train(data, folder, **settings | {"steps": 3})
    os.utime(data, (time.time() + 60, time.time() + 60))
    with pytest.raises(ValueError, match="before it last changed"):
        swm.train(data, folder, **settings)
    assert swm.train(data, folder, **settings, overwrite=True).card.trained_on.ids


def test_callbacks_and_loggers_see_every_stage(small_data, tmp_path):
    logger = CSVLogger(tmp_path, name="mine")
    stopping = EarlyStopping("val_loss", min_delta=1e6, patience=2)
    best = ModelCheckpoint(tmp_path / "model" / "checkpoints", monitor="val_loss")
    sizes = {"encoder_steps": 10, "dynamics_steps": 20, "policy_steps": 0}
    swm.train(small_data, tmp_path / "model", model_args=sizes, heads=[], callbacks=[stopping, best], logger=logger)
    with open(f"{logger.log_dir}/metrics.csv") as file:
        validated = [int(row["step"]) for row in csv.DictReader(file) if row["val_loss"]]
    assert validated == [2, 4, 6, 10, 14, 18]  # each stage is stopped at its own third validation
    assert swm.models.read_card(tmp_path / "model").training.stages["dynamics"].steps == 12
    assert swm.train(small_data, tmp_path / "model", model_args=sizes, heads=[]).card.cost is not None
    assert torch.load(best.best_model_path, weights_only=True)["world_model"]["stage"] == "dynamics"


def test_max_epochs_ends_a_stage_after_that_many_passes(small_data, tmp_path):
    clips = len(WorldDataModule(small_data, batch_size=1, observations="state").train_dataloader())
    swm.train(small_data, tmp_path, **TINY | {"steps": 100, "batch_size": 256}, trainer_args={"max_epochs": 2})
    assert logged(tmp_path, "val_loss")[-1][1] == 2 * (clips // 256)


class Constant(WorldModel):
    latent_size = 2
    poisoned = False

    def __init__(self, spec: Spec, start: float = 1.0):
        super().__init__(spec)
        self.code = torch.nn.Parameter(torch.full((2,), start))

    def encode(self, observation):
        return self.code.expand(len(observation[self.spec.keys[0]]), 2)

    def predict(self, state, action):
        return state

    def loss(self, batch):
        return {"size": self.code.square().sum() * (np.nan if self.poisoned else 1)}


def test_an_instance_is_trained_in_place_and_told_from_one_with_other_weights(small_data, tmp_path):
    spec = WorldDataModule(small_data, observations="state", frameskip=2).spec
    model = Constant(spec, start=3.0)
    swm.train(small_data, tmp_path, model, steps=4, stop_after=2)
    assert swm.train(small_data, tmp_path, model, steps=4) is model and 2.9 < model.code[0] < 3
    assert swm.load_model(tmp_path).fingerprint() == model.fingerprint()
    other = Constant(spec, start=3.0)
    other.code.data += 1
    with pytest.raises(ValueError, match="initial weights"):
        swm.train(small_data, tmp_path, other, steps=4)


def test_a_model_that_is_trained_further_remembers_its_first_episodes(small_model, small_data, tmp_path):
    more = swm.collect("swm/TwoRoom-v1", tmp_path / "more.h5", 10, image_shape=32, seed=5)
    card = swm.train(more, tmp_path / "model", swm.load_model(small_model), steps=4).card
    assert card.trained_on.holds(swm.data.load_dataset(small_data)).sum() == 57 and card.seen is None


def test_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(small_data, tmp_path, monkeypatch):
    settings = {"model": Constant, "observations": ["state"], "steps": 10}
    swm.train(small_data, tmp_path, **settings, stop_after=5)
    monkeypatch.setattr(Constant, "poisoned", True)
    with pytest.raises(FloatingPointError, match="step 5"):
        swm.train(small_data, tmp_path, **settings)
    kept = torch.load(tmp_path / "checkpoints" / "model.ckpt", weights_only=True)
    assert kept["global_step"] == 5 and kept["state_dict"]["model.code"].isfinite().all()


def test_constant_encoder_is_called_out_and_beats_no_floor(small_data, tmp_path):
    with pytest.warns(UserWarning, match="collapsed.*constant"):
        model = swm.train(small_data, tmp_path, Constant, steps=2)
    nominal = swm.OODEvaluator(model, {"episodes": 40}, plan={"n_steps": 1}).run()["scenarios"][0]
    metrics, floors = nominal["metrics"], nominal["floors"]
    assert metrics["success"]["mean"] <= floors["random"]["success"]["high"]
    assert metrics["prediction_error"]["mean"] >= floors["nothing_moves"]["prediction_error"]["low"]


def test_a_users_model_trains_and_is_evaluated_from_the_command_line(small_data, root, tmp_path, monkeypatch, capsys):
    shutil.copy(root / "trainers" / "my_model.py", tmp_path / "imported_model.py")
    (tmp_path / "suite.yaml").write_text("episodes: 2\nbudget: 5")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    flag = ["--import", "imported_model"]
    assert (
        main(["train", str(small_data), "model", "--model", "imported_model.LinearDynamics", "--steps", "2", *flag])
        == 0
    )
    del sys.modules["imported_model"]
    evaluate = ["evaluate", "--model", "model", "--out", "ood", "--suite", "suite.yaml"]
    assert main(evaluate) != 0 and "--import imported_model" in capsys.readouterr().err
    assert main([*evaluate, *flag]) == 0 and (tmp_path / "ood" / "report.html").exists()


@pytest.mark.parametrize("model", ["parts", "lewm"])
def test_a_recording_trains_on_all_it_holds_and_is_scored_on_the_named_state(model, recording, tmp_path):
    trained = swm.train(recording, tmp_path, model, steps=6, batch_size=4, frameskip=1, state_column="joints")
    assert set(trained.spec.keys) == {"top", "wrist", "joints", "force"}
    assert (trained.card.state_column, trained.card.probed, trained.card.seen.looks) == ("joints", 2, "augmented")


def test_file_without_an_env_is_scored_on_prediction(small_data, episodes_of, tmp_path):
    episodes = episodes_of(small_data, ["pixels", "action", "state", "variation.agent.color"])
    path = swm.data.write_dataset(tmp_path / "d.h5", episodes)
    model = swm.train(path, tmp_path / "m", steps=6, observations="pixels")
    suite = {"episodes": 4, "scenarios": [{"name": "noise", "sweep": {"gauss.sigma": [20]}}]}
    result = swm.OODEvaluator(model, suite, data=path).run(tmp_path / "out")
    assert result["score"] == "prediction_error" and result["scenarios"][1]["metrics"]["retention"]
    with pytest.raises(ValueError, match="only observation shifts"):
        swm.OODEvaluator(model, {"scenarios": [{"name": "x", "variation": ["all"]}]}, data=path)


def test_peer_file_trains_as_it_is(shared_data, tmp_path):
    with pytest.warns(UserWarning, match="and not state"):
        model = swm.train(shared_data / "peer-pusht.h5", tmp_path, steps=10, frameskip=2)
    assert all(weights.isfinite().all() for weights in model.state_dict().values())
    assert model.card.state_column == "state"


@pytest.fixture
def exit_codes(monkeypatch):
    """Those with which W&B runs are finished."""
    monkeypatch.setenv("WANDB_X_DISABLE_STATS", "true")
    monkeypatch.setenv("WANDB_X_DISABLE_META", "true")
    import wandb

    exit_codes = []
    finish = wandb.Run.finish
    monkeypatch.setattr(
        wandb.Run, "finish", lambda run, exit_code=0: exit_codes.append(exit_code) or finish(run, exit_code)
    )
    yield exit_codes
    wandb.teardown()  # it reads its variables and the working folder only once


def test_wandb_gets_config_curves_pictures_and_the_table(small_data, tmp_path, exit_codes):
    swm.train(small_data, tmp_path / "m", steps=4, wandb="test")
    (run,) = (tmp_path / "m" / "wandb").glob("offline-run-*")
    log = next(run.glob("*.wandb")).read_bytes()
    assert (
        b"dynamics/val_loss" in log and b"latent_rank" in log and b"encoder_steps" in log and list(run.rglob("*.png"))
    )
    (tmp_path / "s.yaml").write_text("episodes: 2\nbudget: 5")
    swm.evaluate(tmp_path / "m", tmp_path / "e", tmp_path / "s.yaml", wandb="test")
    (table,) = (tmp_path / "e" / "wandb").glob("offline-run-*/**/*.table.json")
    assert json.loads(table.read_text())["data"][0][0] == "nominal"


def test_wandb_run_fails_with_the_training_and_goes_on_with_it(small_data, tmp_path, monkeypatch, exit_codes):
    settings = {"model": Constant, "observations": ["state"], "steps": 4, "wandb": "test"}
    with monkeypatch.context() as patch, pytest.raises(FloatingPointError):
        patch.setattr(Constant, "poisoned", True)
        swm.train(small_data, tmp_path, **settings)
    swm.train(small_data, tmp_path, **settings)
    assert exit_codes == [1, 0]
    assert len({log.name for log in tmp_path.glob("wandb/offline-run-*/*.wandb")}) == 1


def test_a_sweeps_trial_is_one_run_with_curves_and_the_score(small_data, root, tmp_path, monkeypatch, exit_codes):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_RUN_ID", "trial7")
    monkeypatch.setattr(sys, "argv", ["sweep.py", f"--data={small_data}", "--model=lewm", "--steps=2", "--wandb=test"])
    trial = runpy.run_path(str(root / "trainers" / "sweep.py"))
    trial["VALIDATION"].update(episodes=2, budget=5)
    trial["main"]()
    (log,) = tmp_path.glob("**/offline-run-*/*.wandb")
    assert log.name == "run-trial7.wandb"
    assert b"model/train_loss" in log.read_bytes() and b"validation_success" in log.read_bytes()


def test_no_means_no(tmp_path):
    config = check_training(data="later.h5", out=tmp_path / "m", wandb="no", restyle="Off", precision=32)
    assert (config.wandb, config.restyle, config.precision) == (None, False, "32")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "lewn"}, "'lewm'"),
        ({"model_args": {"widht": 3}}, "'width'"),
        ({"observations": ["pixel"]}, "'pixels'"),
        ({"frameskip": 30}, "Lower the frameskip"),
        ({"heads": ["decodr"]}, "'decoder'"),
        ({"steps": 0}, "steps"),
        ({"state_column": "pixels"}, "vector of numbers"),
        ({"trainer_args": {"acumulate_grad_batches": 2}}, "'accumulate_grad_batches'"),
        ({"trainer_args": {"devices": 2}}, "pass it `devices`"),
        ({"trainer_args": {"gradient_clip_val": "high"}}, "gradient_clip_val"),
        ({"callbacks": [EarlyStopping]}, "instances"),
        ({"model": torch.nn.Linear(1, 1)}, "adopt"),
        ({"model": "lewm", "model_args": {"width": 10**6}}, "model_args|width"),
        ({"model": "lewm", "model_args": {"depth": 10**7}}, "model_args|depth"),
        ({"model": "lewm", "batch_size": 10**6}, "batch_size"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(settings, message, small_data, tmp_path):
    with pytest.raises(ValueError, match=message):
        swm.train(small_data, tmp_path / "m", **settings)
    assert not (tmp_path / "m").exists()
