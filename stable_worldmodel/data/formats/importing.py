"""`import_dataset`: another library's dataset as one of ours."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stable_worldmodel._internal import checks, settings
from stable_worldmodel._internal.outputs import output_path
from stable_worldmodel._internal.parallel import cores, in_order
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.settings import ImageShape, typed
from stable_worldmodel.data.editing import merge_datasets
from stable_worldmodel.data.formats import pictures
from stable_worldmodel.data.formats.base import Episode, Format, Frames
from stable_worldmodel.data.formats.d4rl import D4RL
from stable_worldmodel.data.formats.flat import Flat
from stable_worldmodel.data.formats.galilai import GalilaiFolder, GalilaiLance
from stable_worldmodel.data.formats.lerobot import LeRobot
from stable_worldmodel.data.formats.minari import Minari
from stable_worldmodel.data.formats.ogbench import OGBench
from stable_worldmodel.data.formats.robomimic import Robomimic
from stable_worldmodel.data.formats.videos import Videos
from stable_worldmodel.data.hdf5.chunks import Spool
from stable_worldmodel.data.hdf5.journal import whole_file
from stable_worldmodel.data.hdf5.writing import pack
from stable_worldmodel.data.identity import EPISODE_ID
from stable_worldmodel.data.provenance import Header, Recording
from stable_worldmodel.data.writer import episodes_from
from stable_worldmodel.episode import Episodes, holds_images

FORMATS: tuple[type[Format], ...] = (
    LeRobot,
    GalilaiLance,
    GalilaiFolder,
    Minari,
    OGBench,
    Robomimic,
    D4RL,
    Videos,
    Flat,
)
"""A source is read by the first of these that recognises it."""

_MAX_THREADS = 32
_ESSENTIAL = ("action", "reward", "terminated", "truncated", "success", "task", EPISODE_ID)


@typed
def import_dataset(
    source: str | Path,
    out: str | Path,
    infos: bool = True,
    overwrite: bool = False,
    image_shape: ImageShape | None = None,
    without: list[str] | None = None,
) -> Path:
    """Convert a dataset from LeRobot, robomimic, LIBERO, OGBench, D4RL, Minari, galilai-group or a folder of videos.

    Args:
        source: its file or folder, or the id of a local Minari dataset. The format is told from the layout.
        out: the new dataset.
        infos: keep the columns that are no observation, action, outcome or task.
        overwrite: replace `out`.
        image_shape: resize every camera to this side, or (height, width).
        without: columns to leave out, such as a camera whose videos you lack.
    """
    path = Path(source).expanduser()
    kind = _format_of(path)
    if kind is Flat and image_shape is None and not without:
        return merge_datasets([path], out, overwrite)
    if output_path(out) == path.resolve():
        raise ValueError(f"An import keeps less than {source} holds, so it cannot take its place; choose another name.")
    shape = None if image_shape is None else settings.image_shape(image_shape)

    with whole_file(out, overwrite) as journal:
        dataset = kind(path, without or ())
        with dataset.open_files, progress_bar("Importing", dataset.count) as advance:
            if not dataset.count:
                raise ValueError(f"{source} holds no episodes.")
            threads = min(cores(), _MAX_THREADS)
            convert = partial(_converted, shape=shape)
            numbered = enumerate(_kept_columns(dataset, infos))
            with closing(in_order(ThreadPoolExecutor(threads), convert, numbered, lambda: threads)) as episodes:
                for episode in episodes:
                    journal.add(episode, _header(dataset, episode, shape))
                    advance(1)
    for note in dataset.notes:
        warnings.warn(note, stacklevel=3)
    return journal.path


def _format_of(path: Path) -> type[Format]:
    for kind in FORMATS:
        if kind.recognises(path):
            return kind
    if not path.exists():
        raise FileNotFoundError(f"There is no dataset at {path}.")
    raise ValueError(
        f"{path} is laid out as none of these: {', '.join(kind.name for kind in FORMATS)}. "
        "Give other data to swm.data.write_dataset, as arrays."
    )


def _kept_columns(dataset: Format, infos: bool) -> Iterator[Episode]:
    for episode in dataset.episodes():
        for name in dataset.without:
            if name not in episode and name not in dataset.unread:
                raise checks.unknown("column to leave out", name, [*episode, *dataset.unread])
        keeps_all = infos or not dataset.observations
        yield {
            name.replace("/", "."): values
            for name, values in episode.items()
            if name not in dataset.without and (keeps_all or name in (*dataset.observations, *_ESSENTIAL))
        }


def _converted(numbered: tuple[int, Episode], shape: tuple[int, int] | None) -> Episodes:
    """Decode, resize and compress an episode; this is most of the work."""
    number, episode = numbered
    columns: dict[str, Any] = dict(episode)
    for name, values in episode.items():
        if shape and isinstance(values, np.ndarray) and holds_images(values):
            values = pictures.array_frames((values, range(len(values))))
        if isinstance(values, Frames):
            columns[name] = Spool.of(pictures.blocks(values, shape))
    return pack(episodes_from(columns, number))


def _header(dataset: Format, episode: Episodes, shape: tuple[int, int] | None) -> Header:
    def stored(names: Any) -> tuple[str, ...]:
        return tuple(name for name in (name.replace("/", ".") for name in names) if name in episode.columns)

    recording = Recording(observations=stored(dataset.observations), padded=stored(dataset.padded), fps=dataset.fps)
    details = {"format": dataset.name, "name": dataset.path.name, "image_shape": shape, **dataset.about}
    return Header(recording=recording if recording.observations else None).after("import", **details)
