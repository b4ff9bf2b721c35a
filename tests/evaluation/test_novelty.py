"""In, out or unknown."""

from dataclasses import replace

import pytest
import torch

import stable_worldmodel as swm

TINY = {"episodes": 3, "budget": 5}


def shift(mode, target="observation", **params):
    return {"target": target, "mode": mode, "params": params}


def test_out_of_distribution_follows_from_what_training_saw(evaluated):
    scenarios = evaluated[1]["scenarios"]
    assert [one["ood"] for one in scenarios] == [False, False, True, True, True, True, True]
    assert scenarios[2]["outside"] == {"background.color": pytest.approx(32 / 191)}
    assert scenarios[3]["outside"] == {"agent.speed": pytest.approx(5 / 8.75)}
    assert scenarios[3]["seen"] == {"agent.speed": "5"}


def test_labels_cover_late_shifts_starts_contrast_and_env_arguments(model):
    late = shift("scale", "dynamics", param="agent.speed", factor=2) | {"schedule": {"type": "step", "t1": 7}}
    alike = {"agent.color": [100] * 3, "background.color": [100] * 3}
    scenarios = [{"name": "late", "shifts": [late]}, {"name": "alike", "variation_values": alike}]
    suite = {"episodes": 3, "goal_offset": 5, "budget": 10, "scenarios": scenarios}
    assert [one["ood"] for one in swm.OODEvaluator(model, suite).run()["scenarios"]] == [False, True, True]
    other = {"episodes": 2, "budget": 5, "env_kwargs": {"render_target": False}}
    assert swm.OODEvaluator(model, other).run()["scenarios"][0]["ood"] is True


def test_a_colour_that_is_not_drawn_adds_no_distance(model):
    held_out = {"variation_held_out": ["agent.color", "target.color"]}
    shown = {"name": "shown", "variation_values": {"rendering.render_target": 1}, **held_out}
    suite = {"episodes": 4, "budget": 5, "scenarios": [{"name": "hidden", **held_out}, shown]}
    hidden, shown = swm.OODEvaluator(model, suite).run()["scenarios"][1:]
    assert "target.color" not in hidden["outside"] and "target.color" in shown["outside"]


def verdicts(tmp_path, scenarios, **collecting):
    data = swm.collect("swm/TwoRoom-v1", tmp_path / "d.h5", 60, image_shape=None, max_episode_steps=20, **collecting)
    model = swm.train(data, tmp_path / "m", "lewm", steps=2, progress=False)
    return [one["ood"] for one in swm.OODEvaluator(model, TINY | {"scenarios": scenarios}).run()["scenarios"]]


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_the_gap_in_held_out_training_values_is_out(tmp_path):
    scenarios = [{"name": "speed", "sweep": {"agent.speed": [7, 15]}}]
    assert verdicts(tmp_path, scenarios, variation_held_out=["agent.speed"]) == [True, True, False]


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_nominal_is_out_after_training_under_a_shift(tmp_path):
    turned = [shift("rotate", "action", degrees=90)]
    assert verdicts(tmp_path, [{"name": "turned", "shifts": turned}], shifts=turned) == [True, False]


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_starts_anywhere_are_out_after_starts_in_one_corner(tmp_path):
    corner = {"agent.position": [[25, 25], [60, 60]]}
    assert verdicts(tmp_path, [{"name": "corner", "variation_ranges": corner}], variation_ranges=corner) == [
        True,
        False,
    ]


def test_nothing_is_claimed_of_a_model_that_was_trained_elsewhere(root):
    model = swm.load_model(root / "tests/models/released/tworoom")
    model.card = replace(model.card, seen=None, world=None)
    scenarios = [{"name": "grey", "variation_values": {"background.color": [128] * 3}}]
    result = swm.OODEvaluator(model, TINY | {"env": "swm/TwoRoom-v1", "scenarios": scenarios}).run()
    assert [one["ood"] for one in result["scenarios"]] == [None, None]


def test_a_network_adopted_without_data_takes_the_suites_env_and_is_unknown():
    class Network(torch.nn.Module):
        def encode(self, observation):
            return observation["pixels"][:, ::32, ::32].flatten(1).float()

        def predict(self, latent, action):
            return latent + action.sum(-1, keepdim=True)

    with pytest.raises(ValueError, match="Name the `env`"):
        swm.OODEvaluator(swm.adopt(Network()), TINY)
    result = swm.OODEvaluator(swm.adopt(Network()), TINY | {"env": "swm/TwoRoom-v1"}, plan={"n_steps": 1}).run()
    assert result["scenarios"][0]["ood"] is None


SCENE = """<mujoco><worldbody><geom type="plane" size="1 1 .1"/><body pos="0 0 .2">
<joint name="x" type="slide" axis="1 0 0" range="-1 1" damping="1"/><geom name="ball" size=".1"/></body></worldbody>
<actuator><motor joint="x" gear="{gear}" ctrlrange="-1 1"/></actuator></mujoco>"""


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_a_moved_scene_is_in_and_an_edited_one_is_out(tmp_path):
    pytest.importorskip("mujoco")
    scene = tmp_path / "scene.xml"
    scene.write_text(SCENE.format(gear=20))
    data = swm.collect(str(scene), tmp_path / "d.h5", 40, image_shape=None, max_episode_steps=30)
    model = swm.train(data, tmp_path / "m", "lewm", steps=2, progress=False)
    frozen = swm.evaluation.testset(TINY | {"env": str(scene)}, tmp_path / "t.npz")
    moved = scene.rename(tmp_path / "moved.xml")
    scene.write_text(SCENE.format(gear=60))
    cases = [(TINY, None), (frozen, None), (TINY, str(moved)), (TINY, str(scene))]
    results = [swm.OODEvaluator(model, suite, env=env).run() for suite, env in cases]
    assert [result["scenarios"][0]["ood"] for result in results] == [False, False, False, True]
    assert results[0]["score"] == "success"
