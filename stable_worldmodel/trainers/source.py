"""A dataset as training sees it: split by episode, with the env that made it and a column of true states."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, cast

import numpy as np

from stable_worldmodel._internal import checks
from stable_worldmodel.data.identity import split_episodes
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.envs.base import Simulator
from stable_worldmodel.episode import CLEAN

SplitName = Literal["train", "validation"]

SIM_STATE = "sim_state"
_USUAL_STATE_COLUMNS = ("state", "observation.state", "observation", "proprio")
_MEMORY_BYTES = 2**31


class Source:
    """Copies of one episode, such as its frames drawn twice, are always on the same side of the split.

    Attributes:
        whole: all episodes.
        splits: the training and the validation episodes, each in random order.
        world: the settings of the World that collected them, if one did.
        env: that World's env.
        simulator: the env, if the rows hold its state.
        state_column: the column that predictions are scored against, if there is one.
    """

    def __init__(self, path: str | Path, validation: float, seed: int, state_column: str | None = None) -> None:
        self.whole = EpisodeReader(path)
        self.columns = self.whole.columns
        checks.choose("column", "action", self.columns)
        if len(self.whole.lengths) < 2:
            raise ValueError(f"{path} has {len(self.whole.lengths)} episodes; training and validation need one each.")
        train, held_out = split_episodes(self.whole, validation, seed)
        self.splits: dict[SplitName, EpisodeReader] = {
            "train": self.whole.subset(train),
            "validation": self.whole.subset(held_out),
        }
        self.world = self.whole.origin.world if self.whole.origin else None
        self.env = self.world.make_env() if self.world else None
        self.simulator = self.env if isinstance(self.env, Simulator) and SIM_STATE in self.columns else None
        self._idle_simulators = [self.simulator] if self.simulator else []
        self.state_column = self._find_state_column(state_column)

    @property
    def train(self) -> EpisodeReader:
        return self.splits["train"]

    def _find_state_column(self, named: str | None) -> str | None:
        if named is not None:
            name = checks.choose("state column", named, self.columns)
            if not self._holds_vectors(name):
                raise ValueError(f"The state column must hold a vector of numbers in each row; {name!r} does not.")
            return CLEAN + name if CLEAN + name in self.columns else name
        if self.simulator:
            return SIM_STATE
        candidates = [prefix + name for name in _USUAL_STATE_COLUMNS for prefix in (CLEAN, "")]
        return next((name for name in candidates if name in self.columns and self._holds_vectors(name)), None)

    def _holds_vectors(self, name: str) -> bool:
        column = self.columns[name]
        return column.dtype.kind in "fiub" and len(column.shape) <= 2

    def true_states(self, split: SplitName, rows: np.ndarray) -> np.ndarray:
        """(rows, state size), in the units in which predictions are scored."""
        assert self.state_column is not None
        states = self.splits[split].read(self.state_column, rows).reshape(len(rows), -1)
        if self.simulator and self.state_column == SIM_STATE:
            return self.simulator.positions(states)
        return states

    @property
    def state_size(self) -> int:
        """0 without a state column."""
        return self.true_states("train", np.zeros(1, int)).shape[-1] if self.state_column else 0

    @contextmanager
    def borrowed_simulator(self) -> Iterator[Simulator]:
        """A simulator that no other thread is using."""
        assert self.world is not None
        try:
            simulator = self._idle_simulators.pop()
        except IndexError:
            simulator = cast(Simulator, self.world.make_env())
        try:
            yield simulator
        finally:
            self._idle_simulators.append(simulator)

    def keep_in_memory(self, names: Sequence[str]) -> None:
        """Training reads these at random rows; unpacking a chunk for each would cost more than the step."""
        row_bytes = sum(self.whole.read(name, [0]).nbytes for name in names)
        if row_bytes * int(self.whole.lengths.sum()) <= _MEMORY_BYTES:
            for split, episodes in self.splits.items():
                self.splits[split] = self.whole.subset(episodes.episodes, keys_to_cache=names)

    def close(self) -> None:
        self.whole.close()
        for env in {self.env, *self._idle_simulators}:
            if env is not None:
                env.close()
