"""The built-in metrics of an agent in control."""

import math

import numpy as np

from stable_worldmodel.evaluation import statistics
from stable_worldmodel.evaluation.metrics.base import Metric, Records, Score, share_of_gain
from stable_worldmodel.evaluation.rollouts import Rollout, Trajectories
from stable_worldmodel.evaluation.statistics import Estimate


def _control(rollout: Rollout) -> Trajectories:
    assert rollout.control is not None, "the metric `needs` it"
    return rollout.control


class Success(Score):
    """The share of episodes in which the goal was reached at some step."""

    name = "success"
    title = "Success"
    direction = "higher"
    interval = "proportion"
    floor = "random"

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        return _control(rollout).scores.success

    def retention(self, records: Records, nominal: Records) -> Estimate | None:
        return statistics.ratio(records[self.name], nominal[self.name], are_rates=True)


class FinalSuccess(Metric):
    """The share of episodes that ended at the goal."""

    name = "final_success"
    title = "Final success"
    direction = "higher"
    interval = "proportion"
    in_table = False

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        return _control(rollout).scores.final_success


class StepsToGoal(Metric):
    """The steps until the goal was first reached, among the successes."""

    name = "steps_to_goal"
    title = "Steps to goal"
    direction = "lower"
    bounds = (1, math.inf)
    in_table = False

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        return _control(rollout).scores.steps_to_goal


class Return(Score):
    """The undiscounted sum of rewards."""

    name = "return"
    title = "Return"
    direction = "higher"
    in_table = False
    floor = "random"

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        return _control(rollout).scores.returns

    def retention(self, records: Records, nominal: Records) -> Estimate | None:
        floor = f"{self.floor}.{self.name}"
        return share_of_gain(records[self.name] - records[floor], nominal[self.name] - nominal[floor])


class ReturnCvar(Metric):
    """The mean return of the worst tenth of episodes."""

    name = "return_cvar"
    title = "Return CVaR"
    record = "return"
    in_table = False
    compute = Return.compute

    def estimate(self, records: Records, nominal: Records | None) -> Estimate | None:
        return statistics.cvar(records["return"], sign=1)
