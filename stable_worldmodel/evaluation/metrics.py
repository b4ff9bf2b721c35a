"""Metrics. Each is one small class, and results, tables and the report know it by what it declares."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from stable_worldmodel._internal.registry import Registry, import_named
from stable_worldmodel._internal.settings import convert
from stable_worldmodel.evaluation import statistics
from stable_worldmodel.evaluation.rollouts import Prediction, Rollout, Trajectories
from stable_worldmodel.evaluation.statistics import Estimate

Direction = Literal["higher", "lower"] | None
Interval = Literal["mean", "proportion"]
Needs = Literal["control", "prediction", "replay"]

Records = Mapping[str, np.ndarray]
"""A scenario's values, one per episode, by metric. A floor's are under names such as `random.success`."""

_RESERVED_NAMES = ("scenario", "episode", "seed", "retention", "diverged")


@dataclass(frozen=True)
class MetricInfo:
    """What results store of a metric, so that they can be read without its class."""

    name: str
    title: str
    description: str
    direction: Direction
    interval: Interval
    in_table: bool
    record: str
    least: float | None = None
    most: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return (-math.inf if self.least is None else self.least, math.inf if self.most is None else self.most)

    @property
    def is_rate(self) -> bool:
        return self.interval == "proportion"

    @property
    def sign(self) -> int:
        """-1 where less is better, else 1."""
        return -1 if self.direction == "lower" else 1


class Metric:
    """Subclass this, declare `name`, `direction` and `interval`, and write `compute`.

    The first paragraph of the subclass's docstring explains the metric in the report.

    Attributes:
        name: its key in the results.
        direction: `higher` or `lower`, whichever is better. With None, it is not compared with nominal.
        interval: `mean`, or `proportion` for values from 0 to 1, which tables show in percent.
        needs: the part of a Rollout that `compute` reads.
        title: its heading in tables; by default its name.
        bounds: the values that it can take. Intervals stay within them.
        has_floors: also compute it for the floors and the ceiling. It must then not depend on appearance.
        in_table: False keeps it out of the main table.
        record: the name of its per-episode values, where that is not its own.
    """

    name: str
    direction: Direction = None
    interval: Interval = "mean"
    needs: Needs = "control"
    title: str | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    has_floors = False
    in_table = True
    record: str | None = None

    def __init_subclass__(cls) -> None:
        if isinstance(vars(cls).get("name"), str):
            METRICS.add(cls.name, cls)

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        """A number per episode, or per episode and step, to be averaged over steps.

        NaN leaves an episode or a step out. None says that the metric does not apply to this rollout.
        """
        raise NotImplementedError

    def estimate(self, records: Records, nominal: Records | None) -> Estimate | None:
        """The scenario's figure. `nominal` is None in the nominal scenario."""
        values = records[self.record or self.name]
        return statistics.proportion(values) if self.interval == "proportion" else statistics.mean(values)

    def info(self) -> MetricInfo:
        """Raises unless the declarations make sense."""
        owner = type(self).__name__
        name = getattr(self, "name", None)
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w -]{0,79}", name) or name in _RESERVED_NAMES:
            raise ValueError(f"{owner} needs a `name` of its own, such as 'action_effort', not {name!r}.")
        convert(f"{owner}.needs", self.needs, Needs)
        least, most = self.bounds
        return MetricInfo(
            name=name,
            title=self.title or name,
            description=" ".join(inspect.cleandoc(type(self).__doc__ or "").partition("\n\n")[0].split()),
            direction=convert(f"{owner}.direction", self.direction, Direction),
            interval=convert(f"{owner}.interval", self.interval, Interval),
            in_table=self.in_table,
            record=self.record or name,
            least=least if math.isfinite(least) else None,
            most=most if math.isfinite(most) else None,
        )


METRICS: Registry[type[Metric]] = Registry("metric", base=Metric)


class Score(Metric):
    """A metric that can be the headline of an evaluation."""

    has_floors = True
    floor: ClassVar[str]
    """What it must beat to mean anything."""

    def retention(self, records: Records, nominal: Records) -> Estimate | None:
        """The share of the nominal score that a scenario keeps."""
        raise NotImplementedError


def _control(rollout: Rollout) -> Trajectories:
    assert rollout.control is not None, "the metric `needs` it"
    return rollout.control


def _prediction(rollout: Rollout) -> Prediction:
    assert rollout.prediction is not None, "the metric `needs` it"
    return rollout.prediction


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first - second, axis=-1)


def _share_of_gain(gains: np.ndarray, nominal_gains: np.ndarray) -> Estimate | None:
    """None unless there surely is a nominal gain, since a share of next to nothing could be any number."""
    nominal = statistics.mean(nominal_gains)
    return statistics.ratio(gains, nominal_gains) if nominal and nominal.low > 0 else None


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
        return _share_of_gain(records[self.name] - records[floor], nominal[self.name] - nominal[floor])


class ReturnCvar(Metric):
    """The mean return of the worst tenth of episodes."""

    name = "return_cvar"
    title = "Return CVaR"
    record = "return"
    in_table = False
    compute = Return.compute

    def estimate(self, records: Records, nominal: Records | None) -> Estimate | None:
        return statistics.cvar(records["return"], sign=1)


