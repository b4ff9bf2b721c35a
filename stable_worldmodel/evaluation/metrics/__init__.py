"""Metrics. Each is one small class: the built-in ones here, and any of the user's."""

from collections.abc import Sequence

from stable_worldmodel._internal.registry import import_named
from stable_worldmodel.evaluation.metrics import control, prediction
from stable_worldmodel.evaluation.metrics.base import METRICS, Metric, MetricInfo, Records, Score

__all__ = ["BUILT_IN", "METRICS", "SCORES", "Metric", "MetricInfo", "Records", "Score", "added_metrics"]

SCORES: tuple[Score, ...] = (
    control.Success(),
    control.Return(),
    prediction.PredictionError(),
    prediction.FutureRanking(),
)
"""The headline of an evaluation is the first of these that suits its env and agent."""

BUILT_IN: tuple[Metric, ...] = (
    *SCORES,
    control.FinalSuccess(),
    control.StepsToGoal(),
    control.ReturnCvar(),
    prediction.PredictionErrorCvar(),
    prediction.LatentShift(),
    prediction.LatentTravel(),
    prediction.SurpriseAuroc(),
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
