"""What can be checked of a run's settings before its data is read, or even exists."""

from typing import Any

import lightning as L
import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.registry import import_named
from stable_worldmodel._internal.settings import Count, convert, foreign_arguments, signature_of
from stable_worldmodel.models import HEADS, WorldModel, full_arguments, model_class
from stable_worldmodel.models.running import choose_device
from stable_worldmodel.trainers.cluster import Cluster
from stable_worldmodel.trainers.config import TrainConfig
from stable_worldmodel.trainers.folder import RunFolder
from stable_worldmodel.trainers.loggers import quiet_lightning

_SET_BY_TRAIN = {
    "accelerator": "device",
    "devices": "devices",
    "num_nodes": "nodes",
    "max_steps": "steps",
    "callbacks": "callbacks",
    "logger": "logger",
}
"""Arguments of the Trainer, and those of `train` that take their place."""


def check_config(config: TrainConfig) -> None:
    kind = model_kind(config)
    if not isinstance(config.model, WorldModel):
        full_arguments(kind, config.model_args)
    elif config.model_args:
        raise ValueError("`model_args` is for a model's name or class; an instance has been built already.")
    heads_of(config)
    callbacks_of(config)
    loggers_of(config)
    _try_trainer(trainer_arguments(config))
    if cluster_of(config).is_leader:
        RunFolder(config.out).require_own_files()


def model_kind(config: TrainConfig) -> type[WorldModel]:
    model = config.model
    if isinstance(model, str):
        import_named(model)
        return model_class(model)
    kind = model if isinstance(model, type) else type(model)
    if not issubclass(kind, WorldModel):
        is_network = issubclass(kind, torch.nn.Module)
        advice = " Train another network in a LightningModule of your own, then adopt it." if is_network else ""
        raise ValueError(f"model must be a name, or a WorldModel or its class, not {kind.__name__}.{advice}")
    return kind


def cluster_of(config: TrainConfig) -> Cluster:
    return Cluster(choose_device(config.device), config.devices, config.nodes)


def heads_of(config: TrainConfig) -> list[str] | None:
    if config.heads is None:
        return None
    return list(dict.fromkeys(checks.choose("head", head, HEADS) for head in config.heads))


def callbacks_of(config: TrainConfig) -> list[L.Callback]:
    return _listed("callbacks", config.callbacks, L.Callback)


def loggers_of(config: TrainConfig) -> list[Logger]:
    return [] if isinstance(config.logger, bool) else _listed("logger", config.logger, Logger)


def _listed(name: str, given: Any, kind: type) -> list[Any]:
    if given is None:
        return []
    entries = list(given) if isinstance(given, list | tuple) else [given]
    for entry in entries:
        if not isinstance(entry, kind):
            raise ValueError(f"`{name}` takes instances of lightning.pytorch's {kind.__name__}, not {entry!r}.")
    return entries


def trainer_arguments(config: TrainConfig) -> dict[str, Any]:
    """`trainer_args`, with their names and flags checked."""
    allowed = signature_of(L.Trainer).parameters
    arguments = checks.entries("argument of the Trainer", config.trainer_args, allowed)
    for name, own_name in _SET_BY_TRAIN.items():
        if name in arguments:
            raise ValueError(f"`train` sets the Trainer's {name} itself; pass it `{own_name}` instead.")
    for name in ("accumulate_grad_batches", "max_epochs"):
        if name in arguments:
            arguments[name] = convert(name, arguments[name], Count)
    return foreign_arguments(L.Trainer.__init__, arguments)


def _try_trainer(arguments: dict[str, Any]) -> None:
    """Lightning checks the values when a Trainer is made. Those that depend on the devices are left for later."""
    if not arguments:
        return
    harmless: dict[str, Any] = {
        "accelerator": "cpu",
        "devices": 1,
        "strategy": "auto",
        "plugins": LightningEnvironment(),
        "logger": False,
    }
    try:
        with quiet_lightning():
            L.Trainer(**arguments | harmless)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise ValueError(f"Lightning refuses the trainer_args: {error}") from None
