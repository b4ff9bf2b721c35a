"""`export_dataset`: one of our datasets in LeRobot's format v3."""

import io
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import write_json, write_text
from stable_worldmodel._internal.outputs import OutputFolder
from stable_worldmodel._internal.parallel import cores, in_order
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.settings import between, typed
from stable_worldmodel.data.formats.lerobot import SHIFTS_FILE
from stable_worldmodel.data.formats.lerobot_columns import Plan, Statistics, plan_export
from stable_worldmodel.data.reader import EpisodeReader

_INFO = "meta/info.json"
_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FILES_A_CHUNK = 1000
_RAW_BYTES_A_FILE = 2**27
_BLOCK_BYTES = 2**24

# LeRobot reads the tasks with pandas, and takes their text from the table's index.
_TASKS_FOR_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": "task_index", "field_name": "task_index", "pandas_type": "int64", "numpy_type": "int64"},
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"},
    ],
}


@typed
def export_dataset(
    source: str | Path,
    out: str | Path,
    video: bool = False,
    fps: Annotated[int, between(1, 10_000)] | None = None,
    task: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a dataset in LeRobot's format v3. It has an action in every row, so a last row without one is left out.

    Args:
        source: the dataset.
        out: the folder.
        video: store cameras as H.264 videos, which are much smaller than the lossless PNG images but not exact.
        fps: steps a second; by default the recording's or the env's, or else 10.
        task: the text of every episode's task; by default the `task` column, or else the env's name.
        overwrite: replace an earlier export.
    """
    checks.require("pyarrow.parquet", "recordings")
    with EpisodeReader(source) as reader, OutputFolder(out, [_INFO]) as output:
        if (output.path / _INFO).exists() and not overwrite:
            raise ValueError(f"{out} holds an export. Choose another folder, or pass overwrite.")
        output.names = [*(name for name in output.written() if name.startswith(("data/", "videos/"))), _INFO]
        output.check()
        plan = plan_export(reader, video=video, fps=fps, task=task)
        with output.replacing(remove_others=True) as folder:
            _write_meta(folder, plan, _write_files(folder, plan))
    return output.path


@dataclass(frozen=True)
class _Written:
    """What the metadata says of one file's episodes."""

    episodes: list[dict[str, Any]]
    statistics: dict[str, Statistics]


def _write_files(folder: Path, plan: Plan) -> list[_Written]:
    """Each thread writes a data file, and its videos, for a group of episodes."""
    threads = cores()
    size = min(_RAW_BYTES_A_FILE, plan.row_bytes * int(plan.lengths.sum()) // threads + 1)
    files = (plan.first_rows * plan.row_bytes) // size
    groups = np.split(np.arange(len(plan.lengths)), np.flatnonzero(np.diff(files)) + 1)
    write = partial(_write_group, folder, plan)
    written = []
    with (
        progress_bar("Exporting", len(plan.lengths)) as advance,
        closing(in_order(ThreadPoolExecutor(threads), write, enumerate(groups), lambda: threads)) as results,
    ):
        for result in results:
            written.append(result)
            advance(len(result.episodes))
    return written


def _write_group(folder: Path, plan: Plan, numbered: tuple[int, np.ndarray]) -> _Written:
    import pyarrow as arrow

    number, episodes = numbered
    chunk_index, file_index = divmod(number, _FILES_A_CHUNK)
    place = {"chunk_index": chunk_index, "file_index": file_index}
    values = plan.columns(episodes)
    statistics = {name: Statistics.of(column) for name, column in values.items() if column.dtype.kind != "O"}
    table = {name: _arrow_column(column) for name, column in values.items()}
    for name in plan.cameras:
        parts: list[Statistics] = []
        frames = _frames(plan, name, episodes, parts)
        if plan.video:
            _write_video(folder / _VIDEO.format(video_key=name, **place), frames, plan.fps)
        else:
            image = arrow.struct([("bytes", arrow.binary()), ("path", arrow.string())])
            table[name] = arrow.array([{"bytes": _png(frame), "path": None} for frame in frames], image)
        statistics[name] = Statistics.pooled(parts)
    _write_table(folder / _DATA.format(**place), arrow.table(table))
    return _Written([_episode_row(plan, episode, episodes[0], place) for episode in episodes], statistics)


def _frames(plan: Plan, camera: str, episodes: np.ndarray, statistics: list[Statistics]) -> Iterator[np.ndarray]:
    """A camera's frames in RGB. The statistics of each block that is read are added to the list."""
    rows = plan.source_rows(episodes)
    step = max(1, _BLOCK_BYTES // plan.row_bytes)
    for first in range(0, len(rows), step):
        block = plan.reader.read(plan.cameras[camera], rows[first : first + step])
        block = np.broadcast_to(block, (*block.shape[:3], 3))
        statistics.append(Statistics.of_frames(block))
        yield from block


def _png(frame: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _write_video(path: Path, frames: Iterator[np.ndarray], fps: int) -> None:
    """Every second frame is a key frame, as in LeRobot's own videos, so that random clips decode quickly."""
    av = checks.require("av", "recordings")
    path.parent.mkdir(parents=True, exist_ok=True)
    first = next(frames)
    height, width, _ = first.shape
    layout = {"height": height, "width": width, "pix_fmt": "yuv444p" if height % 2 or width % 2 else "yuv420p"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", fps, {"crf": "18", "g": "2", "preset": "veryfast"}, **layout)
        for number, pixels in enumerate(chain([first], frames)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = number
            frame.time_base = Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _arrow_column(values: np.ndarray) -> Any:
    import pyarrow as arrow

    flat = arrow.array(values.ravel())
    return flat if values.size == len(values) else arrow.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _write_table(path: Path, table: Any) -> None:
    from pyarrow import parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path)


def _episode_row(plan: Plan, episode: int, first_in_file: int, place: dict[str, int]) -> dict[str, Any]:
    first = int(plan.first_rows[episode])
    length = int(plan.lengths[episode])
    row = {
        "episode_index": int(episode),
        "tasks": plan.tasks_of(episode),
        "length": length,
        "dataset_from_index": first,
        "dataset_to_index": first + length,
        "meta/episodes/chunk_index": 0,
        "meta/episodes/file_index": 0,
    }
    row |= {f"data/{name}": index for name, index in place.items()}
    start = (first - int(plan.first_rows[first_in_file])) / plan.fps
    clip = {**place, "from_timestamp": start, "to_timestamp": start + length / plan.fps}
    for camera in plan.cameras if plan.video else ():
        row |= {f"videos/{camera}/{name}": value for name, value in clip.items()}
    return row


def _write_meta(folder: Path, plan: Plan, written: list[_Written]) -> None:
    import pyarrow as arrow

    episodes = [row for file in written for row in file.episodes]
    _write_table(folder / "meta/episodes/chunk-000/file-000.parquet", arrow.Table.from_pylist(episodes))
    tasks = arrow.table({"task_index": np.arange(len(plan.tasks)), "task": plan.tasks})
    _write_table(
        folder / "meta/tasks.parquet", tasks.replace_schema_metadata({"pandas": json.dumps(_TASKS_FOR_PANDAS)})
    )
    statistics = {
        name: Statistics.pooled([file.statistics[name] for file in written]) for name in written[0].statistics
    }
    write_json(folder / "meta/stats.json", {name: each.to_json() for name, each in statistics.items()})
    write_text(folder / SHIFTS_FILE, "".join(f"{json.dumps(shift)}\n" for shift in plan.reader.shifts))
    info = {
        "codebase_version": "v3.0",
        "robot_type": None,
        "total_episodes": len(episodes),
        "total_frames": int(plan.lengths.sum()),
        "total_tasks": len(plan.tasks),
        "chunks_size": _FILES_A_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": plan.fps,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": _DATA,
        "video_path": _VIDEO if plan.video else None,
        "features": plan.features(),
    }
    write_json(folder / _INFO, info)
