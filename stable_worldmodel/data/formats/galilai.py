"""The Lance, video and folder formats of galilai-group/stable-worldmodel. Their rows mean what ours do."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.data.formats import arrays, pictures
from stable_worldmodel.data.formats.base import Episode, Format, Frames
from stable_worldmodel.episode import LABEL

_LANCE_ROWS = 256
_FLAGS = ("terminated", "truncated", "success")


class GalilaiLance(Format):
    """A row a step, with images as JPEG, all else as flat lists of float32, and underscores for dots in names."""

    name = "Lance"

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / "_versions").is_dir()

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        with arrays.reading(path):
            self._table = checks.require("lance", "lance").dataset(path)
            numbers = self._table.to_table(columns=["episode_idx"])["episode_idx"]
        self.count = len(numbers.unique())

    def episodes(self) -> Iterator[Episode]:
        for _, table in arrays.by_episode(self._batches(), "episode_idx"):
            table = table.sort_by("step_idx")
            yield {_dotted(name): self._column(table, name) for name in table.column_names}

    def _batches(self) -> Iterator[Any]:
        with arrays.reading(self.path):
            yield from self._table.to_batches(batch_size=_LANCE_ROWS, batch_readahead=2, fragment_readahead=1)

    def _column(self, table: Any, name: str) -> np.ndarray | Frames:
        if "binary" in str(table[name].type):
            return pictures.encoded_frames(table[name].to_pylist(), f"{name} of {self.path}")
        values = arrays.as_array(table[name], name)
        if name in _FLAGS:
            return values.ravel() > 0
        return values.ravel() if name == "reward" else values


def _dotted(name: str) -> str:
    """`variation_agent_start_position` as the label `variation.agent.start_position`."""
    return name.replace("_", ".", 2) if name.startswith(LABEL.replace(".", "_")) else name


class GalilaiFolder(Format):
    """One `.npz` file a column, and for each camera a folder with a video an episode or an image a step."""

    name = "folder of arrays"

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / "ep_len.npz").is_file()

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        self._arrays = {file.stem: arrays.NpzArray(file, "arr_0", self.open_files) for file in path.glob("*.npz")}
        lengths = self._arrays.pop("ep_len")
        self._lengths = lengths.take(lengths.shape[0])
        offsets = self._arrays.pop("ep_offset", None)
        if offsets and not np.array_equal(offsets.take(offsets.shape[0]), self._lengths.cumsum() - self._lengths):
            raise ValueError(f"In {path}, ep_offset does not lay the episodes end to end.")
        self.count = len(self._lengths)
        self._file_names = {}
        for folder in path.iterdir():
            example = next(folder.glob("ep_*"), None) if folder.is_dir() else None
            if folder.name in without:
                self.unread.append(folder.name)
            elif example:
                self._file_names[folder.name] = re.sub(r"\d+(?=[_.])", "{}", example.name)

    def episodes(self) -> Iterator[Episode]:
        for number, length in enumerate(self._lengths.tolist()):
            yield {
                **{name: array.take(length) for name, array in self._arrays.items()},
                **{camera: self._frames(camera, number, length) for camera in self._file_names},
            }

    def _frames(self, camera: str, episode: int, length: int) -> Frames:
        folder = self.path / camera
        pattern = self._file_names[camera]
        if "_step_" in pattern:
            return pictures.encoded_frames([folder / pattern.format(episode, t) for t in range(length)], str(folder))
        video = folder / pattern.format(episode)
        times = pictures.frame_times(video)
        if len(times) != length:
            raise ValueError(f"The video {video} is cut off or too long: it has {len(times)} frames for {length} rows.")
        return pictures.video_frames(video, times, tolerance=pictures.EXACT)
