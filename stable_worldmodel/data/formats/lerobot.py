"""LeRobot v2 and v3: rows in Parquet files, and each camera in videos or as images in the rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel.data.formats import arrays, pictures, steps
from stable_worldmodel.data.formats.base import Episode, Format, Frames, listed

OUTCOMES = {"next.reward": "reward", "next.success": "success"}
INDICES = ("timestamp", "frame_index", "episode_index", "index", "task_index")
SHIFTS_FILE = "meta/swm_shifts.jsonl"
"""In an export of ours: the shifts that its episodes were recorded under."""

_NOT_OBSERVED = ("action", "next.", "reward", "done", "is_", "task", *INDICES)


@dataclass(frozen=True)
class _Clip:
    """Where one camera's frames of one episode lie."""

    path: Path
    start: float = 0.0


class LeRobot(Format):
    name = "LeRobot"

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / "meta" / "info.json").is_file()

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        with arrays.reading(path / "meta" / "info.json"):
            self._info = json.loads((path / "meta" / "info.json").read_bytes())
        version = str(self._info.get("codebase_version"))
        if not version.startswith(("v2", "v3")) or not self._info.keys() >= {"features", "fps"}:
            raise ValueError(f"{path} is a LeRobot dataset of version {version}; v2 and v3 can be read.")
        self._is_v3 = version.startswith("v3")
        self.fps = float(self._info["fps"])
        self.about = {
            "version": version,
            "robot": self._info.get("robot_type"),
            "shifts": _json_lines(path / SHIFTS_FILE),
        }
        self._features = {key: each for key, each in self._info["features"].items() if key not in without}
        self.unread = [key for key in self._info["features"] if key in without]

        self._tasks = self._read_tasks()
        self._listed = self._read_episode_list()
        self._files = sorted(path.glob("data/**/*.parquet"))
        self._cameras = self._downloaded_cameras()
        self._clips = self._find_clips(self._present_episodes())
        self.count = len(self._clips)
        self.observations = self._observations()

    def _read_tasks(self) -> dict[int, str]:
        table = self.path / "meta" / "tasks.parquet"
        if not table.exists():
            return {row["task_index"]: row["task"] for row in _json_lines(table.with_suffix(".jsonl"))}
        rows = arrays.parquet_table(table).to_pylist()
        return {row["task_index"]: row.get("task") or row["__index_level_0__"] for row in rows}

    def _read_episode_list(self) -> dict[int, dict[str, Any]]:
        rows = _json_lines(self.path / "meta" / "episodes.jsonl")
        for file in sorted(self.path.glob("meta/episodes/**/*.parquet")):
            table = arrays.parquet_table(file)
            rows += table.select([name for name in table.column_names if not name.startswith("stats/")]).to_pylist()
        return {row["episode_index"]: row for row in rows}

    def _downloaded_cameras(self) -> list[str]:
        """A camera without even a folder was left out of the download. In any other, a missing video is an error."""
        cameras = [key for key, feature in self._features.items() if feature["dtype"] == "video"]
        folders = {folder.name for pattern in ("videos/*/", "videos/*/*/") for folder in self.path.glob(pattern)}
        for camera in cameras:
            if camera not in folders:
                del self._features[camera]
                self.notes.append(f"The videos of {camera} are missing from {self.path / 'videos'}, so it is left out.")
        return [camera for camera in cameras if camera in folders]

    def _present_episodes(self) -> list[int]:
        """The rows decide, since totals and splits are often stale."""
        columns = [arrays.parquet_table(file, ["episode_index"])["episode_index"] for file in self._files]
        numbers = np.concatenate([np.arange(0), *(arrays.as_array(column).ravel() for column in columns)])
        present, lengths = np.unique(numbers, return_counts=True)
        absent = sorted(self._listed.keys() - set(present.tolist()))
        if absent:
            self.notes.append(f"{len(absent):,} listed episodes have not been downloaded: {listed(absent)}.")
        uneven = [
            n for n, rows in zip(present, lengths, strict=True) if self._listed.get(n, {}).get("length", rows) != rows
        ]
        if uneven:
            self.notes.append(f"These episodes have other lengths than listed, and are taken whole: {listed(uneven)}.")
        claimed = (self._info.get("total_episodes"), self._info.get("total_frames"))
        if claimed != (len(present), len(numbers)):
            self.notes.append(
                f"info.json counts {claimed[0]} episodes and {claimed[1]} frames; "
                f"the files hold {len(present)} and {len(numbers)}."
            )
        return present.tolist()

    def _find_clips(self, episodes: list[int]) -> dict[int, dict[str, _Clip]]:
        unlisted = [number for number in episodes if number not in self._listed]
        if unlisted and self._is_v3 and self._cameras:
            raise ValueError(
                f"{self.path / 'meta' / 'episodes'} does not place episodes {listed(unlisted)} in a video."
            )
        return {number: {camera: self._clip(number, camera) for camera in self._cameras} for number in episodes}

    def _clip(self, episode: int, camera: str) -> _Clip:
        if self._is_v3:
            row = self._listed[episode]
            place = {name: row[f"videos/{camera}/{name}"] for name in ("chunk_index", "file_index")}
            start = row[f"videos/{camera}/from_timestamp"]
        else:
            place = {"episode_index": episode, "episode_chunk": episode // self._info.get("chunks_size", 1000)}
            start = 0.0
        path = self.path / self._info["video_path"].format(video_key=camera, **place)
        return _Clip(pictures.require_file(path), start)

    def _observations(self) -> list[str]:
        readable = [
            key
            for key, feature in self._features.items()
            if feature["dtype"] in ("video", "image") or (feature["dtype"] != "string" and len(feature["shape"]) < 2)
        ]
        named = [key for key in readable if key.startswith("observation")]
        return named or [key for key in readable if not key.startswith(_NOT_OBSERVED)]

    def episodes(self) -> Iterator[Episode]:
        for file in self._files:
            for number, table in arrays.by_episode(arrays.parquet_batches(file), "episode_index"):
                yield self._episode(number, table.sort_by("timestamp"), file)

    def _episode(self, number: int, table: Any, file: Path) -> Episode:
        names = [name for name in table.column_names if name not in self.without]
        images = [name for name in names if self._features.get(name, {}).get("dtype") == "image"]
        rows = {name: arrays.as_array(table[name], f"{name} in {file}") for name in names if name not in images}
        episode: Episode = {**rows, **steps.outcomes(rows, OUTCOMES, has_last_observation=False)}
        episode |= {name: self._images(table[name], f"{name} of {file}") for name in images}

        assert self.fps is not None
        times = arrays.as_array(table["timestamp"]).ravel().astype(float)
        for camera, clip in self._clips[number].items():
            episode[camera] = pictures.video_frames(clip.path, clip.start + times, tolerance=0.5 / self.fps)
        if self._tasks and "task_index" in rows:
            episode["task"] = np.array([self._tasks.get(index, "") for index in rows["task_index"].ravel()], object)
        return episode | _action(rows)

    def _images(self, column: Any, source: str) -> Frames:
        cells = column.to_pylist()
        return pictures.encoded_frames([cell["bytes"] or self.path / cell["path"] for cell in cells], source)


def _action(rows: dict[str, np.ndarray]) -> Episode:
    """`action`, also where the source calls it `actions` or has it in parts, such as `action.gripper`."""
    names = (
        ["action"] if "action" in rows else [name for name in rows if name.partition(".")[0] in ("action", "actions")]
    )
    if not names:
        return {}
    action = np.column_stack([rows[name].reshape(len(rows[name]), -1) for name in names])
    is_one_choice = action.dtype.kind in "iu" and action.shape[1] == 1
    return {"action": action[:, 0] if is_one_choice else action}


def _json_lines(path: Path) -> list[dict[str, Any]]:
    if not path.exists():
        return []
    with arrays.reading(path):
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
