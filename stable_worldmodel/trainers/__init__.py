"""Training with Lightning: `train` for the usual run, its two modules for your own, and `adopt` for any model."""

from typing import TYPE_CHECKING

from stable_worldmodel._internal.lazy import exports

if TYPE_CHECKING:
    from stable_worldmodel.trainers.adoption import adopt as adopt
    from stable_worldmodel.trainers.config import TrainConfig as TrainConfig
    from stable_worldmodel.trainers.datamodule import WorldDataModule as WorldDataModule
    from stable_worldmodel.trainers.module import WorldModelModule as WorldModelModule
    from stable_worldmodel.trainers.training import check_training as check_training
    from stable_worldmodel.trainers.training import train as train

__getattr__, __dir__ = exports(
    __name__,
    {
        "adoption": ["adopt"],
        "config": ["TrainConfig"],
        "datamodule": ["WorldDataModule"],
        "module": ["WorldModelModule"],
        "training": ["check_training", "train"],
    },
)
