"""A model folder: `model.safetensors` (weights and normalization), `config.json` and `split.json`."""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import replacing, write_json, write_text
from stable_worldmodel.models.base import Spec, WorldModel
from stable_worldmodel.models.heads import HEADS, Probe

FORMAT = 1
MODELS = {
    "parts": "parts.PartsModel",
    "lewm": "jepa.LeWM",
    "pldm": "jepa.PLDM",
    "dinowm": "dino.DinoWM",
    "rssm": "rssm.RSSM",
    "tdmpc2": "tdmpc2.TDMPC2",
    "ensemble": "ensemble.Ensemble",
    "gcbc": "gcbc.GCBC",
}


def model_class(name: str) -> type[WorldModel]:
    """A model by its short name, or a user's by `module.Class`."""
    path = name.replace(":", ".")
    if "." not in path:
        path = f"{__package__}.{MODELS[checks.choose('model', name, MODELS)]}"
    module, _, attribute = path.rpartition(".")
    found = getattr(import_module(module), attribute, None)
    if not (isinstance(found, type) and issubclass(found, WorldModel)):
        raise ValueError(f"{name!r} does not name a subclass of stable_worldmodel.models.WorldModel.")
    return found


def full_arguments(kind: type[WorldModel], *layers: Mapping[str, Any] | None) -> dict[str, Any]:
    """Checked constructor arguments; later layers overrule earlier ones.

    Defaults are included, so that a saved model outlives a change of them.
    """
    defaults: dict[str, Any] = {}
    for base in kind.__mro__:
        parameters = list(inspect.signature(base.__init__).parameters.values())[2:]  # type: ignore[misc]
        defaults = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD} | defaults
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    chosen: dict[str, Any] = {}
    for layer in layers:
        chosen |= checks.entries(f"argument of {kind.__name__}", layer, defaults)
    for name, value in chosen.items():
        if defaults[name].annotation is int:
            chosen[name] = checks.whole(name, value, 1, 10**8)
        elif defaults[name].annotation is float:
            chosen[name] = checks.number(name, value)
    return {name: p.default for name, p in defaults.items() if p.default is not p.empty} | chosen


def build(name: str, spec: Spec, arguments: Mapping[str, Any], heads: Sequence[str], probed: int) -> WorldModel:
    """An untrained model with its heads, and a probe of `probed` outputs if that is not 0."""
    model = model_class(name)(spec, **arguments)
    for head in heads:
        model.heads[head] = HEADS[head](model)
    if probed:
        model.heads["probe"] = Probe(model.latent_size, probed)
    model.record = {
        "model": name,
        "spec": asdict(spec),
        "arguments": arguments,
        "heads": heads,
        "probed": probed,
    }
    return model


def save_model(model: WorldModel, folder: str | Path) -> None:
    """`config.json` is written last: a folder that has one is complete."""
    folder, record = Path(folder).expanduser(), dict(model.record)
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()}
    with replacing(folder / "model.safetensors") as draft:
        draft.write_bytes(save(tensors))
    write_text(folder / "split.json", json.dumps(record.pop("split", {}), separators=(",", ":")) + "\n")
    write_json(folder / "config.json", {"format": FORMAT, **record})


def load_model(folder: str | Path, device: str | torch.device = "cpu") -> WorldModel:
    """The model in a folder that `train` wrote, ready for inference. It needs no dataset."""
    folder = Path(folder).expanduser()
    if not (folder / "config.json").exists():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model" / "config.json").exists() else ""
        raise FileNotFoundError(f"{folder} holds no finished model: it has no config.json.{hint}")
    try:
        record, split = (json.loads((folder / name).read_bytes()) for name in ("config.json", "split.json"))
        checks.readable(record.pop("format"), FORMAT)
        with torch.random.fork_rng(devices=[]):
            model = build(
                record["model"],
                Spec(**record["spec"]),
                record["arguments"],
                record["heads"],
                record["probed"],
            )
        model.load_state_dict(load_file(folder / "model.safetensors"))
    except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise ValueError(f"Cannot load the model in {folder}: {type(error).__name__}: {error}") from error
    model.record = record | {"split": split}
    return model.to(device).eval()
