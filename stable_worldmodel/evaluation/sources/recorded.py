"""Test episodes that are clips of a recording. Nothing can act in them, so only prediction is measured."""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch

from stable_worldmodel import spaces
from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data.identity import fingerprint
from stable_worldmodel.data.novelty import Novelty
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.episode import CLEAN, Episodes, LazyColumn, holds_images
from stable_worldmodel.evaluation.agent import Agent
from stable_worldmodel.evaluation.entries import Entry
from stable_worldmodel.evaluation.prediction import StateReader, frame_distances
from stable_worldmodel.evaluation.rollouts import FrameDistances, Prediction, Trajectories
from stable_worldmodel.evaluation.sources.base import EpisodeSource
from stable_worldmodel.evaluation.sources.held_out import held_out_episodes
from stable_worldmodel.evaluation.sources.restoring import read_finite
from stable_worldmodel.evaluation.staging import BUDGET, GOAL_OFFSET, batches
from stable_worldmodel.evaluation.suite import Suite
from stable_worldmodel.evaluation.testsets import TestSet
from stable_worldmodel.models import Probe, WorldModel
from stable_worldmodel.models.running import encode_arrays
from stable_worldmodel.shifts import shift_episodes, space_of

_CLIPS_PER_EPISODE = 4
"""For each of the suite's `episodes`. Where a file has fewer episodes, each gives more clips."""
_MAX_CLIPS_PER_EPISODE = 32
_OTHER_FRAMES = 32
_SAMPLE_ROWS = 2048
_ROWS_AT_ONCE = 128


def recorded_entries(model: WorldModel, reader: EpisodeReader) -> list[Entry]:
    model.spec.require_fit({key: reader.read(key, [0]) for key in reader.columns}, str(reader.path))
    rows = _spread_rows(reader, np.arange(len(reader.lengths)))
    return [
        Entry(key, is_image=True) if key in model.spec.images else Entry.measured(key, read_finite(reader, key, rows))
        for key in model.spec.keys
    ]


