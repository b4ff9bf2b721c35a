"""Frames from videos, image files and arrays, and their resizing."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from stable_worldmodel._internal import checks
from stable_worldmodel.data.formats.base import Frames

EXACT = 1e-4
"""The tolerance, in seconds, for times that were read from the video itself."""

_BLOCK_BYTES = 2**23


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"{path} is missing. Fetch it, or leave its camera out with `without`.")
    return path


@contextmanager
def _video(path: Path) -> Iterator[Any]:
    av = checks.require("av", "recordings")
    try:
        with av.open(str(require_file(path))) as container:
            if not container.streams.video:
                raise ValueError(f"{path} holds no video.")
            yield container
    except av.FFmpegError as error:
        raise ValueError(f"The video {path} is cut off or damaged: {error.strerror}.") from error


def frame_times(path: Path) -> np.ndarray:
    """When each frame of a video is shown, in seconds. Nothing is decoded."""
    with _video(path) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size and not packet.is_discard]
        times = [float((packet.dts if packet.pts is None else packet.pts) * packet.time_base) for packet in packets]
    if not times:
        raise ValueError(f"The video {path} is cut off or damaged: it has no frames.")
    return np.sort(times)


def video_frames(path: Path, times: np.ndarray, tolerance: float) -> Frames:
    """The frame nearest to each of these rising times, which must lie within `tolerance` seconds of it."""

    def decode() -> Iterator[np.ndarray]:
        with _video(path) as container:
            stream = container.streams.video[0]
            if times[0] > tolerance:
                container.seek(int((times[0] - tolerance) / stream.time_base), stream=stream)
            frames = container.decode(stream)
            nearest: Any = next(frames, None)
            following = next(frames, None)
            for time in times.tolist():
                while following is not None and abs(following.time - time) < abs(nearest.time - time):
                    nearest = following
                    following = next(frames, None)
                if nearest is None or abs(nearest.time - time) > tolerance:
                    cause = "is cut off" if following is None else "has a gap"
                    raise ValueError(f"The video {path} {cause}: it has no frame at {time:.3f} s.")
                yield np.rot90(nearest.to_ndarray(format="rgb24"), round(nearest.rotation / 90))

    return Frames(len(times), decode)


def encoded_frames(pictures: Sequence[bytes | Path], source: str) -> Frames:
    """Frames from image files, or from their bytes. `source` says where those are, for messages."""

    def decode() -> Iterator[np.ndarray]:
        for picture in pictures:
            file = require_file(picture) if isinstance(picture, Path) else io.BytesIO(picture)
            try:
                with Image.open(file) as image:
                    if image.mode.startswith(("I", "F")):
                        raise ValueError(f"{source} holds images of more than 8 bits; leave it out with `without`.")
                    yield np.asarray(image.convert("RGB"))
            except OSError as error:
                where = picture if isinstance(picture, Path) else source
                raise ValueError(f"An image in {where} is cut off or damaged: {error}.") from error

    return Frames(len(pictures), decode)


def array_frames(*parts: tuple[Any, range]) -> Frames:
    """Frames from some rows of arrays or HDF5 datasets, end to end, read a block at a time."""

    def decode() -> Iterator[np.ndarray]:
        for array, rows in parts:
            step = max(1, _BLOCK_BYTES // int(np.prod(array.shape[1:])))
            for first in range(rows.start, rows.stop, step):
                yield from array[first : min(first + step, rows.stop)]

    return Frames(sum(len(rows) for _, rows in parts), decode)


def blocks(frames: Frames, shape: tuple[int, int] | None) -> Iterator[np.ndarray]:
    """The frames, resized to (height, width) if that is given, as arrays of bounded size."""
    block: list[np.ndarray] = []
    for frame in frames.decode():
        block.append(frame if shape is None else _resized(frame, shape))
        if block[-1].shape != block[0].shape:
            raise ValueError("The frames of one camera differ in size; give `image_shape`.")
        if len(block) * block[0].nbytes >= _BLOCK_BYTES:
            yield np.stack(block)
            block = []
    if block:
        yield np.stack(block)


def _resized(frame: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    height, width = shape
    image = Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame)
    resized = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    return np.asarray(resized).reshape(height, width, -1)
