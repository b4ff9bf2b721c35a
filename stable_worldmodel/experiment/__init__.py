"""Jobs that collect, train and evaluate in turn."""

from stable_worldmodel.experiment.running import run

__all__ = ["run"]
