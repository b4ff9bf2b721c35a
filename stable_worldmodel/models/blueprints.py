"""A user's network as plain data, from which it can be built again without pickle and without any import.

There are two kinds of blueprint. One holds the class and the arguments of its constructor. The other, for a network
that does not say what those were, holds its tree of modules with their settings and the shapes of their weights.
"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal.records import from_json, plain, to_json
from stable_worldmodel._internal.registry import load_plugins, not_imported
from stable_worldmodel.models.spec import Spec

Blueprint = dict[str, Any]

_LARGEST_CONSTANT = 100_000
_BOOKKEEPING = frozenset(vars(nn.Module()))


def by_constructor(network: nn.Module, arguments: Mapping[str, Any]) -> Blueprint:
    return {**_named(type(network)), "arguments": plain(arguments)}


def by_structure(network: nn.Module) -> Blueprint:
    """Settings that are not plain data are left out, so the caller must try what it builds."""
    stored = network.state_dict(keep_vars=True)
    weights = {
        name: {"shape": list(tensor.shape), "dtype": _dtype_name(tensor), "trained": isinstance(tensor, nn.Parameter)}
        for name, tensor in stored.items()
        if "." not in name
    }
    held = {**vars(network), **network._parameters, **network._buffers}
    settings = {}
    for name, value in held.items():
        if name not in _BOOKKEEPING and name not in weights:
            try:
                settings[name] = _encoded(value)
            except TypeError:
                continue
    children = {name: None if child is None else by_structure(child) for name, child in network._modules.items()}
    return {**_named(type(network)), "settings": settings, "weights": weights, "children": children}


def build_network(blueprint: Blueprint) -> nn.Module:
    """Untrained. Only a class that has `encode` and `predict` is called with a file's arguments."""
    kind = _find_class(blueprint["module"], blueprint["class"])
    if not (hasattr(kind, "encode") and hasattr(kind, "predict")):
        raise ValueError(f"{kind.__name__} has no `encode` and `predict`, so it cannot have been adopted.")
    return kind(**blueprint["arguments"]) if "arguments" in blueprint else _from_structure(blueprint)


def _from_structure(blueprint: Blueprint) -> nn.Module:
    kind = _find_class(blueprint["module"], blueprint["class"])
    module = kind.__new__(kind)
    library_base: Any = next((base for base in kind.__mro__ if base.__name__ == "LightningModule"), nn.Module)
    library_base.__init__(module)
    for name, value in blueprint["settings"].items():
        decoded = _decoded(value)
        if isinstance(decoded, Tensor):
            module.register_buffer(name, decoded, persistent=False)  # so that it follows the weights to a device
        elif name not in _BOOKKEEPING:
            vars(module)[name] = decoded
    for name, weights in blueprint["weights"].items():
        empty = torch.empty(weights["shape"], dtype=_dtype(weights["dtype"]))
        if weights["trained"]:
            module.register_parameter(name, nn.Parameter(empty, requires_grad=empty.is_floating_point()))
        else:
            module.register_buffer(name, empty)
    for name, child in blueprint["children"].items():
        module.add_module(name, None if child is None else _from_structure(child))
    if isinstance(module, nn.RNNBase):
        module._init_flat_weights()  # it keeps a list of its own weights
    return module


def _encoded(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encoded(entry) for entry in value]
    if isinstance(value, tuple):
        return {"tuple": [_encoded(entry) for entry in value]}
    if type(value) is dict:
        return {"dict": [_encoded(list(pair)) for pair in value.items()]}
    if isinstance(value, Spec):
        return {"spec": to_json(value)}
    if type(value) is Tensor and value.numel() <= _LARGEST_CONSTANT:
        return {"tensor": value.tolist(), "dtype": _dtype_name(value)}
    name = getattr(value, "__name__", "")
    if callable(value) and getattr(F, name, None) is value:
        return {"function": name}
    raise TypeError(f"{type(value).__name__} is not plain data")


def _decoded(value: Any) -> Any:
    match value:
        case list():
            return [_decoded(entry) for entry in value]
        case {"tuple": entries}:
            return tuple(_decoded(entries))
        case {"dict": pairs}:
            return dict(_decoded(pairs))
        case {"spec": fields}:
            return from_json(Spec, fields)
        case {"tensor": numbers, "dtype": name}:
            return torch.tensor(numbers, dtype=_dtype(name))
        case {"function": name} if getattr(getattr(F, name), "__module__", None) in (F.__name__, "torch._C._nn"):
            return getattr(F, name)
    return value


def _dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _dtype(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name!r} is no type of tensor.")
    return dtype


def _named(kind: type) -> dict[str, str]:
    return {"module": _module_name(kind), "class": kind.__qualname__}


def _module_name(kind: type) -> str:
    """A script goes by the name under which another program would import it."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    return Path(script).stem if kind.__module__ == "__main__" and script else kind.__module__


def _find_class(module: str, name: str) -> type[nn.Module]:
    """Among the classes that Python has defined; of several with one name, the latest."""
    load_plugins()
    found = [kind for kind in _subclasses(nn.Module) if kind.__qualname__ == name and _module_name(kind) == module]
    if found:
        return found[-1]
    if module in sys.modules and module != "__main__":
        raise ValueError(f"The module {module!r} has no network called {name!r}.")
    raise not_imported(f"The network {name!r}", module)


def _subclasses(kind: type[nn.Module]) -> Iterator[type[nn.Module]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)
