"""Opens the LeWM checkpoints of galilai-group/stable-worldmodel as our own LeWM.

Such a folder holds a state dict and a Hydra tree. The sizes are read off the weights, and the tree gives only the
numbers of attention heads; nothing that it names is imported.
"""

import math
import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stable_worldmodel._internal.settings import convert
from stable_worldmodel.data import column_statistics
from stable_worldmodel.data.reader import EpisodeReader
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.building import build_model
from stable_worldmodel.models.nn.images import IMAGENET_MEAN, IMAGENET_STD, LEVELS_PER_UNIT, MID_LEVEL
from stable_worldmodel.models.spec import Spec

Weights = dict[str, Tensor]

_TARGETS = ("stable_worldmodel.wm.lewm.LeWM", "stable_worldmodel.wm.lewm.lewm.LeWM")
_HEAD_SIZE_OF_STOCK_VITS = 64
_UNIFORM_STD = 1 / math.sqrt(3)  # of an action in -1..1, as all of its envs have

_PLAN = {"horizon": 5, "receding_horizon": 5, "reduce": "final", "num_samples": 300, "n_steps": 30, "topk": 30}
"""The protocol and the budget of its published results.

Its CEM reaches full-speed actions by scoring ones beyond the bounds. Ours stays within them, and gets there by its
usual smooth noise and by carrying out the best plan; with white noise and the mean it falls short.
"""

