"""The built-in metrics of a model's predictions and latents."""

import math

import numpy as np

from stable_worldmodel.evaluation import statistics
from stable_worldmodel.evaluation.metrics.base import Metric, Records, Score, share_of_gain
from stable_worldmodel.evaluation.rollouts import Prediction, Rollout
from stable_worldmodel.evaluation.statistics import Estimate


def _prediction(rollout: Rollout) -> Prediction:
    assert rollout.prediction is not None, "the metric `needs` it"
    return rollout.prediction


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first - second, axis=-1)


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
        return share_of_gain(records[self.name] - 0.5, nominal[self.name] - 0.5)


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
