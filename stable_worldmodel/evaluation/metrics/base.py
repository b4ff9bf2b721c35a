"""What a metric is. Results, tables and the report know one only by what it declares."""

import inspect
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from stable_worldmodel._internal.registry import Registry
from stable_worldmodel._internal.settings import convert
from stable_worldmodel.evaluation import statistics
from stable_worldmodel.evaluation.rollouts import Rollout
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


def share_of_gain(gains: np.ndarray, nominal_gains: np.ndarray) -> Estimate | None:
    """None unless there surely is a nominal gain, since a share of next to nothing could be any number."""
    nominal = statistics.mean(nominal_gains)
    return statistics.ratio(gains, nominal_gains) if nominal and nominal.low > 0 else None