_VIT = "encoder.cameras.0"
_RENAMES = [
    # Transformers 4 to Transformers 5.
    (r"^encoder\.encoder\.layer\.", "encoder.layers."),
    (r"attention\.attention\.(q|k|v)[a-z]+", r"attention.\1_proj"),
    (r"attention\.output\.dense", "attention.o_proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    # The encoder.
    (r"^encoder\.embeddings\.cls_token", f"{_VIT}.token"),
    (r"^encoder\.embeddings\.position_embeddings", f"{_VIT}.transformer.positions"),
    (r"^encoder\.embeddings\.patch_embeddings\.projection", f"{_VIT}.patches"),
    (r"^encoder\.layernorm", f"{_VIT}.transformer.norm"),
    (r"^encoder\.layers", f"{_VIT}.transformer.blocks"),
    (r"attention\.q_proj", "query"),
    (r"attention\.o_proj", "out.0"),
    (r"layernorm_before", "norms.0"),
    (r"layernorm_after", "norms.1"),
    (r"mlp\.fc1", "mlp.0"),
    (r"mlp\.fc2", "mlp.3"),
    # The predictor.
    (r"^predictor\.pos_embedding", "predictor.positions"),
    (r"^predictor\.transformer\.norm", "predictor.norm"),
    (r"^predictor\.transformer\.layers", "predictor.blocks"),
    (r"attn\.norm", "second_norms.0"),
    (r"attn\.to_out", "out"),
    (r"mlp\.net\.0", "second_norms.1"),
    (r"mlp\.net\.1", "mlp.0"),
    (r"mlp\.net\.4", "mlp.3"),
    (r"adaLN_modulation\.1", "modulation"),
    (r"^predictor\.transformer\.input_proj", "inputs"),
    # Actions and projectors.
    (r"^action_encoder\.embed", "actions"),
    (r"^projector\.net", "projector"),
    (r"^pred_proj\.net", "outputs"),
]
_UNUSED = ("encoder.pooler.", "encoder.embeddings.mask_token")


@dataclass(frozen=True)
class ActionStatistics:
    """The mean and the standard deviation of each number of one env step's action."""

    mean: list[float]
    std: list[float]


ActionSource = ActionStatistics | Mapping[str, Any] | str | Path
"""Statistics, or the path of the dataset to take them from."""


def is_checkpoint(config: Mapping[str, Any]) -> bool:
    return "_target_" in config


def load_checkpoint(folder: Path, config: Mapping[str, Any], actions: ActionSource | None) -> WorldModel:
    if config["_target_"] not in _TARGETS:
        raise ValueError(f"it holds a {config['_target_']}. Of that library's models, only LeWM can be opened.")
    statistics = _action_statistics(actions)
    weights = _converted(_read_weights(folder))
    spec = _spec(weights, action_size=len(statistics.mean))
    model = build_model("lewm", spec, _arguments(weights, config))
    weights |= {f"vector_normalizer.{name}": torch.empty(0) for name in ("mean", "std")}
    weights["action_normalizer.mean"] = torch.tensor(statistics.mean).repeat(spec.frameskip)
    weights["action_normalizer.std"] = torch.tensor(statistics.std).repeat(spec.frameskip)
    model.load_state_dict(weights)

    # That library starts its search with the spread of the training actions.
    plan = _PLAN | {"var_scale": round(float(np.mean(statistics.std)) / _UNIFORM_STD, 3)}
    model.card = replace(model.card, plan=plan, env_kwargs={"style": "galilai"})
    return model


def _action_statistics(given: ActionSource | None) -> ActionStatistics:
    if given is None:
        raise ValueError(
            "it is a checkpoint of galilai-group/stable-worldmodel, which does not store the statistics of the actions "
            "that it was trained on. Pass `actions`: the path of that dataset, or {mean: [...], std: [...]}."
        )
    if isinstance(given, str | Path):
        with EpisodeReader(given) as dataset:
            found = column_statistics(dataset, "action")
        return ActionStatistics(found.mean.ravel().tolist(), found.std.ravel().tolist())
    statistics: ActionStatistics = convert("actions", given, ActionStatistics)
    if len(statistics.mean) != len(statistics.std) or min(statistics.std, default=0) <= 0:
        raise ValueError("`actions` needs one mean and one std above 0 for each number of an action.")
    return statistics


def _read_weights(folder: Path) -> Weights:
    files = [folder / "weights.pt"] if (folder / "weights.pt").exists() else sorted(folder.glob("*.pt"))
    if len(files) != 1:
        raise ValueError(f"it needs a weights.pt, or one other .pt file; it has {len(files)}.")
    try:
        weights = torch.load(files[0], map_location="cpu", weights_only=True)
    except pickle.UnpicklingError, EOFError:
        weights = None
    if not isinstance(weights, Mapping) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise ValueError(f"its {files[0].name} is not a plain state dict, and nothing else is unpickled.")
    return dict(weights)


def _converted(theirs: Weights) -> Weights:
    """The same function, under our names and with our layers."""
    weights = {}
    for name, tensor in theirs.items():
        if name.startswith(_UNUSED):
            continue
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor.double()

    weights[f"{_VIT}.token"] = weights[f"{_VIT}.token"].flatten()
    for name in (f"{_VIT}.transformer.positions", "predictor.positions"):
        weights[name] = weights[name][0]
    _regroup_attention(weights)
    _fold_imagenet_scaling(weights)

    # Linear layers that follow one another are one.
    weights["action_encoder.patch_embed.weight"] = weights["action_encoder.patch_embed.weight"].flatten(1)
    _fuse(weights, "action_encoder.patch_embed", "actions.0", into="actions.0")
    if "inputs.weight" in weights:
        weights["predictor.positions"] = weights["predictor.positions"] @ weights["inputs.weight"].T
        _fuse(weights, "actions.2", "predictor.transformer.cond_proj", into="actions.2")
    if "predictor.transformer.output_proj.weight" in weights:
        _fuse(weights, "predictor.transformer.output_proj", "outputs.0", into="outputs.0")
    return weights


def _regroup_attention(weights: Weights) -> None:
    """We have one layer for the queries, and one for the keys and values."""
    for name in list(weights):
        if ".attention.k_proj." in name:
            pair = [weights.pop(name), weights.pop(name.replace("k_proj", "v_proj"))]
            weights[name.replace("attention.k_proj", "key_value")] = torch.cat(pair)
        elif ".attn.to_qkv." in name:
            query, key, value = weights.pop(name).chunk(3)
            weights[name.replace("attn.to_qkv", "query")] = query
            weights[name.replace("attn.to_qkv", "key_value")] = torch.cat([key, value])


def _fold_imagenet_scaling(weights: Weights) -> None:
    """Its pixels are standardized by ImageNet's statistics; ours are these times a scale, plus an offset."""
    mean, std = 255 * torch.tensor([IMAGENET_MEAN, IMAGENET_STD], dtype=torch.float64)[..., None, None]
    kernels = weights[f"{_VIT}.patches.weight"]
    weights[f"{_VIT}.patches.weight"] = kernels * LEVELS_PER_UNIT / std
    weights[f"{_VIT}.patches.bias"] = weights[f"{_VIT}.patches.bias"] + (kernels * (MID_LEVEL - mean) / std).sum(
        (1, 2, 3)
    )


def _fuse(weights: Weights, first: str, second: str, into: str) -> None:
    inner = weights.pop(f"{first}.weight")
    outer = weights.pop(f"{second}.weight")
    bias = outer @ weights.pop(f"{first}.bias") + weights.pop(f"{second}.bias")
    weights |= {f"{into}.weight": outer @ inner, f"{into}.bias": bias}


def _spec(weights: Weights, action_size: int) -> Spec:
    block_size = weights["actions.0.weight"].shape[1]
    if block_size % action_size:
        raise ValueError(f"its action blocks have {block_size} numbers, which actions of {action_size} do not make.")
    _, channels, patch, _ = weights[f"{_VIT}.patches.weight"].shape
    side = patch * math.isqrt(len(weights[f"{_VIT}.transformer.positions"]) - 1)
    images = {"pixels": (side, side, channels)}
    return Spec.reading(images, action_size=action_size, frameskip=block_size // action_size, has_goal=True)


def _arguments(weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
    def outputs(layer: str) -> int:
        return len(weights[f"{layer}.weight"])

    def depth(transformer: str) -> int:
        return sum(name.startswith(transformer) and name.endswith(".query.weight") for name in weights)

    encoder_width = outputs(f"{_VIT}.patches")
    encoder_heads = next(_values_named("num_attention_heads", config["encoder"]), None)
    if encoder_heads is None and encoder_width % _HEAD_SIZE_OF_STOCK_VITS:
        raise ValueError("its config does not give the encoder's num_attention_heads.")
    heads = convert("predictor.heads", config["predictor"]["heads"], int)
    return {
        "galilai": True,
        "residual": False,
        "encoder": "vit",
        "patch": weights[f"{_VIT}.patches.weight"].shape[-1],
        "encoder_width": encoder_width,
        "encoder_depth": depth(_VIT),
        "encoder_heads": encoder_heads or encoder_width // _HEAD_SIZE_OF_STOCK_VITS,
        "encoder_hidden": outputs(f"{_VIT}.transformer.blocks.0.mlp.0"),
        "projector_hidden": outputs("projector.0"),
        "latent_size": outputs("projector.3"),
        "action_hidden": outputs("actions.0"),
        "history": len(weights["predictor.positions"]),
        "width": outputs("predictor.norm"),
        "depth": depth("predictor"),
        "heads": heads,
        "head_size": outputs("predictor.blocks.0.query") // heads,
        "hidden": outputs("predictor.blocks.0.mlp.0"),
        "dropout": config["predictor"].get("dropout", 0.0),
    }


def _values_named(name: str, tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping):
        for key, value in tree.items():
            yield from [value] if key == name else _values_named(name, value)
