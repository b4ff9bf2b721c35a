"""Which of a dataset's rows and columns an export to LeRobot holds, under which names, and their statistics."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stable_worldmodel.data.formats.lerobot import INDICES
from stable_worldmodel.data.identity import EPISODE_ID, episode_ids
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.rows import rows_of
from stable_worldmodel.episode import holds_images, padding

_USUAL_FPS = 10
_OUTCOMES = {
    "reward": "next.reward",
    "success": "next.success",
    "terminated": "next.terminated",
    "truncated": "next.truncated",
}
_REMADE = (*INDICES, "task", "step_idx", "ep_idx", "episode_idx", EPISODE_ID)


@dataclass(frozen=True)
class Plan:
    """Attributes:
    lengths: each episode's number of exported rows.
    cameras, vectors, outcomes: LeRobot's name of a column, to ours. An outcome is taken from the following row.
    task_indices: for each row of the source, its place in `tasks`.
    """

    reader: EpisodeReader
    lengths: np.ndarray
    ids: np.ndarray
    cameras: dict[str, str]
    vectors: dict[str, str]
    outcomes: dict[str, str]
    tasks: list[str]
    task_indices: np.ndarray
    fps: int
    video: bool

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def row_bytes(self) -> int:
        return sum(int(np.prod(column.shape[1:])) * column.dtype.itemsize for column in self.reader.columns.values())

    def source_rows(self, episodes: np.ndarray) -> np.ndarray:
        return rows_of(self.reader.offsets[episodes], self.lengths[episodes])

    def tasks_of(self, episode: int) -> list[str]:
        return [self.tasks[index] for index in np.unique(self.task_indices[self.source_rows(np.array([episode]))])]

    def columns(self, episodes: np.ndarray) -> dict[str, np.ndarray]:
        """All but the cameras, as (rows, entries)."""
        rows = self.source_rows(episodes)
        episode_index = np.repeat(episodes, self.lengths[episodes])
        frame_index = rows - self.reader.offsets[episode_index]
        following = np.minimum(rows + 1, (self.reader.offsets + self.reader.lengths - 1)[episode_index])
        columns = {name: self.reader.read(ours, rows) for name, ours in self.vectors.items()}
        for name, ours in self.outcomes.items():
            outcome = self.reader.read(ours, following)
            outcome[following == rows] = 0
            columns[name] = outcome
        columns |= {
            EPISODE_ID: self.ids[episode_index],
            "timestamp": (frame_index / self.fps).astype(np.float32),
            "frame_index": frame_index,
            "episode_index": episode_index,
            "index": self.first_rows[episode_index] + frame_index,
            "task_index": self.task_indices[rows],
        }
        return {name: values.reshape(len(rows), -1) for name, values in columns.items()}

    def features(self) -> dict[str, Any]:
        features: dict[str, Any] = {}
        for name, ours in self.cameras.items():
            height, width, _ = self.reader.columns[ours].shape[1:]
            dtype = "video" if self.video else "image"
            features[name] = {"dtype": dtype, "shape": [height, width, 3], "names": ["height", "width", "channels"]}
        for name, values in self.columns(np.array([0])).items():
            dtype = "string" if values.dtype.kind == "O" else values.dtype.name
            features[name] = {"dtype": dtype, "shape": [values.shape[1]], "names": None}
        return features


def plan_export(reader: EpisodeReader, video: bool, fps: int | None, task: str | None) -> Plan:
    last_actions = reader.read("action", reader.offsets + reader.lengths - 1)
    blank = padding(last_actions.shape, last_actions.dtype)
    lengths = reader.lengths - 1 if np.array_equal(last_actions, blank, equal_nan=True) else reader.lengths
    if not lengths.all():
        raise ValueError(f"Episode {lengths.argmin()} of {reader.path} has no step to export.")

    images = [name for name, column in reader.columns.items() if holds_images(column)]
    others = [name for name in reader.columns if name not in (*images, *_OUTCOMES, *_REMADE)]
    observed = [name for name in reader.observations or ("observation", "state", "proprio") if name in others]
    tasks, task_indices = _tasks(reader, task)
    return Plan(
        reader=reader,
        lengths=lengths,
        ids=episode_ids(reader),
        cameras={_camera_name(name): name for name in images},
        vectors={_vector_name(name, observed): name for name in others},
        outcomes={name: ours for ours, name in _OUTCOMES.items() if ours in reader.columns and name not in others},
        tasks=tasks,
        task_indices=task_indices,
        fps=fps or max(round(_own_fps(reader)), 1),
        video=video,
    )


def _camera_name(name: str) -> str:
    return name if name.startswith("observation.") else f"observation.images.{name.removeprefix('pixels.')}"


def _vector_name(name: str, observed: Sequence[str]) -> str:
    """LeRobot's policies read `observation.state`: the column called `state`, or else the first observed one."""
    if name not in observed or name.startswith("observation."):
        return name
    main = next((each for each in ("observation.state", "state") if each in observed), observed[0])
    return "observation.state" if name == main else f"observation.{name}"


def _tasks(reader: EpisodeReader, task: str | None) -> tuple[list[str], np.ndarray]:
    if task is None and "task" in reader.columns:
        texts, indices = np.unique(reader.get_col_data("task"), return_inverse=True)
        return [str(text) for text in texts], indices.ravel()
    env = reader.origin.world.env_name if reader.origin else reader.path.stem
    return [task or env], np.broadcast_to(np.int64(0), reader.lengths.sum())


def _own_fps(reader: EpisodeReader) -> float:
    if reader.origin is not None:
        with closing(reader.origin.world.make_env()) as env:
            return env.fps
    return (reader.recording and reader.recording.fps) or _USUAL_FPS


@dataclass(frozen=True)
class Statistics:
    """Of each entry of a column, as LeRobot's policies normalize by them."""

    count: int
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Statistics:
        values = rows.astype(float)
        return cls(len(values), values.min(0), values.max(0), values.mean(0), values.var(0))

    @classmethod
    def of_frames(cls, frames: np.ndarray) -> Statistics:
        """Per channel, from 0 to 1 and shaped (3, 1, 1), over every fourth pixel each way."""
        pixels = cls.of(frames[:, ::4, ::4].reshape(-1, 3, 1, 1) / 255)
        return cls(len(frames), pixels.low, pixels.high, pixels.mean, pixels.variance)

    @classmethod
    def pooled(cls, parts: Sequence[Statistics]) -> Statistics:
        counts = [part.count for part in parts]
        mean = np.average([part.mean for part in parts], axis=0, weights=counts)
        variance = np.average([part.variance + (part.mean - mean) ** 2 for part in parts], axis=0, weights=counts)
        low = np.min([part.low for part in parts], axis=0)
        high = np.max([part.high for part in parts], axis=0)
        return cls(sum(counts), low, high, mean, variance)

    def to_json(self) -> dict[str, Any]:
        arrays = {"min": self.low, "max": self.high, "mean": self.mean, "std": np.sqrt(self.variance)}
        return {**{name: values.tolist() for name, values in arrays.items()}, "count": [self.count]}
