"""Setting an env to the states that a dataset recorded, and checking that it then shows what the dataset does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.streams import episode_seeds
from stable_worldmodel.data.identity import twin_groups
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs.batch import BatchEnv
from stable_worldmodel.envs.simulator import Simulator
from stable_worldmodel.episode import CLEAN, LABEL, STEP, Arrays
from stable_worldmodel.evaluation.staging import Starts
from stable_worldmodel.world.replay import require_same_picture

_STATE_COLUMNS = ("sim_state", "state", "proprio")
_COMPARED_EPISODES = 8
# Another program's frames may have been scaled or compressed, which moves many pixels a little and a few much.
_MEAN_LEVELS = 3
_FAR_LEVELS = 96
_FAR_SHARE = 0.001


def read_finite(reader: EpisodeReader, column: str, rows: np.ndarray) -> np.ndarray:
    values = reader.read(column, rows)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = rows[tuple(np.argwhere(~np.isfinite(values))[0][: rows.ndim])]
        episode = np.searchsorted(reader.offsets, row, "right") - 1
        raise ValueError(
            f"{reader.path} has NaN or infinity in {column!r}, episode {episode}, step {row - reader.offsets[episode]}."
        )
    return values


@dataclass(frozen=True)
class Restorer:
    """Attributes: `column` holds the states."""

    reader: EpisodeReader
    env: Simulator
    column: str

    @classmethod
    def of(cls, reader: EpisodeReader, env: BatchEnv, named: str | None = None) -> Restorer | None:
        """None unless the env can be set to the `named` column, or to one of the usual names."""
        if not isinstance(env, Simulator):
            return None
        shapes = [(size,) for size in env.state_sizes]
        for name in _STATE_COLUMNS if named is None else [checks.choose("state column", named, reader.columns)]:
            column = CLEAN + name if CLEAN + name in reader.columns else name
            if column in reader.columns and reader.columns[column].shape[1:] in shapes:
                return cls(reader, env, column)
        return None

    def starts(self, rows: np.ndarray, seed: int = 0) -> Starts:
        """A factor that the file does not label is at its default."""
        seeds = episode_seeds(seed, rows.tolist(), test=True)
        factors = self.env.variation_space.defaults(len(rows))
        for key, default in factors.items():
            if LABEL + key in self.reader.columns:
                factors[key] = read_finite(self.reader, LABEL + key, rows).reshape(default.shape).astype(default.dtype)
        state = self.env.complete(read_finite(self.reader, self.column, rows).astype(float), factors, seeds)
        return Starts(seeds, factors=factors, state=state)

    def require_same_renderer(self, rows: np.ndarray) -> None:
        """For a file that a World collected, whose frames it must draw again exactly."""
        reader = self.reader
        if "pixels" in reader.columns and reader.origin and not reader.shifts:
            starts = self.starts(rows)
            assert starts.state is not None
            scene = starts.factors | {STEP: reader.read(STEP, rows)}
            require_same_picture(self.env, starts.state, scene, reader.read("pixels", rows), str(reader.path))

    def picture_error(self) -> float:
        """How many levels, on average, the env's frames lie from the file's."""
        return float(np.mean([float(errors.mean()) for errors in self._errors(list(self.env.views)).values()] or [0]))

    def differing_entry(self, keys: Sequence[str]) -> str | None:
        """One of these entries that the file holds and the env does not give back, as after an unrecorded shift."""
        for key, errors in self._errors(keys).items():
            if key in self.env.views:
                per_pixel = errors.max(-1).reshape(len(errors), -1)
                differs = per_pixel.mean(1).max() > _MEAN_LEVELS or (per_pixel > _FAR_LEVELS).mean() > _FAR_SHARE
            else:
                differs = not errors.max() <= 1e-3 * (1 + np.abs(self.reader.at_start(key)).max())
            if differs:
                return key
        return None

    def _errors(self, keys: Sequence[str]) -> Arrays:
        """How far the env's entries lie from the file's, at the first step of a few episodes."""
        reader = self.reader
        episodes = np.unique(twin_groups(reader), return_index=True)[1]
        rows = reader.offsets[episodes[:: -(-len(episodes) // _COMPARED_EPISODES)]]
        starts = self.starts(rows)
        assert starts.state is not None
        factors = starts.factors | self.env.labels_for("state", starts.state)
        vectors = self.env.describe(starts.state) | self.env.observe(starts.state, factors)
        errors = {}
        for key in (key for key in keys if key in reader.columns):
            stored = reader.read(key, rows)
            if key in self.env.views:
                given = self.env.render_view(starts.state, factors, stored.shape[1:3], self.env.views[key])
                errors[key] = np.abs(given.astype(float) - stored)
            elif key in vectors and vectors[key].shape == stored.shape:
                errors[key] = np.abs(vectors[key].astype(float) - stored)
        return errors
