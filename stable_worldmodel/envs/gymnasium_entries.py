"""How what a Gymnasium env reports becomes columns: every entry keeps one name, shape and dtype."""

import json
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from stable_worldmodel._internal.records import plain
from stable_worldmodel.episode import LABEL, Arrays, ImageLayout, frame_names, image_layout
from stable_worldmodel.wrapper.default import is_reserved, observation_column

SUCCESS_KEYS = ("success", "is_success")


def _texts(values: Iterable[Any]) -> np.ndarray:
    return np.array([value if isinstance(value, str) else json.dumps(plain(value)) for value in values], object)


@dataclass(frozen=True)
class ObservedEntry:
    """One leaf of the observation space.

    Attributes:
        key: its dotted name in the env's observation.
        columns: its name in a World, or a name for each of the images that it holds.
        layout: how it holds images, if they are to be brought into the usual layout.
    """

    key: str
    columns: tuple[str, ...]
    space: Any
    layout: ImageLayout | None = None

    @classmethod
    def of(cls, key: str, space: gym.Space, taken: Collection[str]) -> ObservedEntry:
        """As the env has it. It gets another name only if the World has an entry of that name itself."""
        column = f"observation.{key}" if key in taken else observation_column(key)
        return cls(key, (column.replace("/", "_"),), space)

    def channels_last(self, at_reset: Any) -> ObservedEntry:
        """With its images, if it holds any, in the usual layout. Its value at a reset tells a history from views."""
        layout = _layout_of(self.space)
        if layout is None or layout.is_usual:
            return self
        (column,) = self.columns
        entry = replace(self, layout=layout)
        *earlier, newest = entry._frames(np.array([at_reset], self.space.dtype))
        # A stack of past frames begins with copies of the first, or with blanks.
        if all(np.array_equal(frame, newest) or frame.min() == frame.max() for frame in earlier):
            return replace(entry, columns=tuple(frame_names(column, layout.count)))
        if self.space.shape[2:] == (4,):  # colour with alpha or depth
            return replace(entry, columns=(column, f"{column}.channel_3"))
        return replace(entry, columns=tuple(f"{column}.{index}" for index in range(layout.count)))

    def _frames(self, rows: np.ndarray) -> list[np.ndarray]:
        assert self.layout is not None
        if rows.dtype != np.uint8 and self.space.high.flat[0] == 255:
            rows = np.rint(rows).clip(0, 255).astype(np.uint8)
        frames = self.layout.frames(rows)
        if len(frames) == 4 and len(self.columns) == 2:
            return [np.concatenate(frames[:3], axis=-1), frames[3]]
        return frames

    def spaces(self) -> dict[str, gym.Space]:
        if self.layout is None:
            return {self.columns[0]: self.space}
        frames = self._frames(self.space.low[None])
        boxes = [gym.spaces.Box(0, 255, frame.shape[1:], np.uint8) for frame in frames]
        return dict(zip(self.columns, boxes, strict=True))

    def stack(self, observations: Sequence[Mapping[str, Any]]) -> Arrays:
        values = [observation[self.key] for observation in observations]
        if self.space.shape is None:  # text, or a sequence or graph, which is kept as JSON
            return {self.columns[0]: _texts(values)}
        rows = np.array(values, self.space.dtype)
        if self.layout is None:
            return {self.columns[0]: rows}
        return dict(zip(self.columns, self._frames(rows), strict=True))


def _layout_of(space: gym.Space) -> ImageLayout | None:
    """Only what spans 0 to 255, or in floats 0 to 1, can be an image."""
    if not isinstance(space, gym.spaces.Box) or (space.low != 0).any():
        return None
    spans_bytes = (space.high == 255).all()
    spans_unit = space.dtype.kind == "f" and (space.high == 1).all()
    if not spans_bytes and not spans_unit:
        return None
    return image_layout(space.shape, np.uint8 if space.dtype == np.uint8 else float)


@dataclass(frozen=True)
class InfoEntry:
    """One entry of the env's info. Where a step lacks it, a row holds NaN, false or empty text."""

    key: str
    column: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def stack(self, infos: Sequence[Mapping[str, Any]]) -> np.ndarray:
        if self.dtype.kind == "O":
            return _texts(info.get(self.key, "") for info in infos)
        try:
            return np.array([info[self.key] for info in infos], self.dtype).reshape(len(infos), *self.shape)
        except KeyError, ValueError, TypeError:
            rows = np.full((len(infos), *self.shape), np.nan if self.dtype.kind == "f" else 0, self.dtype)
        for row, info in enumerate(infos):
            if info.get(self.key) is not None:
                try:
                    rows[row] = np.reshape(info[self.key], self.shape)
                except ValueError, TypeError:
                    message = f"The env's info[{self.key!r}] is left out of the steps where its shape or type changes."
                    warnings.warn(message, stacklevel=2)
        return rows


def leaf_values(observation: Any, space: gym.Space) -> list[Any]:
    """The value of each leaf of the space, in the order of `flatten`. A leaf's own value may be a tuple."""
    if isinstance(space, gym.spaces.Dict):
        return [value for key, child in space.items() for value in leaf_values(observation[key], child)]
    if isinstance(space, gym.spaces.Tuple):
        return [value for index, child in enumerate(space) for value in leaf_values(observation[index], child)]
    return [observation]


def flat_info(info: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested entries under dotted keys. Those whose names start with `_` are private."""
    flat: dict[str, Any] = {}
    for name, value in info.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict):
            flat |= flat_info(value, f"{key}.") if not key.startswith("_") else {}
        elif not key.startswith("_"):
            flat[key] = value
    return flat


def info_entries(infos: Sequence[Mapping[str, Any]], taken: Collection[str]) -> tuple[list[InfoEntry], list[str]]:
    """The entries that a trial episode's infos hold, and the keys of those that no column can hold."""
    entries = []
    unstorable = []
    for key in dict.fromkeys(key for info in infos for key in info):
        if key in SUCCESS_KEYS or key.startswith(LABEL):
            continue
        values = [info[key] for info in infos if info.get(key) is not None]
        form = _form_of(values, always_there=len(values) == len(infos))
        if form is None:
            unstorable.append(key)
        else:
            column = f"info.{key}" if is_reserved(key) or key in taken else key
            entries.append(InfoEntry(key, column.replace("/", "_"), *form))
    return entries, unstorable


def _form_of(values: Sequence[Any], always_there: bool) -> tuple[tuple[int, ...], np.dtype] | None:
    if not values:
        return None
    if all(isinstance(value, str) for value in values):
        return (), np.dtype(object)
    try:
        arrays = [np.asarray(value) for value in values]
    except ValueError, TypeError, RuntimeError:
        arrays = []
    is_regular = len({array.shape for array in arrays}) == 1 and arrays[0].size > 0
    if not is_regular or any(array.dtype.kind not in "fiub" for array in arrays):
        return ((), np.dtype(object)) if all(isinstance(value, list | tuple | np.ndarray) for value in values) else None
    dtype = np.result_type(*{array.dtype for array in arrays})
    # A Python 0 is often followed by a fraction, and only a float can be missing.
    may_be_fraction = any(type(value) is int for value in values)
    if may_be_fraction or (dtype.kind in "iu" and dtype != np.uint8 and not always_there):
        dtype = np.dtype(float)
    return arrays[0].shape, dtype