class RecordedSource(EpisodeSource):
    """Args: `state_column` is what predictions are scored against; by default the one that training probed."""

    def __init__(self, agent: Agent, suite: Suite, reader: EpisodeReader, state_column: str | None = None) -> None:
        assert agent.model is not None
        self.agent = agent
        self.model = agent.model
        self.reader = reader
        self.space = spaces.Dict()
        self.data = reader.path.name
        self._entries = recorded_entries(self.model, reader)
        _require_observation_shifts(suite, reader)

        suite = replace(suite, goal_offset=suite.goal_offset or GOAL_OFFSET, budget=suite.budget or BUDGET)
        assert suite.goal_offset is not None
        held_out = held_out_episodes(reader, agent.trained_on, suite.goal_offset, suite.seed)
        self.state_reader, held_out = self._state_reader(state_column, held_out)
        self._episodes = held_out[: suite.episodes]
        self.testset = self._clips(suite, suite.goal_offset)
        self._true_latents: dict[int, torch.Tensor] = {}

    def _state_reader(self, named: str | None, held_out: np.ndarray) -> tuple[StateReader | None, np.ndarray]:
        """The reader, and the held-out episodes that remain if a probe has to be fitted on some."""
        reader = self.reader
        card = self.model.card
        probed = (card.state_column or "").removeprefix(CLEAN) if card.probed else ""
        column = probed if named is None else checks.choose("state column", named, reader.columns)
        fits_probe = column == probed and column in reader.columns and self._size(column) == card.probed
        if named is None and not fits_probe:
            return None, held_out
        if reader.columns[column].dtype.kind not in "fiu" or holds_images(reader.columns[column]):
            raise ValueError(f"The state column must hold numbers, and {column!r} of {reader.path} does not.")

        @cache
        def sample() -> np.ndarray:
            return self._states(column, _spread_rows(reader, np.arange(len(reader.lengths))))

        if fits_probe:
            extrapolates = self.model.state_probe is not None and not self.model.state_probe.bounded
            return StateReader(column, np.asarray, self.model.read_state, sample, extrapolates), held_out
        fitted_on = np.flatnonzero(self.agent.trained_on.holds(reader))
        if len(fitted_on) == 0:
            if len(held_out) < 3:
                raise ValueError(f"{reader.path} has too few episodes to fit a probe for {column!r} and to test it.")
            fitted_on, held_out = np.split(held_out, [max(len(held_out) // 4, 1)])
        return StateReader(column, np.asarray, self._fitted_probe(column, fitted_on), sample), held_out

    def _size(self, column: str) -> int:
        return int(np.prod(self.reader.columns[column].shape[1:]))

    def _true_column(self, column: str) -> str:
        return CLEAN + column if CLEAN + column in self.reader.columns else column

    def _states(self, column: str, rows: np.ndarray) -> np.ndarray:
        return read_finite(self.reader, self._true_column(column), rows).reshape(len(rows), -1)

    def _fitted_probe(self, column: str, episodes: np.ndarray) -> Probe:
        rows = _spread_rows(self.reader, episodes)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            probe = Probe(self.model.latent_size, self._size(column)).to(self.model.device)
        states = torch.as_tensor(self._states(column, rows), dtype=torch.float32, device=self.model.device)
        probe.fit(self._encoded(rows), states)
        return probe

    def _encoded(self, rows: np.ndarray) -> torch.Tensor:
        """The latents of these rows as they are stored."""
        parts = []
        for some in batches(len(rows), _ROWS_AT_ONCE):
            observations = {key: read_finite(self.reader, key, rows[some]) for key in self.model.spec.keys}
            parts.append(encode_arrays(self.model, observations))
        return torch.cat(parts)

    def _clips(self, suite: Suite, steps: int) -> TestSet:
        """Several of each episode, spread evenly over it. `scenes['row']` says where they start."""
        per_episode = min(-(-_CLIPS_PER_EPISODE * suite.episodes // len(self._episodes)), _MAX_CLIPS_PER_EPISODE)
        rng = np.random.default_rng(suite.seed)
        starts = []
        for episode in self._episodes:
            room = self.reader.lengths[episode] - steps
            shares = (np.arange(per_episode) + rng.random()) / per_episode
            starts.append(self.reader.offsets[episode] + np.unique((shares * room).astype(int)))
        self._episode_of = np.repeat(np.arange(len(starts)), [len(each) for each in starts])
        rows = np.concatenate(starts)

        clip_rows = rows[:, None] + np.arange(steps + 1)
        for key in [*self.model.spec.vectors, *self._truth_columns()]:
            read_finite(self.reader, key, clip_rows)
        actions = read_finite(self.reader, "action", clip_rows[:, :-1])
        if not self.model.spec.discrete and actions[0, 0].size != self.model.spec.action_size:
            raise ValueError(f"The model was trained on other actions than those of {self.reader.path}.")
        shape = (len(suite.scenarios), len(rows))
        scenes = {"keep": np.ones(shape, bool), "row": np.broadcast_to(rows, shape)}
        seeds = episode_seeds(suite.seed, range(len(rows)), test=True)
        return TestSet(replace(suite, episodes=len(starts)), seeds, actions, scenes, skipped={})

    def _truth_columns(self) -> list[str]:
        if self.state_reader is None:
            return []
        return list(dict.fromkeys([self.state_reader.column, self._true_column(self.state_reader.column)]))

    @property
    def episode_of(self) -> np.ndarray:
        return self._episode_of

    def close(self) -> None:
        self.reader.close()

    def entries(self) -> list[Entry]:
        return self._entries

    def identity(self) -> str:
        return repr([fingerprint(self.reader), self._truth_columns()])

    def frame_bytes(self) -> int:
        return sum(self._size(key) for key in self.model.spec.keys) * (self.testset.goal_offset + 1)

    def _clip_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.testset.scenes["row"][0, rows, None] + np.arange(self.testset.goal_offset + 1)

    def replay(self, index: int, rows: np.ndarray, steps: int | None = None) -> Trajectories:
        clip_rows = self._clip_rows(rows)
        columns: dict[str, np.ndarray | LazyColumn] = {
            name: self._lazy_column(name, clip_rows.ravel()) for name in self.reader.columns
        }
        clips = Episodes(np.full(len(rows), clip_rows.shape[1]), columns)
        observed = {key: space_of(columns[key]) for key in self.model.spec.keys}
        shifts = self.agent.aimed(self.shifts(index), observed, goal_keys=None)
        seeds = self.testset.seeds[rows]
        return Trajectories(shift_episodes(clips, shifts, list(observed), seeds, stride=self.agent.frameskip))

    def _lazy_column(self, name: str, rows: np.ndarray) -> LazyColumn:
        column = self.reader.columns[name]
        return LazyColumn((len(rows), *column.shape[1:]), column.dtype, lambda some: self.reader.read(name, rows[some]))

    def predict(self, rows: np.ndarray, replay: Trajectories) -> Prediction | None:
        prediction = super().predict(rows, replay)
        assert prediction is not None and prediction.open_loop is not None
        return replace(prediction, frame_distances=self._distances(rows, prediction.open_loop))

    def nothing_moves(self, rows: np.ndarray, prediction: Prediction) -> Prediction:
        still = super().nothing_moves(rows, prediction)
        assert still.open_loop is not None
        return replace(still, frame_distances=self._distances(rows, still.open_loop.copy()))

    def _distances(self, rows: np.ndarray, open_loop: np.ndarray) -> FrameDistances:
        """To frames as they were recorded: a shift changes what the model is shown, not what is true."""
        frameskip = self.agent.frameskip
        future_rows = self._clip_rows(rows)[:, frameskip::frameskip]
        episodes = self._episodes[self._episode_of[rows]]
        shares = (np.arange(_OTHER_FRAMES) + 0.5) / _OTHER_FRAMES
        other_rows = self.reader.offsets[episodes, None] + (shares * self.reader.lengths[episodes, None]).astype(int)
        counts = np.abs(other_rows[:, None] - future_rows[..., None]) >= frameskip
        future = self._true_latents_of(future_rows)
        return frame_distances(self.model, open_loop[:, 1:], future, self._true_latents_of(other_rows), counts)

    def _true_latents_of(self, rows: np.ndarray) -> torch.Tensor:
        missing = np.array([row for row in np.unique(rows).tolist() if row not in self._true_latents], int)
        if len(missing):
            self._true_latents |= dict(zip(missing.tolist(), self._encoded(missing), strict=True))
        return torch.stack([self._true_latents[row] for row in rows.ravel().tolist()]).unflatten(0, rows.shape)

    def novelty(self, index: int) -> Novelty:
        seen = self.agent.seen
        tested = self.reader.subset(self._episodes)
        starts = tested.at_start(seen.start_column) if seen.start_column in tested.columns else None
        shifts = [*self.reader.shifts, *(shift.to_dict() for shift in self.shifts(index))]
        found = seen.novelty(tested.factors(), None, starts, shifts, self.agent.reads)
        if self._is_training_file:
            return replace(found, unknown=())  # its episodes were split at random
        return found + Novelty(unknown=("where the file was recorded",))

    @cached_property
    def _is_training_file(self) -> bool:
        """Whether these are the episodes that were set aside for validation."""
        split = self.model.card.split
        trained = np.flatnonzero(self.agent.trained_on.holds(self.reader))
        return len(trained) > 0 and set(self._episodes.tolist()) <= set(split.validation)


def _spread_rows(reader: EpisodeReader, episodes: np.ndarray) -> np.ndarray:
    """A sample of rows, evenly spaced over these episodes."""
    ends = np.cumsum(reader.lengths[episodes])
    positions = np.unique(np.linspace(0, ends[-1] - 1, _SAMPLE_ROWS).astype(int))
    which = np.searchsorted(ends, positions, "right")
    return reader.offsets[episodes][which] + positions - (ends - reader.lengths[episodes])[which]


def _require_observation_shifts(suite: Suite, reader: EpisodeReader) -> None:
    for scenario in suite.scenarios:
        shifts = [*suite.shifts, *scenario.shifts]
        if scenario.options() or suite.variation_values or any(shift.target != "observation" for shift in shifts):
            raise ValueError(
                f"{suite.source}, scenario {scenario.name!r}: {reader.path} cannot be replayed in an env, "
                "so only observation shifts can be applied to it."
            )
