"""From the names and formats that programs for galilai-group's stable-worldmodel pass, to our files."""

import os
from pathlib import Path

from stable_worldmodel.data.hdf5.store import exists

_SUFFIXES = ("", ".h5", ".hdf5")


def require_hdf5(format: str | None) -> None:
    if format is not None and str(format).casefold() not in ("hdf5", "h5"):
        raise ValueError(
            f"Datasets are HDF5 files, so format is 'hdf5' or left out, not {format!r}. "
            "`swm import` converts other formats."
        )


def locate_dataset(name: str | Path, cache_dir: str | Path | None = None, format: str | None = None) -> Path:
    """The file that a path or a name stands for.

    A name may lack its suffix. It is looked for in `cache_dir`; or without one in the working folder, and
    then in `$STABLEWM_HOME` or `~/.stable_worldmodel`. A cache may keep its files under `datasets/`.
    """
    require_hdf5(format)
    path = Path(name).expanduser()
    if cache_dir is None:
        cache = Path(os.environ.get("STABLEWM_HOME") or "~/.stable_worldmodel").expanduser()
        # A mistyped or deleted `data.h5` must not quietly become another project's.
        places = [path] if path.suffix in _SUFFIXES[1:] else [path, cache / "datasets" / path, cache / path]
    else:
        cache = Path(cache_dir).expanduser()
        places = [cache / "datasets" / path, cache / path]
    candidates = (Path(f"{place}{suffix}") for place in places for suffix in _SUFFIXES)
    found = next((each for each in candidates if not each.is_dir() and exists(each)), None)
    return found or (path if cache_dir is None else cache / path)
