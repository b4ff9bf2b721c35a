"""One HDF5 file in the flat layout, opened for reading and checked."""

import json
import os
import re
import weakref
from pathlib import Path

import h5py
import numpy as np

from stable_worldmodel._internal.interrupts import uninterrupted
from stable_worldmodel.data.hdf5.columns import Column
from stable_worldmodel.data.provenance import Header, Json

FORMAT_VERSION = 1
INDEX = ("ep_len", "ep_offset")
VERSION = "swm_format"
SCENE = "scene"
_HEADER = ("provenance", "history", "recording")


def is_ours(path: Path) -> bool:
    """Whether this package wrote the file."""
    try:
        with _open(path) as file:
            return VERSION in file.attrs
    except BlockingIOError:
        raise ValueError(f"Another program has {path} open for writing; wait for it to end.") from None
    except OSError, RuntimeError:
        return False


class DatasetFile:
    """Attributes:
    version: that of our format; None for another program's file.
    stored_header: the header's attributes as plain data.
    rows: the number of rows that its episodes reach to.
    """

    @uninterrupted()
    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw = path.open("rb", buffering=0)
        self._close_raw = weakref.finalize(self, self._raw.close)
        try:
            self.h5 = _open(path)
            if not os.path.samestat(os.fstat(self._raw.fileno()), path.stat()):
                raise FileNotFoundError(f"{path} was replaced while it was being opened.")
            self._read_attributes()
            self._read_layout()
        except FileNotFoundError, PermissionError, BlockingIOError, IsADirectoryError:
            raise
        except (OSError, KeyError, RuntimeError, json.JSONDecodeError) as error:
            cut = re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", str(error))
            cause = f"is truncated to {cut[1]} of its {cut[2]} bytes" if cut else f"is damaged or not HDF5 ({error})"
            raise ValueError(f"{path} {cause}, so no episode of it can be read.") from error

    def close(self) -> None:
        self._close_raw()
        self.h5.close()
        for column in self.columns.values():
            column.release()

    def packed_scene(self) -> bytes | None:
        return self.h5.attrs[SCENE].tobytes() if self.version and SCENE in self.h5.attrs else None

    def extras(self) -> list[str]:
        """The names of what the file holds besides a dataset."""
        attributes = self.h5.attrs.keys() - ({VERSION, SCENE, *_HEADER} if self.version else set())
        attributes |= {f"{name}'s {key}" for name in self.columns for key in self.h5[name].attrs}
        return sorted({*attributes, *self.h5.keys() - {*INDEX, *self.columns}})

    @uninterrupted()
    def can_grow(self) -> bool:
        """Whether it is laid out as we write files, so that a copy of it can take further episodes."""
        index = [Column(self.h5[name], self._raw, self.h5) for name in INDEX]
        if not np.array_equal(self.offsets, np.cumsum(self.lengths) - self.lengths):
            return False
        columns = list(self.columns.values())
        return all(each.shape[0] == self.rows for each in columns) and all(each.can_grow() for each in index + columns)

    def _read_attributes(self) -> None:
        attributes = self.h5.attrs
        self.version = attributes.get(VERSION)
        if self.version not in (None, FORMAT_VERSION):
            raise ValueError(f"{self.path} has format {self.version}; upgrade stable_worldmodel to read it.")
        self.stored_header: Json = Header().to_json()
        if self.version:
            self.stored_header |= {name: json.loads(attributes[name]) for name in _HEADER if name in attributes}

    def _read_layout(self) -> None:
        entries = {name: self._entry(name) for name in self.h5}
        datasets = {name: entry for name, entry in entries.items() if isinstance(entry, h5py.Dataset)}
        missing = [name for name in INDEX if name not in datasets]
        if missing:
            raise ValueError(f"{self.path} is no dataset: it lacks {' and '.join(missing)}.")
        self._read_index(*(np.asarray(datasets.pop(name)[()]) for name in INDEX))
        ends = self.offsets + self.lengths
        self.rows = int(ends.max(initial=0))
        self.columns = {name: Column(each, self._raw, self.h5) for name, each in datasets.items() if each.shape}
        for name, column in self.columns.items():
            if column.shape[0] < self.rows:
                raise ValueError(
                    f"In {self.path}, the column {name!r} has {column.shape[0]} rows where ep_len needs "
                    f"{self.rows}: episode {np.argmax(ends > column.shape[0])} is cut short."
                )

    def _read_index(self, lengths: np.ndarray, offsets: np.ndarray) -> None:
        are_whole = all(part.ndim == 1 and part.dtype.kind in "iu" for part in (lengths, offsets))
        if not are_whole or len(lengths) != len(offsets) or (lengths < 1).any() or (offsets < 0).any():
            raise ValueError(f"In {self.path}, ep_len and ep_offset must give each episode a length and a first row.")
        self.lengths = lengths.astype(np.int64)
        self.offsets = offsets.astype(np.int64)
        overlaps = np.flatnonzero(self.offsets[1:] < (self.offsets + self.lengths)[:-1])
        if len(overlaps):
            raise ValueError(f"In {self.path}, ep_len and ep_offset make episode {overlaps[0]} run into the next.")

    def _entry(self, name: str) -> h5py.HLObject:
        """An entry of the root, which may lie in other files."""
        link = self.h5.get(name, getlink=True)
        try:
            entry = self.h5[name]
        except KeyError:
            if isinstance(link, h5py.ExternalLink):
                raise self._missing(name, link.path, link.filename) from None
            raise
        if isinstance(entry, h5py.Dataset) and entry.is_virtual:
            self._require_sources(name, entry)
        return entry

    def _require_sources(self, name: str, virtual: h5py.Dataset) -> None:
        """HDF5 would read a missing source as zeros."""
        home = Path(virtual.file.filename)
        for file_name, dataset_name in {(each.file_name, each.dset_name) for each in virtual.virtual_sources()}:
            if "%b" in file_name + dataset_name:  # a pattern, which stands for the sources that exist
                continue
            places = [home] if file_name == "." else [home.parent / file_name, home.parent / Path(file_name).name]
            if not any(_holds(place, dataset_name) for place in [*places, Path(file_name)]):
                raise self._missing(name, dataset_name, file_name)

    def _missing(self, name: str, dataset_name: str, file_name: str) -> ValueError:
        return ValueError(f"In {self.path}, {name!r} stands for {dataset_name} in {file_name}, which cannot be found.")


def _open(path: Path) -> h5py.File:
    try:
        return h5py.File(path)
    except OSError as error:
        # A writer in SWMR mode leaves a mark that only this mode overlooks. It is no cure for other
        # errors: on a bad checksum it waits for a writer to mend it, without end.
        if "SWMR" not in str(error) and "open for write" not in str(error):
            raise
        return h5py.File(path, swmr=True)


def _holds(path: Path, dataset_name: str) -> bool:
    try:
        with _open(path) as file:
            return dataset_name in file
    except OSError:
        return False
