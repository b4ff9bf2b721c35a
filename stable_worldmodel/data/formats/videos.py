"""A user's own folder: for each episode a table of actions, and a video from each camera."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stable_worldmodel.data.formats import pictures, steps, tables
from stable_worldmodel.data.formats.base import Episode, Format, Frames, listed

_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
_OUTCOMES = {name: name for name in ("reward", "terminated", "truncated", "success")}
_ONLY_CAMERA = "pixels"


class Videos(Format):
    name = "folder of videos"

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_dir() and bool(_files(path, _VIDEO_SUFFIXES))

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        episodes = _pair(_files(path, tables.SUFFIXES), _files(path, _VIDEO_SUFFIXES))
        self._cameras = {table: _name_cameras(table, videos) for table, videos in episodes.items()}
        found = sorted({name for cameras in self._cameras.values() for name in cameras})
        names = [name for name in found if name not in without]
        self.unread = [name for name in found if name in without]
        for table, cameras in self._cameras.items():
            missing = [name for name in names if name not in cameras]
            if missing:
                raise ValueError(f"The video of {table} is missing (camera {listed(missing)}).")
        self.count = len(episodes)
        vectors = [name for name, values in tables.read_table(next(iter(episodes))).items() if values.ndim == 2]
        self.observations = [*names, *(name for name in vectors if name != "action")]

    def episodes(self) -> Iterator[Episode]:
        for table, cameras in self._cameras.items():
            rows = tables.read_table(table)
            frames = {name: _frames(video, table, rows) for name, video in cameras.items() if name not in self.without}
            has_last = any(len(each) > len(rows["action"]) for each in frames.values())
            further = {name: values for name, values in rows.items() if name not in ("action", *_OUTCOMES)}
            numbers = {name: values for name, values in further.items() if values.dtype.kind != "O"}
            texts = {name: values for name, values in further.items() if name not in numbers}
            if has_last:
                self.padded = list(numbers)
                texts = {name: np.append(values, values[-1:]) for name, values in texts.items()}
            yield {
                "action": rows["action"],
                **steps.outcomes(rows, _OUTCOMES, has_last),
                **steps.others(numbers, has_last),
                **texts,
                **frames,
            }


def _files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """In the order that a person would count them, episode 2 before episode 10."""
    found = [
        path
        for path in folder.rglob("*")
        if path.suffix.casefold() in suffixes
        if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
    ]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).casefold()))


def _pair(table_files: list[Path], videos: list[Path]) -> dict[Path, list[Path]]:
    """A video belongs to the only table in its folder, or else to the one that its name starts with."""
    by_folder: dict[Path, list[Path]] = {}
    by_name: dict[str, list[Path]] = {}
    for table in table_files:
        by_folder.setdefault(table.parent, []).append(table)
        by_name.setdefault(table.stem.casefold(), []).append(table)
    episodes: dict[Path, list[Path]] = {table: [] for table in table_files}
    for video in videos:
        stem = video.stem.casefold()
        starts = [stem, *(stem[: cut.start()] for cut in reversed(list(re.finditer(r"[._ -]", stem))))]
        named = next((by_name[start] for start in starts if start in by_name), [])
        beside = by_folder.get(video.parent, [])
        choices = [table for table in named if table in beside] or (beside if len(beside) == 1 else named)
        if len(choices) != 1:
            raise ValueError(f"{video} has no table of actions; give it one called {video.stem}.csv.")
        episodes[choices[0]].append(video)
    return episodes


def _name_cameras(table: Path, videos: list[Path]) -> dict[str, Path]:
    """What a video's name adds to its table's is the camera; for videos of one name, their folder is."""
    cameras: dict[str, Path] = {}
    for video in videos:
        is_named_after = video.stem.casefold().startswith(table.stem.casefold())
        name = video.stem[len(table.stem) :].strip("._ -") if is_named_after else video.stem
        if len(videos) == 1 and not (is_named_after and name):
            name = _ONLY_CAMERA
        name = name or video.parent.name
        if name in cameras:
            raise ValueError(f"{video} and {cameras[name]} are both the camera {name!r} of {table}.")
        cameras[name] = video
    return cameras


def _frames(video: Path, table: Path, rows: dict[str, np.ndarray]) -> Frames:
    """The frames nearest to the rows' times; without times, a frame a row, and perhaps one after the last."""
    shown = pictures.frame_times(video)
    count = len(rows["action"])
    if tables.TIME not in rows:
        if len(shown) not in (count, count + 1):
            raise ValueError(
                f"The video {video} is cut off, or does not match {table}: it has {len(shown)} frames for {count} "
                "rows. If it runs at another rate, give the table a timestamp column, in seconds."
            )
        return pictures.video_frames(video, shown, tolerance=pictures.EXACT)
    times = rows[tables.TIME]
    if times.dtype.kind == "O" or not (np.diff(times) >= 0).all():
        raise ValueError(f"The timestamps in {table} must be rising numbers: seconds since the video's start.")
    frame_period = np.diff(shown).max(initial=pictures.EXACT)
    if times[-1] > shown[-1] - shown[0] + 0.75 * frame_period:
        raise ValueError(
            f"The video {video} is cut off, or the timestamps in {table} are not seconds since its start: "
            f"it ends at {shown[-1] - shown[0]:.3f} s, and they at {times[-1]:.3f}."
        )
    return pictures.video_frames(video, shown[0] + times, tolerance=frame_period)
