"""Model folders: ours, those of release 0.2.0, and the LeWM checkpoints of galilai-group/stable-worldmodel."""

import json
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import stable_worldmodel as swm
from stable_worldmodel.models import Spec, build_model, model_class, read_card, save_model
from stable_worldmodel.planning import GoalObjective

HERE = Path(__file__).parent
recording = SimpleNamespace(**runpy.run_path(str(HERE / "record_outputs.py")))
FORMAT1 = json.loads((HERE / "format1.json").read_text())
GALILAI = json.loads((HERE / "galilai.json").read_text())
ACTIONS = {"mean": [0.1, -0.2], "std": [0.3, 0.5]}
TRANSFORMERS_4 = {
    "encoder.layers": "encoder.encoder.layer",
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    ".o_proj": ".output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}


@pytest.mark.parametrize("name", ["tworoom", "pusht"])
def test_released_checkpoint_gives_its_recorded_outputs(name, root):
    expected = json.loads((HERE / "released.json").read_text())[name]
    model = swm.load_model(root / "tests/models/released" / name)
    observation, _ = swm.World(model.card.world.env_name).reset(seed=0)
    with torch.no_grad():
        latent = model.encode({"pixels": torch.as_tensor(observation["pixels"])})
        actions = torch.full((1, 2, model.spec.block_size), 0.3)
        predicted = model.rollout(model.begin(latent[:, None], actions[:, :0]), actions)
    np.testing.assert_allclose(model.read_state(predicted)[0], expected, atol=0.05)
    assert sum(path.stat().st_size for path in (root / "tests/models/released" / name).iterdir()) <= 3_000_000


@pytest.mark.parametrize("name", FORMAT1)
def test_format1_folder_keeps_its_meaning_and_can_be_saved_again(name, tmp_path):
    recorded = FORMAT1[name]
    (tmp_path / "config.json").write_text(json.dumps(recorded["config"]))
    (tmp_path / "split.json").write_text("{}")
    save_file(recording.seeded_weights(recorded["shapes"]), tmp_path / "model.safetensors")
    save_model(swm.load_model(tmp_path), tmp_path / "again")
    for folder in (tmp_path, tmp_path / "again"):
        np.testing.assert_allclose(
            recording.outputs_of(swm.load_model(folder)), recorded["outputs"], rtol=1e-3, atol=1e-4
        )


def test_a_card_survives_saving(root, tmp_path):
    model = swm.load_model(root / "tests/models/released/tworoom")
    save_model(model, tmp_path)
    assert read_card(tmp_path) == model.card
    assert len(model.card.split.train) == model.card.training.episodes


def test_an_instance_is_saved_with_the_arguments_that_built_it(tmp_path):
    model = model_class("pldm")(Spec(vectors={"x": 3}), 5, width=16)
    save_model(model, tmp_path)
    loaded = swm.load_model(tmp_path)
    assert (loaded.card.model, loaded.variance, loaded.fingerprint()) == ("pldm", 5, model.fingerprint())


def test_saving_replaces_only_a_model_and_only_when_told(tmp_path):
    first, second = (build_model("ensemble", Spec(vectors={"x": 3})) for _ in range(2))
    save_model(first, tmp_path / "m")
    with pytest.raises(ValueError, match="holds a model"):
        save_model(second, tmp_path / "m", overwrite="no")
    save_model(second, tmp_path / "m", overwrite=True)
    assert swm.load_model(tmp_path / "m").fingerprint() == second.fingerprint()

    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(ValueError, match="in the way"):
        save_model(first, tmp_path, overwrite=True)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


@pytest.mark.parametrize(
    "change", [{"model": "theirs.Net"}, {"model": "theirs:Net"}, {"model": "net", "origin": "theirs"}]
)
def test_a_folder_never_causes_an_import(change, small_model, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    folder = shutil.copytree(small_model, tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(ValueError, match="--import theirs"):
        swm.load_model(folder)
    assert "theirs" not in sys.modules


def test_damaged_or_foreign_folder_is_refused(small_model, tmp_path):
    folder = shutil.copytree(small_model, tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    cases = [
        (config | {"format": 99}, "format is 99"),
        (config | {"model": "json.JSONDecoder"}, "Unknown model"),
        (config | {"arguments": config["arguments"] | {"width": 10**6}}, "width"),
        (config | {"spec": []}, "spec"),
        (config | {"heads": ["tail"]}, "head"),
        (config | {"probed": 10**12}, "memory"),
        ([1, 2], "holds a list"),
        ({"model_type": "bert"}, "not that of a model"),
    ]
    for content, message in cases:
        (folder / "config.json").write_text(json.dumps(content))
        with pytest.raises(ValueError, match=message):
            swm.load_model(folder)

    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert swm.load_model(folder).card == read_card(small_model)
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(ValueError, match="Cannot load"):
        swm.load_model(folder)


def galilai_folder(folder, name="plain", renames=None):
    weights = recording.seeded_weights(GALILAI[name]["shapes"])
    for new, old in (renames or {}).items():
        weights = {key.replace(new, old): tensor for key, tensor in weights.items()}
    torch.save(weights, folder / "weights.pt")
    (folder / "config.json").write_text(json.dumps(GALILAI[name]["config"]))
    return folder


@pytest.mark.parametrize("renames", [None, TRANSFORMERS_4], ids=["transformers 5", "transformers 4"])
@pytest.mark.parametrize("name", GALILAI)
@torch.no_grad()
def test_galilai_checkpoint_gives_that_librarys_latents_and_costs(name, renames, tmp_path):
    model = swm.load_model(galilai_folder(tmp_path, name, renames), actions=ACTIONS)
    latents = model.encode({"pixels": recording.seeded_frames(8)})
    plans = 3 * recording.seeded("plans", (4, 5, 10)) * torch.tensor(ACTIONS["std"] * 5) + torch.tensor(
        ACTIONS["mean"] * 5
    )
    start, goal = latents[:, None].expand(2, 4, -1)
    costs = GoalObjective(reduce="final")(model, model.begin(start[:, None], plans[:, :0]), plans, goal)
    np.testing.assert_allclose(latents, GALILAI[name]["latents"], atol=1e-5)
    np.testing.assert_allclose(costs, GALILAI[name]["costs"], atol=1e-5)


def test_galilai_checkpoint_takes_its_action_statistics_from_a_dataset_and_never_guesses(small_data, tmp_path):
    folder = galilai_folder(tmp_path)
    for actions, message in ((None, "Pass `actions`"), ({"mean": [0] * 3, "std": [1] * 3}, "actions of 3")):
        with pytest.raises(ValueError, match=message):
            swm.load_model(folder, actions=actions)
    model = swm.load_model(folder, actions=small_data)
    with swm.data.load_dataset(small_data) as dataset:
        std = np.nanstd(dataset.get_col_data("action"), axis=0)
    np.testing.assert_allclose(model.action_normalizer.std, np.tile(std, 5), rtol=1e-4)
    save_model(model, tmp_path / "ours")
    assert swm.load_model(tmp_path / "ours").fingerprint() == model.fingerprint()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_galilai_checkpoint_is_read_as_weights_only(tmp_path):
    folder = galilai_folder(tmp_path)
    torch.save({"weights": Touches(tmp_path / "ran")}, folder / "weights.pt")
    with pytest.raises(ValueError, match="plain state dict"):
        swm.load_model(folder, actions=ACTIONS)
    assert not (tmp_path / "ran").exists()


def test_a_model_carries_its_scene(tmp_path):
    pytest.importorskip("mujoco")
    scene = tmp_path / "slider.xml"
    body = '<body><joint name="x" type="slide" range="-1 1"/><geom size=".1"/></body>'
    scene.write_text(f'<mujoco><worldbody>{body}</worldbody><actuator><motor joint="x"/></actuator></mujoco>')
    model = build_model("ensemble", Spec(vectors={"x": 1}))
    with swm.World(scene, image_shape=None) as world:
        model.card = replace(model.card, world=world.to_settings())
    save_model(model, tmp_path / "m")
    scene.unlink()
    assert read_card(tmp_path / "m").world.make_env().single_action_space.shape == (1,)
