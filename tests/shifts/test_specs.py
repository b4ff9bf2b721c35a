"""Specs as users write them and as files keep them, and what modes declare."""

import json
import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest

import stable_worldmodel as swm
from stable_worldmodel import ShiftSpec
from stable_worldmodel.shifts import Pipeline, Shift, as_specs, select_entries, standard_modes, stored_specs, within

IMAGE = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
VECTOR = gym.spaces.Box(-np.inf, np.inf, (4,))
ROBOT = {"front": IMAGE, "wrist": IMAGE, "joints": VECTOR, "desired_goal": VECTOR}


@dataclass(frozen=True)
class Sag(Shift):
    mode = "sag"
    targets = ("reward",)
    amount: float = within(1.0, low=0)
    squared: bool = False


def test_parameters_are_read_as_users_write_them():
    spec = ShiftSpec("Reward", "SAG", {"Amount": "1e-3", "squared": "no"}, {"Type": "Linear", "t1": "1e2"}, "7")
    assert spec == ShiftSpec("reward", "sag", {"amount": 0.001, "squared": False}, {"type": "linear", "t1": 100}, 7)
    assert as_specs(json.loads(json.dumps(spec.to_dict()))) == [spec]
    with pytest.raises(ValueError, match="amount of the sag shift"):
        spec.with_params(amount=-1)


def test_a_file_names_the_module_of_a_mode_and_never_imports_it(tmp_path, monkeypatch):
    assert ShiftSpec("reward", "sag").to_dict()["origin"] == __name__
    assert "origin" not in ShiftSpec("reward", "gauss").to_dict()
    (tmp_path / "their_shifts.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="--import their_shifts"):
        stored_specs([{"target": "observation", "mode": "theirs", "origin": "their_shifts"}])
    assert "their_shifts" not in sys.modules


def test_what_an_older_file_accepted_still_opens():
    schedule = {"type": "linear", "t1": 9, "period": 3}
    record = {"target": "observation", "mode": "adversarial", "params": {"actor": "Net"}, "schedule": schedule}
    assert stored_specs([record]) == [ShiftSpec("observation", "adversarial", {}, {"type": "linear", "t1": 9})]


def test_a_parameter_that_another_overrules_gives_a_warning():
    with pytest.warns(UserWarning, match="does not read .'range'"):
        ShiftSpec("observation", "uniform", {"low": 0, "high": 1, "range": 5})


def test_a_missing_background_is_named_when_the_env_is_built():
    with pytest.raises(ValueError, match=r"missing\.png"):
        swm.World("swm/TwoRoom-v1", shifts=[ShiftSpec("observation", "background", {"image": "missing.png"})])


@pytest.mark.parametrize(
    ("mode", "params", "defaults", "expected"),
    [
        ("gauss", {}, None, ["front", "wrist", "joints"]),
        ("gauss", {}, ["joints", "desired_goal"], ["joints"]),
        ("gauss", {"keys": "desired_goal"}, ["joints"], ["desired_goal"]),
        ("fog", {}, None, ["front", "wrist"]),
        ("blank", {}, None, ["front"]),
        ("blank", {"keys": ["wrist"]}, None, ["wrist"]),
        ("adversarial", {"eps": 2}, ["joints", "wrist"], ["wrist"]),
    ],
)
def test_which_entries_change(mode, params, defaults, expected):
    assert select_entries(ShiftSpec("observation", mode, params), ROBOT, defaults) == expected


@pytest.mark.parametrize("kind", [each for each in standard_modes() if not each.needs_actor], ids=lambda k: k.mode)
def test_standard_severities_lead_away_from_the_neutral_value(kind):
    clean = swm.World("swm/TwoRoom-v1", 8, IMAGE.shape[:2]).reset(seed=0, options={"variation": "*.color"})[0]["pixels"]
    parameter = kind.standard.parameter
    extreme = kind.standard.extreme(image=True)
    levels = [*kind.standard.levels(image=True), *([] if extreme is None else [extreme])]
    fixed = {kind.std_parameter: 50} if kind.std_parameter else {}
    spec = ShiftSpec("observation", kind.mode, fixed)
    assert spec.neutral(parameter) is not None
    changes = []
    for level in levels:
        pipeline = Pipeline([spec.with_params(**{parameter: level})], {"pixels": IMAGE})
        pipeline.start(np.arange(8))
        changes.append(np.abs(pipeline.observe({"pixels": clean})["pixels"].astype(int) - clean).mean())
    assert (np.diff([0, *changes]) > 0).all()


def test_a_curve_starts_at_nominal_only_if_no_other_parameter_acts():
    assert ShiftSpec("observation", "gauss", {"sigma": 1, "keys": "a"}).neutral("sigma") == 0
    assert ShiftSpec("observation", "gauss", {"sigma": 1, "mu": 2}).neutral("sigma") is None
