"""What a dataset holds, as data and as a picture."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image, PngImagePlugin

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.outputs import claimed, output_path, replacing_together
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel._internal.settings import between, typed
from stable_worldmodel.data.finite import require_finite_episodes
from stable_worldmodel.data.hdf5.store import Store
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.data.rows import indices
from stable_worldmodel.episode import holds_images

_GAP = 4
_GAP_GREY = 40
_MIN_SIDE = 128
_USUAL_EPISODES = 8
_MAX_PREVIEW_PIXELS = 2**28
_MAX_SIDE = 65_000  # of a JPEG or a GIF
_SIGNATURE = "A preview by stable_worldmodel"


@typed
def inspect_dataset(path: str | Path, verify: bool = False) -> dict[str, Any]:
    """A dataset's size, provenance, history, columns, and each factor's spread over its episodes, as plain data.

    With `verify`, every row is read. Damage, NaN or infinity is a ValueError that names the first such episode.
    """
    with EpisodeReader(path) as reader:
        store = reader.store
        if verify:
            _verify(store)
        return {
            "path": str(store.path),
            "format": int(store.version) if store.version else None,
            "episodes": len(store),
            "rows": int(store.lengths.sum()),
            "bytes": sum(file.stat().st_size for file in [store.path, *store.parts] if file.exists()),
            "parts": len(store.parts),
            **store.header.to_json(),
            "columns": {
                name: {"dtype": str(column.dtype), "shape": column.shape[1:]} for name, column in store.columns.items()
            },
            "factors": {key: _spread(values) for key, values in reader.factors().items() if len(values)},
        }


def _verify(store: Store) -> None:
    with progress_bar("Verifying", len(store)) as advance:
        for group in store.groups(np.arange(len(store)), store.columns):
            episodes = store.episodes(group, store.columns, decoded=store.columns)
            require_finite_episodes(episodes, store.header, first_episode=int(group[0]), source=store.path)
            advance(len(group))


def _spread(values: np.ndarray) -> dict[str, Any]:
    return {
        "distinct": len(np.unique(values, axis=0)),
        "min": values.min(axis=0).tolist(),
        "max": values.max(axis=0).tolist(),
        "mean": values.mean(axis=0, dtype=float).tolist(),
        "std": values.std(axis=0, dtype=float).tolist(),
    }


@typed
def preview_dataset(
    path: str | Path,
    out: str | Path = "preview.png",
    episodes: list[int] | None = None,
    frames: Annotated[int, between(1, 1000)] = 10,
    column: str | None = None,
    fps: Annotated[float, between(0.1, 50)] = 10,
) -> Path:
    """Write a contact sheet with an episode to a row, or a GIF that plays the episodes side by side.

    Args:
        path: the dataset.
        out: the picture: `.png` or `.jpg` for a sheet, `.gif` for a film. It replaces only an earlier preview.
        episodes: the episode numbers; by default eight, spread over the file.
        frames: how many frames of each episode a sheet shows.
        column: the image column; by default `pixels`, or the first that holds images.
        fps: a GIF's frames per second.
    """
    suffix = checks.choose("picture type", Path(out).suffix, (".png", ".jpg", ".jpeg", ".gif"))
    target = output_path(out)
    with claimed([target], _is_preview), Store(path) as store:
        tiles = _tiles(store, _image_column(store, column), episodes, frames=None if suffix == ".gif" else frames)
        with replacing_together([target]) as (draft,):
            if suffix == ".gif":
                _save_film(tiles, draft, fps)
            else:
                _save_sheet(tiles, draft, Image.registered_extensions()[suffix])
    return Path(out).expanduser()


def _is_preview(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return picture.info.get("comment") in (_SIGNATURE, _SIGNATURE.encode())
    except OSError, ValueError, Image.DecompressionBombError:
        return False


def _image_column(store: Store, given: str | None) -> str:
    images = [name for name, column in store.columns.items() if holds_images(column)]
    if given is None:
        given = images[0] if images and "pixels" not in images else "pixels"
    column = store.columns[store.need([given])[0]]
    if given not in images:
        raise ValueError(f"{given!r} holds {column.dtype} {column.shape[1:]}, not uint8 (height, width, 1 or 3).")
    return given


def _tiles(store: Store, column: str, episodes: list[int] | None, frames: int | None) -> np.ndarray:
    """(episodes, frames, height, width, channels). Without `frames`, all: a short episode holds its last one."""
    spread = np.unique(np.linspace(0, len(store) - 1, min(len(store), _USUAL_EPISODES), dtype=int))
    chosen = indices("episode", spread if episodes is None else episodes, len(store))
    if not len(chosen):
        raise ValueError("There are no episodes to show.")
    last = store.lengths[chosen, None] - 1
    if frames is None:
        steps = np.minimum(np.arange(last.max() + 1), last)
    else:
        steps = (last * np.linspace(0, 1, frames)).round().astype(int)
    sides = np.array(store.columns[column].shape[1:3])
    height, width = sides * _zoom(*sides) + _GAP
    is_too_long = frames is not None and max(len(chosen) * height, frames * width) > _MAX_SIDE
    if steps.size * height * width > _MAX_PREVIEW_PIXELS or is_too_long:
        raise ValueError(f"A preview of {steps.size:,} frames is too large; choose fewer episodes or frames.")
    return store.read(column, store.offsets[chosen, None] + steps)


def _zoom(height: int, width: int) -> int:
    return max(1, _MIN_SIDE // max(height, width))


def _save_film(tiles: np.ndarray, path: Path, fps: float) -> None:
    across = min(len(tiles), max(4, int(len(tiles) ** 0.5)))
    first, *rest = (_grid(tiles[:, step], across) for step in range(tiles.shape[1]))
    first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0, comment=_SIGNATURE)


def _save_sheet(tiles: np.ndarray, path: Path, kind: str) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", _SIGNATURE)
    sheet = _grid(tiles.reshape(-1, *tiles.shape[2:]), across=tiles.shape[1])
    sheet.save(path, kind, pnginfo=text, comment=_SIGNATURE)


def _grid(tiles: np.ndarray, across: int) -> Image.Image:
    zoom = _zoom(*tiles.shape[1:3])
    height, width = (side * zoom + _GAP for side in tiles.shape[1:3])
    down = -(-len(tiles) // across)
    sheet = np.full((down * height + _GAP, across * width + _GAP, 3), _GAP_GREY, np.uint8)
    for number, tile in enumerate(tiles):
        top = number // across * height
        left = number % across * width
        sheet[top + _GAP : top + height, left + _GAP : left + width] = tile.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return Image.fromarray(sheet)
