"""Brings the model folders of release 0.2.0, format 1, up to date as they are read."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.encoder import Encoder
from stable_worldmodel.models.parts import PartsModel
from stable_worldmodel.models.rssm import RSSM

_CLASS_PATHS = {
    "stable_worldmodel.models.parts.PartsModel": "parts",
    "stable_worldmodel.models.jepa.LeWM": "lewm",
    "stable_worldmodel.models.jepa.PLDM": "pldm",
    "stable_worldmodel.models.dino.DinoWM": "dinowm",
    "stable_worldmodel.models.rssm.RSSM": "rssm",
    "stable_worldmodel.models.tdmpc2.TDMPC2": "tdmpc2",
    "stable_worldmodel.models.ensemble.Ensemble": "ensemble",
    "stable_worldmodel.models.gcbc.GCBC": "gcbc",
}


def upgraded_name(name: str) -> str:
    return _CLASS_PATHS.get(name, name)


def upgraded_arguments(kind: type[WorldModel], stored: Mapping[str, Any]) -> dict[str, Any]:
    arguments = dict(stored)
    if issubclass(kind, PartsModel):
        parts = {name: arguments.pop(name, None) for name in ("palette", "scales")}
        arguments["parts"] = [parts] if parts["palette"] else []
    if issubclass(kind, RSSM):
        arguments["symlog_mean"] = True
    return arguments


def upgraded_weights(model: WorldModel, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 had one camera, and probes without bounds."""
    renames = {
        f"{name}.image.": f"{name}.cameras.0." for name, module in model.named_modules() if isinstance(module, Encoder)
    }
    if isinstance(model, PartsModel):
        renames |= {"finder.": "cameras.0.finder.", "encoder.": "cameras.0.encoder.", "judge.": "reward_head."}
    if isinstance(model, RSSM):
        renames |= {"judge.": "reward_head.", "image_decoder.": "image_decoders.0."}

    weights = {}
    for name, tensor in stored.items():
        old = next((prefix for prefix in renames if name.startswith(prefix)), None)
        weights[name if old is None else renames[old] + name.removeprefix(old)] = tensor
    if model.state_probe is not None:
        weights |= {"heads.probe.low": model.state_probe.low, "heads.probe.high": model.state_probe.high}
    return weights
