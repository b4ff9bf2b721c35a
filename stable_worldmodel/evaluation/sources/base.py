"""What the evaluator asks of a source of episodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch

from stable_worldmodel import spaces
from stable_worldmodel.data.novelty import Novelty
from stable_worldmodel.envs.settings import WorldSettings
from stable_worldmodel.episode import Arrays
from stable_worldmodel.evaluation.agent import Agent
from stable_worldmodel.evaluation.entries import Entry
from stable_worldmodel.evaluation.pictures import Pictures, thumbnails
from stable_worldmodel.evaluation.prediction import StateReader, predict, with_states
from stable_worldmodel.evaluation.rollouts import Prediction, Rollout, Trajectories
from stable_worldmodel.evaluation.testsets import TestSet
from stable_worldmodel.shifts import ShiftSpec

_FRAME_BYTES_AT_ONCE = 2**28
_MAX_BATCH = 1024
_CHECKED_EPISODES = (2, 32)  # most scenarios show their effect in two


class EpisodeSource(ABC):
    """Runs an agent through a test set. `index` is a scenario's, and `rows` are episodes of the test set.

    Attributes:
        space: the factors that scenarios can change.
        state_reader: None where there is no true state to score predictions against.
        acts: whether the agent takes control.
        data: the name of the dataset that the episodes come from.
    """

    agent: Agent
    testset: TestSet
    space: spaces.Dict
    state_reader: StateReader | None
    acts = False
    data: str | None = None

    @abstractmethod
    def replay(self, index: int, rows: np.ndarray, steps: int | None = None) -> Trajectories:
        """The test set's actions under the scenario, for `goal_offset` steps or, where it can, for `steps`."""

    @abstractmethod
    def novelty(self, index: int) -> Novelty:
        """How the scenario's episodes relate to what training saw."""

    @abstractmethod
    def entries(self) -> list[Entry]:
        """What the agent observes."""

    @abstractmethod
    def identity(self) -> str:
        """What, besides the test set and the agent, its rollouts depend on."""

    @abstractmethod
    def frame_bytes(self) -> int:
        """The memory that the frames of one episode take."""

    def control(self, index: int, rows: np.ndarray) -> Trajectories | None:
        """The agent, closed loop."""
        return None

    def control_baselines(self, index: int, rows: np.ndarray) -> dict[str, Trajectories]:
        """The policies that give its score a floor and a ceiling, by name."""
        return {}

    def baseline_key(self, index: int) -> str:
        """The same for scenarios whose `control_baselines` are."""
        return ""

    @property
    def episode_of(self) -> np.ndarray:
        """For each row of the test set, the number of the independent episode that it belongs to."""
        return np.arange(len(self.testset.seeds))

    def world_settings(self) -> WorldSettings | None:
        return None

    def for_another_process(self) -> Callable[[], EpisodeSource]:
        """What makes a source with the same rollouts there. Only one that `acts` is slow enough to need it."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 (a source may hold nothing)
        """Let go of the env or the file."""

    def shifts(self, index: int) -> list[ShiftSpec]:
        suite = self.testset.suite
        return [*suite.shifts, *suite.scenarios[index].shifts]

    def batch_size(self) -> int:
        return max(1, min(_FRAME_BYTES_AT_ONCE // max(self.frame_bytes(), 1), _MAX_BATCH))

    def rollout(self, index: int, rows: np.ndarray, nominal: Prediction | None = None) -> Rollout:
        replay = self.replay(index, rows)
        return Rollout(replay, self.control(index, rows), self.predict(rows, replay), nominal)

    def predict(self, rows: np.ndarray, replay: Trajectories) -> Prediction | None:
        model = self.agent.model
        if model is None:
            return None
        prediction = predict(model, replay, self.testset.actions[rows])
        return with_states(prediction, model, replay, self.state_reader) if self.state_reader else prediction

    def nothing_moves(self, rows: np.ndarray, prediction: Prediction) -> Prediction:
        """The floor of a prediction: all stays as it was at the start."""
        states = prediction.true_states
        return Prediction(
            latents=prediction.latents,
            open_loop=np.broadcast_to(prediction.latents[:, :1], prediction.latents.shape),
            true_states=states,
            predicted_states=None if states is None else np.broadcast_to(states[:, :1], states.shape),
        )

    def require_effect(self, index: int, nominal_views: dict[int, Arrays]) -> None:
        """Raise if a scenario cannot run, or is the nominal one in all that is scored. `nominal_views` is a cache."""
        for count in dict.fromkeys(min(count, len(self.testset.seeds)) for count in _CHECKED_EPISODES):
            if count not in nominal_views:
                nominal_views[count] = self._view(0, count)
            if index == 0 or self._shifts_a_goal(index):
                self.replay(index, np.arange(count))
                return
            own = self._view(index, count)
            if any(not np.array_equal(own[name], nominal_views[count][name], equal_nan=True) for name in own):
                return
        if self.acts:
            raise ValueError("it changes nothing that the model reads or that the env does.")
        raise ValueError("it changes nothing that a prediction depends on: the first observation and the true states.")

    def _shifts_a_goal(self, index: int) -> bool:
        return False

    def _view(self, index: int, count: int) -> Arrays:
        """All that the scores of a scenario's first episodes depend on."""
        testset = self.testset
        length = max(testset.budget, testset.goal_offset) if self.acts else testset.goal_offset
        replay = self.replay(index, np.arange(count), length)
        steps = np.arange(0, length + 1, self.agent.frameskip)
        observed = self._observed_keys()
        view = {key: replay.read(key, steps if self.acts else steps[:1]) for key in observed if key in replay}
        truths = ["sim_state", "goal_state", "reward"] if self.acts else ["sim_state"]
        truths += [self.state_reader.column] if self.state_reader else []
        return view | {f"true {name}": replay.true_values(name, steps) for name in truths if name in replay}

    def _observed_keys(self) -> Sequence[str]:
        return self.agent.reads or ()

    def pictures(self, index: int, rows: np.ndarray, rollout: Rollout) -> Pictures:
        """Of the first episode, if it is among `rows`."""
        if rows[0] != 0:
            return Pictures()
        steps = np.arange(0, self.testset.goal_offset + 1, self.agent.frameskip)
        shown = self.frames(index, rollout.replay, rollout.replay.rows(steps)[0])
        prediction = rollout.prediction
        if prediction is None or prediction.open_loop is None:
            return Pictures(shown)
        return Pictures(
            shown,
            imagined=self._decoded(prediction.open_loop[0]),
            true_states=None if prediction.true_states is None else prediction.true_states[0],
            predicted_states=None if prediction.predicted_states is None else prediction.predicted_states[0],
        )

    def frames(self, index: int, trajectories: Trajectories, rows: np.ndarray) -> np.ndarray | None:
        """What the agent is shown in these rows: by its first camera, or by the first that the scenario shifts."""
        cameras = list(self.agent.model.spec.images) if self.agent.model else ["pixels"]
        shifted = [key for shift in self.shifts(index) for key in shift.keys or () if key in cameras]
        key = next((key for key in (*shifted, *cameras) if key in trajectories), None)
        return None if key is None else thumbnails(trajectories.episodes.columns[key][rows])

    @torch.no_grad()
    def _decoded(self, latents: np.ndarray) -> np.ndarray | None:
        model = self.agent.model
        if model is None or "decoder" not in model.heads:
            return None
        return thumbnails(model.heads["decoder"](torch.as_tensor(latents, device=model.device)).cpu().numpy())
