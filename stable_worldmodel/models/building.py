"""From a name and arguments to an untrained model, with a quick refusal of what cannot fit in memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from stable_worldmodel._internal import checks
from stable_worldmodel.models.arguments import full_arguments
from stable_worldmodel.models.base import WorldModel
from stable_worldmodel.models.heads import HEADS
from stable_worldmodel.models.probe import Probe
from stable_worldmodel.models.registry import model_class, model_name
from stable_worldmodel.models.running import memory_of
from stable_worldmodel.models.spec import Spec
from stable_worldmodel.models.stage import Stage

MAX_TENSORS = 20_000
_GB = 2**30
_BYTES_PER_PIXEL = 24  # an image as bytes, then as floats less its background
_COPIES_IN_TRAINING = 4  # of each weight: itself, its gradient and Adam's two moments


def build_model(
    kind: type[WorldModel] | str,
    spec: Spec,
    arguments: Mapping[str, Any] | None = None,
    heads: Sequence[str] = (),
    probed: int = 0,
) -> WorldModel:
    """An untrained model with its heads, and with a probe of `probed` outputs unless that is 0."""
    kind = model_class(kind) if isinstance(kind, str) else kind
    with _within_memory(kind.__name__):
        model = kind(spec, **full_arguments(kind, arguments))
        add_heads(model, heads, probed)
    return model


def add_heads(model: WorldModel, heads: Sequence[str] = (), probed: int = 0) -> None:
    """Give a model untrained heads and a probe, and note them on its card."""
    names = [checks.choose("head", name, HEADS) for name in heads]
    for name in names:
        model.heads[name] = HEADS[name](model).to(model.device)
    if probed:
        model.heads["probe"] = Probe(model.latent_size, probed).to(model.device)
    model.card = replace(
        model.card,
        model=model_name(type(model)),
        heads=tuple(dict.fromkeys([*model.card.heads, *names])),
        probed=probed or model.card.probed,
    )


@contextmanager
def _within_memory(name: str) -> Iterator[None]:
    """Stops a constructor, whatever its arguments are called, before it has filled tensors that cannot fit."""
    limit = memory_of(torch.device("cpu")) // 2
    advice = "Choose smaller model_args."
    too_large = f"{name} would need more than {limit / _GB:.1f} GB, half of the memory, for its weights. {advice}"
    thread = get_ident()
    tensors = 0
    size = 0

    def count(module: nn.Module, key: str, tensor: Tensor | None) -> None:
        nonlocal tensors, size
        if tensor is None or get_ident() != thread or nn.parameter.is_lazy(tensor):
            return
        tensors += 1
        size += tensor.nbytes
        if size > limit:
            raise ValueError(too_large)
        if tensors > MAX_TENSORS:
            raise ValueError(f"{name} would have more than {MAX_TENSORS:,} weight tensors. {advice}")

    try:
        with hooks.register_module_parameter_registration_hook(count):
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(word in str(error) for word in ("allocate", "overflow")):
            raise
        raise ValueError(too_large) from None


def layer_widths(module: nn.Module) -> list[int]:
    """The outputs of each linear layer, by which the memory of its activations is estimated."""
    return [layer.out_features for layer in module.modules() if isinstance(layer, nn.Linear)]


def require_batch_fits(model: WorldModel, stage: Stage, processes: int = 1) -> None:
    """Refuse a stage whose step cannot fit in the memory of the model's device, by a low estimate."""
    spec = model.spec
    weights = {parameter for module in stage.trained for parameter in module.parameters()}
    weight_bytes = _COPIES_IN_TRAINING * sum(parameter.nbytes for parameter in weights)

    input_bytes = 4 * model.latent_size if stage.cached else _BYTES_PER_PIXEL * spec.pixel_count + 4 * spec.vector_size
    activation_bytes = 4 * sum(width for module in stage.trained for width in layer_widths(module))
    clip_bytes = stage.frames * (input_bytes + activation_bytes + 4 * spec.block_size)

    needed = weight_bytes + clip_bytes * stage.batch_size // processes
    memory = memory_of(model.device)
    if needed > memory:
        raise ValueError(
            f"The {stage.name} stage needs over {needed / _GB:,.0f} GB for a batch of {stage.batch_size:,}, and the "
            f"{model.device.type} has {memory / _GB:,.0f} GB. Choose a smaller batch_size or smaller model_args."
        )