class PredictionError(Score):
    """The distance, in state units, between the true state and the one predicted from the first observation."""

    name = "prediction_error"
    title = "Prediction error"
    direction = "lower"
    needs = "prediction"
    bounds = (0, math.inf)
    floor = "nothing_moves"

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        prediction = _prediction(rollout)
        if prediction.true_states is None or prediction.predicted_states is None:
            return None
        return _distances(prediction.true_states, prediction.predicted_states)[:, 1:]

    def retention(self, records: Records, nominal: Records) -> Estimate | None:
        estimate = statistics.ratio(nominal[self.name], records[self.name])
        return estimate and estimate.clipped(0, math.inf)


class PredictionErrorCvar(Metric):
    """The mean prediction error of the worst tenth of episodes."""

    name = "prediction_error_cvar"
    title = "Error CVaR"
    record = "prediction_error"
    needs = "prediction"
    bounds = (0, math.inf)
    in_table = False
    compute = PredictionError.compute

    def estimate(self, records: Records, nominal: Records | None) -> Estimate | None:
        return statistics.cvar(records["prediction_error"], sign=-1)


class FutureRanking(Score):
    """How often a prediction is nearer to the true future than to another frame of its episode. Chance is 0.5."""

    name = "future_ranking"
    title = "Future ranking"
    direction = "higher"
    needs = "prediction"
    bounds = (0, 1)
    floor = "nothing_moves"

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        distances = _prediction(rollout).frame_distances
        if distances is None:
            return None
        # 1 where the other frame lies further away, 0 where it lies nearer, and a half for a tie.
        wins = (1 + np.sign(distances.to_others - distances.to_truth[..., None])) / 2
        return statistics.row_means(wins.reshape(-1, wins.shape[-1])).reshape(wins.shape[:-1])

    def retention(self, records: Records, nominal: Records) -> Estimate | None:
        return _share_of_gain(records[self.name] - 0.5, nominal[self.name] - 0.5)


class SurpriseAuroc(Metric):
    """How well the model's one-step error tells this scenario from nominal. Chance is 0.5."""

    name = "surprise_auroc"
    title = "Surprise AUROC"
    record = "surprise"
    needs = "prediction"
    in_table = False

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        prediction = _prediction(rollout)
        if prediction.one_step is None:
            return None
        return _distances(prediction.one_step, prediction.latents)[:, 1:]

    def estimate(self, records: Records, nominal: Records | None) -> Estimate | None:
        return statistics.auroc(records["surprise"], nominal["surprise"]) if nominal else None


class LatentTravel(Metric):
    """How far an episode's own motion moves the latent from where it began."""

    name = "latent_travel"
    title = "Latent travel"
    needs = "prediction"
    bounds = (0, math.inf)
    in_table = False

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        latents = _prediction(rollout).latents
        return _distances(latents[:, 1:], latents[:, :1])


class LatentShift(Metric):
    """How far the scenario moves the latent of the same state, over the nominal latent travel."""

    name = "latent_shift"
    title = "Latent shift"
    needs = "prediction"
    bounds = (0, math.inf)
    in_table = False

    def compute(self, rollout: Rollout) -> np.ndarray | None:
        own = _prediction(rollout)
        nominal = rollout.nominal
        if nominal is None or own.true_states is None or nominal.true_states is None:
            return None
        if not np.array_equal(own.true_states, nominal.true_states, equal_nan=True):
            return None
        return _distances(own.latents, nominal.latents)

    def estimate(self, records: Records, nominal: Records | None) -> Estimate | None:
        return statistics.ratio(records[self.name], nominal[LatentTravel.name]) if nominal else None


SCORES: tuple[Score, ...] = (Success(), Return(), PredictionError(), FutureRanking())
"""The headline of an evaluation is the first of these that suits its env and agent."""

BUILT_IN: tuple[Metric, ...] = (
    *SCORES,
    FinalSuccess(),
    StepsToGoal(),
    ReturnCvar(),
    PredictionErrorCvar(),
    LatentShift(),
    LatentTravel(),
    SurpriseAuroc(),
)


def added_metrics(given: Sequence[Metric | type[Metric] | str]) -> list[Metric]:
    """The user's metrics, from instances, classes or names. One that is built in is measured anyway."""
    taken = {name for metric in BUILT_IN for name in (metric.name, metric.record)}
    metrics = []
    for each in given:
        if isinstance(each, str):
            import_named(each)
            each = METRICS.find(each)
        metric = each() if isinstance(each, type) and issubclass(each, Metric) else each
        if not isinstance(metric, Metric):
            raise ValueError(f"A metric is a subclass of stable_worldmodel.evaluation.Metric, not {each!r}.")
        if any(type(metric) is type(built_in) for built_in in BUILT_IN):
            continue
        name = metric.info().name
        if name in taken:
            raise ValueError(f"Two metrics are named {name!r}; give {type(metric).__name__} another name.")
        taken.add(name)
        metrics.append(metric)
    return metrics
