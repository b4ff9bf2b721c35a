"""Numbered pictures that stand behind a scene: generated ones, or the images and videos in a user's folder.

Number 0 is no picture. Held-out pictures come from other families than those that training draws. In a folder, a
family is a subfolder, or a file that lies in no subfolder.
"""

import hashlib
import os
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import Streams
from stable_worldmodel.rendering import textures
from stable_worldmodel.spaces import Discrete

GENERATED = 256
"""How many generated pictures training draws. As many again are held out."""
HELD_OUT_SHARE = 0.2
MAX_FILES = 20_000
VIDEO_FRAMES = 100
"""A video plays this many of its first frames forwards and backwards, one a step."""

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm")
_CACHE_BYTES = 256 << 20
_HASHED_BYTES = 4 << 20

Shape = tuple[int, int]


class _File(NamedTuple):
    path: Path
    modified: int
    """Keeps what was cached of a file from outliving an edit."""

    @property
    def is_video(self) -> bool:
        return self.path.suffix.casefold() in _VIDEO_SUFFIXES


class Backgrounds:
    """The values of the factor `background.image`.

    Args:
        folder: images and videos, in subfolders too. None stands for generated pictures.

    Attributes:
        training: training draws the numbers up to this one.
        last: the highest number.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self._files: tuple[_File, ...] = ()
        self.training = GENERATED
        self.last = 2 * GENERATED
        if folder is not None:
            trained, held_out = _split(_files_in(Path(folder).expanduser().absolute()))
            self._files = tuple(_File(path, path.lstat().st_mtime_ns) for path in (*trained, *held_out))
            for file in self._files:
                _require_readable(file)
            self.training = len(trained)
            self.last = len(self._files)

    @property
    def digest(self) -> str:
        """Changes with the picture behind any number and with what is held out, but not with the folder's place."""
        digest = hashlib.sha256(str(self.training).encode())
        for file in self._files:
            digest.update(_digest_of(file))
        return digest.hexdigest()[:32]

    def factor(self, **declaration: Any) -> Discrete:
        return Discrete(
            self.training + 1, init_value=0, limits=(0, self.last), kind="appearance", categorical=True, **declaration
        )

    def pictures(self, numbers: np.ndarray, steps: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pictures behind some frames, (pictures, height, width, 3) uint8, and each frame's index there.

        The index is -1 for a frame without a picture. `steps` says how far each frame's video has played.
        """
        pictures: list[np.ndarray] = []
        index = np.full(len(numbers), -1)
        for number in np.unique(numbers[numbers > 0]).tolist():
            film = self._film(number, shape)
            rows = numbers == number
            if len(film) == 1:
                index[rows] = len(pictures)
                pictures.append(film[0])
            else:
                shown, places = np.unique(_back_and_forth(steps[rows], len(film)), return_inverse=True)
                index[rows] = len(pictures) + places
                pictures.extend(film[shown])
        return np.array(pictures, np.uint8).reshape(-1, *shape, 3), index

    def _film(self, number: int, shape: Shape) -> np.ndarray:
        """(frames, height, width, 3); a still picture has one frame."""
        if not self._files:
            return _cached(_generated, shape, frames=1)(number)
        file = self._files[number - 1]
        if file.is_video:
            return _cached(_video, shape, frames=VIDEO_FRAMES)(file)
        return _cached(_still, shape, frames=1)(file)


@lru_cache(maxsize=4)
def _cached(load: Callable[..., np.ndarray], shape: Shape, frames: int) -> Callable[..., np.ndarray]:
    """`load` at one size, with as many of its results kept as the budget holds."""
    film_bytes = frames * shape[0] * shape[1] * 3
    return lru_cache(maxsize=max(_CACHE_BYTES // film_bytes, 1))(partial(load, shape=shape))


def _back_and_forth(steps: np.ndarray, length: int) -> np.ndarray:
    last = length - 1
    return last - np.abs(steps % (2 * last) - last)


def _generated(number: int, shape: Shape) -> np.ndarray:
    """Two patterns laid over each other, which blend four colours."""
    streams = Streams([number], "background")
    first = 1 if number <= GENERATED else textures.TRAINING + 1
    last = textures.TRAINING if number <= GENERATED else textures.LAST
    height, width = shape
    layers = []
    for pattern in streams.integers(first, last, shape=(2,))[0].tolist():
        tile = Image.fromarray(textures.pattern(pattern)).resize((width, height), Image.Resampling.BILINEAR)
        layers.append(np.asarray(tile)[..., None] / np.float32(255))
    ground, figure, tint = streams.uniform(16.0, 240.0, shape=(3, 3))[0].astype(np.float32)
    picture = ground + layers[0] * (figure - ground)
    picture += 0.4 * layers[1] * (tint - picture)
    return np.rint(picture).astype(np.uint8)[None]


def read_image(path: str | Path, shape: Shape) -> np.ndarray:
    """An image file, upright and cropped to fill (height, width, 3)."""
    try:
        with Image.open(os.path.expanduser(path)) as stored:
            if shape == (1, 1):
                stored.draft(None, shape)  # a JPEG then decodes at an eighth of its size
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return _fitted(image, shape)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the background image {str(path)!r}: {error}") from None


def _fitted(image: Image.Image, shape: Shape) -> np.ndarray:
    height, width = shape
    return np.asarray(ImageOps.fit(image.convert("RGB"), (width, height)))


@lru_cache(maxsize=MAX_FILES)
def _require_readable(file: _File) -> None:
    """Name a damaged file before any work starts, not in the episode that first draws it."""
    if file.is_video:
        _video(file, shape=(1, 1), frames=1)
    else:
        read_image(file.path, shape=(1, 1))


@lru_cache(maxsize=MAX_FILES)
def _digest_of(file: _File) -> bytes:
    """A large file, such as a video, goes by its size and its beginning."""
    with file.path.open("rb") as content:
        return hashlib.sha256(b"%d " % file.path.stat().st_size + content.read(_HASHED_BYTES)).digest()


def _still(file: _File, shape: Shape) -> np.ndarray:
    return read_image(file.path, shape)[None]


def _video(file: _File, shape: Shape, frames: int = VIDEO_FRAMES) -> np.ndarray:
    path = file.path
    av = checks.require("av", extra="recordings")
    try:
        with av.open(str(path)) as container:
            film = [_fitted(frame.to_image(), shape) for frame in islice(container.decode(video=0), frames)]
    except (av.FFmpegError, IndexError) as error:
        raise ValueError(f"Cannot read the background video {str(path)!r}: {error}") from None
    if not film:
        raise ValueError(f"The background video {str(path)!r} has no frames.")
    return np.array(film)


def _files_in(folder: Path) -> list[Path]:
    """The images and videos under a folder, in an order that is the same on every system."""
    if not folder.is_dir():
        raise ValueError(f"backgrounds must be a folder of images or videos, and {str(folder)!r} is no folder.")
    files = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        for name in names:
            if name.casefold().endswith(_IMAGE_SUFFIXES + _VIDEO_SUFFIXES) and not name.startswith("."):
                files.append(Path(parent, name))
        if len(files) > MAX_FILES:
            raise ValueError(f"{folder} holds more than {MAX_FILES:,} backgrounds; choose a smaller folder.")
    if not files:
        suffixes = ", ".join(_IMAGE_SUFFIXES + _VIDEO_SUFFIXES)
        raise ValueError(f"{folder} holds no image or video to use as a background ({suffixes}).")
    return sorted(files, key=lambda path: path.parts)


def _split(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """The files that training draws, and those that are held out: the last families, a fifth of them."""
    depth = len(Path(os.path.commonpath([path.parent for path in files])).parts)
    families = list(dict.fromkeys(path.parts[depth] for path in files))
    held_out_count = max(round(HELD_OUT_SHARE * len(families)), 1) if len(families) > 1 else 0
    held_out = set(families[len(families) - held_out_count :])
    return (
        [path for path in files if path.parts[depth] not in held_out],
        [path for path in files if path.parts[depth] in held_out],
    )
