"""Datasets: load, write, import, edit and inspect them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stable_worldmodel.data.dataset import HDF5Dataset as HDF5Dataset
    from stable_worldmodel.data.dataset import load_dataset as load_dataset
    from stable_worldmodel.data.statistics import column_statistics as column_statistics

# Loaded on first use, so that collecting costs no torch.
_HOMES = {
    "HDF5Dataset": "dataset",
    "load_dataset": "dataset",
    "column_statistics": "statistics",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(_HOMES)
