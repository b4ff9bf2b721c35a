"""What a metric reads: a batch of test episodes in one scenario, live or recorded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stable_worldmodel.episode import CLEAN, Episodes
from stable_worldmodel.world.scoring import EpisodeScores, score_episodes


@dataclass(frozen=True)
class Trajectories:
    """Episodes as arrays of (episodes, steps, ...). Step 0 is the reset."""

    episodes: Episodes

    @property
    def steps(self) -> np.ndarray:
        """0, 1, ..., up to the last step of the longest episode."""
        return np.arange(self.episodes.lengths.max())

    def __contains__(self, column: str) -> bool:
        return column in self.episodes.columns

    def read(self, column: str, steps: np.ndarray | None = None) -> np.ndarray:
        """A column of a dataset, such as `state` or `reward`. Past an episode's end, its last row repeats."""
        rows = self.rows(self.steps if steps is None else steps)
        values = self.episodes.columns[column][rows.ravel()]
        return values.reshape(*rows.shape, *values.shape[1:])

    def true_values(self, column: str, steps: np.ndarray | None = None) -> np.ndarray:
        """As `read`, but a vector is as it was before the observation shifts."""
        name = column.removeprefix(CLEAN)
        return self.read(CLEAN + name if CLEAN + name in self else name, steps)

    def rows(self, steps: np.ndarray) -> np.ndarray:
        """Where these steps of each episode lie in the flat columns."""
        last = self.episodes.lengths[:, None] - 1
        return self.episodes.offsets[:, None] + np.minimum(steps, last)

    def reaches(self, steps: np.ndarray) -> np.ndarray:
        """(episodes, steps): whether an episode lasted until that step."""
        return steps < self.episodes.lengths[:, None]

    @property
    def actions(self) -> np.ndarray:
        """(episodes, steps, action size) floats, NaN past an episode's end."""
        steps = self.steps[:-1]
        taken = self.reaches(steps + 1)
        actions = self.read("action", steps).reshape(*taken.shape, -1)
        return np.where(taken[..., None], actions, np.nan)

    @property
    def diverged(self) -> np.ndarray:
        """Which episodes ended early because their simulation blew up."""
        return self.episodes.diverged

    @cached_property
    def scores(self) -> EpisodeScores:
        """Returns and successes, as `World.evaluate` counts them."""
        return score_episodes(self.episodes)


@dataclass(frozen=True)
class FrameDistances:
    """How far each predicted latent lies from frames of its episode, by the model's own distance.

    Attributes:
        to_truth: (episodes, horizon), to the frame that really followed.
        to_others: (episodes, horizon, frames), to frames from other times. NaN fills up.
    """

    to_truth: np.ndarray
    to_others: np.ndarray


@dataclass(frozen=True)
class Prediction:
    """What a model makes of a replay. Arrays are (episodes, horizon + 1, ...), at every `frameskip`-th step.

    Attributes:
        latents: its encoding of each observation. NaN past an episode's end.
        open_loop: the latents that it predicts from the first observation and the actions alone.
        one_step: each latent as predicted from the observations just before it.
        true_states: the quantities in which predictions are scored. NaN past an episode's end.
        predicted_states: the probe's reading of `open_loop`.
        frame_distances: for recorded episodes.
        diverged: (episodes,), where `open_loop` is not finite. Such a prediction counts as the worst possible.
    """

    latents: np.ndarray
    open_loop: np.ndarray | None = None
    one_step: np.ndarray | None = None
    true_states: np.ndarray | None = None
    predicted_states: np.ndarray | None = None
    frame_distances: FrameDistances | None = None
    diverged: np.ndarray | None = None


@dataclass(frozen=True)
class Rollout:
    """Attributes:
    replay: the test set's own actions, played open loop or read from a file, as the agent observes them.
    control: the same starts with the agent in control. None where it cannot act, as in a recording.
    prediction: None for a plain policy.
    nominal: the prediction for the same episodes in the nominal scenario. None in that scenario itself.
    """

    replay: Trajectories
    control: Trajectories | None = None
    prediction: Prediction | None = None
    nominal: Prediction | None = None
