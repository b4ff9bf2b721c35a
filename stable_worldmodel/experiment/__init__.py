"""Jobs that collect, train and evaluate in turn."""

from typing import TYPE_CHECKING

from stable_worldmodel._internal.lazy import exports

if TYPE_CHECKING:
    from stable_worldmodel.experiment.collecting import collect as collect
    from stable_worldmodel.experiment.grids import grid as grid
    from stable_worldmodel.experiment.running import run as run

__getattr__, __dir__ = exports(__name__, {"collecting": ["collect"], "grids": ["grid"], "running": ["run"]})
