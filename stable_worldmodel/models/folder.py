"""A model folder: `model.safetensors` (weights and normalization), `config.json` and `split.json`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from stable_worldmodel._internal import checks
from stable_worldmodel._internal.files import write_json, write_text
from stable_worldmodel._internal.outputs import OutputFolder, recover
from stable_worldmodel._internal.settings import convert
from stable_worldmodel.models import format1, galilai
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.building import build_model
from stable_worldmodel.models.card import ModelCard
from stable_worldmodel.models.registry import MODELS, model_name
from stable_worldmodel.models.running import choose_device

FORMAT = 2
WEIGHTS = "model.safetensors"
SPLIT = "split.json"
CONFIG = "config.json"
MODEL_FILES = (WEIGHTS, SPLIT, CONFIG)
"""In the order in which they arrive: a folder that has a config is complete."""


def write_model(model: WorldModel, folder: Path) -> None:
    """Write a model's files into a draft folder, whose claim the caller holds."""
    name = model_name(type(model))
    card = replace(model.card, model=name, origin=MODELS.origin(name) if name in MODELS else None)
    (folder / WEIGHTS).write_bytes(save(model.stored_weights()))
    write_text(folder / SPLIT, json.dumps(card.episodes_json(), separators=(",", ":")) + "\n")
    write_json(folder / CONFIG, {"format": FORMAT, **card.to_json()})


def save_model(model: WorldModel, folder: str | Path, overwrite: bool = False) -> None:
    """Write a folder that `load_model` opens. All its files change together, and no one else's is replaced.

    Args:
        overwrite: replace the model that the folder holds.
    """
    overwrite = convert("overwrite", overwrite, bool)
    with OutputFolder(folder, MODEL_FILES, recognise=lambda path: holds_model(path.parent)) as output:
        if holds_model(output.path) and not overwrite:
            raise ValueError(f"{folder} holds a model. Choose another folder, or pass overwrite to replace it.")
        with output.replacing() as draft:
            write_model(model, draft)


def holds_model(folder: str | Path) -> bool:
    """Whether the folder has the config of one of our models, of any release."""
    try:
        return {"format", "model", "spec"} <= _read_json(Path(folder).expanduser() / CONFIG).keys()
    except OSError, ValueError:
        return False


def needs_action_statistics(folder: str | Path) -> bool:
    """Whether `load_model` must be given `actions` for this folder."""
    folder = _finished(folder)
    with _reading(folder):
        return galilai.is_checkpoint(_read_json(folder / CONFIG))


def read_card(folder: str | Path) -> ModelCard:
    """A folder's card. The model's class need not be imported, and its weights are not read."""
    folder = _finished(folder)
    with _reading(folder):
        return _card(folder, _read_json(folder / CONFIG))


def load_model(
    folder: str | Path,
    device: str | torch.device = "cpu",
    *,
    actions: galilai.ActionSource | None = None,
    network: nn.Module | None = None,
) -> WorldModel:
    """The model in a folder, ready for inference. No code that the folder names is imported.

    Args:
        folder: one that `train` or `save_model` wrote, or a LeWM checkpoint of galilai-group/stable-worldmodel.
        device: `auto`, `cpu`, `cuda` or `mps`.
        actions: for such a checkpoint, which lacks them, the statistics of the actions that it was trained on:
            that dataset's path, or {mean: [...], std: [...]}.
        network: for an adopted model whose network cannot be built from its card, one to load the weights into.
    """
    folder = _finished(folder)
    device = choose_device(device)
    with _reading(folder), torch.random.fork_rng(devices=[]):
        config = _read_json(folder / CONFIG)
        if galilai.is_checkpoint(config):
            model = galilai.load_checkpoint(folder, config, actions)
        elif actions is not None:
            raise ValueError("it has its own action statistics, so leave out `actions`.")
        else:
            model = _restore(folder, config, network)
    return model.to(device).eval()


def _restore(folder: Path, config: Mapping[str, Any], network: nn.Module | None) -> WorldModel:
    card = _card(folder, config)
    kind = MODELS.find(card.model, card.origin)
    weights = load_file(folder / WEIGHTS)
    card = replace(card, arguments={**kind.former_defaults, **card.arguments})
    is_format1 = config["format"] == 1
    if is_format1:
        card = replace(card, arguments=format1.upgraded_arguments(kind, card.arguments))
    arguments = card.arguments if network is None else card.arguments | {"instance": network}
    model = build_model(kind, card.spec, arguments, card.heads, card.probed)
    model.load_state_dict(format1.upgraded_weights(model, weights) if is_format1 else weights)
    model.card = card
    return model


def _card(folder: Path, config: Mapping[str, Any]) -> ModelCard:
    if "format" not in config:
        raise ValueError(f"its {CONFIG} is not that of a model that stable_worldmodel can open.")
    checks.readable(convert("format", config["format"], int), FORMAT)
    card = ModelCard.from_json(config, _read_json(folder / SPLIT))
    return replace(card, model=format1.upgraded_name(card.model)) if config["format"] == 1 else card


def _finished(given: str | Path) -> Path:
    folder = Path(given).expanduser()
    recover(folder)
    if not (folder / CONFIG).exists():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model" / CONFIG).exists() else ""
        raise FileNotFoundError(f"{folder} holds no finished model: it has no {CONFIG}.{hint}")
    return folder


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {path.name} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"its {path.name} holds a {type(content).__name__}, not a mapping.")
    return content


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    """Whatever is wrong with a folder's files becomes one error, which names the folder."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"Cannot load the model in {folder}: {error}") from error
    except (LookupError, AttributeError, TypeError, ArithmeticError, RuntimeError, SafetensorError) as error:
        raise ValueError(f"Cannot load the model in {folder}: {type(error).__name__}: {error}") from error
