"""How appearance factors are declared and read."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from stable_worldmodel import spaces
from stable_worldmodel.rendering import scenery
from stable_worldmodel.variation import Factors


def around(default: ArrayLike, spread: float, limits: tuple[float, float]) -> spaces.Box:
    """An appearance factor that trains within `spread` of its default."""
    low = np.maximum(np.subtract(default, spread), limits[0])
    high = np.minimum(np.add(default, spread), limits[1])
    return spaces.Box(low, high, init_value=default, dtype=np.float64, limits=limits, kind="appearance")


class Values:
    """The appearance factors of some frames. One that an env leaves out, or an old file lacks, has its default."""

    def __init__(self, declared: Mapping[str, spaces.Factor], factors: Factors, count: int) -> None:
        self._declared = declared
        self._factors = factors
        self.count = count

    def __getitem__(self, key: str) -> np.ndarray:
        if key in self._factors:
            return self._factors[key]
        return np.asarray(self._declared[key].init_value)[None].repeat(self.count, axis=0)

    def has(self, key: str) -> bool:
        return key in self._factors and key in self._declared

    def varies(self, key: str) -> bool:
        """Whether any frame is off the default."""
        return self.has(key) and bool(np.count_nonzero(self._factors[key] != self._declared[key].init_value))

    @property
    def steps(self) -> np.ndarray:
        return self._factors.get(scenery.STEP, np.zeros(self.count, np.int64))
