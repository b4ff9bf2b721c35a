"""What a dataset holds, as data and as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import replacing
from stable_worldmodel._internal.progress import progress_bar
from stable_worldmodel.data.store import Store, indices
from stable_worldmodel.episode import LABEL, holds_images

_GAP, _GAP_GREY, _MIN_SIDE = 4, 40, 128
_MAX_PREVIEW_PIXELS = 2**28


def inspect_dataset(path: str | Path, verify: bool = False) -> dict[str, Any]:
    """A dataset's size, provenance, history, columns, and each factor's spread over its episodes.

    With `verify`, every row is read, and damage is a ValueError that names the first episode it touches.
    """
    with Store(path) as store:
        if verify:
            with progress_bar("Verifying", len(store)) as advance:
                for group in store.groups(np.arange(len(store)), store.columns):
                    store.episodes(group, store.columns, decoded=store.columns)
                    advance(len(group))
        return {
            "path": str(store.path),
            "format": store.version and int(store.version),
            "episodes": len(store),
            "rows": int(store.lengths.sum()),
            "bytes": sum(file.stat().st_size for file in [store.path, *store.parts] if file.exists()),
            "parts": len(store.parts),
            **store.header,
            "columns": {
                name: {"dtype": str(column.dtype), "shape": column.shape[1:]} for name, column in store.columns.items()
            },
            "factors": {
                name.removeprefix(LABEL): _spread(store.at_start(name))
                for name, column in store.columns.items()
                if name.startswith(LABEL) and column.dtype.kind in "fiub" and len(store)
            },
        }


def _spread(values: np.ndarray) -> dict[str, Any]:
    exact = {"min": values.min(0), "max": values.max(0)}
    moments = {"mean": values.mean(0, dtype=float), "std": values.std(0, dtype=float)}
    distinct = len(np.unique(values, axis=0))
    return {"distinct": distinct} | {name: value.tolist() for name, value in (exact | moments).items()}


def preview_dataset(
    path: str | Path,
    out: str | Path = "preview.png",
    episodes: list[int] | None = None,
    frames: int = 10,
    column: str = "pixels",
    fps: float = 10,
) -> Path:
    """Write a contact sheet with an episode to a row, or a GIF that plays the episodes side by side.

    Args:
        path: the dataset.
        out: the picture: `.png` or `.jpg` for a sheet, `.gif` for a film.
        episodes: the episode numbers; by default eight, spread over the file.
        frames: how many frames of each episode a sheet shows.
        column: the image column.
        fps: a GIF's frames per second.
    """
    out = Path(out).expanduser()
    suffix = checks.choose("picture type", out.suffix, (".png", ".jpg", ".jpeg", ".gif"))
    frames, fps = checks.whole("frames", frames, 1, 1000), checks.number("fps", fps, 0.1, 50)
    with Store(path) as store:
        image = store.columns[store.need([column])[0]]
        if not holds_images(image):
            raise ValueError(f"{column!r} holds {image.dtype} {image.shape[1:]}, not uint8 (height, width, 1 or 3).")
        spread = np.unique(np.linspace(0, len(store) - 1, min(len(store), 8), dtype=int))
        chosen = indices("episode", spread if episodes is None else episodes, len(store)).ravel()
        if not len(chosen):
            raise ValueError("There are no episodes to show.")
        last = store.lengths[chosen, None] - 1
        steps = np.minimum(np.arange(last.max() + 1), last) if suffix == ".gif" else last * np.linspace(0, 1, frames)
        zoom = max(1, _MIN_SIDE // max(image.shape[1:3]))
        if steps.size * np.prod(image.shape[1:3]) * zoom**2 > _MAX_PREVIEW_PIXELS:
            raise ValueError(f"A preview of {steps.size:,} frames is too large; choose fewer episodes.")
        tiles = store.read(column, store.offsets[chosen, None] + steps.round().astype(int))

    with replacing(out) as draft:
        if suffix == ".gif":
            across = min(len(chosen), max(4, int(len(chosen) ** 0.5)))
            first, *rest = (_sheet(tiles[:, t], across, zoom) for t in range(tiles.shape[1]))
            first.save(draft, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
        else:
            sheet = _sheet(tiles.reshape(-1, *tiles.shape[2:]), frames, zoom)
            sheet.save(draft, Image.registered_extensions()[suffix])
    return out


def _sheet(tiles: np.ndarray, across: int, zoom: int) -> Image.Image:
    height, width = (side * zoom + _GAP for side in tiles.shape[1:3])
    sheet = np.full((-(-len(tiles) // across) * height + _GAP, across * width + _GAP, 3), _GAP_GREY, np.uint8)
    for number, tile in enumerate(tiles):
        top, left = number // across * height, number % across * width
        sheet[top + _GAP : top + height, left + _GAP : left + width] = tile.repeat(zoom, 0).repeat(zoom, 1)
    return Image.fromarray(sheet)
