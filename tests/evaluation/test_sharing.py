"""Evaluations that are shared with helper processes."""

import time

import numpy as np
import pytest
import torch

import stable_worldmodel as swm
from stable_worldmodel._internal import helpers
from stable_worldmodel.evaluation import Metric, sharing
from stable_worldmodel.evaluation.measuring import Measurer
from stable_worldmodel.shifts.base import MODES


@pytest.fixture
def small(suite):
    return suite | {"episodes": 3, "budget": 10}


@pytest.fixture
def measured_here(monkeypatch):
    """The scenarios that this process measures. It runs on one thread, and takes itself to have two."""
    indices = []
    measure = Measurer.measure
    is_ready = helpers._Helper.is_ready

    def noting(measurer, index):
        indices.append(index)
        return measure(measurer, index)

    def once_started(helper):
        while helper.process.poll() is None and not is_ready(helper):
            time.sleep(0.01)
        return is_ready(helper)

    with sharing._torch_threads(1), monkeypatch.context() as patch:
        patch.setattr(Measurer, "measure", noting)
        patch.setattr(helpers._Helper, "is_ready", once_started)
        patch.setattr(torch, "get_num_threads", lambda: 2)
        patch.setattr(torch, "set_num_threads", lambda count: None)
        patch.setattr(sharing, "spare_cores", lambda: 2)
        patch.setattr(sharing, "_SECONDS_FOR_A_HELPER", 1e-9)
        yield indices


def alone(evaluator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sharing, "spare_cores", lambda: 1)
        return evaluator.measure()


def test_a_helper_takes_scenarios_and_changes_no_number_or_picture(model, small, measured_here, monkeypatch):
    evaluator = swm.OODEvaluator(model, small, ceiling=True, plan={"num_samples": 8, "n_steps": 1})
    results, pictures = evaluator.measure()
    assert 0 < len(measured_here) < len(results.scenarios)
    expected, expected_pictures = alone(evaluator, monkeypatch)
    assert results.to_json() == expected.to_json()
    np.testing.assert_equal([vars(each) for each in pictures], [vars(each) for each in expected_pictures])


def test_a_helper_that_plans_otherwise_gets_no_scenario(model, small, measured_here, monkeypatch):
    get_action = swm.WorldModelPolicy.get_action
    monkeypatch.setattr(swm.WorldModelPolicy, "get_action", lambda policy, info: get_action(policy, info) / 2)
    results, _ = swm.OODEvaluator(model, small).measure()
    assert measured_here == list(range(len(results.scenarios)))


def test_a_users_metric_sees_every_scenario(model, small, measured_here):
    class Counting(Metric):
        name = "counting"
        has_floors = False
        calls = 0

        def compute(self, rollout):
            Counting.calls += 1
            return np.zeros(len(rollout.replay.actions))

    results, _ = swm.OODEvaluator(model, small, metrics=[Counting()]).measure()
    assert Counting.calls == len(results.scenarios)


def test_a_users_shift_stays_in_the_process_that_has_its_state(model, small, measured_here, monkeypatch):
    modes = MODES["observation"]
    monkeypatch.setattr(modes, "_entries", dict(modes._entries))
    modes.add("gauss", modes.find("gauss"), origin="my_shifts")
    results, _ = swm.OODEvaluator(model, small).measure()
    assert measured_here == list(range(len(results.scenarios)))
