"""Other libraries' HDF5 files, whose columns lie in nested groups."""

from pathlib import Path

import h5py
import numpy as np

from stable_worldmodel.data.formats import arrays, pictures
from stable_worldmodel.data.formats.base import Frames
from stable_worldmodel.episode import holds_images


def open_hdf5(path: Path) -> h5py.File:
    import hdf5plugin  # noqa: F401 (registers the filters)

    with arrays.reading(path):
        return h5py.File(path)


def top_level(path: Path) -> set[str]:
    """The names in an HDF5 file; none for any other file, or one that only our own reader can open."""
    if not (path.is_file() and h5py.is_hdf5(path)):
        return set()
    try:
        with open_hdf5(path) as file:
            return set(file)
    except ValueError:
        return set()


def columns(group: h5py.Group, prefix: str = "") -> dict[str, h5py.Dataset]:
    """The group's arrays of numbers, under dotted names."""
    found: dict[str, h5py.Dataset] = {}
    for name, entry in group.items():
        if isinstance(entry, h5py.Group):
            found |= columns(entry, f"{prefix}{name}.")
        elif entry is not None and entry.shape and entry.size and entry.dtype.kind in "fiub":
            found[prefix + name] = entry
    return found


def observation(now: h5py.Dataset, following: h5py.Dataset | None, rows: range) -> np.ndarray | Frames:
    """The rows of an observation, and after them the last step's next one, where the source has it."""
    parts = [(now, rows)]
    if following is not None:
        parts.append((following, rows[-1:]))
    if holds_images(now):
        return pictures.array_frames(*parts)
    return np.concatenate([array[span.start : span.stop] for array, span in parts])
