"""HDF5 in the flat layout: ours, and that of galilai-group/stable-worldmodel."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stable_worldmodel.data.formats import pictures
from stable_worldmodel.data.formats.base import Episode, Format
from stable_worldmodel.data.identity import EPISODE_ID, episode_ids
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.episode import LazyColumn, holds_images


class Flat(Format):
    name = "flat HDF5"

    @staticmethod
    def recognises(path: Path) -> bool:
        """It is asked last, so that its reader says what is wrong with an HDF5 file that fits no other format."""
        return path.suffix.casefold() in (".h5", ".hdf5") or path.is_file()

    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        super().__init__(path, without)
        self._reader = self.open_files.enter_context(EpisodeReader(path))
        if self._reader.origin is not None:
            raise ValueError(f"A World collected {path}. To keep that record, resize it with `swm rerender`.")
        self.count = len(self._reader.lengths)
        self.about = {"shifts": self._reader.shifts}
        recording = self._reader.recording
        if recording is not None:
            self.observations = recording.observations
            self.padded = recording.padded
            self.fps = recording.fps

    def episodes(self) -> Iterator[Episode]:
        reader = self._reader
        images = {name: self._lazily(name) for name, column in reader.columns.items() if holds_images(column)}
        for first, length, identity in zip(reader.offsets, reader.lengths, episode_ids(reader), strict=True):
            rows = range(first, first + length)
            yield {
                **{name: reader.read(name, rows) for name in reader.columns if name not in images},
                **{name: pictures.array_frames((column, rows)) for name, column in images.items()},
                EPISODE_ID: np.full(length, identity),  # resizing changes the content that it follows from
            }

    def _lazily(self, name: str) -> LazyColumn:
        column = self._reader.columns[name]
        return LazyColumn(column.shape, column.dtype, lambda rows: self._reader.read(name, np.r_[rows]))
