"""From a scenario's rollouts to each metric's values, episode by episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal.files import replacing
from stable_worldmodel.episode import Arrays
from stable_worldmodel.evaluation.metrics import Metric
from stable_worldmodel.evaluation.pictures import Pictures
from stable_worldmodel.evaluation.rollouts import Prediction, Rollout
from stable_worldmodel.evaluation.sources.base import EpisodeSource
from stable_worldmodel.evaluation.staging import batches
from stable_worldmodel.evaluation.statistics import row_means


@dataclass(frozen=True)
class Measurement:
    """What one scenario gave.

    Attributes:
        records: per metric, a value for each episode; NaN where it is left out. A floor's are under `<floor>.<name>`.
        by_step: the same for each episode and model step, for the metrics of prediction that have such values.
        diverged: the number of episodes in which the simulation or the prediction blew up.
        tests_prediction: False if every prediction had the input and the truth of the nominal one.
    """

    records: Arrays
    by_step: Arrays
    pictures: Pictures
    diverged: int
    tests_prediction: bool

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"diverged": self.diverged, "tests_prediction": self.tests_prediction}
        for part, entries in (("records", self.records), ("by_step", self.by_step), ("pictures", vars(self.pictures))):
            arrays |= {f"{part}/{name}": values for name, values in entries.items() if values is not None}
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Measurement:
        with np.load(path) as file:

            def part(name: str) -> Arrays:
                return {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{name}/")}

            pictures = Pictures(**part("pictures"))
            diverged = int(file["diverged"])
            return cls(part("records"), part("by_step"), pictures, diverged, bool(file["tests_prediction"]))


class Measurer:
    """Measures scenarios batch by batch. It keeps what several of them share: nominal predictions, and floors."""

    def __init__(self, source: EpisodeSource, metrics: Sequence[Metric], batch_size: int | None) -> None:
        self.source = source
        self.metrics = metrics
        self.batches = list(batches(len(source.testset.seeds), batch_size or source.batch_size()))
        self._nominal_predictions: dict[int, Prediction | None] = {}
        self._baseline_values: dict[tuple[str, int], Arrays] = {}

    def measure(self, index: int) -> Measurement:
        source = self.source
        values: list[Arrays] = []
        diverged = []
        pictures = Pictures()
        tests_prediction = index == 0
        baseline_key = source.baseline_key(index)
        for number, rows in enumerate(self.batches):
            rollout = source.rollout(index, rows, nominal=self._nominal_prediction(number) if index else None)
            if index == 0:
                self._nominal_predictions[number] = _for_comparing(rollout.prediction)
            values.append(self._values(rollout, rows) | self._floors(index, number, rollout, baseline_key))
            diverged.append(_diverged(rollout))
            tests_prediction = tests_prediction or _differs_from_nominal(rollout)
            if pictures.failure is None:
                pictures = pictures.filled_from(source.pictures(index, rows, rollout))

        keep = source.testset.scenes["keep"][index]
        records: Arrays = {}
        by_step: Arrays = {}
        for name in [name for name in values[0] if all(name in each for each in values)]:
            joined = np.concatenate([each[name] for each in values])
            joined[~keep] = np.nan
            if joined.ndim == 2:
                by_step[name] = np.column_stack([self._per_episode(step) for step in joined.T])
            records[name] = self._per_episode(row_means(joined) if joined.ndim == 2 else joined)
        diverged_episodes = np.unique(source.episode_of[np.concatenate(diverged) & keep])
        return Measurement(records, by_step, pictures, len(diverged_episodes), tests_prediction)

    def _per_episode(self, values: np.ndarray) -> np.ndarray:
        """Clips of one episode are averaged, so that intervals resample whole episodes."""
        episodes = self.source.episode_of
        known = np.isfinite(values)
        totals = np.bincount(episodes, np.where(known, values, 0))
        counts = np.bincount(episodes, known)
        return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)

    def _nominal_prediction(self, number: int) -> Prediction | None:
        if number not in self._nominal_predictions:  # after a resume
            rows = self.batches[number]
            self._nominal_predictions[number] = _for_comparing(self.source.predict(rows, self.source.replay(0, rows)))
        return self._nominal_predictions[number]

    def _floors(self, index: int, number: int, rollout: Rollout, baseline_key: str) -> Arrays:
        source = self.source
        rows = self.batches[number]
        key = (baseline_key, number)
        if key not in self._baseline_values:
            self._baseline_values[key] = {}
            for name, played in source.control_baselines(index, rows).items():
                self._baseline_values[key] |= self._values(Rollout(played, control=played), rows, floor=name)
        if rollout.prediction is None or rollout.prediction.open_loop is None:
            return self._baseline_values[key]
        still = Rollout(rollout.replay, prediction=source.nothing_moves(rows, rollout.prediction))
        return self._baseline_values[key] | self._values(still, rows, floor="nothing_moves")

    def _values(self, rollout: Rollout, rows: np.ndarray, floor: str | None = None) -> Arrays:
        values: Arrays = {}
        for metric in self.metrics:
            name = metric.record or metric.name
            name = f"{floor}.{name}" if floor else name
            applies = getattr(rollout, metric.needs) is not None and (metric.has_floors or not floor)
            computed = metric.compute(rollout) if applies and name not in values else None
            if computed is not None:
                values[name] = _checked(metric, computed, len(rows))
        return values


def _checked(metric: Metric, computed: Any, count: int) -> np.ndarray:
    """A metric's values as floats. Only a prediction has the same number of steps in every batch."""
    values = np.array(computed, float)
    if values.ndim not in (1, 2) or len(values) != count:
        raise ValueError(
            f"The metric {metric.name!r} must give an array of ({count},) or ({count}, steps), one row for each "
            f"episode of the batch; it gave {values.shape}."
        )
    if metric.interval == "proportion" and ((values < 0) | (values > 1)).any():
        raise ValueError(f"The metric {metric.name!r} is a proportion, but gave values outside 0 to 1.")
    if np.isinf(values).any() and metric.in_table:
        raise ValueError(f"The metric {metric.name!r} gave an infinite value; give NaN to leave an episode out.")
    return row_means(values) if values.ndim == 2 and metric.needs != "prediction" else values


def _for_comparing(prediction: Prediction | None) -> Prediction | None:
    return prediction and Prediction(prediction.latents, true_states=prediction.true_states)


def _differs_from_nominal(rollout: Rollout) -> bool:
    own = rollout.prediction
    nominal = rollout.nominal
    if own is None or nominal is None or not np.array_equal(own.latents[:, 0], nominal.latents[:, 0]):
        return True
    if own.true_states is None or nominal.true_states is None:
        return False
    return not np.array_equal(own.true_states, nominal.true_states, equal_nan=True)


def _diverged(rollout: Rollout) -> np.ndarray:
    parts = [part.diverged for part in (rollout.replay, rollout.control, rollout.prediction) if part is not None]
    return np.any([flags for flags in parts if flags is not None], axis=0)
